//! A request that the leader has received and not yet answered.

use std::time::Duration;

use crewbus_protocol::{
    Name, ServiceName,
    service_message::{Caller, ServiceMessage},
    verb::{ParsedRequest, ReplyMode},
};

use crate::{dyn_service::DynRequest, record::Forwarder, time::Now};

/// How long a caller is kept waiting for another service before it gets `unavailable`.
pub(super) const PENDING_TIMEOUT: Duration = Duration::from_secs(5);

/// A request, with all that the leader keeps about it.
pub(super) struct Job {
    pub request_key: String,
    /// The fingerprint of `request_key`, if the caller gave a request id and so may repeat the request.
    pub key_fingerprint: Option<u64>,
    /// Its position in the order in which requests reached this leader.
    pub arrival_number: u64,
    pub caller: Caller,
    pub parsed: ParsedRequest<DynRequest>,
    /// Where to send the reply. Each repeat of a waiting request adds its own subject.
    pub reply_subjects: Vec<String>,
    pub forwarded_by: Option<Forwarder>,
    /// When the caller's wait ends, on the monotonic clock.
    pub wait_until: Duration,
    /// Whether the followed services have been read to their end since it arrived.
    pub is_synced: bool,
    /// Whether it was ever decided as [`crate::Outcome::Wait`].
    pub has_waited: bool,
}

impl Job {
    /// Whether it is so old that its caller may have given up. Carrying it out then would be worse than failing it.
    pub fn is_stale(&self, now: Now) -> bool {
        let arrived_at = self.wait_until - self.parsed.wait;
        now.monotonic > arrived_at + PENDING_TIMEOUT
    }

    /// The digest to store with its answer. It is empty if the answer need not be remembered for a repeat.
    pub fn digest_to_remember(&self) -> &str {
        // The outbox delivers a forwarded request exactly once, so that is never repeated.
        let is_remembered = self.parsed.spec.reply_mode == ReplyMode::Deduplicated && self.forwarded_by.is_none();
        if is_remembered { &self.parsed.digest } else { "" }
    }
}

/// Gives back a job that was not decided, because an unread agent update might overturn its refusal.
pub(super) struct NeedsSync(pub Box<Job>);

/// Work that cannot be done until the followed services have been read to their end.
#[allow(clippy::large_enum_variant, reason = "nearly all held work is of the large kind")]
pub(super) enum HeldWork {
    Request(Job),
    Messages { from: ServiceName, first_number: u64, messages: Vec<ServiceMessage> },
}

impl HeldWork {
    pub fn sender(&self) -> Name {
        match self {
            Self::Request(job) => job.caller.name.clone(),
            Self::Messages { from, .. } => from.sender_name(),
        }
    }
}
