//! The agents, how each event changes them, and how they are shown.

use std::{collections::BTreeMap, ops::Bound};

use chrono::TimeDelta;
use crewbus_protocol::{
    Label, Name, Refusal, Role, Timestamp,
    definition::{Definition, Format},
    liveness::{Autonomy, Calibration, Liveness, Transition, Trigger},
    registry::{Agent, AgentReply, Agents, Event, List, Revision, Skill},
    role::AgentTask,
};
use crewbus_replica::{Crew, Deadline, Effects, Reply, paginate};
use serde::{Deserialize, Serialize};

use crate::{Cx, Decided, Timer, living::SWEEP, naming::reserved};

pub(crate) const AT_ONCE: Deadline = Deadline::At(Timestamp::UNIX_EPOCH);
/// As long as the longest recovery that the thresholds allow.
const DAYS_KEPT: TimeDelta = TimeDelta::days(366);

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registry {
    /// By folded name. Retired ones stay, so that their names do.
    pub(crate) agents: BTreeMap<String, Entry>,
    pub(crate) skills: BTreeMap<Label, Skill>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: Name,
    pub added_at: Timestamp,
    /// It was enrolled for sessions that a person starts.
    pub is_session: bool,
    pub capabilities: Vec<String>,
    pub agent_task: Option<AgentTask>,
    pub paused: bool,
    pub reason: Option<String>,
    /// Earlier ones are in the index.
    pub revision: Option<Box<Revision>>,
    pub next_beat: Option<Timestamp>,
    pub staged_tools: Vec<crewbus_protocol::tools::ToolRef>,
    /// Its latest, without the evidence.
    pub transition: Option<Box<Transition>>,
    pub calibration: Calibration,
    /// Its silence counts from here, if it has made no decision since.
    pub seen_at: Timestamp,
}

/// A judge, an observer or an adapter makes none of the decisions that are recorded.
fn works(name: &Name, crew: &Crew) -> bool {
    crew.has_role(name, Role::Agent) || !crew.has_any_role(name)
}

/// What the other services say of an agent.
pub(crate) struct Hearsay {
    governance: String,
    over_budget: Option<String>,
    works: bool,
}

impl Hearsay {
    pub fn of(name: &Name, crew: &Crew) -> Self {
        Self {
            governance: crew.governance(name).to_owned(),
            over_budget: crew.exceeded_budget(name).cloned(),
            works: works(name, crew),
        }
    }
}

pub(crate) fn revision_key(name: &Name, revision: u32) -> String {
    format!("{} {revision}", name.case_folded())
}

/// The agent as the decision leaves it.
pub(crate) fn reply(name: &Name, cx: &Cx) -> Decided {
    let (key, hearsay) = (name.case_folded(), Hearsay::of(name, cx.crew));
    Reply::from_state(move |this: &Registry, _| Ok(AgentReply { agent: this.agents[&key].show(hearsay) })).into()
}

impl Entry {
    pub fn liveness(&self) -> Liveness {
        self.transition.as_ref().map_or(Liveness::Active, |last| last.to_state)
    }

    pub fn definition(&self) -> Option<&Definition> {
        self.revision.as_ref().map(|revision| &revision.definition)
    }

    /// As its definition grants it.
    pub fn grant(&self) -> Autonomy {
        self.definition().map(|definition| definition.autonomy).unwrap_or_default()
    }

    /// The definition that says what an agent with no file can do.
    pub fn generated(&self) -> Revision {
        let definition = Definition {
            capabilities: self.capabilities.iter().filter_map(|text| text.parse().ok()).collect(),
            interactive: self.is_session,
            ..Definition::standard(self.name.clone())
        };
        let (format, applied_by) = (Format::Generated, crewbus_protocol::ServiceName::Registry.sender_name());
        Revision { definition, format, definition_path: None, revision: 0, applied_by, applied_at: self.added_at }
    }

    pub fn show(&self, Hearsay { governance, over_budget, works }: Hearsay) -> Agent {
        let revision = self.revision.as_ref();
        let mut capabilities = self.capabilities.clone();
        capabilities.extend(self.definition().into_iter().flat_map(crate::defining::capabilities));
        capabilities.sort();
        capabilities.dedup();
        Agent {
            agent_id: self.name.clone(),
            capabilities,
            agent_task: self.agent_task.clone(),
            liveness: self.liveness(),
            governance,
            paused: self.paused,
            reason: self.reason.clone(),
            added_at: self.added_at,
            autonomy: self.grant().effective_in(self.liveness()),
            over_budget,
            definition_path: revision.and_then(|revision| revision.definition_path.clone()),
            format: revision.map_or(Format::Generated, |revision| revision.format),
            revision: revision.map_or(0, |revision| revision.revision),
            runtime: self.definition().and_then(|definition| definition.runtime.clone()),
            staged_tools: self.staged_tools.clone(),
            decides: revision.is_some() || works,
            last_decision_at: self.calibration.last_decision_at,
        }
    }

