//! The service's saved state: the agents and the skills.

mod apply;

use std::collections::BTreeMap;

use chrono::TimeDelta;
use crewbus_protocol::{
    Label, Name, ServiceName, Timestamp,
    definition::{Definition, Format},
    liveness::{Autonomy, Calibration, Liveness, Transition},
    registry::{Revision, Skill},
    role::AgentTask,
    tools::ToolRef,
};
use crewbus_replica::Deadline;
use serde::{Deserialize, Serialize};

/// A deadline that has always passed.
pub(crate) const IMMEDIATELY: Deadline = Deadline::At(Timestamp::UNIX_EPOCH);
/// The time between two [`Timer::ReviewAll`].
pub(crate) const REVIEW_INTERVAL: TimeDelta = TimeDelta::minutes(10);

/// The state of the `registry` service.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registry {
    /// By case-folded name. A retired agent stays here, so that its name stays taken.
    pub(crate) agents: BTreeMap<String, RegisteredAgent>,
    pub(crate) skills: BTreeMap<Label, Skill>,
    /// By the tool's id. A tool that has only one version is not here.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tool_updates: BTreeMap<String, ToolUpdate>,
}

/// The latest version of a tool.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolUpdate {
    /// It has the form `id@version`.
    pub tool: ToolRef,
    pub published_at: Timestamp,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RegisteredAgent {
    pub name: Name,
    pub added_at: Timestamp,
    /// Whether it was enrolled for sessions that a person starts.
    pub is_session: bool,
    /// The capabilities that `add` gave it. Its role and its definition may give it more.
    pub capabilities: Vec<String>,
    /// Its work role.
    #[serde(rename = "agent_task")]
    pub role: Option<AgentTask>,
    pub paused: bool,
    #[serde(rename = "reason")]
    pub pause_reason: Option<String>,
    /// The latest revision of its definition, if one has been applied. Every revision is also in the archive index.
    pub revision: Option<Box<Revision>>,
    /// When its schedule next fires.
    #[serde(rename = "next_beat")]
    pub next_run_at: Option<Timestamp>,
    /// The tools in its definition that it cannot call until its evals pass.
    pub staged_tools: Vec<ToolRef>,
    /// The tools that have left its definition, and that it can call until its evals pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub staged_removals: Vec<ToolRef>,
    /// If it has evals, the versions of tools that were published after this time wait for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_versions_as_of: Option<Timestamp>,
    /// Whether the latest run of its evals passed, tested its latest revision, and began after its liveness last changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_passed_evals_in_this_state: bool,
    /// The latest change of its liveness, without the evidence.
    #[serde(rename = "transition")]
    pub last_transition: Option<Box<Transition>>,
    pub calibration: Calibration,
    /// Its inactivity counts from this time, or from its last decision if that is later.
    pub seen_at: Timestamp,
}

/// The timers of the `registry` service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    /// Review the liveness of every agent, since the passing of time alone can change it.
    ReviewAll,
    /// Review the liveness of this agent, which has new evidence or a new state.
    Review(Name),
    /// This agent's schedule is due.
    ScheduledRun(Name),
}

/// The key of one revision of a definition in the archive index.
pub(crate) fn revision_key(name: &Name, revision: u32) -> String {
    format!("{} {revision}", name.case_folded())
}

impl Registry {
    /// The agent with this name, in any case.
    pub(crate) fn get(&self, name: &Name) -> Option<&RegisteredAgent> {
        self.agents.get(&name.case_folded())
    }

    /// Like [`Self::get`], for a name that is known to be registered.
    pub(crate) fn registered(&self, name: &Name) -> &RegisteredAgent {
        self.get(name).expect("an agent is never removed from the registry")
    }
}

impl RegisteredAgent {
    pub fn liveness(&self) -> Liveness {
        self.last_transition.as_ref().map_or(Liveness::Active, |transition| transition.to_state)
    }

    /// Its latest definition, if one has been applied.
    pub fn definition(&self) -> Option<&Definition> {
        self.revision.as_ref().map(|revision| &revision.definition)
    }

    /// The autonomy that it has while its liveness is this.
    pub fn autonomy_in(&self, liveness: Liveness) -> Autonomy {
        let granted = self.definition().map(|definition| definition.autonomy).unwrap_or_default();
        granted.effective_in(liveness)
    }

    /// Revision 0, which describes what the agent can do before any definition is applied.
    pub fn generated_revision(&self) -> Revision {
        let definition = Definition {
            // `add` accepts any text, and one that is not a valid capability is left out here.
            capabilities: self.capabilities.iter().filter_map(|text| text.parse().ok()).collect(),
            interactive: self.is_session,
            ..Definition::standard(self.name.clone())
        };
        Revision {
            definition,
            format: Format::Generated,
            definition_path: None,
            revision: 0,
            applied_by: ServiceName::Registry.sender_name(),
            applied_at: self.added_at,
        }
    }

    /// Its latest revision, which is the generated one if it has no other.
    pub fn latest_revision(&self) -> Revision {
        match self.revision.as_deref() {
            Some(revision) => revision.clone(),
            None => self.generated_revision(),
        }
    }
}
