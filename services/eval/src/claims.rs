//! Hands cases to runners, and keeps track of which are claimed.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{
    Code, Refusal,
    eval::{Batch, CLAIM_TTL_MS, Case, MAX_CASE_BYTES, RenewClaim, Reported},
};
use crewbus_replica::{Context, Outcome, Reply};

use crate::{
    finish::abort_run,
    state::{CASES_WAIT_KEY, Evals, OpenRun},
};

const CLAIM_TTL: Duration = Duration::from_millis(CLAIM_TTL_MS);
/// A batch takes no more cases once their JSON has reached this size.
const FULL_BATCH_BYTES: usize = 3 * MAX_CASE_BYTES;

/// The claims that this leader has granted, by run id.
pub type Claims = BTreeMap<u64, RunClaims>;

/// The claims on one run's cases.
#[derive(Default)]
pub struct RunClaims {
    /// The first case that this leader has not handed out.
    next_index: usize,
    /// When each claim expires on the monotonic clock, by the case's index.
    expires_at: BTreeMap<usize, Duration>,
}

impl RunClaims {
    /// Claims as many cases as fit in a batch. Each comes with its index.
    fn claim_batch(&mut self, open: &OpenRun, max_cases: usize, now: Duration) -> Vec<(usize, Case)> {
        let mut cases = Vec::new();
        let mut bytes = 0;
        while cases.len() < max_cases && bytes < FULL_BATCH_BYTES {
            let Some(index) = self.next_available(open, now) else { break };
            self.next_index = self.next_index.max(index + 1);
            self.expires_at.insert(index, now + CLAIM_TTL);

            let case = &open.request.cases[index];
            // A case was parsed from JSON, so it always serialises.
            bytes += serde_json::to_string(case).map_or(0, |json| json.len());
            cases.push((index, case.clone()));
        }
        cases
    }

    /// A case whose claim has expired, or else the next one that has neither been handed out nor has a result.
    fn next_available(&self, open: &OpenRun, now: Duration) -> Option<usize> {
        for (&index, &expires_at) in &self.expires_at {
            if expires_at <= now {
                return Some(index);
            }
        }
        (self.next_index..open.request.cases.len()).find(|index| !open.grades.contains_key(index))
    }

    fn renew(&mut self, index: usize, now: Duration) {
        if let Some(expires_at) = self.expires_at.get_mut(&index) {
            *expires_at = now + CLAIM_TTL;
        }
    }

    pub fn release(&mut self, index: usize) {
        self.expires_at.remove(&index);
    }
}

impl Evals {
    /// Gives a runner cases from the oldest run that has any available.
    pub(crate) fn claim(&self, max_cases: usize, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        cx.memory.retain(|run_id, _| self.open_runs.contains_key(run_id));

        for (&run_id, open) in &self.open_runs {
            if let Some(reason) = reason_to_abort(open, cx) {
                abort_run(open, &reason, cx);
                // This is a reply and not an `Err`, which would discard the event that ends the run.
                return Reply::refusal(Code::NothingReady.because(reason)).into();
            }

            let claims = cx.memory.entry(run_id).or_default();
            let cases = claims.claim_batch(open, max_cases, cx.now.monotonic);
            if cases.is_empty() {
                continue;
            }
            let batch = Batch {
                run_id,
                payer: open.payer().clone(),
                prompt: open.request.prompt.clone(),
                judges: self.usable_judges(cx),
                cases,
            };
            return Reply::success(&batch).into();
        }

        cx.wait_or_reply(CASES_WAIT_KEY, || Reply::refusal(Code::NothingReady.because("no case waits for a runner")))
    }

    pub(crate) fn renew_claims(&self, request: &RenewClaim, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if let Some(claims) = cx.memory.get_mut(&request.run_id) {
            for &index in &request.indexes {
                claims.renew(index, cx.now.monotonic);
            }
        }
        let is_running = self.open_runs.contains_key(&request.run_id);
        Reply::success(&Reported { is_running }).into()
    }

    /// The judges whose grades may decide a gate, each with the model that was calibrated.
    fn usable_judges(&self, cx: &Context<Self>) -> BTreeMap<String, Option<String>> {
        let usable = self.current_calibrations(cx).into_iter().filter(|calibration| calibration.may_gate);
        usable.map(|calibration| (calibration.judge, calibration.model)).collect()
    }
}

/// Why the run's payer may not spend any more, if that is so.
pub fn reason_to_abort(open: &OpenRun, cx: &Context<Evals>) -> Option<String> {
    let payer = open.payer();
    if let Some(budget) = cx.crew.exceeded_budget(payer) {
        return Some(format!("a budget is spent: {budget}"));
    }
    // The Chief may test an agent that is disabled or paused, though not one that is over its budget.
    if !open.is_gate && cx.crew.is_barred_from_new_work(payer) {
        return Some(format!("{payer} may take on nothing new"));
    }
    None
}
