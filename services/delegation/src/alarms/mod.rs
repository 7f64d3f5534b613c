//! What the bus asks the Chief of its own accord.
//!
//! Shortly after any change, a review lists what is wrong now, each under a topic. A topic that is new is raised, and
//! one that has gone is withdrawn. So no path through the rules can forget either, and an item that the Chief has
//! answered with "leave it" is not asked again while its cause lasts.

mod dates;
mod protected;
mod stopped;
mod workers;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::TimeDelta;
use crewbus_protocol::{
    ServiceName, Timestamp,
    delegation::Event,
    escalation::{Choice, EscalationToChiefAgentic, EscalationType, Situation},
    service_message::{Caller, ServiceMessage},
    shorten,
    task::Task,
};
use crewbus_replica::{Context, Deadline};

use crate::{Cx, Tasks, Timer};

/// One review raises at most this many. The next, which follows at once, raises more.
const RAISED_AT_ONCE: usize = 100;
/// How many tasks one item acts on. The rest get another when those are settled.
const TASKS_AT_ONCE: usize = 40;
/// The Chief may be about to add the next task.
const SHIP_AFTER: TimeDelta = TimeDelta::seconds(5);

/// A review reads the whole graph at worst, so a larger one gets fewer.
pub(crate) fn pause(tasks: usize) -> Deadline {
    Deadline::After(Duration::from_millis(200) + Duration::from_micros(20) * tasks as u32)
}

fn named(task: &Task) -> String {
    format!("{} ({})", task.id, shorten(&task.title, 80))
}

/// What an item says. The review adds who asks, and when.
struct Alarm {
    kind: EscalationType,
    situation: Situation,
    options: Vec<Choice>,
    recommendation: String,
    affects: Vec<crewbus_protocol::TaskId>,
}

struct Review<'a, 'b, 'c> {
    tasks: &'a Tasks,
    cx: &'b mut Context<'c, Tasks>,
    wanted: BTreeSet<String>,
    /// Topics that have yet to last long enough, and since when they have.
    ripening: BTreeMap<String, Timestamp>,
    raised: usize,
    again_at: Option<Timestamp>,
}

impl Review<'_, '_, '_> {
    fn again_by(&mut self, at: Timestamp) {
        self.again_at = self.again_at.into_iter().chain([at]).min();
    }

    /// Whether to raise this topic now. It must have lasted for `after`.
    fn is_new(&mut self, topic: &str, after: TimeDelta) -> bool {
        self.wanted.insert(topic.to_owned());
        let since = self.cx.memory.ripening.get(topic).copied().unwrap_or(self.cx.now.wall);
        if self.tasks.alarms.contains(topic) || self.raised >= RAISED_AT_ONCE {
            return false;
        }
        if self.cx.now.wall < since + after {
            self.ripening.insert(topic.to_owned(), since);
            self.again_by(since + after);
            return false;
        }
        true
    }

    fn raise(&mut self, topic: String, Alarm { kind, situation, options, recommendation, affects }: Alarm) {
        let (id, now, me) = (self.cx.new_id(&topic), self.cx.now.wall, self.cx.caller_name().clone());
        let question = EscalationToChiefAgentic::new(id, now, me, kind, situation, options);
        self.ask(topic, EscalationToChiefAgentic { recommendation: Some(recommendation), affects, ..question });
    }

    fn ask(&mut self, topic: String, question: EscalationToChiefAgentic) {
        let me = self.cx.caller_name().clone();
        self.raised += 1;
        self.cx.forward(Caller::new(me.clone()), &EscalationToChiefAgentic { topic: Some(topic.clone()), ..question });
        self.cx.record_private(&me, Vec::new(), Event::AlarmRaised { topic });
    }

    /// A repository with checked work that the user lacks, and nothing left to do.
    fn ready_to_ship(&mut self) {
        let tasks = self.tasks;
        for (repository, head) in
            tasks.heads.iter().filter(|(repository, _)| tasks.index.by_repository.count(repository) == 0)
        {
            let shipping = &tasks.shipping[repository];
            let Some(unshipped) = &shipping.unshipped else { continue };
            let topic = format!("ship {repository} {unshipped}");
            if self.is_new(&topic, SHIP_AFTER) && shipping.approved.as_ref() != Some(head) {
                let (id, now, me) = (self.cx.new_id(&topic), self.cx.now.wall, self.cx.caller_name().clone());
                let what = shipping.contents();
                self.ask(
                    topic,
                    EscalationToChiefAgentic::for_shipping(id, now, me, repository.clone(), head.clone(), what),
                );
            }
        }
    }
}

impl Tasks {
    pub(crate) fn review(&self, cx: Cx) {
        let (wanted, ripening) = Default::default();
        let mut review = Review { tasks: self, cx, wanted, ripening, raised: 0, again_at: None };
        review.given_up();
        review.benched();
        review.protected();
        review.stranded();
        review.stalled();
        review.dates_and_rivals();
        review.ready_to_ship();
        let Review { cx, wanted, ripening, again_at, .. } = review;
        cx.memory.ripening = ripening;
        match again_at {
            Some(at) => cx.effects().start_timer(Timer::Later, Deadline::At(at)),
            None => cx.effects().cancel_timer(Timer::Later),
        }
        let topics = &self.alarms - &wanted;
        for topic in topics.iter().cloned() {
            cx.send_message(
                ServiceName::Escalation,
                ServiceMessage::ClearAlarm { from: ServiceName::Delegation, topic },
            );
        }
        if !topics.is_empty() {
            cx.record_private(&cx.caller_name().clone(), Vec::new(), Event::AlarmsCleared { topics });
        }
    }
}
