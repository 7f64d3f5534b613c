//! Waits for the next task that a worker can claim.

use std::time::{Duration, Instant};

use crewbus_nats::{Client, retry_while};
use crewbus_protocol::{
    Code, Refusal,
    delegation::{Claim, Claimed},
};
use tokio::time::sleep;

use crate::{board::BoardWatcher, heartbeat::StatusReporter, log};

/// How long one request waits for a task. After that, the worker asks again.
const CLAIM_WAIT: Duration = Duration::from_secs(24 * 3_600);
/// The pause between requests. A worker that is waiting anyway need not see every change of a busy board.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The further pause for a worker that may not work. Each refusal is a record in the ledger, and this can last all
/// night.
const PAUSED_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// For this long after its start, a worker leaves tasks to those that go before it, even if they are not running yet.
const TIME_FOR_OTHERS_TO_START: Duration = Duration::from_secs(20);

/// Waits for a task and claims it. With `--until-idle`, it returns `None` once the crew is idle.
pub async fn next_task(
    client: &Client,
    request: &Claim,
    worker_started_at: Instant,
    reporter: &StatusReporter,
    board_watcher: BoardWatcher,
) -> Result<Option<Claimed>, Refusal> {
    let exits_when_idle = board_watcher.exits_when_idle();
    tokio::select! {
        biased;
        claimed = claim_when_ready(client, request, worker_started_at, reporter) => Ok(Some(claimed?)),
        idle = wait_until_idle(board_watcher), if exits_when_idle => idle.map(|()| None),
    }
}

async fn claim_when_ready(
    client: &Client,
    request: &Claim,
    worker_started_at: Instant,
    reporter: &StatusReporter,
) -> Result<Claimed, Refusal> {
    let activity = format!("[{}] claiming a task", client.me());
    // Here `stale_fence` means that the bus has marked this worker as unreachable. The next heartbeat corrects that.
    let should_retry = |refusal: &Refusal| refusal.code.is_transient() || refusal.code == Code::StaleFence;
    loop {
        let refusal = match retry_while(
            &activity,
            || try_claim(client, request, worker_started_at, reporter),
            should_retry,
        )
        .await
        {
            Ok(claimed) => return Ok(claimed),
            Err(refusal) => refusal,
        };
        match refusal.code {
            Code::AgentPaused | Code::AgentQuarantined | Code::BudgetExceeded => {
                log::debug(client.me(), format!("it may not claim a task now: {refusal}"));
                sleep(PAUSED_POLL_INTERVAL).await;
            }
            // The worker is not paused, so whatever made it unhealthy is over.
            Code::NothingReady => reporter.report_healthy().await,
            _ => return Err(refusal),
        }
        sleep(POLL_INTERVAL).await;
    }
}

async fn try_claim(
    client: &Client,
    request: &Claim,
    worker_started_at: Instant,
    reporter: &StatusReporter,
) -> Result<Claimed, Refusal> {
    let mut request = request.clone();
    let mut wait = CLAIM_WAIT;
    if let Some(preferred) = &mut request.leave_to
        && let Some(time_left) = TIME_FOR_OTHERS_TO_START.checked_sub(worker_started_at.elapsed())
    {
        preferred.may_be_starting = true;
        wait = time_left;
    }

    // A paused worker reports the cause as its health, and the bus gives no task to one that is `quota-exhausted`.
    // So an unhealthy worker asks without waiting, and learns from the refusal when the Chief has resumed it.
    if reporter.is_healthy() { client.wait(&request, wait).await } else { client.call(&request).await }
}

async fn wait_until_idle(mut board_watcher: BoardWatcher) -> Result<(), Refusal> {
    loop {
        sleep(POLL_INTERVAL).await;
        if board_watcher.next().await?.is_idle() {
            return Ok(());
        }
    }
}
