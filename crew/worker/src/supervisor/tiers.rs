//! Works out from the settings which other workers go before one, for new tasks and for rejected ones.

use anyhow::Result;
use crewbus_protocol::{Name, delegation::PreferredWorkers};
use crewbus_repo::config::{Config, Tier};

use super::names::worker_names;

/// Returns `None` if no worker goes before those of this entry. The names are those in the settings.
pub fn preferred_workers(config: &Config, entry_name: &Name) -> Result<Option<PreferredWorkers>> {
    // A worker that was started by hand may have no entry.
    let own_tier = config.workers.get(entry_name).and_then(|entry| entry.tier);
    let mut preferred = PreferredWorkers::default();
    for (other_name, other) in &config.workers {
        if rank(other.tier) < rank(own_tier) {
            preferred.new_tasks.extend(worker_names(other_name, other)?);
        } else if rank(other.tier) > rank(own_tier) {
            preferred.rejected_tasks.extend(worker_names(other_name, other)?);
        }
    }
    Ok(Some(preferred).filter(|preferred| *preferred != PreferredWorkers::default()))
}

/// A new task goes to the lowest rank that has a worker for it, and a rejected task to the highest.
fn rank(tier: Option<Tier>) -> u8 {
    match tier {
        Some(Tier::First) => 0,
        None => 1,
        Some(Tier::Takeover) => 2,
    }
}
