//! The keys of what the service keeps in the archive index. Checkpoints store them, so their text must not change.

use crewbus_protocol::{Name, TaskId, a2a::InboundTask};

/// How many digits begin the part of a list entry's key that follows [`list_prefix`].
pub const LIST_TIME_DIGITS: usize = 19;

/// The key of an inbound task that has ended.
pub fn task(id: &TaskId) -> String {
    format!("hire {id}")
}

/// The key of the id of the task that a caller's message began or answered.
pub fn message(caller: &Name, message_id: &str) -> String {
    format!("message {caller}\t{message_id}")
}

/// How the keys of all of a caller's list entries begin.
pub fn list_prefix(caller: &Name) -> String {
    format!("of {caller}\t")
}

/// The key of a task's entry in its caller's list. The task that changed last sorts first.
pub fn list_entry(task: &InboundTask) -> String {
    let reversed_time = i64::MAX - task.latest().at.timestamp_micros();
    format!("{}{reversed_time:0LIST_TIME_DIGITS$}-{}", list_prefix(&task.caller), task.id)
}
