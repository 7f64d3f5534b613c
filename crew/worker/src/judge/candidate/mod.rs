//! A merge candidate is one submission, or one replay of a stack, built in a clean slot and checked there.

mod blame;
mod replay;
mod replay_blame;
mod replay_checks;
mod report;
mod review;
mod submission;

use std::{cell::OnceCell, rc::Rc};

use anyhow::Result;
use crewbus_exec::OutputSink;
use crewbus_protocol::{
    Code, Refusal, StackId,
    artifacts::Artifact,
    delegation::ReportReplay,
    shorten,
    task::{Commit, Submission, Task},
    verification::TestEvidence,
};
use crewbus_queue::{CandidateEvent, Finding};
use crewbus_repo::{Project, config::Config, slot::Slot};

use super::{
    checker::Checker,
    context::{JudgeContext, OwnersBranch},
    diffs::TaskChange,
    queue_position::QueuePosition,
};
use crate::artifacts::StoredLog;

pub const MAX_ERROR_CHARS: usize = 2_000;

/// What a candidate is.
pub enum CandidateSource {
    Submission(Box<Task>),
    /// A replay of the stack. While the base is red, it has to pass the check of the base's `triage` task.
    Replay {
        triage: Option<Box<Task>>,
    },
}

pub struct MergeCandidate<'a> {
    context: &'a JudgeContext,
    /// The project, with the stack's branch as its base.
    project: Project,
    source: CandidateSource,
    stack: StackId,
    /// The tip of the owner's branch.
    owners_tip: Commit,
    /// The settings at that tip.
    config: Rc<Config>,
    checker: Checker<'a>,
    /// The output of a submission's checks.
    log: Option<StoredLog>,
    /// A submission as one commit, before any gate has seen that or a generator has run.
    built: OnceCell<Commit>,
    /// The commit that is checked, and that later candidates are built on.
    merge: OnceCell<Commit>,
    /// What is known about the tests of a submission that has passed.
    tests: OnceCell<TestEvidence>,
    /// What a replay has to report.
    replayed: OnceCell<ReportReplay>,
}

impl<'a> MergeCandidate<'a> {
    pub async fn new(
        context: &'a JudgeContext,
        source: CandidateSource,
        branch: OwnersBranch,
        position: QueuePosition,
    ) -> Result<Self> {
        let task = match &source {
            CandidateSource::Submission(task) => Some(&**task),
            CandidateSource::Replay { .. } => None,
        };
        // A repair of the owner's branch is built on that branch alone.
        let base = if task.is_some_and(Task::goes_beneath_stack) { &branch.tip } else { &position.base };
        let log = task.and_then(|task| {
            Some(StoredLog::start(&context.client, &task.id, Artifact::Checks { fence: task.fence? }))
        });
        let runner = context.job_runner(&branch, base, task, log.as_ref()).await?;
        let is_repair = task.is_some_and(Task::is_base_repair);

        Ok(Self {
            context,
            project: context.project().on_branch(&branch.stack.base),
            source,
            checker: Checker::new(context, runner, position, branch.stack.base.clone(), is_repair),
            stack: branch.stack,
            owners_tip: branch.tip,
            config: branch.config,
            log,
            built: OnceCell::new(),
            merge: OnceCell::new(),
            tests: OnceCell::new(),
            replayed: OnceCell::new(),
        })
    }

    /// Checks the candidate, and sends the result to the queue.
    pub async fn run(self: Rc<Self>) {
        match self.check().await {
            Ok(finding) => self.position().send(CandidateEvent::Checked(finding)),
            Err(error) => self.position().send(CandidateEvent::Errored(self.describe_error(&error))),
        }
    }

    /// An error is ours, and says nothing about the candidate.
    pub async fn check(&self) -> Result<Finding> {
        let finding = match &self.source {
            CandidateSource::Submission(task) => self.check_submission(task).await,
            CandidateSource::Replay { triage } => self.replay(triage.as_deref()).await,
        };
        if let Some(log) = &self.log {
            log.flush().await;
        }
        match finding {
            Ok(finding) => {
                self.store_diff(&finding).await;
                Ok(finding)
            }
            Err(error) if is_outdated(&error) => Ok(Finding::Outdated),
            Err(error) => Err(error),
        }
    }

    /// Stores a submission's diff before its verdict, so that the Chief can read it from then on.
    async fn store_diff(&self, finding: &Finding) {
        let Some(task) = self.task() else { return };
        let Some(commit) = self.merge.get().or(self.built.get()) else { return };
        let Some(Submission { commit: Some(submitted), approved_by, .. }) = &task.submission else { return };
        let has_passed = matches!(finding, Finding::Passed { .. });
        let change = TaskChange {
            task,
            commit,
            known_as: if has_passed { commit } else { submitted },
            may_change_protected_paths: approved_by.is_some() || matches!(finding, Finding::Referred { .. }),
        };
        let writer = self.context.diff_writer(&self.project, &self.config, &self.sink().secrets);
        if let Err(error) = writer.store(&change).await {
            self.context.log(format!("{}: its diff is not stored yet: {}", task.id, self.describe_error(&error)));
        }
    }

    /// The submitted task, or `None` for a replay.
    pub fn task(&self) -> Option<&Task> {
        match &self.source {
            CandidateSource::Submission(task) => Some(task),
            CandidateSource::Replay { .. } => None,
        }
    }

    pub fn owners_tip(&self) -> &Commit {
        &self.owners_tip
    }

    pub fn position(&self) -> &QueuePosition {
        &self.checker.position
    }

    /// The commit that the candidate is built on.
    fn base(&self) -> &Commit {
        self.checker.base()
    }

    fn slot(&self) -> &Slot {
        &self.checker.runner.slot
    }

    fn sink(&self) -> &OutputSink {
        &self.checker.runner.settings.sink
    }

    /// Describes an error of ours, with secrets redacted, for the logs and the bus.
    pub fn describe_error(&self, error: &anyhow::Error) -> String {
        shorten(&self.sink().secrets.redact(&format!("{error:#}")), MAX_ERROR_CHARS)
    }

    /// Writes an error of ours to the log of the submitted attempt.
    pub fn log_error(&self, cause: &str) {
        self.sink().log_note(&format!("{} could not check it: {cause}", self.context.name()));
    }
}

/// Whether the bus has refused a report because the task or the stack has changed since it was read.
fn is_outdated(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|refusal: &Refusal| matches!(refusal.code, Code::StaleFence | Code::TaskFinished))
}
