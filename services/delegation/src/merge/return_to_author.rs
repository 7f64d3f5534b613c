//! Sends a submission back because other work was merged or begun in the meantime, or to have a concern explained. That
//! does not use an attempt. For a while the task is offered only to its author, who knows it best.

use crewbus_protocol::{
    Name, TaskId,
    delegation::{Event, ReturnToAuthor},
    task::AttemptOutcome,
};

use crate::{
    Context, Decided,
    attempt::{Ending, end_attempt, record_added_files},
    common::{
        author::{can_take_work, keep_for_author},
        replies::task_reply,
    },
    state::Tasks,
};

impl Tasks {
    pub(crate) fn return_to_author(&self, request: &ReturnToAuthor, cx: &mut Context) -> Decided {
        let ReturnToAuthor { id, fence, reason, files, concern } = request;
        let (entry, submission) = self.require_submission(id, *fence, cx)?;
        let task = &entry.task;
        let added_files = record_added_files(task, files, cx);
        let new_concern = concern.filter(|concern| !task.sent_back_for.contains(concern));
        if let Some(concern) = new_concern {
            cx.record(Event::TaskConcernRaised { task_id: id.clone(), concern });
        }

        // If the same commit comes back and nothing new is known, it is rejected. Otherwise it could go round for ever.
        let was_just_returned = task
            .history
            .last()
            .is_some_and(|last| last.outcome == AttemptOutcome::Returned && last.commit == submission.commit);
        if was_just_returned && added_files.is_empty() && new_concern.is_none() {
            end_attempt(entry, Ending::new(AttemptOutcome::Rejected, reason).with_verifier(cx.caller_name()), cx);
            return task_reply(id);
        }

        end_attempt(entry, Ending::new(AttemptOutcome::Returned, reason).with_verifier(cx.caller_name()), cx);
        if let Some(author) = &task.holder {
            keep_for_author(task, author, cx);
        }
        task_reply(id)
    }

    /// Offers a returned task to everyone again.
    pub(crate) fn stop_keeping_for_author(&self, id: &TaskId, cx: &mut Context) {
        if self.index.kept_for_author.contains(id) {
            cx.record(Event::TaskKeptForAuthor { task_id: id.clone(), holder: None });
        }
    }

    pub(crate) fn stop_keeping_if_author_left(&self, author: &Name, cx: &mut Context) {
        if can_take_work(author, cx.crew) {
            return;
        }
        for id in &self.index.kept_for_author {
            if self.live[id].kept_for.as_ref() == Some(author) {
                self.stop_keeping_for_author(id, cx);
            }
        }
    }
}
