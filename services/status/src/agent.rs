//! One agent's recorded state, and how an accepted event changes it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crewbus_protocol::{
    Name, ServiceName, Timestamp,
    asp::{AspEvent, Dimension, EventType, Source},
    status::{Floor, GovernanceChange, PeerHealth, Signal, Snapshot, TelemetryCounts, UNREPORTED},
};
use crewbus_replica::{Deadline, Effects};
use serde::{Deserialize, Serialize};

use crate::{Timer, history::is_ours};

pub const QUARANTINED: &str = "quarantined";
pub const LONGEST_INTERVAL_SEC: u64 = 300;
pub const STALLED: &str = "stalled";
const REMEMBERED_FOR: Duration = Duration::from_secs(7 * 86_400);
const ENFORCERS: [ServiceName; 2] = [ServiceName::Lease, ServiceName::Delegation];
/// How many peers' reports, and how many changes of governance, a snapshot shows. The oldest makes room.
const REPORTS: usize = 20;
/// How many event ids are kept for spotting duplicates. `seq` catches older ones.
const SEEN: usize = 64;
/// How many tasks, and how many conversations, an agent shows. Ended ones make room first.
const TRACKED: usize = 256;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub snapshot: Snapshot,
    /// When its own last recorded event arrived.
    pub last_recorded: Timestamp,
    /// The highest recorded `seq` of each sender.
    pub marks: BTreeMap<String, u64>,
    seen: VecDeque<String>,
    /// The `maxDurationSec` of each unfinished task that has one.
    pub deadlines: BTreeMap<String, u64>,
    /// How many quarantines it has had, and who has confirmed the last.
    pub quarantines: u64,
    confirmed_by: BTreeSet<ServiceName>,
    /// The finished tasks that it shows, in the order in which they ended.
    ended: VecDeque<String>,
    gone_since: Option<Timestamp>,
    pub telemetry: BTreeMap<Signal, TelemetryCounts>,
}

/// How long an agent may be silent.
pub fn patience(heartbeat_interval_sec: u64) -> Deadline {
    Deadline::after_ms(heartbeat_interval_sec * 2_500)
}

/// A client may declare any number. Ten years is as good as never.
fn after_seconds(seconds: u64) -> Deadline {
    Deadline::after_ms(seconds.min(10 * 366 * 86_400) * 1_000)
}

/// Other unfinished states wait by design.
pub fn is_at_work(task_state: &str) -> bool {
    matches!(task_state, "working" | "retrying")
}

pub fn is_terminal(task_state: &str) -> bool {
    matches!(task_state, "completed" | "failed" | "canceled" | "rejected" | "timed-out")
}

/// Each credential counts separately in each role.
pub fn sender(reporter: &Name, event: &AspEvent) -> String {
    format!("{reporter} {}", event.source.unwrap_or_default())
}

/// Whether it says that it is a floor manager's, which sees a conversation and nothing else of the agent.
pub fn is_mediated(event: &AspEvent) -> bool {
    event.event_type == EventType::FloorChange && event.fields.get("mediated").is_some_and(|flag| *flag == true)
}

/// A name that is governed before it has ever registered is offline.
fn fresh(reporter: &Name, register: &AspEvent) -> Snapshot {
    let monitored = register.event_type == EventType::Register;
    let text = |field| register.string_field(field).map(str::to_owned);
    let known = |state: &str| if is_mediated(register) { UNREPORTED } else { state }.to_owned();
    Snapshot {
        agent_id: register.agent_id.clone(),
        name: text("name").unwrap_or_else(|| register.agent_id.clone()),
        version: text("version"),
        protocols: register.string_list_field("protocols"),
        capabilities: register.string_list_field("capabilities"),
        ext: register.ext.clone(),
        run: register.event_id.parse().expect("checked on receipt"),
        heartbeat_interval_sec: register.integer_field("heartbeatIntervalSec").unwrap_or(LONGEST_INTERVAL_SEC),
        stall_after_sec: register.integer_field("stallAfterSec"),
        lifecycle: known(if monitored { "online" } else { "offline" }),
        lifecycle_reason: None,
        health: known("healthy"),
        health_self_reported: known("healthy"),
        peer_health: None,
        governance: "normal".to_owned(),
        governance_set_by: Source::Own,
        tasks: BTreeMap::new(),
        conversations: BTreeMap::new(),
        metrics: serde_json::Map::new(),
        activity: None,
        progress_seq: None,
        stale: false,
        monitored,
        last_event_age_sec: 0.0,
        reported_by: reporter.clone(),
        health_url: text("healthUrl"),
        peer_reports: BTreeMap::new(),
        governance_history: Vec::new(),
        quarantine_enforced: false,
        guardrail_gap: false,
        floor_since: BTreeMap::new(),
    }
}

