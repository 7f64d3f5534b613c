//! The unfinished tasks, and the indexes that keep a claim from looking at them all.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    slice,
};

use crewbus_protocol::{
    AssumptionId, Code, Fence, Name, Refusal, Repository, Resource, RunId, TaskId, Timestamp,
    delegation::FlakyCheck,
    pluralize,
    resource::ResourceIndex,
    role::RoleLimits,
    task::{Commit, MaintenanceCause, Task, TaskState},
};
use crewbus_replica::{ArchiveIndex, Counter, Deadline};
use serde::{Deserialize, Serialize};

use crate::{
    benching::Streak,
    holding::Failure,
    isolation::Examinations,
    lanes::{Behind, Lane, Queue, Urgency},
    shipping::Shipping,
};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tasks {
    pub(crate) live: BTreeMap<TaskId, Entry>,
    /// Counts events.
    pub(crate) version: u64,
    /// The highest N among the ids `t-N`.
    pub(crate) last_number: u64,
    pub(crate) last_fence: Fence,
    /// The integration head of each repository. The branch only mirrors it.
    pub(crate) heads: BTreeMap<Repository, Commit>,
    pub(crate) shipping: BTreeMap<Repository, Shipping>,
    /// For each repository, the commit of the last triage task of each cause that was canceled.
    pub(crate) waived: BTreeMap<Repository, BTreeMap<MaintenanceCause, Commit>>,
    /// The latest last.
    pub(crate) flaky: Vec<FlakyCheck>,
    pub(crate) streaks: BTreeMap<Name, Streak>,
    /// Each worker's failed and rejected attempts since it last passed.
    pub(crate) bad_in_a_row: BTreeMap<Name, u32>,
    pub(crate) failures: BTreeMap<AssumptionId, Failure>,
    /// The topics that the Chief has been asked about, and whose causes last.
    pub(crate) alarms: BTreeSet<String>,
    /// When each agent last submitted work or gave a verdict.
    pub(crate) progress: BTreeMap<Name, Timestamp>,
    pub(crate) finished: BTreeMap<TaskState, usize>,
    #[serde(skip)]
    pub(crate) index: Indexes,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub task: Task,
    /// The version at which it was added, and the one at which it entered its state.
    pub added: u64,
    pub since: u64,
    pub reservation: Option<Reservation>,
    /// The run that has the claim.
    pub run: Option<RunId>,
    pub claimed_at: Option<Timestamp>,
    pub submitted_at: Option<Timestamp>,
    /// The limits of the role of the latest attempt's holder.
    pub terms: Option<RoleLimits>,
    /// Why the claim can no longer be renewed.
    pub revoked: Option<String>,
    /// Everyone who has held an attempt, and how often since it was last reopened.
    pub authors: BTreeMap<Name, u32>,
    pub examinations: BTreeMap<Name, Examinations>,
    /// The length of the longest chain that it begins, by [`Task::weight`].
    pub rank: u64,
    /// Tells the description that a plan last gave it.
    pub plan: Option<String>,
    /// A lease that is no task's stands in the way.
    pub obstacle: Option<Obstacle>,
    /// What was in its way when a claim last passed over it.
    pub behind: Option<Behind>,
    /// The canceled tasks that it waits for.
    pub stranded_by: BTreeSet<TaskId>,
    /// The author that it was returned to.
    pub kept_for: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reservation {
    pub fence: Fence,
    pub holder: Name,
    pub run: Option<RunId>,
    pub ttl_ms: u64,
    pub ticket: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Obstacle {
    pub holder: Name,
    pub resource: Resource,
    /// The claim that ran into it.
    pub ticket: String,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Indexes {
    /// The tasks that wait for each task.
    pub dependents: BTreeMap<TaskId, BTreeSet<TaskId>>,
    pub lanes: BTreeMap<Lane, Queue>,
    pub by_state: BTreeMap<(TaskState, u64, u64), TaskId>,
    pub counts: Counter<TaskState>,
    pub by_delegator: Counter<Name>,
    /// The files of attempts and reservations. With it, a task that would only be refused is never offered to lease.
    pub files: ResourceIndex<TaskId>,
    /// The resources of obstacles, under the task that ran into each. They spare other tasks the same trip.
    pub obstacles: ResourceIndex<TaskId>,
    pub obstructed: BTreeSet<TaskId>,
    pub by_fence: BTreeMap<Fence, TaskId>,
    pub by_holder: BTreeSet<(Name, Fence)>,
    pub reserved: BTreeSet<TaskId>,
    pub stranded: BTreeSet<TaskId>,
    pub held: BTreeSet<TaskId>,
    /// Those that wait for the Chief's reply.
    pub inquiring: BTreeSet<TaskId>,
    pub kept: BTreeSet<TaskId>,
    pub repairs: BTreeMap<(Repository, MaintenanceCause), TaskId>,
    /// Those that are not deferred.
    pub by_repository: Counter<Repository>,
    /// What unfinished tasks name: their files, their assumptions and their dates.
    pub planned: ResourceIndex<TaskId>,
    pub resting: BTreeMap<AssumptionId, BTreeSet<TaskId>>,
    pub due: BTreeSet<(Timestamp, TaskId)>,
}

impl Entry {
    pub fn urgency(&self) -> Urgency {
        (Reverse(self.task.priority), Reverse(self.rank), self.added)
    }

    /// Whether this agent has taken the task up as often as these terms allow.
    pub fn has_used_up(&self, name: &Name, terms: Option<RoleLimits>) -> bool {
        terms.and_then(|terms| terms.max_iterations).is_some_and(|limit| self.authors.get(name) >= Some(&limit))
    }

    pub fn how_it_failed(&self) -> String {
        match self.task.history.last().filter(|last| self.has_used_up(&last.agent, self.terms)) {
            Some(last) => format!(
                "used all {} that the role of {} allows",
                pluralize(self.authors[&last.agent] as usize, "iteration"),
                last.agent
            ),
            None => format!("failed {}", pluralize(self.task.attempts as usize, "time")),
        }
    }

    /// How long the attempt under way may last.
    pub fn time_allowed(&self) -> Option<Deadline> {
        let seconds = self.terms?.timeout_seconds.filter(|_| self.task.state == TaskState::Claimed)?;
        Some(Deadline::after_ms(u64::from(seconds) * 1_000))
    }

    pub fn needs(&self) -> String {
        self.task.needs.iter().map(|need| need.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Who has the attempt or the reservation, and its fence.
    pub fn grant(&self) -> Option<(&Name, Fence)> {
        let reserved = self.reservation.as_ref().map(|reservation| (&reservation.holder, reservation.fence));
        reserved.or(self.task.holder.as_ref().zip(self.task.fence))
    }

    /// The deadline, while it applies: a submission is a result.
    pub fn running_deadline(&self) -> Option<Timestamp> {
        self.task.deadline.filter(|_| self.task.state.is_open() && self.task.state != TaskState::Verifying)
    }

    fn repairs(&self) -> Option<(Repository, MaintenanceCause)> {
        let chore = self.task.maintenance.as_ref().filter(|_| self.task.is_base_repair())?;
        Some((self.task.repository.clone()?, chore.cause))
    }

    pub fn lane(&self) -> Option<Lane> {
        let offered = self.task.state == TaskState::Ready && self.reservation.is_none();
        let Task { to, repository, needs, scope, files, .. } = &self.task;
        offered.then(|| Lane {
            to: to.clone().or_else(|| self.kept_for.clone()),
            repository: repository.clone(),
            needs: needs.clone(),
            scope: scope.clone(),
            names_files: !files.is_empty(),
        })
    }
}

impl Indexes {
    pub fn queue(&mut self, entry: &Entry) {
        if let Some(lane) = entry.lane() {
            self.lanes.entry(lane).or_default().insert(entry.urgency(), &entry.task.id, entry.behind.as_ref());
        }
    }

    pub fn unqueue(&mut self, entry: &Entry) {
        if let Some(lane) = entry.lane()
            && let Some(tasks) = self.lanes.get_mut(&lane)
        {
            tasks.remove(entry.urgency(), entry.behind.as_ref());
            if tasks.is_empty() {
                self.lanes.remove(&lane);
            }
        }
    }

    /// What changes only with a task's description.
    pub fn describe(&mut self, Task { id, files, assumes, due, waits_for, .. }: &Task) {
        self.planned.insert(id, files);
        self.due.extend(due.map(|due| (due, id.clone())));
        assumes.iter().for_each(|on| _ = self.resting.entry(on.clone()).or_default().insert(id.clone()));
        waits_for.iter().for_each(|blocker| self.link(id, blocker));
    }

    pub fn forget(&mut self, Task { id, files, assumes, due, waits_for, .. }: &Task) {
        self.planned.remove(id, files);
        due.iter().for_each(|due| _ = self.due.remove(&(*due, id.clone())));
        for on in assumes {
            if self.resting.get_mut(on).is_some_and(|tasks| tasks.remove(id) && tasks.is_empty()) {
                self.resting.remove(on);
            }
        }
        waits_for.iter().for_each(|blocker| self.unlink(id, blocker));
    }

    /// What changes as a task goes along.
    pub fn add(&mut self, entry: &Entry) {
        let Task { id, state, files, .. } = &entry.task;
        self.by_state.insert((*state, entry.since, entry.added), id.clone());
        self.counts.increment(state);
        self.by_delegator.increment(&entry.task.delegator);
        self.queue(entry);
        entry.task.repository.iter().filter(|_| !entry.task.deferred).for_each(|own| self.by_repository.increment(own));
        self.kept.extend(entry.kept_for.as_ref().map(|_| id.clone()));
        self.repairs.extend(entry.repairs().map(|base| (base, id.clone())));
        self.held.extend((!entry.task.held_by.is_empty()).then(|| id.clone()));
        if let Some(obstacle) = &entry.obstacle {
            self.obstacles.insert(id, slice::from_ref(&obstacle.resource));
            self.obstructed.insert(id.clone());
        }
        if let Some((holder, fence)) = entry.grant() {
            self.files.insert(id, files);
            self.by_fence.insert(fence, id.clone());
            self.by_holder.insert((holder.clone(), fence));
        }
        self.reserved.extend(entry.reservation.is_some().then(|| id.clone()));
        let asks_chief = entry.task.delegator.is_chief() && entry.task.open_inquiry().is_some();
        self.inquiring.extend(asks_chief.then(|| id.clone()));
        self.stranded.extend((!entry.stranded_by.is_empty()).then(|| id.clone()));
    }

    pub fn remove(&mut self, entry: &Entry) {
        let Task { id, state, files, .. } = &entry.task;
        self.by_state.remove(&(*state, entry.since, entry.added));
        self.counts.decrement(state);
        self.by_delegator.decrement(&entry.task.delegator);
        self.unqueue(entry);
        entry.task.repository.iter().filter(|_| !entry.task.deferred).for_each(|own| self.by_repository.decrement(own));
        self.kept.remove(id);
        entry.repairs().iter().for_each(|base| _ = self.repairs.remove(base));
        self.held.remove(id);
        if let Some((holder, fence)) = entry.grant() {
            self.files.remove(id, files);
            self.by_fence.remove(&fence);
            self.by_holder.remove(&(holder.clone(), fence));
        }
        if let Some(obstacle) = &entry.obstacle {
            self.obstacles.remove(id, slice::from_ref(&obstacle.resource));
            self.obstructed.remove(id);
        }
        self.reserved.remove(id);
        self.inquiring.remove(id);
        self.stranded.remove(id);
    }

    pub fn link(&mut self, task: &TaskId, blocker: &TaskId) {
        self.dependents.entry(blocker.clone()).or_default().insert(task.clone());
    }

    pub fn unlink(&mut self, task: &TaskId, blocker: &TaskId) {
        if self.dependents.get_mut(blocker).is_some_and(|tasks| tasks.remove(task) && tasks.is_empty()) {
            self.dependents.remove(blocker);
        }
    }
}

pub(crate) fn not_found(id: &TaskId) -> Refusal {
    Code::NotFound.because(format!("there is no task {id}; `crewbus task list` shows them"))
}

impl Tasks {
    pub(crate) fn rebuild(&mut self) {
        for entry in self.live.values() {
            self.index.add(entry);
            self.index.describe(&entry.task);
        }
    }

    /// A task, finished or not.
    pub(crate) fn lookup(&self, id: &TaskId, finished: &ArchiveIndex) -> Result<Task, Refusal> {
        match self.live.get(id) {
            Some(entry) => Ok(entry.task.clone()),
            None => finished.get(id.as_str())?.ok_or_else(|| not_found(id)),
        }
    }

    /// An unfinished task. A finished one is refused with `code`.
    pub(crate) fn unfinished(&self, id: &TaskId, finished: &ArchiveIndex, code: Code) -> Result<&Entry, Refusal> {
        if let Some(entry) = self.live.get(id) {
            return Ok(entry);
        }
        let state = self.lookup(id, finished)?.state;
        Err(code
            .because(format!("{id} is already {state}; add a new task if there is more to do"))
            .with_detail("state", state))
    }

    pub(crate) fn attempt(&self, fence: Fence) -> Option<&Entry> {
        self.index.by_fence.get(&fence).map(|id| &self.live[id])
    }

    /// Oldest first.
    pub(crate) fn in_state(&self, state: TaskState) -> impl Iterator<Item = &Entry> {
        self.index.by_state.range((state, 0, 0)..=(state, u64::MAX, u64::MAX)).map(|(_, id)| &self.live[id])
    }

    /// What is known to overlap these files: other tasks' attempts first, and then leases that are no task's.
    pub(crate) fn taken<'a>(&'a self, files: &'a [Resource]) -> impl Iterator<Item = Taken<'a>> {
        let by_tasks = self.index.files.overlapping(files).filter_map(|(id, resource)| {
            Some(Taken { resource, holder: self.live[id].grant()?.0, held_for: Some(id) })
        });
        by_tasks.chain(self.index.obstacles.overlapping(files).filter_map(|(id, resource)| {
            Some(Taken { resource, holder: &self.live[id].obstacle.as_ref()?.holder, held_for: None })
        }))
    }

    /// The tasks of a queue that could start now, most urgent first. `passed` hears of those that newly stand back.
    pub(crate) fn startable<'a>(
        &'a self,
        queue: &'a Queue,
        mut passed: impl FnMut(&Entry, Taken),
    ) -> impl Iterator<Item = &'a Entry> {
        let mut walk = queue.walk();
        let is_in_force = |behind: &Behind| match behind {
            Behind::Own(own) => self.taken(slice::from_ref(own)).next().is_some(),
            Behind::Above(above) => self.taken(slice::from_ref(above)).any(|taken| taken.resource.covers(above)),
        };
        std::iter::from_fn(move || {
            loop {
                let entry = &self.live[walk.next()?];
                if entry.behind.as_ref().is_some_and(is_in_force) {
                    continue;
                }
                entry.behind.iter().for_each(|behind| walk.call_up(behind, entry.urgency()));
                match self.taken(&entry.task.files).next() {
                    Some(taken) if entry.obstacle.is_none() => passed(entry, taken),
                    Some(_) => {}
                    None => return Some(entry),
                }
            }
        })
    }
}

/// A resource that a ready task cannot have yet.
pub(crate) struct Taken<'a> {
    pub resource: &'a Resource,
    pub holder: &'a Name,
    pub held_for: Option<&'a TaskId>,
}
