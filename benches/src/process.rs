//! The processes that are measured: starting them, ending them, and what they use.

use std::{
    collections::BTreeMap,
    net::TcpListener,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::process::{Process, Stat, all_processes};
use tokio::time::sleep;

const PATIENCE: Duration = Duration::from_secs(90);

/// It is ended when it is dropped.
pub struct Server {
    pub child: Child,
    program: String,
}

impl Server {
    pub fn start(command: &mut Command) -> Result<Self> {
        let program = command.get_program().to_string_lossy().rsplit('/').next().unwrap_or_default().to_owned();
        let child = command.stdin(Stdio::null()).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot run {program}; use benches/run"))?, program })
    }

    pub fn quiet(command: &mut Command) -> Result<Self> {
        Self::start(command.stdout(Stdio::null()).stderr(Stdio::null()))
    }

    pub fn end(&mut self, signal: Signal) {
        if matches!(self.child.try_wait(), Ok(None)) {
            _ = kill(Pid::from_raw(self.child.id() as i32), signal);
            _ = self.child.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end(Signal::SIGINT);
    }
}

/// Some servers, with all their descendants.
#[derive(Default)]
pub struct Processes(BTreeMap<i32, String>);

fn cpu(stat: &Stat) -> Duration {
    Duration::from_secs_f64((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

impl Processes {
    pub fn of(servers: &[Server]) -> Self {
        Self(servers.iter().map(|server| (server.child.id() as i32, server.program.clone())).collect())
    }

    fn members(&self) -> Result<Vec<(String, Stat)>> {
        let all: BTreeMap<_, _> =
            all_processes()?.filter_map(|process| process.ok()?.stat().ok()).map(|stat| (stat.pid, stat)).collect();
        let is_ours = |stat: &&Stat| {
            std::iter::successors(Some(*stat), |stat| all.get(&stat.ppid)).any(|stat| self.0.contains_key(&stat.pid))
        };
        let named = |stat: &Stat| (self.0.get(&stat.pid).unwrap_or(&stat.comm).clone(), stat.clone());
        Ok(all.values().filter(is_ours).map(named).collect())
    }

    fn total<T: Default + std::ops::AddAssign>(&self, read: impl Fn(&Stat) -> T) -> Result<BTreeMap<String, T>> {
        let mut totals = BTreeMap::new();
        self.members()?.into_iter().for_each(|(program, stat)| *totals.entry(program).or_default() += read(&stat));
        Ok(totals)
    }

    /// The processor time that each program has had.
    pub fn cpu(&self) -> Result<BTreeMap<String, Duration>> {
        self.total(cpu)
    }

    pub fn cpu_with_ours(&self) -> Result<BTreeMap<String, Duration>> {
        Ok(self.cpu()?.into_iter().chain([("callers".to_owned(), cpu(&Process::myself()?.stat()?))]).collect())
    }

    /// Each program's resident megabytes. Pages that two processes share count twice.
    pub fn megabytes(&self) -> Result<BTreeMap<String, f64>> {
        self.total(|stat| (stat.rss * procfs::page_size()) as f64 / 1e6)
    }
}

/// A port on loopback that nothing has, below those that the system gives to outgoing connections.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(10_000..30_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("it tries without end")
}

/// Tries until it works.
pub async fn until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(_) if began.elapsed() < PATIENCE => sleep(Duration::from_millis(100)).await,
            result => return result.with_context(|| format!("gave up waiting for {what}")),
        }
    }
}

/// Runs a command to its end, and gives what it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}; use benches/run"))?;
    let said = || String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    anyhow::ensure!(output.status.success(), "{} failed: {}", command.get_program().display(), said());
    Ok(String::from_utf8(output.stdout)?)
}