fn track<V>(map: &mut BTreeMap<String, V>, key: &str, value: V, has_ended: impl Fn(&V) -> bool) {
    if map.len() >= TRACKED && !map.contains_key(key) {
        let spare =
            map.iter().find(|(_, value)| has_ended(value)).or(map.first_key_value()).map(|(key, _)| key.clone());
        map.remove(&spare.unwrap_or_default());
    }
    map.insert(key.to_owned(), value);
}

impl Agent {
    pub fn new(reporter: &Name, first: &AspEvent, at: Timestamp) -> Self {
        let (marks, seen, deadlines, confirmed_by, telemetry) = Default::default();
        Self {
            snapshot: fresh(reporter, first),
            last_recorded: at,
            marks,
            seen,
            deadlines,
            quarantines: 0,
            confirmed_by,
            telemetry,
            ended: VecDeque::new(),
            gone_since: None,
        }
    }

    /// Whether silence from it would be news.
    pub fn is_watched(&self) -> bool {
        self.snapshot.monitored && self.snapshot.is_present()
    }

    pub fn is_given_up(&self) -> bool {
        matches!(self.snapshot.lifecycle.as_str(), "unreachable" | "crashed")
    }

    pub fn is_stalled(&self) -> bool {
        self.snapshot.health == STALLED
    }

    /// How long it may go without progress, if it should be making some.
    pub fn stall_clock(&self) -> Option<Deadline> {
        let is_working = || self.snapshot.tasks.values().any(|state| is_at_work(state));
        self.snapshot
            .stall_after_sec
            .filter(|_| self.is_watched() && !self.is_stalled() && is_working())
            .map(after_seconds)
    }

    /// One that is flagged is never forgotten, or it could wait its flag out.
    pub fn forgotten_at(&self) -> Option<Deadline> {
        self.gone_since
            .filter(|_| self.snapshot.governance == "normal")
            .map(|since| Deadline::At(since + REMEMBERED_FOR))
    }

    pub fn timers(&self) -> impl Iterator<Item = (Timer, Deadline)> {
        let id = &self.snapshot.agent_id;
        let silence =
            self.is_watched().then(|| (Timer::Silence(id.clone()), patience(self.snapshot.heartbeat_interval_sec)));
        let deadlines = self
            .deadlines
            .iter()
            .map(|(task, seconds)| (Timer::Deadline(id.clone(), task.clone()), after_seconds(*seconds)));
        silence
            .into_iter()
            .chain(self.stall_clock().map(|when| (Timer::Stall(id.clone()), when)))
            .chain(deadlines)
            .chain(self.forgotten_at().map(|when| (Timer::Forget(id.clone()), when)))
    }

    pub fn awaits_enforcement(&self) -> bool {
        self.snapshot.governance == QUARANTINED && !self.snapshot.quarantine_enforced
    }

    pub fn confirm(&mut self, service: ServiceName) {
        self.confirmed_by.insert(service);
        self.snapshot.quarantine_enforced = ENFORCERS.iter().all(|service| self.confirmed_by.contains(service));
    }

    pub fn has_seen(&self, event: &AspEvent) -> bool {
        self.seen.contains(&event.event_id) || self.snapshot.run.as_str() == event.event_id
    }

    pub fn note_seen(&mut self, event: &AspEvent) {
        self.seen.drain(..(self.seen.len() + 1).saturating_sub(SEEN));
        self.seen.push_back(event.event_id.clone());
    }

    /// Governance outlives a run, or an agent could clear its own quarantine by registering again.
    fn restart(&mut self, reporter: &Name, register: &AspEvent) {
        let old = std::mem::replace(&mut self.snapshot, fresh(reporter, register));
        let Snapshot { governance, governance_set_by, governance_history, quarantine_enforced, .. } =
            &mut self.snapshot;
        (*governance, *governance_set_by) = (old.governance, old.governance_set_by);
        (*governance_history, *quarantine_enforced) = (old.governance_history, old.quarantine_enforced);
        self.snapshot.conversations = old.conversations.into_iter().filter(|(_, floor)| floor.mediated).collect();
        self.snapshot.floor_since = old.floor_since;
        self.snapshot.floor_since.retain(|id, _| self.snapshot.conversations.contains_key(id));
        self.ended.clear();
        self.marks.retain(|sender, _| sender.split(' ').next() != Some(reporter.as_str()));
    }

    fn move_task(&mut self, task: &str, to: String, max_seconds: Option<u64>, effects: &mut Effects<Timer>) {
        let timer = Timer::Deadline(self.snapshot.agent_id.clone(), task.to_owned());
        if let Some(seconds) = max_seconds {
            self.deadlines.insert(task.to_owned(), seconds);
            effects.start_timer(timer, after_seconds(seconds));
        }
        if self.snapshot.tasks.len() >= TRACKED && !self.snapshot.tasks.contains_key(task) {
            self.ended.pop_front().map(|oldest| self.snapshot.tasks.remove(&oldest));
        }
        self.ended.extend(is_terminal(&to).then(|| task.to_owned()));
        track(&mut self.snapshot.tasks, task, to, |state| is_terminal(state));
    }

