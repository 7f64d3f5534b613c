//! Ends an attempt whose harness reports an obstacle, such as a rate limit or an expired login.

use anyhow::Result;
use crewbus_harness::Obstacle;
use crewbus_protocol::delegation::HarnessBlocked;

use super::{Attempt, Step};
use crate::{attempt::AttemptResult, executor::RunReport};

impl Attempt<'_> {
    /// Handles the obstacle in `report`, if there is one. Unless the task is at fault, the work so far is kept for the
    /// next attempt.
    pub(super) async fn handle_obstacle(&mut self, report: &RunReport) -> Result<Step> {
        let Some(obstacle) = &report.obstacle else { return Ok(Step::Continue(())) };
        let message = &report.output;
        let result = match obstacle {
            Obstacle::Denied(denied) => return self.handle_denial(denied, &report.end).await,
            Obstacle::Failure => self.fail(format!("the harness failed\n{message}"), None).await?,
            Obstacle::RateLimit { until } => {
                let work = self.save_unfinished_work().await?;
                self.release(&format!("its worker is rate-limited: {message}"), work).await;
                AttemptResult::RateLimited(*until)
            }
            Obstacle::Outage => {
                let work = self.save_unfinished_work().await?;
                self.release(&format!("its worker's vendor is down, or cannot be reached: {message}"), work).await;
                AttemptResult::Outage
            }
            Obstacle::Account { health, problem } => {
                self.link.session.reporter.report_health(health, None).await;
                let commit = self.save_unfinished_work().await?;
                let reason = format!("{problem}\n{message}");
                let request = HarnessBlocked { id: self.task.id.clone(), fence: self.fence, reason, commit };
                self.finish_with(&request, &format!("paused, because {problem}"), AttemptResult::Interrupted).await?
            }
        };
        Ok(Step::Break(result))
    }
}
