//! The replica that decides.
//!
//! The leader applies each decision to its state at once, and so runs ahead of the ledger. It collects the decisions in
//! batches and writes one batch at a time. Nothing that depends on a decision goes out until its batch is stored, so
//! nobody sees what a leader decided after it was replaced.
//!
//! [`Leader`] holds the state. The logic is in methods of [`Turn`], which are spread over the modules below.

mod batch;
mod decisions;
mod follow;
mod job;
mod messages;
mod repeats;
mod requests;
mod wait_list;
mod write;
mod write_queue;

use std::{borrow::Cow, collections::VecDeque, time::Duration};

use self::{follow::Follower, messages::OutboxSenders, repeats::Repeats, wait_list::WaitList, write_queue::WriteQueue};
use crate::{
    archive::{ArchivedItem, IndexStore, MemoryIndex},
    core::Core,
    dyn_service::{DynRequest, DynService},
    error::LedgerError,
    io::{Beacon, Input, Output, PeerMessage},
    rate_limiter::RateLimiter,
    service::Cause,
    standby::Vacancy,
    time::{LogThrottle, Now, TICK_INTERVAL},
};

/// An agent may run ahead of its quota of ledger bytes by what the quota allows in this time.
const LEDGER_BYTES_BURST: Duration = Duration::from_secs(3_600);

/// What a leader has lost to another replica.
pub(crate) enum Lost {
    /// The race to take over. Nothing was decided, so the state is still good.
    Takeover,
    /// The lead that it had. The state may include decisions that will never be stored.
    Leadership,
}

pub(crate) struct Leader {
    epoch: u64,
    /// Why it took over.
    vacancy: Vacancy,
    /// When the takeover began, on the monotonic clock.
    takeover_at: Duration,
    dedup_clock_at_takeover_ms: u64,
    writes: WriteQueue,
    repeats: Repeats,
    wait_list: WaitList,
    follower: Follower,
    outbox_senders: OutboxSenders,
    /// Limits how many bytes of ledger each agent's requests may write.
    ledger_bytes_limiter: RateLimiter,
    /// The archived items that the driver has not been given yet. A request may be decided after an item's record is
    /// stored and before the driver takes the outputs, so an item stays here until then.
    unstored_archive: MemoryIndex,
    /// What must be done before the next input.
    follow_ups: VecDeque<FollowUp>,
    next_tick: Duration,
    overload_log: LogThrottle,
    late_write_log: LogThrottle,
    conflict_log: LogThrottle,
}

/// Work that a decision has caused.
enum FollowUp {
    /// Decide again the requests that wait on this key.
    WakeWaiters(Cow<'static, str>),
    /// Decide again the request with this key, which is no longer pending.
    DecideAgain(String),
    /// Let the service react to the end of the wait of the request with this key.
    WaitEnded(String),
}

impl Leader {
    /// It starts listening at once, so that a rival's probe finds it. But it decides nothing until its takeover record
    /// is stored.
    pub fn begin_takeover(core: &mut Core, vacancy: Vacancy, now: Now) -> Self {
        core.outputs.push(Output::Listen(true));
        Self {
            epoch: core.head.epoch + 1,
            vacancy,
            takeover_at: now.monotonic,
            dedup_clock_at_takeover_ms: core.state.dedup.clock_ms,
            writes: WriteQueue::new(),
            repeats: Repeats::default(),
            wait_list: WaitList::default(),
            follower: Follower::new(core.info.follows, &core.state),
            outbox_senders: OutboxSenders::new(&core.state),
            ledger_bytes_limiter: RateLimiter::new(core.settings.quotas.ledger_bytes_per_second, LEDGER_BYTES_BURST),
            unstored_archive: MemoryIndex::new(),
            follow_ups: VecDeque::new(),
            next_tick: now.monotonic,
            overload_log: LogThrottle::default(),
            late_write_log: LogThrottle::default(),
            conflict_log: LogThrottle::default(),
        }
    }

    /// Whether its takeover record is stored.
    pub fn is_established(&self) -> bool {
        self.writes.records_stored > 0
    }

    pub fn is_writing(&self) -> bool {
        self.writes.is_busy()
    }

