//! How each event changes the state.

use crewbus_protocol::{
    AssumptionId,
    memory::{Assumption, AssumptionState, Event},
};
use crewbus_replica::{Deadline, Effects};

use super::{
    Memory, PendingFailure, Timer,
    assumptions::{add_evidence, add_task, stale_at},
};

impl Memory {
    pub(crate) fn apply_event(&mut self, event: &Event, effects: &mut Effects<Timer>) {
        match event {
            Event::AssumptionRecorded { assumption } => {
                self.assumptions.insert(assumption.id.clone(), Assumption::clone(assumption));
                reset_stale_timer(assumption, effects);
            }
            Event::AssumptionRestedOn { assumption_id, task_id } => {
                self.update_assumption(assumption_id, effects, |assumption| add_task(assumption, task_id));
            }
            Event::AssumptionDocumented { assumption_id, evidence }
            | Event::AssumptionVerified { assumption_id, evidence }
            | Event::AssumptionFailed { assumption_id, evidence } => {
                self.update_assumption(assumption_id, effects, |assumption| add_evidence(assumption, evidence));
            }
            Event::AssumptionStale { assumption_id } => {
                self.update_assumption(assumption_id, effects, |assumption| assumption.state = AssumptionState::Stale);
            }

            Event::FailurePending { request_key, caller, assumption_id, report } => {
                let failure = PendingFailure {
                    caller: caller.clone(),
                    assumption_id: assumption_id.clone(),
                    report: report.clone(),
                };
                self.pending_failures.insert(request_key.clone(), failure);
            }
            Event::FailureSettled { request_key } => {
                self.pending_failures.remove(request_key);
            }

            Event::DecisionRecorded { decision } => self.decisions.add(decision, effects),
            Event::DecisionMarked { decision, replaced } => self.decisions.store(decision, replaced.as_ref(), effects),
            Event::CalibrationReported {} => self.decisions.unreported.clear(),

            Event::ObservationShared { note } => self.notes.insert(note),
            Event::ObservationForgotten { about, author } => self.notes.remove(about, author),
        }
    }

    /// Changes an assumption, and keeps its timer in step.
    fn update_assumption(
        &mut self,
        id: &AssumptionId,
        effects: &mut Effects<Timer>,
        update: impl FnOnce(&mut Assumption),
    ) {
        let assumption = self.assumptions.get_mut(id).expect("events name recorded assumptions");
        update(assumption);
        reset_stale_timer(assumption, effects);
    }
}

fn reset_stale_timer(assumption: &Assumption, effects: &mut Effects<Timer>) {
    let timer = Timer::Stale(assumption.id.clone());
    match stale_at(assumption) {
        Some(at) => effects.start_timer(timer, Deadline::At(at)),
        None => effects.cancel_timer(timer),
    }
}
