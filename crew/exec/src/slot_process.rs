//! A command that is running in a slot, with all that it has started.

use std::{path::PathBuf, process::ExitStatus, time::Duration};

use anyhow::{Result, bail};
use nix::{sys::signal::Signal, unistd::Pid};
use tokio::{io::AsyncWriteExt, net::UnixStream, process::Child, time::timeout};

use crate::{
    Capture, Exit,
    group::STOP_TIMEOUT,
    process_table,
    sandbox::{advice::Advisor, home::HomeContents},
};

const LOGIN_INTERVAL: Duration = Duration::from_millis(250);

/// Dropping it ends all its processes. [`SlotPaths::wait_until_idle`](crate::SlotPaths) waits for that.
pub struct SlotProcess {
    pub(crate) reaper: Child,
    /// Closing it has the reaper kill everything.
    pub(crate) control: Option<UnixStream>,
    pub(crate) home: HomeContents,
    /// Exists once the sandbox is set up and the command has taken over.
    pub(crate) started_mark: Option<PathBuf>,
    pub(crate) advisor: Option<Advisor>,
    pub(crate) was_stopped: bool,
}

impl SlotProcess {
    /// Ends when no process is left. It can be canceled and called again.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            let exited = timeout(LOGIN_INTERVAL, self.reaper.wait()).await;
            self.sync_logins();
            if let Ok(status) = exited {
                return Ok(status?);
            }
        }
    }

    pub async fn wait_with_timeout(&mut self, limit: Duration) -> Result<Exit> {
        if let Ok(status) = timeout(limit, self.wait()).await {
            return Ok(Exit::Status(status?));
        }
        self.kill().await?;
        Ok(Exit::timed_out(limit))
    }

    /// Sends it to every process.
    pub async fn signal(&mut self, signal: Signal) {
        if let Some(control) = &mut self.control {
            // This fails only when the reaper has exited, and then there is nobody to signal.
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
        let processes = self.reaper.id().map(|id| process_table::tree(Pid::from_raw(id as i32)));
        processes.unwrap_or_default().iter().map(|process| process.cpu_time).sum()
    }

    /// The end of the output of a command that has ended. After a failure that the sandbox may have caused, the text
    /// ends with the setting that would cure it. A sandbox that could not be set up is an error, and not a failure of
    /// the command.
    pub async fn output(mut self, capture: Capture) -> Result<String> {
        let status = self.wait().await?;
        let sink = capture.sink().clone();
        let mut output = capture.finish().await;
        let advice = self.advisor.take().filter(|_| !status.success()).map(|advisor| advisor.advise(&output));
        if let Err(error) = self.home.remove() {
            tracing::warn!("a slot's home could not be cleared of the owner's files: {error}");
        }
        let has_failed_by_itself = !status.success() && !self.was_stopped;
        if has_failed_by_itself && self.started_mark.as_ref().is_some_and(|mark| !mark.exists()) {
            bail!("the sandbox could not start the command: {output}");
        }
        for cure in advice.unwrap_or_default() {
            sink.announce(&cure);
            output = format!("{output}\n{cure}");
        }
        Ok(output)
    }

    fn sync_logins(&mut self) {
        for login in &mut self.home.logins {
            login.sync();
        }
    }
}

impl Drop for SlotProcess {
    fn drop(&mut self) {
        self.sync_logins();
    }
}
