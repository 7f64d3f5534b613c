//! The phrases and options that several alarms share.

use crewbus_protocol::{
    Fence, TaskId,
    escalation::{Action, Choice},
    pluralize, shorten,
    task::Task,
};

use crate::state::{Entry, Tasks};

const MAX_TITLE_CHARS: usize = 80;
/// How much of a reason or a summary an alarm quotes.
pub(super) const MAX_QUOTE_BYTES: usize = 1_000;

pub(super) fn id_and_title(task: &Task) -> String {
    format!("{} ({})", task.id, shorten(&task.title, MAX_TITLE_CHARS))
}

/// Says how many other tasks wait for these.
pub(super) fn describe_impact(tasks: &Tasks, entries: &[&Entry]) -> String {
    let ids = entries.iter().map(|entry| &entry.task.id);
    let waiting_count = tasks.count_with_dependents(ids) - entries.len();
    if waiting_count == 0 {
        return "Nothing else waits for it.".to_owned();
    }
    format!("It holds up {}.", pluralize(waiting_count, "other task"))
}

pub(super) fn cancel_option<'a>(ids: impl IntoIterator<Item = &'a TaskId>) -> Choice {
    let actions = ids.into_iter().map(|id| Action::Cancel { task_id: id.clone() });
    Choice::new("cancel", "Do without it", "What waits for it goes too").with_actions(actions)
}

pub(super) fn leave_option() -> Choice {
    Choice::new("leave", "Leave it as it is", "`crewbus status` goes on listing it")
}

/// The options to accept a submission, in the given words, and to reject it.
pub(super) fn verdict_options(id: &TaskId, fence: Fence, accept: &str, accept_tradeoff: &str) -> Vec<Choice> {
    let pass = Action::Verify { task_id: id.clone(), fence, passed: true };
    let reject = Action::Verify { task_id: id.clone(), fence, passed: false };
    vec![
        Choice::new("accept", accept, accept_tradeoff).with_actions([pass]),
        Choice::new("reject", "Send it back; a note says why", "It uses an attempt").with_actions([reject]),
    ]
}
