//! The service's saved state, and how each event changes it.

mod apply;
mod assumptions;
mod decisions;
mod notes;
mod timers;

use std::collections::BTreeMap;

use crewbus_protocol::{
    AssumptionId, Code, Name, Refusal,
    memory::{Assumption, Refute},
};
use serde::{Deserialize, Serialize};

pub use self::timers::Timer;
pub(crate) use self::{
    assumptions::{add_evidence, stale_at},
    decisions::{
        DECISION_KEY_END, DECISION_KEY_PREFIX, RecentMarks, TOTALS_SERIES, counts_for_decision, counts_for_mark,
        decision_id, decision_key, decision_number,
    },
    notes::normalize_subject,
};
use self::{decisions::DecisionStats, notes::Notes};

/// The state of the `memory` service.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub(crate) assumptions: BTreeMap<AssumptionId, Assumption>,
    /// By request key.
    #[serde(rename = "failing")]
    pub(crate) pending_failures: BTreeMap<String, PendingFailure>,
    pub(crate) decisions: DecisionStats,
    pub(crate) notes: Notes,
}

/// A reported failure of an assumption, whose reply waits for other services.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PendingFailure {
    pub caller: Name,
    pub assumption_id: AssumptionId,
    /// Present while it waits for `delegation` to hold the tasks, and absent while it waits for `escalation`.
    pub report: Option<Box<Refute>>,
}

impl Memory {
    pub(crate) fn find_assumption(&self, id: &AssumptionId) -> Result<&Assumption, Refusal> {
        self.assumptions.get(id).ok_or_else(|| {
            let message = format!("there is no assumption {id}; `crewbus assumption add {id} CLAIM` records it");
            Code::NotFound.because(message)
        })
    }
}
