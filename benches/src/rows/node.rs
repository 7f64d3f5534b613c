//! Compares the run time of short commands with the start-up time of Node, which the harnesses run on.

use std::{path::PathBuf, process::Command};

use anyhow::Result;
use crewbus_bench::{
    measure::{Contender, Measurements, Options, run_rounds},
    process::{ProcessTree, run_to_end},
    report::{Section, TargetResult},
};

/// Measures the contenders beside each `node` on `PATH`. The slowest of them should take half the fastest Node's time.
pub async fn measure_beside_node(
    title: &'static str,
    mut contenders: Vec<Contender>,
    options: &Options,
) -> Result<Section> {
    let crewbus_count = contenders.len();
    if options.with_peers {
        for node in node_programs() {
            contenders.push(node_contender(node)?);
        }
    }
    let results = run_rounds(options, contenders).await?;

    let (crewbus_results, node_results) = results.split_at(crewbus_count);
    let slowest_crewbus_ms = crewbus_results.iter().map(Measurements::median_ms).fold(0.0, f64::max);
    let mut targets = Vec::new();
    if let Some(fastest_node_ms) = node_results.iter().map(Measurements::median_ms).reduce(f64::min) {
        targets.push(TargetResult::at_most(0.5, slowest_crewbus_ms / fastest_node_ms, "the faster `node -e 0`"));
    }
    Ok(Section::of_latencies(title, &results, targets))
}

/// Each `node` on `PATH`. That is the newest, which `benches/run` installs, and the machine's own if it has one.
fn node_programs() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut programs: Vec<_> =
        std::env::split_paths(&path).filter_map(|folder| folder.join("node").canonicalize().ok()).collect();
    programs.dedup();
    programs
}

fn node_contender(node: PathBuf) -> Result<Contender> {
    let version = run_to_end(Command::new(&node).arg("--version"))?;
    let mut command = Command::new(node);
    // A machine's own environment, such as a variable that names more certificates to load, can triple Node's time.
    command.args(["-e", "0"]).env_clear();
    Ok(Contender::new(format!("node -e 0, {}", version.trim()), ProcessTree::default(), vec![command]))
}
