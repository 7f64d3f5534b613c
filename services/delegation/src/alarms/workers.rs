//! Workers that were paused for failing alike. One cause, such as an expired key, is one item however many it stops.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use crewbus_protocol::{
    escalation::{Action, Choice, EscalationType, Situation},
    task::AttemptOutcome,
};

use super::{Alarm, Review};
use crate::benching::headline;

impl Review<'_, '_, '_> {
    pub(super) fn benched(&mut self) {
        let benched = self.tasks.streaks.iter().filter(|(_, streak)| streak.benched_for.is_some());
        let causes: BTreeMap<_, _> = benched.map(|(worker, streak)| (&streak.failure, (worker, streak))).collect();
        for (failure, (worker, streak)) in causes {
            let topic = format!("benched {failure}");
            if !self.is_new(&topic, TimeDelta::zero()) {
                continue;
            }
            let ids: Vec<_> = streak.distinct().into_iter().map(|id| id.as_str()).collect();
            let summary = match streak.outcome {
                AttemptOutcome::SetupFailed => format!("{worker} is paused, because its setup keeps failing."),
                AttemptOutcome::HarnessBlocked => {
                    format!("{worker} is paused: {}.", headline(streak.benched_for.as_deref().unwrap_or_default()))
                }
                _ if !streak.is_a_pattern() => {
                    format!("{worker} is paused, because it has failed as often in a row as its definition allows.")
                }
                _ => format!("{worker} is paused, because it failed in the same way on {}.", ids.join(", ")),
            };
            let impact = match streak.is_a_pattern() {
                true => {
                    "The tasks have their attempts back. Other workers that fail like this are paused too.".to_owned()
                }
                false => "It takes no task until it is resumed.".to_owned(),
            };
            let situation =
                Situation { summary, impact, root_cause: streak.benched_for.clone(), ..Situation::default() };
            let options = vec![
                Choice::new("resume", "The cause is put right, so go on", "If it is not, they are paused again")
                    .with_actions([Action::ResetCircuitBreaker { failure: failure.clone() }]),
                Choice::new("leave", "Leave them paused", "`crewbus agent resume NAME` ends that"),
            ];
            let recommendation = format!("read `crewbus task logs {}`, put the cause right, and resume", ids[0]);
            let kind = EscalationType::RepeatedFailure;
            self.raise(topic, Alarm { kind, situation, options, recommendation, affects: Vec::new() });
        }
    }
}
