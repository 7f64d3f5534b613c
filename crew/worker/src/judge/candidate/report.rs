//! Reports the finding of the candidate at the front of the queue to the bus.

use anyhow::Result;
use crewbus_protocol::{
    Code, Fence,
    delegation::{ReportReplay, RequestReview, ReturnToAuthor, Show, Triage, Verify},
    task::{Commit, MaintenanceCause, Merge, Task},
};
use crewbus_queue::{BrokenBase, Finding, ReportOutcome};
use crewbus_repo::refs;

use super::{MergeCandidate, is_outdated};
use crate::{log::first_line, stack::Stack};

fn fence_of(task: &Task) -> Fence {
    task.fence.expect("a submission has a fence")
}

impl MergeCandidate<'_> {
    /// `head` is the head of the stack in the ledger.
    pub async fn report(&self, finding: Finding, head: Option<&Commit>) -> Result<ReportOutcome> {
        let result = match self.task() {
            Some(task) => self.report_submission(task, finding, head).await,
            None => self.report_replay(finding).await,
        };
        match result {
            Err(error) if is_outdated(&error) => Ok(ReportOutcome::Outdated),
            result => result,
        }
    }

    async fn report_replay(&self, finding: Finding) -> Result<ReportOutcome> {
        match finding {
            Finding::Passed { .. } => {}
            Finding::BrokenBase(broken) => {
                if self.request_triage(&self.owners_tip, &broken).await? {
                    return Ok(ReportOutcome::Held { is_red: true });
                }
            }
            Finding::WaitsForChief => return Ok(ReportOutcome::Held { is_red: false }),
            Finding::Outdated => return Ok(ReportOutcome::Outdated),
            _ => unreachable!("a replay has no author to send it back to"),
        }

        let report = self.replayed.get().expect("a replay that has been checked has a report");
        let head = report.tasks.last().map_or(&report.base_commit, |top| &top.commit);
        self.project.keep_head(&self.stack.base, head).await?;
        self.context.call(report).await?;
        self.log_replay(report);
        if report.tasks.iter().any(|task| task.is_changed) {
            let writer = self.context.diff_writer(&self.project, &self.config, &self.sink().secrets);
            if let Err(error) = writer.store_missing(&Stack::read(&self.context.client, &self.stack).await?).await {
                self.context.log(format!("some diffs are not stored yet: {}", self.describe_error(&error)));
            }
        }
        Ok(ReportOutcome::Merged(head.clone()))
    }

    fn log_replay(&self, report: &ReportReplay) {
        for returned in &report.returned {
            self.context.log(format!("{}: sent back; {}", returned.id, first_line(&returned.reason)));
        }
        self.context.verdict_counts.borrow_mut().returned += report.returned.len();
        if !report.tasks.is_empty() {
            let base = &self.stack.base;
            self.context.log(format!(
                "followed {base} to {}; {}",
                report.base_commit.short(),
                first_line(&report.evidence)
            ));
        }
    }

    async fn report_submission(&self, task: &Task, finding: Finding, head: Option<&Commit>) -> Result<ReportOutcome> {
        if self.has_changed_since_check(task).await? {
            return Ok(ReportOutcome::Outdated);
        }
        let context = self.context;
        let id = &task.id;
        let fence = fence_of(task);
        let verdict = |passed, evidence| Verify::new(id.clone(), fence, passed, evidence);
        match finding {
            Finding::Passed { evidence } => {
                let merge = self.store_merge(head).await?;
                let tests = self.tests.get().cloned();
                self.give_verdict(task, Verify { merge: Some(merge), tests, ..verdict(true, evidence) }).await
            }
            Finding::Rejected { evidence, concern } => {
                self.give_verdict(task, Verify { concern, ..verdict(false, evidence) }).await
            }
            Finding::BrokenBase(broken) => {
                let has_triage_task = self.request_triage(self.base(), &broken).await?;
                match broken.submission_failure {
                    Some(evidence) if !has_triage_task => self.give_verdict(task, verdict(false, evidence)).await,
                    _ => Ok(ReportOutcome::Held { is_red: true }),
                }
            }
            Finding::Returned { reason, files, concern } => {
                context.log(format!("{id}: returned; {}", first_line(&reason)));
                context.call(&ReturnToAuthor { id: id.clone(), fence, reason, files, concern }).await?;
                context.verdict_counts.borrow_mut().returned += 1;
                Ok(ReportOutcome::NotMerged)
            }
            Finding::Referred { reason, for_chief, concern } => {
                self.refer(task, RequestReview { id: id.clone(), fence, reason, for_chief, concern }).await
            }
            Finding::Escalated(escalation) => {
                context.log(format!("{id}: its criteria seem to be at fault, so the Chief is asked"));
                context.call(&*escalation).await?;
                context.verdict_counts.borrow_mut().referred += 1;
                Ok(ReportOutcome::NotMerged)
            }
            Finding::Outdated => Ok(ReportOutcome::Outdated),
            Finding::WaitsForChief => unreachable!("only a replay waits for an answer about its stack"),
        }
    }

    async fn has_changed_since_check(&self, checked: &Task) -> Result<bool> {
        let current = self.context.call(&Show { id: checked.id.clone() }).await?.task;
        Ok(current.submission != checked.submission
            || current.check != checked.check
            || current.check_command != checked.check_command
            || current.changes_tests != checked.changes_tests
            || current.criteria != checked.criteria)
    }

    /// Stores the commit under a ref, so that it outlives this process, and describes it for the ledger.
    async fn store_merge(&self, head: Option<&Commit>) -> Result<Merge> {
        let commit = self.merge.get().expect("a candidate that has passed has a commit").clone();
        self.project.keep_head(&self.stack.base, &commit).await?;
        let base = head.expect("a submission is checked only on a stack that has a head").clone();
        Ok(Merge { repository: self.stack.repository.clone(), branch: Some(self.stack.base.clone()), base, commit })
    }

    /// Asks for a task that repairs `commit`. Returns false if the Chief has chosen to live with the problem.
    async fn request_triage(&self, commit: &Commit, broken: &BrokenBase) -> Result<bool> {
        let request = Triage {
            repository: self.stack.repository.clone(),
            base: Some(self.stack.base.clone()),
            on_base: self.task().is_none(),
            cause: MaintenanceCause::RedBase,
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

    async fn give_verdict(&self, task: &Task, request: Verify) -> Result<ReportOutcome> {
        let context = self.context;
        let id = &task.id;
        let fence = request.fence;
        match context.call(&request).await {
            Ok(_) => {}
            Err(refusal) if refusal.code == Code::SelfVerification => {
                return self
                    .refer(
                        task,
                        RequestReview {
                            id: id.clone(),
                            fence,
                            reason: refusal.message,
                            for_chief: false,
                            concern: None,
                        },
                    )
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
            context.history.add_passed_check(check, &task.id);
        }
        if let Err(error) = context.slots.trust_setup_on(&merge.commit) {
            context.log(format!("`setup` may be run once more than it needs to be: {error:#}"));
        }
        if !task.goes_beneath_stack() {
            return Ok(ReportOutcome::Merged(merge.commit));
        }
        // A repair of the owner's branch has not moved the head. The next replay puts the stack on top of it.
        self.delete_refs().await?;
        Ok(ReportOutcome::Outdated)
    }

    /// Leaves the submission for a person, unless it is waiting for one already, for the same reason.
    async fn refer(&self, task: &Task, request: RequestReview) -> Result<ReportOutcome> {
        let submission = task.submission.as_ref();
        let is_new_reason =
            submission.is_some_and(|submission| submission.needs_review.as_ref() != Some(&request.reason));
        if is_new_reason {
            self.context.log(format!("{}: left for a person, because {}", task.id, first_line(&request.reason)));
            self.context.call(&request).await?;
            self.context.verdict_counts.borrow_mut().referred += 1;
        }
        Ok(ReportOutcome::NotMerged)
    }

    /// Deletes the refs of the task's attempts, now that its commit is on the stack.
    pub async fn delete_refs(&self) -> Result<()> {
        let Some(task) = self.task() else { return Ok(()) };
        let passed = task.submission.as_ref().and_then(|submission| submission.commit.as_ref());
        self.project.git.remove_task_refs(&refs::encode_task_id(&task.id), passed).await
    }
}
