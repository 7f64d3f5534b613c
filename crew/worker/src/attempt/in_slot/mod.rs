//! An attempt by an agent that works on files: prepare the slot, run the agent there, and report the result.
//!
//! The work is saved in the owner's repository before the bus is told, because the next attempt may begin at once.

mod changed_files;
mod denial;
mod finish;
mod obstacle;
mod prepare;
mod run_agent;
mod work_so_far;

use std::{ops::ControlFlow, time::Duration};

use anyhow::Result;
use crewbus_exec::{Launch, Secrets};
use crewbus_protocol::{
    Fence,
    artifacts::Artifact,
    delegation::{Predecessor, SetupFailed},
    lease, limits,
    task::{Commit, Task},
    truncate_to_json_bytes,
};
use crewbus_repo::{
    Project,
    config::Config,
    sandbox_settings::Purpose,
    slot::{SavedWork, Slot},
};

use self::work_so_far::WorkReporter;
use super::{AttemptResult, ClaimedTask, begin::give_back};
use crate::{
    artifacts::StoredLog,
    context::WorkerContext,
    executor::{AttemptLink, RunReport, run_process},
    log,
    profile::Profile,
    session::AgentSession,
    settings::WorkerSettings,
    watchdog::Watched,
};

/// The result of one step of an attempt. Either the attempt continues with a `T`, or the step has ended it.
type Step<T = ()> = ControlFlow<AttemptResult, T>;

struct Attempt<'a> {
    task: Task,
    fence: Fence,
    predecessors: Vec<Predecessor>,
    context: &'a WorkerContext,
    settings: &'a WorkerSettings,
    profile: Profile,
    slot: &'a Slot,
    link: AttemptLink<'a>,
    transcript: StoredLog,
    /// The commit that the task builds on.
    start: Commit,
    /// The settings as they are committed on the owner's branch.
    config: Config,
    /// The owner's files that the slot gets a copy of.
    copied_files: Vec<String>,
    /// What became of the final files, once they are saved.
    saved: Option<SavedWork>,
    /// Whether the Chief has taken over the task, and the slot with it.
    is_taken_over: bool,
}

/// What an attempt builds on.
pub(super) struct Origin<'a> {
    /// The project, with the task's branch as its base.
    pub project: Project,
    /// The head of that branch's stack, if it has unshipped work.
    pub head: Option<&'a Commit>,
}

/// Makes the attempt.
pub(super) async fn run(
    claimed: ClaimedTask,
    origin: Origin<'_>,
    context: &WorkerContext,
    settings: &WorkerSettings,
    worker_slot: &mut Option<Slot>,
    session: &mut AgentSession,
) -> AttemptResult {
    let id = claimed.task.id.clone();
    let fence = claimed.fence;
    let result = try_run(claimed, origin, context, settings, worker_slot, session).await;
    session.watchdog.watch(&Watched::Nothing);

    let result = match result {
        Ok(result) => result,
        Err(error) => {
            let secrets = Secrets::with_token(&session.token.reveal());
            let reason = secrets.redact(&format!("crewbus could not run the attempt: {error:#}"));
            session.log(format!("{id}: {reason}"));
            let reason = truncate_to_json_bytes(&reason, limits::MAX_TASK_TEXT_BYTES);
            give_back(&SetupFailed { id, fence, reason }, session).await
        }
    };
    if !matches!(result, AttemptResult::Stopped(_)) {
        release_command_leases(session).await;
    }
    result
}

async fn try_run(
    ClaimedTask { task, fence, predecessors, profile, renewer }: ClaimedTask,
    origin: Origin<'_>,
    context: &WorkerContext,
    settings: &WorkerSettings,
    worker_slot: &mut Option<Slot>,
    session: &mut AgentSession,
) -> Result<AttemptResult> {
    let project = &origin.project;
    let base = project.base_commit().await?;
    let config = project.config_at(&base).await?;
    let start = project.start_commit(origin.head, &base).await?;
    let copied_files = project.files_to_copy(&config).await?;

    let slot = match worker_slot.take() {
        Some(slot) if slot.is_intact() => slot,
        unusable => {
            // Its lock is released before another slot is chosen.
            drop(unusable);
            Slot::claim(&context.project, session.name()).await?
        }
    };
    slot.use_base(&project.base_branch().await?);
    session.watchdog.watch(&Watched::Slot(slot.paths.root.clone()));

    let transcript = StoredLog::start(&session.client, &task.id, Artifact::Transcript { fence });
    let sink = context.output_sink(&Secrets::with_token(&session.token.reveal()), &copied_files, Some(&transcript));

    let link = AttemptLink::new(session, task.id.clone(), renewer, sink, settings.limits);
    let mut attempt = Attempt {
        task,
        fence,
        predecessors,
        context,
        settings,
        profile,
        slot: &slot,
        link,
        transcript,
        start,
        config,
        copied_files,
        saved: None,
        is_taken_over: false,
    };
    let result = attempt.run().await;
    if let Err(error) = &result {
        attempt.link.sink.log_note(&format!("crewbus could not run the attempt: {error:#}"));
    }
    attempt.transcript.flush().await;
    if let Some(SavedWork::Committed { commit, .. } | SavedWork::Refused { work: Some(commit), .. }) = &attempt.saved {
        WorkReporter::new(&attempt).store_commit(commit).await;
    }
    if !attempt.is_taken_over {
        slot.save_unfinished_attempt().await?;
        *worker_slot = Some(slot);
    }
    result
}

impl Attempt<'_> {
    async fn run(&mut self) -> Result<AttemptResult> {
        match self.prepare().await? {
            Step::Continue(brief) => self.run_agent_and_finish(brief).await,
            Step::Break(result) => Ok(result),
        }
    }

    /// The command of the task's check, if it has one.
    fn check(&self) -> Option<String> {
        self.config.check_for_task(&self.task).ok().cloned()
    }

    /// Prepares to start a process in the slot. Every process is told which task it is for.
    async fn new_launch(&self, purpose: Purpose) -> Result<Launch> {
        let mut launch = self.slot.launch(purpose, &self.config).await?;
        launch.set_env("CREWBUS_TASK_ID", self.task.id.as_str());
        launch.set_env("CREWBUS_TASK_TITLE", self.task.title.replace('\0', ""));
        launch.set_env("CREWBUS_ATTEMPT", self.task.attempts.to_string());
        Ok(launch)
    }

    /// Runs `setup` or a check. `name` is what the log calls it.
    async fn run_script(&mut self, name: &str, script: &str, purpose: Purpose) -> Result<RunReport> {
        let mut launch = self.new_launch(purpose).await?;
        launch.set_script(script);
        run_process(name, launch, &mut self.link).await
    }
}

/// Releases the leases that the agent's command acquired for itself. If the bus is unavailable, they expire instead.
async fn release_command_leases(session: &AgentSession) {
    let client = session.client.clone().with_timeout(Duration::ZERO);
    // The reply to this renewal lists the run's leases.
    let leases = match client.call(&lease::RenewAll {}).await {
        Ok(reply) => reply.leases,
        Err(refusal) => {
            log::debug(session.name(), format!("the command's own leases could not be listed: {refusal}"));
            return;
        }
    };
    for held in leases {
        let request = lease::Release { resources: held.resources, fence: held.fence };
        if let Err(refusal) = client.call(&request).await {
            session.warn(format!("one of the command's own leases could not be released: {refusal}"));
        }
    }
}
