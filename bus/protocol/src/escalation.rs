//! EscalationToChiefAgentic, and the Chief's decisions.

use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    AssumptionId, Fence, Name, Priority, Repository, TaskId, Timestamp, limits,
    task::Commit,
    usage::Amendment,
    verb::{ANYONE, CHIEF, MEMBERS},
    words,
};

verbs! { Escalation:
    "raise" EscalationToChiefAgentic -> EscalationReply, Once, MEMBERS,
        door: ("escalate", Some("escalation_id")), max_bytes: limits::MESSAGE_BYTES;
    "decide" Decide -> EscalationReply, Once, CHIEF;
    "withdraw" Withdraw -> EscalationReply, Once, MEMBERS;
    "use" Use -> EscalationReply, Once, MEMBERS;
    "unnoticed" Unnoticed -> Escalations, AtOnce, CHIEF;
    "noticed" Noticed -> Escalations, Once, CHIEF;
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

    /// Spends a decision on an approval. It succeeds once, so one approval is good for one action.
    pub struct Use {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
    }

    /// Lists the open escalations that the Chief has not been notified of, or is due a reminder of. It can wait.
    pub struct Unnoticed {}

    /// Says that a notification of these has gone out.
    pub struct Noticed {
        #[schemars(length(max = 1000))]
        pub ids: Vec<Uuid>,
    }

    /// Takes a question back. One that others have asked too stays open for them.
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
        /// Questions with one topic, type and set of labels are one question, however they are worded.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(length(min = 1, max = 400))]
        pub topic: Option<String>,
        /// Other tasks that it is about. It does not make them wait.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub affects: Vec<TaskId>,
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
        /// What the bus does, with the Chief's authority, if this is chosen. The Chief is shown it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = 100))]
        pub carries_out: Vec<Action>,
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    #[serde(tag = "action", rename_all = "snake_case")]
    pub enum Action {
        /// As `task reopen`.
        Retry { task_id: TaskId },
        /// With no `to`, anyone may take it.
        Reassign { task_id: TaskId, to: Option<Name> },
        /// With all that waits for it.
        Cancel { task_id: TaskId },
        Prioritize { task_id: TaskId, priority: Priority },
        Reschedule { task_id: TaskId, due: Option<Timestamp> },
        /// For every task that is due then.
        MoveDate { from: Timestamp, to: Timestamp },
        /// Makes it wait for another task.
        Postpone { task_id: TaskId, after: TaskId },
        Verify { task_id: TaskId, fence: Fence, passed: bool },
        /// Lets the tasks that a failed assumption holds go on, or cancels them.
        Resume { assumption_id: AssumptionId },
        Abandon { assumption_id: AssumptionId },
        /// Resumes the workers that this failure has paused.
        Unbench { failure: String },
        /// Merges one checked commit into the user's branch.
        Merge { repository: Repository, commit: Commit },
        Enable { name: Name },
        Retire { name: Name },
        AmendBudget { id: String, change: Amendment },
        RollBack { prompt_id: crate::Label, version: u32 },
    }

    pub struct Asker {
        pub agent: Name,
        /// The id that it asked under. That id leads to the pooled item.
        pub escalation_id: Uuid,
        pub task_id: Option<TaskId>,
    }

    /// What was asked, and what has become of it.
    pub struct Escalation {
        pub state: EscalationState,
        /// How many times it was raised.
        pub count: u64,
        pub decision: Option<Decision>,
        pub raised_at: Timestamp,
        /// Everyone who waits for the answer.
        pub askers: Vec<Asker>,
        /// When the Chief is next reminded, and how often that has happened. No deadline decides anything.
        pub remind_at: Timestamp,
        pub reminders: u32,
        /// When the approval was spent.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub used_at: Option<Timestamp>,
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
        /// From `decide`: why any of the option's actions could not be carried out.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub problems: Vec<String>,
    }

    pub struct Escalations {
        pub escalations: Vec<Escalation>,
        pub cursor: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// The question waits for its task to be blocked.
        EscalationPending { ticket: String, escalation: EscalationToChiefAgentic },
        /// The reply to a decision or a withdrawal waits for this many steps: actions, and tasks to be freed.
        EscalationClosing { ticket: String, escalation_id: Uuid, steps: usize },
        EscalationStepped { ticket: String, problem: Option<String> },
        EscalationSettled { ticket: String },
        /// Later questions with the same `pool` join it.
        EscalationRaised { escalation: EscalationToChiefAgentic, pool: Option<String>, remind_at: Timestamp },
        EscalationJoined { escalation_id: Uuid, asker: Asker, remind_at: Timestamp },
        /// These askers no longer wait for it, but others do.
        EscalationLeft { escalation_id: Uuid, askers: Vec<Uuid> },
        EscalationReminded { escalation_id: Uuid, remind_at: Timestamp },
        EscalationNoticed { escalation_ids: Vec<Uuid> },
        EscalationDecided { escalation_id: Uuid, decision: Decision },
        EscalationWithdrawn { escalation_id: Uuid },
        EscalationUsed { escalation: Box<Escalation> },
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Retry { task_id } => write!(f, "reopens {task_id}"),
            Self::Reassign { task_id, to } => {
                write!(f, "gives {task_id} to {}", to.as_ref().map_or("anyone", Name::as_str))
            }
            Self::Cancel { task_id } => write!(f, "cancels {task_id} and all that waits for it"),
            Self::Prioritize { task_id, priority } => write!(f, "makes {task_id} {priority}"),
            Self::Reschedule { task_id, due: Some(due) } => {
                write!(f, "makes {task_id} due at {}", due.format("%F %R UTC"))
            }
            Self::Reschedule { task_id, due: None } => write!(f, "drops the date of {task_id}"),
            Self::MoveDate { from, to } => {
                write!(f, "moves the date {} to {}", from.format("%F %R"), to.format("%F %R UTC"))
            }
            Self::Postpone { task_id, after } => write!(f, "makes {task_id} wait for {after}"),
            Self::Verify { task_id, passed, .. } => {
                write!(f, "{} {task_id}", if *passed { "passes" } else { "rejects" })
            }
            Self::Resume { assumption_id } => write!(f, "resumes the tasks that {assumption_id} holds"),
            Self::Abandon { assumption_id } => write!(f, "cancels the tasks that {assumption_id} holds"),
            Self::Unbench { .. } => write!(f, "resumes the workers that this failure has paused"),
            Self::RollBack { prompt_id, version } => write!(f, "rolls back {prompt_id}@{version}"),
            Self::Enable { name } => write!(f, "enables {name}"),
            Self::Retire { name } => write!(f, "retires {name} for good"),
            Self::AmendBudget { id, change: Amendment::Extend } => write!(f, "extends the budget {id} for this period"),
            Self::AmendBudget { id, change: Amendment::Waive } => write!(f, "waives the budget {id} for this period"),
            Self::AmendBudget { id, change: Amendment::Remove } => write!(f, "removes the budget {id}"),
            Self::Merge { commit, .. } => write!(f, "ships {}", commit.short()),
        }
    }
}

