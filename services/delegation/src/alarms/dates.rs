//! Work that is moving, but not fast enough: a date that cannot hold, and two pressing tasks that need one file.

use std::collections::BTreeMap;

use chrono::{DurationRound, TimeDelta};
use crewbus_protocol::{
    Priority, TaskId, Timestamp,
    escalation::{Action, Choice, EscalationType, Situation},
    format_duration, pluralize,
    task::TaskState,
};

use super::{Alarm, Review, TASKS_AT_ONCE, named};
use crate::tasks::Entry;

/// The order within a priority settles a short wait by itself.
const RIVALS_AFTER: TimeDelta = TimeDelta::seconds(10);
/// How many tasks of a file are looked at for a rival.
const RIVALS_SEEN: usize = 100;

type Leads<'a> = BTreeMap<&'a TaskId, TimeDelta>;

fn shown(time: Timestamp) -> String {
    time.format("%F %R UTC").to_string()
}

impl Review<'_, '_, '_> {
    pub(super) fn dates_and_rivals(&mut self) {
        let (tasks, now) = (self.tasks, self.cx.now.wall);
        let (leads, mut late) = (tasks.lead_times(now), BTreeMap::<_, Vec<_>>::new());
        for (due, id) in &tasks.index.due {
            match *due - leads[id] {
                last_start if last_start < now => late.entry(*due).or_default().push(&tasks.live[id]),
                last_start => self.again_by(last_start.max(now + TimeDelta::seconds(1))),
            }
        }
        late.into_iter().for_each(|(due, entries)| self.late(due, entries, &leads));
        self.rivals(&leads);
    }

    fn late(&mut self, due: Timestamp, mut entries: Vec<&Entry>, leads: &Leads) {
        let (tasks, now, topic) = (self.tasks, self.cx.now.wall, format!("late {due}"));
        if !self.is_new(&topic, TimeDelta::zero()) {
            return;
        }
        entries.sort_by_key(|entry| -leads[&entry.task.id]);
        let (worst, lead) = (&entries[0].task, leads[&entries[0].task.id]);
        let why = match lead.to_std().ok().filter(|lead| !lead.is_zero()) {
            Some(lead) => format!("needs {} more by the estimates, however many work on it", format_duration(lead)),
            None => "is not done".to_owned(),
        };
        let summary = format!("The date {} can no longer hold: {} {why}.", shown(due), named(worst));
        let situation = Situation {
            summary,
            impact: format!("{} would be late.", pluralize(entries.len(), "task")),
            ..Situation::default()
        };
        let room = now + lead + (lead / 2).max(TimeDelta::days(1));
        let later = room.duration_round_up(TimeDelta::hours(1)).unwrap_or(room);
        let affects: Vec<_> = entries.iter().take(TASKS_AT_ONCE).map(|entry| entry.task.id.clone()).collect();
        let longest = |entry: &&Entry| {
            entry
                .task
                .waits_for
                .iter()
                .filter_map(|id| tasks.live.get(id))
                .max_by_key(|blocker| leads[&blocker.task.id])
        };
        let chain: Vec<_> = std::iter::successors(Some(entries[0]), longest).collect();
        let hurried = chain
            .iter()
            .rev()
            .take(TASKS_AT_ONCE)
            .map(|entry| Action::Prioritize { task_id: entry.task.id.clone(), priority: Priority::Critical });
        let options = vec![
            Choice::new("postpone", format!("Move the date to {}", shown(later)), "Everything gets done, later")
                .with_actions([Action::MoveDate { from: due, to: later }]),
            Choice::new("expedite", "Put its chain ahead of all other work", "It is still late, but by the least")
                .with_actions(hurried),
            Choice::new("drop", "Keep the date, and do without what is late", "What waits for that goes too")
                .with_actions(affects.iter().map(|id| Action::Cancel { task_id: id.clone() })),
        ];
        let recommendation = "postpone, unless the date was promised".to_owned();
        self.raise(topic, Alarm { kind: EscalationType::TimelineImpact, situation, options, recommendation, affects });
    }

    /// A task is on a critical path if others wait for it, and it either leads to a date or is of high priority.
    /// When such a task waits for a file that another such task has, no order of work can serve both.
    fn rivals(&mut self, leads: &Leads) {
        let tasks = self.tasks;
        let is_pressing = |Entry { task, .. }: &&Entry| {
            tasks.index.dependents.contains_key(&task.id)
                && (task.priority >= Priority::High || leads.contains_key(&task.id))
        };
        let pair = tasks.in_state(TaskState::Claimed).filter(is_pressing).find_map(|ahead| {
            let others = tasks.index.planned.overlapping(&ahead.task.files).take(RIVALS_SEEN);
            let mut others = others.map(|(id, resource)| (&tasks.live[id], resource));
            let is_rival =
                |other: &Entry| other.task.state == TaskState::Ready && other.task.priority >= ahead.task.priority;
            others
                .find(|(other, _)| is_rival(other) && is_pressing(other))
                .map(|(behind, resource)| (ahead, behind, resource))
        });
        let Some((ahead, behind, resource)) = pair else { return };
        let (first, second) = (ahead.task.id.clone(), behind.task.id.clone());
        let topic = format!("rivals {first} {second}");
        if !self.is_new(&topic, RIVALS_AFTER) {
            return;
        }
        let summary = format!(
            "{} and {} are both on a critical path, and both need {resource}.",
            named(&ahead.task),
            named(&behind.task)
        );
        let [waiting, waiting_behind] = [&first, &second].map(|id| tasks.downstream([id]) - 1);
        let impact = format!(
            "{first} has it now, and holds up {}; {second} holds up {waiting_behind}.",
            pluralize(waiting, "task")
        );
        let switch = [
            Action::Postpone { task_id: first.clone(), after: second.clone() },
            Action::Prioritize { task_id: second.clone(), priority: Priority::Critical },
        ];
        let options = vec![
            Choice::new("keep", format!("Let {first} finish first"), "This is what happens until you answer"),
            Choice::new("switch", format!("Stop {first}, and do {second} first"), "Its work so far is kept")
                .with_actions(switch),
        ];
        let recommendation = if behind.rank > ahead.rank {
            "switch, since its chain is the longer"
        } else {
            "keep, since it is under way"
        };
        let (situation, kind) =
            (Situation { summary, impact, ..Situation::default() }, EscalationType::PrioritizationDecision);
        self.raise(
            topic,
            Alarm { kind, situation, options, recommendation: recommendation.to_owned(), affects: vec![first, second] },
        );
    }
}
