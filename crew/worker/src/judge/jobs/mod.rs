//! Runs jobs in a judge's slot. A job is `setup`, followed by a check, the generators or the `pre-commit` hook.

mod test_reports;

use std::{cell::Cell, rc::Rc};

use anyhow::Result;
use crewbus_exec::{Capture, Exit, Launch, OutputSink};
use crewbus_protocol::{Name, TaskId, shorten, task::Commit};
use crewbus_repo::{
    config::Config,
    pre_commit::PreCommitHook,
    sandbox_settings::Purpose,
    slot::{SetupOutcome, SetupUse, Slot},
};
use crewbus_suite::TestResults;
use tokio::sync::watch;

use self::test_reports::TestReports;

const MAX_LABEL_CHARS: usize = 300;

/// What is run after `setup`.
#[derive(Clone, Copy)]
pub enum Job<'a> {
    SetupOnly,
    /// Rebuilds the generated files.
    Generate,
    /// Runs this command.
    Check(&'a str),
    /// Runs the hook with the commit's changes staged on top of `parent`.
    Hook {
        hook: &'a PreCommitHook,
        parent: &'a Commit,
    },
}

/// How one run of a job went.
#[derive(Clone)]
pub struct JobOutcome {
    pub has_passed: bool,
    /// The label of the check, if the job got as far as running one.
    pub check_label: Option<String>,
    /// What ran last and how that ended, and then the end of its output.
    pub evidence: String,
    /// What the check's runner has said about single tests.
    pub tests: Rc<TestResults>,
}

/// What all the jobs for one candidate have in common.
#[derive(Clone)]
pub struct JobSettings {
    pub judge: Name,
    pub task: Option<TaskId>,
    /// The tip of the owner's branch.
    pub owners_tip: Commit,
    /// The settings at that tip.
    pub config: Rc<Config>,
    /// The commit that the log calls the base.
    pub base: Commit,
    /// The owner's files that the slot gets a copy of.
    pub copied_files: Vec<String>,
    pub sink: OutputSink,
    /// The checks that are running. `parallel_checks` limits a judge's checks over all its stacks.
    pub running_checks: watch::Sender<usize>,
}

/// Runs jobs in one slot, one after the other.
pub struct JobRunner {
    pub slot: Rc<Slot>,
    pub settings: JobSettings,
    /// The commit that the slot has checked out, if nothing has run there since.
    clean_checkout: Cell<Option<Commit>>,
}

/// Counts one running check for as long as it lives.
struct CheckTurn<'a>(&'a watch::Sender<usize>);

impl<'a> CheckTurn<'a> {
    async fn wait(running_checks: &'a watch::Sender<usize>, limit: usize) -> Self {
        // This fails only when the sender is dropped, and we have the sender. All checks run on one thread, so none can
        // start between the wait and the count.
        _ = running_checks.subscribe().wait_for(|count| *count < limit).await;
        running_checks.send_modify(|count| *count += 1);
        Self(running_checks)
    }
}

impl Drop for CheckTurn<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

/// The form in which a command is shown, and is listed among the flaky checks.
pub fn command_label(script: &str) -> String {
    shorten(script, MAX_LABEL_CHARS)
}

impl JobOutcome {
    fn new(has_passed: bool, evidence: String) -> Self {
        Self { has_passed, check_label: None, evidence, tests: Rc::default() }
    }

    fn with_nothing_to_run() -> Self {
        Self::new(true, String::new())
    }
}

impl JobRunner {
    pub fn new(slot: Rc<Slot>, settings: JobSettings) -> Self {
        Self { slot, settings, clean_checkout: Cell::new(None) }
    }

    /// Notes that the caller has just checked `commit` out, so that the next job need not.
    pub fn note_clean_checkout(&self, commit: &Commit) {
        self.clean_checkout.set(Some(commit.clone()));
    }

    /// Runs a job on a clean checkout of `commit`.
    pub async fn run(&self, commit: &Commit, job: Job<'_>) -> Result<JobOutcome> {
        if self.clean_checkout.take().as_ref() != Some(commit) {
            self.slot.reset(commit, &self.settings.config).await?;
        }
        let setup = self.set_up(commit).await?;
        let outcome = match job {
            // A lockfile may be one of the generated files, and `setup` may not work until it is rebuilt.
            Job::Generate => self.run_generators(commit).await?,
            _ if !setup.has_passed => setup,
            Job::SetupOnly => setup,
            Job::Check(check) => self.run_check(check, commit).await?,
            Job::Hook { hook, parent } => self.run_hook(hook, parent, commit).await?,
        };
        if !outcome.has_passed {
            self.slot.require_free_space()?;
        }
        Ok(outcome)
    }

