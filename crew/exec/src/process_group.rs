//! A process group that cannot outlive this process.
//!
//! The group's leader is a shell that waits for a pipe from us to close, and then kills the group. The command joins
//! the group only once the leader is running, so there is no moment at which a `kill -9` of this process would leave
//! the command behind.

use std::{
    collections::BTreeSet,
    io::{IsTerminal, stdin},
    os::unix::process::CommandExt,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::{
        signal::{SigSet, Signal, killpg},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp},
};
use tokio::{
    process::{Child, Command},
    time::{Instant, timeout},
};

use crate::exit::{Exit, STOP_TIMEOUT, TERMINAL_PROMPT_REASON};

const LEADER_SCRIPT: &str = "trap '' HUP INT QUIT TERM; read -r _; kill -s KILL 0";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A process group for one command. Dropping it kills every process in the group.
pub struct ProcessGroup {
    leader: std::process::Child,
    /// If the command is an interactive shell, it moves to a group of its own, which has this id.
    command_pid: Option<Pid>,
    has_terminal: bool,
}

impl ProcessGroup {
    pub fn new() -> Result<Self> {
        let leader = std::process::Command::new("/bin/sh")
            .args(["-c", LEADER_SCRIPT])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot start /bin/sh")?;
        Ok(Self { leader, command_pid: None, has_terminal: false })
    }

    /// The ids of the process groups that the command may be in.
    pub fn ids(&self) -> impl Iterator<Item = Pid> {
        std::iter::once(self.id()).chain(self.command_pid)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.leader.id() as i32)
    }

    /// Starts `command` in the group. It consumes the command, which closes our copies of the pipes that it was given.
    pub fn spawn(&mut self, mut command: Command) -> Result<Child> {
        command.process_group(self.id().as_raw());
        let child =
            command.spawn().with_context(|| format!("cannot start {}", command.as_std().get_program().display()))?;
        self.command_pid = child.id().map(|id| Pid::from_raw(id as i32));
        Ok(child)
    }

    /// Sends `signal` to the command's groups, and to the job that it is running in the foreground, if any.
    pub fn signal(&self, signal: Signal) {
        let groups: BTreeSet<_> = self.ids().chain(self.foreground_group()).collect();
        for group in groups {
            // A group that has already gone needs no signal.
            _ = killpg(group, signal);
        }
    }

    /// The group that has the terminal now, if we gave the terminal away.
    fn foreground_group(&self) -> Option<Pid> {
        if !self.has_terminal {
            return None;
        }
        let group = tcgetpgrp(stdin()).ok()?;
        (group != getpgrp() && group.as_raw() > 1).then_some(group)
    }

    /// Sends `signal`, and kills the group if `child` has not exited soon after.
    pub async fn stop(&self, child: &mut Child, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal);
        self.signal(Signal::SIGCONT);
        if timeout(STOP_TIMEOUT, child.wait()).await.is_err() {
            self.signal(Signal::SIGKILL);
        }
        Ok(child.wait().await?)
    }

    /// Lets the group read the terminal, as a shell does for its foreground job.
    pub fn take_terminal(&mut self) {
        let is_in_foreground = stdin().is_terminal() && tcgetpgrp(stdin()) == Ok(getpgrp());
        self.has_terminal = is_in_foreground && tcsetpgrp(stdin(), self.id()).is_ok();
    }

    /// Whether the system has stopped the group for using a terminal that it was not given.
    ///
    /// This also resumes a group that Ctrl-Z has stopped. Otherwise the terminal would be left with a stopped job that
    /// no shell knows of.
    pub fn is_stopped_for_terminal(&self) -> bool {
        let status = waitpid(self.id(), Some(WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG));
        let Ok(WaitStatus::Stopped(_, signal)) = status else { return false };

        if self.has_terminal && matches!(signal, Signal::SIGTSTP | Signal::SIGSTOP) {
            self.signal(Signal::SIGCONT);
        }
        !self.has_terminal && matches!(signal, Signal::SIGTTIN | Signal::SIGTTOU)
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        // This fails only if the leader has been reaped already.
        _ = self.leader.wait();
        if self.has_terminal {
            reclaim_terminal();
        }
    }
}

/// Makes this process's group the foreground job again.
fn reclaim_terminal() {
    // Taking the terminal from the background raises SIGTTOU, unless that is blocked. Blocking and unblocking a valid
    // signal cannot fail.
    let sigttou = SigSet::from(Signal::SIGTTOU);
    _ = sigttou.thread_block();
    if let Err(error) = tcsetpgrp(stdin(), getpgrp()) {
        tracing::debug!("cannot take the terminal back: {error}");
    }
    _ = sigttou.thread_unblock();
}

/// Runs one of the owner's commands, outside any slot. Dropping the future kills it.
pub async fn run_with_timeout(command: Command, limit: Duration) -> Result<Exit> {
    let mut group = ProcessGroup::new()?;
    let mut child = group.spawn(command)?;
    let started_at = Instant::now();
    loop {
        if let Ok(status) = timeout(POLL_INTERVAL, child.wait()).await {
            return Ok(Exit::Status(status?));
        }
        if group.is_stopped_for_terminal() {
            return Ok(Exit::Killed(TERMINAL_PROMPT_REASON.to_owned()));
        }
        if started_at.elapsed() > limit {
            return Ok(Exit::timed_out(limit));
        }
    }
}
