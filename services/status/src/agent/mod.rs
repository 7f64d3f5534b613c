//! One ASP id's recorded state, and the timers that follow from it.

mod apply;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use crewbus_protocol::{
    Name, ServiceName, Timestamp,
    asp::{AspEvent, EventType, Source},
    capability::{JUDGE_CAPABILITY, RUN_CAPABILITY},
    status::{Signal, Snapshot, TelemetryCounts, UNREPORTED},
};
use crewbus_replica::Deadline;
use serde::{Deserialize, Serialize};
use serde_json::Map;

use crate::{
    asp::{
        CRASHED, HEALTHY, MAX_HEARTBEAT_INTERVAL_SECS, NORMAL, OFFLINE, ONLINE, QUARANTINED, STALLED, UNREACHABLE,
        expects_progress, is_mediated,
    },
    timer::{Timer, after_seconds, silence_timeout},
};

/// An agent that has been gone for this long may be forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(7 * 86_400);
/// A quarantine counts as enforced once each of these has confirmed it.
const QUARANTINE_ENFORCERS: [ServiceName; 2] = [ServiceName::Lease, ServiceName::Delegation];
/// How many event ids are kept, to recognise a repeat. An older repeat is recognised by its `seq`.
const MAX_RECENT_EVENT_IDS: usize = 64;

/// The recorded state of one ASP id.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    pub snapshot: Snapshot,
    /// When the last recorded event with the source `self` arrived.
    #[serde(rename = "last_recorded")]
    pub last_recorded_at: Timestamp,
    /// The highest recorded `seq` of each sender, by [`crate::asp::sender_key`].
    #[serde(rename = "marks")]
    pub highest_seqs: BTreeMap<String, u64>,
    /// Oldest first.
    #[serde(rename = "seen")]
    recent_event_ids: VecDeque<String>,
    /// The `maxDurationSec` of each unfinished task that has one, by task id.
    #[serde(rename = "deadlines")]
    pub task_time_limits: BTreeMap<String, u64>,
    /// How many quarantines it has had. This is also the serial number of the latest.
    #[serde(rename = "quarantines")]
    pub quarantine_count: u64,
    /// The services that have confirmed the latest quarantine.
    #[serde(rename = "confirmed_by")]
    quarantine_confirmed_by: BTreeSet<ServiceName>,
    /// The ids of the finished tasks in the snapshot, in the order in which they ended.
    #[serde(rename = "ended")]
    finished_tasks: VecDeque<String>,
    /// Since when it has not been present. `None` while it is.
    gone_since: Option<Timestamp>,
    /// The totals that each OpenTelemetry signal has reported.
    pub telemetry: BTreeMap<Signal, TelemetryCounts>,
}

impl Agent {
    /// The agent as it is before its first event is applied.
    pub fn new(reporter: &Name, first_event: &AspEvent, at: Timestamp) -> Self {
        Self {
            snapshot: initial_snapshot(reporter, first_event),
            last_recorded_at: at,
            highest_seqs: BTreeMap::new(),
            recent_event_ids: VecDeque::new(),
            task_time_limits: BTreeMap::new(),
            quarantine_count: 0,
            quarantine_confirmed_by: BTreeSet::new(),
            finished_tasks: VecDeque::new(),
            gone_since: None,
            telemetry: BTreeMap::new(),
        }
    }

    /// Its ASP id.
    pub fn id(&self) -> &str {
        &self.snapshot.agent_id
    }

    /// Whether it should be sending heartbeats, so that silence makes it unreachable.
    pub fn expects_heartbeats(&self) -> bool {
        self.snapshot.monitored && self.snapshot.is_present()
    }

    pub fn is_unreachable_or_crashed(&self) -> bool {
        matches!(self.snapshot.lifecycle.as_str(), UNREACHABLE | CRASHED)
    }

    pub fn is_stalled(&self) -> bool {
        self.snapshot.health == STALLED
    }

    pub fn is_quarantined(&self) -> bool {
        self.snapshot.governance == QUARANTINED
    }

    /// Whether it is quarantined, and some service has yet to confirm that.
    pub fn awaits_enforcement(&self) -> bool {
        self.is_quarantined() && !self.snapshot.quarantine_enforced
    }

    pub fn confirm_quarantine(&mut self, service: ServiceName) {
        self.quarantine_confirmed_by.insert(service);
        self.snapshot.quarantine_enforced =
            QUARANTINE_ENFORCERS.iter().all(|enforcer| self.quarantine_confirmed_by.contains(enforcer));
    }

    /// Whether the event has the id of a recent one, or of the `register` event that began the current run.
    pub fn is_repeat(&self, event: &AspEvent) -> bool {
        self.recent_event_ids.contains(&event.event_id) || self.snapshot.run.as_str() == event.event_id
    }

