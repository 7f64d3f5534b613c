//! Turns a submission into one commit on top of the stack, asks the gates about it, and checks it.

use std::{cell::RefCell, ops::ControlFlow};

use anyhow::Result;
use crewbus_protocol::{
    Name, shorten,
    task::{Commit, NO_COMMIT_REASON, Submission, Task},
};
use crewbus_queue::{CandidateEvent, Finding};
use crewbus_repo::{
    git::{Applied, CommitDraft, Conflict, FileChange, StoredCommit},
    screening::Screening,
    slot::TAKE_UP_SUBJECT,
    stack::{OwnWork, message_for_task},
    test_files::TestDiff,
};

use super::{MergeCandidate, blame::RetriedJob};
use crate::judge::{
    check_history::ChangeId,
    gates::{self, Checked, Merged, PassedCheck, Submitted},
    jobs::Job,
};

/// A task that is returned for a conflict gets a lease on the conflicting files, up to this many.
const MAX_RETURNED_FILES: usize = 20;
const MAX_GIT_OUTPUT_CHARS: usize = 4_000;
/// The messages of this many of the agent's latest commits go into its account.
const MAX_QUOTED_COMMITS: usize = 20;

/// A submission as one commit on top of the stack.
struct Built {
    commit: Commit,
    /// What its author has changed.
    changes: Vec<FileChange>,
}

impl MergeCandidate<'_> {
    pub(super) async fn check_submission(&self, task: &Task) -> Result<Finding> {
        let submission = task.submission.as_ref().expect("only a submitted task becomes a candidate");
        let screening = Screening {
            rules: &self.config.submissions,
            copied_files: &self.checker.runner.settings.copied_files,
            known_secrets: self.sink().secrets.values(),
        };
        let submitted = Submitted {
            context: self.context,
            stack: &self.stack,
            config: &self.config,
            hook: self.project.pre_commit_hook().await?,
            task,
            submission,
            screening,
        };
        let Built { mut commit, changes } = match self.build(&submitted).await? {
            ControlFlow::Continue(built) => built,
            ControlFlow::Break(finding) => return Ok(finding),
        };

        if !self.config.generated.is_empty() {
            if let RetriedJob::Failed(finding) = self.run_with_retries(&commit, Job::Generate).await? {
                return Ok(finding);
            }
            commit = self.slot().amend_generated(&self.config).await?;
            self.slot().pin(&commit).await?;
        }
        let commit = self.merge.get_or_init(|| commit);
        self.position().send(CandidateEvent::MergeBuilt(commit.clone()));

        let evidence = match self.verify(&submitted, commit, &changes).await? {
            ControlFlow::Continue(evidence) => evidence,
            ControlFlow::Break(finding) => return Ok(finding),
        };
        match &self.context.reviewer {
            Some(reviewer) if submission.approved_by.is_none() => self.review(reviewer, task, commit, evidence).await,
            _ => Ok(Finding::Passed { evidence }),
        }
    }

    /// Runs the task's check, and then asks the gates whether its pass counts. Returns the evidence if it does.
    async fn verify(
        &self,
        submitted: &Submitted<'_>,
        commit: &Commit,
        changes: &[FileChange],
    ) -> Result<ControlFlow<Finding, String>> {
        let mut check = None;
        if let Ok(command) = self.config.check_for_task(submitted.task) {
            let change_id = ChangeId::new(command, changes);
            match self.run_with_retries(commit, Job::Check(command)).await? {
                RetriedJob::Passed { run, failures } => check = Some(PassedCheck { command, run, failures, change_id }),
                RetriedJob::Failed(finding) => {
                    if matches!(finding, Finding::Rejected { .. }) {
                        self.context.history.add_failed_change(change_id);
                    }
                    return Ok(ControlFlow::Break(finding));
                }
            }
        }

        let checked = Checked {
            checker: &self.checker,
            commit,
            check,
            tests: TestDiff::read(self.slot().git(), &self.config, self.base(), commit).await?,
            notes: RefCell::default(),
        };
        if let Some(objection) = gates::after_check(submitted, &checked).await? {
            return Ok(ControlFlow::Break(objection));
        }
        self.tests.get_or_init(|| checked.test_evidence());
        Ok(ControlFlow::Continue(checked.evidence(submitted)))
    }

    /// Makes the task's commit and checks it out, unless a gate or a conflict stops the submission.
    async fn build(&self, submitted: &Submitted<'_>) -> Result<ControlFlow<Finding, Built>> {
        let Submitted { task, submission, .. } = submitted;
        let Some(submitted_commit) = &submission.commit else {
            let reason = submission.needs_review.as_deref().unwrap_or(NO_COMMIT_REASON);
            return Ok(ControlFlow::Break(Finding::referred(reason)));
        };
        if let Some(objection) = gates::before_merge(submitted).await? {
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
        self.slot().reset(self.base(), &self.config).await?;
        let commit = match self.slot().apply(&work.change, &self.config).await? {
            Applied::Clean(tree) => self.commit_for_task(task, submission, &work, &tree).await?,
            Applied::Conflicted(conflict) => return Ok(ControlFlow::Break(self.finding_for_conflict(task, &conflict))),
        };
        self.slot().pin(&commit).await?;
        self.built.get_or_init(|| commit.clone());
        self.slot().move_to(&commit).await?;

        let changes = self.slot().git().file_changes(self.base().as_str(), commit.as_str()).await?;
        // Git leaves the files of a removed submodule behind, and only a reset deletes them.
        if !changes.iter().filter_map(|change| change.old.as_ref()).any(|old| old.is_submodule()) {
            self.checker.runner.note_clean_checkout(&commit);
        }
        let merged = Merged {
            slot: self.slot(),
            base: self.base(),
            commit: &commit,
            changed_paths: &Vec::from_iter(changes.iter().map(|change| change.path.clone())),
            changes: &changes,
            tasks_ahead: &self.position().tasks_ahead,
        };
        Ok(match gates::after_merge(submitted, &merged).await? {
            Some(objection) => ControlFlow::Break(objection),
            None => ControlFlow::Continue(Built { commit, changes }),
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
        let own_commits = self.slot().git().read_commits(work.commits.iter().take(MAX_QUOTED_COMMITS)).await?;
        let is_account =
            |commit: &&StoredCommit| commit.parents.len() == 1 && !commit.message.starts_with(TAKE_UP_SUBJECT);
        let mut accounts = Vec::from_iter(submission.summary.as_deref());
        accounts.extend(own_commits.iter().rev().filter(is_account).map(|commit| commit.message.as_str()));

        let agent = task.holder.clone().filter(|holder| !holder.is_service()).unwrap_or_else(Name::chief);
        let message = message_for_task(task, &agent, &accounts);
        // The Chief's own work keeps the name that the Chief commits under.
        let author_of = own_commits.first().filter(|_| agent.is_chief());
        let git = self.slot().git().clone().with_author(&agent);
        git.write_commit(&CommitDraft { author_of, ..CommitDraft::new(tree, &[self.base()], &message) }).await
    }

    fn finding_for_conflict(&self, task: &Task, conflict: &Conflict) -> Finding {
        let git_output = shorten(&conflict.git_message, MAX_GIT_OUTPUT_CHARS);
        // A repair takes no leases, because the submissions that wait for it may hold the same files.
        let file_count = if task.is_base_repair() { 0 } else { conflict.paths.len().min(MAX_RETURNED_FILES) };
        let reason = format!("it conflicts with work that was merged meanwhile\n{git_output}");
        Finding::returned(reason, self.context.file_resources(&conflict.paths[..file_count]))
    }
}
