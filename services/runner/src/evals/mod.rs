//! Claims batches of cases from the eval runs that are under way, runs them, and reports the results.

mod assertions;
mod case;
mod grade;
mod metered_providers;
mod model_grader;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    eval::{Batch, CLAIM_TTL_MS, CaseResult, CaseState, Claim, MAX_BATCH_CASES, RenewClaim},
    prompts::ShowText,
};
use crewbus_providers::Providers;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::sleep;

use self::{case::run_case, metered_providers::MeteredProviders};

/// An idle runner asks for cases again this often, because the expiry of another runner's claim does not wake it.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(CLAIM_TTL_MS / 4);
/// Batches are sized to take about this long. Slow cases are thus claimed one at a time, so that all the runners finish
/// together.
const TARGET_BATCH_DURATION: Duration = Duration::from_millis(100);

/// Runs up to `concurrency` batches at a time. It claims a batch only when it has room for one, so that no case waits
/// here while another runner is idle.
pub async fn run_forever(client: &Client, providers: &Providers, concurrency: usize) {
    let batch_size = &AtomicUsize::new(1);
    let batches = stream::unfold((), move |()| async move { Some((claim_batch(client, batch_size).await, ())) });
    let runs = batches.map(|batch| run_batch(batch, client, providers, batch_size)).buffer_unordered(concurrency);
    runs.collect::<()>().boxed().await;
}

/// Waits until there are cases to run, and claims at most `batch_size` of them.
async fn claim_batch(client: &Client, batch_size: &AtomicUsize) -> Batch {
    loop {
        match client.wait(&Claim { at_most: batch_size.load(Relaxed) }, POLL_INTERVAL).await {
            Ok(batch) => return batch,
            // The next run's cases may be slower than the last one's.
            Err(refusal) if refusal.code == Code::NothingReady => batch_size.store(1, Relaxed),
            Err(refusal) => {
                tracing::debug!("no eval cases could be claimed: {refusal}");
                sleep(POLL_INTERVAL).await;
            }
        }
    }
}

/// Runs a batch, reports its results and usage, and sets the size of the next batch.
async fn run_batch(batch: Batch, client: &Client, providers: &Providers, batch_size: &AtomicUsize) {
    let started_at = Instant::now();
    let is_stopped = AtomicBool::new(false);
    let mut providers = MeteredProviders::new(providers, client, &batch, &is_stopped);
    tokio::select! {
        () = run_cases(&batch, client, &mut providers) => {}
        never = renew_claim(&batch, client, &is_stopped) => match never {},
    }
    batch_size.store(next_batch_size(batch.cases.len(), started_at.elapsed()), Relaxed);
    providers.report().await;
}

/// How many cases would take [`TARGET_BATCH_DURATION`] at the last batch's pace. The size at most doubles each time.
fn next_batch_size(last_size: usize, last_duration: Duration) -> usize {
    let last_micros = (last_duration.as_micros() as usize).max(1);
    let cases_that_fit = TARGET_BATCH_DURATION.as_micros() as usize * last_size / last_micros;
    cases_that_fit.clamp(1, MAX_BATCH_CASES.min(2 * last_size))
}

/// Also sets `is_stopped` if the run has ended.
async fn renew_claim(batch: &Batch, client: &Client, is_stopped: &AtomicBool) -> Infallible {
    let indexes = batch.cases.iter().map(|(index, _)| *index).collect();
    let renewal = RenewClaim { run_id: batch.run_id, indexes };
    loop {
        sleep(RENEWAL_INTERVAL).await;
        match client.call(&renewal).await {
            Ok(reply) if reply.is_running => {}
            Ok(_) => is_stopped.store(true, Relaxed),
            Err(refusal) => tracing::debug!("a claim in the eval run {} was not renewed: {refusal}", batch.run_id),
        }
    }
}

async fn run_cases(batch: &Batch, client: &Client, providers: &mut MeteredProviders<'_>) {
    let system_prompt = fetch_system_prompt(batch, client).await;
    for (index, case) in &batch.cases {
        let result = match &system_prompt {
            Ok(system_prompt) => run_case(*index, case, system_prompt.as_deref(), &batch.judges, providers).await,
            // With no results, the claim will expire and the cases will be run again.
            Err(refusal) if refusal.code.is_transient() => return,
            Err(refusal) => CaseResult::unanswered(*index, case, CaseState::Error, &refusal.message),
        };
        providers.add_result(result);
    }
}

/// The text of the prompt that the run tests, if it tests one.
async fn fetch_system_prompt(batch: &Batch, client: &Client) -> Result<Option<String>, Refusal> {
    let Some(prompt) = &batch.prompt else { return Ok(None) };
    let reply = client.call(&ShowText { prompt_id: prompt.prompt_id.clone(), version: prompt.version }).await?;
    Ok(Some(reply.text))
}
