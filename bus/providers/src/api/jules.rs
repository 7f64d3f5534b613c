//! Jules is no chat model. A call starts a coding job on Google's machines, and asks after it until it ends.

use crewbus_harness::json::{items, text};
use serde_json::{Map, json};
use tokio::time::{Instant, sleep_until};

use super::{Endpoint, backoff, http::Reply, persist, refusal};
use crate::{Call, Failure, Response, failed, prompt};

/// The job as the API last showed it is kept under this name in the metadata.
const JOB: &str = "job";

pub async fn call(endpoint: &Endpoint<'_>, call: &Call<'_>, retries: u32) -> Result<Response, Failure> {
    let mut body = json!({ "prompt": prompt::flat(call.request, None, false) });
    if let Some(repo) = call.parameters.get("repo").map(text) {
        let branch = call.parameters.get("branch").map_or("main", text);
        let source = format!("sources/github/{repo}");
        body["sourceContext"] = json!({ "source": source, "githubRepoContext": { "startingBranch": branch } });
    }
    let read = |reply: &Reply| {
        refusal::check(endpoint, reply)?;
        Ok(Response { metadata: Map::from_iter([(JOB.to_owned(), reply.body.clone())]), ..Response::default() })
    };
    // A second attempt could start a second job.
    let mut job = persist(endpoint, call, ("sessions", Some(&body)), 0, read).await?.metadata[JOB].take();
    let id = job["id"].as_str().unwrap_or(text(&job["name"]).trim_start_matches("sessions/")).to_owned();
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(failed("its reply names no job; check base_url"));
    }
    let goes_on = |failure: Failure| Failure {
        message: format!("job {id} goes on, so follow it in Jules; {}", failure.message),
        ..failure
    };
    let (path, mut polls) = (format!("sessions/{id}"), 0);
    loop {
        match text(&job["state"]).to_lowercase().replace('_', " ").as_str() {
            "completed" => break,
            "failed" => return Err(failed(format!("job {id} failed; see why in Jules"))),
            state @ ("awaiting plan approval" | "awaiting user feedback" | "paused") => {
                return Err(failed(format!("job {id} is {state}; attend to it in Jules")));
            }
            _ if polls > 0 => sleep_until(call.deadline.min(Instant::now() + backoff(polls))).await,
            _ => {}
        }
        job = persist(endpoint, call, (&path, None), retries, read).await.map_err(goes_on)?.metadata[JOB].take();
        polls += 1;
    }
    let requests = items(&job["outputs"]).map(|output| &output["pullRequest"]);
    let details = requests.flat_map(|request| ["title", "description", "url"].map(|field| text(&request[field])));
    let details = details.chain([text(&job["url"])]).filter(|detail| !detail.is_empty());
    let content = details.fold(format!("Job {id} is complete."), |all, detail| format!("{all}\n{detail}"));
    let metadata = Map::from_iter([("id".to_owned(), id.into()), ("stop_reason".to_owned(), "completed".into())]);
    Ok(Response { content, metadata, ..Response::default() })
}
