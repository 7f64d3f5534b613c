//! Showing escalations. Only its askers and the Chief may see one.

use std::ops::Bound;

use crewbus_protocol::{
    Code, Refusal, Role,
    escalation::{self, Escalation, EscalationReply, List},
};
use crewbus_replica::{Context, Outcome, Reply, paginate};
use uuid::Uuid;

use crate::state::{ArchiveEntry, EscalationService, JOINED_KEY_PREFIX};

/// A reply that shows the escalation as it is after this decision's events.
pub(crate) fn escalation_reply(id: Uuid) -> Reply<EscalationService> {
    escalation_reply_with_problems(id, Vec::new())
}

/// Like [`escalation_reply`], with the reasons why some of the decision's steps failed.
pub(crate) fn escalation_reply_with_problems(id: Uuid, problems: Vec<String>) -> Reply<EscalationService> {
    Reply::from_state(move |state: &EscalationService, archive| {
        let escalation = state.find(&id.to_string(), archive)?;
        Ok(EscalationReply { escalation, problems })
    })
}

/// A reply with these escalations and no further page.
pub(crate) fn list_reply(escalations: Vec<Escalation>) -> Reply<EscalationService> {
    Reply::success(&escalation::Escalations { escalations, cursor: None })
}

fn caller_may_see(escalation: &Escalation, cx: &Context<EscalationService>) -> bool {
    let caller = cx.caller_name();
    escalation.question.from_agent == *caller
        || escalation.askers.iter().any(|asker| asker.agent == *caller)
        || cx.caller_has_role(Role::Chief)
}

impl EscalationService {
    /// Like [`Self::find`], but it refuses a caller that may not see the escalation.
    pub(crate) fn find_visible(&self, id: &str, cx: &Context<Self>) -> Result<Escalation, Refusal> {
        let escalation = self.find(id, &cx.archive)?;
        if !caller_may_see(&escalation, cx) {
            let message = "that escalation is between its askers and the Chief; `crewbus escalations` lists yours";
            return Err(Code::Forbidden.because(message));
        }
        Ok(escalation)
    }

    pub(crate) fn show(&self, id: &str, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let escalation = self.find_visible(id, cx)?;
        escalation_reply(escalation.question.escalation_id).into()
    }

    pub(crate) fn list(&self, request: &List, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let cursor = request.cursor.as_deref();
        let after_cursor = (Bound::Excluded(cursor.unwrap_or_default()), Bound::Unbounded);
        let open = self.open.range::<str, _>(after_cursor).map(|(id, open)| (id.clone(), open.to_archive_entry()));
        let page = if request.all { cx.archive.paginate_with(cursor, open)? } else { paginate(open) };

        let mut escalations = Vec::new();
        for entry in page.items {
            if let ArchiveEntry::Escalation(escalation) = entry
                && caller_may_see(&escalation, cx)
            {
                escalations.push(*escalation);
            }
        }
        // The entries of joined questions come last, so a page that reaches them has no escalation after it.
        let next_cursor = page.cursor.filter(|key| !key.starts_with(JOINED_KEY_PREFIX));
        Reply::success(&escalation::Escalations { escalations, cursor: next_cursor }).into()
    }
}
