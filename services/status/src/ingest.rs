//! ASP's order of ingest: authority, duplicates, registration, `seq`, and then the change itself.

use crewbus_protocol::{
    Code, Name, Refusal, RunId, ServiceName,
    asp::{AspEvent, Dimension, EventType, Source},
    between::{Change, Offer},
    status::{Accepted, Event, Snapshot},
    subject::Outbound,
};
use serde_json::json;

use crate::{
    Cx, Pulse, Status,
    agent::{Agent, is_terminal, patience, sender},
    authority::{authorize, lifecycle, outranks, state},
    not_registered,
};

const MAX_AGENTS: usize = 200_000;
const MAX_CAPABILITIES: usize = 100;
const UNAVAILABLE: [&str; 7] =
    ["at-capacity", "paused", "draining", "stopping", "rate-limited", "quota-exhausted", "overloaded"];
const APPLIED: Accepted = Accepted { accepted: 1, applied: true };
const IGNORED: Accepted = Accepted { accepted: 1, applied: false };

fn record(event: &AspEvent, cx: Cx) {
    cx.record_for(&event.agent_id, Event::StatusChanged { reporter: cx.me().clone(), event: event.clone() });
}

fn stream(event: &AspEvent, cx: Cx) {
    cx.publish(Outbound::Status(event.agent_id.clone()), event);
}

/// Tells the other services, if this ASP id is an agent's name.
fn announce(agent_id: &str, change: Change, cx: Cx) {
    if let Some(name) = agent_id.parse::<Name>().ok().filter(|name| cx.crew.knows(name)) {
        cx.announce(&name, change);
    }
}

/// Tells the other services what work the agent will take, if that is news.
fn offer(agent_id: &str, change: impl FnOnce(&Offer) -> Offer, cx: Cx) {
    let Some(before) = agent_id.parse().ok().and_then(|name| cx.crew.offer(&name)) else { return };
    let after = change(before);
    if after != *before {
        announce(agent_id, Change::Offers(after), cx);
    }
}

/// The state, after this event, in which the agent wants no more work.
fn unavailable(event: &AspEvent, before: &Snapshot) -> Option<String> {
    let is_own = event.source.unwrap_or_default() == Source::Own;
    let health = state(event, Dimension::Health).filter(|_| is_own).unwrap_or(&before.health);
    let states = [lifecycle(event).unwrap_or(&before.lifecycle), health];
    let refusing = states.into_iter().find(|state| UNAVAILABLE.contains(state));
    refusing.filter(|_| event.event_type != EventType::Deregister).map(str::to_owned)
}

impl Status {
    pub(crate) fn ingest(&self, event: &AspEvent, cx: Cx) -> Result<Accepted, Refusal> {
        authorize(event, &cx)?;
        let (id, agent) = (&event.agent_id, self.agents.get(&event.agent_id));
        if agent.is_some_and(|agent| agent.has_seen(event)) {
            return Ok(IGNORED);
        }
        if event.event_type == EventType::Register {
            return self.register(event, cx);
        }
        let agent = agent.ok_or_else(|| not_registered(id))?;
        if let Some(run) = cx.caller.run.clone().filter(|run| id == cx.me().as_str() && *run != agent.snapshot.run) {
            // An earlier run may still say goodbye, which frees its own rights and touches nothing of the newer one's.
            if event.event_type != EventType::Deregister {
                return Err(Code::StaleFence.because(format!(
                    "another process has started as {id}; stop this one, or give it a name of its own"
                )));
            }
            announce(id, Change::RunEnded(run), cx);
            return Ok(IGNORED);
        }
        if !agent.snapshot.monitored && event.dimension() != Some(Dimension::Governance) {
            return Err(not_registered(id));
        }
        let sender = sender(cx.me(), event);
        if agent.marks.get(&sender).max(cx.memory.get(id).and_then(|pulse| pulse.marks.get(&sender)))
            >= Some(&event.seq)
        {
            if event.event_type != EventType::Heartbeat {
                cx.record_for(id, Event::StatusOutOfOrder { reporter: cx.me().clone(), event: event.clone() });
                let mut late = event.clone();
                late.fields.insert("outOfOrder".to_owned(), json!(true));
                stream(&late, cx);
            }
            return Ok(IGNORED);
        }
        check_transition(event, agent)?;
        self.change(event, agent, cx);
        Ok(APPLIED)
    }

