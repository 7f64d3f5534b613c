//! Tells the bus what has been found of the candidate at the front of the queue.

use anyhow::Result;
use crewbus_protocol::{
    Code, Fence, Refusal, TaskId,
    delegation::{Follow, Refer, Return, Show, Triage, Verify},
    task::{ChoreCause, Commit, Merge, Task},
};
use crewbus_repo::{
    INTEGRATION,
    refs::{self, MERGES},
};

use super::candidate::{Finding, MergeCandidate};
use crate::first_line;

/// Keeps a merge of the user's branch until the integration branch has it.
const FOLLOWED: &str = "refs/crewbus/followed";

pub enum QueueOutcome {
    /// The new head.
    Merged(Commit),
    LeftOut,
    Triaged,
    /// The task or the head changed during the check.
    Void,
}

impl MergeCandidate<'_> {
    /// `head` is the ledger's.
    pub async fn report(&self, finding: Finding, head: Option<&Commit>) -> Result<QueueOutcome> {
        let outcome = match (self.task(), finding) {
            (Some(task), finding) => self.report_on(task, finding, head).await,
            (None, Finding::Triage { cause, evidence, .. }) => {
                self.triage(cause, &self.tip, evidence, None).await.map(|_| QueueOutcome::Triaged)
            }
            (None, Finding::Passed { evidence }) => self.follow(evidence, head).await,
            (None, _) => unreachable!("the user's branch has no author to go back to"),
        };
        let is_overtaken = |refusal: &Refusal| matches!(refusal.code, Code::StaleFence | Code::TaskFinished);
        outcome.or_else(|error| {
            if error.downcast_ref().is_some_and(is_overtaken) { Ok(QueueOutcome::Void) } else { Err(error) }
        })
    }

    /// Stores the merge under a ref, so that it outlives this process. The ledger knows the head that it grew from, and
    /// not the user's commits between.
    async fn keep(&self, reference: &str, head: Option<&Commit>) -> Result<Merge> {
        let commit = self.merge.get().expect("what has passed has a merge").clone();
        self.context.project().git.set_ref(&format!("{reference}-{}", commit.short()), &commit).await?;
        Ok(Merge {
            repository: self.context.worker.repository.clone(),
            base: head.unwrap_or(&self.base).clone(),
            commit,
        })
    }

    async fn follow(&self, evidence: String, head: Option<&Commit>) -> Result<QueueOutcome> {
        let merge = self.keep(&format!("{FOLLOWED}/base"), head).await?;
        let said = format!("followed your branch to {}; {}", self.tip.short(), first_line(&evidence));
        let commit = self.context.call(&Follow { merge, evidence }).await?.commit;
        self.context.log(said);
        Ok(QueueOutcome::Merged(commit))
    }

    /// False if the Chief has chosen to live with it.
    async fn triage(
        &self,
        cause: ChoreCause,
        commit: &Commit,
        evidence: String,
        check_of: Option<TaskId>,
    ) -> Result<bool> {
        let repository = self.context.worker.repository.clone();
        let said = first_line(&evidence).to_owned();
        match self.context.call(&Triage { repository, cause, commit: commit.clone(), evidence, check_of }).await {
            Err(refusal) if refusal.code == Code::AlreadyDecided => Ok(false),
            reply => {
                self.context.log(format!("{} is to mend the base. {said}", reply?.task.id));
                Ok(true)
            }
        }
    }

    async fn report_on(&self, task: &Task, finding: Finding, head: Option<&Commit>) -> Result<QueueOutcome> {
        let context = self.context;
        let id = task.id.clone();
        let fence = task.fence.expect("a submission has a fence");
        let now = context.call(&Show { id: id.clone() }).await?.task;
        let is_as_checked = now.submission == task.submission
            && now.check == task.check
            && now.check_command == task.check_command
            && now.criteria == task.criteria;
        if !is_as_checked {
            return Ok(QueueOutcome::Void);
        }
        match finding {
            Finding::Passed { evidence } => {
                let merge = self.keep(&refs::of_attempt(MERGES, &id, fence), head).await?;
                return self.verify(task, fence, evidence, Some(merge)).await;
            }
            Finding::Rejected(evidence) => return self.verify(task, fence, evidence, None).await,
            Finding::Triage { cause, evidence, check_of, own } => {
                return match (self.triage(cause, &self.base, evidence, check_of).await?, own) {
                    (false, Some(own)) => self.verify(task, fence, own, None).await,
                    _ => Ok(QueueOutcome::Triaged),
                };
            }
            Finding::Returned { reason, files } => {
                context.log(format!("{id}: returned; {}", first_line(&reason)));
                context.call(&Return { id, fence, reason, files }).await?;
                context.tally.borrow_mut().returned += 1;
            }
            Finding::Referred { reason, for_chief } => self.refer(task, fence, reason, for_chief).await?,
            Finding::Escalated(question) => {
                context.log(format!("{id}: its criteria seem to be at fault, so the Chief is asked"));
                context.call(&*question).await?;
                context.tally.borrow_mut().referred += 1;
            }
        }
        Ok(QueueOutcome::LeftOut)
    }

    async fn verify(&self, task: &Task, fence: Fence, evidence: String, merge: Option<Merge>) -> Result<QueueOutcome> {
        let context = self.context;
        let id = task.id.clone();
        let said = first_line(&evidence).to_owned();
        let head = merge.as_ref().map(|merge| merge.commit.clone());
        match (context.call(&Verify { id: id.clone(), fence, passed: merge.is_some(), evidence, merge }).await, head) {
            (Err(refusal), _) if refusal.code == Code::SelfVerification => {
                self.refer(task, fence, refusal.message, false).await?
            }
            (Err(refusal), _) => return Err(refusal.into()),
            (Ok(_), Some(head)) => {
                context.log(format!("{id}: merged as {}; {said}", head.short()));
                context.tally.borrow_mut().passed += 1;
                context.proven_checks.borrow_mut().extend(task.check_command.clone());
                return Ok(QueueOutcome::Merged(head));
            }
            (Ok(_), None) => {
                context.log(format!("{id}: rejected; {said}"));
                context.tally.borrow_mut().rejected += 1;
            }
        }
        Ok(QueueOutcome::LeftOut)
    }

    async fn refer(&self, task: &Task, fence: Fence, reason: String, for_chief: bool) -> Result<()> {
        if task.submission.as_ref().is_some_and(|submission| submission.needs_review.as_ref() != Some(&reason)) {
            self.context.log(format!("{}: left for a person, because {reason}", task.id));
            self.context.call(&Refer { id: task.id.clone(), fence, reason, for_chief }).await?;
            self.context.tally.borrow_mut().referred += 1;
        }
        Ok(())
    }

    pub async fn has_tried_the_users_commit(&self) -> Result<bool> {
        Ok(self.task().is_none() || self.context.project().git.is_ancestor(&self.tip, &self.base).await?)
    }

    /// Deletes the refs that the integration branch has made needless, once it is at `head`.
    pub async fn remove_spent_refs(&self, head: Option<&Commit>) -> Result<()> {
        let git = &self.context.project().git;
        if git.commit(&format!("refs/heads/{INTEGRATION}")).await?.as_ref() != head {
            return Ok(());
        }
        if let Some(task) = self.task() {
            return git.retire(&refs::leaf(&task.id), head).await;
        }
        for name in git.run(&["for-each-ref", "--format=%(refname)", FOLLOWED]).await?.lines() {
            git.delete_ref(name).await;
        }
        Ok(())
    }
}
