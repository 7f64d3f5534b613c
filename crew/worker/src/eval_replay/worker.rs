//! One worker's part in a replay: its agent, and the name under which it is charged.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use crewbus_exec::{Launch, Secrets};
use crewbus_harness::Obstacle;
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Role,
    capability::REPLAY_CAPABILITY,
    prompts::VersionRef,
    registry::{Add, AssignRole},
    role::{AgentTask, Constraints, RoleLimits},
    task::Commit,
};
use crewbus_repo::{
    config_values::PathPattern,
    sandbox_settings::Purpose,
    slot::{PreviousWork, SavedWork, Slot},
};

use super::{EarlyEnd, REPLAY, ReplayContext, WorkerResult, history::PastTask, spending::SpendingTracker};
use crate::{
    agent_environment::{set_identity, set_model},
    agent_program::AgentProgram,
    brief,
    context::redacting_sink,
    executor::{Assignment, AttemptLink, PreparedSlot, RunEnd, RunPurpose, RunReport, SessionChoice},
    heartbeat::HeartbeatOptions,
    judge::jobs::Job,
    profile::{Profile, PromptChoice},
    renewer::LeaseRenewer,
    session::{AgentSession, ConnectOptions},
    settings::{ExecutorOptions, WorkerSettings, read_settings},
    supervisor::renames::Renames,
};

const HEARTBEAT: HeartbeatOptions = HeartbeatOptions { interval: Duration::from_secs(5) };
/// This keeps `replay-NAME` within the limit on a name's length.
const MAX_NAME_CHARS: usize = 70;

pub struct ReplayWorker {
    pub session: AgentSession,
    pub result: WorkerResult,
    settings: WorkerSettings,
    profile: Profile,
}

/// What has come of running the agent on one task.
pub enum AgentRun {
    /// This commit has its change.
    Changed(Commit),
    Failed(String),
    /// It could not do its work, for a reason that says nothing about how good it is.
    CouldNotTry(String),
}

impl ReplayWorker {
    pub(super) async fn start(
        name: &Name,
        tested: Option<&VersionRef>,
        context: &ReplayContext,
        chief: &Client,
        connect_options: &ConnectOptions,
    ) -> Result<Self> {
        let project = &context.project;
        let settings = read_settings(project, name, &ExecutorOptions::for_name(name, project, chief).await?)?;
        ensure!(
            settings.program.needs_slot(),
            "{name} is a model with no files, so it cannot do a task that has tests"
        );

        let name_on_bus = Renames::of_project(project)?.apply(name);
        let profile = Profile::read(chief, &name_on_bus, name, PromptChoice::Live { tested }).await?;
        ensure!(
            profile.may_commit(),
            "the definition of {name} lacks canCommitToRepo, so it cannot do a task that changes files"
        );
        if let Some(tested) = tested {
            let is_used = profile.prompts.iter().any(|prompt| prompt.version == *tested);
            ensure!(is_used, "{name} cannot test {tested}, since its definition has no such prompt in its prompt_set");
        }

        let payer = format!("{REPLAY}-{:.MAX_NAME_CHARS$}", name_on_bus.as_str());
        let payer: Name = payer.parse().map_err(|problem: String| anyhow!(problem))?;
        chief.call(&Add { name: payer.clone(), capabilities: Vec::new() }).await?;
        chief.call(&AssignRole { name: payer.clone(), agent_task: Some(isolated_role()) }).await?;
        let mut session =
            AgentSession::begin(connect_options, &payer, Some(Role::Agent), &[REPLAY_CAPABILITY], HEARTBEAT).await?;
        if let Err(refusal) = session.enforce_budget().await {
            session.end().await;
            return Err(refusal.into());
        }

        let result = WorkerResult::new(name.clone(), profile.summary(settings.program.model(&profile.definition)));
        Ok(Self { session, result, settings, profile })
    }

    pub(super) async fn run_agent(
        &mut self,
        past: &PastTask,
        slot: &Rc<Slot>,
        context: &ReplayContext,
        spending: &SpendingTracker,
    ) -> Result<AgentRun, EarlyEnd> {
        self.session.log(format!("{}: setting up its slot", past.task.id));
        let runner = context.job_runner(slot, past);
        let setup = self.session.unless_stopped(runner.run(&past.base, Job::SetupOnly)).await??;
        if !setup.has_passed {
            return Ok(AgentRun::CouldNotTry(setup.evidence));
        }
        slot.begin_eval_replay(&context.config).await?;

        self.session.log(format!("{}: its agent is working", past.task.id));
        let started_at = Instant::now();
        self.session.set_busy(true);
        let report = self.run_executor(past, slot, context, spending).await;
        self.session.set_busy(false);
        self.result.running_ms += started_at.elapsed().as_millis() as u64;

        let RunReport { end, output, obstacle, .. } = report?;
        if let Some(obstacle) = obstacle {
            let reason = format!("{}\n{output}", describe_obstacle(&obstacle));
            return Ok(if obstacle == Obstacle::Failure {
                AgentRun::Failed(reason)
            } else {
                AgentRun::CouldNotTry(reason)
            });
        }
        match end {
            RunEnd::ClaimLost(refusal) => Err(EarlyEnd(refusal)),
            RunEnd::Stopped(stop) => Err(stop.into()),
            RunEnd::TimedOut(reason) => Ok(AgentRun::Failed(format!("it {reason}\n{output}"))),
            RunEnd::Exited(status) if !status.success() => {
                Ok(AgentRun::Failed(format!("it failed ({status})\n{output}")))
            }
            RunEnd::Exited(_) => Ok(collect_change(past, slot, context).await?),
        }
    }

