//! The one way to repeat a failed call: with a growing pause, and with a warning when it goes on failing.

use std::{fmt::Display, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use crewbus_protocol::Refusal;
use tokio::time::Instant;

/// The pause doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A short outage is routine, so the first warning comes only after this long.
const FIRST_WARNING_DELAY: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Repeats `call` until it succeeds, or until `should_retry` refuses its error.
///
/// `activity` names the call in the warnings, as in "reading the ledger".
pub async fn retry_while<T, E: Display, Call: Future<Output = Result<T, E>>>(
    activity: &str,
    call: impl FnMut() -> Call,
    should_retry: impl FnMut(&E) -> bool,
) -> Result<T, E> {
    let mut log = FailureLog::new(activity);
    let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
    call.retry(pauses.without_max_times()).when(should_retry).notify(|error, _pause| log.record(error)).await
}

/// Repeats a request for as long as the bus is unavailable. Use it only for requests that are safe to send twice.
pub async fn retry_transient<T, Call: Future<Output = Result<T, Refusal>>>(
    activity: &str,
    call: impl FnMut() -> Call,
) -> Result<T, Refusal> {
    retry_while(activity, call, |refusal| refusal.code.is_transient()).await
}

/// Logs the failures of one call. It is not generic, so that it is not compiled again for each caller.
struct FailureLog<'a> {
    activity: &'a str,
    started: Instant,
    /// Counted from `started`.
    next_warning: Duration,
}

impl<'a> FailureLog<'a> {
    fn new(activity: &'a str) -> Self {
        Self { activity, started: Instant::now(), next_warning: FIRST_WARNING_DELAY }
    }

    fn record(&mut self, error: &dyn Display) {
        let activity = self.activity;
        let elapsed = self.started.elapsed();
        if elapsed >= self.next_warning {
            tracing::warn!("{activity} has been failing for {}s, and is being retried: {error:#}", elapsed.as_secs());
            self.next_warning = elapsed + WARNING_INTERVAL;
        }
    }
}
