//! How far a replica has got in its service's records.

use crewbus_protocol::sha256;
use serde::{Deserialize, Serialize};

/// To find a service's next record, the broker reads all the messages that lie in between. So each of those counts
/// this much towards the next snapshot.
const SKIPPED_MESSAGE_BYTES: usize = 256;

/// The last record known to be stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Head {
    pub seq: u64,
    pub hash: String,
    pub epoch: u64,
    /// The sequence of the last record that announces an agent update.
    #[serde(rename = "news")]
    pub last_update_seq: u64,
    /// The size of the records since the last snapshot, and of the other messages between them.
    #[serde(skip)]
    pub bytes_since_snapshot: usize,
    #[serde(skip)]
    pub last_snapshot_bytes: usize,
}

impl Head {
    /// Moves on to the record that is stored at `seq` as `text`.
    pub fn advance(&mut self, seq: u64, text: &str, epoch: u64) {
        let skipped_messages = seq.saturating_sub(self.seq + 1) as usize;
        self.bytes_since_snapshot += text.len() + skipped_messages * SKIPPED_MESSAGE_BYTES;
        self.seq = seq;
        self.hash = sha256(text);
        self.epoch = epoch;
    }
}
