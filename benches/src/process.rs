//! Starts and stops the processes that are measured, and reads their processor time and memory.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::process::{Process, Stat, all_processes};
use tokio::time::sleep;

const RETRY_TIMEOUT: Duration = Duration::from_secs(90);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// A process that runs in the background. It is stopped when this is dropped.
pub struct Server {
    pub child: Child,
    /// The name of its program, without the directory.
    program: String,
}

impl Server {
    pub fn start(command: &mut Command) -> Result<Self> {
        let program = command.get_program().to_string_lossy().rsplit('/').next().unwrap_or_default().to_owned();
        let child =
            command.stdin(Stdio::null()).spawn().with_context(|| format!("cannot run {program}; use benches/run"))?;
        Ok(Self { child, program })
    }

    /// Starts the command and discards its output.
    pub fn start_quietly(command: &mut Command) -> Result<Self> {
        Self::start(command.stdout(Stdio::null()).stderr(Stdio::null()))
    }

    /// Sends the signal if the process is still running, and waits for it to exit.
    pub fn stop(&mut self, signal: Signal) {
        let is_running = matches!(self.child.try_wait(), Ok(None));
        if is_running {
            // Neither call can fail for a child that we have not yet waited for, and its exit status does not matter.
            _ = kill(Pid::from_raw(self.child.id() as i32), signal);
            _ = self.child.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop(Signal::SIGINT);
    }
}

/// Some servers with all their descendants.
#[derive(Default)]
pub struct ProcessTree {
    /// The name of each server's program, by its process id.
    roots: BTreeMap<i32, String>,
}

/// A running process of a [`ProcessTree`].
struct Member {
    program: String,
    stat: Stat,
}

impl ProcessTree {
    pub fn of(servers: &[Server]) -> Self {
        Self { roots: servers.iter().map(|server| (server.child.id() as i32, server.program.clone())).collect() }
    }

    /// The processor time that each program has used so far.
    pub fn cpu_time(&self) -> Result<BTreeMap<String, Duration>> {
        let mut totals = BTreeMap::new();
        for Member { program, stat } in self.members()? {
            *totals.entry(program).or_default() += cpu_time_of(&stat);
        }
        Ok(totals)
    }

    /// Like [`Self::cpu_time`], with the benchmark's own process added under the name "callers".
    pub fn cpu_time_with_callers(&self) -> Result<BTreeMap<String, Duration>> {
        let mut totals = self.cpu_time()?;
        totals.insert("callers".to_owned(), cpu_time_of(&Process::myself()?.stat()?));
        Ok(totals)
    }

    /// Each program's resident memory. Pages that two processes share count twice.
    pub fn memory_mb(&self) -> Result<BTreeMap<String, f64>> {
        let mut totals = BTreeMap::new();
        for Member { program, stat } in self.members()? {
            *totals.entry(program).or_default() += (stat.rss * procfs::page_size()) as f64 / 1e6;
        }
        Ok(totals)
    }

    fn members(&self) -> Result<Vec<Member>> {
        // A process that exits while the list is read is left out.
        let stats = all_processes()?.filter_map(|process| process.ok()?.stat().ok());
        let stats_by_pid: BTreeMap<_, _> = stats.map(|stat| (stat.pid, stat)).collect();

        let mut members = Vec::new();
        for stat in stats_by_pid.values() {
            let mut self_and_ancestors = std::iter::successors(Some(stat), |stat| stats_by_pid.get(&stat.ppid));
            if self_and_ancestors.any(|stat| self.roots.contains_key(&stat.pid)) {
                let program = self.roots.get(&stat.pid).unwrap_or(&stat.comm).clone();
                members.push(Member { program, stat: stat.clone() });
            }
        }
        Ok(members)
    }
}

fn cpu_time_of(stat: &Stat) -> Duration {
    Duration::from_secs_f64((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

/// The percentage of one core that each program has used between two readings of its processor time.
pub fn cpu_percentages(
    before: &BTreeMap<String, Duration>,
    after: BTreeMap<String, Duration>,
    elapsed: Duration,
) -> BTreeMap<String, f64> {
    let mut percentages = BTreeMap::new();
    for (program, time_after) in after {
        let used = time_after - before[&program];
        percentages.insert(program, 100.0 * used.div_duration_f64(elapsed));
    }
    percentages
}

/// A free port on loopback. It is below the range from which the system gives ports to outgoing connections.
pub fn free_port() -> u16 {
    loop {
        let port = fastrand::u16(10_000..30_000);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Repeats `attempt` until it succeeds or [`RETRY_TIMEOUT`] has passed. `what` is named in the error.
pub async fn wait_for<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(_) if started.elapsed() < RETRY_TIMEOUT => sleep(RETRY_INTERVAL).await,
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// Runs a command that must succeed, and returns its standard output.
pub fn run_to_end(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}; use benches/run"))?;
    if !output.status.success() {
        let printed = [output.stdout, output.stderr].concat();
        bail!("{} failed: {}", command.get_program().display(), String::from_utf8_lossy(&printed));
    }
    Ok(String::from_utf8(output.stdout)?)
}
