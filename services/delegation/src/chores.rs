//! Upkeep of the integration branch: following the user's, mending a base, and taking a task out.

use chrono::TimeDelta;
use crewbus_protocol::{
    Code, Name, Priority, Refusal, Repository, ServiceName, TaskId, Timestamp,
    delegation::{Add, Event, FlakyCheck, FollowBase, ReportFlakyCheck, Revert, Triage},
    limits, shorten,
    task::{AttemptOutcome, Maintenance, MaintenanceCause, Task},
};
use crewbus_replica::Reply;

use crate::{Cx, Decided, Tasks, adding::draft, attempts::quoted, shipping::shipment, tasks::Entry, views::task_reply};

/// How many checks are remembered as flaky, and for how long after they last were.
const FLAKY_CHECKS: usize = 100;
pub(crate) const FLAKY_FOR: TimeDelta = TimeDelta::days(7);

impl Tasks {
    /// The triage task that keeps this submission from being judged, in its own repository or else in `judged_in`.
    pub(crate) fn held_for(&self, Entry { task, .. }: &Entry, judged_in: Option<&Repository>) -> Option<&TaskId> {
        let repository = task.repository.as_ref().or(judged_in);
        let mut red = self.index.repairs.iter().filter(|((_, cause), _)| *cause == MaintenanceCause::RedBase);
        let (_, triage) = red.find(|((own, _), _)| repository.is_none_or(|wanted| own == wanted))?;
        Some(triage).filter(|id| **id != task.id)
    }

    /// A chore is the Chief's task, whoever noticed the need.
    fn add_chore(&self, add: Add, chore: Maintenance, cx: Cx) -> Result<TaskId, Refusal> {
        let (task_id, chief) = (self.next_id(&cx)?, Name::chief());
        let task = Task {
            maintenance: Some(chore),
            chain: vec![chief.clone()],
            delegator: chief,
            ..draft(task_id.clone(), add, &cx)?
        };
        cx.record(Event::TaskAdded { task_id: task_id.clone(), task: Box::new(task), plan: None });
        Ok(task_id)
    }

    pub(crate) fn triage(&self, Triage { repository, cause, commit, evidence, check_of }: &Triage, cx: Cx) -> Decided {
        if let Some(open) = self.index.repairs.get(&(repository.clone(), *cause)) {
            return task_reply(open);
        }
        let short = commit.short();
        if self.waived.get(repository).and_then(|waived| waived.get(cause)) == Some(commit) {
            return Err(
                Code::AlreadyDecided.because(format!("the triage of {short} was canceled, so it stays as it is"))
            );
        }
        let (title, criteria) = match cause {
            MaintenanceCause::RedBase => (
                format!("Triage: the check fails on the base, at {short}"),
                "The check passes again, through the smallest change that mends its cause. Nothing else is merged until then.",
            ),
            MaintenanceCause::BaseConflict => (
                format!("Resolve the conflict with the base branch, at {short}"),
                "The merge is finished, and keeps what both sides meant.",
            ),
            MaintenanceCause::Revert => return Err(Refusal::invalid("cause", "only the Chief reverts a task")),
        };
        let like = check_of.as_ref().map(|id| self.lookup(id, &cx.archive)).transpose()?;
        let (check, check_command) = like.map(|task| (task.check, task.check_command)).unwrap_or_default();
        let add = Add {
            title,
            check,
            check_command,
            criteria: Some(criteria.to_owned()),
            context: Some(quoted(evidence)),
            repository: Some(repository.clone()),
            priority: Some(Priority::Critical),
            ..Add::default()
        };
        task_reply(&self.add_chore(add, Maintenance { cause: *cause, commit: commit.clone(), reverts: None }, cx)?)
    }

