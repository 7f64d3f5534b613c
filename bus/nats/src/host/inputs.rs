//! Receives a host's messages and finished operations, and hands them to its replica.

use anyhow::Result;
use async_nats::Message;
use crewbus_protocol::Refusal;
use crewbus_replica::{ControlInput, Input, PeerMessage};
use futures_util::{FutureExt, StreamExt};
use tokio::task::{block_in_place, unconstrained};

use super::{Host, index_or_empty};
use crate::{
    publish::send_reply,
    request_decoder::{Decoded, is_last_part},
};

/// At most this many requests are decided before a write may start or replies go out. With many more, all the callers
/// would move as one wave, and the broker, the disk and this process would take turns to be idle.
const MAX_ROUND_REQUESTS: usize = 32;

/// Something that has woken the host.
pub(super) enum Event {
    Control(ControlInput),
    /// A probe, or a message from another service.
    PeerMessage(Message),
    Request(Message),
    /// There is nothing for the replica, as when a snapshot has been saved.
    Nothing,
}

#[derive(PartialEq)]
pub(super) enum Sources {
    All,
    ExceptRequests,
}

/// A request that never reached the replica's rules, and where to say so.
struct Rejected {
    refusal: Refusal,
    reply_to: Option<String>,
}

impl Host<'_> {
    /// Waits for the next event. When several are ready, they are taken in the order below.
    pub(super) async fn next_event(&mut self, sources: Sources) -> Event {
        tokio::select! {
            biased;
            Ok(()) = self.interruptions.changed() => Event::Control(Input::Interrupted),
            Some(finished) = self.operations.join_next() => {
                finished.expect("an operation does not panic").map_or(Event::Nothing, Event::Control)
            }
            Some(signal) = self.signals.next() => read_signal(&signal),
            Some(message) = self.peer_messages.next() => Event::PeerMessage(message),
            Some(message) = self.requests.next(), if sources == Sources::All => Event::Request(message),
        }
    }

    /// Handles `first` together with whatever else has already arrived, so that they all share one write.
    ///
    /// The requests are gathered first, then everything else is handled, and only then are the requests decided. So if
    /// a request was sent after another service's beacon, the replica has seen that beacon when it decides.
    pub(super) async fn handle_round(&mut self, first: Event) -> Result<()> {
        let mut requests = Vec::new();
        match first {
            Event::Request(message) => requests.push(message),
            other => self.handle_event(other).await?,
        }

        // Without `unconstrained`, tokio's budget could make a source that is ready look empty.
        for _ in 1..MAX_ROUND_REQUESTS {
            let Some(Some(message)) = unconstrained(self.requests.next()).now_or_never() else { break };
            requests.push(message);
        }
        while let Some(event) = unconstrained(self.next_event(Sources::ExceptRequests)).now_or_never() {
            self.handle_event(event).await?;
        }

        self.was_last_round_full = requests.len() >= MAX_ROUND_REQUESTS - 1;
        self.metrics.lock().requests += requests.len() as u64;
        for message in requests {
            self.handle_request(message).await?;
        }
        Ok(())
    }

    async fn handle_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Control(input) => self.handle_control(input),
            Event::PeerMessage(message) => self.handle_peer_message(message).await,
            Event::Request(message) => self.handle_request(message).await,
            Event::Nothing => Ok(()),
        }
    }

    fn handle_control(&mut self, input: ControlInput) -> Result<()> {
        Ok(self.replica.handle(input, self.clock.now(), index_or_empty(self.index))?)
    }

    async fn handle_peer_message(&mut self, message: Message) -> Result<()> {
        // Only a probe has a reply subject.
        if let Some(reply_to) = message.reply {
            if !message.payload.is_empty() {
                self.placement.record_probe(String::from_utf8_lossy(&message.payload).into_owned());
            }
            send_reply(&self.context.connections.ledger, reply_to.to_string(), self.replica.is_leading().to_string())
                .await;
            return Ok(());
        }

        match read_peer_message(&message) {
            Ok(peer_message) => self.handle_control(Input::Peer(peer_message)),
            Err(error) => {
                tracing::warn!("a message from another service cannot be read ({error}); upgrade this process");
                Ok(())
            }
        }
    }

    async fn handle_request(&mut self, message: Message) -> Result<()> {
        let rejected = if is_last_part(&message) {
            // A large import takes seconds, and the other services may have no thread but this one.
            block_in_place(|| self.submit_request(&message))?
        } else {
            self.submit_request(&message)?
        };
        if let Some(Rejected { refusal, reply_to: Some(reply_to) }) = rejected {
            self.reply(reply_to, refusal.to_json()).await;
        }
        Ok(())
    }

    /// Decodes and parses a request, and gives it to the replica unless either step refuses it.
    fn submit_request(&mut self, message: &Message) -> Result<Option<Rejected>> {
        let (mut request, reply_to) =
            match self.decoder.decode(message, |caller, spec| self.replica.authorize(caller, spec)) {
                Decoded::Request { request, reply_to } => (request, reply_to),
                Decoded::Refused { refusal, reply_to } => return Ok(Some(Rejected { refusal, reply_to })),
                Decoded::Nothing => return Ok(None),
            };
        let spec = match self.replica.parse_request(request.verb, &request.body) {
            Ok(spec) => spec,
            Err(refusal) => return Ok(Some(Rejected { refusal, reply_to })),
        };
        // An import's body can be large, and is not needed while the request is decided.
        drop(request.body);

        self.spans.start_request(spec, &mut request.caller, reply_to.as_deref());
        self.replica.handle_parsed_request(request.caller, reply_to, self.clock.now(), index_or_empty(self.index))?;
        Ok(None)
    }
}

fn read_peer_message(message: &Message) -> Result<PeerMessage> {
    let json = str::from_utf8(&message.payload)?;
    Ok(PeerMessage::from_json(json)?)
}

/// An empty signal is the invitation to take over, and any other is a beacon.
fn read_signal(signal: &Message) -> Event {
    if signal.payload.is_empty() {
        return Event::Control(Input::NoLeader);
    }
    match serde_json::from_slice(&signal.payload) {
        Ok(beacon) => Event::Control(Input::Beacon(beacon)),
        Err(error) => {
            tracing::warn!("a beacon on {} cannot be read ({error}); upgrade this process", signal.subject);
            Event::Nothing
        }
    }
}
