//! Checks the promises. The oracle sees each record as it is stored, and each reply as its agent receives it. It panics
//! at the first broken promise.
//!
//! It reads events as plain JSON and shares no rule with the services, so that a bug in them cannot hide itself.

mod events;
mod grants;
mod replies;
mod stack;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{ServiceName, sha256};
use crewbus_replica::{StoredRecord, record::Entry};
use serde_json::Value;

use self::{grants::Grant, stack::Stack, tasks::Task};
use crate::scenario::{Counts, Millis};

/// Begins the name of an escalation in [`Oracle::happened`] and [`Oracle::unfinished`].
const ESCALATION: &str = "escalation";
/// Stands in [`Oracle::unfinished`] for an offer that has been approved, and has yet to ship or lapse.
const OFFER: &str = "the approved offer";

#[derive(Default)]
pub struct Oracle {
    /// The hash of each service's last record.
    last_hashes: BTreeMap<ServiceName, String>,
    /// The stored answers, by request key.
    answers: BTreeMap<String, String>,
    /// The names of things that have happened, and that may happen only once.
    happened: BTreeSet<String>,
    /// The names of things that have begun and must end, such as waits, pending requests and escalations.
    unfinished: BTreeSet<String>,
    /// Every lease and claim so far, by its service and its fence.
    grants: BTreeMap<(ServiceName, u64), Grant>,
    /// The leases that are held, by fence.
    leases: BTreeMap<u64, Value>,
    /// By id.
    tasks: BTreeMap<String, Task>,
    stack: Stack,
    /// Until when each agent may rely on not being found unreachable.
    reachable_until: BTreeMap<String, Millis>,
    /// The versions of the prompt whose evals have passed.
    passed_prompt_versions: BTreeSet<String>,
    /// How many events of each kind have been stored.
    pub event_counts: Counts,
}

fn string(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn strings(array: &Value) -> Vec<String> {
    array.as_array().unwrap().iter().map(string).collect()
}

impl Oracle {
    pub fn task_count(&self) -> usize {
        self.tasks.len()
    }

    pub fn has_open_tasks_or_escalations(&self) -> bool {
        self.tasks.values().any(Task::is_open)
            || self.unfinished.iter().any(|name| name.starts_with(ESCALATION) || name == OFFER)
    }

    /// Describes one thing that has yet to end.
    pub fn unfinished_work(&self) -> Option<String> {
        if let Some((id, _)) = self.tasks.iter().find(|(_, task)| task.is_open()) {
            return Some(format!("{id} is unfinished"));
        }
        if let Some(lease) = self.leases.values().next() {
            return Some(format!("{lease} is held"));
        }
        self.unfinished.first().cloned()
    }

    fn assert_happens_once(&mut self, name: String) {
        assert!(!self.happened.contains(&name), "a retry took effect twice: {name}");
        self.happened.insert(name);
    }

    /// Notes that something has begun that must end before the run does.
    fn begin(&mut self, name: String) {
        self.unfinished.insert(name);
    }

    /// Notes the end of something, which must have begun and not ended yet.
    fn assert_ends_once(&mut self, name: &str) {
        let was_unfinished = self.unfinished.remove(name);
        assert!(was_unfinished, "{name} ended twice, or never began");
    }

    /// Checks a record that the broker stores at `time`.
    pub fn check_record(&mut self, stored: &StoredRecord, time: Millis) {
        let service = stored.service;
        let record = stored.decode::<Value>().unwrap();
        let previous_hash = self.last_hashes.insert(service, sha256(&stored.text)).unwrap_or_default();
        assert_eq!(record.prev, previous_hash, "the history of {service} has forked");

        for entry in record.entries {
            match entry {
                Entry::Event(recorded) => self.check_event(service, &recorded, time),
                Entry::Answered { request_key, reply, .. } => {
                    let earlier = self.answers.insert(request_key.clone(), reply.get().to_owned());
                    assert!(earlier.is_none(), "a retry took effect twice: {request_key} has two answers");
                }
                Entry::Pending { request_key, .. } => self.begin(format!("{service} must answer {request_key}")),
                Entry::Settled { request_key } => {
                    self.unfinished.remove(&format!("{service} must answer {request_key}"));
                }
                Entry::MessageApplied { from, number } => {
                    self.assert_happens_once(format!("{service} applied message {number} of {from}"));
                }
                _ => {}
            }
        }
    }
}
