//! A merge candidate is one submission, or one replay of a stack, built in a clean slot and checked there.

mod blame;
mod jobs;
mod replay;
mod replay_blame;
mod report;
mod review;
mod submission;

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeSet,
    rc::Rc,
};

use anyhow::Result;
use crewbus_exec::OutputSink;
use crewbus_protocol::{
    Code, Refusal, StackId, TaskId,
    delegation::ReportReplay,
    shorten,
    task::{Commit, Task},
};
use crewbus_queue::{CandidateEvent, CandidateId, Event, Finding};
use crewbus_repo::{Project, config::Config, slot::Slot};
use tokio::sync::{mpsc::UnboundedSender, watch};

use super::context::JudgeContext;

pub const MAX_ERROR_CHARS: usize = 2_000;

/// What a candidate is.
pub enum CandidateSource {
    Submission(Box<Task>),
    /// A replay of the stack. While the base is red, it has to pass the check of the base's `triage` task.
    Replay {
        triage: Option<Box<Task>>,
    },
}

/// The owner's branch as it was last read.
#[derive(Clone)]
pub struct OwnersBranch {
    pub stack: StackId,
    pub tip: Commit,
    /// The settings at that tip.
    pub config: Rc<Config>,
}

/// A candidate's place in the queue.
pub struct QueuePosition {
    pub id: CandidateId,
    /// The commit that it is built on.
    pub base: Commit,
    /// The tasks ahead of it.
    pub tasks_ahead: BTreeSet<TaskId>,
    /// Where it sends its events.
    pub events: UnboundedSender<Event>,
}

pub struct MergeCandidate<'a> {
    context: &'a JudgeContext,
    /// The project, with the stack's branch as its base.
    project: Project,
    source: CandidateSource,
    position: QueuePosition,
    stack: StackId,
    /// The tip of the owner's branch.
    owners_tip: Commit,
    /// The settings at that tip.
    config: Rc<Config>,
    slot: Rc<Slot>,
    /// The owner's files that the slot gets a copy of.
    copied_files: Vec<String>,
    sink: OutputSink,
    /// The commit that is checked, and that later candidates are built on.
    merge: OnceCell<Commit>,
    /// What a replay has to report.
    replayed: OnceCell<ReportReplay>,
    /// Whether everything that it was built on has passed.
    is_at_front: watch::Sender<bool>,
    /// The commit that the slot has checked out, if nothing has run there since.
    clean_checkout: Cell<Option<Commit>>,
}

impl<'a> MergeCandidate<'a> {
    pub async fn new(
        context: &'a JudgeContext,
        source: CandidateSource,
        branch: OwnersBranch,
        position: QueuePosition,
    ) -> Result<Self> {
        let copied_files = context.project().files_to_copy(&branch.config).await?;
        let log_file = match &source {
            CandidateSource::Submission(task) => task.fence.map(|fence| context.worker.attempt_log(&task.id, fence)),
            CandidateSource::Replay { .. } => None,
        };
        let mut sink = context.worker.output_sink(&context.secrets, &copied_files, log_file);
        sink.echo_to_stderr = false;

        Ok(Self {
            context,
            project: context.project().on_branch(&branch.stack.base),
            source,
            position,
            slot: context.slots.take_free_slot(&branch.stack.base).await?,
            stack: branch.stack,
            owners_tip: branch.tip,
            config: branch.config,
            copied_files,
            sink,
            merge: OnceCell::new(),
            replayed: OnceCell::new(),
            is_at_front: watch::Sender::new(false),
            clean_checkout: Cell::new(None),
        })
    }

    /// Checks the candidate, and sends the result to the queue.
    pub async fn run(self: Rc<Self>) {
        match self.check().await {
            Ok(finding) => self.send(CandidateEvent::Checked(finding)),
            Err(error) => self.send(CandidateEvent::Errored(self.describe_error(&error))),
        }
    }

    /// An error is ours, and says nothing about the candidate.
    pub async fn check(&self) -> Result<Finding> {
        let finding = match &self.source {
            CandidateSource::Submission(task) => self.check_submission(task).await,
            CandidateSource::Replay { triage } => self.replay(triage.as_deref()).await,
        };
        match finding {
            Err(error) if is_outdated(&error) => Ok(Finding::Outdated),
            finding => finding,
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

    /// The commit that the candidate is built on. A repair of the owner's branch is built on that branch alone.
    fn base(&self) -> &Commit {
        if self.task().is_some_and(Task::goes_beneath_stack) { &self.owners_tip } else { &self.position.base }
    }

    /// Tells the candidate that everything that it was built on has passed.
    pub fn move_to_front(&self) {
        self.is_at_front.send_replace(true);
    }

    async fn wait_until_at_front(&self) {
        // This fails only when the sender is dropped, and we hold the sender.
        _ = self.is_at_front.subscribe().wait_for(|is_at_front| *is_at_front).await;
    }

    fn send(&self, event: CandidateEvent) {
        // Nobody listens to a replay that a command of the Chief's runs by itself.
        _ = self.position.events.send(Event::Candidate(self.position.id, event));
    }

    /// Has the queue stop the other candidates.
    async fn run_alone(&self) {
        self.send(CandidateEvent::MustRunAlone);
        // This lets the queue act before the next run starts.
        tokio::task::yield_now().await;
    }

    /// Describes an error of ours, with secrets redacted, for the logs and the bus.
    pub fn describe_error(&self, error: &anyhow::Error) -> String {
        shorten(&self.sink.secrets.redact(&format!("{error:#}")), MAX_ERROR_CHARS)
    }

    /// Writes an error of ours to the log of the submitted attempt.
    pub fn log_error(&self, cause: &str) {
        self.sink.log_note(&format!("{} could not check it: {cause}", self.context.name()));
    }
}

/// Whether the bus has refused a report because the task or the stack has changed since it was read.
fn is_outdated(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|refusal: &Refusal| matches!(refusal.code, Code::StaleFence | Code::TaskFinished))
}
