//! Agent Status Protocol state, and what the server derives from it.
//!
//! Only transitions are recorded. A heartbeat that changes nothing restarts a timer and updates the leader's memory,
//! so a fleet can heartbeat all day without growing the ledger.
//!
//! An agent whose ASP id is its name has runs, and news of them frees or revokes its leases and claims.

mod agent;
mod authority;
mod deriving;
mod governing;
mod history;
mod ingest;
mod metering;
mod telemetry;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    time::Duration,
};

use crewbus_protocol::{
    Code, Name, Refusal, ServiceName, Timestamp,
    asp::{AspEvent, EventType, Source},
    service_message::ServiceMessage,
    status::{Event, Request, Snapshot, SnapshotReply, Snapshots},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, RateLimiter, Reply, Service, paginate};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::agent::Agent;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    agents: BTreeMap<String, Agent>,
    /// That of the newest recorded ASP event.
    position: u64,
    /// The agents that each credential has reported on in another role than `self`.
    reported_on: BTreeMap<Name, BTreeSet<String>>,
}

/// Each has the id of its agent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Silence(String),
    Stall(String),
    Forget(String),
    Meter(String),
    /// And of the task.
    Deadline(String, String),
}

/// What heartbeats have said since this leader took over.
#[derive(Default)]
struct Pulse {
    heard: Duration,
    /// The highest `seq` of each sender's unrecorded events.
    marks: BTreeMap<String, u64>,
    metrics: Map<String, Value>,
    activity: Option<String>,
    progress_seq: Option<u64>,
    /// Its latest running totals, and whether the usage service has them.
    used: crewbus_protocol::usage::TokenUsage,
    is_told: bool,
}

#[derive(Default)]
pub struct Memory {
    pulses: BTreeMap<String, Pulse>,
    /// Each credential has its own rate about each agent, so that an agent cannot crowd out its guardrail.
    rates: BTreeMap<String, RateLimiter>,
}

type Cx<'a, 'b> = &'a mut Context<'b, Status>;
type Decided = Result<Outcome<Status>, Refusal>;

fn not_registered(agent_id: &str) -> Refusal {
    Code::UnknownAgent
        .because(format!("{agent_id:?} is not registered with ASP; it must send a `register` event first"))
}

impl Status {
    fn agent(&self, agent_id: &str) -> Result<&Agent, Refusal> {
        self.agents.get(agent_id).ok_or_else(|| not_registered(agent_id))
    }

    fn snapshot(&self, agent: &Agent, cx: &Cx) -> Snapshot {
        let mut snapshot = agent.snapshot.clone();
        let mut age = (cx.now.wall - agent.last_recorded).to_std().unwrap_or_default();
        if let Some(pulse) = cx.memory.pulses.get(&snapshot.agent_id) {
            (snapshot.metrics, snapshot.activity) = (pulse.metrics.clone(), pulse.activity.clone());
            (snapshot.progress_seq, age) =
                (pulse.progress_seq.or(snapshot.progress_seq), cx.now.monotonic - pulse.heard);
        }
        telemetry::show(agent, &mut snapshot);
        let has_lapsed = agent.is_given_up() || agent.is_stalled();
        let guardrail_gap = has_lapsed && deriving::is_guardrail(agent, cx);
        Snapshot { last_event_age_sec: (age.as_secs_f64() * 10.0).round() / 10.0, guardrail_gap, ..snapshot }
    }

    /// A guardrail that restarts counts from the beginning again, in what it says of others too.
    fn note_reporter(&mut self, reporter: &Name, event: &AspEvent) {
        if event.event_type == EventType::Register {
            for id in self.reported_on.remove(reporter).unwrap_or_default() {
                let marks = &mut self.agents.get_mut(&id).expect("a forgotten agent leaves this too").marks;
                marks.retain(|sender, _| {
                    sender
                        .split_once(' ')
                        .is_none_or(|(name, source)| name != reporter.as_str() || source == Source::Own.as_str())
                });
            }
        } else if event.source.unwrap_or_default() != Source::Own && !history::is_ours(event) {
            self.reported_on.entry(reporter.clone()).or_default().insert(event.agent_id.clone());
        }
    }

