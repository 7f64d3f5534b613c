//! The alarm for a due date that, by the tasks' estimates, can no longer be met.

use std::{cmp::Reverse, collections::BTreeMap, iter};

use chrono::{DurationRound, TimeDelta};
use crewbus_protocol::{
    Priority, TaskId, Timestamp,
    escalation::{Action, Choice, EscalationType, Situation},
    format_duration, pluralize,
};

use super::{Alarm, MAX_TASKS_PER_ALARM, Scan, wording::id_and_title};
use crate::state::{Entry, LeadTimes, Tasks};

/// A date that is about to be missed is checked at most this often.
const MIN_RECHECK_INTERVAL: TimeDelta = TimeDelta::seconds(1);
/// The least slack in the new date that the alarm proposes.
const MIN_SLACK: TimeDelta = TimeDelta::days(1);

impl Scan<'_, '_> {
    pub(super) fn find_missed_due_dates(&mut self, lead_times: &LeadTimes) {
        let tasks = self.tasks;
        let now = self.now();
        let mut late_by_date: BTreeMap<Timestamp, Vec<&Entry>> = BTreeMap::new();
        for (due, id) in &tasks.index.by_due_date {
            let latest_start = *due - lead_times[id];
            if latest_start < now {
                late_by_date.entry(*due).or_default().push(&tasks.live[id]);
            } else {
                self.scan_again_by(latest_start.max(now + MIN_RECHECK_INTERVAL));
            }
        }

        for (due, mut late) in late_by_date {
            let topic = format!("late {due}");
            if self.note_problem(&topic) {
                late.sort_by_key(|entry| Reverse(lead_times[&entry.task.id]));
                self.raise(topic, missed_date_alarm(tasks, due, &late, lead_times, now));
            }
        }
    }
}

/// `late` has the tasks that will miss the date, starting with the one that will miss it by most.
fn missed_date_alarm(tasks: &Tasks, due: Timestamp, late: &[&Entry], lead_times: &LeadTimes, now: Timestamp) -> Alarm {
    let latest = late[0];
    let lead_time = lead_times[&latest.task.id];
    let problem = match lead_time.to_std() {
        Ok(needed) if !needed.is_zero() => {
            format!("needs {} more by the estimates, however many work on it", format_duration(needed))
        }
        _ => "is not done".to_owned(),
    };
    let situation = Situation {
        summary: format!("The date {} can no longer hold: {} {problem}.", format_time(due), id_and_title(&latest.task)),
        impact: format!("{} would be late.", pluralize(late.len(), "task")),
        ..Situation::default()
    };

    let new_due = propose_date(now, lead_time);
    let description = format!("Move the date to {}", format_time(new_due));
    let postpone = Choice::new("postpone", description, "Everything gets done, later")
        .with_actions([Action::MoveDate { from: due, to: new_due }]);

    let chain = longest_chain_to(tasks, latest, lead_times);
    let prioritize =
        |entry: &&Entry| Action::Prioritize { task_id: entry.task.id.clone(), priority: Priority::Critical };
    let expedite =
        Choice::new("expedite", "Put its chain ahead of all other work", "It is still late, but by the least")
            .with_actions(chain.iter().take(MAX_TASKS_PER_ALARM).map(prioritize));

    let affects: Vec<TaskId> = late.iter().take(MAX_TASKS_PER_ALARM).map(|entry| entry.task.id.clone()).collect();
    let cancel = Choice::new("drop", "Keep the date, and do without what is late", "What waits for that goes too")
        .with_actions(affects.iter().map(|id| Action::Cancel { task_id: id.clone() }));

    Alarm {
        kind: EscalationType::TimelineImpact,
        situation,
        options: vec![postpone, expedite, cancel],
        recommendation: "postpone, unless the date was promised".to_owned(),
        affects,
    }
}

/// A whole hour that leaves time for the work, and half as much again.
fn propose_date(now: Timestamp, lead_time: TimeDelta) -> Timestamp {
    let slack = (lead_time / 2).max(MIN_SLACK);
    let earliest = now + lead_time + slack;
    earliest.duration_round_up(TimeDelta::hours(1)).unwrap_or(earliest)
}

/// The chain of blockers that takes longest, in the order of work. It ends with `last`.
fn longest_chain_to<'a>(tasks: &'a Tasks, last: &'a Entry, lead_times: &LeadTimes) -> Vec<&'a Entry> {
    let slowest_blocker = |entry: &&Entry| {
        let blockers = entry.task.waits_for.iter().filter_map(|id| tasks.live.get(id));
        blockers.max_by_key(|blocker| lead_times[&blocker.task.id])
    };
    let mut chain: Vec<&Entry> = iter::successors(Some(last), slowest_blocker).collect();
    chain.reverse();
    chain
}

fn format_time(time: Timestamp) -> String {
    time.format("%F %R UTC").to_string()
}
