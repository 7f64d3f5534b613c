//! The memory service, and its assumption registry: what the work takes to be true of the world outside it.

use uuid::Uuid;

use crate::{
    Name, Role, TaskId, Timestamp,
    decision::{
        Decision, DecisionReply, Decisions, Forget, ListDecisions, Mark, Marking, Measure, Measurements, Note,
        ObservationReply, Observations, Recall, Record, Remember, ShowTrust, Trust,
    },
    escalation::Choice,
    limits,
    names::AssumptionId,
    verb::{ANYONE, CHIEF, MEMBERS},
    words,
};

pub const DEFAULT_FRESH_MS: u64 = 30 * 24 * 3_600_000;

verbs! { Memory:
    "assume" Assume -> AssumptionReply, Once, MEMBERS;
    "confirm" Confirm -> AssumptionReply, Once, MEMBERS;
    "refute" Refute -> AssumptionReply, Once, MEMBERS, max_bytes: limits::MESSAGE_BYTES;
    "import" Import -> crate::delegation::Imported, Once, CHIEF, max_bytes: limits::IMPORT_BYTES;
    "assumption" Show -> AssumptionReply, AtOnce, ANYONE;
    "assumptions" List -> Assumptions, AtOnce, ANYONE;
    "record" Record -> DecisionReply, Once, MEMBERS;
    "mark" Mark -> DecisionReply, Once, &[Role::Judge];
    "decisions" ListDecisions -> Decisions, AtOnce, ANYONE;
    "measure" Measure -> Measurements, AtOnce, ANYONE;
    "trust" ShowTrust -> Trust, AtOnce, ANYONE;
    "remember" Remember -> ObservationReply, Once, MEMBERS;
    "forget" Forget -> ObservationReply, Once, MEMBERS;
    "recall" Recall -> Observations, AtOnce, ANYONE;
}

page!(Assumptions.assumptions: Assumption);

words! {
    AssumptionState {
        Unverified = "unverified",
        Documented = "documented",
        Verified = "verified",
        Stale = "stale",
        Failed = "failed",
    }
}

words! {
    /// Whether someone read that it is so, or ran the real thing.
    Basis {
        Docs = "docs",
        Run = "run",
    }
}

requests! {
    /// Records a claim. For an id that exists the claim must be the same, and the rest is brought up to date.
    pub struct Assume {
        pub id: AssumptionId,
        #[schemars(length(min = 1, max = limits::CLAIM_CHARS))]
        pub claim: String,
        #[schemars(length(max = 100))]
        pub category: Option<String>,
        /// How to test it.
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub method: Option<String>,
        /// What breaks if it is false.
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub blast_radius: Option<String>,
        /// How long a verification lasts. 30 days if absent.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::TASK_TTL_MS))]
        pub fresh_ms: Option<u64>,
    }

    /// Adds evidence that it holds. Only a run verifies it, or clears a failure.
    pub struct Confirm {
        pub id: AssumptionId,
        pub basis: Basis,
        #[schemars(length(min = 1, max = limits::NOTE_CHARS))]
        pub evidence: String,
    }

    /// Marks an assumption as failed, holds the tasks that rest on it, and asks the Chief.
    #[derive(Default)]
    pub struct Refute {
        /// Without it, or if there is none by this id, one is made from `summary`.
        pub id: Option<AssumptionId>,
        /// What turned out not to be so.
        #[schemars(length(min = 1, max = limits::CLAIM_CHARS))]
        pub summary: Option<String>,
        #[schemars(length(max = limits::NOTE_CHARS))]
        pub evidence: Option<String>,
        /// One more task that rests on it.
        pub task_id: Option<TaskId>,
        /// Ways to go on, to offer beside the usual ones.
        #[serde(default)]
        #[schemars(length(max = 6))]
        pub options: Vec<Choice>,
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub recommendation: Option<String>,
    }

    /// Adds assumptions with their history, or none of them. Ids that exist are skipped.
    pub struct Import {
        #[schemars(length(max = limits::ASSUMPTIONS))]
        pub assumptions: Vec<ImportedAssumption>,
    }

    pub struct ImportedAssumption {
        pub assumption: Assume,
        pub created_at: Option<Timestamp>,
        #[schemars(length(max = 200))]
        pub source: Option<String>,
        #[schemars(range(min = 0, max = 1))]
        pub confidence: Option<f64>,
        /// Oldest first.
        #[schemars(length(max = 100))]
        pub evidence: Vec<Evidence>,
    }

    /// Shows one assumption.
    pub struct Show {
        pub id: AssumptionId,
    }

    /// Lists assumptions by id.
    #[derive(Default)]
    pub struct List {
        pub state: Option<AssumptionState>,
        pub cursor: Option<String>,
    }
}

data! {
    pub struct Assumption {
        pub id: AssumptionId,
        pub claim: String,
        pub state: AssumptionState,
        pub category: Option<String>,
        pub method: Option<String>,
        pub blast_radius: Option<String>,
        /// Where an imported one came from, and how sure its author was.
        pub source: Option<String>,
        pub confidence: Option<f64>,
        pub fresh_ms: u64,
        pub added_by: Name,
        pub created_at: Timestamp,
        /// When it last held in a run.
        pub verified_at: Option<Timestamp>,
        /// The latest, oldest first.
        pub evidence: Vec<Evidence>,
        /// The latest tasks that rest on it, finished or not.
        pub tasks: Vec<TaskId>,
    }

    pub struct Evidence {
        pub basis: Basis,
        pub holds: bool,
        pub text: String,
        pub by: Name,
        pub at: Timestamp,
    }

    pub struct AssumptionReply {
        pub assumption: Assumption,
        /// After a failure, the item that the Chief has about it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub escalation_id: Option<Uuid>,
    }

    pub struct Assumptions {
        pub assumptions: Vec<Assumption>,
        pub cursor: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// A new assumption, or a new description of one.
        AssumptionRecorded { assumption: Box<Assumption> },
        AssumptionRestedOn { assumption_id: AssumptionId, task_id: TaskId },
        AssumptionDocumented { assumption_id: AssumptionId, evidence: Evidence },
        AssumptionVerified { assumption_id: AssumptionId, evidence: Evidence },
        AssumptionFailed { assumption_id: AssumptionId, evidence: Evidence },
        AssumptionStale { assumption_id: AssumptionId },
        /// The reply to a failure waits for its tasks to be held, and then for the Chief to have been asked.
        FailurePending { ticket: String, caller: Name, assumption_id: AssumptionId, report: Option<Box<Refute>> },
        FailureSettled { ticket: String },
        DecisionRecorded { decision: Box<Decision> },
        /// `replaced` is the mark that it had.
        DecisionMarked { decision: Box<Decision>, replaced: Option<Marking> },
        /// The registry has been told of all decisions and marks so far.
        CalibrationReported {},
        ObservationShared { note: Note },
        ObservationForgotten { about: String, author: Name },
    }
}
