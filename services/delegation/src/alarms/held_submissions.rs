//! The alarm for a submission that only the Chief may pass, such as one that changes tests or a protected path.

use crewbus_protocol::{
    Fence,
    escalation::{EscalationType, Situation},
    task::{Submission, TaskState},
    text_tail, truncate_to_json_bytes,
};

use super::{
    Alarm, Scan,
    wording::{MAX_QUOTE_BYTES, describe_impact, id_and_title, verdict_options},
};
use crate::state::{Entry, Tasks};

/// How much the alarm quotes of what the judge shows below its reason, such as a test before and after.
const MAX_DETAILS_BYTES: usize = 8_000;

impl Scan<'_, '_> {
    pub(super) fn find_submissions_for_chief(&mut self) {
        let tasks = self.tasks;
        for entry in tasks.in_state(TaskState::Verifying) {
            let Some(submission) = &entry.task.submission else { continue };
            let Submission { needs_review: Some(reason), for_chief: true, held_for, .. } = submission else { continue };
            let Some(fence) = entry.task.fence else { continue };

            // A submission that the Chief has allowed one thing may be held again for another.
            let mut topic = format!("protected {fence}");
            topic.extend(held_for.iter().map(|concern| format!(" {concern}")));
            if self.note_problem(&topic) {
                self.raise(topic, held_submission_alarm(tasks, entry, fence, reason));
            }
        }
    }
}

fn held_submission_alarm(tasks: &Tasks, entry: &Entry, fence: Fence, reason: &str) -> Alarm {
    let task = &entry.task;
    let (headline, details) = reason.split_once('\n').unwrap_or((reason, ""));
    let mut paragraphs = Vec::new();
    if let Some(words) = &task.summary {
        paragraphs.push(format!("Its author says: {}", text_tail(words, MAX_QUOTE_BYTES)));
    }
    if !details.is_empty() {
        paragraphs.push(truncate_to_json_bytes(details.trim(), MAX_DETAILS_BYTES));
    }

    let headline = truncate_to_json_bytes(headline, MAX_QUOTE_BYTES);
    let situation = Situation {
        summary: format!("{} waits for you, because {headline}.", id_and_title(task)),
        impact: describe_impact(tasks, &[entry]),
        root_cause: (!paragraphs.is_empty()).then(|| paragraphs.join("\n\n")),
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
