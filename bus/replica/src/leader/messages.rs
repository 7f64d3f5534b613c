//! Service messages: sending those in the outboxes, and applying those that other services send.
//!
//! A message is sent only after the record that queued it is stored, and is sent again until it is acknowledged. The
//! receiver records the number of each message along with its effects, so each takes effect exactly once and in order.

use std::collections::BTreeMap;

use crewbus_protocol::{ServiceName, limits, service_message::ServiceMessage};

use super::{
    Turn,
    job::{HeldWork, NeedsSync},
};
use crate::{
    io::{IncomingRequest, Output, PeerMessage},
    json::to_json,
    record::{Entry, Forwarder},
    service::Cause,
    state::ReplicaState,
};

/// At most this many messages to one receiver are sent and unacknowledged.
const MAX_MESSAGES_IN_FLIGHT: u64 = 4_096;

/// The progress of one outbox, in message numbers. Always `acked <= sent <= stored`.
#[derive(Default)]
struct OutboxSender {
    acked: u64,
    sent: u64,
    stored: u64,
    sent_at_last_tick: u64,
}

/// The progress of each outbox.
pub(super) struct OutboxSenders {
    by_receiver: BTreeMap<ServiceName, OutboxSender>,
}

impl OutboxSenders {
    pub fn new(state: &ReplicaState) -> Self {
        let mut by_receiver = BTreeMap::new();
        for (receiver, outbox) in &state.outboxes {
            let acked = outbox.acked();
            let sender = OutboxSender { acked, sent: acked, stored: outbox.last_number(), sent_at_last_tick: 0 };
            by_receiver.insert(*receiver, sender);
        }
        Self { by_receiver }
    }

    pub fn note_stored_message(&mut self, receiver: ServiceName) {
        self.by_receiver.entry(receiver).or_default().stored += 1;
    }

    pub fn receive_ack(&mut self, receiver: ServiceName, up_to: u64) {
        if let Some(sender) = self.by_receiver.get_mut(&receiver) {
            sender.acked = sender.acked.max(up_to.min(sender.stored));
            sender.sent = sender.sent.max(sender.acked);
        }
    }

    /// Runs at each tick. If a message has gone unacknowledged for a whole tick, sending starts again from there.
    pub fn rewind_unacknowledged(&mut self) {
        for sender in self.by_receiver.values_mut() {
            if sender.acked < sender.sent_at_last_tick {
                sender.sent = sender.acked;
            }
            sender.sent_at_last_tick = sender.sent;
        }
    }
}

/// Takes as many messages as fit in one message of the broker, and at least one.
fn take_one_part<'a>(messages: impl Iterator<Item = &'a ServiceMessage>) -> Vec<ServiceMessage> {
    let mut part = Vec::new();
    let mut bytes = 0;
    for message in messages {
        bytes += to_json(message).len();
        if bytes > limits::MAX_PART_BYTES && !part.is_empty() {
            break;
        }
        part.push(message.clone());
    }
    part
}

/// Whether the followed services have been read to their end since some messages arrived.
#[derive(Clone, Copy, PartialEq)]
enum CrewView {
    MayBeBehind,
    Synced,
}

impl Turn<'_> {
    pub(super) fn send_messages(&mut self) {
        for (receiver, sender) in &mut self.leader.outbox_senders.by_receiver {
            let last_to_send = sender.stored.min(sender.acked + MAX_MESSAGES_IN_FLIGHT);
            while sender.sent < last_to_send {
                let messages = take_one_part(self.core.state.outboxes[receiver].between(sender.sent, last_to_send));
                let first_number = sender.sent + 1;
                sender.sent += messages.len() as u64;
                let message = PeerMessage::Messages { from: self.core.info.name, first_number, messages };
                self.core.outputs.push(Output::Peer { to: *receiver, message });
            }
        }
    }

    /// Records the acknowledgements that have come. They never get a write of their own, since losing one only makes
    /// the next leader send some messages again.
    pub(super) fn record_acks(&mut self) {
        let mut entries = Vec::new();
        for (receiver, sender) in &self.leader.outbox_senders.by_receiver {
            if sender.acked > self.core.state.outboxes[receiver].acked() {
                entries.push(Entry::MessagesAcked { to: *receiver, up_to: sender.acked });
            }
        }
        for entry in entries {
            self.record_entry(entry);
        }
    }

    pub(super) fn receive_messages(&mut self, from: ServiceName, first_number: u64, messages: Vec<ServiceMessage>) {
        // The sender repeats what is dropped here.
        if self.leader.writes.overload(self.now).is_some() {
            return;
        }
        if self.leader.follower.must_hold(&from.sender_name()) {
            self.hold_until_synced(HeldWork::Messages { from, first_number, messages });
        } else {
            self.apply_messages(from, first_number, messages, CrewView::MayBeBehind);
        }
    }

    /// Applies messages that were held for a sync, which has now ended.
    pub(super) fn apply_held_messages(&mut self, from: ServiceName, first_number: u64, messages: Vec<ServiceMessage>) {
        self.apply_messages(from, first_number, messages, CrewView::Synced);
    }

    /// Applies the messages that come next in order, and acknowledges them. It skips those that it has applied before,
    /// and those after a gap, which the sender will repeat.
    fn apply_messages(
        &mut self,
        from: ServiceName,
        first_number: u64,
        messages: Vec<ServiceMessage>,
        crew_view: CrewView,
    ) {
        let mut last_applied = self.core.state.applied_messages.get(&from).copied().unwrap_or(0);
        for (position, message) in messages.iter().enumerate() {
            let number = first_number + position as u64;
            if number != last_applied + 1 {
                continue;
            }
            if self.apply_message(from, message, crew_view).is_err() {
                let rest = messages[position..].to_vec();
                self.hold_until_synced(HeldWork::Messages { from, first_number: number, messages: rest });
                break;
            }
            last_applied = number;
            self.record_entry(Entry::MessageApplied { from, number });
            self.finish_step();
        }

        let ack = PeerMessage::Ack { from: self.core.info.name, up_to: last_applied };
        self.output_when_stored(Output::Peer { to: from, message: ack });
    }

    /// The leader itself turns a forwarded request into a job. It passes any other message to the service.
    fn apply_message(
        &mut self,
        from: ServiceName,
        message: &ServiceMessage,
        crew_view: CrewView,
    ) -> Result<(), NeedsSync> {
        let (trace, message) = match message {
            ServiceMessage::Traced { trace, message: inner } => (Some(trace.clone()), &**inner),
            untraced => (None, untraced),
        };
        let ServiceMessage::ForwardedRequest { request_key, caller, verb, body } = message else {
            self.react(Cause::Message(message.clone()), trace);
            return Ok(());
        };

        let forwarder = Forwarder { service: from, request_key: request_key.clone() };
        match self.service.parse_request(verb, &to_json(body)) {
            Ok(parsed) => {
                let request = IncomingRequest { caller: caller.clone(), parsed, reply_to: None };
                let mut job = self.new_job(request, Some(forwarder));
                job.is_synced = crew_view == CrewView::Synced;
                self.decide(job)
            }
            Err(refusal) => {
                self.reply_to_service(forwarder, refusal.to_json());
                Ok(())
            }
        }
    }
}
