//! The `act` verb, by which an agent on the bus sends one event without writing an envelope.

use crewbus_protocol::{
    Code, Refusal,
    ofp::{FloorEvent, FloorEventType, SendEvent, SentEvent},
};
use crewbus_replica::{Context, Outcome};
use serde_json::json;

use super::{
    FloorManager,
    conversation::{Conversation, MAX_QUEUED_EVENTS},
    lookup::{floor_reply, require_known_agent},
    processor::{EventProcessor, Processed},
};
use crate::envelope::{self, DialogDefaults};

impl FloorManager {
    pub(super) fn send_event(&self, request: &SendEvent, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let caller = cx.caller_name().clone();
        let conversation = self.find_open_or_only(request.id.as_ref(), cx)?;
        if let Some(to) = &request.to {
            require_known_agent(to, cx.crew)?;
        }

        let event = self.build_event(request, cx)?;
        let sent = self.resolve_event(&caller, event, cx.crew);
        let processed = self.submit_events(conversation, vec![sent], cx)?;

        // An event that is dropped at once is refused, so that its sender learns why.
        if let Some(line) = processed.added_lines.first()
            && line.sent.from == caller
            && let Some(drop_reason) = &line.why
        {
            return Err(Code::Forbidden.because(drop_reason.clone()));
        }
        floor_reply(&conversation.floor.id, &caller, cx.crew).into()
    }

    /// Processes the caller's events, unless too many wait for the convener already.
    pub(super) fn submit_events(
        &self,
        conversation: &Conversation,
        events: Vec<SentEvent>,
        cx: &mut Context<Self>,
    ) -> Result<Processed, Refusal> {
        let caller = cx.caller_name().clone();
        if conversation.is_queue_full() && !conversation.is_moderator(&caller, cx.crew) {
            let message =
                format!("{MAX_QUEUED_EVENTS} events wait for the convener; send this again when it has decided");
            return Err(Code::TooLarge.because(message));
        }

        let mut processor = EventProcessor::new(self, conversation, cx);
        processor.receive(&caller, events);
        Ok(processor.finish())
    }

    /// Writes the request as Open Floor's JSON and parses that, so that it has the same checks as an envelope's event.
    fn build_event(&self, request: &SendEvent, cx: &Context<Self>) -> Result<FloorEvent, Refusal> {
        let addressee_uri = request.to.as_ref().map(|to| self.speaker_uri(to));
        let mut raw = json!({
            "eventType": request.event_type,
            "to": { "speakerUri": addressee_uri, "private": request.private },
        });

        if request.event_type == FloorEventType::Utterance {
            let text = request.text.as_deref().unwrap_or_default();
            if text.trim().is_empty() {
                return Err(Refusal::invalid("text", "there is nothing to say"));
            }
            raw["parameters"] = json!({ "dialogEvent": { "features": { "text": { "tokens": [{ "value": text }] } } } });
        } else {
            raw["reason"] = json!(request.text);
        }

        let defaults =
            DialogDefaults { id: &self.new_id(cx), speaker_uri: &self.speaker_uri(cx.caller_name()), now: cx.now.wall };
        envelope::parse_event(&raw, &defaults)
    }
}
