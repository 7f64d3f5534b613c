//! The `spread` row: how evenly the leaders of many workspaces' services are spread as processes are added.

use anyhow::{Context, Result, ensure};
use crewbus_bench::{
    process::Server,
    report::{Section, TargetResult, format_number, format_table},
};

use crate::systems::{bus::Bus, cluster};

const WORKSPACES: usize = 40;
const MAX_PROCESSES: usize = 5;

pub async fn measure() -> Result<Section> {
    let mut bus = cluster::start(1).await?;
    add_workspaces(&bus)?;

    let mut rows = Vec::new();
    let mut worst_imbalance = 0.0;
    for processes in 1..=MAX_PROCESSES {
        if processes > 1 {
            bus.add_service_process()?;
        }
        let leader_counts = cluster::wait_for_leaders(&bus, WORKSPACES).await?;
        let busiest = leader_counts.iter().max().context("no process answers")?;
        let total: usize = leader_counts.iter().sum();
        // This is the busiest process's number of leaders over the mean.
        let imbalance = (busiest * processes) as f64 / total as f64;
        worst_imbalance = imbalance.max(worst_imbalance);

        let shown_counts: Vec<_> = leader_counts.iter().map(usize::to_string).collect();
        rows.push([processes.to_string(), shown_counts.join(", "), format_number(imbalance)]);
    }

    let table = format_table(["Processes", "Leaders in each", "Busiest over the mean"], rows);
    let target = TargetResult::at_most(1.1, worst_imbalance, "the mean in any process");
    Ok(Section::new("Leaders of 40 workspaces", table, vec![target]))
}

/// Adds all the workspaces at once, except `main`, which exists already.
fn add_workspaces(bus: &Bus) -> Result<()> {
    let mut commands = Vec::new();
    for index in 1..WORKSPACES {
        let name = format!("team-{index}");
        commands.push(Server::start_quietly(bus.operator_command().args(["workspace", "add", &name]))?);
    }
    for mut command in commands {
        ensure!(command.child.wait()?.success(), "a workspace was not added");
    }
    Ok(())
}