    fn show(&self, agent_id: &str, cx: Cx) -> Decided {
        let agent = self.agent(agent_id)?;
        let reply = || Reply::success(&SnapshotReply { agent: self.snapshot(agent, &cx) });
        if agent.awaits_enforcement() { cx.wait_or_reply(agent_id, reply) } else { reply().into() }
    }
}

/// The snapshot as the decision leaves it, without what heartbeats have added.
fn recorded_snapshot(agent_id: &str) -> Decided {
    let agent_id = agent_id.to_owned();
    Reply::from_state(move |this: &Status, _| Ok(SnapshotReply { agent: this.agent(&agent_id)?.snapshot.clone() }))
        .into()
}

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> crewbus_replica::StatefulService {
    crewbus_replica::StatefulService::of::<Status>()
}

impl Service for Status {
    const NAME: ServiceName = ServiceName::Status;
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = Memory;

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        match request {
            Request::AspEvent(event) => Reply::success(&self.ingest(&ingest::without_secrets(event), cx)?).into(),
            Request::Show(show) => self.show(&show.agent_id, cx),
            Request::List(list) => {
                let after = (Bound::Excluded(list.cursor.clone().unwrap_or_default()), Bound::Unbounded);
                let crewbus_replica::Page { items: agents, cursor } =
                    paginate(self.agents.range(after).map(|(id, agent)| (id, self.snapshot(agent, &cx))));
                Reply::success(&Snapshots { agents, cursor, position: self.position }).into()
            }
            Request::History(history) => self.history(history.after, cx),
            Request::SetGovernance(govern) => self.govern(govern, cx),
            Request::Observe(observe) => self.observe(observe, cx),
            Request::ReportProbe(probed) => self.probed(probed, cx),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(Timer::Silence(id)) => self.judge_silence(&id, cx),
            Cause::Timer(Timer::Forget(id)) => self.forget(&id, cx),
            Cause::Timer(Timer::Meter(id)) => {
                self.agents.get(&id).into_iter().for_each(|agent| metering::tell(agent, cx))
            }
            Cause::Timer(Timer::Stall(id)) => self.judge_stall(&id, cx),
            Cause::Timer(Timer::Deadline(id, task)) => self.judge_deadline(&id, &task, cx),
            Cause::Message(ServiceMessage::HealthObserved { name, state }) => self.note_health(&name, &state, cx),
            Cause::Message(ServiceMessage::QuarantineEnforced { name, serial, by }) => {
                self.confirm(name, serial, by, cx)
            }
            Cause::Message(ServiceMessage::AttemptStateChanged { holder, task_id, fence, state, reason }) => {
                self.follow_attempt(&holder, &task_id, fence, &state, reason, cx);
            }
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        match event {
            Event::StatusChanged { reporter, event: report } | Event::StatusOutOfOrder { reporter, event: report } => {
                let is_late = matches!(event, Event::StatusOutOfOrder { .. });
                self.position += 1;
                effects.archive(history::key(self.position), &history::as_streamed(report, is_late));
                let agent =
                    self.agents.entry(report.agent_id.clone()).or_insert_with(|| Agent::new(reporter, report, at));
                agent.note_seen(report);
                if !is_late {
                    agent.apply(reporter, report, at, effects);
                    self.note_reporter(reporter, report);
                }
            }
            Event::QuarantineConfirmed { agent, by } => {
                self.agents.get_mut(agent.as_str()).expect("only a known agent is quarantined").confirm(*by);
                effects.wake_waiters(agent.to_string());
            }
            Event::TelemetryCounted { agent, signal, added, counted } => {
                let own =
                    self.agents.get_mut(agent).expect("it was registered first").telemetry.entry(*signal).or_default();
                *own = own.combine(*added, u64::saturating_add);
                counted.iter().for_each(|(key, amount)| effects.archive(telemetry::key(agent, key), amount));
            }
            Event::AgentForgotten { agent } => {
                self.agents.remove(agent);
                self.reported_on.values_mut().for_each(|ids| _ = ids.remove(agent));
            }
            Event::GuardrailGap { .. } => {}
        }
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        self.agents.values().flat_map(Agent::timers).collect()
    }
}
