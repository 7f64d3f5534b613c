//! The alarm for tasks that name a check which the project's settings do not have.

use crewbus_protocol::{
    escalation::{EscalationType, Situation},
    task::Task,
};

use super::{
    Alarm, MAX_TASKS_PER_ALARM, Scan,
    wording::{cancel_option, leave_option},
};
use crate::stack::list_tasks;

impl Scan<'_, '_> {
    pub(super) fn find_missing_checks(&mut self) {
        let tasks = self.tasks;
        for ids in tasks.index.by_check.values() {
            let affected: Vec<&Task> = ids.iter().take(MAX_TASKS_PER_ALARM).map(|id| &tasks.live[id].task).collect();
            let Some(first) = affected.first().filter(|task| tasks.names_missing_check(task)) else { continue };
            let name = first.check.as_deref().unwrap_or_default();

            let repository = first.repository.as_ref().map_or("", |repository| repository.as_str());
            let base = first.base.as_ref().map_or("", |base| base.as_str());
            let topic = format!("missing check {repository} {base} {name}");
            if self.note_problem(&topic) {
                self.raise(topic, missing_check_alarm(name, &affected));
            }
        }
    }
}

fn missing_check_alarm(name: &str, affected: &[&Task]) -> Alarm {
    let ids: Vec<_> = affected.iter().map(|task| task.id.clone()).collect();
    let situation = Situation {
        summary: format!("There is no check named {name} under [checks] in the committed .crewbus/config.toml."),
        impact: format!("No judge can verify {}.", list_tasks(affected)),
        ..Situation::default()
    };
    Alarm {
        kind: EscalationType::ScopeChange,
        situation,
        options: vec![cancel_option(&ids), leave_option()],
        recommendation: format!("commit that check, or name another with `crewbus task edit {} --check NAME`", ids[0]),
        affects: ids,
    }
}
