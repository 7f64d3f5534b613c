//! A command that is running in a slot, together with every process that it has started.

use std::{path::PathBuf, process::ExitStatus, time::Duration};

use anyhow::{Result, bail};
use nix::{sys::signal::Signal, unistd::Pid};
use tokio::{io::AsyncWriteExt, net::UnixStream, process::Child, time::timeout};

use crate::{
    confinement::{advice::Advisor, home::HomeContents},
    exit::{Exit, STOP_TIMEOUT},
    output::Capture,
    process_table,
};

const LOGIN_SYNC_INTERVAL: Duration = Duration::from_millis(250);

/// A running command. Dropping it kills all its processes, and
/// [`SlotPaths::wait_until_idle`](crate::SlotPaths::wait_until_idle) waits until they have gone.
pub struct SlotProcess {
    pub(crate) reaper: Child,
    /// The socket to the reaper. Closing it makes the reaper kill everything.
    pub(crate) control: Option<UnixStream>,
    pub(crate) home: HomeContents,
    /// A file that exists once the sandbox is set up and the command has started. `None` without a sandbox.
    pub(crate) started_marker: Option<PathBuf>,
    /// `None` without a sandbox.
    pub(crate) advisor: Option<Advisor>,
    /// Whether we stopped or killed it.
    pub(crate) was_stopped: bool,
}

impl SlotProcess {
    /// Waits until none of its processes is left. It is safe to cancel this and call it again.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            let exited = timeout(LOGIN_SYNC_INTERVAL, self.reaper.wait()).await;
            self.home.sync_logins();
            if let Ok(status) = exited {
                return Ok(status?);
            }
        }
    }

    /// Like [`Self::wait`], but kills the command once `limit` has passed.
    pub async fn wait_with_timeout(&mut self, limit: Duration) -> Result<Exit> {
        if let Ok(status) = timeout(limit, self.wait()).await {
            return Ok(Exit::Status(status?));
        }
        self.kill().await?;
        Ok(Exit::timed_out(limit))
    }

    /// Sends `signal` to each of its processes.
    pub async fn signal(&mut self, signal: Signal) {
        if let Some(control) = &mut self.control {
            // This fails only when the reaper has exited, and then there is no process to signal.
            _ = control.write_u8(signal as u8).await;
        }
    }

    pub async fn kill(&mut self) -> Result<ExitStatus> {
        self.was_stopped = true;
        self.control = None;
        self.wait().await
    }

    /// Sends `signal`, and kills whatever is left soon after.
    pub async fn stop(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.was_stopped = true;
        self.signal(signal).await;
        self.signal(Signal::SIGCONT).await;
        match timeout(STOP_TIMEOUT, self.wait()).await {
            Ok(status) => status,
            Err(_) => self.kill().await,
        }
    }

    /// The processor time of all its processes so far.
    pub(crate) fn cpu_time(&self) -> Duration {
        let Some(reaper_id) = self.reaper.id() else { return Duration::ZERO };
        let processes = process_table::tree(Pid::from_raw(reaper_id as i32));
        processes.iter().map(|process| process.cpu_time).sum()
    }

    /// Waits for the command, takes the owner's files out of the slot's home, and returns the end of the output.
    ///
    /// If the command failed and the sandbox may be the cause, the text ends with the settings that would fix that. If
    /// the sandbox itself could not be set up, this returns an error, because the command is not at fault.
    pub async fn collect_output(mut self, capture: Capture) -> Result<String> {
        let status = self.wait().await?;
        let sink = capture.sink().clone();
        let mut output = capture.finish().await;

        // The advisor looks at the slot's home, so it has to run before that is cleared.
        let remedies = match &self.advisor {
            Some(advisor) if !status.success() => advisor.remedies(&output),
            _ => Vec::new(),
        };
        if let Err(error) = self.home.remove() {
            tracing::warn!("a slot's home could not be cleared of the owner's files: {error}");
        }

        let has_failed_by_itself = !status.success() && !self.was_stopped;
        if has_failed_by_itself && self.has_never_started() {
            bail!("the sandbox could not start the command: {output}");
        }

        for remedy in remedies {
            sink.log_note(&remedy);
            output.push('\n');
            output.push_str(&remedy);
        }
        Ok(output)
    }

    fn has_never_started(&self) -> bool {
        self.started_marker.as_ref().is_some_and(|marker| !marker.exists())
    }
}

impl Drop for SlotProcess {
    fn drop(&mut self) {
        self.home.sync_logins();
    }
}
