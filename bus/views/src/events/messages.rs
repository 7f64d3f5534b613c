//! The events of the `mail` and `escalation` services, in words.

use std::fmt::Display;

use crewbus_protocol::{escalation, mail, pluralize};

use super::{detail_suffix, first_line};
use crate::text::joined;

pub fn describe_mail(event: mail::Event) -> Option<String> {
    use mail::Event::*;

    let sentence = match event {
        MessageDelivered { message, .. } => {
            let summary = detail_suffix(message.payload.summary.as_deref());
            format!("sent {} a {}{summary}", message.to_agent, message.message_type)
        }
        MessagesRead { message_ids, .. } => format!("read {}", pluralize(message_ids.len(), "message")),
        MessagesLapsed { message_ids, .. } => {
            format!("never read {} meant for a run that has now ended", pluralize(message_ids.len(), "message"))
        }
        MessageOverdue { unread_by, .. } => format!("sent an urgent message that {} has not read", joined(unread_by)),
        ExchangeCapped { between: [first, second] } => {
            format!("was stopped: {first} and {second} kept answering each other without getting any work done")
        }
        ExchangeRenewed { .. } | MessagePending { .. } | MessageSettled { .. } => return None,
    };
    Some(sentence)
}

pub fn describe_escalation(event: escalation::Event) -> Option<String> {
    use escalation::Event::*;

    let sentence = match event {
        EscalationRaised { escalation, .. } => {
            format!("asked the Chief ({}): {}", escalation.short_id(), first_line(&escalation.situation.summary))
        }
        EscalationDecided { escalation_id, decision } => {
            format!(
                "chose {:?} for {}{}",
                decision.label,
                short_id(escalation_id),
                detail_suffix(decision.note.as_deref())
            )
        }
        EscalationWithdrawn { escalation_id } => format!("no longer needs an answer to {}", short_id(escalation_id)),
        EscalationJoined { escalation_id, .. } => format!("asked the same question as {}", short_id(escalation_id)),
        EscalationLeft { escalation_id, .. } => {
            format!("no longer waits for an answer to {}, though others do", short_id(escalation_id))
        }
        EscalationReminded { escalation_id, .. } => format!("still waits for an answer to {}", short_id(escalation_id)),
        EscalationUsed { escalation } => format!("used the decision on {}", escalation.question.short_id()),
        EscalationPending { .. }
        | EscalationClosing { .. }
        | EscalationStepFinished { .. }
        | EscalationSettled { .. }
        | EscalationNotified { .. } => return None,
    };
    Some(sentence)
}

/// The first eight characters of an escalation's id, which is how commands show it.
fn short_id(escalation_id: impl Display) -> String {
    format!("{:.8}", escalation_id.to_string())
}
