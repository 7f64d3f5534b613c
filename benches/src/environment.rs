//! Describes the machine and the versions of the programs, for the top of the report.

use std::{path::PathBuf, process::Command};

use anyhow::Result;
use crewbus_bench::{measure::Options, process::run_to_end};
use procfs::{CpuInfo, Current, Meminfo};

use crate::systems::{bus, etcd, postgres, valkey};

const BYTES_PER_GIB: u64 = 1 << 30;

/// Returns a Markdown list.
pub fn describe(options: &Options) -> Result<String> {
    let cpu = CpuInfo::current()?;
    let memory_gib = Meminfo::current()?.mem_total / BYTES_PER_GIB;
    let mut lines =
        vec![format!("{} cores of {}, {memory_gib} GiB", cpu.num_cores(), cpu.model_name(0).unwrap_or("?"))];

    let mut programs = vec![PathBuf::from(bus::PROGRAM), bus::nats_server_path()?];
    if options.with_peers {
        programs.extend([etcd::PROGRAM, valkey::PROGRAM, postgres::PROGRAM].map(PathBuf::from));
    }
    for program in programs {
        let version = run_to_end(Command::new(program).arg("--version"))?;
        if let Some(first_line) = version.lines().next() {
            lines.push(first_line.to_owned());
        }
    }
    Ok(format!("- {}", lines.join("\n- ")))
}
