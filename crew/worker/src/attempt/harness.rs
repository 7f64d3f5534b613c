//! An attempt by a harness, which can say that it was stopped by something other than the task.

use std::{
    fs,
    io::{BufRead, BufReader, PipeWriter, Read, Write},
    sync::{Arc, Mutex},
};

use anyhow::{Result, ensure};
use crewbus_exec::{Capture, Launch, helper};
use crewbus_harness::{LaunchOptions, Obstacle, Permission, Permissions, Transcript, Usage};
use crewbus_protocol::{
    Label, clip,
    delegation::Hindered,
    limits::{KIB, MIB},
    usage::{Record, Sample, Used},
};

use super::{
    Attempt, AttemptOutcome, SHORT_TIMEOUT,
    process::{Ending, RunReport},
};
use crate::executor::HarnessExecutor;

const OUTPUT_BYTES: usize = 8 * KIB;
/// A longer line, which would be a tool's result, is passed on in pieces as text.
const LINE_BYTES: u64 = 16 * MIB as u64;

/// A pipe whose lines go through the transcript. What a person would want to read of them goes on to `log`.
fn transcribe(transcript: Arc<Mutex<Transcript>>, mut log: PipeWriter) -> std::io::Result<PipeWriter> {
    let (reader, writer) = std::io::pipe()?;
    std::thread::spawn(move || {
        let mut reader = BufReader::new(reader);
        let mut line = Vec::new();
        while let Ok(1..) = reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line) {
            let shown = transcript.lock().expect("no holder panics").read(String::from_utf8_lossy(&line).trim_end());
            if let Some(shown) = shown {
                // The log's reader stops only when this end is closed.
                _ = log.write_all((shown + "\n").as_bytes());
            }
            line.clear();
        }
    });
    Ok(writer)
}