    fn rule(&mut self, ruling: GovernanceChange) {
        let state = &mut self.snapshot;
        if ruling.to != state.governance {
            (self.confirmed_by, state.quarantine_enforced) = (BTreeSet::new(), false);
            self.quarantines += u64::from(ruling.to == QUARANTINED);
        }
        (state.governance, state.governance_set_by) = (ruling.to.clone(), ruling.source);
        state.governance_history.drain(..(state.governance_history.len() + 1).saturating_sub(REPORTS));
        state.governance_history.push(ruling);
    }

    pub fn apply(&mut self, reporter: &Name, event: &AspEvent, at: Timestamp, effects: &mut Effects<Timer>) {
        let (source, state) = (event.source.unwrap_or_default(), &mut self.snapshot);
        let field = |name| event.string_field(name).unwrap_or_default();
        let (to, reason) = (field("to").to_owned(), event.reason.clone());
        match (event.event_type, event.dimension()) {
            (EventType::Register, _) => self.restart(reporter, event),
            (EventType::Deregister, _) => {
                (state.monitored, state.health) = (false, state.health_self_reported.clone());
                set_lifecycle(state, "offline", event);
            }
            (EventType::Heartbeat, _) => {
                event
                    .string_field("lifecycle")
                    .into_iter()
                    .for_each(|lifecycle| set_lifecycle(state, lifecycle, event));
                event.string_field("health").into_iter().for_each(|health| set_own_health(state, health));
            }
            (EventType::FloorChange, _) => {
                let id = field("conversationId");
                let role =
                    event.string_field("role").map(str::to_owned).or_else(|| state.conversations.get(id)?.role.clone());
                let floor = Floor { state: to, role, mediated: is_mediated(event) };
                track(&mut state.conversations, id, floor, |floor| floor.state == "left");
                state.floor_since.insert(id.to_owned(), at);
                state.floor_since.retain(|id, _| state.conversations.contains_key(id));
            }
            (_, Some(Dimension::Lifecycle)) => set_lifecycle(state, &to, event),
            (_, Some(Dimension::Health)) if source == Source::Own => set_own_health(state, &to),
            // With the progress that it had made, so that a new leader can tell a rise.
            (_, Some(Dimension::Health)) if source == Source::Server => {
                (state.health, state.progress_seq) = (to, event.integer_field("progressSeq"));
            }
            (_, Some(Dimension::Health)) => {
                let report = state.peer_health.insert(PeerHealth { state: to, reason, ts: at }).clone();
                state.peer_reports.insert(reporter.clone(), report);
                let oldest =
                    state.peer_reports.iter().min_by_key(|(_, report)| report.ts).map(|(name, _)| name.clone());
                oldest.filter(|_| state.peer_reports.len() > REPORTS).map(|name| state.peer_reports.remove(&name));
            }
            (_, Some(Dimension::Task)) => {
                self.move_task(field("taskId"), to, event.integer_field("maxDurationSec"), effects)
            }
            (_, Some(Dimension::Governance)) => {
                self.rule(GovernanceChange { to, source, by: reporter.clone(), reason, ts: at });
                effects.wake_waiters(event.agent_id.clone());
            }
            (EventType::StateChange, None) => unreachable!("the schema requires a dimension"),
        }
        if !is_ours(event) {
            self.marks.insert(sender(reporter, event), event.seq);
        }
        if source == Source::Own {
            self.last_recorded = at;
        }
        self.gone_since = self.gone_since.or(Some(at)).filter(|_| !self.snapshot.is_present());
        self.retime(effects);
    }

    /// A stall clock that is running is left to run, so that no change of state passes for progress.
    fn retime(&mut self, effects: &mut Effects<Timer>) {
        let Snapshot { agent_id: id, tasks, monitored, heartbeat_interval_sec, .. } = &self.snapshot;
        let is_over = |task: &String, _: &mut u64| !monitored || tasks.get(task).is_none_or(|state| is_terminal(state));
        self.deadlines
            .extract_if(.., is_over)
            .for_each(|(task, _)| effects.cancel_timer(Timer::Deadline(id.clone(), task)));
        let silence = self.is_watched().then(|| patience(*heartbeat_interval_sec));
        for (timer, when) in [
            (Timer::Silence(id.clone()), silence),
            (Timer::Stall(id.clone()), self.stall_clock()),
            (Timer::Forget(id.clone()), self.forgotten_at()),
        ] {
            match when {
                Some(when) => effects.start_timer_unless_running(timer, when),
                None => effects.cancel_timer(timer),
            }
        }
    }
}

fn set_lifecycle(state: &mut Snapshot, lifecycle: &str, event: &AspEvent) {
    (state.lifecycle, state.lifecycle_reason, state.stale) =
        (lifecycle.to_owned(), event.reason.clone(), lifecycle == "unreachable");
}

/// Only progress, or the end of the work, clears a stall.
fn set_own_health(state: &mut Snapshot, health: &str) {
    health.clone_into(&mut state.health_self_reported);
    if state.health != STALLED {
        health.clone_into(&mut state.health);
    }
}