    /// Whether its silence would be a sign of anything. One with no file that runs and has never recorded a decision
    /// was never asked to, and would have no way to recover.
    pub fn is_watched(&self, crew: &Crew) -> bool {
        let is_expected = match self.definition() {
            Some(definition) => !definition.interactive,
            None => !self.is_session && (self.calibration.last_decision_at.is_some() || !crew.has_ever_run(&self.name)),
        };
        is_expected && works(&self.name, crew)
    }
}

impl Registry {
    pub(crate) fn find(&self, name: &Name, cx: &Cx) -> Result<&Entry, Refusal> {
        cx.crew.require_known(name)?;
        self.agents.get(&name.case_folded()).ok_or_else(|| reserved(name))
    }

    pub(crate) fn list(&self, List { cursor }: &List, cx: &Cx) -> Decided {
        let after = (Bound::Excluded(cursor.clone().unwrap_or_default()), Bound::Unbounded);
        let present = self.agents.range(after).filter(|(_, entry)| entry.liveness() != Liveness::Retired);
        let crewbus_replica::Page { items: agents, cursor } =
            paginate(present.map(|(key, entry)| (key, entry.show(Hearsay::of(&entry.name, cx.crew)))));
        Reply::success(&Agents { agents, cursor }).into()
    }

    fn entry(&mut self, name: &Name) -> &mut Entry {
        self.agents.get_mut(&name.case_folded()).expect("events name registered agents")
    }

    fn set_beat(&mut self, name: &Name, next: Option<Timestamp>, fx: &mut Effects<Timer>) {
        self.entry(name).next_beat = next;
        match next {
            Some(at) => fx.start_timer(Timer::Beat(name.clone()), Deadline::At(at)),
            None => fx.cancel_timer(Timer::Beat(name.clone())),
        }
    }

    pub(crate) fn record(&mut self, event: &Event, at: Timestamp, fx: &mut Effects<Timer>) {
        match event {
            Event::AgentAdded { name, capabilities, is_session } => {
                let (agent_task, paused, reason, revision, next_beat, transition, calibration) = Default::default();
                let entry = Entry {
                    name: name.clone(),
                    added_at: at,
                    is_session: *is_session,
                    capabilities: capabilities.clone(),
                    agent_task,
                    paused,
                    reason,
                    revision,
                    next_beat,
                    transition,
                    calibration,
                    seen_at: at,
                    staged_tools: Vec::new(),
                };
                self.agents.insert(name.case_folded(), entry);
                fx.start_timer_unless_running(Timer::Sweep, Deadline::At(at + SWEEP));
            }
            Event::AgentUpdated { name, capabilities } => self.entry(name).capabilities.clone_from(capabilities),
            Event::AgentAssigned { name, agent_task } => self.entry(name).agent_task.clone_from(agent_task),
            Event::AgentPaused { name, reason } => {
                (self.entry(name).paused, self.entry(name).reason) = (true, reason.clone())
            }
            Event::AgentResumed { name, .. } => (self.entry(name).paused, self.entry(name).reason) = (false, None),
            Event::AgentToolsPassed { name } => self.entry(name).staged_tools.clear(),
            Event::AgentDefined { name, revision, next_run_at: next_beat, staged_tools } => {
                self.entry(name).staged_tools.clone_from(staged_tools);
                fx.archive(revision_key(name, revision.revision), revision);
                let entry = self.entry(name);
                if entry.revision.replace(revision.clone()).is_none() {
                    entry.seen_at = at;
                }
                self.set_beat(name, *next_beat, fx);
                fx.start_timer(Timer::Review(name.clone()), AT_ONCE);
            }
            Event::AgentScheduled { name, next_run_at: next_beat, .. }
            | Event::ScheduledRunSkipped { name, next_run_at: next_beat } => self.set_beat(name, *next_beat, fx),
            Event::AgentLiveness { name, transition } => {
                let entry = self.entry(name);
                entry.transition = Some(Box::new(Transition { evidence: None, ..transition.clone() }));
                // What disabled it would otherwise do so again at once.
                if transition.trigger == Trigger::ReEnabled {
                    (entry.calibration.days, entry.seen_at) = (BTreeMap::new(), at);
                }
                if transition.to_state == Liveness::Retired {
                    self.set_beat(name, None, fx);
                }
                fx.start_timer(Timer::Review(name.clone()), AT_ONCE);
            }
            Event::AgentCalibrated { name, added } => {
                let own = &mut self.entry(name).calibration;
                own.last_decision_at = own.last_decision_at.max(added.last_decision_at);
                for (day, kinds) in &added.days {
                    kinds.iter().for_each(|(kind, counts)| own.add_counts(*day, kind, counts));
                }
                own.days = own.days.split_off(&(at - DAYS_KEPT).date_naive());
                fx.start_timer(Timer::Review(name.clone()), AT_ONCE);
            }
            Event::AgentSeen { name } => self.entry(name).seen_at = at,
            Event::ThresholdsSet { .. } => fx.start_timer(Timer::Sweep, AT_ONCE),
            Event::SkillPublished { skill } => _ = self.skills.insert(skill.slug.clone(), skill.clone()),
        }
    }
}
