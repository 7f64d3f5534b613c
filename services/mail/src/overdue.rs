//! Notifies the sender, once, of an urgent message that is still unread at its deadline.

use crewbus_protocol::{
    Name,
    mail::{EngSystemMessage, Event, MessageType, Payload},
    shorten,
};
use crewbus_replica::Context;
use serde_json::json;

use crate::{
    deliver::deliver,
    state::{DeliveryNumber, Mail},
};

const MAX_LISTED_READERS: usize = 10;
const MAX_QUOTED_CHARS: usize = 200;

impl Mail {
    pub(crate) fn report_overdue(&self, number: DeliveryNumber, cx: &mut Context<Self>) {
        let Some(unread) = self.unread.get(&number) else { return };
        let message = &unread.message;
        let sender = &message.from_agent;

        let other_readers = unread.unread_by.iter().filter(|name| *name != sender);
        let unread_by: Vec<_> = other_readers.take(MAX_LISTED_READERS).cloned().collect();
        if !unread_by.is_empty() {
            deliver(&overdue_notice(message, &unread_by, cx), cx);
        }
        let event = Event::MessageOverdue { message_id: message.message_id, unread_by };
        cx.record_private(sender, vec![sender.clone()], event);
    }
}

/// A message from this service to the sender of `overdue`.
fn overdue_notice(overdue: &EngSystemMessage, unread_by: &[Name], cx: &Context<Mail>) -> EngSystemMessage {
    let names = unread_by.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
    let quote = shorten(overdue.payload.summary.as_deref().unwrap_or_default(), MAX_QUOTED_CHARS);
    let summary = format!("{names} has not read your urgent message: {quote}");
    let payload = Payload::with_summary(summary, json!({ "message_id": overdue.message_id, "unread_by": unread_by }));

    let id = cx.new_id(&overdue.message_id.to_string());
    let from = cx.caller_name().clone();
    let to = overdue.from_agent.clone();
    EngSystemMessage::new(id, cx.now.wall, from, to, MessageType::StatusUpdate, payload)
}
