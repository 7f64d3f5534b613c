//! What the judge concludes about one merge candidate.

use crewbus_protocol::{Resource, TaskId, escalation::EscalationToChiefAgentic, verification::Concern};

/// The conclusion about a candidate. It is reported to the bus only when the candidate is at the front of the queue.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Passed {
        evidence: String,
    },
    /// The submission is at fault, which uses one of its task's attempts.
    Rejected {
        evidence: String,
        concern: Option<Concern>,
    },
    /// The submission goes back to a worker, because other work has overtaken it or to have a concern explained. Its
    /// task gets a lease on `files`.
    Returned {
        reason: String,
        files: Vec<Resource>,
        concern: Option<Concern>,
    },
    /// A judge cannot pass it alone, so it is left for a person. With `for_chief`, only the Chief may pass it.
    Referred {
        reason: String,
        for_chief: bool,
        concern: Option<Concern>,
    },
    /// The task's criteria are at fault, and not the work.
    Escalated(Box<EscalationToChiefAgentic>),
    /// The base is at fault, and needs a triage task to repair it.
    BrokenBase(BrokenBase),
    /// The stack cannot be replayed until the Chief has answered a question about it.
    WaitsForChief,
    /// The task or the stack has changed since it was read.
    Outdated,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BrokenBase {
    pub evidence: String,
    /// The task whose check the base fails, if it is not simply the default check.
    pub check_of: Option<TaskId>,
    /// How the submission itself failed. It is rejected with this if the Chief has chosen to live with the broken base.
    pub submission_failure: Option<String>,
}

impl Finding {
    pub fn rejected(evidence: impl Into<String>) -> Self {
        Self::Rejected { evidence: evidence.into(), concern: None }
    }

    pub fn returned(reason: impl Into<String>, files: Vec<Resource>) -> Self {
        Self::Returned { reason: reason.into(), files, concern: None }
    }

    pub fn referred(reason: impl Into<String>) -> Self {
        Self::Referred { reason: reason.into(), for_chief: false, concern: None }
    }

    pub fn referred_to_chief(reason: impl Into<String>) -> Self {
        Self::Referred { reason: reason.into(), for_chief: true, concern: None }
    }
}
