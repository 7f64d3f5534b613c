//! Makes the heartbeats of `run` and `judge` say whether their commands are getting anywhere.
//!
//! The heartbeats and the renewals come from timers, so a command keeps its leases however long it is silent. Progress
//! is reported apart from them, and without it the bus shows the agent as stalled. Nothing is ended for that.

use std::{convert::Infallible, future::pending, time::Duration};

use anyhow::Result;
use chrono::Utc;
use crewbus_exec::ChildActivity;
use crewbus_protocol::Name;
use crewbus_repo::config::Config;
use tokio::time::sleep;

use crate::{heartbeat::StatusReporter, log};

pub struct ProgressWatcher {
    stall_after: Duration,
    /// It is `None` on a system where activity cannot be seen.
    activity: Option<ChildActivity>,
}

impl ProgressWatcher {
    /// The limit is `stall_after` in the project's settings. It only affects what is shown, so settings that cannot be
    /// read do not keep the agent from starting.
    pub fn new(agent: &Name, settings: Result<Config>) -> Self {
        let settings = settings.unwrap_or_else(|error| {
            log::warn(agent, format!("it uses the default stall_after: {error:#}"));
            Config::default()
        });
        let stall_after = settings.attempt_limits(None).stall_after;
        Self { stall_after, activity: ChildActivity::new(stall_after) }
    }

    /// How long the bus should let the agent go without progress.
    pub fn stall_limit(&self) -> Option<Duration> {
        self.activity.as_ref().map(|_| self.stall_after)
    }

    /// Runs `work`, and meanwhile reports the activity of the processes that it starts.
    pub async fn watch<T>(self, reporter: StatusReporter, work: impl Future<Output = T>) -> T {
        tokio::select! {
            output = work => output,
            never = self.report_activity(reporter) => match never {},
        }
    }

    async fn report_activity(self, reporter: StatusReporter) -> Infallible {
        let Some(mut activity) = self.activity else { return pending().await };
        loop {
            sleep(activity.interval()).await;
            if reporter.with_status(|status| status.is_busy) && activity.has_been_active() {
                reporter.with_status(|status| status.record_activity(Utc::now()));
                // The next regular heartbeat may come later than the limit.
                reporter.report_now().await;
            }
        }
    }
}
