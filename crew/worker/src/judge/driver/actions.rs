//! Carries out each of the merge queue's actions.

use std::rc::Rc;

use anyhow::Result;
use crewbus_protocol::{
    Refusal, TaskId,
    delegation::Show,
    task::{Commit, Task},
};
use crewbus_repo::INTEGRATION_BRANCH;
use tokio::time::sleep;
use tracing::Instrument;

use super::{QueueDriver, RunningCandidate};
use crate::{
    judge::{
        candidate::{CandidateSource, MergeCandidate, OwnersBranch, QueuePosition},
        cleanup,
        finding::Finding,
        queue::{
            Action, Base, BranchView, CandidateEvent, CandidateId, Event, LoadedSubmission, Source, SubmissionId,
            WaitsFor,
        },
    },
    log,
    ship::{self, ShipOutcome},
};

impl<'a> QueueDriver<'a> {
    /// Carries out one action, and returns its answer if it has one.
    pub(super) async fn perform(&mut self, action: Action) -> Result<Option<Event>> {
        match action {
            Action::ReadBranch => return Ok(Some(self.read_branch().await?)),
            Action::FindBase { last_merge, integration_head, branch_tip } => {
                return Ok(Some(self.find_base(last_merge, integration_head, branch_tip).await?));
            }
            Action::LoadSubmission { task, base } => return Ok(Some(self.load_submission(task, base).await?)),
            Action::Report { id, finding, head } => return Ok(Some(self.report(id, finding, head).await)),

            Action::Start { id, source, base, tasks_ahead } => {
                let position = QueuePosition { id, base, tasks_ahead, events: self.event_sender.clone() };
                self.start(source, position).await?;
            }
            Action::MoveToFront(id) => self.candidate(id).move_to_front(),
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
            Action::RecordProgress => self.record_progress().await,
            Action::Pause(duration) => sleep(duration).await,
            Action::RefreshBoard => self.board_watcher.refresh(),

            Action::MirrorHead(head) => self.mirror_head(&head).await,
            Action::DeleteRefs { id, head } => self.candidate(id).delete_refs(&head).await?,
            Action::Ship => self.ship().await?,
            Action::CleanUp { head } => {
                if let Err(error) = cleanup::remove_unused(self.context, head.as_ref()).await {
                    self.context.log(format!("old slots and refs could not be cleared away: {error:#}"));
                }
            }
        }
        Ok(None)
    }

    fn candidate(&self, id: CandidateId) -> &MergeCandidate<'a> {
        &self.candidates.get(&id).expect("the queue does not name a candidate that it has discarded").candidate
    }

    async fn read_branch(&mut self) -> Result<Event> {
        let project = self.context.project();
        let tip = project.base_commit().await?;
        let config = match &self.branch {
            Some(known) if known.tip == tip => known.config.clone(),
            _ => Rc::new(project.config_at(&tip).await?),
        };
        let view = BranchView { tip: tip.clone(), parallel_checks: config.parallel_checks() };
        self.branch = Some(OwnersBranch { tip, config });
        Ok(Event::BranchRead(view))
    }

    async fn find_base(
        &self,
        last_merge: Option<Commit>,
        integration_head: Option<Commit>,
        branch_tip: Commit,
    ) -> Result<Event> {
        let project = self.context.project();
        let commit = match last_merge {
            Some(last_merge) => last_merge,
            None => project.start_commit(integration_head.as_ref(), &branch_tip).await?,
        };
        let has_tip = project.git.is_ancestor(&branch_tip, &commit).await?;
        Ok(Event::BaseFound(Base { commit, has_tip }))
    }

    async fn load_task(&self, id: TaskId) -> Result<Box<Task>> {
        Ok(Box::new(self.context.call(&Show { id }).await?.task))
    }

    async fn load_submission(&mut self, id: TaskId, base: Base) -> Result<Event> {
        let task = self.load_task(id).await?;
        let submission = submission_of(&task);
        self.loaded_task = Some(task);
        Ok(Event::SubmissionLoaded { base, submission })
    }

    async fn start(&mut self, source: Source, position: QueuePosition) -> Result<()> {
        let id = position.id;
        let span = match &source {
            Source::Submission(SubmissionId { task, fence }) => {
                tracing::debug_span!("candidate", id = id.0, %task, %fence)
            }
            Source::OwnersBranch { .. } => tracing::debug_span!("candidate", id = id.0, source = "the owner's branch"),
        };
        tracing::debug!(parent: &span, base = position.base.short(), "a candidate is stacked");

        let source = match source {
            Source::Submission(_) => {
                CandidateSource::Submission(self.loaded_task.take().expect("a submission is loaded before it starts"))
            }
            Source::OwnersBranch { triage: Some(triage) } => {
                CandidateSource::OwnersBranch { triage: Some(self.load_task(triage).await?) }
            }
            Source::OwnersBranch { triage: None } => CandidateSource::OwnersBranch { triage: None },
        };
        let branch = self.branch.clone().expect("the branch is read before a candidate starts");
        let candidate = Rc::new(MergeCandidate::new(self.context, source, branch, position).await?);

        let check = Box::pin(candidate.clone().run().instrument(span));
        self.candidates.insert(id, RunningCandidate { candidate, check: Some(check) });
        Ok(())
    }

    async fn report(&self, id: CandidateId, finding: Finding, head: Option<Commit>) -> Event {
        let candidate = self.candidate(id);
        match candidate.report(finding, head.as_ref()).await {
            Ok(outcome) => {
                tracing::debug!(id = id.0, ?outcome, "a candidate is reported");
                Event::Reported(outcome)
            }
            Err(error) => Event::Candidate(id, CandidateEvent::Errored(candidate.describe_error(&error))),
        }
    }

    async fn mirror_head(&self, head: &Commit) {
        if let Err(error) = self.context.project().update_integration_branch(head).await {
            let head = head.short();
            self.context
                .log(format!("{INTEGRATION_BRANCH} should be at {head}, and will be moved when it can be: {error}"));
        }
    }

    async fn ship(&self) -> Result<()> {
        let context = self.context;
        let project = context.project();
        let is_transient = |refusal: &Refusal| refusal.code.is_transient();
        match ship::ship_if_approved(ship::open_lock_file(project)?, &context.client, project).await {
            Ok(Some(ShipOutcome::Shipped(message))) => context.log(message),
            Ok(Some(ShipOutcome::Failed(problem))) => context.log(format!("not shipped: {problem}")),
            Ok(None) => {}
            // The approval stays in the ledger, so the judge tries again when the board next changes.
            Err(error) if error.downcast_ref().is_some_and(is_transient) => {
                log::warn(context.name(), format!("shipping was interrupted, and will be tried again: {error:#}"));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn submission_of(task: &Task) -> Option<LoadedSubmission> {
    let submission = task.submission.as_ref()?;
    let id = SubmissionId { task: task.id.clone(), fence: task.fence? };
    let waits_for = match submission.needs_review {
        None => WaitsFor::Judge,
        Some(_) if submission.for_chief => WaitsFor::Chief,
        Some(_) => WaitsFor::Review,
    };
    Some(LoadedSubmission { id, waits_for })
}
