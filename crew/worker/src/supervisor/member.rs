//! One process of a crew: starting it, signaling it, and restarting it after a pause when it ends.

use std::{
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_exec::ProcessGroup;
use crewbus_local::files::open_lock_file;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::process::{Child, Command};

use super::{
    log_file::{self, log},
    specs::{MemberKind, MemberSpec},
};

/// Asks a worker or a judge to finish its current work and then exit.
pub const DRAIN_SIGNAL: Signal = Signal::SIGUSR1;
/// No worker's or judge's log can have this name, because an agent's name has no dot.
const BUS_LOG_FILE: &str = "crew.bus.log";
/// The pause before a restart doubles between these. A process that has run for longer than the longest pause has
/// recovered, and is back at the shortest.
const MIN_RESTART_PAUSE: Duration = Duration::from_millis(250);
const MAX_RESTART_PAUSE: Duration = Duration::from_secs(30);
/// How long a member has to give its task back after SIGTERM, before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Member {
    pub name: String,
    pub kind: MemberKind,
    /// The bus has none, because it does not come from the settings.
    spec: Option<MemberSpec>,
    args: Vec<String>,
    log_path: PathBuf,
    process: Option<Process>,
    /// When the process last started or ended.
    changed_at: Instant,
    restart_pause: Duration,
}

struct Process {
    child: Child,
    /// Dropping this kills whatever the process has left running.
    _group: ProcessGroup,
    last_signal: Option<SentSignal>,
}

struct SentSignal {
    signal: Signal,
    sent_at: Instant,
}

impl Member {
    pub fn from_spec(spec: &MemberSpec, crew_directory: &Path) -> Self {
        let log_path = crew_directory.join(format!("{}.log", spec.name));
        Self { spec: Some(spec.clone()), ..Self::new(spec.name.to_string(), spec.kind, spec.args.clone(), log_path) }
    }

    pub fn bus(args: Vec<String>, crew_directory: &Path) -> Self {
        Self::new("the bus".to_owned(), MemberKind::Bus, args, crew_directory.join(BUS_LOG_FILE))
    }

    fn new(name: String, kind: MemberKind, args: Vec<String>, log_path: PathBuf) -> Self {
        Self {
            name,
            kind,
            spec: None,
            args,
            log_path,
            process: None,
            changed_at: Instant::now(),
            restart_pause: Duration::ZERO,
        }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    /// Whether the settings still ask for this member, just as it was started.
    pub fn is_wanted(&self, specs: &[MemberSpec]) -> bool {
        self.spec.as_ref().is_none_or(|spec| specs.contains(spec))
    }

    /// Starts the process, unless it is running or the pause before its restart is not over.
    pub fn start_if_due(&mut self, program: &Path) -> Result<()> {
        if self.is_running() || self.changed_at.elapsed() < self.restart_pause {
            return Ok(());
        }
        self.changed_at = Instant::now();
        self.restart_pause = (self.restart_pause * 2).clamp(MIN_RESTART_PAUSE, MAX_RESTART_PAUSE);

        let output = open_lock_file(&self.log_path)?;
        let mut group = ProcessGroup::new()?;
        let mut command = Command::new(program);
        command.args(&self.args).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = group.spawn(command)?;
        self.process = Some(Process { child, _group: group, last_signal: None });
        Ok(())
    }

    /// Rotates the log if it is full, and returns the exit status if the process has ended since the last call.
    pub fn poll(&mut self) -> Option<ExitStatus> {
        log_file::rotate_if_full(&self.log_path);
        let process = self.process.as_mut()?;
        // After an error the process counts as running, and the next call asks again.
        let Ok(Some(status)) = process.child.try_wait() else { return None };

        if self.changed_at.elapsed() > MAX_RESTART_PAUSE {
            self.restart_pause = MIN_RESTART_PAUSE;
        }
        self.process = None;
        self.changed_at = Instant::now();
        Some(status)
    }

    /// Sends a signal, unless it was the last one sent. If SIGTERM has been ignored for too long, it sends SIGKILL.
    pub fn signal(&mut self, signal: Signal) {
        let Some(process) = &mut self.process else { return };
        let to_send = match &process.last_signal {
            Some(last) if last.signal == signal => {
                let is_overdue = signal == Signal::SIGTERM && last.sent_at.elapsed() > STOP_TIMEOUT;
                if !is_overdue {
                    return;
                }
                Signal::SIGKILL
            }
            _ => {
                process.last_signal = Some(SentSignal { signal, sent_at: Instant::now() });
                signal
            }
        };

        let Some(pid) = process.child.id() else { return };
        // This fails only if the process has just exited.
        _ = kill(Pid::from_raw(pid as i32), to_send);
        let order = if to_send == DRAIN_SIGNAL { "finish" } else { "stop" };
        log(format!("{} is told to {order}", self.name));
    }

    pub fn last_log_line(&self) -> String {
        log_file::last_line(&self.log_path)
    }
}
