//! The board: a summary of the tasks, which workers, judges and the status page watch.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use crewbus_protocol::{
    Branch, Name, Repository, StackId, TaskId, Timestamp,
    delegation::{Board, FlakyCheck, NamedCheck, StackSummary, TaskSummary, WatchBoard},
    shorten,
    task::{ShippingState, TaskState},
};
use crewbus_replica::{Crew, Outcome, Reply};

use super::why::{describe_hold, stuck_reason};
use crate::{
    Context, Decided,
    claim::repositories_match,
    state::{BOARD_CHANGED, Entry, Stack, Tasks},
};

/// The limit for each of the board's lists.
const MAX_LISTED: usize = 100;
const MAX_NOTE_CHARS: usize = 400;
/// How long the board lists a flaky check after it was last reported.
const FLAKY_CHECK_RETENTION: TimeDelta = TimeDelta::days(7);

impl Tasks {
    pub(crate) fn watch_board(&self, request: &WatchBoard, cx: &Context) -> Decided {
        if cx.can_wait && request.version == Some(self.version) {
            return Ok(Outcome::Wait(BOARD_CHANGED.to_owned()));
        }
        let view = BoardView {
            tasks: self,
            crew: cx.crew,
            repository: request.repository.as_ref(),
            base: request.base.as_ref(),
            hides_notes: cx.crew.is_isolated(cx.caller_name()),
        };
        Reply::success(&view.build(request.holder.as_ref(), cx.now.wall)).into()
    }
}

/// The tasks as one caller sees them.
struct BoardView<'a> {
    tasks: &'a Tasks,
    crew: &'a Crew,
    /// The tasks of other repositories are left out.
    repository: Option<&'a Repository>,
    /// So are those of other branches.
    base: Option<&'a Branch>,
    /// A note may be the author's account of how the work was done, which an isolated judge must not see.
    hides_notes: bool,
}

impl<'a> BoardView<'a> {
    fn build(&self, holder: Option<&Name>, now: Timestamp) -> Board {
        let tasks = self.tasks;
        let own_id = self.repository.and_then(|repository| tasks.stack_id(repository, self.base));
        let own_stack = own_id.as_ref().and_then(|id| tasks.stack(id));
        let old_head = self.repository.and_then(|repository| tasks.old_heads.get(repository));
        let missing_checks = self.repository.and_then(|repository| tasks.missing_checks.get(repository));
        let mut board = Board {
            version: tasks.version,
            tasks: self.count_by_state(),
            head: own_stack.and_then(|stack| stack.head.as_ref()).or(old_head).cloned(),
            is_shipped: old_head.is_none()
                && own_stack.is_none_or(|stack| stack.tasks_in(ShippingState::Unshipped).next().is_none()),
            to_ship: own_stack.and_then(Stack::approved_offer).map(|offer| offer.commit.clone()),
            stacks: self.stacks(),
            claimed: self.claimed(holder),
            to_judge: self.to_judge(),
            red_bases: self.summarize(tasks.red_bases().map(|id| &tasks.live[id])),
            held: self.held_for_triage(),
            flaky: self.recent_flaky_checks(now),
            named_checks: self.named_checks(),
            missing_checks: missing_checks.cloned().unwrap_or_default(),
            to_review: self.waiting_for_review(),
            stuck: self.stuck(),
            wants_any_worker: false,
            wants_workers: BTreeSet::new(),
            waits_for_lease: self.any_task_waits_for_lease(),
        };
        self.add_wanted_workers(&mut board);
        board
    }

    fn stacks(&self) -> Vec<StackSummary> {
        let is_included = |id: &StackId| {
            repositories_match(Some(&id.repository), self.repository) && self.base.is_none_or(|base| *base == id.base)
        };
        let stacks = self.tasks.all_stacks().filter(|(id, _)| is_included(id)).take(MAX_LISTED);
        stacks.map(|(id, stack)| self.tasks.summarize_stack(id, stack)).collect()
    }

    fn count_by_state(&self) -> BTreeMap<TaskState, usize> {
        let mut counts = BTreeMap::new();
        for state in TaskState::ALL.iter() {
            let unfinished = self.tasks.index.count_by_state.count(state);
            let archived = self.tasks.archived_counts.get(state).copied().unwrap_or(0);
            counts.insert(*state, unfinished + archived);
        }
        counts
    }

    /// The tasks that are claimed or reserved, by anyone or only by `holder`.
    fn claimed(&self, holder: Option<&Name>) -> Vec<TaskSummary> {
        let claimed = self.tasks.in_state(TaskState::Claimed);
        let reserved = self.first_entries(&self.tasks.index.reserved);
        let is_wanted = |entry: &&Entry| holder.is_none() || entry.grant().map(|grant| grant.holder) == holder;
        self.summarize(claimed.chain(reserved).filter(is_wanted))
    }