    async fn run_executor(
        &mut self,
        past: &PastTask,
        slot: &Slot,
        context: &ReplayContext,
        spending: &SpendingTracker,
    ) -> Result<RunReport> {
        let launch = self.new_launch(past, slot, context).await?;
        let brief = self.write_brief(past, context, launch.confinement.sandbox.is_enabled());
        let check = Some(past.check.clone());
        let slot = PreparedSlot { launch, check, granted_permissions: Vec::new(), session: SessionChoice::New };

        let secrets = Secrets::with_token(&self.session.token.reveal());
        let sink = redacting_sink(&context.project, &secrets, &context.copied_files);
        let permission_to_run = LeaseRenewer::held_until(self.session.name(), spending.clone().wait_until_spent());
        let mut link =
            AttemptLink::new(&mut self.session, past.task.id.clone(), permission_to_run, sink, self.settings.limits);
        link.purpose = RunPurpose::Replay;

        let executor = self.settings.program.executor(&self.profile);
        executor.run(Assignment { task: &past.task, brief, slot: Some(slot) }, &mut link).await
    }

    /// A harness gets no token, or its hooks would lease the files that it edits and hold up the crew. A command gets one,
    /// because that is how it calls a provider and reports its usage.
    async fn new_launch(&self, past: &PastTask, slot: &Slot, context: &ReplayContext) -> Result<Launch> {
        let mut launch = slot.launch(Purpose::Agent, &context.config).await?;
        launch.set_env("CREWBUS_TASK_ID", past.task.id.as_str());
        launch.set_env("CREWBUS_TASK_TITLE", past.task.title.replace('\0', ""));
        launch.set_env("CREWBUS_ATTEMPT", past.task.attempts.to_string());
        set_model(&mut launch, self.result.profile.model.clone());
        if matches!(self.settings.program, AgentProgram::Command(_)) {
            set_identity(&mut launch, &self.session)?;
        }
        Ok(launch)
    }

    fn write_brief(&self, past: &PastTask, context: &ReplayContext, is_sandboxed: bool) -> String {
        let role = self.profile.role.as_ref();
        let mut text = brief::for_task(&past.task, role, &context.config, &PreviousWork::default(), None);
        text += &brief::tests_section(&past.task);
        text += &brief::definition_sections(&self.profile);
        text += &brief::instructions_section(&self.profile);
        if is_sandboxed {
            text += &brief::sandbox_section();
        }
        text + &brief::replay_section()
    }
}

async fn collect_change(past: &PastTask, slot: &Slot, context: &ReplayContext) -> Result<AgentRun> {
    let named_files = Vec::from_iter(past.task.files.iter().filter_map(PathPattern::of_resource));
    Ok(match slot.finish_eval_replay(&past.base, &named_files, &context.config).await? {
        SavedWork::Committed { changed_paths, .. } if changed_paths.is_empty() => {
            AgentRun::Failed("it changed no file".to_owned())
        }
        SavedWork::Committed { commit, .. } => AgentRun::Changed(commit),
        SavedWork::Refused { reason, .. } => AgentRun::Failed(reason),
    })
}

/// In this role an agent can neither add nor claim a task, and is not shown the summary of the task that it replays.
fn isolated_role() -> AgentTask {
    let limits = RoleLimits { isolated: true, ..RoleLimits::default() };
    AgentTask {
        agent_id: REPLAY.to_owned(),
        role: "Do past tasks again, as a test.".to_owned(),
        capabilities: Vec::new(),
        constraints: Constraints { limits, other: serde_json::Map::new() },
        success_criteria: Vec::new(),
    }
}

fn describe_obstacle(obstacle: &Obstacle) -> &'static str {
    match obstacle {
        Obstacle::RateLimit { .. } => "it is rate-limited",
        Obstacle::Outage => "its vendor is down, or cannot be reached",
        Obstacle::Account { problem, .. } => problem,
        Obstacle::Denied(_) => "it was denied a tool; list that under `allow`, or turn the sandbox on",
        Obstacle::Failure => "the harness failed",
    }
}
