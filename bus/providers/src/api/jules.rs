//! Jules's API. Jules is not a chat model: a call starts a coding job on Google's machines, and polls it until it ends.

use crewbus_harness::json::{items, text};
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    endpoint::{Endpoint, HttpResponse},
    error::{self, AttemptError},
    retry::{backoff, send_with_retries},
};
use crate::{
    call::Call,
    failure::Failure,
    prompt::{self, Prefixes},
    types::Response,
};

pub async fn call(endpoint: &Endpoint<'_>, call: &Call<'_>) -> Result<Response, Failure> {
    let mut job = start_job(endpoint, call).await?;
    let id = job_id(&job)?;

    let mut polls = 0;
    while !is_complete(&job, &id)? {
        if polls > 0 {
            sleep_until(call.deadline.min(Instant::now() + backoff(polls))).await;
        }
        job = fetch_job(endpoint, call, &id).await?;
        polls += 1;
    }

    let content = describe_result(&job, &id);
    let metadata = Map::from_iter([("id".to_owned(), id.into()), ("stop_reason".to_owned(), "completed".into())]);
    Ok(Response { content, metadata, ..Response::default() })
}

async fn start_job(endpoint: &Endpoint<'_>, call: &Call<'_>) -> Result<Value, Failure> {
    let mut body = json!({ "prompt": prompt::flatten(call.request, None, Prefixes::Literal) });
    if let Some(repo) = call.parameters.get("repo").map(text) {
        let branch = call.parameters.get("branch").map_or("main", text);
        let source = format!("sources/github/{repo}");
        body["sourceContext"] = json!({ "source": source, "githubRepoContext": { "startingBranch": branch } });
    }

    // A second attempt could start a second job.
    let max_retries = 0;
    let parse = |response: &HttpResponse| parse_job(endpoint, response);
    Ok(send_with_retries(endpoint, call, "sessions", Some(&body), max_retries, parse).await?.value)
}

async fn fetch_job(endpoint: &Endpoint<'_>, call: &Call<'_>, id: &str) -> Result<Value, Failure> {
    let path = format!("sessions/{id}");
    let parse = |response: &HttpResponse| parse_job(endpoint, response);
    match send_with_retries(endpoint, call, &path, None, call.max_retries, parse).await {
        Ok(success) => Ok(success.value),
        Err(failure) => {
            let message = format!("job {id} is still running, so follow it in Jules; {}", failure.message);
            Err(Failure { message, ..failure })
        }
    }
}

fn parse_job(endpoint: &Endpoint, response: &HttpResponse) -> Result<Value, AttemptError> {
    error::check(endpoint, response)?;
    Ok(response.body.clone())
}

/// The id becomes part of a URL's path, so only plain characters are accepted.
fn job_id(job: &Value) -> Result<String, Failure> {
    let id = job["id"].as_str().unwrap_or(text(&job["name"]).trim_start_matches("sessions/"));
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(Failure::other("its reply names no job; check base_url"));
    }
    Ok(id.to_owned())
}

/// Fails if the job has failed, or cannot continue without a person.
fn is_complete(job: &Value, id: &str) -> Result<bool, Failure> {
    let state = text(&job["state"]).to_lowercase().replace('_', " ");
    match state.as_str() {
        "completed" => Ok(true),
        "failed" => Err(Failure::other(format!("job {id} failed; see why in Jules"))),
        "awaiting plan approval" | "awaiting user feedback" | "paused" => {
            Err(Failure::other(format!("job {id} is {state}; attend to it in Jules")))
        }
        _ => Ok(false),
    }
}

/// Lists the pull requests that the job opened, and the job's own URL.
fn describe_result(job: &Value, id: &str) -> String {
    let heading = format!("Job {id} is complete.");
    let mut lines = vec![heading.as_str()];
    for output in items(&job["outputs"]) {
        for field in ["title", "description", "url"] {
            lines.push(text(&output["pullRequest"][field]));
        }
    }
    lines.push(text(&job["url"]));
    lines.retain(|line| !line.is_empty());
    lines.join("\n")
}
