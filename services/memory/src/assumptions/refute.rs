//! The `refute` verb: a report that an assumption has failed. It takes three steps, and is answered after the last.
//!
//! 1. The failure is recorded.
//! 2. `delegation` holds the tasks that depend on the assumption.
//! 3. `escalation` asks the Chief what to do.
//!
//! If the Chief were asked first, the answer could reach `delegation` before the hold that it was meant to end.

use crewbus_protocol::{
    AssumptionId, Refusal,
    delegation::{HeldTasks, Hold},
    error::read_reply,
    escalation::{EscalationReply, EscalationToChiefAgentic, EscalationType},
    memory::{Basis, Event, Refute},
    service_message::Caller,
    sha256,
};
use crewbus_replica::{Outcome, Reply};

use super::{
    draft::{new_assumption, new_evidence},
    query::assumption_reply,
    question::{describe_failure, failure_options, require_distinct_labels},
};
use crate::{
    Context, Decided,
    state::{Memory, PendingFailure},
};

/// How much of a summary's hash goes into the id that is made from it.
const ID_HASH_CHARS: usize = 8;

impl Memory {
    pub(crate) fn refute(&self, report: &Refute, cx: &mut Context) -> Decided {
        let Some(id) = reported_id(report) else {
            return Err(Refusal::invalid("id", "name the assumption, or give a summary of it"));
        };
        require_distinct_labels(&failure_options(&id, &report.options))?;
        self.record_failure(&id, report, cx)?;

        let hold = Hold { assumption_id: id.clone(), task_id: report.task_id.clone() };
        cx.forward(cx.caller.clone(), &hold);

        let caller = cx.caller_name().clone();
        let pending = Event::FailurePending {
            request_key: cx.request_key.to_owned(),
            caller: caller.clone(),
            assumption_id: id,
            report: Some(Box::new(report.clone())),
        };
        cx.record_private(&caller, Vec::new(), pending);
        Ok(Outcome::Pending)
    }

    /// Adds the assumption first if it does not exist.
    fn record_failure(&self, id: &AssumptionId, report: &Refute, cx: &mut Context) -> Result<(), Refusal> {
        if !self.assumptions.contains_key(id) {
            self.require_room_for_assumptions(1)?;
            let claim = report.summary.clone().unwrap_or_else(|| id.to_string());
            let assumption = new_assumption(id.clone(), claim, cx);
            cx.record(Event::AssumptionRecorded { assumption: Box::new(assumption) });
        }

        let text = report.evidence.as_deref().or(report.summary.as_deref()).unwrap_or("reported with no evidence");
        let evidence = new_evidence(Basis::Run, false, text, cx);
        cx.record(Event::AssumptionFailed { assumption_id: id.clone(), evidence });
        Ok(())
    }

    /// Takes the next step after a reply from `delegation` or `escalation`.
    pub(crate) fn continue_failure(&self, request_key: &str, reply: &str, cx: &mut Context) {
        let Some(failure) = self.pending_failures.get(request_key) else { return };
        let Some(report) = &failure.report else {
            return finish_after_escalation(request_key, failure, reply, cx);
        };
        match read_reply::<HeldTasks>(reply.as_bytes()) {
            Ok(held) if held.is_holding => self.ask_chief(request_key, failure, report, held, cx),
            // The Chief has already let the tasks go on despite this failure, so there is nothing to ask.
            Ok(_) => finish(request_key, failure, assumption_reply(&failure.assumption_id, None), cx),
            Err(refusal) => finish(request_key, failure, Reply::refusal(refusal), cx),
        }
    }

    fn ask_chief(
        &self,
        request_key: &str,
        failure: &PendingFailure,
        report: &Refute,
        held: HeldTasks,
        cx: &mut Context,
    ) {
        let PendingFailure { caller, assumption_id, .. } = failure;
        let mut question = EscalationToChiefAgentic::new(
            cx.new_id(request_key),
            cx.now.wall,
            caller.clone(),
            EscalationType::ExternalDependencyFailure,
            describe_failure(&self.assumptions[assumption_id], report, &held),
            failure_options(assumption_id, &report.options),
        );
        question.topic = Some(assumption_id.to_string());
        question.affects = held.tasks;
        question.recommendation = report.recommendation.clone();
        cx.forward_with_key(request_key, Caller::new(caller.clone()), &question);

        let pending = Event::FailurePending {
            request_key: request_key.to_owned(),
            caller: caller.clone(),
            assumption_id: assumption_id.clone(),
            report: None,
        };
        cx.record_private(caller, Vec::new(), pending);
    }
}

/// The id that the report names, or else one that is made from its summary. Reports with the same summary are then
/// about the same assumption.
fn reported_id(report: &Refute) -> Option<AssumptionId> {
    if let Some(id) = &report.id {
        return Some(id.clone());
    }
    let summary = report.summary.as_ref()?;
    let hash = sha256(summary.trim().to_lowercase());
    format!("a-{}", &hash[..ID_HASH_CHARS]).parse().ok()
}

fn finish_after_escalation(request_key: &str, failure: &PendingFailure, escalation_reply: &str, cx: &mut Context) {
    let reply = match read_reply::<EscalationReply>(escalation_reply.as_bytes()) {
        Ok(raised) => assumption_reply(&failure.assumption_id, Some(raised.escalation.question.escalation_id)),
        Err(refusal) => Reply::refusal(refusal),
    };
    finish(request_key, failure, reply, cx);
}

/// Answers the agent that reported the failure.
fn finish(request_key: &str, failure: &PendingFailure, reply: Reply<Memory>, cx: &mut Context) {
    cx.answer_pending(request_key, reply);
    cx.record_private(&failure.caller, Vec::new(), Event::FailureSettled { request_key: request_key.to_owned() });
}
