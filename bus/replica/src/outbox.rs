//! What one service has told another and not yet seen acknowledged.

use std::collections::VecDeque;

use crewbus_protocol::between::Tell;
use serde::{Deserialize, Serialize};

/// Tells are numbered from 1, in the order of their entries.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outbox {
    acked: u64,
    tells: VecDeque<Tell>,
}

impl Outbox {
    pub fn push(&mut self, tell: Tell) {
        self.tells.push_back(tell);
    }

    pub fn ack(&mut self, n: u64) {
        while self.acked < n && self.tells.pop_front().is_some() {
            self.acked += 1;
        }
    }

    pub fn acked(&self) -> u64 {
        self.acked
    }

    pub fn last(&self) -> u64 {
        self.acked + self.tells.len() as u64
    }

    /// The tells after number `after`, up to and including `until`.
    pub fn between(&self, after: u64, until: u64) -> impl Iterator<Item = &Tell> {
        self.tells.range((after - self.acked) as usize..(until - self.acked) as usize)
    }
}
