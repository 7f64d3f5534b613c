//! The tools that ask other models. Their names, arguments and results are those of the providers' specification.

use crewbus_protocol::{
    Label, Refusal,
    conversation::History,
    runner::{Ask, ListProviders},
};
use serde_json::{Value, json};

use super::{Answer, LONGEST_WAIT_SECONDS, arguments};
use crate::Caller;

arguments! {
    /// Ask a model.
    pub struct Execute {
        agent_name: String,
        prompt: String,
    }

    /// List models to ask.
    pub struct List {}

    /// Read a conversation.
    pub struct Memory {
        #[schemars(with = "String")]
        session_id: Label,
    }
}

fn with_status(result: Result<Value, Refusal>) -> Answer {
    let mut reply = result.unwrap_or_else(
        |refusal| json!({ "status": "error", "message": refusal.message, "error": refusal, "ok": false }),
    );
    reply["status"] = reply.get("status").cloned().unwrap_or("success".into());
    Ok(reply)
}

impl Execute {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        let ask = Ask {
            provider: self.agent_name,
            prompt: self.prompt,
            timeout_ms: Some(1_000 * LONGEST_WAIT_SECONDS),
            ..Ask::default()
        };
        let answer = client.wait(&ask, ask.reply_timeout()).await;
        with_status(answer.map(|answer| json!({ "content": answer.content, "session_id": answer.session_id, "tokens_used": answer.tokens_used })))
    }
}

impl List {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        with_status(
            client
                .call(&ListProviders {})
                .await
                .map(|all| json!({ "count": all.providers.len(), "agents": all.providers })),
        )
    }
}

impl Memory {
    pub async fn run(self, Caller { client, .. }: &Caller) -> Answer {
        let history = client.call(&History { session_id: self.session_id }).await;
        with_status(history.map(|all| json!({ "session_id": all.session_id, "logs": all.messages })))
    }
}
