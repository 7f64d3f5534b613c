//! Retries a request to an API.
//!
//! The loop is written out, and does not use a retry library, because each attempt affects the next: the server can
//! choose the pause, all attempts share one deadline, and the usage of the failed ones is added up.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    endpoint::{Endpoint, HttpResponse},
    error::AttemptError,
};
use crate::{
    call::Call,
    failure::{Failure, FailureKind},
    usage::Usage,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
/// If the provider asks for a longer wait than this, the call fails, and tells the caller when to try again.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct Success<T> {
    pub value: T,
    /// It includes the one that succeeded.
    pub attempts: u32,
    pub failed_attempts_usage: Usage,
}

/// Sends a request until `parse` accepts the response, or until another attempt would be of no use.
pub async fn send_with_retries<T>(
    endpoint: &Endpoint<'_>,
    call: &Call<'_>,
    path: &str,
    body: Option<&Value>,
    max_retries: u32,
    parse: impl Fn(&HttpResponse) -> Result<T, AttemptError>,
) -> Result<Success<T>, Failure> {
    let mut failed_attempts_usage = Usage::default();
    let mut retries = 0;
    loop {
        let error = match send_once(endpoint, call, path, body).await.and_then(|response| parse(&response)) {
            Ok(value) => return Ok(Success { value, attempts: retries + 1, failed_attempts_usage }),
            Err(error) => error,
        };
        failed_attempts_usage.add_all(error.failure.usage.clone());

        let pause = error.retry_after.unwrap_or_else(|| backoff(retries));
        let is_pause_too_long = pause > MAX_RETRY_AFTER || Instant::now() + pause >= call.deadline;
        if !error.is_transient || retries >= max_retries || is_pause_too_long {
            return Err(error.failure.with_usage(failed_attempts_usage));
        }
        sleep(pause).await;
        retries += 1;
    }
}

async fn send_once(
    endpoint: &Endpoint<'_>,
    call: &Call<'_>,
    path: &str,
    body: Option<&Value>,
) -> Result<HttpResponse, AttemptError> {
    let Ok(result) = timeout_at(call.deadline, endpoint.send(path, body)).await else {
        return Err(AttemptError::permanent(call.timeout_failure()));
    };
    result.map_err(|failure| {
        let is_transient = failure.kind == FailureKind::Unreachable;
        AttemptError { failure, is_transient, retry_after: None }
    })
}

/// The pause after this many retries. Up to a quarter is taken off at random, so that calls which failed together do
/// not all retry together.
pub fn backoff(retries: u32) -> Duration {
    let pause = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(retries)).min(MAX_BACKOFF);
    pause.mul_f64(1.0 - fastrand::f64() / 4.0)
}
