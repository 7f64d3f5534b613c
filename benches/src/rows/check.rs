//! The time of `crewbus lease check FILE`, from its start to its exit.

use anyhow::Result;
use crewbus_bench::{
    measure::{Contender, Options},
    process::run_to_end,
    report::Section,
};

use super::node::measure_beside_node;
use crate::{repository, systems::bus::Bus};

pub async fn measure(options: &Options) -> Result<Section> {
    let bus = Bus::up()?;
    let repository = repository::with_config("")?;
    let token = bus.issue_token("agent").await?;
    let lease_command = |args: &[&str]| {
        let mut command = bus.command();
        command.current_dir(&repository).env("CREWBUS_TOKEN", token.reveal()).arg("lease").args(args);
        command
    };
    run_to_end(&mut lease_command(&["acquire", "src", "--ttl", "1h"]))?;

    let check = lease_command(&["check", "src/main.rs"]);
    let contender = Contender::new("crewbus lease check", bus.processes(), vec![check]);
    measure_beside_node("A whole process", vec![contender], options).await
}
