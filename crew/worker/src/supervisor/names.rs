//! The numbered names of members that share an entry in the settings.

use anyhow::{Result, anyhow};
use crewbus_protocol::Name;
use crewbus_repo::config;

/// The names of an entry's workers.
pub fn worker_names(entry_name: &Name, entry: &config::WorkerConfig) -> Result<Vec<Name>> {
    match entry.count.map_or(1, |count| count.0) {
        1 => Ok(vec![entry_name.clone()]),
        count => (1..=count).map(|number| numbered_name(entry_name.as_str(), number)).collect(),
    }
}

pub fn numbered_name(name: &str, number: usize) -> Result<Name> {
    format!("{name}-{number}").parse().map_err(|error| anyhow!("{}: {name}-{number}: {error}", config::PATH))
}
