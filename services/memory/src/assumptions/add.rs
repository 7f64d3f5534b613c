//! Adding or editing an assumption, and noting the tasks that depend on it.

use crewbus_protocol::{
    AssumptionId, Code, Refusal, Role, TaskId,
    memory::{Assume, Assumption, Event},
};

use super::{
    draft::{assumption_from_request, new_assumption},
    query::assumption_reply,
};
use crate::{Context, Decided, state::Memory};

impl Memory {
    pub(crate) fn assume(&self, request: &Assume, cx: &mut Context) -> Decided {
        let existing = self.assumptions.get(&request.id);
        let assumption = match existing {
            Some(existing) => {
                require_may_edit(existing, request, cx)?;
                edited(existing, request)
            }
            None => {
                self.require_room_for_assumptions(1)?;
                assumption_from_request(request, cx)
            }
        };

        if existing != Some(&assumption) {
            cx.record(Event::AssumptionRecorded { assumption: Box::new(assumption) });
        }
        assumption_reply(&request.id, None).into()
    }

    /// A task may name an assumption that nobody has added yet. That adds it, with its id as a placeholder for its
    /// claim, unless the workspace has no room for it.
    pub(crate) fn add_dependent_task(&self, task_id: TaskId, assumption_id: AssumptionId, cx: &mut Context) {
        if let Some(existing) = self.assumptions.get(&assumption_id) {
            if existing.tasks.contains(&task_id) {
                return;
            }
        } else {
            // A service message has no reply that could carry the refusal.
            if self.require_room_for_assumptions(1).is_err() {
                return;
            }
            let placeholder = new_assumption(assumption_id.clone(), assumption_id.to_string(), cx);
            cx.record(Event::AssumptionRecorded { assumption: Box::new(placeholder) });
        }
        cx.record(Event::AssumptionRestedOn { assumption_id, task_id });
    }
}

/// Refuses an edit that would make the assumption's evidence seem to show more than it does.
fn require_may_edit(existing: &Assumption, request: &Assume, cx: &Context) -> Result<(), Refusal> {
    if existing.evidence.is_empty() {
        return Ok(());
    }

    // Evidence for one claim says nothing about another.
    let has_placeholder_claim = existing.claim == existing.id.as_str();
    if request.claim != existing.claim && !has_placeholder_claim {
        let Assumption { id, claim, .. } = existing;
        let message = format!("{id} has evidence for another claim ({claim:?}); give this one a new id");
        return Err(Refusal::invalid("claim", message));
    }

    let stays_fresh_longer = request.fresh_ms.is_some_and(|fresh_ms| fresh_ms > existing.fresh_ms);
    if stays_fresh_longer && !cx.caller_has_role(Role::Chief) {
        return Err(Code::Forbidden.because("only the Chief may make a verification last longer; run it again"));
    }
    Ok(())
}

/// A field that the request leaves out keeps its value.
fn edited(existing: &Assumption, request: &Assume) -> Assumption {
    Assumption {
        claim: request.claim.clone(),
        category: request.category.clone().or_else(|| existing.category.clone()),
        method: request.method.clone().or_else(|| existing.method.clone()),
        blast_radius: request.blast_radius.clone().or_else(|| existing.blast_radius.clone()),
        fresh_ms: request.fresh_ms.unwrap_or(existing.fresh_ms),
        ..existing.clone()
    }
}
