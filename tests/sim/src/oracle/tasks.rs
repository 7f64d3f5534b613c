//! The promises about tasks: one claim at a time, none while the task must wait, and no verdict by its author.

use std::collections::BTreeSet;

use crewbus_protocol::ServiceName;
use serde_json::Value;

use super::{Oracle, grants::GrantEnd, string, strings};
use crate::scenario::Millis;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Open,
    Done,
    Canceled,
}

pub(super) struct Task {
    progress: Progress,
    /// The ids of the tasks that must be done first.
    after: Vec<String>,
    has_files: bool,
    is_stopped: bool,
    /// The fence of its current claim.
    claim: Option<u64>,
    /// Everyone who has claimed it.
    authors: BTreeSet<String>,
    /// The ids of the escalations that it waits for.
    escalations: BTreeSet<String>,
    /// The ids of the failed assumptions that hold it up.
    failed_assumptions: BTreeSet<String>,
}

impl Task {
    fn new(added: &Value) -> Self {
        let failed_assumptions = if added["held_by"].is_array() { strings(&added["held_by"]) } else { Vec::new() };
        Self {
            progress: Progress::Open,
            after: strings(&added["after"]),
            has_files: added["files"][0].is_string(),
            is_stopped: false,
            claim: None,
            authors: BTreeSet::new(),
            escalations: BTreeSet::new(),
            failed_assumptions: BTreeSet::from_iter(failed_assumptions),
        }
    }

    pub fn is_open(&self) -> bool {
        self.progress == Progress::Open
    }

    pub fn comes_after_any(&self, ids: &[String]) -> bool {
        self.after.iter().any(|id| ids.contains(id))
    }
}

impl Oracle {
    pub(super) fn check_task_event(&mut self, kind: &str, event: &Value, time: Millis) {
        let id = string(&event["task_id"]);
        if kind == "task_added" {
            self.assert_happens_once(format!("task {}", event["task"]["title"]));
            self.tasks.insert(id.clone(), Task::new(&event["task"]));
        }

        let task = self.tasks.get_mut(&id).unwrap();
        let leaves_stack = kind == "task_rework_requested" && event["stack"].is_object();
        if leaves_stack || matches!(kind, "task_sent_back" | "task_taken_out" | "task_reverted" | "task_shipped") {
            assert!(!task.is_open(), "{id} is not done, and yet: {event}");
        } else {
            assert!(task.is_open(), "{id} is finished, and yet: {event}");
        }
        match kind {
            "task_claimed" => self.check_claim(&id, event),
            "task_attempt_ended" => self.check_attempt_ended(&id, &event["attempt"], time),
            "task_blocked" => {
                task.escalations.insert(string(&event["escalation_id"]));
            }
            "task_answered" => {
                let was_waiting = task.escalations.remove(&string(&event["escalation_id"]));
                assert!(was_waiting, "{id} was resumed twice");
            }
            "task_held" => {
                let is_new = task.failed_assumptions.insert(string(&event["assumption_id"]));
                assert!(is_new, "{id} was held twice");
            }
            "task_resumed" => {
                let was_held = task.failed_assumptions.remove(&string(&event["assumption_id"]));
                assert!(was_held, "{id} was resumed twice");
            }
            "task_stopped" => task.is_stopped = true,
            "task_reopened" => {
                task.is_stopped = false;
                task.failed_assumptions.clear();
                task.after.retain(|blocker| !strings(&event["dropped"]).contains(blocker));
            }
            "task_done" => task.progress = Progress::Done,
            "task_sent_back" => task.progress = Progress::Open,
            "task_canceled" | "task_taken_out" => task.progress = Progress::Canceled,
            _ => {}
        }
    }

    fn check_claim(&mut self, id: &str, event: &Value) {
        let task = &self.tasks[id];
        assert!(task.claim.is_none(), "a double grant: {id} is claimed twice");

        let are_blockers_done = task.after.iter().all(|blocker| self.tasks[blocker].progress == Progress::Done);
        let is_ready = are_blockers_done && task.escalations.is_empty() && task.failed_assumptions.is_empty();
        assert!(is_ready, "{id} was claimed while it had to wait");
        assert!(!task.is_stopped, "{id} was claimed after the Chief had stopped it");

        let has_lease = self.leases.values().any(|lease| lease["task_id"] == id);
        assert!(!task.has_files || has_lease, "{id} was claimed without its files");

        let fence = event["fence"].as_u64().unwrap();
        let task = self.tasks.get_mut(id).unwrap();
        task.claim = Some(fence);
        task.authors.insert(string(&event["holder"]));
        self.begin_grant(ServiceName::Delegation, fence);
    }

    fn check_attempt_ended(&mut self, id: &str, attempt: &Value, time: Millis) {
        let task = self.tasks.get_mut(id).unwrap();
        if attempt["outcome"] == "passed" {
            let verifier = string(&attempt["verified_by"]);
            assert!(!task.authors.contains(&verifier), "{id} was verified by its author");
        }

        let fence = task.claim.take().unwrap();
        let has_expired = attempt["output"] == "the claim was not renewed in time";
        let end = if has_expired { GrantEnd::Expired } else { GrantEnd::Released };
        self.end_grant(ServiceName::Delegation, fence, end, time);
    }
}
