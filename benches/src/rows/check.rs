//! `crewbus lease check FILE` from its start to its exit, beside the start of Node, which the harnesses run on.

use std::{path::PathBuf, process::Command};

use anyhow::Result;
use crewbus_protocol::Role;

use crate::{
    load::{Contender, Figures, Plan, Work, race},
    report::{Section, Verdict},
    repository,
    server::{Processes, output},
    systems::bus::Bus,
};

impl Work for Command {
    async fn once(&mut self) -> Result<()> {
        output(self).map(drop)
    }
}

/// The newest, and the machine's own if it has one.
fn nodes() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut found: Vec<_> = std::env::split_paths(&path).filter_map(|at| at.join("node").canonicalize().ok()).collect();
    found.dedup();
    found
}

pub async fn measure(plan: &Plan) -> Result<Section> {
    let (bus, repository) = (Bus::up()?, repository::with_config("")?);
    let token = bus.tokens("agent", Role::Agent, 1).await?.remove(0);
    let lease = |args: &[&str]| {
        let mut command = bus.command();
        command.current_dir(&repository).env("CREWBUS_TOKEN", token.reveal()).arg("lease").args(args);
        command
    };
    output(&mut lease(&["acquire", "src", "--ttl", "1h"]))?;
    let contender = Contender::new("crewbus lease check", bus.processes(), vec![lease(&["check", "src/main.rs"])]);
    beside_node("A whole process", vec![contender], plan).await
}

/// Each of ours is held to half of Node's time.
pub async fn beside_node(title: &'static str, mut contenders: Vec<Contender>, plan: &Plan) -> Result<Section> {
    let ours = contenders.len();
    for node in nodes().into_iter().filter(|_| plan.peers) {
        let (version, mut command) = (output(Command::new(&node).arg("--version"))?, Command::new(node));
        // A machine's own settings, such as further certificates to load, can triple its time.
        command.args(["-e", "0"]).env_clear();
        contenders.push(Contender::new(format!("node -e 0, {}", version.trim()), Processes::default(), vec![command]));
    }
    let figures = race(plan, contenders).await?;
    let (ours, nodes) = figures.split_at(ours);
    let slowest = ours.iter().map(Figures::median_ms).fold(0.0, f64::max);
    let fastest = nodes.iter().map(Figures::median_ms).reduce(f64::min);
    let verdict = fastest.map(|node| Verdict::at_most(0.5, slowest / node, "the faster `node -e 0`"));
    Ok(Section::of_latencies(title, &figures, Vec::from_iter(verdict)))
}
