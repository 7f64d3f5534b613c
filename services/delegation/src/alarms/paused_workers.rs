//! The alarm for workers that the circuit breaker has paused. One cause, such as an expired key, gets one alarm however
//! many workers it stops.

use std::collections::BTreeMap;

use crewbus_protocol::{
    Name, TaskId,
    escalation::{Action, Choice, EscalationType, Situation},
    task::AttemptOutcome,
};

use super::{Alarm, Scan};
use crate::{common::text::first_line, state::FailureStreak};

impl Scan<'_, '_> {
    pub(super) fn find_paused_workers(&mut self) {
        let streaks = &self.tasks.failure_streaks;
        // One worker stands for all those that have the same failure.
        let mut worker_by_signature: BTreeMap<&str, &Name> = BTreeMap::new();
        for (worker, streak) in streaks {
            if streak.has_paused_worker() {
                worker_by_signature.insert(&streak.signature, worker);
            }
        }

        for (signature, worker) in worker_by_signature {
            let topic = format!("benched {signature}");
            if self.note_problem(&topic) {
                self.raise(topic, paused_worker_alarm(worker, &streaks[worker]));
            }
        }
    }
}

fn paused_worker_alarm(worker: &Name, streak: &FailureStreak) -> Alarm {
    let task_ids: Vec<&str> = streak.distinct_tasks().into_iter().map(TaskId::as_str).collect();
    let summary = match streak.outcome {
        AttemptOutcome::SetupFailed => format!("{worker} is paused, because its setup keeps failing."),
        AttemptOutcome::HarnessBlocked => {
            format!("{worker} is paused: {}.", first_line(streak.paused_for.as_deref().unwrap_or_default()))
        }
        _ if streak.is_workers_fault() => {
            format!("{worker} is paused, because it failed in the same way on {}.", task_ids.join(", "))
        }
        _ => format!("{worker} is paused, because it has failed as often in a row as its definition allows."),
    };
    let impact = if streak.is_workers_fault() {
        "The tasks have their attempts back. Other workers that fail like this are paused too."
    } else {
        "It takes no task until it is resumed."
    };
    let situation =
        Situation { summary, impact: impact.to_owned(), root_cause: streak.paused_for.clone(), ..Situation::default() };

    let options = vec![
        Choice::new("resume", "The cause is put right, so go on", "If it is not, they are paused again")
            .with_actions([Action::ResetCircuitBreaker { failure: streak.signature.clone() }]),
        Choice::new("leave", "Leave them paused", "`crewbus agent resume NAME` ends that"),
    ];
    Alarm {
        kind: EscalationType::RepeatedFailure,
        situation,
        options,
        recommendation: format!("read `crewbus task logs {}`, put the cause right, and resume", task_ids[0]),
        affects: Vec::new(),
    }
}
