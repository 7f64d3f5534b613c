//! Carries out each of the merge queue's actions.

use std::rc::Rc;

use anyhow::Result;
use crewbus_protocol::{
    TaskId,
    delegation::{ReportStackProblem, Show, StackProblem},
    task::{Commit, Task},
};
use crewbus_queue::{
    Action, BranchView, CandidateEvent, CandidateId, Event, Finding, LoadedSubmission, ReportOutcome, Source,
    SubmissionId,
};
use crewbus_repo::stack::crew_branch;
use tokio::time::sleep;
use tracing::Instrument;

use super::stack::{RunningCandidate, StackDriver};
use crate::{
    judge::{
        candidate::{CandidateSource, MergeCandidate},
        context::OwnersBranch,
        queue_position::QueuePosition,
    },
    stack::mirror_head,
};

impl<'a> StackDriver<'a> {
    /// Carries out one action, and returns its answer if it has one.
    pub(super) async fn perform(&mut self, action: Action) -> Result<Option<Event>> {
        match action {
            Action::ReadBranch => return Ok(Some(self.read_branch().await?)),
            Action::LoadSubmission(task) => return Ok(Some(self.load_submission(task).await?)),
            Action::Report { id, finding, head } => return Ok(Some(self.report(id, finding, head).await)),

            Action::Start { id, source, base, tasks_ahead } => {
                let position = QueuePosition::new(id, base, tasks_ahead, self.event_sender.clone());
                self.new_tests_run = None;
                self.start(source, position).await?;
            }
            Action::MoveToFront(id) => self.candidate(id).position().move_to_front(),
            Action::Discard(id) => {
                self.candidates.remove(&id);
            }
            Action::ShowError { id, cause } => {
                let candidate = self.candidate(id);
                candidate.log_error(&cause);
                let subject = candidate.task().map_or("your branch", |task| task.id.as_str());
                self.show_error(&format!("{subject} could not be checked: {cause}")).await;
            }
            Action::Refer { id, reason } => {
                self.candidate(id).report(Finding::referred(reason), None).await?;
            }
            Action::ReportReplayError(cause) => self.report_problem(Some(StackProblem::Error { cause })).await?,
            Action::RecordProgress => {
                self.consecutive_failures = 0;
                self.reporter.report_healthy().await;
            }
            Action::Pause(duration) => sleep(duration).await,
            Action::RefreshBoard => self.wants_new_board = true,

            Action::MirrorHead(head) => {
                if let Err(error) = self.mirror_head(&head).await {
                    let branch = crew_branch(&self.summary);
                    self.context.log(format!(
                        "{branch} should be at {}, and will be moved when it can be: {error:#}",
                        head.short()
                    ));
                }
            }
            Action::DeleteRefs(id) => self.candidate(id).delete_refs().await?,
        }
        Ok(None)
    }

    fn candidate(&self, id: CandidateId) -> &MergeCandidate<'a> {
        &self.candidates.get(&id).expect("the queue does not name a candidate that it has discarded").candidate
    }

    async fn read_branch(&mut self) -> Result<Event> {
        let stack = self.summary.id.clone();
        let Some(tip) = self.project.read_branch(&stack.base).await? else {
            // An unused stack is closed by this report, so it is sent for as long as the stack is there.
            if !self.summary.is_base_missing() || !self.summary.has_tasks() {
                let replacement = self.project.replacement_for(&stack.base).await?;
                self.report_problem(Some(StackProblem::BaseMissing { replacement })).await?;
            }
            return Ok(Event::Standby);
        };
        if self.summary.is_base_missing() {
            self.report_problem(None).await?;
            self.wants_new_board = true;
        }

        let tip = tip.commit;
        let config = match &self.branch {
            Some(known) if known.tip == tip => known.config.clone(),
            _ => Rc::new(self.project.config_at(&tip).await?),
        };
        let view = BranchView { tip: tip.clone(), parallel_checks: config.parallel_checks() };
        self.branch = Some(OwnersBranch { stack, tip, config });
        Ok(Event::BranchRead(view))
    }

    async fn report_problem(&self, problem: Option<StackProblem>) -> Result<()> {
        self.context.call(&ReportStackProblem { stack: self.summary.id.clone(), problem }).await?;
        Ok(())
    }

    async fn load_task(&self, id: TaskId) -> Result<Box<Task>> {
        Ok(Box::new(self.context.call(&Show { id }).await?.task))
    }

    async fn load_submission(&mut self, id: TaskId) -> Result<Event> {
        let task = self.load_task(id).await?;
        let submission = LoadedSubmission::of(&task);
        self.loaded_task = Some(task);
        Ok(Event::SubmissionLoaded(submission))
    }

    async fn start(&mut self, source: Source, position: QueuePosition) -> Result<()> {
        let id = position.id;
        let span = match &source {
            Source::Submission(SubmissionId { task, fence }) => {
                tracing::debug_span!("candidate", id = id.0, %task, %fence)
            }
            Source::Replay { .. } => tracing::debug_span!("candidate", id = id.0, replay = %self.summary.id.base),
        };
        tracing::debug!(parent: &span, base = position.base.short(), "a candidate is started");

        let source = match source {
            Source::Submission(_) => {
                CandidateSource::Submission(self.loaded_task.take().expect("a submission is loaded before it starts"))
            }
            Source::Replay { triage: Some(triage) } => {
                CandidateSource::Replay { triage: Some(self.load_task(triage).await?) }
            }
            Source::Replay { triage: None } => CandidateSource::Replay { triage: None },
        };
        let branch = self.branch.clone().expect("the branch is read before a candidate starts");
        let candidate = Rc::new(MergeCandidate::new(self.context, source, branch, position).await?);

        let check = Box::pin(candidate.clone().run().instrument(span));
        self.candidates.insert(id, RunningCandidate { candidate, check: Some(check) });
        Ok(())
    }

    async fn report(&mut self, id: CandidateId, finding: Finding, head: Option<Commit>) -> Event {
        let candidate = self.candidate(id);
        match candidate.report(finding, head.as_ref()).await {
            Ok(outcome) => {
                tracing::debug!(id = id.0, ?outcome, "a candidate is reported");
                // The branch is mirrored before the next board comes, and depends on whether the stack is empty.
                if candidate.task().is_none() && matches!(outcome, ReportOutcome::Merged(_)) {
                    self.summary.base_commit = Some(candidate.owners_tip().clone());
                }
                Event::Reported(outcome)
            }
            Err(error) => Event::Candidate(id, CandidateEvent::Errored(candidate.describe_error(&error))),
        }
    }

    async fn mirror_head(&mut self, head: &Commit) -> Result<()> {
        mirror_head(&self.context.client, &self.project, &self.summary, head, self.mirrored_head.as_ref()).await?;
        self.mirrored_head = Some(head.clone());
        Ok(())
    }
}
