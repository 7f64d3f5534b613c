//! The alarm for a submission that changes a protected path, which only the Chief may pass.

use crewbus_protocol::{
    Fence,
    escalation::{EscalationType, Situation},
    task::{Submission, TaskState},
    truncate_to_json_bytes,
};

use super::{
    Alarm, Scan,
    wording::{MAX_QUOTE_BYTES, describe_impact, id_and_title, verdict_options},
};
use crate::state::{Entry, Tasks};

impl Scan<'_, '_> {
    pub(super) fn find_protected_path_changes(&mut self) {
        let tasks = self.tasks;
        for entry in tasks.in_state(TaskState::Verifying) {
            let Some(Submission { needs_review: Some(reason), for_chief: true, .. }) = &entry.task.submission else {
                continue;
            };
            let Some(fence) = entry.task.fence else { continue };

            let topic = format!("protected {fence}");
            if self.note_problem(&topic) {
                self.raise(topic, protected_path_alarm(tasks, entry, fence, reason));
            }
        }
    }
}

fn protected_path_alarm(tasks: &Tasks, entry: &Entry, fence: Fence, reason: &str) -> Alarm {
    let task = &entry.task;
    let reason = truncate_to_json_bytes(reason, MAX_QUOTE_BYTES);
    let situation = Situation {
        summary: format!("{} waits for you, because {reason}.", id_and_title(task)),
        impact: describe_impact(tasks, &[entry]),
        ..Situation::default()
    };
    Alarm {
        kind: EscalationType::ScopeChange,
        situation,
        options: verdict_options(&task.id, fence, "Allow the change", "It is then checked as changed"),
        recommendation: format!("read it with `crewbus task diff {}`", task.id),
        affects: vec![task.id.clone()],
    }
}
