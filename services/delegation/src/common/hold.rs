//! Holds a submission for someone's verdict.

use crewbus_protocol::{
    ServiceName, delegation::Event, service_message::ServiceMessage, task::Task, verification::Concern,
};

use super::delegator::ask_delegator_for_verdict;
use crate::Context;

pub(crate) struct Hold {
    /// It can follow the word "because".
    pub reason: String,
    pub for_chief: bool,
    pub concern: Option<Concern>,
}

/// The verdict may take all night, so the task's files are released for other tasks.
pub(crate) fn hold_submission(task: &Task, hold: Hold, cx: &mut Context) {
    let Hold { reason, for_chief, concern } = hold;
    if !for_chief {
        ask_delegator_for_verdict(task, &reason, cx);
    }
    cx.record(Event::TaskReferred { task_id: task.id.clone(), reason, for_chief, concern });

    if !task.files.is_empty() && !task.has_released_files() {
        cx.record(Event::TaskFilesReleased { task_id: task.id.clone() });
        cx.send_message(ServiceName::Lease, ServiceMessage::ReleaseFiles { task_id: task.id.clone() });
    }
}
