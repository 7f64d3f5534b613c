//! Checks each reply that an agent receives against what the ledger holds.

use crewbus_protocol::{
    Name,
    ServiceName::{Conversation, Delegation, Lease, Prompts, Status},
};
use serde_json::Value;

use super::{Oracle, string};
use crate::{
    call::Call,
    scenario::{HEARTBEAT_SECONDS, Millis},
};

/// An agent may be found unreachable only after two and a half heartbeat intervals of silence.
const MIN_SILENCE_MS: Millis = 2_500 * HEARTBEAT_SECONDS;

impl Oracle {
    /// Checks the final answer to a call. `body` is its text, and `reply` is the same, parsed.
    pub fn check_reply(&mut self, agent: &Name, call: &Call, body: &str, reply: &Value) {
        if let Some(request_id) = &call.request_id {
            self.assert_answer_is_stored(agent, request_id, call, body, reply);
        }
        if reply["ok"] != true {
            return;
        }

        match (call.service, call.verb) {
            (Status, _) if reply["applied"] == true && call.body["type"] == "register" => {
                self.reachable_until.insert(agent.to_string(), call.first_sent + MIN_SILENCE_MS);
            }
            (Prompts, "serve") => {
                let has_passed = self.passed_prompt_versions.contains(&string(&reply["prompt_version"]));
                assert!(has_passed, "a prompt was served before its evals passed: {body}");
            }
            (Lease, "acquire" | "renew" | "check") => self.check_grant_confirmed(call, &reply["lease"], body),
            (Delegation, "claim") => self.check_grant_confirmed(call, &reply["task"], body),
            (Delegation, "renew") => self.check_grant_confirmed(call, reply, body),
            _ => {}
        }
    }

    fn assert_answer_is_stored(&self, agent: &Name, request_id: &str, call: &Call, body: &str, reply: &Value) {
        let relay = if call.service == Conversation { "bus-runner>" } else { "" };
        let Some(stored) = self.answers.get(&format!("{relay}{agent}/{request_id}")) else {
            panic!("an acknowledged write is not in the ledger: {body}");
        };
        // Once a grant has ended, a repeat of its request gets `stale_fence` instead of the stored answer.
        let has_grant_ended = matches!(call.verb, "acquire" | "claim") && reply["error"]["code"] == "stale_fence";
        assert!(
            stored == body || has_grant_ended,
            "an acknowledged write is not in the ledger: {agent} received {body}, and the ledger has {stored}"
        );
    }
}
