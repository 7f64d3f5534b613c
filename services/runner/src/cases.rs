//! Takes eval cases from whatever runs are under way, and reports how each went.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use crewbus_nats::Client;
use crewbus_protocol::{
    Code,
    eval::{
        AssertionClass, Batch, CLAIM_TTL_MS, Case, CaseResult, CaseState, Claim, MAX_BATCH_CASES, RenewClaim, Report,
    },
    prompts::ShowText,
    secret, truncate_to_json_bytes,
};
use crewbus_providers::{Providers, Response};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::sleep;

use crate::{grading, judging::Judging};

/// A lapsed claim wakes nobody, so an idle runner asks again this often.
const IDLE: Duration = Duration::from_secs(2);
/// Cases go in batches that take about this long. Slow ones go singly, so that all the runners finish together.
const BATCH_TIME: Duration = Duration::from_millis(100);
const OUTPUT_BYTES: usize = 1_000;

async fn run_case(index: usize, case: &Case, system: Option<&str>, judging: &mut Judging<'_>) -> CaseResult {
    if let Some(why) = &case.skip {
        return CaseResult::unanswered(index, case, CaseState::Skipped, why);
    }
    let (request, began) = (
        crewbus_providers::Request { parameters: case.parameters.clone(), ..crate::request(system, &case.messages) },
        Instant::now(),
    );
    let response = match &case.output {
        Some(output) => Response { content: output.clone(), ..Response::default() },
        None => match judging.call(&case.provider, &request).await {
            Ok(response) => response,
            Err(why) => return CaseResult::unanswered(index, case, CaseState::Error, &why),
        },
    };
    let (latency_ms, mut grades, mut model) = (began.elapsed().as_millis() as u64, Vec::new(), response.model.clone());
    for assertion in &case.assertions {
        let grade = match assertion.r#type.class() {
            AssertionClass::Judge => judging.grade(assertion, case, &response.content, &mut model).await,
            _ => grading::grade(assertion, &response, latency_ms),
        };
        match grade {
            Ok(grade) => grades.push(grade),
            Err(why) => return CaseResult::unanswered(index, case, CaseState::Error, &why),
        }
    }
    let (state, critical) = grading::sum_up(case, &grades);
    let checks: Vec<_> = grades.into_iter().map(|grade| grade.checked).collect();
    let reason = [Some(false), None]
        .iter()
        .find_map(|passed| checks.iter().find(|check| check.passed == *passed)?.reason.clone());
    let output = truncate_to_json_bytes(&secret::redact(&response.content), OUTPUT_BYTES);
    CaseResult { index, eval_id: case.eval_id.clone(), state, critical, reason, output, checks, latency_ms, model }
}

async fn run_cases(batch: &Batch, bus: &Client, judging: &mut Judging<'_>) -> Vec<CaseResult> {
    let system = match &batch.prompt {
        Some(prompt) => bus
            .call(&ShowText { prompt_id: prompt.prompt_id.clone(), version: prompt.version })
            .await
            .map(|served| Some(served.text)),
        None => Ok(None),
    };
    let mut results = Vec::new();
    for (index, case) in &batch.cases {
        results.push(match &system {
            Ok(system) => run_case(*index, case, system.as_deref(), judging).await,
            Err(refusal) if refusal.code.is_transient() => break,
            Err(refusal) => CaseResult::unanswered(*index, case, CaseState::Error, &refusal.message),
        });
    }
    results
}

/// If a report is lost, its cases lapse and are run again.
async fn run_batch(batch: Batch, bus: &Client, providers: &Providers, size: &AtomicUsize) {
    let (hold, began) = (
        RenewClaim { run_id: batch.run_id, indexes: batch.cases.iter().map(|(index, _)| *index).collect() },
        Instant::now(),
    );
    let holding = async {
        loop {
            sleep(Duration::from_millis(CLAIM_TTL_MS / 4)).await;
            if bus.call(&hold).await.is_ok_and(|reply| !reply.is_running) {
                return;
            }
        }
    };
    let mut judging = Judging { providers, trusted: &batch.judges, samples: Vec::new() };
    let results = tokio::select! {
        results = run_cases(&batch, bus, &mut judging) => results,
        () = holding => Vec::new(),
    };
    let fitting = BATCH_TIME.as_micros() as usize * batch.cases.len() / (began.elapsed().as_micros() as usize).max(1);
    size.store(fitting.clamp(1, MAX_BATCH_CASES.min(2 * batch.cases.len())), Relaxed);
    let samples = judging.samples;
    _ = bus.call(&Report { run_id: batch.run_id, results, payer: batch.payer, samples }).await;
}

/// It claims only when it has room, so no case waits here while another runner is idle.
pub async fn work(bus: &Client, providers: &Providers, at_once: usize) {
    let size = &AtomicUsize::new(1);
    let batches = stream::unfold((), move |()| async move {
        loop {
            match bus.wait(&Claim { at_most: size.load(Relaxed) }, IDLE).await {
                Ok(batch) => return Some((batch, ())),
                Err(refusal) if refusal.code == Code::NothingReady => size.store(1, Relaxed),
                Err(_) => sleep(IDLE).await,
            }
        }
    });
    batches.map(|batch| run_batch(batch, bus, providers, size)).buffer_unordered(at_once).count().boxed().await;
}
