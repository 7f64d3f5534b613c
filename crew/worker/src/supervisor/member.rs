//! One process of a crew: starting it again when it ends, and keeping its log small.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::Result;
use crewbus_exec::ProcessGroup;
use crewbus_local::home::lock_file;
use crewbus_protocol::limits::MIB;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::process::{Child, Command};

use super::{log, roster::Post};

const LOG_BYTES: u64 = 4 * MIB as u64;
/// The wait before a restart doubles between these. A run as long as the longest counts as a recovery.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a member that is told to stop has to hand its task back.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// In the order in which they stop.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Duty {
    Worker,
    Judge,
    Bus,
}

struct Running {
    child: Child,
    _group: ProcessGroup,
    signaled: Option<(Signal, Instant)>,
}

pub struct Member {
    pub name: String,
    pub duty: Duty,
    /// The bus has none.
    pub post: Option<Post>,
    args: Vec<String>,
    log: PathBuf,
    running: Option<Running>,
    /// When it last started or ended.
    since: Instant,
    pause: Duration,
}

/// Moves a full log's text to `.old`. The file itself stays, since its writer has it open.
pub fn rotate(log: &Path) {
    if log.metadata().is_ok_and(|log| log.len() > LOG_BYTES) {
        // On a full disk there is no room for the copy, and all the more need to empty the log.
        _ = fs::copy(log, log.with_added_extension("old"));
        _ = fs::write(log, "");
    }
}

impl Member {
    pub fn new(name: String, duty: Duty, args: Vec<String>, log: PathBuf) -> Self {
        Self { name, duty, post: None, args, log, running: None, since: Instant::now(), pause: Duration::ZERO }
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn start_if_due(&mut self, program: &Path) -> Result<()> {
        if self.is_running() || self.since.elapsed() < self.pause {
            return Ok(());
        }
        self.since = Instant::now();
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let log = lock_file(&self.log)?;
        let mut group = ProcessGroup::new()?;
        let mut command = Command::new(program);
        command.args(&self.args).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.running = Some(Running { child: group.spawn(command)?, _group: group, signaled: None });
        Ok(())
    }

    /// How it ended, if it just has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        rotate(&self.log);
        let status = self.running.as_mut()?.child.try_wait().ok()??;
        if self.since.elapsed() > LONGEST_PAUSE {
            self.pause = SHORTEST_PAUSE;
        }
        self.running = None;
        self.since = Instant::now();
        Some(status)
    }

    /// Sends each signal once. SIGTERM is followed by SIGKILL if it is not heeded.
    pub fn tell(&mut self, signal: Signal) {
        let Some(Running { child, signaled, .. }) = &mut self.running else { return };
        let due = match signaled {
            Some((sent, at)) if *sent == signal => {
                (signal == Signal::SIGTERM && at.elapsed() > STOP_TIMEOUT).then_some(Signal::SIGKILL)
            }
            _ => Some(signaled.insert((signal, Instant::now())).0),
        };
        if let Some((signal, id)) = due.zip(child.id()) {
            // It may just have exited.
            _ = kill(Pid::from_raw(id as i32), signal);
            log(format!("{} is told to {}", self.name, if signal == Signal::SIGUSR1 { "finish" } else { "stop" }));
        }
    }

    pub fn last_words(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        String::from_utf8_lossy(&log).lines().next_back().unwrap_or_default().trim_start_matches("crewbus: ").to_owned()
    }
}
