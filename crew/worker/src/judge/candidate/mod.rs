//! A merge candidate is one submission, or the owner's new commits, merged in a clean slot and checked there.
//!
//! [`MergeCandidate::check`] lists the steps.

mod blame;
mod jobs;
mod merge;
mod report;
mod review;

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeSet,
    rc::Rc,
};

use anyhow::Result;
use crewbus_exec::OutputSink;
use crewbus_protocol::{
    TaskId, shorten,
    task::{Commit, Task},
};
use crewbus_repo::{config::Config, slot::Slot};
use tokio::sync::{mpsc::UnboundedSender, watch};

use self::{blame::RetriedJob, jobs::Job};
use super::{
    context::JudgeContext,
    finding::Finding,
    queue::{CandidateEvent, CandidateId, Event},
};

const MAX_ERROR_CHARS: usize = 2_000;

/// What a candidate merges.
pub enum CandidateSource {
    Submission(Box<Task>),
    /// The owner's branch. While the base is red, the merge has to pass the check of the base's `triage` task.
    OwnersBranch {
        triage: Option<Box<Task>>,
    },
}

/// The tip of the owner's branch, and the settings there.
#[derive(Clone)]
pub struct OwnersBranch {
    pub tip: Commit,
    pub config: Rc<Config>,
}

/// A candidate's place in the queue.
pub struct QueuePosition {
    pub id: CandidateId,
    /// The commit that it is merged into.
    pub base: Commit,
    /// The tasks ahead of it.
    pub tasks_ahead: BTreeSet<TaskId>,
    /// Where it sends its events.
    pub events: UnboundedSender<Event>,
}

pub struct MergeCandidate<'a> {
    context: &'a JudgeContext,
    source: CandidateSource,
    position: QueuePosition,
    /// The tip of the owner's branch.
    owners_tip: Commit,
    /// The settings at that tip.
    config: Rc<Config>,
    slot: Rc<Slot>,
    /// The owner's files that the slot gets a copy of.
    copied_files: Vec<String>,
    sink: OutputSink,
    /// The commit that is checked, and that later candidates are stacked on.
    merge: OnceCell<Commit>,
    /// Whether everything that it was stacked on has been merged.
    is_at_front: watch::Sender<bool>,
    /// Whether nothing has run in the slot since the merge was made.
    is_slot_clean: Cell<bool>,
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
            CandidateSource::OwnersBranch { .. } => None,
        };
        let mut sink = context.worker.output_sink(&context.secrets, &copied_files, log_file);
        sink.echo_to_stderr = false;

        Ok(Self {
            context,
            source,
            position,
            owners_tip: branch.tip,
            config: branch.config,
            slot: context.slots.take_free_slot().await?,
            copied_files,
            sink,
            merge: OnceCell::new(),
            is_at_front: watch::Sender::new(false),
            is_slot_clean: Cell::new(true),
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
    async fn check(&self) -> Result<Finding> {
        let objection = match self.task() {
            Some(task) => self.merge_submission(task).await?,
            None => self.merge_owners_branch().await?,
        };
        if let Some(finding) = objection {
            return Ok(finding);
        }
        let mut merge = self.slot.head()?;
        self.slot.pin(&merge).await?;

        if !self.config.generated.is_empty() {
            if let RetriedJob::Failed(finding) = self.run_with_retries(&merge, Job::Generate).await? {
                return Ok(finding);
            }
            let amend_merge = merge != *self.base();
            merge = self.slot.commit_generated(amend_merge, &self.config).await?;
            self.slot.pin(&merge).await?;
        }
        let merge = self.merge.get_or_init(|| merge);
        self.send(CandidateEvent::MergeBuilt(merge.clone()));

        let approver = self.task().and_then(|task| task.submission.as_ref()?.approved_by.as_ref());
        let evidence = match (self.check_command().await?, approver) {
            (Some(check), _) => match self.run_with_retries(merge, Job::Check(check)).await? {
                RetriedJob::Passed { evidence } => evidence,
                RetriedJob::Failed(finding) => return Ok(finding),
            },
            (None, Some(approver)) => format!("approved by {approver}; it has no check, and merges cleanly"),
            (None, None) => "it has no check, and merges cleanly".to_owned(),
        };

        if approver.is_none()
            && let Some(reviewer) = &self.context.reviewer
            && let Some(task) = self.task()
        {
            return self.review(reviewer, task, merge, evidence).await;
        }
        Ok(Finding::Passed { evidence })
    }

    async fn check_command(&self) -> Result<Option<&str>> {
        match &self.source {
            CandidateSource::Submission(task) | CandidateSource::OwnersBranch { triage: Some(task) } => {
                Ok(self.config.check_for_task(task).ok().map(String::as_str))
            }
            CandidateSource::OwnersBranch { triage: None } => self.default_check_for_base().await,
        }
    }

    /// The submitted task, or `None` for the owner's branch.
    pub fn task(&self) -> Option<&Task> {
        match &self.source {
            CandidateSource::Submission(task) => Some(task),
            CandidateSource::OwnersBranch { .. } => None,
        }
    }

    fn base(&self) -> &Commit {
        &self.position.base
    }

    /// Tells the candidate that everything that it was stacked on has been merged.
    pub fn move_to_front(&self) {
        self.is_at_front.send_replace(true);
    }

    async fn wait_until_at_front(&self) {
        // This fails only when the sender is dropped, and we hold the sender.
        _ = self.is_at_front.subscribe().wait_for(|is_at_front| *is_at_front).await;
    }

    fn send(&self, event: CandidateEvent) {
        // This cannot fail, because a candidate runs only while the driver polls it, and the driver has the receiver.
        _ = self.position.events.send(Event::Candidate(self.position.id, event));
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