    fn register(&self, event: &AspEvent, cx: Cx) -> Result<Accepted, Refusal> {
        let run: RunId = event.event_id.parse().map_err(|why| Refusal::invalid("eventId", why))?;
        if event.agent_id.contains(char::is_control) {
            return Err(Refusal::invalid("agentId", "it holds a control character"));
        }
        if self.agents.len() >= MAX_AGENTS && !self.agents.contains_key(&event.agent_id) {
            return Err(Code::TooLarge.because(format!("a workspace has at most {MAX_AGENTS} ASP ids; reuse one")));
        }
        record(event, cx);
        stream(event, cx);
        announce(&event.agent_id, Change::RunStarted(run), cx);
        let capabilities =
            event.texts("capabilities").iter().filter_map(|text| text.parse().ok()).take(MAX_CAPABILITIES).collect();
        offer(&event.agent_id, |_| Offer { capabilities, ..Offer::default() }, cx);
        cx.memory.insert(event.agent_id.clone(), Pulse { heard: cx.now.steady, ..Pulse::default() });
        cx.effects().arm(
            event.agent_id.clone(),
            patience(event.integer("heartbeatIntervalSec").expect("required by the schema")),
        );
        Ok(APPLIED)
    }

    fn change(&self, event: &AspEvent, agent: &Agent, cx: Cx) {
        let (id, before) = (&event.agent_id, &agent.snapshot);
        let ends_run = event.event_type == EventType::Deregister || lifecycle(event) == Some("crashed");
        let is_alive = event.source.unwrap_or_default() == Source::Own && before.monitored && !ends_run;
        if is_alive && agent.is_given_up() {
            self.infer(agent, lifecycle(event).unwrap_or("online"), "event-received".to_owned(), cx);
            let revival = if before.stale { Change::RunFound } else { Change::RunStarted };
            announce(id, revival(before.run.clone()), cx);
        }
        let differs = |dimension, current: &str| state(event, dimension).is_some_and(|state| state != current);
        if event.event_type != EventType::Heartbeat
            || differs(Dimension::Lifecycle, &before.lifecycle)
            || differs(Dimension::Health, &before.health)
        {
            record(event, cx);
        }
        stream(event, cx);
        if let Some(governance) = state(event, Dimension::Governance) {
            announce(id, Change::Governance(governance.to_owned()), cx);
        }
        let capacity = event.fields.get("metrics").and_then(|metrics| metrics["maxConcurrentTasks"].as_u64());
        let unavailable = unavailable(event, before);
        offer(id, |offer| Offer { unavailable, capacity: capacity.or(offer.capacity), ..offer.clone() }, cx);
        if ends_run {
            announce(id, Change::RunEnded(before.run.clone()), cx);
            cx.effects().disarm(id.clone());
        }
        if is_alive {
            cx.effects().arm(id.clone(), patience(before.heartbeat_interval_sec));
            let (sender, now) = (sender(cx.me(), event), cx.now.steady);
            let pulse = cx.memory.entry(id.clone()).or_default();
            pulse.heard = now;
            if event.event_type == EventType::Heartbeat {
                pulse.marks.insert(sender, event.seq);
                pulse.activity = event.text("activity").map(str::to_owned);
                pulse.progress_seq = event.integer("progressSeq").or(pulse.progress_seq);
                event
                    .fields
                    .get("metrics")
                    .and_then(|metrics| metrics.as_object())
                    .inspect(|metrics| pulse.metrics.clone_from(metrics));
            }
        }
    }

    pub(crate) fn judge_silence(&self, agent_id: &str, cx: Cx) {
        if let Some(agent) = self.agents.get(agent_id).filter(|agent| agent.is_watched()) {
            let seconds = agent.snapshot.heartbeat_interval_sec * 5 / 2;
            self.infer(agent, "unreachable", format!("no-heartbeat-{seconds}s"), cx);
            announce(agent_id, Change::RunLost(agent.snapshot.run.clone()), cx);
        }
    }

    /// Records and streams a change of lifecycle as the server's own event.
    fn infer(&self, agent: &Agent, to: &str, reason: String, cx: Cx) {
        let (id, seq) = (&agent.snapshot.agent_id, self.server_seq + 1);
        let fields = json!({ "dimension": "lifecycle", "from": agent.snapshot.lifecycle, "to": to });
        let event = AspEvent::new(EventType::StateChange, id, format!("bus-status-{seq}"), seq, cx.now.wall, fields);
        let event = AspEvent { source: Some(Source::Server), reason: Some(reason), ..event };
        stream(&event, cx);
        cx.record_for(id, Event::StatusChanged { reporter: ServiceName::Status.speaker(), event });
    }
}

/// `from` is never compared: real clients guess it.
fn check_transition(event: &AspEvent, agent: &Agent) -> Result<(), Refusal> {
    let task = event.text("taskId").and_then(|id| agent.snapshot.tasks.get_key_value(id));
    match (event.dimension(), task) {
        (Some(Dimension::Governance), _) => outranks(event, &agent.snapshot),
        (Some(Dimension::Task), Some((id, state))) if is_terminal(state) => Err(Code::TaskFinished
            .because(format!("task {id:?} is {state} and cannot leave that state; report a retry under a new taskId"))),
        _ => Ok(()),
    }
}
