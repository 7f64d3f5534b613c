//! The service messages that one service has queued for another, and has not yet seen acknowledged.

use std::collections::VecDeque;

use crewbus_protocol::service_message::ServiceMessage;
use serde::{Deserialize, Serialize};

/// The queue for one receiver. Messages are numbered from 1, in the order of their entries in the ledger.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outbox {
    /// The number of the last message that has been acknowledged and removed.
    acked: u64,
    #[serde(rename = "tells")]
    messages: VecDeque<ServiceMessage>,
}

impl Outbox {
    pub fn push(&mut self, message: ServiceMessage) {
        self.messages.push_back(message);
    }

    /// Removes the messages up to and including the one with this number.
    pub fn ack(&mut self, up_to: u64) {
        while self.acked < up_to && !self.messages.is_empty() {
            self.messages.pop_front();
            self.acked += 1;
        }
    }

    pub fn acked(&self) -> u64 {
        self.acked
    }

    pub fn last_number(&self) -> u64 {
        self.acked + self.messages.len() as u64
    }

    /// The messages after number `after`, up to and including number `up_to`.
    pub fn between(&self, after: u64, up_to: u64) -> impl Iterator<Item = &ServiceMessage> {
        let start = (after - self.acked) as usize;
        let end = (up_to - self.acked) as usize;
        self.messages.range(start..end)
    }
}
