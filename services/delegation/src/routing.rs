//! Who can take which ready tasks.

use crewbus_protocol::{Code, Fence, Name, Refusal, Repository, Role, task::TaskState};
use crewbus_replica::Crew;

use crate::{Tasks, lanes::Lane, views::needs_review};

impl Lane {
    /// Whether the agent's capabilities and definition let it take these tasks.
    pub(crate) fn suits(&self, name: &Name, crew: &Crew) -> bool {
        let rights = crew.rights(name);
        crew.has_capabilities(name, &self.needs)
            && rights.can_work_in(self.scope.as_ref())
            && (!self.names_files || rights.permissions.can_commit_to_repo)
    }

    /// Whether a worker in `repository` (or, with `None`, anywhere) may take its tasks.
    pub(crate) fn is_in(&self, repository: Option<&Repository>) -> bool {
        is_in(self.repository.as_ref(), repository)
    }
}

pub(crate) fn is_in(own: Option<&Repository>, wanted: Option<&Repository>) -> bool {
    own.zip(wanted).is_none_or(|(own, wanted)| own == wanted)
}

impl Tasks {
    /// Refuses an agent that has said that it can take no more work just now.
    pub(crate) fn require_available(&self, name: &Name, crew: &Crew) -> Result<(), Refusal> {
        let Some(offer) = crew.availability(name) else { return Ok(()) };
        let held = self.index.by_holder.range((name.clone(), Fence(0))..=(name.clone(), Fence(u64::MAX)));
        let active = held.filter_map(|(_, fence)| self.attempt(*fence)).filter(|entry| entry.task.submission.is_none());
        let is_full = offer.capacity.is_some_and(|capacity| active.count() as u64 >= capacity);
        match offer.unavailable.as_deref().or(is_full.then_some("at-capacity")) {
            Some(state) => Err(Code::NothingReady
                .because(format!("{name} is {state}, and gets no work until that ends"))
                .with_detail("state", state)),
            None => Ok(()),
        }
    }

    /// Whether the lane's tasks could be taken without the Chief's doing. A worker that is merely not running counts.
    pub(crate) fn has_taker(&self, lane @ Lane { to, needs, scope, .. }: &Lane, crew: &Crew) -> bool {
        let is_able = |name: &Name| !crew.is_barred_from_new_work(name) && lane.suits(name, crew);
        match to {
            Some(to) => is_able(to),
            None if needs.is_empty() && scope.is_none() => {
                !self.all_workers_are_benched(crew) && !crew.is_crew_over_budget()
            }
            None => crew
                .agent_names()
                .any(|name| (crew.has_role(name, Role::Agent) || crew.is_running(name)) && is_able(name)),
        }
    }

    /// Whether nothing is under way, and nothing could start or be judged.
    pub(crate) fn is_at_a_standstill(&self, crew: &Crew) -> bool {
        let mut lanes = self.index.lanes.iter().filter(|(lane, _)| self.has_taker(lane, crew));
        self.index.counts.count(&TaskState::Claimed) == 0
            && self.index.reserved.is_empty()
            && self.index.obstructed.is_empty()
            && self
                .in_state(TaskState::Verifying)
                .all(|entry| needs_review(entry).is_some() || self.held_for(entry, None).is_some())
            && !lanes.any(|(_, queue)| self.startable(queue, |_, _| {}).next().is_some())
    }
}
