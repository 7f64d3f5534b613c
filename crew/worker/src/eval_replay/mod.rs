//! `crewbus eval replay`: gives past accepted tasks to some workers again, and judges them by the tests that were accepted
//! then.
//!
//! Nothing is claimed or submitted, and no branch moves. The agents take turns in one scratch slot, and the checks run in
//! another, so that nothing of an accepted change is left where an agent could find it. An agent's usage is charged to an agent named `replay-WORKER`, so a worker that is running is not disturbed.

mod accepted_tests;
mod history;
mod report;
mod spending;
mod worker;

use std::{collections::BTreeSet, rc::Rc};

use anyhow::Result;
use crewbus_exec::{OutputSink, Secrets};
use crewbus_nats::Client;
use crewbus_protocol::{Code, Name, Refusal, prompts::VersionRef};
use crewbus_repo::{Project, config::Config, slot::Slot};
use tokio::sync::watch;

use self::{
    accepted_tests::{AcceptedTests, Usability},
    history::PastTask,
    spending::SpendingTracker,
    worker::{AgentRun, ReplayWorker},
};
pub use self::{
    report::{Outcome, ReplayReport, ReplayedTask, SkippedTask, TaskResult, WorkerResult},
    spending::{Budget, Used},
};
use crate::{
    context::redacting_sink,
    judge::jobs::{JobRunner, JobSettings},
    log,
    session::{ConnectOptions, Stop},
};

/// The most tasks, and the most workers, in one replay.
pub const MAX_TASKS: usize = 500;
pub const MAX_WORKERS: usize = 20;
/// The name in the log, and that of the scratch slots.
const REPLAY: &str = "replay";

pub struct Options {
    pub workers: Vec<Name>,
    /// How many of the latest accepted tasks are replayed.
    pub last: usize,
    pub budget: Budget,
    /// The workers get this version in place of its prompt's live one.
    pub tested_prompt: Option<VersionRef>,
}

/// A replay whose slots are still there. Removing them can take minutes, so the report can be shown first.
pub struct FinishedReplay {
    pub report: ReplayReport,
    pub slots: ScratchSlots,
}

pub struct ScratchSlots {
    owner: Name,
    slots: Vec<Rc<Slot>>,
}

impl ScratchSlots {
    /// A slot that cannot be emptied now is emptied by a judge, once it has been unused for long enough.
    pub async fn remove(self) {
        log::info(&self.owner, "removing the scratch slots");
        for slot in self.slots {
            let slot = Rc::into_inner(slot).expect("no job is running in the slot");
            if let Err(error) = slot.remove().await {
                log::warn(&self.owner, format!("a slot could not be removed: {error:#}"));
            }
        }
    }
}

/// What every step of a replay needs.
struct ReplayContext {
    name: Name,
    project: Project,
    /// The settings on the owner's branch now. An older commit's may open more of the sandbox than the owner allows today.
    config: Rc<Config>,
    copied_files: Vec<String>,
    sink: OutputSink,
}

/// Replays the tasks from the oldest to the newest, so that no later change is left in a slot's caches.
///
/// `connect_options` has the Chief's token. A replay that is stopped returns the results that it has.
pub async fn run(options: Options, project: Project, connect_options: &ConnectOptions) -> Result<FinishedReplay> {
    require_within_limits(&options)?;
    let context = ReplayContext::new(project).await?;
    let chief = Client::connect(&connect_options.endpoint, &connect_options.token).await?;
    let history = history::read(&chief, &context, options.last).await?;

    let mut replay = Replay {
        report: ReplayReport { skipped: history.skipped, ..ReplayReport::default() },
        check_slot: Rc::new(Slot::claim(&context.project, &context.name).await?),
        agent_slot: Rc::new(Slot::claim(&context.project, &context.name).await?),
        workers: Vec::new(),
        context,
        chief,
    };
    let result = replay.run(&options, &history.tasks, connect_options).await;
    replay.finish(result).await
}

fn require_within_limits(options: &Options) -> Result<(), Refusal> {
    if !(1..=MAX_TASKS).contains(&options.last) {
        return Err(Code::Invalid.because(format!("a replay takes between 1 and {MAX_TASKS} tasks")));
    }
    let distinct: BTreeSet<_> = options.workers.iter().map(Name::case_folded).collect();
    if !(1..=MAX_WORKERS).contains(&distinct.len()) || distinct.len() != options.workers.len() {
        return Err(Code::Invalid.because(format!("name between 1 and {MAX_WORKERS} workers, each once")));
    }
    Ok(())
}

impl ReplayContext {
    async fn new(project: Project) -> Result<Self> {
        let project = project.for_crew(None).await?;
        let config = project.committed_config().await?;
        project.sandbox(&config).await?;
        let copied_files = project.files_to_copy(&config).await?;
        let sink = redacting_sink(&project, &Secrets::from_environment(), &copied_files);
        Ok(Self {
            name: REPLAY.parse().expect("it is a valid name"),
            project,
            config: Rc::new(config),
            copied_files,
            sink,
        })
    }

