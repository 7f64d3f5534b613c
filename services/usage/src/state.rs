//! The service's saved state.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Name, TaskId, Timestamp,
    usage::{Budget, Channel, Charge, Dimension, Payer, PriceTable, Totals},
};
use crewbus_replica::{Rollup, Series};
use serde::{Deserialize, Serialize};

/// Describes [`Usage::day_totals`].
pub const DAY_SERIES: Series =
    Series { name: "days", dimensions: &[Dimension::Agent, Dimension::Kind, Dimension::Model] };
/// Describes [`Usage::task_totals`].
pub const TASK_SERIES: Series =
    Series { name: "tasks", dimensions: &[Dimension::Agent, Dimension::Kind, Dimension::Model, Dimension::Task] };
/// Where the model is among a row's labels, in both series.
pub const MODEL_LABEL_INDEX: usize = 2;

/// A workspace's usage, prices and budgets.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// All usage, by day, agent, kind and model. It serves the queries that do not mention tasks, since it has far
    /// fewer rows than `task_totals`.
    #[serde(rename = "days")]
    pub(crate) day_totals: Rollup<Totals>,
    /// The same usage, divided by task as well.
    #[serde(rename = "tasks")]
    pub(crate) task_totals: Rollup<Totals>,
    #[serde(rename = "heard")]
    pub(crate) runs: BTreeMap<Name, RunUsage>,
    /// The task that each agent has worked on most recently.
    pub(crate) last_task: BTreeMap<Name, TaskId>,
    pub(crate) running: BTreeMap<TaskId, RunningAttempt>,
    /// The entries of `running`, ordered by agent.
    pub(crate) working_on: BTreeSet<(Name, TaskId)>,
    pub(crate) prices: PriceTable,
    /// By id.
    pub(crate) budgets: BTreeMap<String, Budget>,
    /// The agents and tasks whose work the other services have been told to stop.
    pub(crate) stopped: BTreeSet<Payer>,
}

/// What the channels have reported during an agent's latest run.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunUsage {
    #[serde(rename = "at")]
    pub last_report_at: Timestamp,
    /// The running total of each channel.
    pub channels: BTreeMap<Channel, Totals>,
    /// The latest charges that have tokens with no cost. Another channel may yet report that cost.
    #[serde(rename = "unpriced")]
    pub unpriced_charges: Vec<Charge>,
}

/// An attempt at a task, whose time is being charged.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningAttempt {
    pub agent: Name,
    #[serde(rename = "since")]
    pub charged_until: Timestamp,
}

/// The archive key of a meter's highest reading. A meter is the running totals in one ASP run's heartbeats.
pub fn meter_key(meter: &str) -> String {
    format!("meter {meter}")
}
