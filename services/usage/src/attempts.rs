//! Remembers each agent's latest attempts, in order to tell which task and which attempt some usage belongs to.

use std::collections::{BTreeMap, VecDeque};

use chrono::TimeDelta;
use crewbus_protocol::{Fence, Name, TaskId, Timestamp};
use serde::{Deserialize, Serialize};

/// For each agent, this many attempts that have ended are remembered.
const MAX_ENDED_ATTEMPTS: usize = 16;
/// Usage is still on its way for this long after an attempt. OpenTelemetry exports metrics once a minute by default.
const REPORTING_DELAY: TimeDelta = TimeDelta::seconds(90);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedAttempt {
    pub task_id: TaskId,
    pub fence: Option<Fence>,
    pub ended_at: Timestamp,
}

/// By agent, oldest first.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EndedAttempts(BTreeMap<Name, VecDeque<EndedAttempt>>);

impl EndedAttempts {
    pub fn add(&mut self, agent: Name, attempt: EndedAttempt) {
        let attempts = self.0.entry(agent).or_default();
        if attempts.len() == MAX_ENDED_ATTEMPTS {
            attempts.pop_front();
        }
        attempts.push_back(attempt);
    }

    /// The agent's last attempt, if reports of its usage may still be on their way.
    pub fn just_ended(&self, agent: &Name, now: Timestamp) -> Option<&EndedAttempt> {
        self.0.get(agent)?.back().filter(|attempt| now - attempt.ended_at <= REPORTING_DELAY)
    }

    /// The agent's latest attempt at the task.
    pub fn latest_by(&self, agent: &Name, task_id: &TaskId) -> Option<&EndedAttempt> {
        self.0.get(agent)?.iter().rfind(|attempt| attempt.task_id == *task_id)
    }

    /// The fence of anyone's latest attempt at the task.
    pub fn latest_fence(&self, task_id: &TaskId) -> Option<Fence> {
        let attempts = self.0.values().flatten().filter(|attempt| attempt.task_id == *task_id);
        attempts.filter_map(|attempt| attempt.fence).max()
    }
}