    fn waiting_for_judge(&self) -> impl Iterator<Item = &'a Entry> {
        self.tasks.in_state(TaskState::Verifying).filter(|entry| entry.review_reason().is_none())
    }

    /// A task that a judge has sent back has queued once already, and other work may be waiting for its files.
    fn to_judge(&self) -> Vec<TaskSummary> {
        let waiting = self.waiting_for_judge().filter(|entry| self.includes(entry) && self.can_be_judged(entry));
        let mut listed: Vec<&Entry> = waiting.take(MAX_LISTED).collect();
        listed.sort_by_key(|entry| entry.task.history.iter().all(|attempt| attempt.verified_by.is_none()));
        self.summarize(listed.into_iter())
    }

    fn waiting_for_review(&self) -> Vec<TaskSummary> {
        self.summarize(self.tasks.in_state(TaskState::Verifying).filter(|entry| entry.review_reason().is_some()))
    }

    fn can_be_judged(&self, entry: &Entry) -> bool {
        let task = &entry.task;
        !self.waits_for_triage(entry) && !self.tasks.is_base_missing(task.repository.as_ref(), task.base.as_ref())
    }

    fn waits_for_triage(&self, entry: &Entry) -> bool {
        self.tasks.blocking_triage(&entry.task, self.repository).is_some()
    }

    fn held_for_triage(&self) -> Vec<TaskSummary> {
        // Usually no base is red, and then there is no need to go through the submissions.
        if self.tasks.red_bases().next().is_none() {
            return Vec::new();
        }
        self.summarize(self.waiting_for_judge().filter(|entry| self.waits_for_triage(entry)))
    }

    fn stuck(&self) -> Vec<TaskSummary> {
        let index = &self.tasks.index;
        // A task that is both stranded and held is listed with the held ones.
        let stranded = self.first_entries(&index.stranded).filter(|entry| entry.task.held_by.is_empty());
        let held = self.first_entries(&index.held_by_assumption);
        let asking = self.first_entries(&index.asking_chief);
        let still_open = stranded.chain(held).chain(asking).filter(|entry| entry.task.state.is_open());
        self.summarize(self.tasks.failed_or_abandoned().chain(still_open))
    }

    fn recent_flaky_checks(&self, now: Timestamp) -> Vec<FlakyCheck> {
        let recent = self.tasks.flaky_checks.iter().filter(|flaky| now - flaky.last_at < FLAKY_CHECK_RETENTION);
        let mut checks: Vec<FlakyCheck> =
            recent.filter(|flaky| repositories_match(Some(&flaky.repository), self.repository)).cloned().collect();
        for check in &mut checks {
            check.tests.retain(|_, failed_at| now - *failed_at < FLAKY_CHECK_RETENTION);
        }
        checks
    }

    fn named_checks(&self) -> BTreeSet<NamedCheck> {
        let keys = self.tasks.index.by_check.keys().filter(|key| key.is_in(self.repository));
        keys.take(MAX_LISTED).map(|key| key.check.clone()).collect()
    }

    /// Whether a task will start by itself when a lease ends. One that no agent may take does not count, since it waits
    /// for the Chief. Nor does one whose files another task has, since it moves only when that task does.
    fn any_task_waits_for_lease(&self) -> bool {
        let tasks = self.tasks;
        let has_eligible_agent =
            |entry: &Entry| entry.queue_key().is_some_and(|key| tasks.has_eligible_agent(&key, self.crew));
        let mut blocked = tasks.index.blocked_by_lease.iter().map(|id| &tasks.live[id]);
        blocked.any(|entry| self.includes(entry) && has_eligible_agent(entry))
    }

    /// Notes which workers could start a task now.
    fn add_wanted_workers(&self, board: &mut Board) {
        let tasks = self.tasks;
        for (key, queue) in &tasks.index.ready_queues {
            let wants_worker = key.is_in(self.repository)
                && tasks.is_open_to(key, self.base)
                && tasks.has_eligible_agent(key, self.crew)
                && tasks.has_startable_task(queue);
            if !wants_worker {
                continue;
            }
            match &key.to {
                None => board.wants_any_worker = true,
                Some(to) if board.wants_workers.len() < MAX_LISTED => {
                    board.wants_workers.insert(to.clone());
                }
                Some(_) => {}
            }
        }
    }

    fn includes(&self, entry: &Entry) -> bool {
        let repository = entry.task.repository.as_ref();
        repositories_match(repository, self.repository)
            && self.tasks.is_for_branch(repository, entry.task.base.as_ref(), self.base)
    }

    fn first_entries(&self, ids: &'a BTreeSet<TaskId>) -> impl Iterator<Item = &'a Entry> {
        ids.iter().take(MAX_LISTED).map(|id| &self.tasks.live[id])
    }

    /// Makes one of the board's lists.
    fn summarize(&self, entries: impl Iterator<Item = &'a Entry>) -> Vec<TaskSummary> {
        entries.filter(|entry| self.includes(entry)).take(MAX_LISTED).map(|entry| self.summary(entry)).collect()
    }

    fn summary(&self, entry: &Entry) -> TaskSummary {
        let task = &entry.task;
        TaskSummary {
            id: task.id.clone(),
            title: task.title.clone(),
            state: task.state,
            holder: entry.grant().map(|grant| grant.holder.clone()),
            fence: task.fence,
            target: self.tasks.target_of(task),
            note: if self.hides_notes { None } else { note(entry) },
            is_asking: task.open_inquiry().is_some(),
        }
    }
}

/// Why the task needs attention, or else its holder's latest progress note.
fn note(entry: &Entry) -> Option<String> {
    let hold = || Some(describe_hold(entry.review_reason()?, entry.task.submission.as_ref()?));
    let note = stuck_reason(entry).or_else(hold).or_else(|| entry.task.progress.clone())?;
    Some(shorten(&note, MAX_NOTE_CHARS))
}
