//! A process group that cannot outlive this process.
//!
//! Its leader is a shell that waits for the end of a pipe from us and then kills the group. The command joins the
//! group only after that, so there is no moment at which a `kill -9` of this process would leave it running.

use std::{
    io::{IsTerminal, stdin},
    os::unix::process::{CommandExt, ExitStatusExt},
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
    signal::unix::{self, SignalKind},
    time::timeout,
};

const ANCHOR: &str = "trap '' HUP INT QUIT TERM; read -r _; kill -s KILL 0";
/// How long a process that is asked to stop has before it is killed.
const GRACE: Duration = Duration::from_secs(5);

pub struct Group {
    anchor: std::process::Child,
    has_terminal: bool,
}

impl Group {
    pub fn new() -> Result<Self> {
        let mut anchor = std::process::Command::new("/bin/sh");
        anchor.args(["-c", ANCHOR]).env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { anchor: anchor.process_group(0).spawn().context("cannot start /bin/sh")?, has_terminal: false })
    }

    pub fn id(&self) -> Pid {
        Pid::from_raw(self.anchor.id() as i32)
    }

    /// Takes the command, so that the pipes which it was given are closed on this side.
    pub fn spawn(&self, mut command: Command) -> Result<Child> {
        let child = command.process_group(self.id().as_raw()).spawn();
        child.with_context(|| format!("cannot start {}", command.as_std().get_program().display()))
    }

    pub fn signal(&self, signal: Signal) {
        _ = killpg(self.id(), signal);
    }

    /// Sends `signal`, and kills the group if `child` has not exited soon after.
    pub async fn stop(&self, child: &mut Child, signal: Signal) -> Result<ExitStatus> {
        [signal, Signal::SIGCONT].into_iter().for_each(|signal| self.signal(signal));
        if timeout(GRACE, child.wait()).await.is_err() {
            self.signal(Signal::SIGKILL);
        }
        Ok(child.wait().await?)
    }

    /// Lets the group read the terminal, as a shell does for its foreground job.
    pub fn take_terminal(&mut self) {
        self.has_terminal =
            stdin().is_terminal() && tcgetpgrp(stdin()) == Ok(getpgrp()) && tcsetpgrp(stdin(), self.id()).is_ok();
    }

    /// Undoes Ctrl-Z, which would leave the terminal with a stopped job that no shell knows of.
    pub fn resume_if_suspended(&self) {
        let flags = WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG;
        if self.has_terminal && matches!(waitpid(self.id(), Some(flags)), Ok(WaitStatus::Stopped(_, Signal::SIGTSTP))) {
            self.signal(Signal::SIGCONT);
        }
    }
}

impl Drop for Group {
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

/// The signals that ask this process to stop.
pub struct Interrupts([unix::Signal; 3]);

impl Interrupts {
    pub fn listen() -> Result<Self> {
        let [int, term, hup] =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(unix::signal);
        Ok(Self([int?, term?, hup?]))
    }

    pub async fn next(&mut self) -> Signal {
        let [int, term, hup] = &mut self.0;
        tokio::select! {
            _ = int.recv() => Signal::SIGINT,
            _ = term.recv() => Signal::SIGTERM,
            _ = hup.recv() => Signal::SIGHUP,
        }
    }
}
