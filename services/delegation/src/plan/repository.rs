//! A new task must not be left to whichever repository's crew has a free worker first.

use crewbus_protocol::{Refusal, task::Task};
use crewbus_replica::Crew;

use crate::state::Tasks;

impl Tasks {
    /// Where several repositories could take a new task, gives it the repository and the branch of its parent. Without
    /// those, it is refused.
    pub(super) fn settle_repository(&self, task: &mut Task, crew: &Crew) -> Result<(), Refusal> {
        if task.repository.is_some() || task.to.is_some() {
            return Ok(());
        }
        let repository_count = self.stacks.values().filter(|stacks| !stacks.by_base.is_empty()).count();
        if repository_count <= 1 || suits_at_most_one_agent(task, crew) {
            return Ok(());
        }

        let parent = task.parents.first().and_then(|id| self.live.get(id));
        let Some(target) = parent.and_then(|parent| parent.task.target()) else {
            let problem = format!(
                "this bus serves {repository_count} repositories, and the task names none; add it from inside the one \
                 that it is for, or name its agent"
            );
            return Err(Refusal::invalid("repository", problem));
        };
        task.repository = Some(target.repository);
        task.repository_name = target.repository_name;
        task.base = target.base;
        Ok(())
    }
}

/// Asking for capabilities that only one agent has is as good as naming that agent.
fn suits_at_most_one_agent(task: &Task, crew: &Crew) -> bool {
    let mut capable = crew.agent_names().filter(|name| crew.has_capabilities(name, &task.needs));
    !task.needs.is_empty() && capable.nth(1).is_none()
}
