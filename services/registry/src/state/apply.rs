//! How each event changes the state.

use chrono::TimeDelta;
use crewbus_protocol::{
    Name, Timestamp,
    liveness::{Calibration, Liveness, Transition, Trigger},
    registry::Event,
};
use crewbus_replica::{Deadline, Effects};

use super::{IMMEDIATELY, REVIEW_INTERVAL, RegisteredAgent, Registry, Timer, ToolUpdate, revision_key};

/// How long an agent's daily counts are kept. It covers the longest recovery that the thresholds allow.
const CALIBRATION_RETENTION: TimeDelta = TimeDelta::days(366);

impl Registry {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Timer>) {
        match event {
            Event::AgentAdded { name, capabilities, is_session } => {
                let agent = RegisteredAgent {
                    capabilities: capabilities.clone(),
                    is_session: *is_session,
                    ..RegisteredAgent::new(name.clone(), at)
                };
                self.agents.insert(name.case_folded(), agent);
                effects.start_timer_unless_running(Timer::ReviewAll, Deadline::At(at + REVIEW_INTERVAL));
            }
            Event::AgentUpdated { name, capabilities } => self.agent_mut(name).capabilities.clone_from(capabilities),
            Event::AgentAssigned { name, agent_task } => self.agent_mut(name).role.clone_from(agent_task),
            Event::AgentPaused { name, reason } => {
                let agent = self.agent_mut(name);
                agent.paused = true;
                agent.pause_reason = reason.clone();
            }
            Event::AgentResumed { name, .. } => {
                let agent = self.agent_mut(name);
                agent.paused = false;
                agent.pause_reason = None;
            }
            Event::AgentToolsPassed { name } => {
                let agent = self.agent_mut(name);
                agent.staged_tools.clear();
                agent.staged_removals.clear();
            }
            Event::AgentToolsRevoked { name, .. } => self.agent_mut(name).staged_removals.clear(),
            Event::AgentToolVersionsHeld { name, as_of } => self.agent_mut(name).tool_versions_as_of = *as_of,
            Event::AgentEvaluated { name, passed, started_at } => {
                let agent = self.agent_mut(name);
                let is_recent = agent.last_transition.as_ref().is_none_or(|last| last.timestamp <= *started_at);
                if is_recent {
                    agent.has_passed_evals_in_this_state = *passed;
                }
            }
            Event::ToolUpdateNoted { tool, published_at } => {
                let update = ToolUpdate { tool: tool.clone(), published_at: *published_at };
                self.tool_updates.insert(tool.id().to_owned(), update);
            }
            Event::AgentDefined { name, revision, next_run_at, staged_tools, staged_removals } => {
                let agent = self.agent_mut(name);
                // Inactivity before its first definition does not count against it.
                if agent.revision.is_none() {
                    agent.seen_at = at;
                }
                agent.revision = Some(revision.clone());
                agent.staged_tools.clone_from(staged_tools);
                agent.staged_removals.clone_from(staged_removals);
                agent.has_passed_evals_in_this_state = false;

                effects.archive(revision_key(name, revision.revision), revision);
                self.set_next_run(name, *next_run_at, effects);
                effects.start_timer(Timer::Review(name.clone()), IMMEDIATELY);
            }
            Event::AgentScheduled { name, next_run_at, .. } | Event::ScheduledRunSkipped { name, next_run_at } => {
                self.set_next_run(name, *next_run_at, effects);
            }
            Event::AgentLiveness { name, transition } => {
                self.agent_mut(name).apply_transition(transition, at);
                if transition.to_state == Liveness::Retired {
                    self.set_next_run(name, None, effects);
                }
                effects.start_timer(Timer::Review(name.clone()), IMMEDIATELY);
            }
            Event::AgentCalibrated { name, added } => {
                self.agent_mut(name).apply_calibration(added, at);
                effects.start_timer(Timer::Review(name.clone()), IMMEDIATELY);
            }
            Event::AgentSeen { name } => self.agent_mut(name).seen_at = at,
            // The thresholds themselves are kept in the replica's `Crew`.
            Event::ThresholdsSet { .. } => effects.start_timer(Timer::ReviewAll, IMMEDIATELY),
            Event::SkillPublished { skill } => {
                self.skills.insert(skill.slug.clone(), skill.clone());
            }
        }
    }

    fn agent_mut(&mut self, name: &Name) -> &mut RegisteredAgent {
        self.agents.get_mut(&name.case_folded()).expect("events name registered agents")
    }

    fn set_next_run(&mut self, name: &Name, next_run_at: Option<Timestamp>, effects: &mut Effects<Timer>) {
        self.agent_mut(name).next_run_at = next_run_at;
        let timer = Timer::ScheduledRun(name.clone());
        match next_run_at {
            Some(time) => effects.start_timer(timer, Deadline::At(time)),
            None => effects.cancel_timer(timer),
        }
    }
}

impl RegisteredAgent {
    fn new(name: Name, added_at: Timestamp) -> Self {
        Self {
            name,
            added_at,
            is_session: false,
            capabilities: Vec::new(),
            role: None,
            paused: false,
            pause_reason: None,
            revision: None,
            next_run_at: None,
            staged_tools: Vec::new(),
            staged_removals: Vec::new(),
            tool_versions_as_of: None,
            has_passed_evals_in_this_state: false,
            last_transition: None,
            calibration: Calibration::default(),
            seen_at: added_at,
        }
    }

    fn apply_transition(&mut self, transition: &Transition, at: Timestamp) {
        self.last_transition = Some(Box::new(Transition { evidence: None, ..transition.clone() }));
        self.has_passed_evals_in_this_state = false;
        // The evidence that disabled it would otherwise count against it again at once.
        if transition.trigger == Trigger::ReEnabled {
            self.calibration.days.clear();
            self.seen_at = at;
        }
    }

    fn apply_calibration(&mut self, added: &Calibration, at: Timestamp) {
        let calibration = &mut self.calibration;
        calibration.last_decision_at = calibration.last_decision_at.max(added.last_decision_at);
        for (day, counts_by_kind) in &added.days {
            for (kind, counts) in counts_by_kind {
                calibration.add_counts(*day, kind, counts);
            }
        }

        let oldest_kept_day = (at - CALIBRATION_RETENTION).date_naive();
        calibration.days = calibration.days.split_off(&oldest_kept_day);
    }
}