    /// Gives the slot the results of `setup`. Those are made from the owner's own commit where that gives the same,
    /// since no submission's code has then run, and they can serve the next submission whatever becomes of this one.
    async fn set_up(&self, commit: &Commit) -> Result<JobOutcome> {
        let JobSettings { config, copied_files, owners_tip, .. } = &self.settings;
        let slot = &self.slot;
        slot.prepare_agent_git(config).await?;
        if slot.is_set_up(config, copied_files, SetupUse::CheckOfSubmission).await? {
            return Ok(JobOutcome::with_nothing_to_run());
        }
        if commit != owners_tip && slot.could_use_setup_of(owners_tip, config).await? {
            slot.reset(owners_tip, config).await?;
            slot.prepare_agent_git(config).await?;
            // If this fails, `setup` still gets its try on `commit`, which may be the repair.
            self.run_setup(owners_tip).await?;
            slot.reset(commit, config).await?;
            slot.prepare_agent_git(config).await?;
        }
        self.run_setup(commit).await
    }

    /// Runs `setup` on the commit that is checked out, unless the slot has its results already.
    async fn run_setup(&self, commit: &Commit) -> Result<JobOutcome> {
        let JobSettings { config, copied_files, owners_tip, .. } = &self.settings;
        let usage = if commit == owners_tip { SetupUse::CheckOfUsersCommit } else { SetupUse::CheckOfSubmission };
        let Some(inputs) = self.slot.begin_setup(config, copied_files, usage).await? else {
            return Ok(JobOutcome::with_nothing_to_run());
        };
        if let Some(script) = &config.setup {
            let outcome = self.run_script(Purpose::Setup, "setup", script, commit).await?;
            if !outcome.has_passed {
                return Ok(outcome);
            }
        }
        Ok(match self.slot.finish_setup(inputs, config).await? {
            SetupOutcome::Saved => JobOutcome::with_nothing_to_run(),
            SetupOutcome::Unusable(how) => JobOutcome::new(false, format!("the setup {how}")),
        })
    }

    /// Runs each generator once, even if it makes several files. It stops at the first failure.
    async fn run_generators(&self, commit: &Commit) -> Result<JobOutcome> {
        let mut already_run = Vec::new();
        for script in self.settings.config.generated.values().map(|script| &script.0) {
            if already_run.contains(&script) {
                continue;
            }
            already_run.push(script);
            let outcome = self.run_script(Purpose::Other, "generator", script, commit).await?;
            if !outcome.has_passed {
                return Ok(outcome);
            }
        }
        Ok(JobOutcome::with_nothing_to_run())
    }

    async fn run_check(&self, check: &str, commit: &Commit) -> Result<JobOutcome> {
        let JobSettings { config, sink, running_checks, .. } = &self.settings;
        let _turn = CheckTurn::wait(running_checks, config.parallel_checks()).await;
        let mut launch = self.slot.launch(Purpose::Check, config).await?;
        launch.set_script(check);
        let reports = TestReports::request(&self.slot, commit, &mut launch).await?;

        let label = command_label(check);
        let capture = Capture::keeping_lines(sink, Some(reports.cargo_lines.clone()))?;
        let outcome = self.run_process(&format!("the check `{label}`"), launch, capture, commit).await?;
        let tests = reports.read(&self.slot, sink).await?;
        Ok(JobOutcome { check_label: Some(label), tests: Rc::new(tests), ..outcome })
    }

    async fn run_hook(&self, hook: &PreCommitHook, parent: &Commit, commit: &Commit) -> Result<JobOutcome> {
        let JobSettings { config, sink, running_checks, .. } = &self.settings;
        let _turn = CheckTurn::wait(running_checks, config.parallel_checks()).await;
        let launch = self.slot.launch_hook(hook, parent, config).await?;
        self.run_process("the pre-commit hook", launch, Capture::new(sink)?, commit).await
    }

    async fn run_script(&self, purpose: Purpose, kind: &str, script: &str, commit: &Commit) -> Result<JobOutcome> {
        let mut launch = self.slot.launch(purpose, &self.settings.config).await?;
        launch.set_script(script);
        let name = format!("the {kind} `{}`", command_label(script));
        self.run_process(&name, launch, Capture::new(&self.settings.sink)?, commit).await
    }

    /// The process runs code that an agent wrote, so it gets no token.
    async fn run_process(
        &self,
        name: &str,
        mut launch: Launch,
        capture: Capture,
        commit: &Commit,
    ) -> Result<JobOutcome> {
        let JobSettings { judge, task, base, config, sink, .. } = &self.settings;
        if let Some(task) = task {
            launch.set_env("CREWBUS_TASK_ID", task.as_str());
        }
        let target = if commit == base { "the base" } else { "the merge" };
        sink.log_note(&format!("{judge} runs {name} on {target}, {}", commit.short()));

        let mut process = launch.spawn(capture.writer()?, capture.writer()?).await?;
        let exit = process.wait_with_timeout(config.check_timeout()).await?;
        let output = process.collect_output(capture).await?;
        Ok(match exit {
            Exit::Status(status) if status.success() => JobOutcome::new(true, format!("{name} passed\n{output}")),
            Exit::Status(status) => JobOutcome::new(false, format!("{name} failed ({status})\n{output}")),
            Exit::Killed(reason) => JobOutcome::new(false, format!("{name} {reason}\n{output}")),
        })
    }
}
