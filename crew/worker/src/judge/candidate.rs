//! A merge candidate: one submission, or the user's new commits, merged in a clean slot and checked.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeSet,
    rc::Rc,
};

use anyhow::Result;
use crewbus_exec::OutputSink;
use crewbus_protocol::{
    Fence, Resource, TaskId,
    escalation::EscalationToChiefAgentic,
    task::{ChoreCause, Commit, Task},
};
use crewbus_repo::{config::Config, slot::Slot};
use tokio::sync::watch;

use super::{blame::Proof, context::JudgeContext, jobs::Job};

pub enum CandidateSource {
    Submission(Box<Task>),
    /// The user's branch. With a red base's `triage` task, it has to pass that task's check.
    Base {
        triage: Option<Box<Task>>,
    },
}

pub enum Finding {
    Passed {
        evidence: String,
    },
    Rejected(String),
    /// Others' work has overtaken it, in these files.
    Returned {
        reason: String,
        files: Vec<Resource>,
    },
    /// A judge cannot pass it alone.
    Referred {
        reason: String,
        for_chief: bool,
    },
    /// The criteria are at fault, and not the work.
    Escalated(Box<EscalationToChiefAgentic>),
    /// The base is at fault. `own` is how the submission failed, which counts if the Chief has waived that.
    Triage {
        cause: ChoreCause,
        evidence: String,
        check_of: Option<TaskId>,
        own: Option<String>,
    },
}

impl Finding {
    pub fn referred(reason: impl Into<String>) -> Self {
        Self::Referred { reason: reason.into(), for_chief: false }
    }
}

/// The tip of the user's branch, and the settings there.
#[derive(Clone)]
pub struct OwnersBranch {
    pub tip: Commit,
    pub config: Rc<Config>,
}

pub struct MergeCandidate<'a> {
    pub context: &'a JudgeContext,
    pub source: CandidateSource,
    /// What it is merged into.
    pub base: Commit,
    /// The tip of the user's branch, whose settings apply.
    pub tip: Commit,
    pub config: Rc<Config>,
    pub slot: Rc<Slot>,
    pub copies: Vec<String>,
    pub sink: OutputSink,
    /// The commit that is being checked, and that later candidates are stacked on.
    pub merge: OnceCell<Commit>,
    /// All that it was stacked on has been merged.
    pub is_first: watch::Sender<bool>,
    /// It has failed twice, and wants no other check beside it.
    pub is_alone: Cell<bool>,
    /// Nothing has run in the slot since the merge.
    pub is_fresh: Cell<bool>,
    /// The tasks that it is stacked on.
    pub ahead: BTreeSet<TaskId>,
}

impl<'a> MergeCandidate<'a> {
    pub async fn new(
        context: &'a JudgeContext,
        source: CandidateSource,
        base: Commit,
        OwnersBranch { tip, config }: OwnersBranch,
        ahead: BTreeSet<TaskId>,
    ) -> Result<Self> {
        let copies = context.project().to_copy(&config).await?;
        let attempt = match &source {
            CandidateSource::Submission(task) => task.fence.map(|fence| (&task.id, fence)),
            CandidateSource::Base { .. } => None,
        };
        let sink = OutputSink { echo: false, ..context.worker.sink(&context.secrets, &copies, attempt) };
        Ok(Self {
            context,
            source,
            base,
            tip,
            config,
            slot: context.free_slot().await?,
            copies,
            sink,
            merge: OnceCell::new(),
            is_first: watch::Sender::new(false),
            is_alone: Cell::new(false),
            is_fresh: Cell::new(true),
            ahead,
        })
    }

    pub fn task(&self) -> Option<&Task> {
        match &self.source {
            CandidateSource::Submission(task) => Some(task),
            CandidateSource::Base { .. } => None,
        }
    }

    pub fn fence(&self) -> Option<Fence> {
        self.task()?.fence
    }

    pub async fn until_first(&self) {
        // The sender is ours, so the wait cannot fail.
        _ = self.is_first.subscribe().wait_for(|is_first| *is_first).await;
    }

    async fn check_command(&self) -> Result<Option<&String>> {
        match &self.source {
            CandidateSource::Submission(task) | CandidateSource::Base { triage: Some(task) } => {
                Ok(self.config.check_of(task).ok())
            }
            CandidateSource::Base { triage: None } => self.default_check().await,
        }
    }

    /// An error is ours, and says nothing of the candidate.
    pub async fn check(&self) -> Result<Finding> {
        let objection = match self.task() {
            Some(task) => self.merge_and_validate(task).await?,
            None => self.merge_owners_commits().await?,
        };
        if let Some(finding) = objection {
            return Ok(finding);
        }
        let mut merge = self.slot.head()?;
        self.slot.pin(&merge).await?;
        if !self.config.generated.is_empty() {
            if let Proof::Failed(finding) = self.run_with_retries(&merge, Job::Rebuild).await? {
                return Ok(finding);
            }
            merge = self.slot.commit_generated(merge != self.base, &self.config).await?;
            self.slot.pin(&merge).await?;
        }
        let merge = self.merge.get_or_init(|| merge);
        self.context.candidate_changed.notify_one();

        let approver = self.task().and_then(|task| task.submission.as_ref()?.approved_by.as_ref());
        let evidence = match self.check_command().await? {
            Some(check) => match self.run_with_retries(merge, Job::Check(check)).await? {
                Proof::Passed(evidence) => evidence,
                Proof::Failed(finding) => return Ok(finding),
            },
            None => {
                let approved = approver.map(|name| format!("approved by {name}; ")).unwrap_or_default();
                format!("{approved}it has no check, and merges cleanly")
            }
        };
        match self.context.reviewer.as_ref().zip(self.task()).filter(|_| approver.is_none()) {
            Some((reviewer, task)) => reviewer.review(self, task, merge, evidence).await,
            None => Ok(Finding::Passed { evidence }),
        }
    }
}
