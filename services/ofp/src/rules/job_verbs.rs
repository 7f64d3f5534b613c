//! The verbs that only the adapter's own jobs send, to learn what there is to deliver and to report the replies.

use crewbus_protocol::{
    Code, Name, Refusal,
    ofp::{Delivery, PendingDeliveries, ReportDelivery, SentEvent, ShowDelivery, TranscriptLine},
};
use crewbus_replica::{Context, Outcome, Reply, paginate};
use serde_json::Value;

use super::{
    FloorManager, PENDING_DELIVERIES_KEY, archive_keys, conversation::Conversation, lookup::floor_reply,
    processor::EventProcessor,
};
use crate::envelope;

impl FloorManager {
    pub(super) fn list_pending_deliveries(
        &self,
        known_version: Option<u64>,
        cx: &Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        if cx.can_wait && known_version == Some(self.version) {
            return Ok(Outcome::Wait(PENDING_DELIVERIES_KEY.to_owned()));
        }

        // Only the first page is sent, so the items need no keys. The others move up as these are delivered.
        let deliveries = self.conversations.values().flat_map(pending_deliveries);
        let page = paginate(deliveries.map(|delivery| ("", delivery)));
        Reply::success(&PendingDeliveries { version: self.version, deliveries: page.items }).into()
    }

    pub(super) fn show_delivery(&self, request: &ShowDelivery, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let ShowDelivery { id, name } = request;
        let not_found = || Code::NotFound.because(format!("nothing in {id} waits to be delivered to {name}"));
        let conversation = self.conversations.get(id).ok_or_else(not_found)?;
        let line_number = conversation.next_undelivered(name).ok_or_else(not_found)?;
        let recipient = self.external_agents.get(name).ok_or_else(not_found)?;
        let line: TranscriptLine = cx.archive.get(&archive_keys::line(id, line_number))?.ok_or_else(not_found)?;

        let delivery = Delivery {
            line: line.number,
            envelope: self.render_envelope(&conversation.floor, &line.sent, cx),
            recipient: recipient.clone(),
            trace: conversation.trace().cloned(),
        };
        Reply::success(&delivery).into()
    }

    /// Processes an external agent's reply, or ejects the agent if it has failed. A report about any line but the
    /// oldest undelivered one changes nothing, so a reply counts only once.
    pub(super) fn report_delivery(
        &self,
        report: &ReportDelivery,
        cx: &mut Context<Self>,
    ) -> Result<Outcome<Self>, Refusal> {
        if let Some(conversation) = self.conversations.get(&report.id)
            && conversation.next_undelivered(&report.name) == Some(report.line)
        {
            let events = self.reported_events(report, conversation, cx);
            let mut processor = EventProcessor::new(self, conversation, cx);
            match events {
                Ok(events) => processor.receive_reply(&report.name, report.line, events),
                Err(reason) => processor.eject(&report.name, &reason),
            }
        }
        floor_reply(&report.id, cx.caller_name(), cx.crew).into()
    }

    /// The events in an agent's reply. An error is the `reason` with which the agent is to be ejected.
    fn reported_events(
        &self,
        report: &ReportDelivery,
        conversation: &Conversation,
        cx: &Context<Self>,
    ) -> Result<Vec<SentEvent>, String> {
        if let Some(problem) = &report.problem {
            return Err(problem.clone());
        }
        let Some(body) = &report.reply else { return Ok(Vec::new()) };
        self.parse_reply(body, &report.name, conversation, cx)
            .map_err(|refusal| envelope::invalid_reply_reason(&refusal))
    }

    fn parse_reply(
        &self,
        body: &Value,
        from: &Name,
        conversation: &Conversation,
        cx: &Context<Self>,
    ) -> Result<Vec<SentEvent>, Refusal> {
        let envelope = envelope::parse(body, &self.new_id(cx), cx.now.wall)?;
        if envelope.conversation_id != conversation.floor.id {
            return Err(Refusal::invalid("openFloor.conversation.id", "it is another conversation's"));
        }
        self.verified_events(envelope, from, Some(conversation), cx.crew)
    }
}

/// The external agents to call in one conversation. While its queue is full, only the convener is called, because the
/// others' replies would add to the queue.
fn pending_deliveries(conversation: &Conversation) -> impl Iterator<Item = ShowDelivery> {
    conversation
        .undelivered
        .keys()
        .filter(|name| !conversation.is_queue_full() || conversation.is_convener(name))
        .map(|name| ShowDelivery { id: conversation.floor.id.clone(), name: name.clone() })
}
