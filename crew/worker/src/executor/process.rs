//! Runs one process of an attempt. It runs only while the claim is confirmed and it shows signs of life.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use chrono::Utc;
use crewbus_exec::{ActivityMonitor, Capture, Launch, SlotProcess};
use crewbus_protocol::format_duration;
use nix::sys::signal::Signal;

use super::{
    link::{AttemptLink, Control, ExecutorEvent},
    meter::UsageMeter,
    report::{RunEnd, RunReport},
};
use crate::session::Stop;

/// How long a process may keep running after it has printed its final result.
const LINGER_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs a process whose output needs no parsing. `name` is what the log calls it.
pub async fn run_process(name: &str, launch: Launch, link: &mut AttemptLink<'_>) -> Result<RunReport> {
    run_with_meter(name, launch, None, link).await
}

/// The same for a process that may run a harness.
pub async fn run_with_meter(
    name: &str,
    launch: Launch,
    mut meter: Option<UsageMeter>,
    link: &mut AttemptLink<'_>,
) -> Result<RunReport> {
    if let Err(end) = link.wait_for_claim().await {
        return Ok(RunReport::without_output(end));
    }
    link.send(ExecutorEvent::Starting(name)).await;

    let tree = launch.confinement.slot.tree();
    let capture = link.capture_output()?;
    let mut process = launch.spawn(capture.writer()?, capture.writer()?).await?;
    let end = supervise(&mut process, &capture, &tree, link, meter.as_mut(), || false).await?;
    let output = process.collect_output(capture).await?;
    if let Some(meter) = meter {
        link.send(ExecutorEvent::Used(&meter.finish().await)).await;
    }
    Ok(RunReport::new(end, output))
}

/// Waits for a process that works in `tree`, and applies control and time limits to it. However it ends, neither it
/// nor any process that it has started is left, and `meter` has read its session files.
///
/// `has_printed_result` tells whether its work is done. If it keeps running after that, it is killed as a success.
pub async fn supervise(
    process: &mut SlotProcess,
    capture: &Capture,
    tree: &Path,
    link: &mut AttemptLink<'_>,
    mut meter: Option<&mut UsageMeter>,
    has_printed_result: impl Fn() -> bool,
) -> Result<RunEnd> {
    let end = wait_or_stop(process, capture, tree, link, meter.as_deref_mut(), has_printed_result).await?;
    if let Some(meter) = meter {
        meter.read_files().await;
    }
    Ok(end)
}

async fn wait_or_stop(
    process: &mut SlotProcess,
    capture: &Capture,
    tree: &Path,
    link: &mut AttemptLink<'_>,
    mut meter: Option<&mut UsageMeter>,
    has_printed_result: impl Fn() -> bool,
) -> Result<RunEnd> {
    let mut progress = Progress::new(tree, link.limits.stall_after);
    let end = loop {
        let control = tokio::select! {
            status = process.wait() => return Ok(RunEnd::Exited(status?)),
            control = link.poll_control() => control,
            reason = budget_spent(meter.as_deref_mut()) => Some(link.stop_for_budget(reason)),
        };
        match control {
            Some(Control::Stop(end)) => break end,
            Some(Control::Freeze) => process.signal(Signal::SIGSTOP).await,
            Some(Control::Resume) => process.signal(Signal::SIGCONT).await,
            None => {}
        }

        progress.observe(process, capture, link).await;
        if has_printed_result() {
            let printed_at = progress.result_printed_at.get_or_insert_with(Instant::now);
            if printed_at.elapsed() > LINGER_TIMEOUT {
                link.send(ExecutorEvent::Note("it has given its result and has not exited, so it is ended")).await;
                break RunEnd::success();
            }
        } else {
            progress.result_printed_at = None;
            if let Some(reason) = progress.timeout_reason(link) {
                break RunEnd::TimedOut(reason);
            }
        }
    };

    // A process may clean up when it is asked to stop, but only while the claim is confirmed.
    match end {
        RunEnd::Stopped(Stop::Signal(signal)) if !link.is_frozen() => process.stop(signal).await?,
        _ => process.kill().await?,
    };
    if let RunEnd::TimedOut(reason) = &end {
        link.send(ExecutorEvent::Note(&format!("it {reason}"))).await;
    }
    Ok(end)
}

async fn budget_spent(meter: Option<&mut UsageMeter>) -> String {
    match meter {
        Some(meter) => meter.budget_spent().await,
        None => std::future::pending().await,
    }
}

/// What is known about the progress of one process.
struct Progress {
    activity: ActivityMonitor,
    /// The time of the last activity that was sent as an event.
    reported_activity: Option<Instant>,
    observed_at: Instant,
    result_printed_at: Option<Instant>,
}

impl Progress {
    fn new(tree: &Path, stall_after: Duration) -> Self {
        Self {
            activity: ActivityMonitor::new(tree, stall_after),
            reported_activity: None,
            observed_at: Instant::now(),
            result_printed_at: None,
        }
    }

    async fn observe(&mut self, process: &SlotProcess, capture: &Capture, link: &mut AttemptLink<'_>) {
        // The time for which a process is frozen counts towards neither time limit.
        if link.is_frozen() {
            link.extend_deadline(self.observed_at.elapsed());
            self.activity.reset_idle_time();
        }
        self.observed_at = Instant::now();

        self.activity.observe(process, capture).await;
        let last_activity = self.activity.last_activity();
        if self.reported_activity != Some(last_activity) {
            self.reported_activity = Some(last_activity);
            link.send(ExecutorEvent::Active(Utc::now() - last_activity.elapsed())).await;
        }
    }

    /// Says which time limit the process has reached, if it has reached one.
    fn timeout_reason(&self, link: &AttemptLink<'_>) -> Option<String> {
        if self.activity.is_stalled() {
            let limit = format_duration(link.limits.stall_after);
            Some(format!("stalled, with no output, no file change and no processor time for {limit} (stall_after)"))
        } else if link.is_past_deadline() {
            Some(format!("ran for over {} (attempt_timeout)", format_duration(link.limits.timeout)))
        } else {
            None
        }
    }
}
