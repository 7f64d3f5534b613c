//! The requests that read tasks and change nothing.

mod board;
mod stack;
mod why;

use std::ops::Bound;

use crewbus_protocol::{
    Refusal, TaskId,
    delegation::{self, HasProgressed, HasProgressedReply, Impact, Impacts, List},
    task::{Task, TaskState},
};
use crewbus_replica::{Page, Reply, paginate};

pub(crate) use self::stack::stack_reply;
use crate::{Context, Decided, state::Tasks};

impl Tasks {
    /// A page may have few tasks, or none, and still have a cursor. That is because archived tasks are filtered by
    /// state only after the page has been cut.
    pub(crate) fn list(&self, request: &List, cx: &Context) -> Decided {
        let cursor = request.cursor.as_deref();
        let start = match cursor {
            Some(cursor) => {
                let last_id: TaskId = cursor.parse().map_err(|problem| Refusal::invalid("cursor", problem))?;
                Bound::Excluded(last_id)
            }
            None => Bound::Unbounded,
        };
        let is_wanted = |task: &Task| request.state.is_none_or(|state| state == task.state);
        let unfinished = self
            .live
            .range((start, Bound::Unbounded))
            .filter(|(_, entry)| is_wanted(&entry.task))
            .map(|(id, entry)| (id.to_string(), entry.task.clone()));

        let includes_archive = matches!(request.state, None | Some(TaskState::Done | TaskState::Canceled));
        let Page { items: mut tasks, cursor } =
            if includes_archive { cx.archive.paginate_with(cursor, unfinished)? } else { paginate(unfinished) };
        tasks.retain(is_wanted);
        Reply::success(&delegation::Tasks { tasks, cursor }).into()
    }

    pub(crate) fn impact(&self, request: &Impact) -> Decided {
        let counts = request.groups.iter().map(|ids| self.count_with_dependents(ids)).collect();
        Reply::success(&Impacts { counts }).into()
    }

    pub(crate) fn has_progressed(&self, request: &HasProgressed) -> Decided {
        let mut progress_times = request.agents.iter().filter_map(|agent| self.last_progress_at.get(agent));
        let progressed = progress_times.any(|at| *at >= request.since);
        Reply::success(&HasProgressedReply { progressed }).into()
    }
}