    pub fn remember_event_id(&mut self, event: &AspEvent) {
        while self.recent_event_ids.len() >= MAX_RECENT_EVENT_IDS {
            self.recent_event_ids.pop_front();
        }
        self.recent_event_ids.push_back(event.event_id.clone());
    }

    /// How long it may be silent. `None` if it is not expected to send heartbeats.
    fn silence_deadline(&self) -> Option<Deadline> {
        self.expects_heartbeats().then(|| silence_timeout(self.snapshot.heartbeat_interval_sec))
    }

    /// How long it may go without progress. `None` if it is not expected to make any, or has stalled already.
    pub fn stall_deadline(&self) -> Option<Deadline> {
        let seconds = self.snapshot.stall_after_sec?;
        if !self.expects_heartbeats() || self.is_stalled() {
            return None;
        }
        let has_working_task = self.snapshot.tasks.values().any(|state| expects_progress(state));
        (has_working_task || self.works_without_a_task(&self.snapshot.lifecycle)).then(|| after_seconds(seconds))
    }

    /// Whether it is at work in this lifecycle state, whatever its tasks are. The commands `run` and `judge` hold no task
    /// for their work, and say that they have some by being busy.
    pub fn works_without_a_task(&self, lifecycle: &str) -> bool {
        let is_command = |capability: &String| [RUN_CAPABILITY, JUDGE_CAPABILITY].contains(&capability.as_str());
        lifecycle == "busy" && self.snapshot.capabilities.iter().any(is_command)
    }

    /// When it may be forgotten. A restricted agent never is, or it could simply wait for its restriction to go.
    pub fn forget_deadline(&self) -> Option<Deadline> {
        let gone_since = self.gone_since?;
        (self.snapshot.governance == NORMAL).then(|| Deadline::At(gone_since + FORGET_AFTER))
    }

    /// The timers that a new leader must start for it.
    pub fn timers(&self) -> Vec<(Timer, Deadline)> {
        let mut timers = Vec::new();
        if let Some(deadline) = self.silence_deadline() {
            timers.push((Timer::Silence(self.id().to_owned()), deadline));
        }
        if let Some(deadline) = self.stall_deadline() {
            timers.push((Timer::Stall(self.id().to_owned()), deadline));
        }
        for (task_id, seconds) in &self.task_time_limits {
            let timer = Timer::TaskDeadline { agent_id: self.id().to_owned(), task_id: task_id.clone() };
            timers.push((timer, after_seconds(*seconds)));
        }
        if let Some(deadline) = self.forget_deadline() {
            timers.push((Timer::Forget(self.id().to_owned()), deadline));
        }
        timers
    }
}

/// The snapshot at the start of a run, which begins with a `register` event.
///
/// Two other events may come before an agent has ever registered. After a change of governance it is offline. After a
/// floor manager's report, its lifecycle and health are unknown.
fn initial_snapshot(reporter: &Name, event: &AspEvent) -> Snapshot {
    let is_registered = event.event_type == EventType::Register;
    let lifecycle = if is_mediated(event) {
        UNREPORTED
    } else if is_registered {
        ONLINE
    } else {
        OFFLINE
    };
    let health = if is_mediated(event) { UNREPORTED } else { HEALTHY };
    let owned_field = |name| event.string_field(name).map(str::to_owned);

    Snapshot {
        agent_id: event.agent_id.clone(),
        name: owned_field("name").unwrap_or_else(|| event.agent_id.clone()),
        version: owned_field("version"),
        protocols: event.string_list_field("protocols"),
        capabilities: event.string_list_field("capabilities"),
        ext: event.ext.clone(),
        run: event.event_id.parse().expect("the id of a first event is checked on receipt"),
        heartbeat_interval_sec: event.integer_field("heartbeatIntervalSec").unwrap_or(MAX_HEARTBEAT_INTERVAL_SECS),
        stall_after_sec: event.integer_field("stallAfterSec"),
        lifecycle: lifecycle.to_owned(),
        lifecycle_reason: None,
        health: health.to_owned(),
        health_self_reported: health.to_owned(),
        peer_health: None,
        governance: NORMAL.to_owned(),
        governance_set_by: Source::Own,
        tasks: BTreeMap::new(),
        conversations: BTreeMap::new(),
        metrics: Map::new(),
        activity: None,
        progress_seq: None,
        stale: false,
        monitored: is_registered,
        last_event_age_sec: 0.0,
        reported_by: reporter.clone(),
        health_url: owned_field("healthUrl"),
        peer_reports: BTreeMap::new(),
        governance_history: Vec::new(),
        quarantine_enforced: false,
        guardrail_gap: false,
        floor_since: BTreeMap::new(),
    }
}
