//! Submissions that change a protected path, and so wait for the Chief.

use chrono::TimeDelta;
use crewbus_protocol::{
    escalation::{Action, Choice, EscalationType, Situation},
    task::{Submission, TaskState},
    truncate_to_json_bytes,
};

use super::{Alarm, Review, named};

impl Review<'_, '_, '_> {
    pub(super) fn protected(&mut self) {
        let tasks = self.tasks;
        for entry in tasks.in_state(TaskState::Verifying) {
            let task = &entry.task;
            let (Some(Submission { needs_review: Some(why), for_chief: true, .. }), Some(fence)) =
                (&task.submission, task.fence)
            else {
                continue;
            };
            let topic = format!("protected {fence}");
            if !self.is_new(&topic, TimeDelta::zero()) {
                continue;
            }
            let summary = format!("{} waits for you, because {}.", named(task), truncate_to_json_bytes(why, 1_000));
            let situation = Situation { summary, impact: tasks.holds_up(&[entry]), ..Situation::default() };
            let verdict = |passed| [Action::Verify { task_id: task.id.clone(), fence, passed }];
            let options = vec![
                Choice::new("accept", "Allow the change", "It is then checked as changed").with_actions(verdict(true)),
                Choice::new("reject", "Send it back; a note says why", "It uses an attempt")
                    .with_actions(verdict(false)),
            ];
            let (kind, affects) = (EscalationType::ScopeChange, vec![task.id.clone()]);
            let recommendation = format!("read it with `crewbus task diff {}`", task.id);
            self.raise(topic, Alarm { kind, situation, options, recommendation, affects });
        }
    }
}
