//! The verbs for unread mail: reading one's inbox, acknowledging messages, and a summary of all inboxes.

use crewbus_protocol::{
    Refusal, Timestamp,
    mail::{Ack, Acked, Conflict, EngSystemMessage, Event, Inbox, Messages, Unread},
};
use crewbus_replica::{Context, Outcome, Reply, paginate};

use crate::{
    bindings::is_bound_to_caller,
    payload::conflict_resources,
    state::{DeliveryNumber, Mail},
};

const MAX_LISTED_INBOXES: usize = 5_000;
const MAX_LISTED_CONFLICTS: usize = 20;
const MAX_LISTED_LOOPS: usize = 20;

impl Mail {
    pub(crate) fn read_inbox(&self, request: &Inbox, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let reader = cx.caller_name();
        let after = parse_cursor(request.cursor.as_deref())?;
        let for_caller = self.inbox(reader, after).filter(|(_, unread)| match &unread.binding {
            Some(binding) => is_bound_to_caller(binding, request.fence, cx),
            None => true,
        });
        let page = paginate(for_caller.map(|(number, unread)| (number, unread.message.clone())));

        // An agent's own messages, such as its conflict alerts, are no reason to wake it.
        let has_only_own = page.cursor.is_none() && page.items.iter().all(|message| message.from_agent == *reader);
        if cx.can_wait && has_only_own {
            return Ok(Outcome::Wait(reader.to_string()));
        }
        Reply::success(&Messages { messages: page.items, cursor: page.cursor }).into()
    }

    /// Ignores ids that are not unread in the caller's inbox.
    pub(crate) fn acknowledge(&self, request: &Ack, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let reader = cx.caller_name().clone();
        let mut message_ids: Vec<_> =
            request.message_ids.iter().copied().filter(|id| self.is_unread_by(&reader, *id)).collect();
        message_ids.sort();
        message_ids.dedup();

        let acknowledged = message_ids.len();
        if acknowledged > 0 {
            let event = Event::MessagesRead { reader: reader.clone(), message_ids };
            cx.record_private(&reader, vec![reader.clone()], event);
        }
        Reply::success(&Acked { acknowledged }).into()
    }

    pub(crate) fn summary(&self, now: Timestamp) -> Unread {
        Unread {
            unread: self.inbox_sizes().take(MAX_LISTED_INBOXES).collect(),
            conflicts: self.conflict_alerts().take(MAX_LISTED_CONFLICTS).map(describe_conflict).collect(),
            loops: self.exchanges.capped_pairs(now).take(MAX_LISTED_LOOPS).cloned().collect(),
        }
    }
}

/// A cursor is the number of the last message on the previous page.
fn parse_cursor(cursor: Option<&str>) -> Result<DeliveryNumber, Refusal> {
    let Some(cursor) = cursor else { return Ok(0) };
    cursor.parse().map_err(|_| Refusal::invalid("cursor", "send back the one that the last page gave"))
}

fn describe_conflict(alert: &EngSystemMessage) -> Conflict {
    Conflict {
        between: [alert.from_agent.clone(), alert.to_agent.clone()],
        resources: conflict_resources(alert).unwrap_or_default(),
    }
}
