//! The seven audits, which test how well the crew is governed, and the conformance level (0 to 3) that they add up to.
//!
//! An audit passes only on evidence from the ledger, so with no evidence it fails.

mod checks;
mod evidence;
mod profile;

use crewbus_nats::Client;
use crewbus_protocol::Refusal;
use serde_json::Value;

pub use self::checks::Audit;
use self::evidence::Evidence;

pub const MAX_LEVEL: u8 = 3;

/// The result of all the audits.
pub struct AuditReport {
    /// The highest level at which every audit has passed, along with those of all lower levels.
    pub level: u8,
    pub audits: Vec<Audit>,
    /// What must be done to reach the next level.
    pub next_steps: Vec<String>,
    /// The conformance profile: a document that declares the level, and what the crew consists of.
    pub profile: Value,
}

/// Gathers the evidence, and runs every audit on it.
pub async fn run(client: &Client) -> Result<AuditReport, Refusal> {
    let evidence = Evidence::gather(client).await?;
    let audits = checks::run_all(&evidence);

    let lowest_failed_level = audits.iter().filter(|audit| !audit.passed).map(|audit| audit.level).min();
    let level = lowest_failed_level.map_or(MAX_LEVEL, |failed| failed - 1);
    let next_level_audits = audits.iter().filter(|audit| audit.level == level + 1);
    let next_steps = next_level_audits.flat_map(|audit| audit.fixes.clone()).collect();

    Ok(AuditReport { level, audits, next_steps, profile: profile::build(&evidence, level) })
}
