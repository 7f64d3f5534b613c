//! Shows and lists agents' snapshots.

use std::{ops::Bound, time::Duration};

use crewbus_protocol::{
    Refusal,
    status::{List, Snapshot, SnapshotReply, Snapshots},
};
use crewbus_replica::{Context, Outcome, Reply, paginate};

use crate::{agent::Agent, guardrail, state::Status, telemetry};

impl Status {
    /// If the agent's quarantine is not enforced yet, a caller that can wait is answered when it is.
    pub(crate) fn show(&self, agent_id: &str, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let agent = self.agent(agent_id)?;
        let reply = || Reply::success(&SnapshotReply { agent: current_snapshot(agent, cx) });
        if agent.awaits_enforcement() { cx.wait_or_reply(agent_id, reply) } else { reply().into() }
    }

    pub(crate) fn list(&self, request: &List, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let after = Bound::Excluded(request.cursor.clone().unwrap_or_default());
        let agents = self.agents.range((after, Bound::Unbounded));
        let page = paginate(agents.map(|(agent_id, agent)| (agent_id, current_snapshot(agent, cx))));
        Reply::success(&Snapshots { agents: page.items, cursor: page.cursor, position: self.position }).into()
    }
}

/// Replies with the snapshot as the current decision leaves it. It lacks what only heartbeats have reported.
pub fn recorded_snapshot_reply(agent_id: &str) -> Reply<Status> {
    let agent_id = agent_id.to_owned();
    Reply::from_state(move |status: &Status, _| Ok(SnapshotReply { agent: status.agent(&agent_id)?.snapshot.clone() }))
}

/// The recorded snapshot, together with what heartbeats and telemetry have reported.
fn current_snapshot(agent: &Agent, cx: &Context<Status>) -> Snapshot {
    let mut snapshot = agent.snapshot.clone();
    let mut last_event_age = (cx.now.wall - agent.last_recorded_at).to_std().unwrap_or_default();

    if let Some(live) = cx.memory.live.get(agent.id()) {
        snapshot.metrics = live.metrics.clone();
        snapshot.activity = live.activity.clone();
        snapshot.progress_seq = live.progress_seq.or(snapshot.progress_seq);
        last_event_age = cx.now.monotonic - live.last_event_at;
    }
    telemetry::add_to_snapshot(agent, &mut snapshot);

    snapshot.last_event_age_sec = seconds_to_one_decimal(last_event_age);
    snapshot.guardrail_gap = guardrail::has_gap(agent, cx.crew);
    snapshot
}

fn seconds_to_one_decimal(duration: Duration) -> f64 {
    (duration.as_secs_f64() * 10.0).round() / 10.0
}