impl Attempt<'_> {
    pub(super) async fn run_harness(&mut self, executor: &HarnessExecutor, mut launch: Launch) -> Result<RunReport> {
        let harness = executor.harness;
        let is_sandboxed = launch.confinement.sandbox.is_on();
        ensure!(
            launch.confinement.has_network || !is_sandboxed,
            "{} needs the network to reach its model; put network = true under [sandbox.agent]",
            harness.title()
        );
        let may_do_anything = is_sandboxed || executor.auto_approve;
        let mut permissions = Permissions::All;
        if !may_do_anything {
            let commands = self.check().into_iter().chain(executor.allow.iter().cloned()).map(Permission::Command);
            permissions = Permissions::Listed(commands.chain(self.allowed_by_chief()).collect());
        }
        let files = self.slot.paths.scratch().join("harness");
        fs::create_dir(&files)?;
        let home = if is_sandboxed { self.slot.paths.home() } else { std::env::home_dir().unwrap_or_default() };
        let invocation = harness.launch(&LaunchOptions {
            files: &files,
            tree: &self.slot.paths.tree(),
            home: &home,
            crewbus: &helper::program()?,
            is_sandboxed,
            permissions,
            model: executor.model.as_deref(),
        })?;
        launch.command =
            [executor.program.clone()].into_iter().chain(invocation.args).chain(executor.args.clone()).collect();
        for (name, value) in invocation.env {
            launch.set_env(&name, value);
        }
        launch.confinement.access.add(harness.access());

        if let Some(ending) = self.await_claim().await {
            return Ok(RunReport::silent(ending));
        }
        self.sink.announce(&format!("{} runs {}", self.session.name(), harness.title()));
        let capture = Capture::new(&self.sink)?;
        let transcript = Arc::new(Mutex::new(harness.transcript()));
        let stdout = transcribe(transcript.clone(), capture.writer()?)?;
        let stderr = transcribe(transcript.clone(), capture.writer()?)?;
        let mut process = launch.spawn(stdout, stderr).await?;
        let is_finished = || transcript.lock().expect("no holder panics").is_finished();
        let ending = self.supervise(&mut process, &capture, is_finished).await?;
        let tail = process.output(capture).await?;

        let transcript = std::mem::replace(&mut *transcript.lock().expect("no holder panics"), harness.transcript());
        self.record_usage(transcript.usage, transcript.model.clone()).await;
        let obstacle = match &ending {
            Ending::Exited(status) => transcript.obstacle(status.success()),
            // It may have spent the time waiting for a vendor that is down, or that limits it.
            Ending::TimedOut(_) if transcript.error.is_some() => {
                transcript.obstacle(false).filter(|met| matches!(met, Obstacle::Outage | Obstacle::RateLimit { .. }))
            }
            _ => None,
        };
        let obstacle = match obstacle {
            // What is denied even so, the owner has forbidden in the harness's own settings.
            Some(Obstacle::Denied(_)) if may_do_anything => transcript.error.as_ref().map(|_| Obstacle::Failure),
            obstacle => obstacle,
        };
        let said = transcript.error.unwrap_or(transcript.result);
        let is_silent = said.is_empty() || matches!(ending, Ending::TimedOut(_));
        if is_silent {
            return Ok(RunReport { ending, output: tail, obstacle });
        }
        let mut output = clip(&self.sink.secrets.redact(&said), OUTPUT_BYTES);
        for cure in crewbus_exec::cures_in(&tail) {
            output = format!("{output}\n{cure}");
        }
        Ok(RunReport { ending, output, obstacle })
    }

    async fn record_usage(&mut self, used: Usage, model: Option<Label>) {
        let cost = used.cost_usd.map(|cost| format!(", about ${cost:.2}")).unwrap_or_default();
        let text = if used.is_unknown() {
            "it has not said how many tokens it used".to_owned()
        } else {
            format!("used {} tokens in and {} out{cost}", used.input_tokens, used.output_tokens)
        };
        self.sink.announce(&text);
        self.session.log(format!("{}: {text}", self.task.id));
        let usage = Used {
            tokens_in: used.input_tokens,
            tokens_out: used.output_tokens,
            cost_usd: used.cost_usd.filter(|cost| *cost > 0.0),
        };
        if !usage.is_nothing() {
            let samples = vec![Sample { usage, model, task_id: Some(self.task.id.clone()), ..Sample::default() }];
            let client = self.session.client.clone().with_patience(SHORT_TIMEOUT);
            // If this is lost, the totals in the heartbeats still tell of it.
            _ = client.call(&Record { samples, from_wrapper: true }).await;
        }
        self.session.reporter.declare(|condition| condition.usage.add(used)).await;
    }

    /// Ends the attempt if the harness met an obstacle. Unless the task was at fault, the work so far is kept for the next.
    pub(super) async fn meet_obstacle(&mut self, report: &mut RunReport) -> Result<Option<AttemptOutcome>> {
        let said = &report.output;
        let outcome = match report.obstacle.take() {
            None => return Ok(None),
            Some(Obstacle::Denied(calls)) => return self.meet_denial(calls, report.is_success()).await,
            Some(Obstacle::Failure) => self.fail(format!("the harness failed\n{said}"), None).await?,
            Some(Obstacle::RateLimit { until }) => {
                let work = self.save_unfinished_work().await?;
                self.hand_back(&format!("its worker is rate-limited: {said}"), work).await;
                AttemptOutcome::RateLimited(until)
            }
            Some(Obstacle::Outage) => {
                let work = self.save_unfinished_work().await?;
                self.hand_back(&format!("its worker's vendor is down, or cannot be reached: {said}"), work).await;
                AttemptOutcome::Outage
            }
            Some(Obstacle::Account { health, problem }) => {
                self.session.reporter.declare_health(health, None).await;
                let commit = self.save_unfinished_work().await?;
                let reason = format!("{problem}\n{said}");
                let hindered = Hindered { id: self.task.id.clone(), fence: self.fence, reason, commit };
                self.give_up(&hindered, &format!("paused, because {problem}"), AttemptOutcome::Ended).await?
            }
        };
        Ok(Some(outcome))
    }
}
