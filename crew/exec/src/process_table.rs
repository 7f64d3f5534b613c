//! Lists the descendants of a process.

use std::{collections::HashMap, time::Duration};

use nix::unistd::Pid;

pub struct Process {
    pub pid: Pid,
    parent: Pid,
    /// Its own processor time and, on Linux, that of the children which it has waited for.
    pub cpu_time: Duration,
    /// 0 for the root of the [`tree`], 1 for its children, and so on.
    pub depth: usize,
}

/// The process `root` and its descendants, parents first.
pub fn tree(root: Pid) -> Vec<Process> {
    let mut found = Vec::new();
    let mut children_by_parent: HashMap<Pid, Vec<Process>> = HashMap::new();
    for process in all_processes() {
        if process.pid == root {
            found.push(process);
        } else {
            children_by_parent.entry(process.parent).or_default().push(process);
        }
    }

    let mut next = 0;
    while let Some(parent) = found.get(next) {
        let depth = parent.depth + 1;
        for child in children_by_parent.remove(&parent.pid).unwrap_or_default() {
            found.push(Process { depth, ..child });
        }
        next += 1;
    }
    found
}

/// How many bytes a process, and the children which it has waited for, have written to files, pipes and terminals.
#[cfg(target_os = "linux")]
pub fn written_bytes(pid: Pid) -> Option<u64> {
    let io = procfs::process::Process::new(pid.as_raw()).ok()?.io().ok()?;
    Some(io.wchar)
}

#[cfg(not(target_os = "linux"))]
pub fn written_bytes(_pid: Pid) -> Option<u64> {
    None
}

#[cfg(target_os = "linux")]
fn all_processes() -> Vec<Process> {
    let millis_per_tick = 1_000 / procfs::ticks_per_second();
    let Ok(table) = procfs::process::all_processes() else { return Vec::new() };

    let mut processes = Vec::new();
    for entry in table {
        // A process may exit while the table is read.
        let Ok(stat) = entry.and_then(|process| process.stat()) else { continue };
        let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
        let cpu_time = Duration::from_millis(ticks * millis_per_tick);
        processes.push(Process { pid: Pid::from_raw(stat.pid), parent: Pid::from_raw(stat.ppid), cpu_time, depth: 0 });
    }
    processes
}

#[cfg(not(target_os = "linux"))]
fn all_processes() -> Vec<Process> {
    use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().with_cpu());
    let convert_pid = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32() as i32);

    let mut processes = Vec::new();
    for process in system.processes().values() {
        let Some(parent) = process.parent() else { continue };
        let cpu_time = Duration::from_millis(process.accumulated_cpu_time());
        processes.push(Process { pid: convert_pid(process.pid()), parent: convert_pid(parent), cpu_time, depth: 0 });
    }
    processes
}
