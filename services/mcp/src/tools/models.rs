//! The tools that ask other models.
//!
//! Their names, arguments and results follow the providers' specification, in which a model is called an agent and
//! every result has a `status`.

use crewbus_protocol::{
    Label, Refusal,
    conversation::History,
    runner::{Ask, ListProviders},
};
use serde_json::{Value, json};

use super::{MAX_WAIT_SECONDS, ToolResult, arguments};
use crate::caller::Caller;

arguments! {
    /// Ask a model.
    pub struct ExecuteAgent {
        agent_name: Option<String>,
        prompt: String,
    }

    /// List models to ask.
    pub struct ListAgents {}

    /// Read a conversation.
    pub struct GetAgentMemory {
        #[schemars(with = "String")]
        session_id: Label,
    }
}

impl ExecuteAgent {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let request = Ask {
            provider: self.agent_name.unwrap_or_default(),
            prompt: self.prompt,
            timeout_ms: Some(1_000 * MAX_WAIT_SECONDS),
            ..Ask::default()
        };
        Ok(match caller.client.wait(&request, request.reply_timeout()).await {
            Ok(answer) => json!({
                "content": answer.content,
                "session_id": answer.session_id,
                "tokens_used": answer.tokens_used,
                "status": "success",
            }),
            Err(refusal) => error_result(&refusal),
        })
    }
}

impl ListAgents {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        Ok(match caller.client.call(&ListProviders {}).await {
            Ok(reply) => json!({ "count": reply.providers.len(), "agents": reply.providers, "status": "success" }),
            Err(refusal) => error_result(&refusal),
        })
    }
}

impl GetAgentMemory {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        Ok(match caller.client.call(&History { session_id: self.session_id }).await {
            Ok(history) => json!({ "session_id": history.session_id, "logs": history.messages, "status": "success" }),
            Err(refusal) => error_result(&refusal),
        })
    }
}

/// A refusal with both the specification's fields and those that every other tool's errors have.
fn error_result(refusal: &Refusal) -> Value {
    json!({ "status": "error", "message": refusal.message, "error": refusal, "ok": false })
}
