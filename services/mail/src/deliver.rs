//! Delivering a message that has passed every check.

use crewbus_protocol::{
    Name, Role,
    mail::{EngSystemMessage, Event},
    subject::OutboundSubject,
};
use crewbus_replica::Context;

use crate::{bindings::binding_of, deadlines::read_deadline, payload::conflict_resources, state::Mail};

/// Puts the message in its recipients' inboxes, and publishes it to those that are listening.
pub(crate) fn deliver(message: &EngSystemMessage, cx: &mut Context<Mail>) {
    let sender = &message.from_agent;
    let recipients = recipients(message, cx);
    for recipient in &recipients {
        if recipient != sender {
            cx.publish(OutboundSubject::Inbox(recipient.clone()), message);
        }
    }

    let audience = recipients.iter().chain([sender]).cloned().collect();
    let event = Event::MessageDelivered {
        to: recipients,
        message: message.clone(),
        binding: binding_of(message, cx),
        // `send` has refused an agent's bad deadline. A service's mail is delivered without it.
        read_by: read_deadline(message, cx.now.wall).unwrap_or(None),
    };
    cx.record_private(sender, audience, event);
}

/// The agents in whose inboxes the message belongs. A service has no inbox.
fn recipients(message: &EngSystemMessage, cx: &Context<Mail>) -> Vec<Name> {
    let sender = &message.from_agent;
    let mut recipients = if message.to_agent.is_crew() {
        cx.crew.agent_names().filter(|name| *name != sender).cloned().collect()
    } else if message.to_agent.is_service() {
        Vec::new()
    } else {
        vec![message.to_agent.clone()]
    };

    // A conflict is shown to both parties.
    if conflict_resources(message).is_some() && !recipients.contains(sender) {
        recipients.push(sender.clone());
    }

    // An isolated judge gets mail only from services and the Chief.
    recipients
        .retain(|name| !cx.crew.is_isolated(name) || sender.is_service() || cx.crew.has_role(sender, Role::Chief));
    recipients
}
