//! The alarm for the Chief's tasks that wait for a canceled task. An agent is asked about its own by mail, at the moment
//! of the cancellation.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Role, TaskId,
    escalation::{Action, Choice, EscalationType, Situation},
};

use super::{
    Alarm, MAX_TASKS_PER_ALARM, Scan,
    wording::{cancel_option, describe_impact, id_and_title},
};
use crate::state::{Entry, Tasks};

impl Scan<'_, '_> {
    pub(super) fn find_stranded_tasks(&mut self) {
        let tasks = self.tasks;
        let mut by_blocker: BTreeMap<&TaskId, Vec<&Entry>> = BTreeMap::new();
        for id in &tasks.index.stranded {
            let entry = &tasks.live[id];
            if entry.task.state.is_open()
                && self.cx.crew.has_role(&entry.task.delegator, Role::Chief)
                && let Some(blocker) = entry.canceled_blockers.first()
            {
                by_blocker.entry(blocker).or_default().push(entry);
            }
        }

        for (blocker, mut stranded) in by_blocker {
            stranded.truncate(MAX_TASKS_PER_ALARM);
            let topic = format!("stranded {blocker} {}", stranded[0].task.id);
            if self.note_problem(&topic) {
                self.raise(topic, stranded_alarm(tasks, blocker, &stranded));
            }
        }
    }
}

fn stranded_alarm(tasks: &Tasks, blocker: &TaskId, stranded: &[&Entry]) -> Alarm {
    let first = id_and_title(&stranded[0].task);
    let others = if stranded.len() > 1 { format!(" and {} more", stranded.len() - 1) } else { String::new() };
    let situation = Situation {
        summary: format!("{blocker} was canceled or reverted, and {first}{others} waited for it."),
        impact: describe_impact(tasks, stranded),
        ..Situation::default()
    };

    let affects: Vec<TaskId> = stranded.iter().map(|entry| entry.task.id.clone()).collect();
    let proceed = Choice::new("proceed", format!("Go on without {blocker}"), "Its result will be missing")
        .with_actions(affects.iter().map(|id| Action::Retry { task_id: id.clone() }));
    Alarm {
        kind: EscalationType::ScopeChange,
        situation,
        options: vec![proceed, cancel_option(&affects)],
        recommendation: format!("proceed, if the work can do without {blocker}"),
        affects,
    }
}
