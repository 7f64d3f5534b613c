//! The `confirm` verb: evidence that an assumption holds.

use crewbus_protocol::{
    AssumptionId, ServiceName,
    delegation::Resume,
    memory::{AssumptionState, Basis, Confirm, Event},
    service_message::Caller,
};

use super::{draft::new_evidence, query::assumption_reply};
use crate::{Context, Decided, state::Memory};

impl Memory {
    pub(crate) fn confirm(&self, request: &Confirm, cx: &mut Context) -> Decided {
        let had_failed = self.find_assumption(&request.id)?.state == AssumptionState::Failed;
        let assumption_id = request.id.clone();
        let evidence = new_evidence(request.basis, true, &request.evidence, cx);

        match request.basis {
            Basis::Docs => cx.record(Event::AssumptionDocumented { assumption_id, evidence }),
            Basis::Run => {
                cx.record(Event::AssumptionVerified { assumption_id, evidence });
                if had_failed {
                    clear_failure(&request.id, cx);
                }
            }
        }
        assumption_reply(&request.id, None).into()
    }
}

/// Resumes the held tasks, and withdraws the question to the Chief.
fn clear_failure(id: &AssumptionId, cx: &mut Context) {
    let resume = Resume { assumption_id: id.clone(), answer: None, cancel: false };
    // No request waits for the reply, so the request key is empty.
    cx.forward_with_key("", Caller::new(ServiceName::Memory.sender_name()), &resume);
    cx.clear_alarm(id.as_str());
}
