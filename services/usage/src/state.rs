//! The service's saved state.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Fence, Name, TaskId, Timestamp,
    usage::{Budget, Payer},
};
use crewbus_replica::{Migration, Rollup, SavedState};
use serde::{Deserialize, Serialize};

use crate::{attempts::EndedAttempts, channels::Run, prices::OwnerPrices, rows::Row};

pub const MIGRATIONS: &[Migration] = &[forget_runs_under_way];

/// Version 1 kept one total for each channel, with no models. It served only to match reports that were on their way.
fn forget_runs_under_way(saved: &mut SavedState) {
    saved.remove("state/heard");
    saved.remove("state/last_task");
}

/// A workspace's usage, prices and budgets.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// All usage, by day, agent, kind and model. It serves the queries that do not mention tasks, since it has far
    /// fewer rows than `task_totals`.
    #[serde(rename = "days")]
    pub(crate) day_totals: Rollup<Row>,
    /// The same usage, divided by task and attempt as well.
    #[serde(rename = "tasks")]
    pub(crate) task_totals: Rollup<Row>,
    /// What the channels have reported during each agent's latest run.
    #[serde(default)]
    pub(crate) runs: BTreeMap<Name, Run>,
    #[serde(default)]
    pub(crate) ended: EndedAttempts,
    pub(crate) running: BTreeMap<TaskId, RunningAttempt>,
    /// The entries of `running`, ordered by agent.
    pub(crate) working_on: BTreeSet<(Name, TaskId)>,
    pub(crate) prices: OwnerPrices,
    /// By id.
    pub(crate) budgets: BTreeMap<String, Budget>,
    /// The agents and tasks whose work the other services have been told to stop.
    pub(crate) stopped: BTreeSet<Payer>,
}

/// An attempt at a task, whose time is being charged.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningAttempt {
    pub agent: Name,
    pub fence: Option<Fence>,
    #[serde(rename = "since")]
    pub charged_until: Timestamp,
}

/// The archive key of a meter's highest reading. A meter is the running totals in one ASP run's heartbeats.
pub fn meter_key(meter: &str) -> String {
    format!("meter {meter}")
}

/// The archive key of an attempt's outcome. No two attempts have the same fence.
pub fn outcome_key(fence: Fence) -> String {
    format!("outcome {fence}")
}
