//! Reviewing an agent's liveness, which happens at intervals and whenever there is new evidence about it.

use chrono::TimeDelta;
use crewbus_protocol::{Name, liveness::Calibration, registry::Event};
use crewbus_replica::{Context, Deadline};

use super::{transition::change_liveness, triggers::due_transition};
use crate::{
    evidence::{gather_evidence, is_expected_to_be_active},
    gate::update_version_hold,
    state::{REVIEW_INTERVAL, RegisteredAgent, Registry, Timer},
};

/// An agent is recorded as seen at most this often, so that those events do not fill the ledger.
const MIN_SEEN_INTERVAL: TimeDelta = TimeDelta::hours(12);

/// Changes the agent's liveness if its evidence calls for that.
pub(crate) fn review(agent: &RegisteredAgent, cx: &mut Context<Registry>) {
    if !agent.liveness().may_work() {
        return;
    }

    // Inactivity does not count while an agent is barred from work. Nor does it while an agent with no definition is
    // running, whether or not that has any work.
    let runs_without_definition = agent.revision.is_none() && cx.crew.is_running(&agent.name);
    let is_excused = cx.crew.is_barred_from_new_work(&agent.name) || runs_without_definition;
    if is_excused && is_due_to_be_seen(agent, cx) {
        // The evidence is out of date until this event is applied, so the rest is left to the next review.
        record_seen(agent, cx);
        return;
    }

    let evidence = gather_evidence(agent, cx.crew, cx.now.wall);
    if let Some(due) = due_transition(agent.liveness(), &evidence, cx.now.wall) {
        change_liveness(agent, due.trigger, due.reason, Some(evidence), cx)
            .expect("a transition that is due is possible, and needs no person");
    }
}

fn is_due_to_be_seen(agent: &RegisteredAgent, cx: &Context<Registry>) -> bool {
    is_expected_to_be_active(agent, cx.crew) && cx.now.wall - agent.seen_at > MIN_SEEN_INTERVAL
}

/// Makes the agent's inactivity count from now.
fn record_seen(agent: &RegisteredAgent, cx: &mut Context<Registry>) {
    cx.record_private(&agent.name, Vec::new(), Event::AgentSeen { name: agent.name.clone() });
}

impl Registry {
    pub(crate) fn review_all(&self, cx: &mut Context<Self>) {
        for agent in self.agents.values() {
            review(agent, cx);
            // An earlier release stored definitions that have evals, and held no versions of tools for them.
            if let Some(definition) = agent.definition() {
                update_version_hold(definition, agent.tool_versions_as_of, cx);
            }
        }
        let next_review = Deadline::At(cx.now.wall + REVIEW_INTERVAL);
        cx.effects().start_timer(Timer::ReviewAll, next_review);
    }

    /// For an agent with no definition, the start or the end of a run counts as activity.
    pub(crate) fn count_run_as_activity(&self, name: &Name, cx: &mut Context<Self>) {
        if let Some(agent) = self.get(name)
            && agent.revision.is_none()
            && is_due_to_be_seen(agent, cx)
        {
            record_seen(agent, cx);
        }
    }

    /// Records an agent's new decisions and marks. It ignores a name that is not registered, such as the Chief's.
    pub(crate) fn add_calibration(&self, name: &Name, added: Calibration, cx: &mut Context<Self>) {
        if self.get(name).is_some() {
            cx.record_private(name, Vec::new(), Event::AgentCalibrated { name: name.clone(), added });
        }
    }
}
