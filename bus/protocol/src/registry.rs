//! Agents: their names, definitions, skills and standing.

use crate::{
    Label, Name, Role, Timestamp,
    definition::{Definition, Filed, Format},
    limits,
    liveness::{Autonomy, Calibration, Evidence, Liveness, Thresholds, Transition},
    role::AgentTask,
    tools::ToolRef,
    verb::{ANYONE, CHIEF, MEMBERS},
};

verbs! { Registry:
    "add" Add -> AgentReply, Once, MEMBERS;
    "apply" Apply -> Applied, Once, MEMBERS, max_bytes: 8 * limits::MIB;
    "enable" Enable -> AgentReply, Once, CHIEF;
    "retire" Retire -> AgentReply, Once, CHIEF;
    "tune" Tune -> Tuned, Once, CHIEF;
    "thresholds" ShowThresholds -> Tuned, AtOnce, ANYONE;
    "definition" ShowDefinition -> Defined, AtOnce, ANYONE;
    "teach" Teach -> SkillReply, Once, MEMBERS;
    "skills" ListSkills -> Skills, AtOnce, ANYONE;
    "enrol" Enrol -> AgentReply, Once, CHIEF;
    "assign" Assign -> AgentReply, Once, CHIEF, max_bytes: limits::MESSAGE_BYTES;
    "pause" Pause -> AgentReply, Once, &[Role::Operator, Role::Supervisor];
    "resume" Resume -> AgentReply, Once, &[Role::Operator, Role::Supervisor];
    "show" Show -> AgentReply, AtOnce, ANYONE;
    "list" List -> Agents, AtOnce, ANYONE;
}

page!(Agents.agents: Agent);
page!(Skills.skills: Skill);

requests! {
    /// Registers a name, or adds capabilities to one that exists. An agent needs `canCreateAgents`, and a new name.
    pub struct Add {
        pub name: Name,
        #[serde(default)]
        #[schemars(length(max = 100), inner(length(min = 1, max = 100)))]
        pub capabilities: Vec<String>,
    }

    /// Applies all of these definitions, or none. One that differs from the agent's last is its next revision.
    pub struct Apply {
        #[schemars(length(min = 1, max = limits::APPLIED))]
        pub definitions: Vec<Filed>,
    }

    /// Makes a disabled agent active again.
    pub struct Enable {
        pub name: Name,
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub reason: Option<String>,
    }

    /// Ends an agent for good. Its definitions are kept, and its name is never used again.
    pub struct Retire {
        pub name: Name,
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub reason: Option<String>,
        /// Records it as the deletion of its definition.
        #[serde(default)]
        pub deleted: bool,
    }

    /// Replaces the thresholds of liveness and trust.
    pub struct Tune {
        pub thresholds: Thresholds,
    }

    /// Shows the thresholds of liveness and trust.
    pub struct ShowThresholds {}

    /// Shows an agent's definition, by default the latest, with its skills and the evidence about it.
    pub struct ShowDefinition {
        pub name: Name,
        pub revision: Option<u32>,
    }

    /// Publishes a skill's text, or replaces it. An agent needs `canEditSkills`.
    pub struct Teach {
        pub slug: Label,
        #[schemars(length(min = 1, max = limits::DEFINITION_BYTES))]
        pub text: String,
    }

    /// Lists the skills.
    #[derive(Default)]
    pub struct ListSkills {
        pub cursor: Option<String>,
    }

    /// Registers a name like `claude-1`. `bus-enroller` may send it.
    pub struct Enrol {
        pub name: Name,
    }

    /// Puts an agent in a role, whose limits the bus then holds it to, or with none takes it out.
    pub struct Assign {
        pub name: Name,
        pub agent_task: Option<AgentTask>,
    }

    /// Gives an agent no new task or lease. It may finish what it holds.
    pub struct Pause {
        pub name: Name,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub reason: Option<String>,
    }

    /// Ends a pause.
    pub struct Resume {
        pub name: Name,
        #[schemars(length(max = limits::NOTE_CHARS))]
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
    pub struct Agent {
        pub agent_id: Name,
        pub capabilities: Vec<String>,
        /// The role that it works in.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub agent_task: Option<AgentTask>,
        pub liveness: Liveness,
        /// The ASP governance state.
        pub governance: String,
        pub paused: bool,
        /// Why it is paused.
        pub reason: Option<String>,
        pub added_at: Timestamp,
        /// As its liveness leaves it.
        pub autonomy: Autonomy,
        /// Which budget has stopped it.
        pub over_budget: Option<String>,
        pub definition_path: Option<String>,
        pub format: Format,
        /// 0 for a generated definition.
        pub revision: u32,
        pub runtime: Option<Label>,
        /// Those of its tool set that it cannot call until its evals pass.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub staged_tools: Vec<ToolRef>,
        /// False for a name that has no file and none of an agent's work, such as an observer or a plain judge.
        pub decides: bool,
        pub last_decision_at: Option<Timestamp>,
    }

    pub struct Applied {
        /// As many as fit in a reply.
        pub agents: Vec<Agent>,
        /// Those that have a new revision.
        pub changed: Vec<Name>,
    }

    pub struct Tuned {
        pub thresholds: Thresholds,
    }

    pub struct Revision {
        pub definition: Definition,
        pub format: Format,
        pub definition_path: Option<String>,
        pub revision: u32,
        pub applied_by: Name,
        pub applied_at: Timestamp,
    }

    pub struct Defined {
        pub agent: Agent,
        #[serde(flatten)]
        pub revision: Revision,
        /// The skills that fit its token limit, in the order in which they are bound.
        pub skills: Vec<Skill>,
        /// Its other skills, each with the reason.
        pub unbound: Vec<String>,
        pub evidence: Evidence,
        /// Its latest transition, without the evidence.
        pub transition: Option<Transition>,
    }

    pub struct Skill {
        pub slug: Label,
        pub text: String,
        /// An estimate: one for every three bytes.
        pub tokens: u32,
        pub by: Name,
    }

    pub struct SkillReply {
        pub skill: Skill,
    }

    pub struct Skills {
        pub skills: Vec<Skill>,
        pub cursor: Option<String>,
    }

    pub struct AgentReply {
        pub agent: Agent,
    }

    pub struct Agents {
        pub agents: Vec<Agent>,
        pub cursor: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        AgentAdded {
            name: Name,
            capabilities: Vec<String>,
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            is_session: bool,
        },
        AgentUpdated { name: Name, capabilities: Vec<String> },
        AgentAssigned { name: Name, agent_task: Option<AgentTask> },
        AgentPaused { name: Name, reason: Option<String> },
        AgentResumed { name: Name, reason: Option<String> },
        /// `staged_tools` wait for its evals.
        AgentDefined { name: Name, revision: Box<Revision>, next_beat: Option<Timestamp>, staged_tools: Vec<ToolRef> },
        AgentToolsPassed { name: Name },
        /// Exactly one for each transition.
        AgentLiveness {
            name: Name,
            #[serde(flatten)]
            transition: Transition,
        },
        /// Its schedule has fired.
        AgentScheduled { name: Name, due: Timestamp, next_beat: Option<Timestamp> },
        BeatSkipped { name: Name, next_beat: Option<Timestamp> },
        /// Its new decisions and marks.
        AgentCalibrated { name: Name, added: Calibration },
        /// Its silence until now is excused: it was held back, or it has no file and was running.
        AgentSeen { name: Name },
        ThresholdsSet { thresholds: Thresholds },
        SkillPublished { skill: Skill },
    }
}
