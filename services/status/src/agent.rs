//! One agent's recorded state, and how an accepted event changes it.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Name, Timestamp,
    asp::{AspEvent, Dimension, EventType, Source},
    status::{Floor, PeerHealth, Snapshot},
};
use crewbus_replica::When;
use serde::{Deserialize, Serialize};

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
}

/// How long an agent may be silent.
pub fn patience(heartbeat_interval_sec: u64) -> When {
    When::after_ms(heartbeat_interval_sec * 2_500)
}

pub fn is_terminal(task_state: &str) -> bool {
    matches!(task_state, "completed" | "failed" | "canceled" | "rejected" | "timed-out")
}

/// Each credential counts separately in each role.
pub fn sender(reporter: &Name, event: &AspEvent) -> String {
    format!("{reporter} {}", event.source.unwrap_or_default())
}

fn fresh(register: &AspEvent) -> Snapshot {
    let text = |field| register.text(field).map(str::to_owned);
    Snapshot {
        agent_id: register.agent_id.clone(),
        name: text("name").unwrap_or_else(|| register.agent_id.clone()),
        version: text("version"),
        protocols: register.texts("protocols"),
        capabilities: register.texts("capabilities"),
        ext: register.ext.clone(),
        run: register.event_id.parse().expect("checked on receipt"),
        heartbeat_interval_sec: register.integer("heartbeatIntervalSec").expect("required by the schema"),
        stall_after_sec: register.integer("stallAfterSec"),
        lifecycle: "online".to_owned(),
        lifecycle_reason: None,
        health: "healthy".to_owned(),
        health_self_reported: "healthy".to_owned(),
        peer_health: None,
        governance: "normal".to_owned(),
        governance_set_by: Source::Own,
        tasks: BTreeMap::new(),
        conversations: BTreeMap::new(),
        metrics: serde_json::Map::new(),
        activity: None,
        progress_seq: None,
        stale: false,
        monitored: true,
        last_event_age_sec: 0.0,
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
    pub fn new(register: &AspEvent, at: Timestamp) -> Self {
        Self { snapshot: fresh(register), last_recorded: at, marks: BTreeMap::new(), seen: VecDeque::new() }
    }

    /// Whether silence from it would be news.
    pub fn is_watched(&self) -> bool {
        self.snapshot.monitored && !self.is_given_up()
    }

    pub fn is_given_up(&self) -> bool {
        matches!(self.snapshot.lifecycle.as_str(), "unreachable" | "crashed")
    }

    pub fn has_seen(&self, event: &AspEvent) -> bool {
        self.seen.contains(&event.event_id) || self.snapshot.run.as_str() == event.event_id
    }

    pub fn note_seen(&mut self, event: &AspEvent) {
        self.seen.drain(..(self.seen.len() + 1).saturating_sub(SEEN));
        self.seen.push_back(event.event_id.clone());
    }

    pub fn apply(&mut self, reporter: &Name, event: &AspEvent, at: Timestamp) {
        let (source, state) = (event.source.unwrap_or_default(), &mut self.snapshot);
        let field = |name| event.text(name).unwrap_or_default();
        let to = field("to").to_owned();
        match (event.event_type, event.dimension()) {
            // Governance outlives a run, or an agent could clear its own quarantine by registering again.
            (EventType::Register, _) => {
                *state = Snapshot {
                    governance: state.governance.clone(),
                    governance_set_by: state.governance_set_by,
                    ..fresh(event)
                };
                self.marks.retain(|sender, _| sender.split(' ').next() != Some(reporter.as_str()));
            }
            (EventType::Deregister, _) => {
                state.monitored = false;
                set_lifecycle(state, "offline", event);
            }
            (EventType::Heartbeat, _) => {
                event.text("lifecycle").into_iter().for_each(|lifecycle| set_lifecycle(state, lifecycle, event));
                event.text("health").into_iter().for_each(|health| set_health(state, health));
            }
            (EventType::FloorChange, _) => {
                let id = field("conversationId");
                let role = event.text("role").map(str::to_owned).or_else(|| state.conversations.get(id)?.role.clone());
                track(&mut state.conversations, id, Floor { state: to, role }, |floor| floor.state == "left");
            }
            (_, Some(Dimension::Lifecycle)) => set_lifecycle(state, &to, event),
            (_, Some(Dimension::Health)) if source == Source::Own => set_health(state, &to),
            (_, Some(Dimension::Health)) => {
                state.peer_health = Some(PeerHealth { state: to, reason: event.reason.clone(), ts: at })
            }
            (_, Some(Dimension::Task)) => track(&mut state.tasks, field("taskId"), to, |task| is_terminal(task)),
            (_, Some(Dimension::Governance)) => (state.governance, state.governance_set_by) = (to, source),
            (EventType::StateChange, None) => unreachable!("the schema requires a dimension"),
        }
        self.marks.insert(sender(reporter, event), event.seq);
        if source == Source::Own {
            self.last_recorded = at;
        }
    }
}

fn set_lifecycle(state: &mut Snapshot, lifecycle: &str, event: &AspEvent) {
    (state.lifecycle, state.lifecycle_reason, state.stale) =
        (lifecycle.to_owned(), event.reason.clone(), lifecycle == "unreachable");
}

fn set_health(state: &mut Snapshot, health: &str) {
    (state.health, state.health_self_reported) = (health.to_owned(), health.to_owned());
}
