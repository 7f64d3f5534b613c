//! Choosing a task, and leasing its files before the claim is answered.

use crewbus_protocol::{
    Code, Fence, Name, Refusal, Repository, RunId, ServiceName, TaskId,
    between::Tell,
    count,
    delegation::{Claim, Claimed, DEFAULT_CLAIM_TTL_MS, Event},
    task::TaskState,
};
use crewbus_replica::{Outcome, Reply};

use crate::{
    BOARD, Cx, Decided, Tasks, WORK,
    lanes::Lane,
    tasks::{Entry, Reservation, Taken},
};

fn lease_is_down() -> Refusal {
    Code::Unavailable
        .because("the lease service is not answering, so no task that names files can start; see `crewbus doctor`")
}

/// Whether a worker in `repository` (or, with `None`, anywhere) may take a task of this lane.
pub(crate) fn serves(lane: &Lane, repository: Option<&Repository>) -> bool {
    lane.1.as_ref().zip(repository).is_none_or(|(own, wanted)| own == wanted)
}

impl Tasks {
    pub(crate) fn claim(&self, claim: &Claim, cx: Cx) -> Decided {
        let run = match cx.may_start() {
            Err(refusal) if refusal.code == Code::AgentPaused => return cx.wait_or(WORK, || Reply::refusal(refusal)),
            run => run?,
        };
        let (found, key) = match &claim.id {
            Some(id) => (self.named(self.unfinished(id, &cx.finished, Code::TaskFinished)?, cx), BOARD),
            None => (self.most_urgent(claim.repository.as_ref(), cx), WORK),
        };
        match found {
            Ok(entry) => self.start(entry, claim, run, cx),
            Err(refusal) if refusal.code == Code::Forbidden => Err(refusal),
            Err(refusal) => cx.wait_or(key, || Reply::refusal(refusal)),
        }
    }

    fn named<'a>(&'a self, entry: &'a Entry, cx: Cx) -> Result<&'a Entry, Refusal> {
        let task = &entry.task;
        let id = &task.id;
        if let Some((holder, _)) = entry.grant() {
            let message = format!("{id} is claimed by {holder}; claim without an id to get other work");
            return Err(Code::TaskClaimed.because(message).with("holder", holder));
        }
        if let Some(to) = task.to.as_ref().filter(|to| *to != cx.me()) {
            return Err(
                Code::Forbidden.because(format!("{id} was delegated to {to}; claim without an id to get other work"))
            );
        }
        if task.state != TaskState::Ready {
            return Err(
                Code::TaskBlocked.because(format!("{id} is {}; `crewbus why {id}` says what it needs", task.state))
            );
        }
        // A remembered obstacle may be a moment out of date, so a caller who will not wait gets to ask lease itself.
        let has_asked = entry.obstacle.as_ref().is_some_and(|obstacle| obstacle.ticket == cx.ticket);
        let is_certain = |taken: &Taken| taken.held_for.is_some() || cx.can_wait || has_asked;
        if let Some(Taken { resource, holder, .. }) = self.taken(&task.files).next().filter(is_certain) {
            let message = format!("{id} needs {resource}, which is leased to {holder}; wait or pick other work");
            return Err(Code::LeaseHeld.because(message).with("holder", holder).with("resource", resource));
        }
        if cx.memory.lease_is_silent && !task.files.is_empty() { Err(lease_is_down()) } else { Ok(entry) }
    }

    fn most_urgent(&self, repository: Option<&Repository>, cx: Cx) -> Result<&Entry, Refusal> {
        let lanes_of =
            |to: Option<Name>| self.index.lanes.range((to.clone(), None)..).take_while(move |(lane, _)| lane.0 == to);
        let lanes = lanes_of(None).chain(lanes_of(Some(cx.me().clone()))).filter(|(lane, _)| serves(lane, repository));
        let (mut held_up, lease_is_silent) = (false, cx.memory.lease_is_silent);
        let firsts = lanes.filter_map(|(_, queue)| {
            self.startable(queue, |entry, taken| stand_back(entry, taken, cx)).find(|entry| {
                let needs_lease = lease_is_silent && !entry.task.files.is_empty();
                held_up |= needs_lease;
                !needs_lease
            })
        });
        match firsts.min_by_key(|entry| entry.urgency()) {
            Some(entry) => Ok(entry),
            None if held_up => Err(lease_is_down()),
            None => {
                let open = TaskState::ALL
                    .iter()
                    .filter(|state| state.is_open())
                    .map(|state| self.index.counts.of(state))
                    .sum();
                let (me, open) = (cx.me(), count(open, "unfinished task"));
                Err(Code::NothingReady
                    .because(format!("{me} can start none of the {open}; use --wait, or see `crewbus status`")))
            }
        }
    }

