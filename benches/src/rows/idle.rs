//! The memory and processor time that `crewbus up` uses while it has nothing to do.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use crewbus_bench::{
    measure::Options,
    process::cpu_percentages,
    report::{Section, TargetResult, format_by_program, format_number, format_table},
};
use tokio::time::sleep;

use crate::systems::bus::Bus;

/// How long the bus is given to finish starting before it is measured.
const SETTLE_TIME: Duration = Duration::from_secs(5);

pub async fn measure(options: &Options) -> Result<Section> {
    let bus = Bus::up()?;
    let duration = 20 * options.turn_duration;
    sleep(SETTLE_TIME).await;

    let processes = bus.processes();
    let cpu_before = processes.cpu_time()?;
    sleep(duration).await;
    let cpu_percent = cpu_percentages(&cpu_before, processes.cpu_time()?, duration);
    let memory_mb = processes.memory_mb()?;

    let table = format_table(["MB", "% of a core"], [[format_by_program(&memory_mb), format_by_program(&cpu_percent)]]);
    let targets = vec![total_under(100.0, " MB", &memory_mb), total_under(1.0, "% of a core", &cpu_percent)];
    Ok(Section::new("Idle `up`", table, targets))
}

/// The target that all the programs together use less than `limit`.
fn total_under(limit: f64, unit: &str, by_program: &BTreeMap<String, f64>) -> TargetResult {
    let total: f64 = by_program.values().sum();
    TargetResult {
        target: format!("under {limit}{unit}"),
        result: format!("{}{unit}", format_number(total)),
        is_met: total < limit,
    }
}
