//! The `memory` service, and its assumptions. An assumption is something that the work takes to be true of the outside
//! world. When one turns out to be false, the tasks that depend on it stop.
//!
//! The service's other verbs have their types in [`super::decision`].

use uuid::Uuid;

use super::decision::{
    Decision, DecisionReply, Decisions, Forget, ListDecisions, Mark, Marking, Measure, Measurements, Note,
    ObservationReply, Observations, Recall, RecordDecision, Remember, ShowTrust, Trust,
};
use crate::{
    AssumptionId, Name, Role, TaskId, Timestamp,
    delegation::Imported,
    escalation::Choice,
    limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

/// How long a verification lasts, unless the assumption sets `fresh_ms`.
pub const DEFAULT_FRESH_MS: u64 = 30 * 24 * 3_600_000;

verbs! {
    service: Memory, schemas: "memory";
    "assume" Assume -> AssumptionReply, Deduplicated, MEMBERS;
    "confirm" Confirm -> AssumptionReply, Deduplicated, MEMBERS;
    "refute" Refute -> AssumptionReply, Deduplicated, MEMBERS, max_bytes: limits::MAX_MESSAGE_BYTES;
    "import" Import -> Imported, Deduplicated, CHIEF_ONLY, max_bytes: limits::MAX_IMPORT_BYTES;
    "assumption" Show -> AssumptionReply, Immediate, ANYONE;
    "assumptions" List -> Assumptions, Immediate, ANYONE;
    "record" RecordDecision -> DecisionReply, Deduplicated, MEMBERS;
    "mark" Mark -> DecisionReply, Deduplicated, &[Role::Judge];
    "decisions" ListDecisions -> Decisions, Immediate, ANYONE;
    "measure" Measure -> Measurements, Immediate, ANYONE;
    "trust" ShowTrust -> Trust, Immediate, ANYONE;
    "remember" Remember -> ObservationReply, Deduplicated, MEMBERS;
    "forget" Forget -> ObservationReply, Deduplicated, MEMBERS;
    "recall" Recall -> Observations, Immediate, ANYONE;
}

page!(Assumptions.assumptions: Assumption);

string_enum! {
    /// How well an assumption is supported. It is `documented` if someone has only read that it holds, `verified` if it
    /// held in a real run, and `stale` if that run was too long ago.
    AssumptionState {
        Unverified = "unverified",
        Documented = "documented",
        Verified = "verified",
        Stale = "stale",
        Failed = "failed",
    }
}

string_enum! {
    /// Where evidence comes from: reading documentation, or running the real thing.
    Basis {
        Docs = "docs",
        Run = "run",
    }
}

requests! {
    /// Records an assumption. If the id already exists, the claim must be the same, and the other fields are updated.
    pub struct Assume {
        pub id: AssumptionId,
        /// What is taken to be true.
        #[schemars(length(min = 1, max = limits::MAX_SHORT_TEXT_CHARS))]
        pub claim: String,
        #[schemars(length(max = 100))]
        pub category: Option<String>,
        /// How to test it.
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub method: Option<String>,
        /// What breaks if it is false.
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub blast_radius: Option<String>,
        /// How long a verification lasts. The default is 30 days.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TASK_TTL_MS))]
        pub fresh_ms: Option<u64>,
    }

    /// Adds evidence that an assumption holds. Only evidence from a run verifies it, or clears a failure.
    pub struct Confirm {
        pub id: AssumptionId,
        pub basis: Basis,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub evidence: String,
    }

    /// Marks an assumption as failed, stops the tasks that depend on it, and asks the Chief.
    #[derive(Default)]
    pub struct Refute {
        /// If this is absent, or no assumption has this id, a new assumption is made from `summary`.
        pub id: Option<AssumptionId>,
        /// What turned out to be false.
        #[schemars(length(min = 1, max = limits::MAX_SHORT_TEXT_CHARS))]
        pub summary: Option<String>,
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub evidence: Option<String>,
        /// A further task that depends on the assumption.
        pub task_id: Option<TaskId>,
        /// Options to offer the Chief, besides the usual ones.
        #[serde(default)]
        #[schemars(length(max = 6))]
        pub options: Vec<Choice>,
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub recommendation: Option<String>,
    }

    /// Adds assumptions with their history, either all of them or none. It skips the ids that already exist.
    pub struct Import {
        #[schemars(length(max = limits::MAX_ASSUMPTIONS))]
        pub assumptions: Vec<ImportedAssumption>,
    }

    /// One assumption of an import.
    pub struct ImportedAssumption {
        pub assumption: Assume,
        pub created_at: Option<Timestamp>,
        /// Where it came from.
        #[schemars(length(max = 200))]
        pub source: Option<String>,
        /// How sure its author was, from 0 to 1.
        #[schemars(range(min = 0, max = 1))]
        pub confidence: Option<f64>,
        /// Its evidence, oldest first.
        #[schemars(length(max = 100))]
        pub evidence: Vec<Evidence>,
    }

    /// Shows one assumption.
    pub struct Show {
        pub id: AssumptionId,
    }

    /// Lists assumptions in the order of their ids.
    #[derive(Default)]
    pub struct List {
        pub state: Option<AssumptionState>,
        pub cursor: Option<String>,
    }
}

data! {
    /// Something that the work takes to be true.
    pub struct Assumption {
        pub id: AssumptionId,
        pub claim: String,
        pub state: AssumptionState,
        pub category: Option<String>,
        /// How to test it.
        pub method: Option<String>,
        /// What breaks if it is false.
        pub blast_radius: Option<String>,
        /// Where an imported assumption came from.
        pub source: Option<String>,
        /// How sure the author of an imported assumption was.
        pub confidence: Option<f64>,
        /// How long a verification lasts.
        pub fresh_ms: u64,
        pub added_by: Name,
        pub created_at: Timestamp,
        /// When it last held in a run.
        pub verified_at: Option<Timestamp>,
        /// The latest evidence, oldest first.
        pub evidence: Vec<Evidence>,
        /// The latest tasks that depend on it, finished or not.
        pub tasks: Vec<TaskId>,
    }

    /// Evidence for or against an assumption.
    pub struct Evidence {
        pub basis: Basis,
        /// Whether it supports the assumption.
        pub holds: bool,
        pub text: String,
        pub by: Name,
        pub at: Timestamp,
    }

    /// One assumption.
    pub struct AssumptionReply {
        pub assumption: Assumption,
        /// After a failure, the escalation that asks the Chief about it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub escalation_id: Option<Uuid>,
    }

    /// One page of assumptions.
    pub struct Assumptions {
        pub assumptions: Vec<Assumption>,
        pub cursor: Option<String>,
    }

    /// An event of the `memory` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// An assumption was added, or its description has changed.
        AssumptionRecorded { assumption: Box<Assumption> },
        /// A task depends on the assumption.
        AssumptionRestedOn { assumption_id: AssumptionId, task_id: TaskId },
        AssumptionDocumented { assumption_id: AssumptionId, evidence: Evidence },
        AssumptionVerified { assumption_id: AssumptionId, evidence: Evidence },
        AssumptionFailed { assumption_id: AssumptionId, evidence: Evidence },
        /// Its last verification is too old.
        AssumptionStale { assumption_id: AssumptionId },
        /// The reply to a reported failure waits until its tasks are stopped, and then until the Chief has been asked.
        FailurePending {
            #[serde(rename = "ticket")]
            request_key: String,
            caller: Name,
            assumption_id: AssumptionId,
            report: Option<Box<Refute>>,
        },
        /// That reply has been sent.
        FailureSettled {
            #[serde(rename = "ticket")]
            request_key: String,
        },
        DecisionRecorded { decision: Box<Decision> },
        /// A decision was marked. `replaced` is the mark that it had before.
        DecisionMarked { decision: Box<Decision>, replaced: Option<Marking> },
        /// The `registry` service has been sent all the decisions and marks so far.
        CalibrationReported {},
        ObservationShared { note: Note },
        ObservationForgotten { about: String, author: Name },
    }
}
