//! The processes below one process.

use std::{collections::HashMap, time::Duration};

use nix::unistd::Pid;

pub struct Process {
    pub pid: Pid,
    parent: Pid,
    /// Its own and, on Linux, that of the children which it has waited for.
    pub cpu_time: Duration,
    /// 0 for the process that was asked about, 1 for its children, and so on.
    pub depth: usize,
}

#[cfg(target_os = "linux")]
fn all() -> Vec<Process> {
    let millis_per_tick = 1_000 / procfs::ticks_per_second();
    // A process may exit while the table is read.
    let stats = procfs::process::all_processes().into_iter().flatten().flatten().flat_map(|process| process.stat());
    stats
        .map(|stat| {
            let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
            let cpu_time = Duration::from_millis(ticks * millis_per_tick);
            Process { pid: Pid::from_raw(stat.pid), parent: Pid::from_raw(stat.ppid), cpu_time, depth: 0 }
        })
        .collect()
}

#[cfg(not(target_os = "linux"))]
fn all() -> Vec<Process> {
    use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().with_cpu());
    let pid = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32() as i32);
    let describe = |process: &sysinfo::Process| {
        let cpu_time = Duration::from_millis(process.accumulated_cpu_time());
        Some(Process { pid: pid(process.pid()), parent: pid(process.parent()?), cpu_time, depth: 0 })
    };
    system.processes().values().filter_map(describe).collect()
}

/// `root` and its descendants.
pub fn tree(root: Pid) -> Vec<Process> {
    let mut found = Vec::new();
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in all() {
        if process.pid == root {
            found.push(process);
        } else {
            children.entry(process.parent).or_default().push(process);
        }
    }
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        let depth = parent.depth + 1;
        let own = children.remove(&parent.pid).unwrap_or_default();
        found.extend(own.into_iter().map(|child| Process { depth, ..child }));
        next += 1;
    }
    found
}
