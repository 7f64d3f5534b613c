//! What the simulated Chief does: it adds, steers, sends back and ships tasks, pauses workers, and decides escalations.

use crewbus_protocol::ServiceName::{Delegation, Escalation, Mail, Registry};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{ASSUMPTIONS, Agent, items};
use crate::{
    call::Plan,
    scenario::{BRANCH, Phase, REPOSITORY, RESOURCES, WORKERS, one_in, pick},
};

/// The Chief adds no task once there are this many.
const MAX_TASKS: usize = 8;
/// The options of an escalation that let work go on. During recovery, the Chief chooses only these.
const OPTIONS_THAT_CONTINUE: [&str; 5] = ["merge", "retry", "proceed", "accept", "workaround"];

fn request_about_stack(verb: &'static str) -> Plan {
    Plan::new(Delegation, verb, json!({ "stack": { "repository": REPOSITORY, "base": BRANCH } }))
}

impl Agent {
    pub(super) fn plan_as_chief(&self, rng: &mut Rng, phase: Phase, task_count: usize) -> Plan {
        let some_task = format!("t-{}", rng.usize(1..=task_count.max(1)));
        let some_worker = pick(rng, &WORKERS);
        // The first four rolls only help work to finish.
        let roll = match phase {
            Phase::Faults => rng.u8(0..16),
            Phase::Recovery => rng.u8(0..4),
        };
        match roll {
            0 | 1 => Plan::new(Escalation, "list", json!({})),
            2 => Plan::new(Delegation, "board", json!({})),
            3 => Plan::new(Registry, "resume", json!({ "name": some_worker })),
            4 if rng.bool() => Plan::new(Delegation, "cancel", json!({ "id": some_task })),
            4 => Plan::new(Registry, "pause", json!({ "name": some_worker })),
            5 => Plan::new(Delegation, "revert", json!({ "id": some_task })),
            6 | 7 => request_about_stack("offer"),
            8 => match rng.u8(..3) {
                0 => Plan::new(Delegation, "stop", json!({ "id": some_task })),
                1 => Plan::new(Delegation, "tell", json!({ "id": some_task, "text": "Go on." })),
                _ => Plan::new(Delegation, "rework", json!({ "id": some_task, "note": "Again." })),
            },
            _ if task_count >= MAX_TASKS => Plan::new(Mail, "inbox", json!({})),
            _ if task_count == 0 => self.plan_new_task(rng, None),
            _ => self.plan_new_task(rng, Some(some_task)),
        }
    }

    /// The task may be for the stack, name a file, wait for `earlier_task`, have a time to live, and rest on an assumption.
    fn plan_new_task(&self, rng: &mut Rng, earlier_task: Option<String>) -> Plan {
        let mut files = Vec::new();
        if rng.bool() {
            files.push(pick(rng, &RESOURCES));
        }
        let mut after = Vec::new();
        if let Some(earlier_task) = earlier_task
            && rng.bool()
        {
            after.push(earlier_task);
        }
        let ttl_ms = if one_in(rng, 8) { Some(4_000) } else { None };
        let mut assumes = Vec::new();
        if let Some(assumption) = ASSUMPTIONS.get(rng.usize(..2 * ASSUMPTIONS.len())) {
            assumes.push(assumption);
        }

        let title = self.call_uuid();
        let mut task = json!({ "title": title, "files": files, "after": after, "ttl_ms": ttl_ms, "assumes": assumes });
        if !one_in(rng, 3) {
            task["repository"] = json!(REPOSITORY);
            task["base"] = json!(BRANCH);
        }
        Plan::new(Delegation, "add", task)
    }

    pub(super) fn plan_decisions(&mut self, escalations: &[Value], rng: &mut Rng, phase: Phase) {
        for escalation in escalations {
            let options = items(escalation, "options");
            let mut labels: Vec<_> = options.iter().map(|option| option["label"].as_str().unwrap()).collect();
            if phase == Phase::Recovery {
                labels.retain(|label| OPTIONS_THAT_CONTINUE.contains(label));
            }
            let label = rng.choice(labels).unwrap_or("leave");
            let decision = json!({ "id": escalation["escalation_id"], "label": label, "note": "Go on." });
            self.planned.push_back(Plan::new(Escalation, "decide", decision));
        }
    }

    /// Answers an offer at once. Now and then the Chief first reads the stack, to review it.
    pub(super) fn plan_after_offer(&mut self, rng: &mut Rng) {
        let plan = if rng.bool() { request_about_stack("stack") } else { Plan::new(Escalation, "list", json!({})) };
        self.planned.push_back(plan);
    }

    /// Reverts one of the stack's tasks, sends it back, leaves it out of the offer, or approves it alone.
    pub(super) fn plan_review(&mut self, stacked_tasks: &[Value], rng: &mut Rng) {
        let Some(task) = rng.choice(stacked_tasks) else { return };
        let id = &task["id"];
        let commit = task.get("patch_of").unwrap_or(&task["commit"]);
        let stack = json!({ "repository": REPOSITORY, "base": BRANCH });
        self.planned.push_back(match rng.u8(..6) {
            0 | 1 => Plan::new(Delegation, "revert", json!({ "id": id })),
            2 => Plan::new(Delegation, "rework", json!({ "id": id, "commit": commit, "note": "Again." })),
            3 => Plan::new(Delegation, "offer", json!({ "stack": stack, "except": [id] })),
            _ => Plan::new(Delegation, "approve", json!({ "stack": stack, "tasks": [{ "id": id, "commit": commit }] })),
        });
    }

    /// Only the Chief knows that a task which it has stopped should go on after all.
    pub(super) fn plan_after_stop(&mut self, task: &Value) {
        self.planned.push_back(Plan::new(Delegation, "board", json!({})));
        self.planned.push_back(Plan::new(Delegation, "reopen", json!({ "id": task["id"] })));
    }

    /// Reopens the stuck tasks, and asks to ship what is done. Random requests alone would seldom lead to shipping.
    pub(super) fn plan_after_board(&mut self, board: &Value) {
        for task in items(board, "stuck") {
            self.planned.push_back(Plan::new(Delegation, "reopen", json!({ "id": task["id"] })));
        }
        if items(board, "stacks").iter().any(|stack| stack["unshipped"] != 0) {
            self.planned.push_back(request_about_stack("offer"));
        }
    }
}
