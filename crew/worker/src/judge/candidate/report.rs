//! Reports the finding of the candidate at the front of the queue to the bus.

use anyhow::Result;
use crewbus_protocol::{
    Code, Fence, Refusal,
    delegation::{FollowBase, RequestReview, ReturnToAuthor, Show, Triage, Verify},
    task::{Commit, Merge, Task},
};
use crewbus_repo::refs::{self, MERGE_REFS};

use super::MergeCandidate;
use crate::{
    judge::{
        cleanup::is_integration_branch_at,
        finding::{BrokenBase, Finding},
        queue::ReportOutcome,
    },
    log::first_line,
};

/// The refs under this keep a merge of the owner's branch until the integration branch has it.
const FOLLOWED_REFS: &str = "refs/crewbus/followed";

fn fence_of(task: &Task) -> Fence {
    task.fence.expect("a submission has a fence")
}

impl MergeCandidate<'_> {
    /// `head` is the integration head in the ledger.
    pub async fn report(&self, finding: Finding, head: Option<&Commit>) -> Result<ReportOutcome> {
        let result = match self.task() {
            Some(task) => self.report_submission(task, finding, head).await,
            None => self.report_owners_branch(finding, head).await,
        };
        let is_outdated = |refusal: &Refusal| matches!(refusal.code, Code::StaleFence | Code::TaskFinished);
        match result {
            Err(error) if error.downcast_ref().is_some_and(is_outdated) => Ok(ReportOutcome::Outdated),
            result => result,
        }
    }

    async fn report_owners_branch(&self, finding: Finding, head: Option<&Commit>) -> Result<ReportOutcome> {
        match finding {
            Finding::Passed { evidence } => {
                let merge = self.store_merge(&format!("{FOLLOWED_REFS}/base"), head).await?;
                let summary = format!("followed your branch to {}; {}", self.owners_tip.short(), first_line(&evidence));
                let new_head = self.context.call(&FollowBase { merge, evidence }).await?.commit;
                self.context.log(summary);
                Ok(ReportOutcome::Merged(new_head))
            }
            Finding::BrokenBase(broken) => {
                self.request_triage(&self.owners_tip, &broken).await?;
                Ok(ReportOutcome::BaseIsBroken)
            }
            _ => unreachable!("the owner's branch has no author to send it back to"),
        }
    }

    async fn report_submission(&self, task: &Task, finding: Finding, head: Option<&Commit>) -> Result<ReportOutcome> {
        if self.has_changed_since_check(task).await? {
            return Ok(ReportOutcome::Outdated);
        }
        let context = self.context;
        let id = &task.id;
        match finding {
            Finding::Passed { evidence } => {
                let merge = self.store_merge(&refs::attempt_ref(MERGE_REFS, id, fence_of(task)), head).await?;
                self.give_verdict(task, evidence, Some(merge)).await
            }
            Finding::Rejected { evidence } => self.give_verdict(task, evidence, None).await,
            Finding::BrokenBase(broken) => {
                let has_triage_task = self.request_triage(self.base(), &broken).await?;
                match broken.submission_failure {
                    Some(evidence) if !has_triage_task => self.give_verdict(task, evidence, None).await,
                    _ => Ok(ReportOutcome::BaseIsBroken),
                }
            }
            Finding::Returned { reason, files } => {
                context.log(format!("{id}: returned; {}", first_line(&reason)));
                context.call(&ReturnToAuthor { id: id.clone(), fence: fence_of(task), reason, files }).await?;
                context.verdict_counts.borrow_mut().returned += 1;
                Ok(ReportOutcome::NotMerged)
            }
            Finding::Referred { reason, for_chief } => {
                self.refer(task, RequestReview { id: id.clone(), fence: fence_of(task), reason, for_chief }).await
            }
            Finding::Escalated(escalation) => {
                context.log(format!("{id}: its criteria seem to be at fault, so the Chief is asked"));
                context.call(&*escalation).await?;
                context.verdict_counts.borrow_mut().referred += 1;
                Ok(ReportOutcome::NotMerged)
            }
        }
    }

    async fn has_changed_since_check(&self, checked: &Task) -> Result<bool> {
        let current = self.context.call(&Show { id: checked.id.clone() }).await?.task;
        Ok(current.submission != checked.submission
            || current.check != checked.check
            || current.check_command != checked.check_command
            || current.criteria != checked.criteria)
    }

    /// Stores the merge under a ref, so that it outlives this process, and describes it for the ledger.
    async fn store_merge(&self, ref_prefix: &str, head: Option<&Commit>) -> Result<Merge> {
        let commit = self.merge.get().expect("a candidate that has passed has a merge").clone();
        self.context.project().git.set_ref(&format!("{ref_prefix}-{}", commit.short()), &commit).await?;
        // The ledger knows the head that the merge grew from, but not any commits of the owner's that lie between.
        let base = head.unwrap_or(self.base()).clone();
        Ok(Merge { repository: self.context.worker.repository.clone(), base, commit })
    }

    /// Asks for a task that repairs `commit`. Returns false if the Chief has chosen to live with the problem.
    async fn request_triage(&self, commit: &Commit, broken: &BrokenBase) -> Result<bool> {
        let request = Triage {
            repository: self.context.worker.repository.clone(),
            cause: broken.cause,
            commit: commit.clone(),
            evidence: broken.evidence.clone(),
            check_of: broken.check_of.clone(),
        };
        match self.context.call(&request).await {
            Ok(reply) => {
                self.context.log(format!("{} is to repair the base. {}", reply.task.id, first_line(&broken.evidence)));
                Ok(true)
            }
            Err(refusal) if refusal.code == Code::AlreadyDecided => Ok(false),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Passes the submission if there is a `merge`, and otherwise rejects it.
    async fn give_verdict(&self, task: &Task, evidence: String, merge: Option<Merge>) -> Result<ReportOutcome> {
        let context = self.context;
        let id = &task.id;
        let fence = fence_of(task);
        let request = Verify { id: id.clone(), fence, passed: merge.is_some(), evidence, merge };
        match context.call(&request).await {
            Ok(_) => {}
            Err(refusal) if refusal.code == Code::SelfVerification => {
                return self
                    .refer(task, RequestReview { id: id.clone(), fence, reason: refusal.message, for_chief: false })
                    .await;
            }
            Err(refusal) => return Err(refusal.into()),
        }

        let summary = first_line(&request.evidence);
        let Some(merge) = request.merge else {
            context.log(format!("{id}: rejected; {summary}"));
            context.verdict_counts.borrow_mut().rejected += 1;
            return Ok(ReportOutcome::NotMerged);
        };
        context.log(format!("{id}: merged as {}; {summary}", merge.commit.short()));
        context.verdict_counts.borrow_mut().passed += 1;
        if let Some(check) = &task.check_command {
            context.proven_checks.borrow_mut().insert(check.clone());
        }
        Ok(ReportOutcome::Merged(merge.commit))
    }

    /// Leaves the submission for a person, unless it is waiting for one already, for the same reason.
    async fn refer(&self, task: &Task, request: RequestReview) -> Result<ReportOutcome> {
        let submission = task.submission.as_ref();
        let is_new_reason =
            submission.is_some_and(|submission| submission.needs_review.as_ref() != Some(&request.reason));
        if is_new_reason {
            self.context.log(format!("{}: left for a person, because {}", task.id, request.reason));
            self.context.call(&request).await?;
            self.context.verdict_counts.borrow_mut().referred += 1;
        }
        Ok(ReportOutcome::NotMerged)
    }

    /// Deletes the refs that kept this candidate's commits, once the integration branch is at `head` and keeps them.
    pub async fn delete_refs(&self, head: &Commit) -> Result<()> {
        let project = self.context.project();
        if !is_integration_branch_at(project, Some(head)).await? {
            return Ok(());
        }
        if let Some(task) = self.task() {
            return project.git.remove_task_refs(&refs::encode_task_id(&task.id), Some(head)).await;
        }
        let references = project.git.run(&["for-each-ref", "--format=%(refname)", FOLLOWED_REFS]).await?;
        for reference in references.lines() {
            project.git.delete_ref(reference).await;
        }
        Ok(())
    }
}