    /// Runs `setup` and checks in `slot`, as a judge did when the task's base was the newest commit.
    fn job_runner(&self, slot: &Rc<Slot>, past: &PastTask) -> JobRunner {
        let base = past.base.clone();
        let settings = JobSettings {
            judge: self.name.clone(),
            task: Some(past.task.id.clone()),
            owners_tip: base.clone(),
            config: self.config.clone(),
            base,
            copied_files: self.copied_files.clone(),
            sink: self.sink.clone(),
            running_checks: watch::Sender::new(0),
        };
        JobRunner::new(slot.clone(), settings)
    }
}

struct Replay {
    context: ReplayContext,
    chief: Client,
    check_slot: Rc<Slot>,
    agent_slot: Rc<Slot>,
    workers: Vec<ReplayWorker>,
    report: ReplayReport,
}

/// Why a replay has ended before its last task. The results so far still hold.
struct EarlyEnd(Refusal);

impl From<Stop> for EarlyEnd {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Signal(signal) => Self(Code::Invalid.because(format!("it was stopped by {signal}"))),
            Stop::Refused(refusal) => Self(refusal),
        }
    }
}

impl From<anyhow::Error> for EarlyEnd {
    fn from(error: anyhow::Error) -> Self {
        Self(error.downcast().unwrap_or_else(|error| Code::Invalid.because(format!("{error:#}"))))
    }
}

impl Replay {
    /// An error means that the replay could not begin.
    async fn run(&mut self, options: &Options, tasks: &[PastTask], connect_options: &ConnectOptions) -> Result<()> {
        for name in &options.workers {
            let tested = options.tested_prompt.as_ref();
            self.workers.push(ReplayWorker::start(name, tested, &self.context, &self.chief, connect_options).await?);
        }
        let payers = self.workers.iter().map(|worker| worker.session.name().clone()).collect();
        let spending = SpendingTracker::from_now(&self.chief, payers, options.budget).await?;

        for (number, past) in (1..).zip(tasks) {
            let task = &past.task;
            log::info(&self.context.name, format!("{} ({number} of {}): {}", task.id, tasks.len(), task.title));
            if let Err(EarlyEnd(reason)) = self.replay_task(past, &spending).await {
                self.report.stopped = Some(reason);
                break;
            }
        }

        for worker in &mut self.workers {
            worker.result.used = spending.of(worker.session.name()).await?;
        }
        Ok(())
    }

    /// Each worker does a task before any does the next, so that they can be compared if the budget runs out.
    async fn replay_task(&mut self, past: &PastTask, spending: &SpendingTracker) -> Result<(), EarlyEnd> {
        spending.require_budget_left().await.map_err(EarlyEnd)?;
        let runner = self.context.job_runner(&self.check_slot, past);
        let id = past.task.id.clone();
        log::info(
            &self.context.name,
            format!("{id}: setting up, and trying its tests with and without the accepted change"),
        );
        let tests = match self.workers[0].session.unless_stopped(AcceptedTests::try_out(past, runner)).await?? {
            Usability::Usable(tests) => tests,
            Usability::Unusable(reason) => {
                log::info(&self.context.name, format!("{id} is skipped: {}", log::first_line(&reason)));
                self.report.skipped.push(SkippedTask { id, reason });
                return Ok(());
            }
        };
        let title = past.task.title.clone();
        self.report.tasks.push(ReplayedTask {
            id: id.clone(),
            title,
            passes_without_change: tests.pass_without_change,
        });

        for worker in &mut self.workers {
            spending.require_budget_left().await.map_err(EarlyEnd)?;
            let result = match worker.run_agent(past, &self.agent_slot, &self.context, spending).await? {
                AgentRun::Changed(commit) => {
                    worker.session.log(format!("{id}: running the accepted tests on its change"));
                    worker.session.unless_stopped(tests.judge(&commit)).await??
                }
                AgentRun::Failed(reason) => TaskResult::new(&id, Outcome::Failed, &reason),
                AgentRun::CouldNotTry(reason) => TaskResult::new(&id, Outcome::Error, &reason),
            };
            worker.session.log(format!("{id}: {result}"));
            worker.result.add(result);
        }
        Ok(())
    }

    /// Leaves the bus, however the replay has ended.
    async fn finish(mut self, result: Result<()>) -> Result<FinishedReplay> {
        for worker in self.workers {
            worker.session.end().await;
            self.report.workers.push(worker.result);
        }
        let slots = ScratchSlots { owner: self.context.name, slots: vec![self.check_slot, self.agent_slot] };
        if let Err(error) = result {
            slots.remove().await;
            return Err(error);
        }
        self.report.rank_workers();
        Ok(FinishedReplay { report: self.report, slots })
    }
}
