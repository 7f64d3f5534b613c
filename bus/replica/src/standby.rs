//! A replica that does not lead. It replays the leader's records, and watches for the moment to take over.
//!
//! Once it finds that the leader is gone, it reads to the end of the records once more. Only then does it try the
//! takeover, which is an append that succeeds only if no other record has been stored meanwhile.

use std::time::Duration;

use crate::{
    core::Core,
    dyn_service::{DynRequest, DynState},
    error::LedgerError,
    io::{Input, Output},
    record::StoredRecord,
    time::{LogThrottle, Now, TICK_INTERVAL},
};

/// A leader that sends no beacon for this long counts as gone.
const LEADER_TIMEOUT: Duration = Duration::from_millis(1500);
const READ_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Why a standby believes that there is no leader.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Vacancy {
    /// The driver said so, as it does at start-up, at a hand-over and after the leader's process has ended.
    NobodyListens,
    /// [`LEADER_TIMEOUT`] has passed, so the leader may be stuck or cut off.
    LeaderTimedOut,
}

pub(crate) struct Standby {
    /// The id of the read that is under way.
    read_id: Option<u64>,
    /// Whether the last read reached the end of the records, or at least `read_target_seq`.
    is_caught_up: bool,
    /// The highest sequence that a beacon has mentioned.
    leader_seq: u64,
    /// What `leader_seq` was when the current read began.
    read_target_seq: u64,
    leader_seen_at: Duration,
    vacancy: Option<Vacancy>,
    next_tick: Duration,
    read_failure_log: LogThrottle,
}

impl Standby {
    pub fn new(now: Now) -> Self {
        Self {
            read_id: None,
            is_caught_up: false,
            leader_seq: 0,
            read_target_seq: 0,
            leader_seen_at: now.monotonic,
            vacancy: None,
            next_tick: now.monotonic,
            read_failure_log: LogThrottle::default(),
        }
    }

    pub fn handle(
        &mut self,
        core: &mut Core,
        service: &mut dyn DynState,
        input: Input<DynRequest>,
        now: Now,
    ) -> Result<(), LedgerError> {
        match input {
            Input::Beacon(beacon) if beacon.service == core.info.name && beacon.epoch >= core.head.epoch => {
                self.leader_seq = self.leader_seq.max(beacon.head);
                self.assume_leader_alive(now);
            }
            // Beacons may have been lost, so the silence so far proves nothing.
            Input::Interrupted => self.assume_leader_alive(now),
            Input::NoLeader => self.assume_leader_gone(Vacancy::NobodyListens, now),
            Input::Read { id, result } if self.read_id == Some(id) => {
                self.read_id = None;
                match result {
                    Ok(records) => self.replay_page(core, service, &records, now)?,
                    Err(why) => self.retry_read_later(core, &why, now),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn assume_leader_alive(&mut self, now: Now) {
        self.leader_seen_at = now.monotonic;
        self.vacancy = None;
    }

    /// Also has the records read to their end at once, since the takeover must follow the last one.
    fn assume_leader_gone(&mut self, vacancy: Vacancy, now: Now) {
        self.vacancy = Some(vacancy);
        self.is_caught_up = false;
        self.next_tick = now.monotonic;
    }

    fn retry_read_later(&mut self, core: &Core, why: &str, now: Now) {
        self.next_tick = now.monotonic + READ_RETRY_DELAY;
        if self.read_failure_log.should_log(now) {
            tracing::info!(
                "a standby of {} cannot read past record {}, and will retry: {why}",
                core.info.name,
                core.head.seq
            );
        }
    }

    fn replay_page(
        &mut self,
        core: &mut Core,
        service: &mut dyn DynState,
        records: &[StoredRecord],
        now: Now,
    ) -> Result<(), LedgerError> {
        self.next_tick = now.monotonic;
        self.is_caught_up = match records.last() {
            None => true,
            // A busy leader always has one more record, and chasing it would double the broker's work.
            Some(last) => self.vacancy.is_none() && self.read_target_seq > 0 && last.seq >= self.read_target_seq,
        };

        let epoch_before = core.head.epoch;
        for stored in records {
            let items = core.state.replay(service, &mut core.head, stored)?;
            if core.info.archives {
                core.outputs.push(Output::Archive { seq: stored.seq, items });
            }
        }
        if core.head.epoch > epoch_before {
            self.assume_leader_alive(now);
        }

        if self.is_caught_up && self.vacancy.is_none() {
            core.outputs.push(Output::Probe);
            self.next_tick = now.monotonic + TICK_INTERVAL;
        }
        Ok(())
    }

    /// Starts the next read or probe if one is due. Returns a reason when it is time to try the takeover instead.
    pub fn advance(&mut self, core: &mut Core, now: Now) -> Option<Vacancy> {
        if self.read_id.is_some() {
            return None;
        }
        if self.is_caught_up && self.vacancy.is_some() {
            return self.vacancy;
        }
        if self.is_caught_up && now.monotonic >= self.leader_seen_at + LEADER_TIMEOUT {
            self.assume_leader_gone(Vacancy::LeaderTimedOut, now);
        }

        if now.monotonic >= self.next_tick {
            self.next_tick = now.monotonic + TICK_INTERVAL;
            if self.is_caught_up && self.leader_seq <= core.head.seq {
                core.outputs.push(Output::Probe);
            } else {
                self.read_id = Some(core.start_read_after_head());
                self.read_target_seq = self.leader_seq;
            }
        }
        None
    }

    pub fn wake_at(&self, now: Now) -> Duration {
        if self.read_id.is_some() {
            now.monotonic + TICK_INTERVAL
        } else if self.is_caught_up {
            self.next_tick.min(self.leader_seen_at + LEADER_TIMEOUT)
        } else {
            self.next_tick
        }
    }
}
