//! The alarm for two pressing tasks that need the same file.
//!
//! A task is *pressing* if other tasks wait for it, and it either has a high priority or leads to a due date. When one
//! such task waits for a file that another has, no order of work serves both, so the Chief chooses.

use chrono::TimeDelta;
use crewbus_protocol::{
    Priority, Resource,
    escalation::{Action, Choice, EscalationType, Situation},
    pluralize,
    task::{Task, TaskState},
};

use super::{Alarm, Scan, wording::id_and_title};
use crate::state::{Entry, LeadTimes, Tasks};

/// How long the contention must last before it is raised. The usual order of claims settles a shorter one.
const CONTENTION_DELAY: TimeDelta = TimeDelta::seconds(10);
/// How many of the tasks that overlap a claimed task are looked at.
const MAX_OVERLAPS_CHECKED: usize = 100;

struct Contention<'a> {
    running: &'a Entry,
    waiting: &'a Entry,
    resource: &'a Resource,
}

impl Scan<'_, '_> {
    /// It raises one pair of tasks at a time.
    pub(super) fn find_file_contention(&mut self, lead_times: &LeadTimes) {
        let tasks = self.tasks;
        let Some(contention) = first_contention(tasks, lead_times) else { return };
        let topic = format!("rivals {} {}", contention.running.task.id, contention.waiting.task.id);
        if self.note_lasting_problem(&topic, CONTENTION_DELAY) {
            self.raise(topic, contention_alarm(tasks, contention));
        }
    }
}

fn first_contention<'a>(tasks: &'a Tasks, lead_times: &LeadTimes) -> Option<Contention<'a>> {
    let is_pressing = |task: &Task| {
        tasks.index.has_dependents(&task.id) && (task.priority >= Priority::High || lead_times.contains_key(&task.id))
    };

    for running in tasks.in_state(TaskState::Claimed) {
        if !is_pressing(&running.task) {
            continue;
        }
        for (id, resource) in tasks.index.named_files.overlapping(&running.task.files).take(MAX_OVERLAPS_CHECKED) {
            let waiting = &tasks.live[id];
            let task = &waiting.task;
            if task.state == TaskState::Ready && task.priority >= running.task.priority && is_pressing(task) {
                return Some(Contention { running, waiting, resource });
            }
        }
    }
    None
}

fn contention_alarm(tasks: &Tasks, contention: Contention) -> Alarm {
    let Contention { running, waiting, resource } = contention;
    let running_id = &running.task.id;
    let waiting_id = &waiting.task.id;

    let summary = format!(
        "{} and {} are both on a critical path, and both need {resource}.",
        id_and_title(&running.task),
        id_and_title(&waiting.task)
    );
    let behind_running = pluralize(tasks.count_with_dependents([running_id]) - 1, "task");
    let behind_waiting = tasks.count_with_dependents([waiting_id]) - 1;
    let impact =
        format!("{running_id} has it now, and holds up {behind_running}; {waiting_id} holds up {behind_waiting}.");

    let keep = Choice::new("keep", format!("Let {running_id} finish first"), "This is what happens until you answer");
    let description = format!("Stop {running_id}, and do {waiting_id} first");
    let switch = Choice::new("switch", description, "Its work so far is kept").with_actions([
        Action::Postpone { task_id: running_id.clone(), after: waiting_id.clone() },
        Action::Prioritize { task_id: waiting_id.clone(), priority: Priority::Critical },
    ]);
    let recommendation = if waiting.critical_path > running.critical_path {
        "switch, since its chain is the longer"
    } else {
        "keep, since it is under way"
    };

    Alarm {
        kind: EscalationType::PrioritizationDecision,
        situation: Situation { summary, impact, ..Situation::default() },
        options: vec![keep, switch],
        recommendation: recommendation.to_owned(),
        affects: vec![running_id.clone(), waiting_id.clone()],
    }
}
