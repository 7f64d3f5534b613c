//! Alarms: the escalations that the service raises by itself.
//!
//! Shortly after any change, a *scan* lists every problem that needs the Chief, each under a *topic* that identifies
//! it. A new topic is raised, and one that has gone is withdrawn. So no rule has to remember to do either, and a problem
//! that the Chief has chosen to leave is not raised again while it lasts.
//!
//! Topics are stored, so their text must not change. To add a kind of alarm, write a method on [`Scan`] and call it in
//! [`Tasks::scan_for_alarms`].

mod due_dates;
mod failed_tasks;
mod file_contention;
mod held_submissions;
mod missing_checks;
mod paused_workers;
mod ready_to_ship;
mod stack_questions;
mod stalled;
mod stranded;
mod wording;

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use crewbus_protocol::{
    Target, TaskId, Timestamp,
    delegation::Event,
    escalation::{Choice, EscalationToChiefAgentic, EscalationType, Situation},
    service_message::Caller,
};
use crewbus_replica::Deadline;

use crate::{
    Context,
    state::{Tasks, Timer},
};

/// Raising an alarm is itself a change, so another scan soon follows and raises more.
const MAX_ALARMS_PER_SCAN: usize = 100;
/// How many tasks one alarm acts on. The rest get another alarm when those are settled.
const MAX_TASKS_PER_ALARM: usize = 40;

/// What an alarm says. The scan adds its id, its sender and the time.
struct Alarm {
    kind: EscalationType,
    situation: Situation,
    options: Vec<Choice>,
    recommendation: String,
    affects: Vec<TaskId>,
}

/// One pass over the tasks, in search of problems.
struct Scan<'a, 'cx> {
    tasks: &'a Tasks,
    cx: &'a mut Context<'cx>,
    /// The topics of all the problems that have been found, whether or not they have been raised.
    found: BTreeSet<String>,
    /// Those that have not yet lasted long enough to be raised, and when each was first seen.
    pending: BTreeMap<String, Timestamp>,
    raised_count: usize,
    /// When to scan again, even if nothing changes.
    next_scan_at: Option<Timestamp>,
}

impl Tasks {
    pub(crate) fn scan_for_alarms(&self, cx: &mut Context) {
        let mut scan = Scan::new(self, cx);
        scan.find_failed_tasks();
        scan.find_paused_workers();
        scan.find_submissions_for_chief();
        scan.find_missing_checks();
        scan.find_stranded_tasks();
        scan.find_stall();

        let lead_times = self.lead_times(scan.now());
        scan.find_missed_due_dates(&lead_times);
        scan.find_file_contention(&lead_times);
        scan.find_stack_questions();
        scan.find_work_to_ship();
        scan.finish();
    }
}

impl<'a, 'cx> Scan<'a, 'cx> {
    fn new(tasks: &'a Tasks, cx: &'a mut Context<'cx>) -> Self {
        Self { tasks, cx, found: BTreeSet::new(), pending: BTreeMap::new(), raised_count: 0, next_scan_at: None }
    }

    fn now(&self) -> Timestamp {
        self.cx.now.wall
    }

    fn scan_again_by(&mut self, at: Timestamp) {
        if self.next_scan_at.is_none_or(|planned| at < planned) {
            self.next_scan_at = Some(at);
        }
    }

    /// Notes that a problem exists, which keeps its alarm open. It returns whether the caller should raise it now.
    fn note_problem(&mut self, topic: &str) -> bool {
        self.note_lasting_problem(topic, TimeDelta::zero())
    }

    /// Like [`Self::note_problem`], for a problem that is raised only once it has lasted for `delay`.
    fn note_lasting_problem(&mut self, topic: &str, delay: TimeDelta) -> bool {
        self.found.insert(topic.to_owned());
        if self.tasks.raised_alarms.contains(topic) || self.raised_count >= MAX_ALARMS_PER_SCAN {
            return false;
        }

        let first_seen_at = self.cx.memory.pending_alarms.get(topic).copied().unwrap_or(self.now());
        let due_at = first_seen_at + delay;
        if self.now() < due_at {
            self.pending.insert(topic.to_owned(), first_seen_at);
            self.scan_again_by(due_at);
            return false;
        }
        true
    }

    /// The alarm names the repository and the branch of its tasks, if they all have the same.
    fn raise(&mut self, topic: String, alarm: Alarm) {
        let affected = alarm.affects.iter().filter_map(|id| self.tasks.live.get(id));
        let mut targets: Vec<_> = affected.map(|entry| self.tasks.target_of(&entry.task)).collect();
        targets.dedup();
        let target = if targets.len() == 1 { targets.remove(0) } else { None };
        self.raise_with_target(topic, alarm, target);
    }

    fn raise_with_target(&mut self, topic: String, alarm: Alarm, target: Option<Target>) {
        let Alarm { kind, situation, options, recommendation, affects } = alarm;
        let id = self.cx.new_id(&topic);
        let sender = self.cx.caller_name().clone();
        let mut escalation = EscalationToChiefAgentic::new(id, self.now(), sender.clone(), kind, situation, options);
        escalation.recommendation = Some(recommendation);
        escalation.affects = affects;
        escalation.target = target;
        escalation.topic = Some(topic.clone());
        self.cx.forward(Caller::new(sender.clone()), &escalation);
        self.cx.record_private(&sender, Vec::new(), Event::AlarmRaised { topic });
        self.raised_count += 1;
    }

    /// Schedules the next scan, and withdraws the alarms whose problems this one has not found.
    fn finish(self) {
        let cx = self.cx;
        cx.memory.pending_alarms = self.pending;
        match self.next_scan_at {
            Some(at) => cx.effects().start_timer(Timer::ScheduledScan, Deadline::At(at)),
            None => cx.effects().cancel_timer(Timer::ScheduledScan),
        }

        let resolved: BTreeSet<String> = self.tasks.raised_alarms.difference(&self.found).cloned().collect();
        if resolved.is_empty() {
            return;
        }
        for topic in &resolved {
            cx.clear_alarm(topic);
        }
        let sender = cx.caller_name().clone();
        cx.record_private(&sender, Vec::new(), Event::AlarmsCleared { topics: resolved });
    }
}
