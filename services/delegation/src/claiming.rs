//! Choosing a task, and leasing its files before the claim is answered.

use crewbus_protocol::{
    Code, Fence, Name, Refusal, RunId, ServiceName, TaskId,
    definition::Permission,
    delegation::{Claim, Claimed, DEFAULT_CLAIM_TTL_MS, Event},
    pluralize,
    service_message::ServiceMessage,
    task::{Task, TaskState},
};
use crewbus_replica::{Outcome, Reply};

use crate::{
    BOARD, Cx, Decided, Tasks, WORK,
    attempts::give_up,
    delegating::record_delegation,
    lanes::Lane,
    rights::require_reach,
    tasks::{Entry, Reservation, Taken},
};

fn lease_is_down() -> Refusal {
    Code::Unavailable
        .because("the lease service is not answering, so no task that names files can start; see `crewbus doctor`")
}

/// Also records a delegation, if the task's needs are what chose its holder.
fn grant(task: &Task, Reservation { fence, holder, run, ttl_ms, .. }: Reservation, cx: Cx) {
    if task.to.is_none() && !task.needs.is_empty() {
        record_delegation(task, &task.delegator, &holder, ttl_ms, cx);
    }
    let (task_id, terms) = (task.id.clone(), cx.crew.role_limits(&holder));
    cx.record_for(holder.clone(), Event::TaskClaimed { task_id, fence, holder, run, ttl_ms, role_limits: terms });
}

impl Tasks {
    pub(crate) fn claim(&self, claim: &Claim, cx: Cx) -> Decided {
        let run = match cx.require_may_start() {
            Err(refusal) if matches!(refusal.code, Code::AgentPaused | Code::BudgetExceeded) => {
                return cx.wait_or_reply(WORK, || Reply::refusal(refusal));
            }
            run => run?,
        };
        // The registry's word of the pause is on its way.
        if self.is_benched(cx.caller_name()) {
            let refusal = Code::AgentPaused.because(format!("{} is paused, since it keeps failing", cx.caller_name()));
            return cx.wait_or_reply(WORK, || Reply::refusal(refusal));
        }
        if let Err(refusal) = self.require_available(cx.caller_name(), cx.crew) {
            return cx.wait_or_reply(WORK, || Reply::refusal(refusal));
        }
        let (found, key) = match &claim.id {
            Some(id) => (self.named(self.unfinished(id, &cx.archive, Code::TaskFinished)?, cx), BOARD),
            None => (self.most_urgent(claim, cx), WORK),
        };
        match found {
            Ok(entry) => self.start(entry, claim, run, cx),
            Err(refusal) if refusal.code == Code::Forbidden => Err(refusal),
            Err(refusal) => cx.wait_or_reply(key, || Reply::refusal(refusal)),
        }
    }

    fn named<'a>(&'a self, entry: &'a Entry, cx: Cx) -> Result<&'a Entry, Refusal> {
        let task = &entry.task;
        let id = &task.id;
        if let Some((holder, _)) = entry.grant() {
            let message = format!("{id} is claimed by {holder}; claim without an id to get other work");
            return Err(Code::TaskClaimed.because(message).with_detail("holder", holder));
        }
        if let Some(to) = task.to.as_ref().filter(|to| *to != cx.caller_name()) {
            return Err(
                Code::Forbidden.because(format!("{id} was delegated to {to}; claim without an id to get other work"))
            );
        }
        if !cx.crew.has_capabilities(cx.caller_name(), &task.needs) {
            return Err(
                Code::Forbidden.because(format!("{id} needs {}; claim without an id to get other work", entry.needs()))
            );
        }
        require_reach(cx.caller_name(), task.scope.as_ref(), cx.crew)?;
        if !task.files.is_empty() {
            cx.require_permission(Permission::CommitToRepo, "take a task that names files")?;
        }
        if let Some(reason) = &task.over_budget {
            return Err(
                Code::BudgetExceeded.because(format!("{id} is stopped, since {reason}; the Chief has been asked"))
            );
        }
        if entry.has_used_up(cx.caller_name(), cx.crew.role_limits(cx.caller_name())) {
            return Err(Code::Forbidden.because(format!("you have taken {id} up as often as your role allows")));
        }
        if task.state != TaskState::Ready {
            return Err(
                Code::TaskBlocked.because(format!("{id} is {}; `crewbus why {id}` says what it needs", task.state))
            );
        }
        // A remembered obstacle may be a moment out of date, so a caller who will not wait gets to ask lease itself.
        let has_asked = entry.obstacle.as_ref().is_some_and(|obstacle| obstacle.ticket == cx.request_key);
        let is_certain = |taken: &Taken| taken.held_for.is_some() || cx.can_wait || has_asked;
        if let Some(Taken { resource, holder, .. }) = self.taken(&task.files).next().filter(is_certain) {
            let message = format!("{id} needs {resource}, which is leased to {holder}; wait or pick other work");
            return Err(Code::LeaseHeld
                .because(message)
                .with_detail("holder", holder)
                .with_detail("resource", resource));
        }
        if cx.memory.lease_is_silent && !task.files.is_empty() { Err(lease_is_down()) } else { Ok(entry) }
    }

