//! A replica that does not lead: it keeps up with the records, and watches for the leader's end.

use std::time::Duration;

use crate::{
    Fault, Input, Now, Output, Service,
    replica::{Core, TICK},
};

const SILENCE: Duration = Duration::from_millis(1500);
const RETRY_READ: Duration = Duration::from_millis(100);

pub(crate) struct Standby {
    reading: Option<u64>,
    /// Whether the last read reached the end, or the leader's last beacon.
    caught_up: bool,
    /// The furthest record that a beacon has mentioned.
    announced: u64,
    /// What `announced` was when the current read began.
    wanted: u64,
    last_heard: Duration,
    leader_is_gone: bool,
    next_tick: Duration,
}

impl Standby {
    pub fn new(now: Now) -> Self {
        let (last_heard, next_tick) = (now.steady, now.steady);
        Self { reading: None, caught_up: false, announced: 0, wanted: 0, last_heard, leader_is_gone: false, next_tick }
    }

    pub fn handle<S: Service>(&mut self, core: &mut Core<S>, input: Input<S::Request>, now: Now) -> Result<(), Fault> {
        match input {
            Input::Beacon(beacon) if beacon.service == S::NAME && beacon.epoch >= core.head.epoch => {
                self.announced = self.announced.max(beacon.head);
                self.hear(now);
            }
            Input::Disturbed => self.hear(now),
            Input::NoLeader => (self.leader_is_gone, self.caught_up, self.next_tick) = (true, false, now.steady),
            Input::Read { id, result } if self.reading == Some(id) => {
                self.reading = None;
                self.next_tick = now.steady + if result.is_ok() { Duration::ZERO } else { RETRY_READ };
                let Ok(records) = result else { return Ok(()) };
                // A busy leader always has one more record, and chasing it would double the broker's work.
                let near_enough = !self.leader_is_gone
                    && self.wanted > 0
                    && records.last().is_some_and(|last| last.seq >= self.wanted);
                self.caught_up = records.is_empty() || near_enough;
                let epoch = core.head.epoch;
                for stored in &records {
                    let items = core.state.replay(&mut core.head, stored)?;
                    core.outputs.extend(S::FINISHES.then_some(Output::Finished { seq: stored.seq, items }));
                }
                if core.head.epoch > epoch {
                    self.hear(now);
                }
                if self.caught_up && !self.leader_is_gone {
                    core.outputs.push(Output::Probe);
                    self.next_tick = now.steady + TICK;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn hear(&mut self, now: Now) {
        (self.last_heard, self.leader_is_gone) = (now.steady, false);
    }

    /// Gives true when it is time to try the takeover.
    pub fn advance<S: Service>(&mut self, core: &mut Core<S>, now: Now) -> bool {
        if self.reading.is_some() {
            return false;
        }
        if self.caught_up && !self.leader_is_gone && now.steady >= self.last_heard + SILENCE {
            (self.leader_is_gone, self.caught_up, self.next_tick) = (true, false, now.steady);
        }
        if self.caught_up && self.leader_is_gone {
            return true;
        }
        if now.steady >= self.next_tick {
            self.next_tick = now.steady + TICK;
            if self.caught_up && self.announced <= core.head.seq {
                core.outputs.push(Output::Probe);
            } else {
                (self.reading, self.wanted) = (Some(core.read(S::NAME, core.head.seq)), self.announced);
            }
        }
        false
    }

    pub fn wake_at(&self, now: Now) -> Duration {
        match (self.reading, self.caught_up) {
            (Some(_), _) => now.steady + TICK,
            (None, true) => self.next_tick.min(self.last_heard + SILENCE),
            (None, false) => self.next_tick,
        }
    }
}
