//! An urgent message that nobody reads is reported back to its sender, once.

use chrono::TimeDelta;
use crewbus_protocol::{
    Priority, Refusal, Timestamp, limits,
    mail::{EngSystemMessage, Event, MessageType, Payload},
    shorten,
};
use serde_json::json;

use crate::{Cx, Mail};

const FIELD: &str = "read_within_ms";
const NAMED: usize = 10;

/// When the sender would want to know that it is still unread.
pub fn read_by(message: &EngSystemMessage, now: Timestamp) -> Result<Option<Timestamp>, Refusal> {
    let patience = match (message.payload.other.get(FIELD).filter(|ms| !ms.is_null()), message.priority) {
        (Some(ms), _) => {
            let ms = ms.as_u64().filter(|ms| (limits::MIN_TTL_MS..=limits::MAX_TTL_MS).contains(ms));
            let problem = || Refusal::invalid(&format!("payload.{FIELD}"), "give milliseconds, from 100 to 7 days");
            TimeDelta::milliseconds(ms.ok_or_else(problem)? as i64)
        }
        (None, Some(Priority::Critical)) => TimeDelta::minutes(5),
        (None, Some(Priority::High)) => TimeDelta::minutes(30),
        (None, _) => return Ok(None),
    };
    Ok(Some(now + patience))
}

impl Mail {
    pub(crate) fn report_unread(&self, n: u64, cx: Cx) {
        let Some(letter) = self.letters.get(&n) else { return };
        let EngSystemMessage { message_id, from_agent, payload, .. } = &letter.message;
        let unread_by: Vec<_> =
            letter.unread_by.iter().filter(|name| *name != from_agent).take(NAMED).cloned().collect();
        if !unread_by.is_empty() {
            let names = unread_by.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
            let gist = shorten(payload.summary.as_deref().unwrap_or_default(), 200);
            let fields = json!({ "message_id": message_id, "unread_by": unread_by });
            let payload = Payload::with_summary(format!("{names} has not read your urgent message: {gist}"), fields);
            let (id, me) = (cx.new_id(&message_id.to_string()), cx.caller_name().clone());
            crate::deliver(
                &EngSystemMessage::new(id, cx.now.wall, me, from_agent.clone(), MessageType::StatusUpdate, payload),
                cx,
            );
        }
        cx.record_private(
            from_agent,
            vec![from_agent.clone()],
            Event::MessageOverdue { message_id: *message_id, unread_by },
        );
    }
}
