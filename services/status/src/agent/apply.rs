//! How a recorded ASP event changes one agent's state.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Name, Timestamp,
    asp::{AspEvent, Dimension, EventType, Source},
    status::{Floor, GovernanceChange, PeerHealth},
};
use crewbus_replica::{Deadline, Effects};

use super::{Agent, initial_snapshot};
use crate::{
    asp::{OFFLINE, QUARANTINED, UNREACHABLE, is_made_by_bus, is_mediated, is_terminal, sender_key, source_of},
    timer::{Timer, after_seconds},
};

/// How many peers' reports a snapshot shows. Beyond that, the oldest is dropped.
const MAX_PEER_REPORTS: usize = 20;
/// How many changes of governance a snapshot shows. Beyond that, the oldest is dropped.
const MAX_GOVERNANCE_CHANGES: usize = 20;
/// How many tasks, and how many conversations, a snapshot shows. Those that have ended are dropped first.
const MAX_TRACKED_ENTRIES: usize = 256;

impl Agent {
    /// Applies an event that `reporter` sent, and that was recorded at `at`.
    pub fn apply(&mut self, reporter: &Name, event: &AspEvent, at: Timestamp, effects: &mut Effects<Timer>) {
        match event.event_type {
            EventType::Register => self.start_run(reporter, event),
            EventType::Deregister => self.deregister(event),
            EventType::Heartbeat => self.apply_heartbeat(event),
            EventType::FloorChange => self.change_floor(event, at),
            EventType::StateChange => self.change_state(reporter, event, at, effects),
        }

        if !is_made_by_bus(event) {
            self.highest_seqs.insert(sender_key(reporter, event), event.seq);
        }
        if source_of(event) == Source::Own {
            self.last_recorded_at = at;
        }
        self.gone_since = if self.snapshot.is_present() { None } else { self.gone_since.or(Some(at)) };

        self.end_needless_time_limits(effects);
        self.update_timers(effects);
    }

    fn start_run(&mut self, reporter: &Name, register: &AspEvent) {
        let previous = std::mem::replace(&mut self.snapshot, initial_snapshot(reporter, register));
        let snapshot = &mut self.snapshot;

        // Governance outlasts a run, or an agent could clear its own quarantine by registering again.
        snapshot.governance = previous.governance;
        snapshot.governance_set_by = previous.governance_set_by;
        snapshot.governance_history = previous.governance_history;
        snapshot.quarantine_enforced = previous.quarantine_enforced;

        // So do the floor states that a floor manager has reported.
        snapshot.conversations = previous.conversations;
        snapshot.conversations.retain(|_, floor| floor.mediated);
        snapshot.floor_since = previous.floor_since;
        snapshot.floor_since.retain(|id, _| snapshot.conversations.contains_key(id));

        self.finished_tasks.clear();
        // The reporter numbers its events from the start again, under every source.
        self.highest_seqs.retain(|sender, _| sender.split(' ').next() != Some(reporter.as_str()));
    }

    fn deregister(&mut self, event: &AspEvent) {
        self.snapshot.monitored = false;
        self.snapshot.health = self.snapshot.health_self_reported.clone();
        self.set_lifecycle(OFFLINE, event);
    }

    fn apply_heartbeat(&mut self, event: &AspEvent) {
        if let Some(lifecycle) = event.string_field("lifecycle") {
            self.set_lifecycle(lifecycle, event);
        }
        if let Some(health) = event.string_field("health") {
            self.set_self_reported_health(health);
        }
    }

    fn change_floor(&mut self, event: &AspEvent, at: Timestamp) {
        let snapshot = &mut self.snapshot;
        let conversation_id = event.string_field("conversationId").unwrap_or_default();
        let role = match event.string_field("role") {
            Some(role) => Some(role.to_owned()),
            None => snapshot.conversations.get(conversation_id).and_then(|floor| floor.role.clone()),
        };
        let state = event.string_field("to").unwrap_or_default().to_owned();
        let floor = Floor { state, role, mediated: is_mediated(event) };

        insert_bounded(&mut snapshot.conversations, conversation_id, floor, |floor| floor.state == "left");
        snapshot.floor_since.insert(conversation_id.to_owned(), at);
        snapshot.floor_since.retain(|id, _| snapshot.conversations.contains_key(id));
    }

    fn change_state(&mut self, reporter: &Name, event: &AspEvent, at: Timestamp, effects: &mut Effects<Timer>) {
        let to = event.string_field("to").unwrap_or_default();
        let source = source_of(event);
        match event.dimension().expect("the schema requires a dimension") {
            Dimension::Lifecycle => self.set_lifecycle(to, event),
            Dimension::Health if source == Source::Own => self.set_self_reported_health(to),
            Dimension::Health if source == Source::Server => {
                self.snapshot.health = to.to_owned();
                // The progress so far is recorded with a stall, so that a new leader can recognise a rise.
                self.snapshot.progress_seq = event.integer_field("progressSeq");
            }
            Dimension::Health => {
                let report = PeerHealth { state: to.to_owned(), reason: event.reason.clone(), ts: at };
                self.add_peer_report(reporter, report);
            }
            Dimension::Task => self.set_task_state(to, event, effects),
            Dimension::Governance => {
                let reason = event.reason.clone();
                let change = GovernanceChange { to: to.to_owned(), source, by: reporter.clone(), reason, ts: at };
                self.set_governance(change);
                effects.wake_waiters(event.agent_id.clone());
            }
        }
    }

