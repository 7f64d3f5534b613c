//! Takes the results that runners report.

use std::collections::BTreeSet;

use crewbus_protocol::{
    Name, Refusal, ServiceName,
    eval::{CaseResult, Event, Report, Reported},
    service_message::ServiceMessage,
    usage::Channel,
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    claims::reason_to_abort,
    state::{Evals, OpenRun},
};

impl Evals {
    /// Records the results that are new, and finishes the run if every case now has one.
    pub(crate) fn report(&self, report: &Report, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        // This comes first, because a result that is too late to count has still cost money.
        charge_usage(report, cx);

        let run_id = report.run_id;
        let Some(open) = self.open_runs.get(&run_id) else {
            return Reply::success(&Reported { is_running: false }).into();
        };

        let claims = cx.memory.entry(run_id).or_default();
        for result in &report.results {
            claims.release(result.index);
        }

        let results = new_results(open, &report.results);
        if !results.is_empty() {
            let event = Event::EvalReported { run_id, results: results.clone() };
            cx.record_private(&open.started_by, vec![open.started_by.clone()], event);
        }

        let is_running = open.grades.len() + results.len() < open.request.cases.len();
        if !is_running {
            self.finish_run(open, &results, cx);
        }
        // The run itself is ended by the next claim, when these results have been counted.
        let is_running = is_running && reason_to_abort(open, cx).is_none();
        Reply::success(&Reported { is_running }).into()
    }
}

/// Tells the `usage` service what the cases cost. If the payer may no longer work, the Chief is charged.
fn charge_usage(report: &Report, cx: &mut Context<Evals>) {
    if report.samples.is_empty() {
        return;
    }
    let agent = if cx.crew.liveness(&report.payer).may_work() { report.payer.clone() } else { Name::chief() };
    let message = ServiceMessage::UsageReported { agent, channel: Channel::Bus, samples: report.samples.clone() };
    cx.send_message(ServiceName::Usage, message);
}

/// The results that count: the first one for each of the run's cases that has none yet.
fn new_results(open: &OpenRun, reported: &[CaseResult]) -> Vec<CaseResult> {
    let mut seen_indexes = BTreeSet::new();
    let mut results = Vec::new();
    for result in reported {
        let needs_result = result.index < open.request.cases.len() && !open.grades.contains_key(&result.index);
        if needs_result && seen_indexes.insert(result.index) {
            results.push(result.clone());
        }
    }
    results
}