    pub(crate) fn follow(&self, FollowBase { merge, evidence }: &FollowBase, cx: Cx) -> Decided {
        self.check_merge(merge, &cx)?;
        let repairs = self.index.repairs.iter().filter(|((repository, _), _)| *repository == merge.repository);
        let needless: Vec<_> = repairs.map(|(_, id)| &self.live[id]).collect();
        self.cancel_all(&needless, Some(&format!("the base is sound again, at {}", merge.commit.short())), cx);
        // It comes after the cancellations, since it lifts the waivers that those would be.
        cx.record(Event::BaseFollowed { merge: merge.clone(), evidence: quoted(evidence) });
        self.base_is_mended(cx);
        shipment(&merge.repository, &merge.commit)
    }

    /// A base that was broken, or behind the user's settings, may be why a setup failed.
    fn base_is_mended(&self, cx: Cx) {
        self.resume_workers(|streak| streak.outcome == AttemptOutcome::SetupFailed, cx);
    }

    pub(crate) fn chore_is_done(&self, task: &Task, cx: Cx) -> Result<(), Refusal> {
        match &task.maintenance {
            Some(Maintenance { reverts: Some(task_id), .. }) => {
                let reverted = Task { reverted_by: Some(task.id.clone()), ..self.lookup(task_id, &cx.archive)? };
                cx.record(Event::TaskReverted { task_id: task_id.clone(), task: Box::new(reverted) });
            }
            Some(_) => self.base_is_mended(cx),
            None => {}
        }
        Ok(())
    }

    /// The bus is the author of the first attempt, and the Chief's asking is its approval.
    pub(crate) fn revert(&self, Revert { id, commit }: &Revert, cx: Cx) -> Decided {
        let task = self.lookup(id, &cx.archive)?;
        let Some(merge) = task.merged else {
            return Err(Refusal::invalid("id", format!("{id} is {}, and nothing of it has been merged", task.state)));
        };
        let reverts_it =
            |entry: &&Entry| entry.task.maintenance.as_ref().is_some_and(|chore| chore.reverts.as_ref() == Some(id));
        if let Some(other) =
            task.reverted_by.as_ref().or(self.live.values().find(reverts_it).map(|entry| &entry.task.id))
        {
            return Err(Code::AlreadyDecided.because(format!("{other} reverts {id} already")));
        }
        let add = Add {
            title: format!("Revert {id}: {}", shorten(&task.title, 200)),
            criteria: Some(format!("What the merge {} brought in is gone, and all later work stays.", merge.commit)),
            repository: Some(merge.repository),
            priority: Some(Priority::High),
            ..Add::default()
        };
        let task_id = self.add_chore(
            add,
            Maintenance { cause: MaintenanceCause::Revert, commit: merge.commit, reverts: Some(id.clone()) },
            cx,
        )?;
        let (fence, holder, commit) =
            (self.last_fence.next(), ServiceName::Delegation.sender_name(), Some(commit.clone()));
        let (new, ttl_ms) = (|| task_id.clone(), limits::MAX_TTL_MS);
        cx.record(Event::TaskClaimed { task_id: new(), fence, holder, run: None, ttl_ms, role_limits: None });
        cx.record(Event::TaskSubmitted { task_id: new(), fence, commit, summary: None, evidence: None });
        cx.record(Event::TaskApproved {
            task_id: new(),
            by: cx.caller_name().clone(),
            evidence: format!("it only undoes {id}"),
        });
        task_reply(&task_id)
    }

    pub(crate) fn flaked(&self, flaked: &ReportFlakyCheck, cx: Cx) -> Decided {
        let ReportFlakyCheck { repository, check, commit, output } = flaked.clone();
        cx.record(Event::CheckFlaked { repository, check, commit, output: quoted(&output) });
        Reply::from_state(|tasks: &Self, _| Ok(tasks.flaky.last().expect("it was just counted").clone())).into()
    }

    pub(crate) fn count_flake(&mut self, repository: &Repository, check: &str, at: Timestamp) {
        let known = self.flaky.iter().position(|flaky| flaky.repository == *repository && flaky.check == check);
        let count = known.map_or(0, |place| self.flaky.remove(place).count) + 1;
        self.flaky.drain(..(self.flaky.len() + 1).saturating_sub(FLAKY_CHECKS));
        self.flaky.push(FlakyCheck { repository: repository.clone(), check: check.to_owned(), count, last_at: at });
    }
}