    fn set_lifecycle(&mut self, lifecycle: &str, event: &AspEvent) {
        self.snapshot.lifecycle = lifecycle.to_owned();
        self.snapshot.lifecycle_reason = event.reason.clone();
        self.snapshot.stale = lifecycle == UNREACHABLE;
    }

    /// What an agent says of its own health does not clear a stall. Only progress does, or the end of its work.
    fn set_self_reported_health(&mut self, health: &str) {
        health.clone_into(&mut self.snapshot.health_self_reported);
        if !self.is_stalled() {
            health.clone_into(&mut self.snapshot.health);
        }
    }

    fn add_peer_report(&mut self, reporter: &Name, report: PeerHealth) {
        self.snapshot.peer_health = Some(report.clone());

        let reports = &mut self.snapshot.peer_reports;
        reports.insert(reporter.clone(), report);
        if reports.len() > MAX_PEER_REPORTS
            && let Some((oldest_reporter, _)) = reports.iter().min_by_key(|(_, report)| report.ts)
        {
            let oldest_reporter = oldest_reporter.clone();
            reports.remove(&oldest_reporter);
        }
    }

    fn set_task_state(&mut self, state: &str, event: &AspEvent, effects: &mut Effects<Timer>) {
        let task_id = event.string_field("taskId").unwrap_or_default();
        if let Some(seconds) = event.integer_field("maxDurationSec") {
            self.task_time_limits.insert(task_id.to_owned(), seconds);
            let timer = Timer::TaskDeadline { agent_id: self.id().to_owned(), task_id: task_id.to_owned() };
            effects.start_timer(timer, after_seconds(seconds));
        }

        let tasks = &mut self.snapshot.tasks;
        if lacks_room_for(tasks, task_id)
            && let Some(first_finished) = self.finished_tasks.pop_front()
        {
            tasks.remove(&first_finished);
        }
        if is_terminal(state) {
            self.finished_tasks.push_back(task_id.to_owned());
        }
        insert_bounded(tasks, task_id, state.to_owned(), |state| is_terminal(state));
    }

    fn set_governance(&mut self, change: GovernanceChange) {
        let snapshot = &mut self.snapshot;
        if change.to != snapshot.governance {
            self.quarantine_confirmed_by.clear();
            snapshot.quarantine_enforced = false;
            if change.to == QUARANTINED {
                self.quarantine_count += 1;
            }
        }
        snapshot.governance = change.to.clone();
        snapshot.governance_set_by = change.source;

        snapshot.governance_history.push(change);
        let excess = snapshot.governance_history.len().saturating_sub(MAX_GOVERNANCE_CHANGES);
        snapshot.governance_history.drain(..excess);
    }

    /// Ends the time limit of each task that has finished or is gone, or of every task if the agent has deregistered.
    fn end_needless_time_limits(&mut self, effects: &mut Effects<Timer>) {
        let snapshot = &self.snapshot;
        let is_needless = |task_id: &String, _seconds: &mut u64| {
            !snapshot.monitored || snapshot.tasks.get(task_id).is_none_or(|state| is_terminal(state))
        };
        for (task_id, _seconds) in self.task_time_limits.extract_if(.., is_needless) {
            effects.cancel_timer(Timer::TaskDeadline { agent_id: snapshot.agent_id.clone(), task_id });
        }
    }

    /// Starts the timers that the new state needs, and cancels the others. One that is running keeps its deadline, so
    /// that a mere change of state does not count as progress.
    fn update_timers(&self, effects: &mut Effects<Timer>) {
        start_or_cancel(Timer::Silence(self.id().to_owned()), self.silence_deadline(), effects);
        start_or_cancel(Timer::Stall(self.id().to_owned()), self.stall_deadline(), effects);
        start_or_cancel(Timer::Forget(self.id().to_owned()), self.forget_deadline(), effects);
    }
}

fn start_or_cancel(timer: Timer, deadline: Option<Deadline>, effects: &mut Effects<Timer>) {
    match deadline {
        Some(deadline) => effects.start_timer_unless_running(timer, deadline),
        None => effects.cancel_timer(timer),
    }
}

fn lacks_room_for<V>(map: &BTreeMap<String, V>, key: &str) -> bool {
    map.len() >= MAX_TRACKED_ENTRIES && !map.contains_key(key)
}

/// Inserts an entry. If the map is full, it first drops an entry that has ended or, failing that, the first entry.
fn insert_bounded<V>(map: &mut BTreeMap<String, V>, key: &str, value: V, has_ended: impl Fn(&V) -> bool) {
    if lacks_room_for(map, key) {
        let ended_key = map.iter().find(|(_, value)| has_ended(value)).map(|(key, _)| key.clone());
        if let Some(ended_key) = ended_key {
            map.remove(&ended_key);
        } else {
            map.pop_first();
        }
    }
    map.insert(key.to_owned(), value);
}
