//! Which agents can take which ready tasks.

use crewbus_protocol::{
    Branch, Code, Name, Refusal, Repository, Role,
    capability::{ANSWER_CAPABILITY, WORK_CAPABILITY},
    delegation::PreferredWorkers,
};
use crewbus_replica::Crew;

use crate::state::{QueueKey, Tasks};

/// Whether two repositories are the same. `None` stands for any repository, and so matches every one.
pub(crate) fn repositories_match(first: Option<&Repository>, second: Option<&Repository>) -> bool {
    match (first, second) {
        (Some(first), Some(second)) => first == second,
        _ => true,
    }
}

/// Whether the agent's latest run has registered with this capability.
fn runs_with(name: &Name, capability: &str, crew: &Crew) -> bool {
    let registered = crew.availability(name).map(|availability| &availability.capabilities);
    registered.into_iter().flatten().any(|other| other.as_str() == capability)
}

/// Whether the agent is a worker that would submit its changes as a commit, and whose definition forbids that.
pub(crate) fn is_worker_that_may_not_commit(name: &Name, crew: &Crew) -> bool {
    !crew.rights(name).permissions.can_commit_to_repo
        && runs_with(name, WORK_CAPABILITY, crew)
        && !runs_with(name, ANSWER_CAPABILITY, crew)
}

impl QueueKey {
    /// Whether the agent's capabilities and definition let it take the tasks of this queue.
    pub(super) fn suits(&self, name: &Name, crew: &Crew) -> bool {
        let rights = crew.rights(name);
        crew.has_capabilities(name, &self.needs)
            && rights.can_work_in(self.scope.as_ref())
            && (!self.names_files || rights.permissions.can_commit_to_repo)
            && (self.accepts_report || !is_worker_that_may_not_commit(name, crew))
    }

    /// The first of the preferred workers that will take the tasks of this queue, now or when it is free.
    pub(crate) fn left_to<'a>(&self, preferred: &'a PreferredWorkers, crew: &Crew) -> Option<&'a Name> {
        let will_take = |name: &Name| {
            // A spent budget must not pass new tasks on to a dearer worker. They wait while the Chief is asked about it.
            let waits_for_budget = !self.has_been_rejected && crew.exceeded_budget(name).is_some();
            if crew.is_barred_from_new_work(name) && !waits_for_budget {
                return false;
            }
            if !crew.is_running(name) {
                return preferred.may_be_starting;
            }
            runs_with(name, WORK_CAPABILITY, crew)
                && crew.availability(name).is_some_and(|availability| availability.unavailable.is_none())
                && !(self.names_files && runs_with(name, ANSWER_CAPABILITY, crew))
                && self.suits(name, crew)
        };
        let workers = if self.has_been_rejected { &preferred.rejected_tasks } else { &preferred.new_tasks };
        workers.iter().find(|name| self.to.is_none() && will_take(name))
    }

    /// Whether a worker in `repository` may take the tasks of this queue.
    pub(crate) fn is_in(&self, repository: Option<&Repository>) -> bool {
        repositories_match(self.repository.as_ref(), repository)
    }
}

impl Tasks {
    /// Whether work with this repository and base counts as being for `wanted`. `None` stands for any branch.
    pub(crate) fn is_for_branch(
        &self,
        repository: Option<&Repository>,
        base: Option<&Branch>,
        wanted: Option<&Branch>,
    ) -> bool {
        let base = repository.and_then(|repository| self.base_or_primary(repository, base));
        wanted.is_none() || base.is_none() || base == wanted
    }

    /// Whether a worker for the branch `wanted` may start the tasks of this queue. Nobody may while their branch is
    /// gone.
    pub(crate) fn is_open_to(&self, key: &QueueKey, wanted: Option<&Branch>) -> bool {
        let repository = key.repository.as_ref();
        self.is_for_branch(repository, key.base.as_ref(), wanted)
            && !self.is_base_missing(repository, key.base.as_ref())
    }

    /// Refuses an agent that has said that it is unavailable, or that has as many tasks as it said it could take.
    pub(crate) fn require_available(&self, name: &Name, crew: &Crew) -> Result<(), Refusal> {
        let Some(availability) = crew.availability(name) else { return Ok(()) };
        let is_at_capacity =
            availability.capacity.is_some_and(|capacity| self.being_worked_on_by(name).count() as u64 >= capacity);
        let state = match &availability.unavailable {
            Some(state) => state.as_str(),
            None if is_at_capacity => "at-capacity",
            None => return Ok(()),
        };

        let message = format!("{name} is {state}, and gets no work until that ends");
        Err(Code::NothingReady.because(message).with_detail("state", state))
    }

    /// Whether some agent could take the tasks of this queue without the Chief's help. A worker that is merely not
    /// running counts.
    pub(crate) fn has_eligible_agent(&self, key: &QueueKey, crew: &Crew) -> bool {
        let is_eligible = |name: &Name| !crew.is_barred_from_new_work(name) && key.suits(name, crew);
        if let Some(to) = &key.to {
            return is_eligible(to);
        }

        let suits_any_worker = key.needs.is_empty() && key.scope.is_none();
        if suits_any_worker {
            return !self.are_all_circuits_open(crew) && !crew.is_crew_over_budget();
        }

        let is_worker = |name: &Name| crew.has_role(name, Role::Agent) || crew.is_running(name);
        crew.agent_names().any(|name| is_worker(name) && is_eligible(name))
    }
}
