//! Agents' decisions and observations. Their verbs are in the table of the `memory` service.
//!
//! A reviewer marks a decision as accepted or corrected. An agent's share of accepted marks is the confidence that is
//! shown beside its observations.

use std::{collections::BTreeMap, ops::AddAssign};

use chrono::NaiveDate;

use crate::{
    Label, Name, TaskId, Timestamp, limits,
    liveness::DecisionCounts,
    usage::{Dimension, Group, LatencyHistogram, TokenUsage},
};

page!(Decisions.decisions: Decision);
page!(Observations.observations: Observation);

string_enum! {
    /// Whether a decision was right, or had to be corrected.
    Verdict {
        Accepted = "accepted",
        Corrected = "corrected",
    }
}

string_enum! {
    /// How far to rely on an observation.
    TrustLevel {
        Authoritative = "authoritative",
        Advisory = "advisory",
        Quarantined = "quarantined",
    }
}

requests! {
    /// Records a decision that the caller has made, and charges its usage to the caller.
    #[schemars(rename = "Record")]
    pub struct RecordDecision {
        /// What sort of decision it is, such as `triage`. Confidence is kept separately for each kind.
        pub kind: Label,
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub summary: Option<String>,
        pub model: Option<Label>,
        /// The prompt that was used, as `id@version`.
        #[schemars(length(max = 100))]
        pub prompt_version: Option<String>,
        #[schemars(range(max = limits::MAX_TTL_MS))]
        pub latency_ms: Option<u64>,
        #[serde(default)]
        pub usage: TokenUsage,
        pub task_id: Option<TaskId>,
        /// What went wrong, if the decision could not be made.
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub error: Option<String>,
    }

    /// Marks another agent's decision as accepted or corrected. Only the Chief may change a mark.
    pub struct Mark {
        #[schemars(length(max = 40))]
        pub id: String,
        pub verdict: Verdict,
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub note: Option<String>,
    }

    /// Lists decisions, newest first. A page may be empty and still not be the last.
    #[derive(Default)]
    pub struct ListDecisions {
        pub agent_id: Option<Name>,
        pub kind: Option<Label>,
        /// Lists only the decisions that have no mark.
        #[serde(default)]
        pub unmarked: bool,
        #[schemars(length(max = 40))]
        pub cursor: Option<String>,
    }

    /// Summarises decisions by agent, kind, model and prompt version. Days are in UTC, and the range includes both
    /// ends.
    #[derive(Default)]
    pub struct Measure {
        pub from: Option<NaiveDate>,
        pub to: Option<NaiveDate>,
        pub agent_id: Option<Name>,
        /// What to group the rows by.
        #[serde(default)]
        #[schemars(length(max = 5))]
        pub by: Vec<Dimension>,
    }

    /// Shares an observation with the crew. It replaces the caller's last observation about the same thing.
    pub struct Remember {
        /// What it is about, such as a path or `customer:42`.
        #[schemars(length(min = 1, max = 200))]
        pub about: String,
        /// The kind of decision whose marks give the observation its confidence. The default is `task`.
        pub kind: Option<Label>,
        #[schemars(length(min = 1, max = limits::MAX_SHORT_TEXT_CHARS))]
        pub text: String,
    }

    /// Removes the caller's observation about something. The Chief may remove anyone's.
    pub struct Forget {
        #[schemars(length(min = 1, max = 200))]
        pub about: String,
        pub agent_id: Option<Name>,
    }

    /// Lists observations, each with its author's confidence.
    #[derive(Default)]
    pub struct Recall {
        /// Lists only the observations whose `about` begins with this, ignoring case.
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
    /// A decision that an agent has recorded.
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
        #[serde(default, skip_serializing_if = "is_unreported")]
        pub usage: TokenUsage,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<TaskId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub error: Option<String>,
        pub mark: Option<Marking>,
    }

    /// A reviewer's mark on a decision.
    pub struct Marking {
        pub verdict: Verdict,
        pub by: Name,
        pub at: Timestamp,
        pub note: Option<String>,
    }

    /// One decision.
    pub struct DecisionReply {
        pub decision: Decision,
    }

    /// One page of decisions.
    pub struct Decisions {
        pub decisions: Vec<Decision>,
        pub cursor: Option<String>,
    }

    /// The totals of some decisions.
    #[derive(Default)]
    pub struct DecisionTotals {
        #[serde(flatten)]
        pub counts: DecisionCounts,
        pub latencies: LatencyHistogram,
    }

    /// The figures for one group of decisions. The percentiles of latency are accurate to about 10%.
    pub struct Measurement {
        #[serde(flatten)]
        pub group: Group,
        #[serde(flatten)]
        pub counts: DecisionCounts,
        /// The share of marks that are corrections.
        pub correction_rate: Option<f64>,
        /// The share of decisions that ended in an error.
        pub error_rate: Option<f64>,
        pub p50_ms: Option<u64>,
        pub p95_ms: Option<u64>,
        pub p99_ms: Option<u64>,
    }

    /// One row for each group.
    pub struct Measurements {
        pub rows: Vec<Measurement>,
    }

    /// An observation, as its author shared it.
    pub struct Note {
        pub about: String,
        pub agent_id: Name,
        pub kind: Label,
        pub text: String,
        pub at: Timestamp,
    }

    /// How reliable an agent has been for one kind of decision.
    #[derive(Copy)]
    pub struct Confidence {
        /// The share of the latest marks that are `accepted`. Absent if there are no marks.
        pub confidence: Option<f64>,
        /// The number of those marks.
        pub samples: usize,
        pub standing: TrustLevel,
    }

    /// An observation, with its author's confidence.
    pub struct Observation {
        #[serde(flatten)]
        pub note: Note,
        #[serde(flatten)]
        pub trust: Confidence,
    }

    /// One observation.
    pub struct ObservationReply {
        pub observation: Observation,
    }

    /// One page of observations.
    pub struct Observations {
        pub observations: Vec<Observation>,
        pub cursor: Option<String>,
    }

    /// An agent's confidence for each kind of decision.
    pub struct Trust {
        pub agent_id: Name,
        pub kinds: BTreeMap<Label, Confidence>,
    }
}

fn is_unreported(usage: &TokenUsage) -> bool {
    usage.is_empty()
}

impl RecordDecision {
    /// A decision of this kind, with no details.
    pub fn new(kind: Label) -> Self {
        Self {
            kind,
            summary: None,
            model: None,
            prompt_version: None,
            latency_ms: None,
            usage: TokenUsage::default(),
            task_id: None,
            error: None,
        }
    }
}

impl AddAssign<&Self> for DecisionTotals {
    fn add_assign(&mut self, other: &Self) {
        self.counts += &other.counts;
        self.latencies += &other.latencies;
    }
}
