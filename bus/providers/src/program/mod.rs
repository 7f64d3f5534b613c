//! Providers that are called by running a program.
//!
//! A program is never run a second time. Each one retries by itself, and a failed run may already have done something.

mod arguments;
mod harness_usage;
mod output;
mod process;

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crewbus_harness::{Obstacle, Transcript};
use tempfile::TempDir;
use tokio::{process::Command, time::timeout_at};

use self::{
    harness_usage::HarnessUsage,
    output::ParsedOutput,
    process::{Exit, IsFinalLine, ProcessOutput},
};
use crate::{
    call::Call,
    catalog::Format,
    failure::{Failure, FailureKind},
    limits::MAX_OUTPUT_BYTES,
    prompt::{self, Prefixes},
    provider::Provider,
    types::Response,
    usage::Usage,
};

/// If a program fails without reporting an error, this many of the last lines of its standard error stand for one.
const STDERR_TAIL_LINES: usize = 5;
const GEMINI_NOT_LOGGED_IN_EXIT_CODE: i32 = 41;

pub async fn call(provider: &Provider<'_>, call: &Call<'_>) -> Result<Response, Failure> {
    let format = provider.format;
    let Ok(found) = timeout_at(call.deadline, provider.find_program()).await else {
        return Err(call.timeout_failure());
    };
    let program = found?;
    let directories = Directories::create()
        .map_err(|error| Failure::missing(format!("cannot make a temporary directory: {error}; check TMPDIR")))?;

    let mut command = Command::new(program);
    command.env_clear().envs(provider.environment.for_programs());
    command.env("PWD", &directories.working).current_dir(&directories.working);

    let prefixes = if format == Format::Text { Prefixes::Literal } else { Prefixes::Interpreted };
    let prompt = prompt::flatten(call.request, call.parameters.get("json_schema"), prefixes);
    let stdin = arguments::add(&mut command, provider, call, &prompt, directories.exchange())?;

    let is_final_line: IsFinalLine =
        if format == Format::Opencode { output::is_opencode_final_line } else { |_| false };
    let harness_usage = format.harness().map(|harness| HarnessUsage::watch(harness, &directories.working));
    let process = process::run(command, stdin, call.deadline, is_final_line).await?;

    let ParsedOutput { mut transcript, mut usage } = output::parse(format, &process, directories.exchange());
    if let Some(harness_usage) = harness_usage {
        usage = harness_usage.read(&mut transcript).await;
    }
    let has_answer = transcript.error.is_none() && !transcript.result.trim().is_empty();
    if process.exit == Exit::Code(0) && has_answer {
        Ok(build_response(format, call, transcript, usage))
    } else {
        Err(build_failure(format, call, transcript, &process).with_usage(usage))
    }
}

/// The private directories of one run, which are removed when this is dropped.
struct Directories {
    root: TempDir,
    /// The program's working directory, which starts empty.
    working: PathBuf,
}

impl Directories {
    fn create() -> io::Result<Self> {
        let owner_only = fs::Permissions::from_mode(0o700);
        let root = tempfile::Builder::new().prefix("crewbus-").permissions(owner_only).tempdir()?;
        let working = root.path().join("work");
        fs::create_dir(&working)?;
        Ok(Self { root, working })
    }

    /// The directory of the files that we exchange with the program. They are kept out of its working directory.
    fn exchange(&self) -> &Path {
        self.root.path()
    }
}

fn build_response(format: Format, call: &Call, mut transcript: Transcript, usage: Usage) -> Response {
    let content = std::mem::take(&mut transcript.result);
    let model = transcript.model.as_ref().map(|model| model.to_string());
    let mut response = Response { content, model, usage, ..Response::default() };

    let is_used = |name: &str| name == "json_schema" || (name == "repo" && format == Format::Jules);
    let ignored_parameters: Vec<_> = call.parameters.keys().filter(|name| !is_used(name)).cloned().collect();
    if !ignored_parameters.is_empty() {
        response.metadata.insert("ignored".to_owned(), ignored_parameters.into());
    }
    if let Some(Obstacle::Denied(tool_calls)) = transcript.obstacle(true) {
        response.metadata.insert("denied".to_owned(), tool_calls.iter().map(ToString::to_string).collect());
    }
    // Jules's program only starts a job, and does not wait for it.
    if format == Format::Jules {
        response.metadata.insert("stop_reason".to_owned(), "started".into());
    }
    response
}

fn build_failure(format: Format, call: &Call, mut transcript: Transcript, process: &ProcessOutput) -> Failure {
    // What the model said is never searched for a cause, since it may only be talking about an error.
    transcript.result.clear();
    let reported_error = transcript.error.take();
    let stderr_tail = last_lines(&process.stderr);

    let how_it_ended = match process.exit {
        Exit::TimedOut => {
            // Some programs sleep when they meet a rate limit. The limit is then more useful to report than the
            // timeout.
            let failure = classify_error(transcript, reported_error.unwrap_or_default());
            return if failure.kind == FailureKind::Failed { call.timeout_failure() } else { failure };
        }
        Exit::Code(GEMINI_NOT_LOGGED_IN_EXIT_CODE) if format == Format::Gemini => {
            let error = reported_error.unwrap_or(stderr_tail);
            let message = format!("not logged in; log in, or set GEMINI_API_KEY. It said: {error}");
            return Failure::new(FailureKind::Unauthenticated, message);
        }
        Exit::TooMuchOutput => return Failure::too_long(MAX_OUTPUT_BYTES),
        Exit::Code(0) => "it gave no answer".to_owned(),
        Exit::Code(code) => format!("it exited with code {code}"),
        Exit::Signal => "a signal ended it".to_owned(),
    };

    let error = match reported_error {
        Some(error) if !error.is_empty() => error,
        _ if stderr_tail.is_empty() => how_it_ended,
        _ => format!("{how_it_ended}: {stderr_tail}"),
    };
    classify_error(transcript, error)
}

/// Classifies a program's error by the same rules as `crewbus work --with` does.
fn classify_error(mut transcript: Transcript, error: String) -> Failure {
    transcript.error = Some(error.clone());
    let failure = |kind, advice: &str| Failure::new(kind, format!("{advice}. It said: {error}"));
    match transcript.obstacle(false) {
        Some(Obstacle::RateLimit { until }) => {
            Failure { retry_at: until, ..failure(FailureKind::RateLimited, "rate limited; try again later") }
        }
        Some(Obstacle::Outage) => {
            failure(FailureKind::Unreachable, "its vendor is down or out of reach; try again later")
        }
        Some(Obstacle::NO_CREDIT) => failure(FailureKind::OutOfQuota, "out of quota; add credit"),
        Some(Obstacle::NO_LOGIN) => failure(FailureKind::Unauthenticated, "not logged in; log in, or check its key"),
        Some(Obstacle::NO_MODEL) => failure(FailureKind::Missing, "it has no such model; name another"),
        _ => Failure::other(error),
    }
}

fn last_lines(stderr: &str) -> String {
    let lines: Vec<_> = stderr.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(STDERR_TAIL_LINES)..].join("\n")
}
