//! Chooses the task for a claim that names none.

use crewbus_protocol::{
    Code, Name, Refusal,
    delegation::{Claim, Event},
    pluralize,
    task::{Task, TaskState},
};

use super::lease_is_down;
use crate::{
    Context,
    attempt::fail_task,
    state::{Entry, FileConflict, QueueKey, ReadyQueue, Tasks},
};

/// What a search through the caller's ready queues has found so far.
#[derive(Default)]
struct Search<'a> {
    best: Option<&'a Entry>,
    /// The most urgent of the tasks that the caller has just failed. It gets one only if there is nothing else, because
    /// trying another task first shows whether the task or the worker is at fault.
    best_retry: Option<&'a Entry>,
    /// The tasks that the caller has claimed as often as its role allows.
    out_of_iterations: Vec<&'a Task>,
    /// Whether a task was passed over because the `lease` service is down.
    needs_lease_service: bool,
}

impl<'a> Search<'a> {
    fn consider(&mut self, entry: &'a Entry) {
        if self.best.is_none_or(|best| claim_order(entry) < claim_order(best)) {
            self.best = Some(entry);
        }
    }

    fn consider_retry(&mut self, entry: &'a Entry) {
        if self.best_retry.is_none_or(|best| entry.urgency() < best.urgency()) {
            self.best_retry = Some(entry);
        }
    }
}

/// Compares the first tasks of different queues. The lowest is claimed: a repair of the base, then a task that was
/// returned to the caller, and then the most urgent one.
fn claim_order(entry: &Entry) -> impl Ord {
    (!entry.task.is_base_repair(), entry.kept_for.is_none(), entry.urgency())
}

impl Tasks {
    /// The most urgent task that the caller can start now.
    ///
    /// Even when it finds none, the search may record events. It notes the tasks that wait for files, and it fails those
    /// for which the caller has no iterations left.
    pub(super) fn choose_most_urgent(&self, request: &Claim, cx: &mut Context) -> Result<&Entry, Refusal> {
        let caller = &cx.caller.name;
        let mut search = Search::default();
        for (key, queue) in self.queues_for(None).chain(self.queues_for(Some(caller))) {
            let is_for_anyone_anywhere = key.repository.is_none() && key.to.is_none();
            if is_for_anyone_anywhere && !self.may_take_early_tasks(request.repository.as_ref()) {
                continue;
            }
            let is_wanted = is_requested(key, request) && self.is_open_to(key, request.base.as_ref());
            let is_left = request.leave_to.as_ref().is_some_and(|preferred| key.left_to(preferred, cx.crew).is_some());
            if is_wanted && !is_left && key.suits(caller, cx.crew) {
                self.search_queue(queue, &mut search, cx);
            }
        }

        for task in search.out_of_iterations {
            fail_task(task, caller, "its holder's role allows no more iterations", cx);
        }
        match search.best.or(search.best_retry) {
            Some(entry) => Ok(entry),
            None if search.needs_lease_service => Err(lease_is_down()),
            None => Err(self.nothing_ready(caller)),
        }
    }

    /// The queues of the tasks that are for this agent or, with `None`, for anyone.
    fn queues_for(&self, to: Option<&Name>) -> impl Iterator<Item = (&QueueKey, &ReadyQueue)> {
        let first_key = QueueKey { to: to.cloned(), ..QueueKey::default() };
        self.index.ready_queues.range(first_key..).take_while(move |(key, _)| key.to.as_ref() == to)
    }

    /// Goes through one queue, up to the first task that the caller can take and has not just failed.
    fn search_queue<'a>(&'a self, queue: &'a ReadyQueue, search: &mut Search<'a>, cx: &mut Context) {
        let caller = &cx.caller.name;
        let role_limits = cx.crew.role_limits(caller);
        let lease_is_down = cx.memory.lease_is_down;

        for entry in self.startable_tasks(queue, |skipped, conflict| record_waits_for_files(skipped, conflict, cx)) {
            let needs_lease_service = lease_is_down && !entry.task.files.is_empty();
            if needs_lease_service {
                search.needs_lease_service = true;
            }
            let is_out_of_iterations = entry.has_used_all_iterations(caller, role_limits);
            if is_out_of_iterations {
                search.out_of_iterations.push(&entry.task);
            }
            if needs_lease_service || is_out_of_iterations {
                continue;
            }

            if self.has_just_failed(caller, &entry.task.id) {
                search.consider_retry(entry);
            } else {
                search.consider(entry);
                return;
            }
        }
    }

    fn nothing_ready(&self, caller: &Name) -> Refusal {
        let open_states = TaskState::ALL.iter().filter(|state| state.is_open());
        let open_count = open_states.map(|state| self.index.count_by_state.count(state)).sum();
        let open_tasks = pluralize(open_count, "unfinished task");
        Code::NothingReady
            .because(format!("{caller} can start none of the {open_tasks}; use --wait, or see `crewbus status`"))
    }
}

/// Whether a queue passes the request's filters.
fn is_requested(key: &QueueKey, request: &Claim) -> bool {
    if request.no_files && key.names_files {
        return false;
    }
    let is_delegated = key.to.is_some() || (!key.needs.is_empty() && !key.names_files);
    if request.only_delegated && !is_delegated {
        return false;
    }
    key.is_in(request.repository.as_ref())
}

/// This event moves the task to the group of that resource in its queue, so that later claims skip it cheaply.
fn record_waits_for_files(entry: &Entry, conflict: FileConflict, cx: &mut Context) {
    cx.record(Event::TaskWaitsForFiles {
        task_id: entry.task.id.clone(),
        resource: conflict.resource.clone(),
        holder: conflict.holder.clone(),
        held_for: conflict.held_for.cloned(),
    });
}
