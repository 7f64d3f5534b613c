//! Claims batches of cases from the eval runs that are under way, runs them, and reports the results.

mod assertions;
mod case;
mod grade;
mod metered_providers;
mod model_grader;
#[cfg(test)]
mod tests;

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    eval::{Batch, CLAIM_TTL_MS, CaseResult, CaseState, Claim, MAX_BATCH_CASES, RenewClaim, Report},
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
    let mut providers = MeteredProviders::new(providers);
    let results = tokio::select! {
        results = run_cases(&batch, client, &mut providers) => results,
        () = renew_claim_until_run_ends(&batch, client) => Vec::new(),
    };
    batch_size.store(next_batch_size(batch.cases.len(), started_at.elapsed()), Relaxed);

    let report = Report { run_id: batch.run_id, results, payer: batch.payer, samples: providers.into_samples() };
    if let Err(refusal) = client.call(&report).await {
        // The claim will expire, and the cases will be run again.
        tracing::debug!("results of the eval run {} were not reported: {refusal}", report.run_id);
    }
}

/// How many cases would take [`TARGET_BATCH_DURATION`] at the last batch's pace. The size at most doubles each time.
fn next_batch_size(last_size: usize, last_duration: Duration) -> usize {
    let last_micros = (last_duration.as_micros() as usize).max(1);
    let cases_that_fit = TARGET_BATCH_DURATION.as_micros() as usize * last_size / last_micros;
    cases_that_fit.clamp(1, MAX_BATCH_CASES.min(2 * last_size))
}

async fn renew_claim_until_run_ends(batch: &Batch, client: &Client) {
    let indexes = batch.cases.iter().map(|(index, _)| *index).collect();
    let renewal = RenewClaim { run_id: batch.run_id, indexes };
    loop {
        sleep(RENEWAL_INTERVAL).await;
        match client.call(&renewal).await {
            Ok(reply) if reply.is_running => {}
            Ok(_) => return,
            Err(refusal) => tracing::debug!("a claim in the eval run {} was not renewed: {refusal}", batch.run_id),
        }
    }
}

async fn run_cases(batch: &Batch, client: &Client, providers: &mut MeteredProviders<'_>) -> Vec<CaseResult> {
    let system_prompt = match fetch_system_prompt(batch, client).await {
        Ok(system_prompt) => system_prompt,
        // With no results, the claim will expire and the cases will be run again.
        Err(refusal) if refusal.code.is_transient() => return Vec::new(),
        Err(refusal) => return error_for_each_case(batch, &refusal.message),
    };

    let mut results = Vec::new();
    for (index, case) in &batch.cases {
        results.push(run_case(*index, case, system_prompt.as_deref(), &batch.judges, providers).await);
    }
    results
}

/// The text of the prompt that the run tests, if it tests one.
async fn fetch_system_prompt(batch: &Batch, client: &Client) -> Result<Option<String>, Refusal> {
    let Some(prompt) = &batch.prompt else { return Ok(None) };
    let reply = client.call(&ShowText { prompt_id: prompt.prompt_id.clone(), version: prompt.version }).await?;
    Ok(Some(reply.text))
}

fn error_for_each_case(batch: &Batch, reason: &str) -> Vec<CaseResult> {
    batch.cases.iter().map(|(index, case)| CaseResult::unanswered(*index, case, CaseState::Error, reason)).collect()
}
