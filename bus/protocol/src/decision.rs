//! What agents have decided, how that was marked, and what they have observed. The memory service has the verbs.

use chrono::NaiveDate;

use crate::{Label, Name, TaskId, Timestamp, limits, liveness::Counts, usage::Latencies, words};

words! {
    Verdict {
        Accepted = "accepted",
        Corrected = "corrected",
    }
}

words! {
    /// How far to rely on an observation.
    Standing {
        Authoritative = "authoritative",
        Advisory = "advisory",
        Quarantined = "quarantined",
    }
}

page!(Decisions.decisions: Decision);
page!(Observations.observations: Observation);

requests! {
    /// Records a decision of the caller's. Its usage is charged to the caller.
    pub struct Record {
        /// What sort of decision it is, such as `triage`. Trust is kept for each kind.
        pub kind: Label,
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub summary: Option<String>,
        pub model: Option<Label>,
        #[schemars(length(max = 100))]
        pub prompt_version: Option<String>,
        #[schemars(range(max = limits::MAX_TTL_MS))]
        pub latency_ms: Option<u64>,
        #[serde(default)]
        pub usage: crate::usage::Used,
        pub task_id: Option<TaskId>,
        /// What went wrong, if it could not be made.
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub error: Option<String>,
    }

    /// Marks someone else's decision. Only the Chief changes a mark.
    pub struct Mark {
        #[schemars(length(max = 40))]
        pub id: String,
        pub verdict: Verdict,
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub note: Option<String>,
    }

    /// Lists decisions, newest first. A page may be empty and still not be the last.
    #[derive(Default)]
    pub struct ListDecisions {
        pub agent_id: Option<Name>,
        pub kind: Option<Label>,
        #[serde(default)]
        pub unmarked: bool,
        #[schemars(length(max = 40))]
        pub cursor: Option<String>,
    }

    /// Sums up decisions by agent, kind, model and prompt version. Days are in UTC, and both ends count.
    #[derive(Default)]
    pub struct Measure {
        pub from: Option<NaiveDate>,
        pub to: Option<NaiveDate>,
        pub agent_id: Option<Name>,
        #[serde(default)]
        #[schemars(length(max = 5))]
        pub by: Vec<crate::usage::Dimension>,
    }

    /// Shares an observation. It takes the place of the caller's last one about the same thing.
    pub struct Remember {
        /// What it is about, such as a path or `customer:42`.
        #[schemars(length(min = 1, max = 200))]
        pub about: String,
        /// The kind of decision whose record vouches for it. `task` if absent.
        pub kind: Option<Label>,
        #[schemars(length(min = 1, max = limits::CLAIM_CHARS))]
        pub text: String,
    }

    /// Takes back the caller's observation about something or, from the Chief, anyone's.
    pub struct Forget {
        #[schemars(length(min = 1, max = 200))]
        pub about: String,
        pub agent_id: Option<Name>,
    }

    /// Lists observations, each with its author's confidence.
    #[derive(Default)]
    pub struct Recall {
        /// The start of what they are about, in any case.
        #[schemars(length(max = 200))]
        pub about: Option<String>,
        pub agent_id: Option<Name>,
        pub cursor: Option<String>,
    }

    /// Shows an agent's confidence for each kind of decision.
    pub struct ShowTrust {
        pub agent_id: Name,
    }
}

data! {
    #[schemars(rename = "AgentDecision")]
    pub struct Decision {
        pub id: String,
        pub agent_id: Name,
        pub at: Timestamp,
        pub kind: Label,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub summary: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<Label>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub prompt_version: Option<String>,
        pub latency_ms: Option<u64>,
        #[serde(default, skip_serializing_if = "crate::usage::Used::is_nothing")]
        pub usage: crate::usage::Used,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<TaskId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub error: Option<String>,
        pub mark: Option<Marking>,
    }

    pub struct Marking {
        pub verdict: Verdict,
        pub by: Name,
        pub at: Timestamp,
        pub note: Option<String>,
    }

    pub struct DecisionReply {
        pub decision: Decision,
    }

    pub struct Decisions {
        pub decisions: Vec<Decision>,
        pub cursor: Option<String>,
    }

    #[derive(Default)]
    pub struct Results {
        #[serde(flatten)]
        pub counts: Counts,
        pub latencies: Latencies,
    }

    pub struct Measurement {
        #[serde(flatten)]
        pub group: crate::usage::Group,
        #[serde(flatten)]
        pub counts: Counts,
        /// The share of marks that are corrections.
        pub correction_rate: Option<f64>,
        pub error_rate: Option<f64>,
        /// Within a tenth.
        pub p50_ms: Option<u64>,
        pub p95_ms: Option<u64>,
        pub p99_ms: Option<u64>,
    }

    pub struct Measurements {
        pub rows: Vec<Measurement>,
    }

    pub struct Note {
        pub about: String,
        pub agent_id: Name,
        pub kind: Label,
        pub text: String,
        pub at: Timestamp,
    }

    #[derive(Copy)]
    pub struct Confidence {
        /// The share of the latest marks for the kind that are `accepted`. Absent with none.
        pub confidence: Option<f64>,
        pub samples: usize,
        pub standing: Standing,
    }

    pub struct Observation {
        #[serde(flatten)]
        pub note: Note,
        #[serde(flatten)]
        pub trust: Confidence,
    }

    pub struct ObservationReply {
        pub observation: Observation,
    }

    pub struct Observations {
        pub observations: Vec<Observation>,
        pub cursor: Option<String>,
    }

    pub struct Trust {
        pub agent_id: Name,
        pub kinds: std::collections::BTreeMap<Label, Confidence>,
    }
}

impl Record {
    pub fn of(kind: Label) -> Self {
        let (summary, model, prompt_version, latency_ms, usage, task_id, error) = Default::default();
        Self { kind, summary, model, prompt_version, latency_ms, usage, task_id, error }
    }
}

impl std::ops::AddAssign<&Self> for Results {
    fn add_assign(&mut self, other: &Self) {
        self.counts += &other.counts;
        self.latencies += &other.latencies;
    }
}
