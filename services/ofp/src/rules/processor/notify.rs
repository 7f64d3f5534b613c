//! What the processor tells the rest of the bus: mail to participants, and floor states to ASP.

use crewbus_protocol::{
    Name, Role,
    asp::{AspEvent, EventType, Source},
    mail::{MessageType, Payload},
    ofp::{Disposition, FloorEventType, FloorState, TranscriptLine},
    service_message::Caller,
};
use crewbus_replica::Service;
use serde_json::json;

use super::EventProcessor;
use crate::rules::FloorManager;

impl EventProcessor<'_, '_> {
    /// Reports a change in a participant's floor state to ASP. The `reason` of the event that caused it is a
    /// participant's own words, so it is left out.
    pub(super) fn report_floor_change(
        &mut self,
        name: &Name,
        from: FloorState,
        to: FloorState,
        cause: Option<FloorEventType>,
    ) {
        if name.is_chief() {
            return;
        }

        let role = if self.conversation.is_convener(name) { "convener" } else { "conversant" };
        let fields = json!({
            "conversationId": self.conversation.floor.id,
            "from": from,
            "to": to,
            "role": role,
            "mediated": true,
        });
        // Each report follows a recorded event, so the count of those events puts the reports in order.
        let seq = self.manager.version + self.cx.recorded_events().count() as u64;
        let id = self.cx.new_id(&seq.to_string()).to_string();

        let mut event = AspEvent::new(EventType::FloorChange, name.as_str(), id, seq, self.cx.now.wall, fields);
        event.source = Some(Source::Peer);
        event.reason = match cause {
            Some(FloorEventType::Uninvite) => Some("it was removed".to_owned()),
            Some(FloorEventType::Bye) => Some("it chose to go".to_owned()),
            _ => None,
        };
        // Nothing waits for the reply, so the request has no key.
        self.cx.forward_with_key("", Caller::new(FloorManager::NAME.sender_name()), &event);
    }

    /// Puts a line in a recipient's inbox, if that is how the recipient listens.
    pub(super) fn mail_line(&mut self, to: &Name, line: &TranscriptLine) {
        if !self.listens_by_mail(to, line) {
            return;
        }

        let id = &self.conversation.floor.id;
        let sent = &line.sent;
        let mut fields = json!({
            "conversation_id": id,
            "line": line.number,
            "speaker": sent.from,
            "event_type": sent.event.event_type,
        });
        if let Some(hint) = reply_hint(to, line) {
            fields["next"] = hint.into();
        }

        let payload = Payload::with_summary(format!("{} {}", sent.speaker(), sent.describe()), fields);
        self.cx.send_mail(to, &format!("{id} {}", line.number), MessageType::StatusUpdate, payload);
    }

    /// An external agent is called at its address, and a guest has no inbox. The Chief follows a conversation by
    /// choice, and is mailed only an event on which it must decide.
    fn listens_by_mail(&self, name: &Name, line: &TranscriptLine) -> bool {
        if self.manager.external_agents.contains_key(name) || self.cx.crew.is_guest(name) {
            return false;
        }
        !self.cx.crew.has_role(name, Role::Chief) || line.disposition == Disposition::Delegated
    }
}

/// Tells a recipient how to answer a line, if it is one that calls for an answer.
fn reply_hint(recipient: &Name, line: &TranscriptLine) -> Option<String> {
    let sent = &line.sent;
    if line.disposition == Disposition::Delegated {
        Some("You are the convener: answer with `crewbus ofp allow` or `crewbus ofp refuse`.".to_owned())
    } else if sent.is_private() {
        Some(format!("Answer privately with `crewbus ofp say TEXT --private --to {}`.", sent.from))
    } else if sent.event.event_type == FloorEventType::Invite && sent.to.as_ref() == Some(recipient) {
        Some("Speak with `crewbus ofp say TEXT`, or by a message to bus-ofp.".to_owned())
    } else {
        None
    }
}
