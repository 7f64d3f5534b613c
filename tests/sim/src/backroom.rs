//! Callers of the services that grant no rights: usage, tools, prompts, eval, conversation and the two adapters.

use std::collections::VecDeque;

use crewbus_protocol::ServiceName::{A2a, Conversation, Eval, Ofp, Prompts, Tools, Usage};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::agents::{Call, Plan, WORKERS};

/// It has the Chief's role, and its requests come by way of the service that would relay them.
pub const CLERK: &str = "clerk";

/// Each request carries `id` or `number`, which are its alone, so that the oracle can tell a repeat.
pub fn plan(rng: &mut Rng, id: &str, number: u64, has_room_for_a_task: bool) -> Plan {
    let version = rng.u32(1..3);
    match rng.u8(..8) {
        0 => (Usage, "record", json!({ "samples": [{ "usage": { "tokens_in": 1_000_000 + number } }] })),
        1 => {
            let tool = json!({
                "tool_id": format!("t{number}"), "version": "1", "description": "Adds.", "pattern": "runtime_native",
                "runtime": "sh", "input_schema": {}, "output_schema": {},
            });
            (Tools, "publish", json!({ "tools": [tool] }))
        }
        2 => (Prompts, "deploy", json!({ "prompts": [{ "prompt_id": "p", "text": id }] })),
        3 => {
            let case = json!({ "eval_id": "c", "assertions": [{ "type": "is-json" }] });
            (Eval, "start", json!({ "suite": id, "prompt": { "prompt_id": "p", "version": version }, "cases": [case] }))
        }
        4 => (Prompts, "serve", json!({ "prompt_id": "p" })),
        5 => (Conversation, "begin", json!({ "call_id": id, "session_id": "s", "timeout_ms": 1_000 })),
        6 if has_room_for_a_task => (A2a, "send", json!({ "message_id": id, "text": id })),
        _ => (Ofp, "start", json!({ "id": id, "invite": [rng.choice(WORKERS)], "max_turns": 1 })),
    }
}

/// Finishes what an answer has begun.
pub fn follow_up(call: &Call, reply: &Value, rng: &mut Rng, planned: &mut VecDeque<Plan>) {
    planned.extend(match (call.service, call.verb) {
        _ if reply["ok"] != true => None,
        (Eval, "start") => {
            let result = json!({
                "index": 0, "eval_id": "c", "state": rng.choice(["passed", "error"]), "critical": false, "output": "",
                "checks": [], "latency_ms": 1,
            });
            Some((
                Eval,
                "report",
                json!({ "run_id": reply["run_id"], "payer": CLERK, "results": [result, result], "samples": [] }),
            ))
        }
        (Conversation, "begin") => {
            Some((Conversation, "end", json!({ "call_id": call.body["call_id"], "messages": [] })))
        }
        (Ofp, "start") => {
            Some((Ofp, "act", json!({ "id": call.body["id"], "event_type": "utterance", "text": "Hello" })))
        }
        _ => None,
    });
}
