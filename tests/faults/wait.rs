//! Waiting for a condition.

use std::time::{Duration, Instant};

/// Only a run that is about to fail waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Waits until `condition` holds.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    until_some(what, async || condition().await.then_some(())).await;
}

/// Calls `find` until it finds something, and returns that.
pub async fn until_some<T>(what: &str, mut find: impl AsyncFnMut() -> Option<T>) -> T {
    let started_at = Instant::now();
    loop {
        if let Some(found) = find().await {
            return found;
        }
        assert!(started_at.elapsed() < TIMEOUT, "gave up waiting until {what}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
