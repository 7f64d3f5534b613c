//! Tasks that rest on an assumption which has failed.

use crewbus_protocol::{
    AssumptionId, Code, ServiceName,
    delegation::{Event, HeldTasks, Hold, Resume},
    service_message::ServiceMessage,
    task::AttemptOutcome,
};
use crewbus_replica::Reply;
use serde::{Deserialize, Serialize};

use crate::{
    Cx, Decided, Tasks,
    attempts::{Ending, end_attempt},
    steering::may_steer,
    tasks::Entry,
};

const LISTED: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Failure {
    Holding,
    /// The Chief has answered. Until a run shows that it holds, another report of it stops nothing.
    Settled,
}

fn held(is_holding: bool, entries: &[&Entry]) -> Decided {
    let tasks = entries.iter().take(LISTED).map(|entry| entry.task.id.clone()).collect();
    Reply::success(&HeldTasks { is_holding, count: entries.len(), tasks }).into()
}

impl Tasks {
    pub(crate) fn is_holding(&self, id: &AssumptionId) -> bool {
        self.failures.get(id) == Some(&Failure::Holding)
    }

    fn resting_on(&self, id: &AssumptionId) -> impl Iterator<Item = &Entry> {
        self.index.resting.get(id).into_iter().flatten().map(|task_id| &self.live[task_id])
    }

    pub(crate) fn hold(&self, Hold { assumption_id: id, task_id }: &Hold, cx: Cx) -> Decided {
        if cx.forwarded_by != Some(ServiceName::Memory) {
            return Err(Code::Forbidden.because("only the memory service sends this; use `crewbus assumption fail`"));
        }
        match self.failures.get(id) {
            Some(Failure::Settled) => return held(false, &[]),
            Some(Failure::Holding) => {}
            None => cx.record(Event::HoldingBegan { assumption_id: id.clone() }),
        }
        // The failure counts even if the task that its reporter names is gone, or is none of its business.
        let named = task_id.as_ref().and_then(|task_id| self.live.get(task_id));
        let named = named.filter(|entry| !entry.task.assumes.contains(id) && may_steer(entry, cx).is_ok());
        named.iter().for_each(|entry| {
            cx.send_message(
                ServiceName::Memory,
                ServiceMessage::TaskAssumes { task_id: entry.task.id.clone(), assumption_id: id.clone() },
            )
        });
        let entries: Vec<_> = self.resting_on(id).chain(named).collect();
        for entry in entries.iter().filter(|entry| !entry.task.held_by.contains(id)) {
            cx.record(Event::TaskHeld { task_id: entry.task.id.clone(), assumption_id: id.clone() });
            end_attempt(entry, Ending::new(AttemptOutcome::Blocked, format!("the assumption {id} has failed")), cx);
        }
        held(true, &entries)
    }

    pub(crate) fn resume(&self, Resume { assumption_id: id, answer, cancel }: &Resume, cx: Cx) -> Decided {
        let entries: Vec<_> = self.resting_on(id).filter(|entry| entry.task.held_by.contains(id)).collect();
        if self.failures.contains_key(id) {
            let settled = cx.forwarded_by != Some(ServiceName::Memory);
            cx.record(Event::HoldingEnded { assumption_id: id.clone(), settled });
        }
        if *cancel {
            self.cancel_all(&self.with_dependents(&entries), Some(&format!("the assumption {id} has failed")), cx);
            return held(false, &entries);
        }
        for Entry { task, .. } in &entries {
            cx.record(Event::TaskResumed {
                task_id: task.id.clone(),
                assumption_id: id.clone(),
                answer: answer.clone(),
            });
        }
        held(false, &entries)
    }
}
