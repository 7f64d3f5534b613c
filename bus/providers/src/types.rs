//! The request and the response, which are the same for every provider.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::{routing::Preference, usage::Usage};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// `user` or `assistant`.
    pub role: String,
    pub content: String,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub system: Option<String>,
    pub messages: Vec<Message>,
    /// `max_tokens`, `temperature` and `json_schema` are translated for each API. The rest are passed on as they are.
    pub parameters: Map<String, Value>,
    /// For the whole call, retries included.
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    /// It supplies the provider or the model, if the call leaves that out.
    pub preference: Preference,
}

#[derive(Clone, Debug, Default)]
pub struct Response {
    pub content: String,
    pub model: Option<String>,
    pub usage: Usage,
    /// Whatever else is known about the call, such as `stop_reason` and `attempts`.
    pub metadata: Map<String, Value>,
}