impl Choice {
    pub fn new(label: &str, description: impl Into<String>, tradeoff: &str) -> Self {
        Self {
            label: label.to_owned(),
            description: description.into(),
            tradeoff: tradeoff.to_owned(),
            ..Self::default()
        }
    }

    pub fn doing(self, actions: impl IntoIterator<Item = Action>) -> Self {
        Self { carries_out: actions.into_iter().collect(), ..self }
    }
}

impl Escalation {
    /// The tasks that it is about, perhaps more than once.
    pub fn tasks(&self) -> impl Iterator<Item = &TaskId> {
        let waiting = self.askers.iter().filter_map(|asker| asker.task_id.as_ref());
        waiting.chain(&self.question.affects)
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
        let (recommendation, deadline_for_decision, task_id, topic, affects, other) = Default::default();
        Self {
            escalation_id: id,
            timestamp: now,
            from_agent: from,
            escalation_type: kind,
            situation,
            options,
            recommendation,
            deadline_for_decision,
            task_id,
            topic,
            affects,
            other,
        }
    }

    /// The question that `ship` asks. `what` says what the commit holds.
    pub fn about_shipping(
        id: Uuid,
        now: Timestamp,
        from: Name,
        repository: Repository,
        commit: Commit,
        what: String,
    ) -> Self {
        let summary = format!("The crew's checked work is ready to ship, as {}.", commit.short());
        let look = format!("Read it with `crewbus ship` or `git diff HEAD...{}`, and then merge.", commit.short());
        let options = vec![
            Choice::new("merge", "Merge it into your branch, or run your ship command", "It is yours from then on")
                .doing([Action::Merge { repository, commit }]),
            Choice::new("hold", "Leave it on crew/integration", "`crewbus ship` asks again"),
        ];
        let situation = Situation { summary, impact: what, ..Situation::default() };
        Self {
            recommendation: Some(look),
            ..Self::new(id, now, from, EscalationType::ShippabilityAssessment, situation, options)
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.options.iter().flat_map(|option| &option.carries_out)
    }

    /// An approval is for one exact action, once, so it is never pooled with another.
    pub fn is_approval(&self) -> bool {
        use EscalationType::*;
        matches!(self.escalation_type, IrreversibleActionApproval | BudgetExceeded | ShippabilityAssessment)
            || self.actions().any(|action| matches!(action, Action::Merge { .. }))
    }

    /// Enough of the id to type.
    pub fn short_id(&self) -> String {
        self.escalation_id.to_string()[..8].to_owned()
    }

    pub fn labels(&self) -> Vec<&str> {
        self.options.iter().map(|option| option.label.as_str()).collect()
    }
}