    fn most_urgent(
        &self,
        Claim { repository, no_files, only_delegated, .. }: &Claim,
        cx: Cx,
    ) -> Result<&Entry, Refusal> {
        let (me, crew) = (cx.caller_name().clone(), cx.crew);
        let lanes_of = |to: Option<Name>| {
            self.index
                .lanes
                .range(Lane { to: to.clone(), ..Lane::default() }..)
                .take_while(move |(lane, _)| lane.to == to)
        };
        let lanes = lanes_of(None).chain(lanes_of(Some(me.clone())));
        let lanes = lanes.filter(|(lane, _)| {
            let is_delegated = lane.to.is_some() || !lane.needs.is_empty() && !lane.names_files;
            let is_wanted = !(*no_files && lane.names_files) && (is_delegated || !only_delegated);
            is_wanted && lane.is_in(repository.as_ref()) && lane.suits(&me, crew)
        });
        let (mut held_up, mut used_up, lease_is_silent) = (false, Vec::new(), cx.memory.lease_is_silent);
        let mut retries = Vec::new();
        let firsts = lanes.filter_map(|(_, queue)| {
            self.startable(queue, |entry, taken| stand_back(entry, taken, cx)).find(|entry| {
                let (needs_lease, is_over) =
                    (lease_is_silent && !entry.task.files.is_empty(), entry.has_used_up(&me, crew.role_limits(&me)));
                held_up |= needs_lease;
                used_up.extend(is_over.then_some(&entry.task));
                let (is_possible, is_retry) = (!needs_lease && !is_over, self.has_just_failed(&me, &entry.task.id));
                retries.extend((is_possible && is_retry).then_some(*entry));
                is_possible && !is_retry
            })
        });
        let first =
            firsts.min_by_key(|entry| (!entry.task.is_base_repair(), entry.kept_for.is_none(), entry.urgency()));
        let first = first.or_else(|| retries.into_iter().min_by_key(|entry| entry.urgency()));
        used_up.into_iter().for_each(|task| give_up(task, &me, "its holder's role allows no more iterations", cx));
        match first {
            Some(entry) => Ok(entry),
            None if held_up => Err(lease_is_down()),
            None => {
                let open = TaskState::ALL
                    .iter()
                    .filter(|state| state.is_open())
                    .map(|state| self.index.counts.count(state))
                    .sum();
                let (me, open) = (cx.caller_name(), pluralize(open, "unfinished task"));
                Err(Code::NothingReady
                    .because(format!("{me} can start none of the {open}; use --wait, or see `crewbus status`")))
            }
        }
    }

    fn start(&self, entry: &Entry, claim: &Claim, run: Option<RunId>, cx: Cx) -> Decided {
        let (task_id, files) = (entry.task.id.clone(), entry.task.files.clone());
        let (fence, holder, ttl_ms) =
            (self.last_fence.next(), cx.caller_name().clone(), claim.ttl_ms.unwrap_or(DEFAULT_CLAIM_TTL_MS));
        if files.is_empty() {
            grant(&entry.task, Reservation { fence, holder, run, ttl_ms, ticket: String::new() }, cx);
            return claimed(entry, fence).into();
        }
        cx.send_message(
            ServiceName::Lease,
            ServiceMessage::LeaseFiles { task_id: task_id.clone(), attempt: fence, holder: holder.clone(), files },
        );
        cx.record(Event::TaskReserved { task_id, fence, holder, run, ttl_ms, request_key: cx.request_key.to_owned() });
        Ok(Outcome::Pending)
    }

    fn reserved(&self, id: &TaskId, attempt: Fence) -> Option<(&Entry, Reservation)> {
        let entry = self.live.get(id)?;
        Some((entry, entry.reservation.clone().filter(|reservation| reservation.fence == attempt)?))
    }

    /// An answer about a reservation that was given up needs nothing: the release is already on its way.
    pub(crate) fn hear_from_lease(&self, tell: ServiceMessage, cx: Cx) {
        if std::mem::take(&mut cx.memory.lease_is_silent) {
            [WORK, BOARD].into_iter().for_each(|key| cx.effects().wake_waiters(key));
        }
        match tell {
            ServiceMessage::FilesLeased { task_id, attempt } => {
                if let Some((entry, reservation)) = self.reserved(&task_id, attempt) {
                    cx.answer_pending(&reservation.ticket, claimed(entry, attempt));
                    grant(&entry.task, reservation, cx);
                }
            }
            ServiceMessage::FilesUnavailable { task_id, attempt, resource, holder } => {
                if let Some((_, reservation)) = self.reserved(&task_id, attempt) {
                    cx.record_for(
                        reservation.holder,
                        Event::TaskUnreserved { task_id, holder: Some(holder), resource: Some(resource) },
                    );
                    cx.retry_pending(&reservation.ticket);
                }
            }
            ServiceMessage::FilesFreed { task_id }
                if self.live.get(&task_id).is_some_and(|entry| entry.obstacle.is_some()) =>
            {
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
    cx.send_message(ServiceName::Lease, ServiceMessage::ReleaseFiles { task_id: task_id.clone() });
    cx.record_for(&reservation.holder, Event::TaskUnreserved { task_id, holder: None, resource: None });
    cx.retry_pending(&reservation.ticket);
}

fn claimed(entry: &Entry, fence: Fence) -> Reply<Tasks> {
    let id = entry.task.id.clone();
    Reply::from_state(move |tasks: &Tasks, _| {
        Ok(Claimed { task: tasks.live[&id].task.clone(), heads: tasks.heads.clone() })
    })
    .with_grant(fence)
}
