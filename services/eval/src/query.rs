//! Answers the requests that only read.

use crewbus_protocol::{
    Code, Refusal,
    eval::{CaseResult, ListResults, Overview, Results, Run, RunReply},
};
use crewbus_replica::{Context, Outcome, Reply, paginate};

use crate::state::{Evals, result_key_prefix, run_key, run_wait_key};

/// One more than fits in a page, which shows whether there is a next page.
const RESULTS_READ_PER_PAGE: usize = 1_001;

impl Evals {
    /// If the run is still going and the request can wait, the reply waits for the run to end.
    pub(crate) fn show_run(&self, run_id: u64, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if cx.can_wait && self.open_runs.contains_key(&run_id) {
            return Ok(Outcome::Wait(run_wait_key(run_id)));
        }
        run_reply(run_id).into()
    }

    /// Shows each suite's baseline, without its lists of cases, and each judge's calibration.
    pub(crate) fn overview(&self, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let runs_by_suite = self.baselines.iter().map(|(suite, baseline)| {
            let run = Run { regressions: Vec::new(), stale: Vec::new(), ..baseline.run.clone() };
            (suite, run)
        });
        let runs = paginate(runs_by_suite).items;
        Reply::success(&Overview { runs, judges: self.current_calibrations(cx) }).into()
    }
}

/// A reply that shows a run as it is once this decision's events have been applied.
pub fn run_reply(run_id: u64) -> Reply<Evals> {
    Reply::from_state(move |evals: &Evals, archive| {
        if let Some(open) = evals.open_runs.get(&run_id) {
            return Ok(RunReply { run: open.run.clone() });
        }
        match archive.get(&run_key(run_id))? {
            Some(run) => Ok(RunReply { run }),
            None => Err(Code::NotFound.because(format!("there is no run {run_id}"))),
        }
    })
}

pub fn list_results(request: &ListResults, cx: &Context<Evals>) -> Result<Outcome<Evals>, Refusal> {
    let prefix = result_key_prefix(request.run_id);
    // The cursor is the caller's text, so it must not be able to reach the keys before this run's.
    let after = request.cursor.as_deref().unwrap_or_default().max(prefix.as_str());
    // `~` sorts after every digit.
    let before = format!("{prefix}~");

    let results = cx.archive.between::<CaseResult>(after, &before, RESULTS_READ_PER_PAGE)?;
    let page = paginate(results.into_iter());
    Reply::success(&Results { results: page.items, cursor: page.cursor }).into()
}
