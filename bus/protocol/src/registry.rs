//! Agents' names, capabilities and standing.

use crate::{
    Name, Role, Timestamp, limits,
    role::AgentTask,
    verb::{ANYONE, CHIEF},
    words,
};

verbs! { Registry:
    "add" Add -> AgentReply, Once, CHIEF;
    "enrol" Enrol -> AgentReply, Once, CHIEF;
    "assign" Assign -> AgentReply, Once, CHIEF, max_bytes: limits::MESSAGE_BYTES;
    "pause" Pause -> AgentReply, Once, &[Role::Operator, Role::Supervisor];
    "resume" Resume -> AgentReply, Once, &[Role::Operator, Role::Supervisor];
    "show" Show -> AgentReply, AtOnce, ANYONE;
    "list" List -> Agents, AtOnce, ANYONE;
}

page!(Agents.agents: Agent);

requests! {
    /// Registers a name, or adds capabilities to one that exists.
    pub struct Add {
        pub name: Name,
        #[serde(default)]
        #[schemars(length(max = 100), inner(length(min = 1, max = 100)))]
        pub capabilities: Vec<String>,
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

    /// Lists the agents.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }
}

words! {
    Liveness {
        Active = "active",
        Degraded = "degraded",
        Disabled = "disabled",
        Retired = "retired",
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
        AgentAdded { name: Name, capabilities: Vec<String> },
        AgentUpdated { name: Name, capabilities: Vec<String> },
        AgentAssigned { name: Name, agent_task: Option<AgentTask> },
        AgentPaused { name: Name, reason: Option<String> },
        AgentResumed { name: Name, reason: Option<String> },
    }
}
