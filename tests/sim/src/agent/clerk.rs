//! What the simulated clerk does: it calls the services that grant no leases or claims. Those are `usage`, `tools`,
//! `prompts`, `eval`, `conversation` and the two adapters.

use crewbus_protocol::ServiceName::{A2a, Conversation, Eval, Ofp, Prompts, Tools, Usage};
use fastrand::Rng;
use serde_json::{Value, json};

use super::Agent;
use crate::{
    call::{Call, Plan},
    scenario::{CLERK, WORKERS, pick},
};

/// An A2A message becomes a task, so the clerk sends none once there are this many tasks.
const MAX_TASKS: usize = 6;

impl Agent {
    /// Each request that changes something has a value that no other has, so that the oracle can see if it takes effect
    /// twice.
    pub(super) fn plan_as_clerk(&self, rng: &mut Rng, task_count: usize) -> Plan {
        let id = self.call_uuid();
        let prompt_version = rng.u32(1..3);
        match rng.u8(..8) {
            0 => {
                let sample = json!({ "usage": { "tokens_in": 1_000_000 + self.call_count } });
                Plan::new(Usage, "record", json!({ "samples": [sample] }))
            }
            1 => {
                let tool = json!({
                    "tool_id": format!("t{}", self.call_count),
                    "version": "1",
                    "description": "Adds.",
                    "pattern": "runtime_native",
                    "runtime": "sh",
                    "input_schema": {},
                    "output_schema": {},
                });
                Plan::new(Tools, "publish", json!({ "tools": [tool] }))
            }
            2 => Plan::new(Prompts, "deploy", json!({ "prompts": [{ "prompt_id": "p", "text": id }] })),
            3 => {
                let prompt = json!({ "prompt_id": "p", "version": prompt_version });
                let case = json!({ "eval_id": "c", "assertions": [{ "type": "is-json" }] });
                Plan::new(Eval, "start", json!({ "suite": id, "prompt": prompt, "cases": [case] }))
            }
            4 => Plan::new(Prompts, "serve", json!({ "prompt_id": "p" })),
            5 => Plan::new(Conversation, "begin", json!({ "call_id": id, "session_id": "s", "timeout_ms": 1_000 })),
            6 if task_count < MAX_TASKS => Plan::new(A2a, "send", json!({ "message_id": id, "text": id })),
            _ => Plan::new(Ofp, "start", json!({ "id": id, "invite": [pick(rng, &WORKERS)], "max_turns": 1 })),
        }
    }

    /// Plans the request that finishes what a successful call has begun, if there is one.
    pub(super) fn plan_clerks_follow_up(&mut self, call: &Call, reply: &Value, rng: &mut Rng) {
        let plan = match (call.service, call.verb) {
            (Eval, "start") => {
                let result = json!({
                    "index": 0,
                    "eval_id": "c",
                    "state": pick(rng, &["passed", "error"]),
                    "critical": false,
                    "output": "",
                    "checks": [],
                    "latency_ms": 1,
                });
                // The result is sent twice, and must count once.
                let results = [&result, &result];
                let report = json!({ "run_id": reply["run_id"], "payer": CLERK, "results": results, "samples": [] });
                Plan::new(Eval, "report", report)
            }
            (Conversation, "begin") => {
                Plan::new(Conversation, "end", json!({ "call_id": call.body["call_id"], "messages": [] }))
            }
            (Ofp, "start") => {
                Plan::new(Ofp, "act", json!({ "id": call.body["id"], "event_type": "utterance", "text": "Hello" }))
            }
            _ => return,
        };
        self.planned.push_back(plan);
    }
}
