//! The question that an agent asks, in the published format `EscalationToChiefAgentic`.

use serde_json::{Map, Value};
use uuid::Uuid;

use super::action::Action;
use crate::{Name, Target, TaskId, Timestamp};

string_enum! {
    /// What kind of decision the Chief is asked for.
    // The MCP tool list embeds this schema, and every session would pay tokens for a description.
    #[schemars(description = "")]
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

string_enum! {
    /// How risky an option is.
    RiskLevel {
        Low = "low",
        Medium = "medium",
        High = "high",
    }
}

data! {
    /// Asks the Chief to choose between options.
    pub struct EscalationToChiefAgentic {
        /// Also serves as the request id.
        pub escalation_id: Uuid,
        pub timestamp: Timestamp,
        /// Must be the sender's name.
        pub from_agent: Name,
        pub escalation_type: EscalationType,
        pub situation: Situation,
        #[schemars(length(min = 2))]
        pub options: Vec<Choice>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub recommendation: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub deadline_for_decision: Option<String>,
        /// A task that must wait for the decision.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<TaskId>,
        /// Questions with the same topic, type and option labels are pooled as one, however they are worded.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 400))]
        pub topic: Option<String>,
        /// Other tasks that the question is about. They do not wait for it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub affects: Vec<TaskId>,
        /// The repository and the branch that the question is about. With `task_id`, the bus fills in the task's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub target: Option<Target>,
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    /// What has happened, and why it matters.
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

    /// One option that the Chief can choose.
    #[derive(Default)]
    pub struct Choice {
        /// The name by which the Chief chooses it.
        pub label: String,
        pub description: String,
        pub tradeoff: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub estimated_time: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub risk_level: Option<RiskLevel>,
        /// What the bus does, with the Chief's authority, if this option is chosen. The Chief is shown these actions.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub carries_out: Vec<Action>,
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }
}

impl Choice {
    /// Whether it stands for an answer in the Chief's own words, which the decision's note carries.
    pub fn needs_note(&self) -> bool {
        self.label == "answer" && matches!(self.carries_out[..], [Action::Retry { .. }])
    }

    pub fn new(label: &str, description: impl Into<String>, tradeoff: &str) -> Self {
        Self {
            label: label.to_owned(),
            description: description.into(),
            tradeoff: tradeoff.to_owned(),
            ..Self::default()
        }
    }

    /// Sets what the bus does if this option is chosen.
    pub fn with_actions(self, actions: impl IntoIterator<Item = Action>) -> Self {
        Self { carries_out: actions.into_iter().collect(), ..self }
    }
}

impl EscalationToChiefAgentic {
    pub fn new(
        id: Uuid,
        now: Timestamp,
        from: Name,
        kind: EscalationType,
        situation: Situation,
        options: Vec<Choice>,
    ) -> Self {
        Self {
            escalation_id: id,
            timestamp: now,
            from_agent: from,
            escalation_type: kind,
            situation,
            options,
            recommendation: None,
            deadline_for_decision: None,
            task_id: None,
            topic: None,
            affects: Vec::new(),
            target: None,
            other: Map::new(),
        }
    }

    /// The actions of all its options.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.options.iter().flat_map(|option| &option.carries_out)
    }

    /// Whether it asks for approval. An approval allows one exact action once, so it is never pooled with another.
    pub fn is_approval(&self) -> bool {
        let has_approval_type = matches!(
            self.escalation_type,
            EscalationType::IrreversibleActionApproval
                | EscalationType::BudgetExceeded
                | EscalationType::ShippabilityAssessment
        );
        has_approval_type || self.actions().any(|action| matches!(action, Action::Merge { .. }))
    }

    /// The start of its id, which is short enough to type.
    pub fn short_id(&self) -> String {
        self.escalation_id.to_string()[..8].to_owned()
    }

    /// The labels of its options.
    pub fn labels(&self) -> Vec<&str> {
        self.options.iter().map(|option| option.label.as_str()).collect()
    }
}