    pub fn wake_at(&self, service: &dyn DynService, now: Now) -> Duration {
        let mut wake_at = self.next_tick;
        // While a write is under way, no timer may fire until its result has come.
        if !self.is_writing()
            && let Some(time_left) = service.time_until_next_timer(now)
        {
            wake_at = wake_at.min(now.monotonic + time_left);
        }
        if let Some(deadline) = self.wait_list.next_deadline() {
            wake_at = wake_at.min(deadline);
        }
        if let Some(retry_at) = self.writes.retry_at() {
            wake_at = wake_at.min(retry_at);
        }
        wake_at
    }

    /// Drops its copies of items that the driver is about to put in its index, unless one has been archived anew.
    pub fn forget_archived(&mut self, items: &[ArchivedItem]) {
        for (key, json) in items {
            if self.unstored_archive.get(key) == Some(json) {
                self.unstored_archive.remove(key);
            }
        }
    }

    fn dedup_clock_ms(&self, now: Now) -> u64 {
        self.dedup_clock_at_takeover_ms + (now.monotonic - self.takeover_at).as_millis() as u64
    }
}

/// A leader, together with all that it needs during one call from the driver.
pub(crate) struct Turn<'a> {
    pub leader: &'a mut Leader,
    pub core: &'a mut Core,
    pub service: &'a mut dyn DynService,
    pub now: Now,
    pub index: &'a dyn IndexStore,
}

impl Turn<'_> {
    /// Returns `Some` if the input shows that another replica leads.
    pub fn handle(&mut self, input: Input<DynRequest>) -> Result<Option<Lost>, LedgerError> {
        match input {
            Input::Request(request) => self.receive_request(request),
            Input::Peer(PeerMessage::Messages { from, first_number, messages }) => {
                self.receive_messages(from, first_number, messages);
            }
            Input::Peer(PeerMessage::Ack { from, up_to }) => self.leader.outbox_senders.receive_ack(from, up_to),
            Input::Beacon(beacon) => self.receive_beacon(beacon),
            Input::NoLeader => {}
            Input::Interrupted => self.leader.writes.require_new_proof(),
            Input::Written { id, result } => return Ok(self.receive_write_result(id, result)),
            Input::Read { id, result } if self.leader.writes.is_conflict_check(id) => {
                return Ok(self.receive_conflict_check(result));
            }
            Input::Read { id, result } => self.receive_followed_records(id, result)?,
            Input::AnswersRead { id, result } => self.receive_stored_answers(id, result),
        }
        Ok(None)
    }

    pub fn advance(&mut self) {
        let is_tick = self.now.monotonic >= self.leader.next_tick;
        if is_tick {
            self.leader.next_tick = self.now.monotonic + TICK_INTERVAL;
        }

        if self.leader.is_established() {
            self.start_sync_if_needed(is_tick);
            self.read_stored_answers();
            self.end_overdue_waits();
            self.fire_timers();
            if is_tick {
                self.leader.outbox_senders.rewind_unacknowledged();
            }
            self.send_messages();
            if is_tick {
                self.send_beacon();
            }
        }
        self.start_write();
    }

    fn receive_beacon(&mut self, beacon: Beacon) {
        if beacon.service != self.core.info.name {
            self.leader.follower.note_beacon(beacon);
        } else if beacon.epoch > self.leader.epoch {
            // A rival claims to lead. The next write shows whether it does.
            self.leader.writes.require_new_proof();
        }
    }

    fn send_beacon(&mut self) {
        if self.leader.writes.proven_at.is_none() {
            return;
        }
        let beacon = Beacon {
            service: self.core.info.name,
            epoch: self.leader.epoch,
            head: self.core.head.seq,
            last_update_seq: self.core.head.last_update_seq,
        };
        self.core.outputs.push(Output::Beacon(beacon));
    }

    /// A timer fires only after a write that began when the timer was due, or later, has succeeded in good time.
    /// Otherwise an outage of the broker, which also stops renewals, would look like a holder that has gone away.
    fn fire_timers(&mut self) {
        while let Some(proven_at) = self.leader.writes.proven_at
            && let Some(timer) = self.service.pop_due_timer(proven_at, self.now)
        {
            self.react(Cause::Timer(timer), None);
            self.finish_step();
        }
        if !self.leader.is_writing() && self.service.time_until_next_timer(self.now) == Some(Duration::ZERO) {
            self.leader.writes.require_write();
        }
    }
}
