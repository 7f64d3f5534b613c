//! EscalationToChiefAgentic, and the Chief's decisions.

use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    Name, TaskId, Timestamp, limits,
    verb::{ANYONE, CHIEF, MEMBERS},
    words,
};

verbs! { Escalation:
    "raise" EscalationToChiefAgentic -> EscalationReply, Once, MEMBERS,
        door: ("escalate", Some("escalation_id")), max_bytes: limits::MESSAGE_BYTES;
    "decide" Decide -> EscalationReply, Once, CHIEF;
    "withdraw" Withdraw -> EscalationReply, Once, MEMBERS;
    "decision" AwaitDecision -> EscalationReply, AtOnce, ANYONE;
    "show" Show -> EscalationReply, AtOnce, ANYONE;
    "list" List -> Escalations, AtOnce, ANYONE;
}

words! {
    EscalationType {
        PrioritizationDecision = "prioritization_decision",
        ScopeChange = "scope_change",
        ExternalDependencyFailure = "external_dependency_failure",
        TimelineImpact = "timeline_impact",
        IrreversibleActionApproval = "irreversible_action_approval",
        BudgetExceeded = "budget_exceeded",
        RepeatedFailure = "repeated_failure",
        ShippabilityAssessment = "shippability_assessment",
    }
}

words! {
    RiskLevel {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

words! {
    EscalationState {
        Open = "open",
        Decided = "decided",
        Withdrawn = "withdrawn",
    }
}

page!(Escalations.escalations: Escalation);

requests! {
    /// Chooses an option. An `id` here and below may be the start of one, if only one escalation begins so.
    pub struct Decide {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
        pub label: String,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub note: Option<String>,
    }

    /// Takes a question back.
    pub struct Withdraw {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
    }

    /// Gives a decided escalation, or refuses with `undecided`. With `wait_ms` it waits for the decision.
    pub struct AwaitDecision {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
    }

    /// Shows one escalation to its asker or the Chief.
    pub struct Show {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
    }

    /// Lists the open escalations, or `all`. An agent sees only its own.
    #[derive(Default)]
    pub struct List {
        #[serde(default)]
        pub all: bool,
        pub cursor: Option<String>,
    }
}

data! {
    /// Asks the Chief to choose between options.
    pub struct EscalationToChiefAgentic {
        pub escalation_id: Uuid,
        pub timestamp: Timestamp,
        pub from_agent: Name,
        pub escalation_type: EscalationType,
        pub situation: Situation,
        #[schemars(length(min = 2))]
        pub options: Vec<Choice>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub recommendation: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub deadline_for_decision: Option<String>,
        /// The task that waits for the decision.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<TaskId>,
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    #[derive(Default)]
    pub struct Situation {
        pub summary: String,
        pub impact: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub root_cause: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub what_has_been_tried: Option<String>,
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    #[derive(Default)]
    pub struct Choice {
        pub label: String,
        pub description: String,
        pub tradeoff: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub estimated_time: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub risk_level: Option<RiskLevel>,
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    /// What was asked, and what has become of it.
    pub struct Escalation {
        pub state: EscalationState,
        /// How many times it was raised.
        pub count: u64,
        pub decision: Option<Decision>,
        pub raised_at: Timestamp,
        #[serde(flatten)]
        pub question: EscalationToChiefAgentic,
    }

    pub struct Decision {
        pub label: String,
        pub note: Option<String>,
        pub decided_by: Name,
        pub decided_at: Timestamp,
    }

    pub struct EscalationReply {
        pub escalation: Escalation,
    }

    pub struct Escalations {
        pub escalations: Vec<Escalation>,
        pub cursor: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// The question waits for its task to be blocked.
        EscalationPending { ticket: String, escalation: EscalationToChiefAgentic },
        /// The reply to a decision or a withdrawal waits for its task to be freed.
        EscalationClosing { ticket: String, escalation_id: Uuid },
        EscalationSettled { ticket: String },
        EscalationRaised { escalation: EscalationToChiefAgentic },
        EscalationDecided { escalation_id: Uuid, decision: Decision },
        EscalationWithdrawn { escalation_id: Uuid },
    }
}

impl EscalationToChiefAgentic {
    /// Enough of the id to type.
    pub fn short_id(&self) -> String {
        self.escalation_id.to_string()[..8].to_owned()
    }

    pub fn labels(&self) -> Vec<&str> {
        self.options.iter().map(|option| option.label.as_str()).collect()
    }
}
