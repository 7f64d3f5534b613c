//! Gives a task that comes back to the agent that knows it best.

use crewbus_protocol::{Name, delegation::Event, task::Task};
use crewbus_replica::Crew;

use crate::Context;

/// Offers the task only to its author for a while, if the author could take it.
pub(crate) fn keep_for_author(task: &Task, author: &Name, cx: &mut Context) {
    if task.to.is_none() && can_take_work(author, cx.crew) {
        cx.record(Event::TaskKeptForAuthor { task_id: task.id.clone(), holder: Some(author.clone()) });
    }
}

pub(crate) fn can_take_work(name: &Name, crew: &Crew) -> bool {
    crew.current_run(name).is_some() && !crew.is_barred_from_new_work(name)
}
