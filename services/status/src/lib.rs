//! Agent Status Protocol state, and the liveness that follows from it.
//!
//! Only transitions are recorded. A heartbeat that changes nothing restarts a timer and updates the leader's memory,
//! so a fleet can heartbeat all day without growing the ledger.
//!
//! An agent whose ASP id is its name has runs, and news of them frees or revokes its leases and claims.

mod agent;
mod authority;
mod ingest;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Bound, time::Duration};

use crewbus_protocol::{
    Code, Refusal, ServiceName, Timestamp,
    status::{Event, Request, Snapshot, SnapshotReply, Snapshots},
};
use crewbus_replica::{Cause, Context, Effects, Outcome, Reply, Service, When, page};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::agent::Agent;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    agents: BTreeMap<String, Agent>,
    /// The `seq` of the server's own last event.
    server_seq: u64,
}

/// What heartbeats have said since this leader took over.
#[derive(Default)]
pub struct Pulse {
    heard: Duration,
    /// The highest `seq` of each sender's unrecorded events.
    marks: BTreeMap<String, u64>,
    metrics: Map<String, Value>,
    activity: Option<String>,
    progress_seq: Option<u64>,
}

type Cx<'a, 'b> = &'a mut Context<'b, Status>;

fn not_registered(agent_id: &str) -> Refusal {
    Code::UnknownAgent
        .because(format!("{agent_id:?} is not registered with ASP; it must send a `register` event first"))
}

impl Status {
    fn snapshot(&self, agent: &Agent, cx: &Cx) -> Snapshot {
        let mut snapshot = agent.snapshot.clone();
        let mut age = (cx.now.wall - agent.last_recorded).to_std().unwrap_or_default();
        if let Some(pulse) = cx.memory.get(&snapshot.agent_id) {
            (snapshot.metrics, snapshot.activity) = (pulse.metrics.clone(), pulse.activity.clone());
            (snapshot.progress_seq, age) = (pulse.progress_seq, cx.now.steady - pulse.heard);
        }
        Snapshot { last_event_age_sec: (age.as_secs_f64() * 10.0).round() / 10.0, ..snapshot }
    }
}

impl Service for Status {
    const NAME: ServiceName = ServiceName::Status;

    type Request = Request;
    type Event = Event;
    /// The silence of the agent with this id.
    type Timer = String;
    type Memory = BTreeMap<String, Pulse>;

    fn decide(&self, request: &Request, cx: Cx) -> Result<Outcome<Self>, Refusal> {
        match request {
            Request::AspEvent(event) => Reply::of(&self.ingest(event, cx)?).into(),
            Request::Show(show) => {
                let agent = self.agents.get(&show.agent_id).ok_or_else(|| not_registered(&show.agent_id))?;
                Reply::of(&SnapshotReply { agent: self.snapshot(agent, &cx) }).into()
            }
            Request::List(list) => {
                let after = (Bound::Excluded(list.cursor.clone().unwrap_or_default()), Bound::Unbounded);
                let (agents, cursor) =
                    page(self.agents.range(after).map(|(id, agent)| (id, self.snapshot(agent, &cx))));
                Reply::of(&Snapshots { agents, cursor }).into()
            }
        }
    }

    fn react(&self, cause: Cause<String>, cx: Cx) {
        if let Cause::Timer(agent_id) = cause {
            self.judge_silence(&agent_id, cx);
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, _: &mut Effects<String>) {
        let (Event::StatusChanged { reporter, event: report } | Event::StatusOutOfOrder { reporter, event: report }) =
            event;
        if reporter.is_service() {
            self.server_seq = self.server_seq.max(report.seq);
        }
        let agent = self.agents.entry(report.agent_id.clone()).or_insert_with(|| Agent::new(report, at));
        agent.note_seen(report);
        if matches!(event, Event::StatusChanged { .. }) {
            agent.apply(reporter, report, at);
        }
    }

    fn timers(&self) -> Vec<(String, When)> {
        let present = self.agents.iter().filter(|(_, agent)| agent.is_watched());
        present.map(|(id, agent)| (id.clone(), agent::patience(agent.snapshot.heartbeat_interval_sec))).collect()
    }
}
