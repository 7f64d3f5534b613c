//! Providers that are programs.
//!
//! None is run twice. Each retries by itself, and a failed run may have done something.

mod arguments;
mod outcome;
mod run;

use std::{fs, os::unix::fs::PermissionsExt};

use crewbus_harness::{Obstacle, Transcript};
use tokio::{process::Command, time::timeout_at};

use self::{outcome::Outcome, run::End};
use crate::{Call, Failure, Response, Trouble, catalog::Format, failed, prompt, provider::Provider};

/// How much of the end of standard error stands for an error that was not given otherwise.
const REMARK_LINES: usize = 5;
const GEMINI_NO_LOGIN: i32 = 41;

fn last_lines(remarks: &str) -> String {
    let lines = Vec::from_iter(remarks.lines().filter(|line| !line.trim().is_empty()));
    lines[lines.len().saturating_sub(REMARK_LINES)..].join("\n")
}

/// The program's error is judged by the rules of `work --with`. What the model said is never read for a cause.
fn explain(mut transcript: Transcript, error: String) -> Failure {
    transcript.error = Some(error.clone());
    let (trouble, retry_at, advice) = match transcript.obstacle(false) {
        Some(Obstacle::RateLimit { until }) => (Trouble::RateLimited, until, "rate limited; try again later"),
        Some(Obstacle::Outage) => (Trouble::Unreachable, None, "its vendor is down or out of reach; try again later"),
        Some(Obstacle::NO_CREDIT) => (Trouble::OutOfQuota, None, "out of quota; add credit"),
        Some(Obstacle::NO_LOGIN) => (Trouble::Unauthenticated, None, "not logged in; log in, or check its key"),
        Some(Obstacle::NO_MODEL) => (Trouble::Missing, None, "it has no such model; name another"),
        _ => return failed(error),
    };
    Failure { retry_at, ..Failure::new(trouble, format!("{advice}. It said: {error}")) }
}

pub async fn call(provider: &Provider<'_>, call: &Call<'_>) -> Result<Response, Failure> {
    let program = timeout_at(call.deadline, provider.locate()).await.map_err(|_| call.timed_out())??;
    let no_room = |error| failed(format!("cannot make a temporary directory: {error}; check TMPDIR"));
    let private = fs::Permissions::from_mode(0o700);
    let files = tempfile::Builder::new().prefix("crewbus-").permissions(private).tempdir().map_err(no_room)?;
    // The files that we trade with it lie beside its directory, which stays empty.
    let (format, directory) = (provider.format, files.path().join("work"));
    fs::create_dir(&directory).map_err(no_room)?;
    let mut command = Command::new(program);
    command.env_clear().envs(provider.variables.for_programs()).env("PWD", &directory).current_dir(&directory);
    let prompt = prompt::flat(call.request, call.parameters.get("json_schema"), format != Format::Text);
    let input = arguments::add(&mut command, provider, call, &prompt, files.path())?;
    let is_last: fn(&[u8]) -> bool = if format == Format::Opencode { outcome::ends_opencode } else { |_| false };
    let ran = run::run(command, input, call.deadline, is_last).await?;

    let Outcome { mut transcript, usage } = outcome::read(format, &ran, files.path());
    let (content, remarks) = (std::mem::take(&mut transcript.result), last_lines(&ran.remarks));
    let error = transcript.error.take();
    let failure = match (ran.end, error) {
        (End::Exited(Some(0)), None) if !content.trim().is_empty() => {
            let model = transcript.model.as_ref().map(|model| model.to_string());
            let mut response = Response { content, model, usage, ..Response::default() };
            let is_used = |name: &str| name == "json_schema" || (name == "repo" && format == Format::Jules);
            let ignored = Vec::from_iter(call.parameters.keys().filter(|name| !is_used(name)).cloned());
            response.metadata.extend((!ignored.is_empty()).then(|| ("ignored".to_owned(), ignored.into())));
            if let Some(Obstacle::Denied(calls)) = transcript.obstacle(true) {
                response.metadata.insert("denied".to_owned(), calls.iter().map(ToString::to_string).collect());
            }
            if format == Format::Jules {
                response.metadata.insert("stop_reason".to_owned(), "started".into());
            }
            return Ok(response);
        }
        // Some sleep on a limit, and then the limit is the better news.
        (End::TimedOut, error) => Some(explain(transcript, error.unwrap_or_default()))
            .filter(|failure| failure.trouble != Trouble::Failed)
            .unwrap_or_else(|| call.timed_out()),
        (End::Exited(Some(GEMINI_NO_LOGIN)), error) if format == Format::Gemini => {
            let message =
                format!("not logged in; log in, or set GEMINI_API_KEY. It said: {}", error.unwrap_or(remarks));
            Failure::new(Trouble::Unauthenticated, message)
        }
        (_, Some(error)) if !error.is_empty() => explain(transcript, error),
        (End::Exited(code), _) => {
            let how = match code {
                Some(0) => "it gave no answer".to_owned(),
                Some(code) => format!("it exited with code {code}"),
                None => "a signal ended it".to_owned(),
            };
            explain(transcript, if remarks.is_empty() { how } else { format!("{how}: {remarks}") })
        }
    };
    Err(Failure { usage, ..failure })
}
