//! Turns a submission into one commit on top of the stack, asks the gates about it, and checks it.

use std::ops::ControlFlow;

use anyhow::Result;
use crewbus_protocol::{
    Name, shorten,
    task::{Commit, Submission, Task},
};
use crewbus_queue::{CandidateEvent, Finding};
use crewbus_repo::{
    git::{Applied, CommitDraft, Conflict, StoredCommit},
    screening::Screening,
    slot::TAKE_UP_SUBJECT,
    stack::{OwnWork, message_for_task},
};

use super::{MergeCandidate, blame::RetriedJob, jobs::Job};
use crate::judge::gates::{self, Merged, Submitted};

/// A task that is returned for a conflict gets a lease on the conflicting files, up to this many.
const MAX_RETURNED_FILES: usize = 20;
const MAX_GIT_OUTPUT_CHARS: usize = 4_000;
/// The messages of this many of the agent's latest commits go into its account.
const MAX_QUOTED_COMMITS: usize = 20;

impl MergeCandidate<'_> {
    pub(super) async fn check_submission(&self, task: &Task) -> Result<Finding> {
        let submission = task.submission.as_ref().expect("only a submitted task becomes a candidate");
        let mut commit = match self.build(task, submission).await? {
            ControlFlow::Continue(commit) => commit,
            ControlFlow::Break(finding) => return Ok(finding),
        };

        if !self.config.generated.is_empty() {
            if let RetriedJob::Failed(finding) = self.run_with_retries(&commit, Job::Generate).await? {
                return Ok(finding);
            }
            commit = self.slot.amend_generated(&self.config).await?;
            self.slot.pin(&commit).await?;
        }
        let commit = self.merge.get_or_init(|| commit);
        self.send(CandidateEvent::MergeBuilt(commit.clone()));

        let evidence = match (self.config.check_for_task(task), &submission.approved_by) {
            (Ok(check), _) => match self.run_with_retries(commit, Job::Check(check)).await? {
                RetriedJob::Passed { evidence } => evidence,
                RetriedJob::Failed(finding) => return Ok(finding),
            },
            (Err(_), Some(approver)) => format!("approved by {approver}; it has no check, and merges cleanly"),
            (Err(_), None) => "it has no check, and merges cleanly".to_owned(),
        };

        match &self.context.reviewer {
            Some(reviewer) if submission.approved_by.is_none() => self.review(reviewer, task, commit, evidence).await,
            _ => Ok(Finding::Passed { evidence }),
        }
    }

    /// Makes the task's commit and checks it out, unless a gate or a conflict stops the submission.
    async fn build(&self, task: &Task, submission: &Submission) -> Result<ControlFlow<Finding, Commit>> {
        let Some(submitted_commit) = &submission.commit else {
            return Ok(ControlFlow::Break(Finding::referred("it has no commit for a judge to check")));
        };
        let screening = Screening {
            rules: &self.config.submissions,
            copied_files: &self.copied_files,
            known_secrets: self.sink.secrets.values(),
        };
        let submitted = Submitted { context: self.context, config: &self.config, task, submission, screening };
        if let Some(objection) = gates::before_merge(&submitted).await? {
            return Ok(ControlFlow::Break(objection));
        }
        let fence = task.fence.unwrap_or_default();
        if !self.project.import_submitted_commit(submitted_commit, &task.id, fence).await? {
            let reason = format!("its commit {} is not in the judge's repository", submitted_commit.short());
            return Ok(ControlFlow::Break(Finding::referred(reason)));
        }

        let work = self.project.own_work(task, submitted_commit, self.base()).await?;
        if work.change.since.is_empty() {
            return Ok(ControlFlow::Break(Finding::rejected("it has no history in common with the crew's branch")));
        }
        let work = self.project.without_amended_start(work, &task.id, fence, None).await?;
        self.slot.reset(self.base(), &self.config).await?;
        let commit = match self.slot.apply(&work.change, &self.config).await? {
            Applied::Clean(tree) => self.commit_for_task(task, submission, &work, &tree).await?,
            Applied::Conflicted(conflict) => return Ok(ControlFlow::Break(self.finding_for_conflict(task, &conflict))),
        };
        self.slot.pin(&commit).await?;
        self.slot.move_to(&commit).await?;
        self.clean_checkout.set(Some(commit.clone()));

        let changes = self.slot.git().file_changes(self.base().as_str(), commit.as_str()).await?;
        let merged = Merged {
            slot: &self.slot,
            base: self.base(),
            commit: &commit,
            changed_paths: &Vec::from_iter(changes.iter().map(|change| change.path.clone())),
            changes: &changes,
            tasks_ahead: &self.position.tasks_ahead,
        };
        Ok(match gates::after_merge(&submitted, &merged).await? {
            Some(objection) => ControlFlow::Break(objection),
            None => ControlFlow::Continue(commit),
        })
    }

    /// Commits `tree` on top of the base, with the task's title and its author's account.
    async fn commit_for_task(
        &self,
        task: &Task,
        submission: &Submission,
        work: &OwnWork,
        tree: &str,
    ) -> Result<Commit> {
        let own_commits = self.slot.git().read_commits(work.commits.iter().take(MAX_QUOTED_COMMITS)).await?;
        let is_account =
            |commit: &&StoredCommit| commit.parents.len() == 1 && !commit.message.starts_with(TAKE_UP_SUBJECT);
        let mut accounts = Vec::from_iter(submission.summary.as_deref());
        accounts.extend(own_commits.iter().rev().filter(is_account).map(|commit| commit.message.as_str()));

        let agent = task.holder.clone().filter(|holder| !holder.is_service()).unwrap_or_else(Name::chief);
        let message = message_for_task(task, &agent, &accounts);
        // The Chief's own work keeps the name that the Chief commits under.
        let author_of = own_commits.first().filter(|_| agent.is_chief());
        let git = self.slot.git().clone().with_author(&agent);
        git.write_commit(&CommitDraft { author_of, ..CommitDraft::new(tree, &[self.base()], &message) }).await
    }

    fn finding_for_conflict(&self, task: &Task, conflict: &Conflict) -> Finding {
        let git_output = shorten(&conflict.git_message, MAX_GIT_OUTPUT_CHARS);
        // A repair takes no leases, because the submissions that wait for it may hold the same files.
        let file_count = if task.is_base_repair() { 0 } else { conflict.paths.len().min(MAX_RETURNED_FILES) };
        Finding::Returned {
            reason: format!("it conflicts with work that was merged meanwhile\n{git_output}"),
            files: self.context.file_resources(&conflict.paths[..file_count]),
        }
    }
}
