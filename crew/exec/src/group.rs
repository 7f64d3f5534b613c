//! A process group that cannot outlive this process.
//!
//! Its leader is a shell that waits for the end of a pipe from us and then kills the group. The command joins the
//! group only after that, so there is no moment at which a `kill -9` of this process would leave it running.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{IsTerminal, Seek, Write, stdin},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use crewbus_protocol::spoken;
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

const ANCHOR: &str = "trap '' HUP INT QUIT TERM; read -r _; kill -s KILL 0";
/// How long a process that is asked to stop has before it is killed.
pub(crate) const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
pub const ASKED_ON_TERMINAL: &str = "stopped to ask something on the terminal, where nobody can answer";

/// How a command with a time limit ended.
#[derive(Debug)]
pub enum Exit {
    Status(ExitStatus),
    /// We killed it. The text says what it did, as in "took over 15m".
    Killed(String),
}

impl Exit {
    pub(crate) fn timed_out(limit: Duration) -> Self {
        Self::Killed(format!("took over {}", spoken(limit)))
    }

    pub fn is_success(&self) -> bool {
        matches!(self, Self::Status(status) if status.success())
    }
}

/// This program, to be run with no parent but the system, so that a harness which kills all its descendants spares
/// it. It calls `setsid` itself.
pub fn detached() -> Result<std::process::Command> {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", r#""$0" "$@" &"#]).arg(std::env::current_exe()?);
    shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(shell)
}

pub struct ProcessGroup {
    anchor: std::process::Child,
    /// An interactive shell moves to a group of its own, which has this id.
    command: Option<Pid>,
    has_terminal: bool,
}

impl ProcessGroup {
    pub fn new() -> Result<Self> {
        let mut anchor = std::process::Command::new("/bin/sh");
        anchor.args(["-c", ANCHOR]).env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self {
            anchor: anchor.process_group(0).spawn().context("cannot start /bin/sh")?,
            command: None,
            has_terminal: false,
        })
    }

    /// The groups that the command may be in.
    pub fn ids(&self) -> impl Iterator<Item = Pid> {
        [self.id()].into_iter().chain(self.command)
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.anchor.id() as i32)
    }

    /// Takes the command, so that the pipes which it was given are closed on this side.
    pub fn spawn(&mut self, mut command: Command) -> Result<Child> {
        let child = command.process_group(self.id().as_raw()).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.as_std().get_program().display()))?;
        self.command = child.id().map(|id| Pid::from_raw(id as i32));
        Ok(child)
    }

    pub fn signal(&self, signal: Signal) {
        let job = self
            .has_terminal
            .then(|| tcgetpgrp(stdin()).ok())
            .flatten()
            .filter(|job| *job != getpgrp() && job.as_raw() > 1);
        let groups: BTreeSet<_> = self.ids().chain(job).collect();
        for group in groups {
            // A group that has already gone needs no signal.
            _ = killpg(group, signal);
        }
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
        self.has_terminal =
            stdin().is_terminal() && tcgetpgrp(stdin()) == Ok(getpgrp()) && tcsetpgrp(stdin(), self.id()).is_ok();
    }

    /// Whether the group has been stopped for using a terminal that it was not given. Ctrl-Z is undone, since it would
    /// leave the terminal with a stopped job that no shell knows of.
    pub fn wants_terminal(&self) -> bool {
        match waitpid(self.id(), Some(WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Stopped(_, Signal::SIGTSTP | Signal::SIGSTOP)) if self.has_terminal => {
                self.signal(Signal::SIGCONT)
            }
            Ok(WaitStatus::Stopped(_, Signal::SIGTTIN | Signal::SIGTTOU)) => return !self.has_terminal,
            _ => {}
        }
        false
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        _ = self.anchor.wait();
        if self.has_terminal {
            // Taking the terminal back from the background raises SIGTTOU, unless that is blocked.
            let ttou = SigSet::from(Signal::SIGTTOU);
            _ = (ttou.thread_block(), tcsetpgrp(stdin(), getpgrp()), ttou.thread_unblock());
        }
    }
}

/// As a shell reports it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

pub fn shell_command(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).stdin(Stdio::null());
    command
}

/// For a command's standard input. Unlike a pipe, it never makes us wait for the command to read.
pub fn input_file(text: &str) -> std::io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

/// Runs one of the owner's commands, outside any slot. Dropping the future kills it.
pub async fn run_with_timeout(command: Command, limit: Duration) -> Result<Exit> {
    let mut group = ProcessGroup::new()?;
    let mut child = group.spawn(command)?;
    let began = Instant::now();
    loop {
        if let Ok(status) = timeout(POLL_INTERVAL, child.wait()).await {
            return Ok(Exit::Status(status?));
        }
        if group.wants_terminal() {
            return Ok(Exit::Killed(ASKED_ON_TERMINAL.to_owned()));
        }
        if began.elapsed() > limit {
            return Ok(Exit::timed_out(limit));
        }
    }
}
