//! One attempt at a task: prepare the slot, run the agent, and tell the bus how it went.
//!
//! The work is saved in the owner's repository before the bus is told, since the next attempt may begin at once.

mod changed_files;
mod denial;
mod ending;
mod harness;
mod process;

use std::time::{Duration, Instant};

use anyhow::Result;
use crewbus_exec::{Launch, OutputSink, Secrets};
use crewbus_local::home::Home;
use crewbus_protocol::{
    Fence, Timestamp,
    delegation::{Claimed, Renew, Unprepared},
    registry::ShowDefinition,
    task::{BeforeAndAfter, Commit, Task},
};
use crewbus_repo::{
    config::Config,
    sandbox_settings::Purpose,
    slot::{PreviousWork, SetupOutcome, Slot},
};

use self::{
    changed_files::ChangedFilesReporter,
    process::{Ending, RunReport},
};
use crate::{
    WorkerContext, brief,
    executor::{Executor, WorkerSettings, access_for},
    renewer::LeaseRenewer,
    session::{AgentSession, Stop},
    watchdog::Watched,
};

/// For the calls of a worker that is on its way out, or that can do without the answer.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);
/// If the slot has these, they come first on the agent's `PATH`, as they do in a developer's shell.
const PROGRAM_FOLDERS: [&str; 2] = [".venv/bin", "node_modules/.bin"];

pub enum AttemptOutcome {
    Submitted,
    Failed,
    /// The setup failed, or we did. No attempt is used.
    NotStarted,
    /// The worker is to wait until then, if its vendor said when.
    RateLimited(Option<Timestamp>),
    /// Its vendor is down, or cannot be reached.
    Outage,
    /// It was blocked, canceled or taken away.
    Ended,
    Stopped(Stop),
}

pub struct Attempt<'a> {
    task: Task,
    fence: Fence,
    context: &'a WorkerContext,
    settings: &'a WorkerSettings,
    slot: &'a Slot,
    session: &'a mut AgentSession,
    renewer: LeaseRenewer,
    /// The commit that the task builds on.
    start: Commit,
    /// As committed on the owner's branch.
    config: Config,
    /// The owner's files that the slot gets.
    copies: Vec<String>,
    sink: OutputSink,
    deadline: Instant,
    /// The commit of the final files, once they are saved.
    saved: Option<Commit>,
    is_handed_over: bool,
}

/// What an attempt has to know of the repository before it can begin.
struct Basis {
    start: Commit,
    config: Config,
    copies: Vec<String>,
}

enum Setup {
    Ready,
    Failed(String),
    Interrupted(Ending),
}

/// What the check says after a fix, for a role that must show it.
enum FixEvidence {
    NotRequired,
    Fixed(BeforeAndAfter),
    StillFailing(String),
}

impl Basis {
    async fn read(context: &WorkerContext, head: Option<&Commit>) -> Result<Self> {
        let project = &context.project;
        let base = project.base().await?;
        let config = project.config_at(&base).await?;
        Ok(Self { start: project.start(head, &base).await?, copies: project.to_copy(&config).await?, config })
    }
}

