//! The tools that ask the Chief a question and wait for the answer.

use std::time::Duration;

use chrono::Utc;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal, TaskId,
    escalation::{AwaitDecision, Choice, EscalationState, EscalationToChiefAgentic, EscalationType, Situation},
};
use serde_json::json;
use uuid::Uuid;

use super::{MAX_WAIT_SECONDS, ToolResult, arguments, wait_duration};
use crate::caller::Caller;

arguments! {
    /// Ask the Chief (the user) what only a person can decide. The answer comes as mail, or from `decision`.
    pub struct Escalate {
        summary: String,
        impact: String,
        /// Two or more
        options: Vec<EscalationOption>,
        recommendation: Option<String>,
        /// Your task that must wait; stop work on it
        #[schemars(with = "Option<String>")]
        task_id: Option<TaskId>,
        #[serde(rename = "type")]
        kind: Option<EscalationType>,
        wait_seconds: Option<u64>,
    }

    pub struct EscalationOption {
        label: String,
        description: String,
        #[serde(default)]
        tradeoff: String,
    }

    /// Wait up to 45 s for the Chief's answer. "not decided" is never a yes.
    pub struct Decision {
        id: String,
        wait_seconds: Option<u64>,
    }
}

impl EscalationOption {
    fn into_choice(self) -> Choice {
        Choice::new(&self.label, self.description, &self.tradeoff)
    }
}

impl Escalate {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let client = &caller.client;
        let id = Uuid::new_v4();
        let kind = self.kind.unwrap_or(EscalationType::ScopeChange);
        let situation = Situation { summary: self.summary, impact: self.impact, ..Situation::default() };
        let choices = self.options.into_iter().map(EscalationOption::into_choice).collect();
        let question = EscalationToChiefAgentic {
            recommendation: self.recommendation,
            task_id: self.task_id,
            // A question is worth asking even where no branch can be named, as with a detached HEAD.
            target: caller.checkout.target().unwrap_or(None),
            ..EscalationToChiefAgentic::new(id, Utc::now(), client.me().clone(), kind, situation, choices)
        };

        client.call(&question).await?;
        await_decision(id.to_string(), wait_duration(self.wait_seconds), client).await
    }
}

impl Decision {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        // Unlike the other tools, this one waits by default.
        let timeout = wait_duration(self.wait_seconds.or(Some(MAX_WAIT_SECONDS)));
        await_decision(self.id, timeout, &caller.client).await
    }
}

async fn await_decision(id: String, timeout: Duration, client: &Client) -> ToolResult {
    match client.wait(&AwaitDecision { id: id.clone() }, timeout).await {
        Ok(reply) => Ok(json!({ "id": id, "state": "decided", "decision": reply.escalation.decision })),
        Err(refusal) if is_still_open(&refusal) => {
            let next = "This is not a yes. Do other work, or call `decision` with this id.";
            Ok(json!({ "id": id, "state": "not decided", "next": next }))
        }
        Err(refusal) => Err(refusal.with_detail("id", id)),
    }
}

fn is_still_open(refusal: &Refusal) -> bool {
    refusal.code == Code::Undecided && refusal.details["state"] == json!(EscalationState::Open)
}
