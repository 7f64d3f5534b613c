//! Reads the file that makes a replay of past tasks a prompt's gate.

use std::path::Path;

use anyhow::Result;
use crewbus_protocol::Name;
use crewbus_worker::eval_replay::{MAX_TASKS, MAX_WORKERS};
use schemars::JsonSchema;
use serde::Deserialize;

use super::read_document;

pub const DEFAULT_TASK_COUNT: usize = 10;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayGate {
    /// The workers that do the tasks again.
    #[serde(rename = "replay")]
    #[schemars(length(min = 1, max = MAX_WORKERS))]
    pub workers: Vec<Name>,
    /// How many of the latest accepted tasks they do.
    #[serde(default = "default_task_count")]
    #[schemars(range(min = 1, max = MAX_TASKS))]
    pub last: usize,
    /// The share of those tasks that each worker must pass. The default is the prompt's `rollback_threshold`.
    #[schemars(range(min = 0, max = 1))]
    pub pass_rate: Option<f64>,
    /// In US dollars.
    #[schemars(range(min = 0))]
    pub budget: Option<f64>,
    pub budget_tokens: Option<u64>,
}

fn default_task_count() -> usize {
    DEFAULT_TASK_COUNT
}

/// Returns `None` for a file that does not describe a replay.
pub fn read(path: &Path) -> Result<Option<ReplayGate>> {
    let mut document = read_document(path)?;
    if !document.has("replay") {
        return Ok(None);
    }
    // One worker need not be written as a list.
    if let Some(worker) = document.fields.get_mut("replay").filter(|workers| workers.is_string()) {
        *worker = vec![worker.take()].into();
    }
    Ok(Some(document.read()?))
}
