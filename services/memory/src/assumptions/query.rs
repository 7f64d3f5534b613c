//! Showing and listing assumptions.

use std::ops::Bound;

use crewbus_protocol::{
    AssumptionId, Refusal,
    memory::{AssumptionReply, Assumptions, List},
};
use crewbus_replica::{Reply, paginate};
use uuid::Uuid;

use crate::{Decided, state::Memory};

impl Memory {
    pub(crate) fn show_assumption(&self, id: &AssumptionId) -> Decided {
        self.find_assumption(id)?;
        assumption_reply(id, None).into()
    }

    pub(crate) fn list_assumptions(&self, request: &List) -> Decided {
        let start = parse_cursor(request.cursor.as_deref())?;
        let remaining = self.assumptions.range((start, Bound::Unbounded));
        let matching = remaining.filter(|(_, assumption)| request.state.is_none_or(|state| state == assumption.state));
        let page = paginate(matching.map(|(id, assumption)| (id, assumption.clone())));
        Reply::success(&Assumptions { assumptions: page.items, cursor: page.cursor }).into()
    }
}

/// A reply with the assumption as it is once the request's events have been applied.
pub(super) fn assumption_reply(id: &AssumptionId, escalation_id: Option<Uuid>) -> Reply<Memory> {
    let id = id.clone();
    Reply::from_state(move |memory: &Memory, _| {
        let assumption = memory.find_assumption(&id)?.clone();
        Ok(AssumptionReply { assumption, escalation_id })
    })
}

/// Where a page starts. A cursor is the id of the last assumption on the previous page.
fn parse_cursor(cursor: Option<&str>) -> Result<Bound<AssumptionId>, Refusal> {
    let Some(cursor) = cursor else { return Ok(Bound::Unbounded) };
    let id = cursor.parse::<AssumptionId>().map_err(|error| Refusal::invalid("cursor", error))?;
    Ok(Bound::Excluded(id))
}
