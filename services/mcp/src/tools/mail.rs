//! The tools that send and read messages.

use std::time::Duration;

use chrono::Utc;
use crewbus_protocol::{
    Name, Priority,
    mail::{EngSystemMessage, MessageType, Payload},
};
use crewbus_views::unread_mail::UnreadMail;
use serde_json::json;
use uuid::Uuid;

use super::{ToolResult, arguments, wait_duration};
use crate::caller::Caller;

/// How long `inbox` holds back its result in order to mark the messages as read.
const ACK_TIMEOUT: Duration = Duration::from_secs(2);

arguments! {
    /// Message an agent, or `crew` for everyone.
    pub struct SendMessage {
        #[schemars(with = "String")]
        to: Name,
        text: String,
        #[serde(default)]
        urgent: bool,
    }

    /// Read unread mail.
    pub struct Inbox {
        wait_seconds: Option<u64>,
    }
}

impl SendMessage {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let id = Uuid::new_v4();
        let sender = caller.client.me().clone();
        let payload = Payload::with_summary(self.text, json!({}));
        let mut message = EngSystemMessage::new(id, Utc::now(), sender, self.to, MessageType::StatusUpdate, payload);
        message.priority = self.urgent.then_some(Priority::High);

        caller.client.call(&message).await?;
        Ok(json!({ "message_id": id }))
    }
}

impl Inbox {
    pub async fn run(self, caller: &Caller) -> ToolResult {
        let client = &caller.client;
        let request = UnreadMail::inbox_request(client).await?;
        let messages = client.wait(&request, wait_duration(self.wait_seconds)).await?.messages;
        let Some(mail) = UnreadMail::from_messages(messages) else {
            return Ok(json!({ "text": "No unread messages." }));
        };

        // Showing a message twice is better than not showing it, so a failure here does not fail the tool.
        if let Err(refusal) = client.clone().with_timeout(ACK_TIMEOUT).call(&mail.ack_request()).await {
            tracing::debug!("the mail of {} was not marked as read: {refusal}", client.me());
        }
        Ok(json!({ "text": mail.text }))
    }
}
