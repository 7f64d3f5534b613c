//! The `escalation` service. An escalation is a question for the Chief, with options to choose from.
//!
//! When several agents ask the same question, the service pools their requests into one escalation.

mod action;
mod question;

use uuid::Uuid;

pub use self::{action::*, question::*};
use crate::{
    Name, TaskId, Timestamp, limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

verbs! {
    service: Escalation, schemas: "escalation";
    "raise" EscalationToChiefAgentic -> EscalationReply, Deduplicated, MEMBERS,
        custom_subject: crate::verb::CustomSubject { segment: "escalate", id_field: Some("escalation_id") },
        max_bytes: limits::MAX_MESSAGE_BYTES;
    "decide" Decide -> EscalationReply, Deduplicated, CHIEF_ONLY;
    "withdraw" Withdraw -> EscalationReply, Deduplicated, MEMBERS;
    "use" UseApproval -> EscalationReply, Deduplicated, MEMBERS;
    "unnoticed" ListUnnotified -> Escalations, Immediate, CHIEF_ONLY;
    "noticed" MarkNotified -> Escalations, Deduplicated, CHIEF_ONLY;
    "decision" AwaitDecision -> EscalationReply, Immediate, ANYONE;
    "show" Show -> EscalationReply, Immediate, ANYONE;
    "list" List -> Escalations, Immediate, ANYONE;
}

page!(Escalations.escalations: Escalation);

string_enum! {
    /// Whether an escalation still waits for the Chief.
    EscalationState {
        Open = "open",
        Decided = "decided",
        Withdrawn = "withdrawn",
    }
}

requests! {
    /// Decides an escalation by choosing one of its options. In this verb and the next ones, `id` may be a prefix that
    /// only one escalation has.
    pub struct Decide {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
        /// The label of the option.
        pub label: String,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub note: Option<String>,
    }

    /// Uses up a decided approval. It succeeds only once, so one approval allows one action.
    #[schemars(rename = "Use")]
    pub struct UseApproval {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
    }

    /// Lists the open escalations that the Chief has not been notified of, or is due a reminder of. With `wait_ms` it
    /// waits for one.
    #[schemars(rename = "Unnoticed")]
    pub struct ListUnnotified {}

    /// Records that the Chief has been notified of these escalations.
    #[schemars(rename = "Noticed")]
    pub struct MarkNotified {
        #[schemars(length(max = 1000))]
        pub ids: Vec<Uuid>,
    }

    /// Withdraws the caller's question. If others have asked it too, it stays open for them.
    pub struct Withdraw {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
    }

    /// Returns an escalation once it is decided, and otherwise refuses with `undecided`. With `wait_ms` it waits for
    /// the decision.
    pub struct AwaitDecision {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
    }

    /// Shows one escalation, to an agent that raised it or to the Chief.
    pub struct Show {
        #[schemars(length(min = 1, max = 36))]
        pub id: String,
    }

    /// Lists the open escalations, or all of them with `all`. An agent sees only its own.
    #[derive(Default)]
    pub struct List {
        #[serde(default)]
        pub all: bool,
        pub cursor: Option<String>,
    }
}

data! {
    /// An agent that waits for the answer to an escalation.
    pub struct Asker {
        pub agent: Name,
        /// The id under which this agent asked. It also finds the pooled escalation.
        pub escalation_id: Uuid,
        /// The agent's task that waits for the answer.
        pub task_id: Option<TaskId>,
    }

    /// A question for the Chief, and what has become of it.
    pub struct Escalation {
        pub state: EscalationState,
        /// How many times it was raised.
        pub count: u64,
        pub decision: Option<Decision>,
        pub raised_at: Timestamp,
        /// Everyone who waits for the answer.
        pub askers: Vec<Asker>,
        /// When the Chief is next reminded. The bus only reminds: it never decides because a deadline has passed.
        pub remind_at: Timestamp,
        /// How many times the Chief has been reminded.
        pub reminders: u32,
        /// When the approval was used up.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub used_at: Option<Timestamp>,
        #[serde(flatten)]
        pub question: EscalationToChiefAgentic,
    }

    /// The Chief's decision.
    pub struct Decision {
        /// The label of the option that was chosen.
        pub label: String,
        pub note: Option<String>,
        pub decided_by: Name,
        pub decided_at: Timestamp,
    }

    /// One escalation.
    pub struct EscalationReply {
        pub escalation: Escalation,
        /// In a reply to `decide`: why some of the option's actions could not be carried out.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub problems: Vec<String>,
    }

    /// One page of escalations.
    pub struct Escalations {
        pub escalations: Vec<Escalation>,
        pub cursor: Option<String>,
    }

    /// An event of the `escalation` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// The question waits for its task to be blocked.
        EscalationPending {
            #[serde(rename = "ticket")]
            request_key: String,
            escalation: EscalationToChiefAgentic,
        },
        /// The reply to a decision or a withdrawal waits for `steps` steps. A step carries out an action, or unblocks a
        /// task.
        EscalationClosing {
            #[serde(rename = "ticket")]
            request_key: String,
            escalation_id: Uuid,
            steps: usize,
        },
        /// One of those steps has finished, or has failed with `problem`.
        #[serde(rename = "escalation_stepped")]
        EscalationStepFinished {
            #[serde(rename = "ticket")]
            request_key: String,
            problem: Option<String>,
        },
        /// The request that was waiting has been answered.
        EscalationSettled {
            #[serde(rename = "ticket")]
            request_key: String,
        },
        /// A new escalation is open. Later questions with the same `pool` join it.
        EscalationRaised { escalation: EscalationToChiefAgentic, pool: Option<String>, remind_at: Timestamp },
        /// The same question was asked again.
        EscalationJoined { escalation_id: Uuid, asker: Asker, remind_at: Timestamp },
        /// These askers no longer wait for the escalation, but others do.
        EscalationLeft { escalation_id: Uuid, askers: Vec<Uuid> },
        EscalationReminded { escalation_id: Uuid, remind_at: Timestamp },
        /// The Chief has been notified of these escalations.
        #[serde(rename = "escalation_noticed")]
        EscalationNotified { escalation_ids: Vec<Uuid> },
        EscalationDecided { escalation_id: Uuid, decision: Decision },
        EscalationWithdrawn { escalation_id: Uuid },
        /// An approval was used up.
        EscalationUsed { escalation: Box<Escalation> },
    }
}

impl Escalation {
    /// The tasks that it is about. A task may come more than once.
    pub fn tasks(&self) -> impl Iterator<Item = &TaskId> {
        let waiting = self.askers.iter().filter_map(|asker| asker.task_id.as_ref());
        waiting.chain(&self.question.affects)
    }
}
