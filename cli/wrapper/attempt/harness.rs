//! An attempt by a harness, which can say that it was stopped by something other than the task.

use anyhow::Result;
use crewbus_harness::{Harness, Obstacle, Usage};
use crewbus_protocol::{
    Label, clip,
    delegation::Hindered,
    limits::KIB,
    task::Commit,
    usage::{Record, Sample, Used},
};
use serde_json::json;
use tokio::process::Command;

use super::{Attempt, Attempted};
use crate::wrapper::{capture::Capture, headless::follow, shell, supervise::Ended};

const SAID_BYTES: usize = 8 * KIB;

impl Attempt<'_> {
    /// Its output is its error, or else the model's last words.
    pub(super) async fn execute_harness(&mut self, harness: Harness, mut command: Command) -> Result<(Ended, String)> {
        self.outlet.announce(&format!("{} runs {}", self.presence.name(), harness.title()));
        let (readable, log) = std::io::pipe()?;
        let (transcript, capture) =
            (follow(harness, &mut command, log)?, Capture::follow(readable, self.outlet.clone()));
        let (ended, tail) = (self.supervise(command).await?, capture.finish());
        let transcript = std::mem::take(&mut *transcript.lock().expect("no holder panics"));
        self.account_for(transcript.usage, transcript.model.clone()).await;
        if let Ended::Exited(status) = ended {
            self.obstacle = transcript.obstacle(status.success());
        }
        let said = Some(transcript.error.unwrap_or(transcript.result)).filter(|said| !said.is_empty());
        Ok((ended, said.map_or(tail, |said| clip(&self.outlet.secrets.redact(&said), SAID_BYTES))))
    }

    async fn account_for(&mut self, used: Usage, model: Option<Label>) {
        let cost = used.cost_usd.map(|cost| format!(", about ${cost:.2}")).unwrap_or_default();
        let text = format!("used {} tokens in and {} out{cost}", used.input_tokens, used.output_tokens);
        self.outlet.announce(&text);
        self.presence.say(format!("{}: {text}", self.task.id));
        let usage = Used {
            tokens_in: used.input_tokens,
            tokens_out: used.output_tokens,
            cost_usd: used.cost_usd.filter(|cost| *cost > 0.0),
        };
        if !usage.is_nothing() {
            // If this is lost, the totals in the heartbeats still tell of it.
            let samples = vec![Sample { usage, model, task_id: Some(self.task.id.clone()), ..Sample::default() }];
            _ = self
                .presence
                .client
                .clone()
                .with_patience(super::HASTE)
                .call(&Record { samples, from_wrapper: true })
                .await;
        }
        self.usage.add(used);
        let mut metrics = json!({ "tokensIn": self.usage.input_tokens, "tokensOut": self.usage.output_tokens });
        self.usage.cost_usd.into_iter().for_each(|cost| metrics["costUsd"] = json!(cost));
        self.presence.declare([("metrics", metrics)]).await;
    }

    /// Models often find another way after a denial, and then the work is as good as any.
    async fn has_coped(&mut self, check: Option<String>, start: &Commit) -> Result<bool> {
        let Some(check) = check.filter(|_| self.commit().is_ok_and(|commit| commit != *start)) else {
            return Ok(false);
        };
        let (ended, _) = self.execute("the check", shell(&check)).await?;
        // What the check leaves behind is no part of the work.
        self.worktree.reset(&self.worktree.git.head()?, true)?;
        Ok(matches!(ended, Ended::Exited(status) if status.success()))
    }

    /// Ends the attempt if the harness met an obstacle. Unless the task was at fault, the work so far is kept for the next.
    pub(super) async fn meet_obstacle(
        &mut self,
        said: &str,
        check: Option<String>,
        start: &Commit,
    ) -> Result<Option<Attempted>> {
        let work = |attempt: &Self| attempt.commit().ok().filter(|commit| commit != start);
        let reason = match self.obstacle.take() {
            None => return Ok(None),
            Some(Obstacle::Failure) => return self.fail(format!("the harness failed\n{said}")).await.map(Some),
            Some(Obstacle::Outage) => {
                self.presence.declare([("health", json!("dependency-down"))]).await;
                self.hand_back(&format!("its worker's vendor is down: {said}"), work(self)).await;
                return Ok(Some(Attempted::RateLimited(None)));
            }
            Some(Obstacle::RateLimit { until }) => {
                let when = until.map(|until| format!("until {}", until.format("%F %R UTC")));
                self.presence
                    .declare([
                        ("health", json!("rate-limited")),
                        ("activity", json!(when.unwrap_or("waiting".to_owned()))),
                    ])
                    .await;
                self.hand_back(&format!("its worker is rate-limited: {said}"), work(self)).await;
                return Ok(Some(Attempted::RateLimited(until)));
            }
            Some(Obstacle::Account { health, problem: what }) => {
                self.presence.declare([("health", json!(health))]).await;
                format!("{what}\n{said}")
            }
            Some(Obstacle::Denied(_)) if self.has_coped(check, start).await? => return Ok(None),
            Some(Obstacle::Denied(calls)) => format!(
                "it was denied a permission\n{}\nLet it run a command with --allow, or `allow` under its [workers] entry.",
                self.outlet.secrets.redact(&calls.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))
            ),
        };
        let hindered =
            Hindered { id: self.task.id.clone(), fence: self.fence, reason: reason.clone(), commit: work(self) };
        self.give_up(&hindered, &format!("paused, because {reason}"), Attempted::Ended).await.map(Some)
    }
}
