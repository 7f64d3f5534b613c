//! A submission that others' work has overtaken goes back to its author, who knows it best.

use std::time::Duration;

use crewbus_protocol::{
    Name, TaskId,
    delegation::{Event, ReturnToAuthor},
    task::AttemptOutcome,
};
use crewbus_replica::Crew;

use crate::{
    Cx, Decided, Tasks,
    attempts::{Ending, end_attempt},
    growing::add_files,
    views::task_reply,
};

/// After this, an author that is still busy no longer keeps the others from it.
pub(crate) const KEPT: Duration = Duration::from_secs(600);

fn is_present(name: &Name, crew: &Crew) -> bool {
    crew.current_run(name).is_some() && !crew.is_barred_from_new_work(name)
}

impl Tasks {
    pub(crate) fn send_back(&self, ReturnToAuthor { id, fence, reason, files }: &ReturnToAuthor, cx: Cx) -> Decided {
        let (entry, submission) = self.submission(id, *fence, &cx)?;
        let task = &entry.task;
        // The same commit again has had its warning, and would otherwise go round for ever.
        let is_repeat = add_files(task, files.iter(), cx).is_empty()
            && task
                .history
                .last()
                .is_some_and(|last| last.outcome == AttemptOutcome::Returned && last.commit == submission.commit);
        let outcome = if is_repeat { AttemptOutcome::Rejected } else { AttemptOutcome::Returned };
        end_attempt(entry, Ending { verified_by: Some(cx.caller_name().clone()), ..Ending::new(outcome, reason) }, cx);
        if !is_repeat && task.to.is_none() && task.holder.as_ref().is_some_and(|author| is_present(author, cx.crew)) {
            cx.record(Event::TaskKeptForAuthor { task_id: id.clone(), holder: task.holder.clone() });
        }
        task_reply(id)
    }

    pub(crate) fn stop_keeping(&self, id: &TaskId, cx: Cx) {
        if self.index.kept.contains(id) {
            cx.record(Event::TaskKeptForAuthor { task_id: id.clone(), holder: None });
        }
    }

    pub(crate) fn keep_for_the_present(&self, name: &Name, cx: Cx) {
        if !is_present(name, cx.crew) {
            let own = self.index.kept.iter().filter(|id| self.live[*id].kept_for.as_ref() == Some(name));
            own.for_each(|id| self.stop_keeping(id, cx));
        }
    }
}
