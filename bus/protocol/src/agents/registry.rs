//! The `registry` service, which keeps each agent's name, definition and liveness, and the skills that agents can use.

use super::{
    definition::{Definition, Format, SourcedDefinition},
    liveness::{Autonomy, Calibration, Evidence, Liveness, Thresholds, Transition},
    role::AgentTask,
};
use crate::{
    Label, Name, Role, Timestamp, limits,
    tools::ToolRef,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

verbs! {
    service: Registry, schemas: "registry";
    "add" Add -> AgentReply, Deduplicated, MEMBERS;
    "apply" Apply -> Applied, Deduplicated, MEMBERS, max_bytes: 8 * limits::MIB;
    "enable" Enable -> AgentReply, Deduplicated, CHIEF_ONLY;
    "retire" Retire -> AgentReply, Deduplicated, CHIEF_ONLY;
    "tune" SetThresholds -> ThresholdsReply, Deduplicated, CHIEF_ONLY;
    "thresholds" ShowThresholds -> ThresholdsReply, Immediate, ANYONE;
    "definition" ShowDefinition -> DefinitionReply, Immediate, ANYONE;
    "teach" PublishSkill -> SkillReply, Deduplicated, MEMBERS;
    "skills" ListSkills -> Skills, Immediate, ANYONE;
    "enrol" Enrol -> AgentReply, Deduplicated, CHIEF_ONLY;
    "assign" AssignRole -> AgentReply, Deduplicated, CHIEF_ONLY, max_bytes: limits::MAX_MESSAGE_BYTES;
    "pause" Pause -> AgentReply, Deduplicated, &[Role::Operator, Role::Supervisor];
    "resume" Resume -> AgentReply, Deduplicated, &[Role::Operator, Role::Supervisor];
    "show" Show -> AgentReply, Immediate, ANYONE;
    "list" List -> Agents, Immediate, ANYONE;
}

page!(Agents.agents: Agent);
page!(Skills.skills: Skill);

requests! {
    /// Registers a name, or adds capabilities to an existing one. An agent needs `canCreateAgents`, and may only
    /// register a new name.
    pub struct Add {
        pub name: Name,
        #[serde(default)]
        #[schemars(length(max = 100), inner(length(min = 1, max = 100)))]
        pub capabilities: Vec<String>,
    }

    /// Applies agent definitions, either all of them or none. A definition that differs from the agent's last one
    /// becomes its next revision.
    pub struct Apply {
        #[schemars(length(min = 1, max = limits::MAX_DEFINITIONS_PER_REQUEST))]
        pub definitions: Vec<SourcedDefinition>,
        /// Takes away at once each tool that a definition no longer lists, without waiting for the agent's evals. Only
        /// the Chief may ask for this.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub revoke_now: bool,
    }

    /// Makes a disabled agent active again. If its definition has an `eval_suite`, its evals must have passed since it
    /// was disabled.
    pub struct Enable {
        pub name: Name,
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub reason: Option<String>,
    }

    /// Retires an agent permanently. Its definitions are kept, and its name can never be used again.
    pub struct Retire {
        pub name: Name,
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub reason: Option<String>,
        /// Records the cause as the deletion of its definition.
        #[serde(default)]
        pub deleted: bool,
    }

    /// Replaces the thresholds for liveness and trust.
    #[schemars(rename = "Tune")]
    pub struct SetThresholds {
        pub thresholds: Thresholds,
    }

    /// Shows the thresholds for liveness and trust.
    pub struct ShowThresholds {}

    /// Shows an agent's definition, with its skills and the evidence for its liveness.
    pub struct ShowDefinition {
        pub name: Name,
        /// If absent, the latest revision.
        pub revision: Option<u32>,
    }

    /// Publishes a skill's text, or replaces it. An agent needs `canEditSkills`.
    #[schemars(rename = "Teach")]
    pub struct PublishSkill {
        pub slug: Label,
        #[schemars(length(min = 1, max = limits::MAX_DEFINITION_BYTES))]
        pub text: String,
    }

    /// Lists the skills.
    #[derive(Default)]
    pub struct ListSkills {
        pub cursor: Option<String>,
    }

    /// Registers a session name, such as `claude-1`. `bus-enroller` may send it.
    pub struct Enrol {
        pub name: Name,
    }

    /// Puts an agent in a role, whose limits the bus then enforces.
    #[schemars(rename = "Assign")]
    pub struct AssignRole {
        pub name: Name,
        /// The role. If absent, the agent leaves its role.
        pub agent_task: Option<AgentTask>,
    }

    /// Pauses an agent, so that it gets no new task or lease. It may finish what it holds.
    pub struct Pause {
        pub name: Name,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: Option<String>,
    }

    /// Ends an agent's pause.
    pub struct Resume {
        pub name: Name,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub reason: Option<String>,
    }

    /// Shows one agent.
    pub struct Show {
        pub name: Name,
    }

    /// Lists the agents that are not retired.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }
}

data! {
    /// A registered agent.
    pub struct Agent {
        pub agent_id: Name,
        pub capabilities: Vec<String>,
        /// The role that it works in.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub agent_task: Option<AgentTask>,
        pub liveness: Liveness,
        /// Its ASP governance state.
        pub governance: String,
        pub paused: bool,
        /// Why it is paused.
        pub reason: Option<String>,
        pub added_at: Timestamp,
        /// Its autonomy in its current state of liveness.
        pub autonomy: Autonomy,
        /// Describes the budget that has stopped it.
        pub over_budget: Option<String>,
        pub definition_path: Option<String>,
        pub format: Format,
        /// The revision of its definition, or 0 if the bus generated that.
        pub revision: u32,
        pub runtime: Option<Label>,
        /// The tools in its tool set, and the new versions of its tools, that it cannot call until its evals pass.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub staged_tools: Vec<ToolRef>,
        /// The tools that have left its tool set, and that it can still call until its evals pass.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub staged_removals: Vec<ToolRef>,
        /// False for a name that has no definition file and does none of an agent's work, such as an observer or a
        /// plain judge.
        pub decides: bool,
        pub last_decision_at: Option<Timestamp>,
    }

    /// The result of applying definitions.
    pub struct Applied {
        /// As many of the agents as fit in a reply.
        pub agents: Vec<Agent>,
        /// The agents that have a new revision.
        pub changed: Vec<Name>,
    }

    /// The current thresholds.
    #[schemars(rename = "Tuned")]
    pub struct ThresholdsReply {
        pub thresholds: Thresholds,
    }

    /// One revision of an agent's definition.
    pub struct Revision {
        pub definition: Definition,
        pub format: Format,
        pub definition_path: Option<String>,
        pub revision: u32,
        pub applied_by: Name,
        pub applied_at: Timestamp,
    }

    /// An agent, with one revision of its definition.
    #[schemars(rename = "Defined")]
    pub struct DefinitionReply {
        pub agent: Agent,
        #[serde(flatten)]
        pub revision: Revision,
        /// The skills that fit in its token limit, in the order in which they are bound.
        pub skills: Vec<Skill>,
        /// Its other skills, each with the reason why it is not bound.
        pub unbound: Vec<String>,
        pub evidence: Evidence,
        /// The latest change of its liveness, without the evidence.
        pub transition: Option<Transition>,
    }

    /// A text that is given to each agent whose definition binds it.
    pub struct Skill {
        pub slug: Label,
        pub text: String,
        /// An estimate of its size, at one token for every three bytes.
        pub tokens: u32,
        /// Who published it.
        pub by: Name,
    }

    /// One skill.
    pub struct SkillReply {
        pub skill: Skill,
    }

    /// One page of skills.
    pub struct Skills {
        pub skills: Vec<Skill>,
        pub cursor: Option<String>,
    }

    /// One agent.
    pub struct AgentReply {
        pub agent: Agent,
    }

    /// One page of agents.
    pub struct Agents {
        pub agents: Vec<Agent>,
        pub cursor: Option<String>,
    }

    /// An event of the `registry` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        AgentAdded {
            name: Name,
            capabilities: Vec<String>,
            /// Whether the name was enrolled for a session that a person started.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            is_session: bool,
        },
        AgentUpdated { name: Name, capabilities: Vec<String> },
        /// The agent was put in a role, or taken out of one.
        AgentAssigned { name: Name, agent_task: Option<AgentTask> },
        AgentPaused { name: Name, reason: Option<String> },
        AgentResumed { name: Name, reason: Option<String> },
        /// The agent has a new revision of its definition. `staged_tools` and `staged_removals` wait for its evals,
        /// and `next_beat` is when its schedule next fires.
        AgentDefined {
            name: Name,
            revision: Box<Revision>,
            #[serde(rename = "next_beat")]
            next_run_at: Option<Timestamp>,
            staged_tools: Vec<ToolRef>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            staged_removals: Vec<ToolRef>,
        },
        /// Its evals have passed, so the staged changes to its tools take effect.
        AgentToolsPassed { name: Name },
        /// The Chief has taken these tools away without waiting for its evals.
        AgentToolsRevoked { name: Name, tools: Vec<ToolRef> },
        /// It gets no version of a tool that was published after `as_of`. Without that, it gets the latest.
        AgentToolVersionsHeld { name: Name, as_of: Option<Timestamp> },
        /// A run of the evals of its latest revision has ended.
        AgentEvaluated { name: Name, passed: bool, started_at: Timestamp },
        /// A tool has a newer version, which agents that have evals must pass them for.
        ToolUpdateNoted { tool: ToolRef, published_at: Timestamp },
        /// Its liveness has changed. There is exactly one such event for each transition.
        AgentLiveness {
            name: Name,
            #[serde(flatten)]
            transition: Transition,
        },
        /// Its schedule has fired.
        AgentScheduled {
            name: Name,
            due: Timestamp,
            #[serde(rename = "next_beat")]
            next_run_at: Option<Timestamp>,
        },
        /// Its schedule was due while it was barred from new work, so that run was skipped.
        #[serde(rename = "beat_skipped")]
        ScheduledRunSkipped {
            name: Name,
            #[serde(rename = "next_beat")]
            next_run_at: Option<Timestamp>,
        },
        /// It has new decisions or marks.
        AgentCalibrated { name: Name, added: Calibration },
        /// Its inactivity up to now does not count against it. Either it was barred from new work, or it has no
        /// definition file and was running.
        AgentSeen { name: Name },
        ThresholdsSet { thresholds: Thresholds },
        SkillPublished { skill: Skill },
    }
}

impl Agent {
    /// Whether any change to its tools waits for its evals.
    pub fn has_staged_changes(&self) -> bool {
        !self.staged_tools.is_empty() || !self.staged_removals.is_empty()
    }
}
