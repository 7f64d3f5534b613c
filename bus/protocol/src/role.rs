//! AgentTask: a role's description, and the limits that the bus holds its agent to.

use serde_json::{Map, Value};

data! {
    /// A role that an agent works in.
    pub struct AgentTask {
        /// Names the role.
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

    pub struct Constraints {
        #[serde(flatten)]
        pub terms: Terms,
        /// Guidance for the agent, such as `scope_boundary` and `escalation_trigger`.
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    /// The constraints that the bus enforces.
    #[derive(Copy, Default)]
    pub struct Terms {
        /// How often the agent may take up one task or, for a judge, examine one submission.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1))]
        pub max_iterations: Option<u32>,
        /// How long each of those may last.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1, max = 31_622_400))]
        pub timeout_seconds: Option<u32>,
        /// A task goes to the Chief after this many bad attempts, if that is fewer than the usual four.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1))]
        pub max_failures: Option<u32>,
        /// A submission must show the check before and after the fix.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub before_and_after: bool,
        /// It judges: it takes no task, and sees a submission and its criteria but nothing of how it was made.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub isolated: bool,
    }
}
