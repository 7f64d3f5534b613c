//! A role that an agent works in, in the published format `AgentTask`, and the limits that the bus enforces for it.
//!
//! This is a job description, such as "bug fixer". It is not the [`Role`](crate::Role) that decides which verbs a name
//! may send.

use serde_json::{Map, Value};

file_formats! {
    /// A role that an agent works in.
    pub struct AgentTask {
        /// The name of the role.
        #[schemars(length(min = 1, max = 80))]
        pub agent_id: String,
        /// What the role is for.
        #[schemars(length(min = 1, max = 2_000))]
        pub role: String,
        /// A task that needs one of these can go to the agent.
        #[schemars(length(max = 100), inner(length(min = 1, max = 200)))]
        pub capabilities: Vec<String>,
        pub constraints: Constraints,
        #[schemars(length(max = 50), inner(length(max = 1_000)))]
        pub success_criteria: Vec<String>,
    }

    /// The limits that the bus enforces, and any further guidance for the agent.
    pub struct Constraints {
        #[serde(flatten)]
        pub limits: RoleLimits,
        /// Guidance for the agent, such as `scope_boundary` and `escalation_trigger`.
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    /// The constraints of a role that the bus enforces.
    #[derive(Copy, Default)]
    pub struct RoleLimits {
        /// How many times the agent may claim one task or, for a judge, review one submission.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1))]
        pub max_iterations: Option<u32>,
        /// How long each attempt or review may last.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = 31_622_400))]
        pub timeout_seconds: Option<u32>,
        /// A task goes to the Chief after this many failed attempts, if that is fewer than the usual four.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1))]
        pub max_failures: Option<u32>,
        /// A submission must include the check's output from before and after the fix.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub before_and_after: bool,
        /// The agent only judges. It claims no tasks, and sees a submission and its criteria but nothing of how the
        /// work was done.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub isolated: bool,
    }
}
