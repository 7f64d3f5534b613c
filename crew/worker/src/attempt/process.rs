//! Runs one command of an attempt, only while the claim is sure and the command shows signs of life.

use std::{
    process::ExitStatus,
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::Utc;
use crewbus_exec::{ActivityMonitor, Capture, Launch, SlotProcess};
use crewbus_harness::Obstacle;
use crewbus_protocol::{Refusal, spoken};
use tokio::time::sleep;

use super::Attempt;
use crate::{renewer::POLL_INTERVAL, session::Stop};

/// How long a harness may stay after it has printed its final result.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Ending {
    Exited(ExitStatus),
    /// It stalled, or ran past the attempt's time. The text says which, as in "ran for over 2h".
    TimedOut(String),
    /// The claim is no longer ours.
    Lost(Refusal),
    Stopped(Stop),
}

pub struct RunReport {
    pub ending: Ending,
    /// The end of what it printed or, from a harness, its error or its last words.
    pub output: String,
    /// What a harness says has stood in its way.
    pub obstacle: Option<Obstacle>,
}

impl RunReport {
    pub fn silent(ending: Ending) -> Self {
        Self { ending, output: String::new(), obstacle: None }
    }

    pub fn is_success(&self) -> bool {
        matches!(self.ending, Ending::Exited(status) if status.success())
    }

    /// `None` unless the check ran to its end.
    pub fn describe_check(&self) -> Option<String> {
        match self.ending {
            Ending::Exited(status) if status.success() => Some(format!("the check passed\n{}", self.output)),
            Ending::Exited(status) => Some(format!("the check failed ({status})\n{}", self.output)),
            _ => None,
        }
    }
}

impl Attempt<'_> {
    pub(super) async fn run_command(&mut self, what: &str, launch: Launch) -> Result<RunReport> {
        if let Some(ending) = self.await_claim().await {
            return Ok(RunReport::silent(ending));
        }
        self.sink.announce(&format!("{} runs {what}", self.session.name()));
        let capture = Capture::new(&self.sink)?;
        let mut process = launch.spawn(capture.writer()?, capture.writer()?).await?;
        let ending = self.supervise(&mut process, &capture, || false).await?;
        Ok(RunReport { ending, output: process.output(capture).await?, obstacle: None })
    }

    /// Waits until the claim is sure, or says why nothing may be started.
    pub(super) async fn await_claim(&mut self) -> Option<Ending> {
        match self.session.unless_stopped(self.renewer.confirmed()).await {
            Ok(confirmed) => confirmed.err().map(Ending::Lost),
            Err(stop) => Some(Ending::Stopped(stop)),
        }
    }

    /// However it ends, none of its processes is left. One that lingers after `is_finished` counts as a success.
    pub(super) async fn supervise(
        &mut self,
        process: &mut SlotProcess,
        capture: &Capture,
        is_finished: impl Fn() -> bool,
    ) -> Result<Ending> {
        let limits = self.settings.limits;
        let mut activity = ActivityMonitor::new(&self.slot.paths.tree(), limits.stall_after);
        let mut reported = None;
        let mut finished_at = None;
        let mut last_look = Instant::now();
        let ending = loop {
            tokio::select! {
                status = process.wait() => return Ok(Ending::Exited(status?)),
                stop = self.session.stopped() => break Ending::Stopped(stop),
                () = sleep(POLL_INTERVAL) => {}
            }
            match self.renewer.signal_due() {
                Err(refusal) => break Ending::Lost(refusal),
                Ok(Some(signal)) => process.signal(signal).await,
                Ok(None) => {}
            }
            if self.renewer.is_frozen() {
                self.deadline += last_look.elapsed();
                activity.excuse();
            }
            last_look = Instant::now();
            activity.observe(process, capture).await;
            if reported.replace(activity.last_activity()) != Some(activity.last_activity()) {
                let at = Utc::now() - activity.last_activity().elapsed();
                self.session.reporter.update(|condition| condition.note_activity(at));
            }

            finished_at = is_finished().then(|| finished_at.unwrap_or_else(Instant::now));
            if let Some(finished_at) = finished_at {
                if finished_at.elapsed() > LINGER_TIMEOUT {
                    self.sink.announce("it has given its result and has not exited, so it is ended");
                    break Ending::Exited(ExitStatus::default());
                }
            } else if activity.is_stalled() {
                let quiet = spoken(limits.stall_after);
                break Ending::TimedOut(format!(
                    "stalled, with no output, no file change and no processor time for {quiet} (stall_after)"
                ));
            } else if Instant::now() > self.deadline {
                break Ending::TimedOut(format!("ran for over {} (attempt_timeout)", spoken(limits.timeout)));
            }
        };
        // A command may tidy up when asked to stop, but not once it has no right to write.
        match ending {
            Ending::Stopped(Stop::Signal(signal)) if !self.renewer.is_frozen() => process.stop(signal).await?,
            _ => process.kill().await?,
        };
        if let Ending::TimedOut(why) = &ending {
            self.sink.announce(&format!("it {why}"));
        }
        Ok(ending)
    }
}
