//! Keeps the leader's copy of the crew current, by reading the agent updates in other services' records.
//!
//! A *sync* reads each followed service to its end. Work is held for a sync in two cases: when a beacon shows that
//! there are unread updates, and when the work would be refused for a reason that an unread update could change. So no
//! request is refused because this copy is behind.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{Name, ServiceName};

use super::{Turn, job::HeldWork};
use crate::{
    error::LedgerError,
    io::Beacon,
    record::{Entry, StoredRecord},
    service::Cause,
    state::ReplicaState,
    time::LogThrottle,
};

/// When this much work is held for the next sync, further work is refused.
const MAX_HELD_WORK: usize = 100_000;
/// Even with no updates, a cursor is recorded once it has moved this many of the stream's messages, whoever wrote them.
/// That bounds how much the broker has to read again for a new leader.
const MAX_UNRECORDED_MESSAGES: u64 = 1_000;

/// The progress in one followed service's records.
struct Source {
    /// The sequence of the last record that has been read.
    read_seq: u64,
    /// The sequence of its last record with an update, according to its beacons.
    last_update_seq: u64,
    /// The id of the read that is under way.
    read_id: Option<u64>,
}

/// The state of the syncs, and the work that is held for them.
pub(super) struct Follower {
    sources: BTreeMap<ServiceName, Source>,
    has_synced: bool,
    /// After a failure, the next sync starts only at a tick.
    last_sync_failed: bool,
    /// The work that the current sync will release, or `None` between syncs.
    current_sync: Option<Vec<HeldWork>>,
    next_sync: Vec<HeldWork>,
    /// Those whose work is held. What they send later is held too, so that it stays in order.
    held_senders: BTreeSet<Name>,
    failure_log: LogThrottle,
}

impl Follower {
    pub fn new(follows: &[ServiceName], state: &ReplicaState) -> Self {
        let mut sources = BTreeMap::new();
        for &service in follows {
            sources.insert(service, Source { read_seq: state.cursor(service), last_update_seq: 0, read_id: None });
        }
        Self {
            sources,
            has_synced: false,
            last_sync_failed: false,
            current_sync: None,
            next_sync: Vec::new(),
            held_senders: BTreeSet::new(),
            failure_log: LogThrottle::default(),
        }
    }

    pub fn note_beacon(&mut self, beacon: Beacon) {
        if let Some(source) = self.sources.get_mut(&beacon.service) {
            source.last_update_seq = source.last_update_seq.max(beacon.last_update_seq);
        }
    }

    pub fn must_hold(&self, sender: &Name) -> bool {
        self.is_behind() || self.held_senders.contains(sender)
    }

    fn is_behind(&self) -> bool {
        !self.has_synced || self.sources.values().any(|source| source.last_update_seq > source.read_seq)
    }

    fn source_being_read(&self, read_id: u64) -> Option<ServiceName> {
        let (service, _) = self.sources.iter().find(|(_, source)| source.read_id == Some(read_id))?;
        Some(*service)
    }

    fn source_mut(&mut self, service: ServiceName) -> &mut Source {
        self.sources.get_mut(&service).expect("only followed services are read")
    }

    /// Returns the work that was held for it.
    fn end_sync(&mut self) -> Vec<HeldWork> {
        self.held_senders = self.next_sync.iter().map(HeldWork::sender).collect();
        self.current_sync.take().unwrap_or_default()
    }
}

impl Turn<'_> {
    pub(super) fn hold_until_synced(&mut self, work: HeldWork) {
        let follower = &mut self.leader.follower;
        if follower.next_sync.len() >= MAX_HELD_WORK {
            self.abandon(work, "too many requests are waiting");
            return;
        }
        follower.held_senders.insert(work.sender());
        follower.next_sync.push(work);
    }

    /// Refuses a request. Service messages are simply dropped, since their sender repeats them.
    fn abandon(&mut self, work: HeldWork, why: &str) {
        if let HeldWork::Request(job) = work {
            let service = self.core.info.name;
            let message = format!("the {service} service cannot read the agents' current state ({why}); try again");
            self.refuse_for_overload(job, &message);
        }
    }

    pub(super) fn start_sync_if_needed(&mut self, is_tick: bool) {
        let follower = &mut self.leader.follower;
        let is_needed = follower.is_behind() || !follower.next_sync.is_empty();
        let must_wait_for_tick = follower.last_sync_failed && !is_tick;
        if !is_needed || follower.current_sync.is_some() || must_wait_for_tick {
            return;
        }
        follower.current_sync = Some(std::mem::take(&mut follower.next_sync));
        for (service, source) in &mut follower.sources {
            source.read_id = Some(self.core.start_read(*service, source.read_seq));
        }
    }

    pub(super) fn receive_followed_records(
        &mut self,
        read_id: u64,
        result: Result<Vec<StoredRecord>, String>,
    ) -> Result<(), LedgerError> {
        let Some(from) = self.leader.follower.source_being_read(read_id) else { return Ok(()) };
        let records = match result {
            Ok(records) => records,
            Err(why) => {
                self.fail_sync(from, &why);
                return Ok(());
            }
        };
        for stored in &records {
            self.apply_followed_record(from, stored)?;
        }

        // Only an empty page shows that the end has been reached.
        self.leader.follower.source_mut(from).read_id = match records.last() {
            Some(last) => Some(self.core.start_read(from, last.seq)),
            None => None,
        };
        if self.leader.follower.sources.values().all(|source| source.read_id.is_none()) {
            self.complete_sync();
        }
        Ok(())
    }

    fn fail_sync(&mut self, unreadable: ServiceName, why: &str) {
        let follower = &mut self.leader.follower;
        if follower.failure_log.should_log(self.now) {
            tracing::warn!("{} is behind on the records of {unreadable}, and will retry: {why}", self.core.info.name);
        }
        for source in follower.sources.values_mut() {
            source.read_id = None;
        }
        follower.last_sync_failed = true;
        for work in follower.end_sync() {
            self.abandon(work, why);
        }
    }

    fn complete_sync(&mut self) {
        self.leader.follower.has_synced = true;
        self.leader.follower.last_sync_failed = false;
        for work in self.leader.follower.end_sync() {
            match work {
                HeldWork::Request(ref job) if job.is_stale(self.now) => self.abandon(work, "it took too long"),
                HeldWork::Request(mut job) => {
                    job.is_synced = true;
                    self.process_request(job);
                }
                HeldWork::Messages { from, first_number, messages } => {
                    self.apply_held_messages(from, first_number, messages);
                }
            }
        }
    }

    /// Applies one record's agent updates in one step, together with the cursor that moves past the record.
    fn apply_followed_record(&mut self, from: ServiceName, stored: &StoredRecord) -> Result<(), LedgerError> {
        let mut updates = Vec::new();
        for entry in stored.decode_raw()?.entries {
            if let Entry::Announced(update) = entry {
                updates.push(update);
            }
        }
        self.leader.follower.source_mut(from).read_seq = stored.seq;
        if updates.is_empty() && stored.seq < self.core.state.cursor(from) + MAX_UNRECORDED_MESSAGES {
            return Ok(());
        }

        self.record_entry(Entry::Followed { from, seq: stored.seq, updates: updates.clone() });
        for update in updates {
            self.react(Cause::AgentUpdate(update), None);
        }
        self.finish_step();
        Ok(())
    }
}
