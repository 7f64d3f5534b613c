//! The `post` verb, which takes a whole envelope and answers with one.

use crewbus_protocol::{
    Code, Refusal,
    ofp::{ConversationId, Disposition, FloorEventType, Posted, SentEvent, Start},
};
use crewbus_replica::{Context, Outcome, Reply, Service};
use serde_json::{Value, json};

use super::{FloorManager, processor::Processed};
use crate::envelope;

impl FloorManager {
    pub(super) fn post(&self, body: &Value, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let envelope = envelope::parse(body, &self.new_id(cx), cx.now.wall)?;
        let id = envelope.conversation_id.clone();
        let exists = self.find_floor(&id, &cx.archive).is_ok();
        let conversation = if exists { Some(self.find_open(&id, cx)?) } else { None };
        let events = self.verified_events(envelope, cx.caller_name(), conversation, cx.crew)?;

        let answer = if let Some(conversation) = conversation {
            let processed = self.submit_events(conversation, events, cx)?;
            self.answer_in_conversation(processed, cx)
        } else if has_event(&events, FloorEventType::Invite) {
            let processed = self.open_with_events(id, events, cx)?;
            self.answer_in_conversation(processed, cx)
        } else {
            self.answer_outside_conversation(&id, &events, cx)?
        };
        Reply::success(&Posted { envelope: answer }).into()
    }

    /// Opens a conversation with an envelope's events. If one of them is dropped, the whole envelope is refused.
    fn open_with_events(
        &self,
        id: ConversationId,
        events: Vec<SentEvent>,
        cx: &mut Context<Self>,
    ) -> Result<Processed, Refusal> {
        let caller = cx.caller_name().clone();
        let conversation = self.open_conversation(&caller, &Start { id: Some(id), ..Start::default() }, None, cx)?;
        let processed = self.submit_events(&conversation, events, cx)?;

        for line in &processed.added_lines {
            if line.disposition == Disposition::Dropped
                && line.sent.from == caller
                && let Some(drop_reason) = &line.why
            {
                return Err(Code::Forbidden.because(drop_reason.clone()));
            }
        }
        Ok(processed)
    }

    /// An envelope with the events that the floor manager has just sent to the caller. It has none for an external
    /// agent, which gets them at its own address.
    fn answer_in_conversation(&self, processed: Processed, cx: &Context<Self>) -> Value {
        let caller = cx.caller_name();
        let manager = Self::NAME.sender_name();

        let mut answers = Vec::new();
        if !self.external_agents.contains_key(caller) {
            let all_sent = processed.added_lines.into_iter().map(|line| line.sent);
            answers.extend(all_sent.filter(|sent| sent.from == manager && sent.to.as_ref() == Some(caller)));
        }

        let conversation = self.render_conversation(&processed.conversation.floor, cx);
        self.manager_envelope(conversation, &answers, cx)
    }

    /// An envelope that is empty, or that asks for manifests, needs no conversation. Nothing is recorded for it.
    fn answer_outside_conversation(
        &self,
        id: &ConversationId,
        events: &[SentEvent],
        cx: &Context<Self>,
    ) -> Result<Value, Refusal> {
        if !events.is_empty() && !has_event(events, FloorEventType::GetManifests) {
            return Err(Code::NotFound.because(format!("you are in no conversation {id}; an invite opens one")));
        }

        let requests = events.iter().filter(|sent| sent.event.event_type == FloorEventType::GetManifests);
        let answers: Vec<_> = requests.filter_map(|request| self.publish_manifests(request, None, cx)).collect();
        Ok(self.manager_envelope(json!({ "id": id }), &answers, cx))
    }

    fn manager_envelope(&self, conversation: Value, answers: &[SentEvent], cx: &Context<Self>) -> Value {
        let sender = self.render_identification(&Self::NAME.sender_name(), cx);
        let events: Vec<_> = answers.iter().map(|sent| self.render_event(sent, cx)).collect();
        envelope::build(conversation, &sender, &events)
    }
}

fn has_event(events: &[SentEvent], event_type: FloorEventType) -> bool {
    events.iter().any(|sent| sent.event.event_type == event_type)
}
