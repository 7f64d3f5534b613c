//! Carries out what the service has decided.
//!
//! The leader works in *steps*. A step is one request, timer, service message or followed record, with all that the
//! service decides about it. A batch ends only between steps, so a step is stored whole or not at all.

use crewbus_protocol::service_message::Caller;

use super::{FollowUp, Turn};
use crate::{
    archive::ArchiveIndex,
    dyn_service::{DecisionInputs, DynTimer},
    io::Output,
    service::{Cause, Decision, NewEntry},
};

impl Turn<'_> {
    /// Has the service react to something, and carries out its decision. `trace` is the cause's trace, if any.
    pub(super) fn react(&mut self, cause: Cause<DynTimer>, trace: Option<String>) {
        let caller = Caller { trace, ..Caller::new(self.core.info.name.sender_name()) };
        let inputs = DecisionInputs {
            now: self.now,
            caller: &caller,
            request_key: "",
            forwarded_by: None,
            can_wait: false,
            crew: &self.core.state.crew,
            archive: ArchiveIndex { store: self.index, unstored: &self.leader.unstored_archive },
            settings: &self.core.settings,
        };
        let decision = self.service.react(cause, &inputs);
        self.carry_out(decision, &caller);
    }

    /// Does all that a decision asks for, apart from applying its events and timers, which the service has done.
    pub(super) fn carry_out(&mut self, mut decision: Decision, caller: &Caller) {
        decision.add_traces(caller);
        for entry in decision.entries {
            self.core.state.apply(&entry);
            self.leader.writes.open_batch().add(entry, &decision.event_json);
        }

        for (key, json) in decision.archived {
            self.leader.writes.open_batch().archived_keys.push(key.clone());
            self.leader.unstored_archive.insert(key, json);
        }

        for key in decision.wake_keys {
            let is_repeat = matches!(self.leader.follow_ups.back(), Some(FollowUp::WakeWaiters(last)) if *last == key);
            if !is_repeat && !self.leader.wait_list.is_empty() {
                self.leader.follow_ups.push_back(FollowUp::WakeWaiters(key));
            }
        }

        for (subject, body) in decision.publications {
            self.output_when_stored(Output::Publish { subject, body });
        }
        for (request_key, resolution) in decision.resolutions {
            self.resolve_pending(request_key, resolution);
        }
    }

    /// Applies one of the leader's own entries now, and adds it to the next write. It must not be an event.
    pub(super) fn record_entry(&mut self, entry: NewEntry) {
        self.core.state.apply(&entry);
        self.leader.writes.open_batch().add(entry, &[]);
    }

    /// Releases `output` once all that has been decided so far is stored.
    pub(super) fn output_when_stored(&mut self, output: Output) {
        match self.leader.writes.newest_batch_mut() {
            Some(batch) => batch.outputs.push(output),
            None => self.core.outputs.push(output),
        }
    }

    /// Ends a step, and runs its follow-ups as further steps. So the waiters that it woke come before any new request.
    pub(super) fn finish_step(&mut self) {
        let max_batch_bytes = self.core.settings.max_batch_bytes;
        self.leader.writes.close_batch_if_full(max_batch_bytes);
        while let Some(follow_up) = self.leader.follow_ups.pop_front() {
            match follow_up {
                FollowUp::WakeWaiters(key) => {
                    for request_key in self.leader.wait_list.waiting_on(&key) {
                        self.decide_again(&request_key);
                    }
                }
                FollowUp::DecideAgain(request_key) => self.decide_again(&request_key),
                FollowUp::WaitEnded(request_key) => self.react(Cause::WaitEnded(request_key), None),
            }
            self.leader.writes.close_batch_if_full(max_batch_bytes);
        }
    }
}