    fn start(&self, entry: &Entry, claim: &Claim, run: Option<RunId>, cx: Cx) -> Decided {
        let (task_id, files) = (entry.task.id.clone(), entry.task.files.clone());
        let (fence, holder, ttl_ms) =
            (self.last_fence.next(), cx.me().clone(), claim.ttl_ms.unwrap_or(DEFAULT_CLAIM_TTL_MS));
        if files.is_empty() {
            cx.record(Event::TaskClaimed { task_id, fence, holder, run, ttl_ms });
            return claimed(entry, fence).into();
        }
        cx.tell(
            ServiceName::Lease,
            Tell::LeaseFiles { task_id: task_id.clone(), attempt: fence, holder: holder.clone(), files },
        );
        cx.record(Event::TaskReserved { task_id, fence, holder, run, ttl_ms, ticket: cx.ticket.to_owned() });
        Ok(Outcome::Pending)
    }

    fn reserved(&self, id: &TaskId, attempt: Fence) -> Option<(&Entry, Reservation)> {
        let entry = self.live.get(id)?;
        Some((entry, entry.reservation.clone().filter(|reservation| reservation.fence == attempt)?))
    }

    /// An answer about a reservation that was given up needs nothing: the release is already on its way.
    pub(crate) fn hear_from_lease(&self, tell: Tell, cx: Cx) {
        if std::mem::take(&mut cx.memory.lease_is_silent) {
            [WORK, BOARD].into_iter().for_each(|key| cx.effects().wake(key));
        }
        match tell {
            Tell::FilesLeased { task_id, attempt } => {
                if let Some((entry, Reservation { fence, holder, run, ttl_ms, ticket })) =
                    self.reserved(&task_id, attempt)
                {
                    cx.record_for(holder.clone(), Event::TaskClaimed { task_id, fence, holder, run, ttl_ms });
                    cx.answer(&ticket, claimed(entry, fence));
                }
            }
            Tell::FilesHeld { task_id, attempt, resource, holder } => {
                if let Some((_, reservation)) = self.reserved(&task_id, attempt) {
                    cx.record_for(
                        reservation.holder,
                        Event::TaskUnreserved { task_id, holder: Some(holder), resource: Some(resource) },
                    );
                    cx.retry(&reservation.ticket);
                }
            }
            Tell::FilesFreed { task_id } if self.live.get(&task_id).is_some_and(|entry| entry.obstacle.is_some()) => {
                cx.record(Event::TaskFilesFreed { task_id });
            }
            _ => {}
        }
    }

    pub(crate) fn reservation_ran_out(&self, id: &TaskId, cx: Cx) {
        if let Some(entry) = self.live.get(id).filter(|entry| entry.reservation.is_some()) {
            cx.memory.lease_is_silent = true;
            unreserve(entry, cx);
        }
    }
}

fn stand_back(entry: &Entry, Taken { resource, holder, held_for }: Taken, cx: Cx) {
    let (task_id, resource, holder) = (entry.task.id.clone(), resource.clone(), holder.clone());
    cx.record(Event::TaskWaitsForFiles { task_id, resource, holder, held_for: held_for.cloned() });
}

/// Gives up the task's reservation, if it has one, and lets the claim look again.
pub(crate) fn unreserve(entry: &Entry, cx: Cx) {
    let Some(reservation) = &entry.reservation else { return };
    let task_id = entry.task.id.clone();
    cx.tell(ServiceName::Lease, Tell::ReleaseFiles { task_id: task_id.clone() });
    cx.record_for(&reservation.holder, Event::TaskUnreserved { task_id, holder: None, resource: None });
    cx.retry(&reservation.ticket);
}

fn claimed(entry: &Entry, fence: Fence) -> Reply<Tasks> {
    let id = entry.task.id.clone();
    Reply::after(move |tasks: &Tasks, _| Ok(Claimed { task: tasks.live[&id].task.clone(), heads: tasks.heads.clone() }))
        .granting(fence)
}