impl Attempt<'_> {
    /// An error is ours and no fault of the task, which keeps its attempts. Nor does it end the worker, though the bus
    /// pauses one that meets three in a row. `slot` is the worker's, and is claimed here if it has none.
    pub async fn make(
        Claimed { task, heads }: Claimed,
        context: &WorkerContext,
        settings: &WorkerSettings,
        slot: &mut Option<Slot>,
        session: &mut AgentSession,
    ) -> AttemptOutcome {
        let id = task.id.clone();
        let fence = task.fence.expect("a claimed task has a fence");
        session.log(format!("{id}: {} (attempt {})", task.title, task.attempts));
        let renewer = LeaseRenewer::start(&session.client, Renew { id: id.clone(), fence }, session.heartbeat);
        let secrets = Secrets::new(&session.token.reveal());
        let result = async {
            let Basis { start, config, copies } = Basis::read(context, heads.get(&context.repository)).await?;
            let own = match slot.take().filter(Slot::is_intact) {
                Some(own) => own,
                None => Slot::claim(&context.project, session.name()).await?,
            };
            session.watchdog.watch(&Watched::Slot(own.paths.root.clone()));
            let sink = context.sink(&secrets, &copies, Some((&id, fence)));
            // An earlier ledger may have had a task and a fence like these.
            crewbus_exec::files::remove(&context.project.logs(&id).join(fence.to_string()))?;
            let deadline = Instant::now() + settings.limits.timeout;
            let mut attempt = Attempt {
                task,
                fence,
                context,
                settings,
                slot: &own,
                session,
                renewer,
                start,
                config,
                copies,
                sink,
                deadline,
                saved: None,
                is_handed_over: false,
            };
            let outcome = attempt.work().await;
            if !attempt.is_handed_over {
                own.rescue().await?;
                *slot = Some(own);
            }
            outcome
        };
        let result = result.await;
        session.watchdog.watch(&Watched::Nothing);
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(error) => {
                let reason = secrets.redact(&format!("crewbus could not run the attempt: {error:#}"));
                session.log(format!("{id}: {reason}"));
                ending::report_error(Unprepared { id, fence, reason }, session).await
            }
        };
        if !matches!(outcome, AttemptOutcome::Stopped(_)) {
            ending::release_leases(session).await;
        }
        outcome
    }

    async fn work(&mut self) -> Result<AttemptOutcome> {
        // Setup has its turn before the task's own commits come in. If those break it, the agent must get to mend them.
        let sets_up_first = !self.task.is_repair() && self.slot.needs_setup(&self.config, &self.copies);
        let checking_out = async {
            self.slot.reset(&self.start, &self.config).await?;
            if sets_up_first { self.slot.provide_git(&self.config).await } else { Ok(()) }
        };
        match self.session.unless_stopped(checking_out).await {
            Ok(checked_out) => checked_out?,
            Err(stop) => return self.conclude(RunReport::silent(Ending::Stopped(stop)), None).await,
        }
        if sets_up_first {
            match self.set_up().await? {
                Setup::Ready => {}
                Setup::Failed(reason) => return self.give_up_on_setup(reason).await,
                Setup::Interrupted(ending) => return self.conclude(RunReport::silent(ending), None).await,
            }
        }
        let previous = match self.session.unless_stopped(self.slot.resume(&self.task, &self.start, &self.config)).await
        {
            Ok(previous) => previous?,
            Err(stop) => return self.conclude(RunReport::silent(Ending::Stopped(stop)), None).await,
        };
        let mut setup_failure = None;
        if previous.is_merged || self.task.is_repair() {
            match self.set_up().await? {
                Setup::Ready => {}
                Setup::Failed(reason) => setup_failure = Some(reason),
                Setup::Interrupted(ending) => return self.conclude(RunReport::silent(ending), None).await,
            }
        }
        let brief = self.brief(&previous, setup_failure.as_deref()).await?;

        let shows_fix = self.context.role.as_ref().is_some_and(|role| role.constraints.terms.before_and_after);
        let check = self.check().filter(|_| shows_fix);
        let mut before = None;
        if let Some(check) = &check {
            let report = self.run_script("the check, before", check, Purpose::Check).await?;
            before = report.describe_check();
            if before.is_none() {
                return self.conclude(report, None).await;
            }
        }
        let mut changed_files = ChangedFilesReporter::new(self);
        let mut report = tokio::select! {
            report = self.run_agent(brief) => report?,
            never = changed_files.watch() => match never {},
        };
        if let Some(outcome) = self.meet_obstacle(&mut report).await? {
            return Ok(outcome);
        }
        let mut evidence = FixEvidence::NotRequired;
        if let (Some(check), Some(before), true) = (&check, before, report.is_success()) {
            let rerun = self.run_script("the check, after", check, Purpose::Check).await?;
            evidence = match rerun.describe_check() {
                Some(after) if rerun.is_success() => FixEvidence::Fixed(BeforeAndAfter { before, after }),
                Some(after) => FixEvidence::StillFailing(format!("after the fix, {after}")),
                None => return self.conclude(rerun, None).await,
            };
        }
        match evidence {
            FixEvidence::StillFailing(reason) => self.fail(reason, None).await,
            FixEvidence::Fixed(evidence) => self.hand_in(report.output, Some(evidence), &mut changed_files).await,
            FixEvidence::NotRequired => self.conclude(report, Some(&mut changed_files)).await,
        }
    }

    fn check(&self) -> Option<String> {
        self.config.check_of(&self.task).ok().cloned()
    }

    async fn set_up(&mut self) -> Result<Setup> {
        let Some(inputs) = self.slot.begin_setup(&self.config, &self.copies).await? else { return Ok(Setup::Ready) };
        let failed = |how: String| Ok(Setup::Failed(format!("the setup command {how}")));
        if let Some(script) = self.config.setup.clone() {
            let RunReport { ending, output, .. } = self.run_script("setup", &script, Purpose::Setup).await?;
            match ending {
                Ending::Exited(status) if status.success() => {}
                Ending::Exited(status) => return failed(format!("failed ({status})\n{output}")),
                Ending::TimedOut(why) => return failed(format!("{why}\n{output}")),
                Ending::Lost(_) | Ending::Stopped(_) => return Ok(Setup::Interrupted(ending)),
            }
        }
        match self.slot.finish_setup(inputs, &self.config).await? {
            SetupOutcome::Kept => Ok(Setup::Ready),
            SetupOutcome::Unusable(how) => failed(how),
        }
    }

    async fn brief(&self, previous: &PreviousWork, setup_failure: Option<&str>) -> Result<String> {
        let mut text = brief::write(&self.task, self.context.role.as_ref(), &self.config, previous, setup_failure);
        let show = ShowDefinition { name: self.session.name().clone(), revision: None };
        match self.session.client.clone().with_patience(SHORT_TIMEOUT).call(&show).await {
            Ok(defined) => text += &brief::persona(&defined),
            Err(why) => self.session.log(format!("its brief has no skills this time: {why}")),
        }
        if self.context.project.sandbox(&self.config).await?.is_on() {
            text += &brief::sandbox();
        }
        Ok(text + &brief::ending(&self.task, matches!(self.settings.executor, Executor::Harness(_))))
    }

    /// Every command is told which task it is for.
    async fn launch(&self, purpose: Purpose) -> Result<Launch> {
        let mut launch = self.slot.launch(purpose, &self.config).await?;
        launch.set_env("CREWBUS_TASK_ID", self.task.id.as_str());
        launch.set_env("CREWBUS_TASK_TITLE", self.task.title.replace('\0', ""));
        launch.set_env("CREWBUS_ATTEMPT", self.task.attempts.to_string());
        Ok(launch)
    }

    async fn run_script(&mut self, what: &str, script: &str, purpose: Purpose) -> Result<RunReport> {
        let mut launch = self.launch(purpose).await?;
        launch.set_script(script);
        self.run_command(what, launch).await
    }

    /// Only the agent gets a token.
    async fn run_agent(&mut self, brief: String) -> Result<RunReport> {
        let mut launch = self.launch(Purpose::Agent).await?;
        let mut home = Home::find()?;
        if launch.confinement.sandbox.is_on() {
            home = Home::at(self.slot.paths.crewbus_home());
            // A harness may keep the variable from its shell, and leave only the agent's name.
            home.save_token(&self.session.token)?;
            launch.confinement.access.read.extend(self.session.endpoint.ca.clone());
        }
        for (name, value) in self.session.variables(&home) {
            launch.set_env(name, value);
        }
        launch.set_env("CREWBUS_FENCE", self.fence.to_string());
        launch.set_env("CREWBUS_FENCE_FOR", self.task.id.as_str());
        if let Some(trace) = &self.task.trace {
            launch.set_env("TRACEPARENT", trace);
        }
        let folders = PROGRAM_FOLDERS.iter().map(|folder| self.slot.paths.tree().join(folder));
        launch.path = folders.filter(|folder| folder.is_dir()).collect();
        launch.input = brief;
        let settings = self.settings;
        match &settings.executor {
            Executor::Harness(executor) => self.run_harness(executor, launch).await,
            Executor::Command(command) => {
                launch.confinement.access.add(access_for(command));
                launch.command = command.clone();
                self.run_command("the command", launch).await
            }
            Executor::Model(_) => unreachable!("a model has no slot"),
        }
    }
}
