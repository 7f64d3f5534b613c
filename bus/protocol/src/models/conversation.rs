//! The `conversation` service, which approves each call to a model and records its messages and its cost.

use crate::{
    Label, Name, Refusal, Timestamp, limits,
    usage::Sample,
    verb::{ANYONE, MEMBERS},
};

/// How many of a conversation's latest messages are given back, to a reader or to the model.
pub const MAX_HISTORY_MESSAGES: u64 = 50;
/// How much of each message is kept, so that those messages fit in a reply.
pub const MAX_MESSAGE_BYTES: usize = 16 * limits::KIB;

verbs! {
    service: Conversation, schemas: "conversation";
    "history" History -> Messages, Immediate, ANYONE;
    "begin" Begin -> ModelCallReply, Deduplicated, MEMBERS;
    "end" End -> ModelCallReply, Deduplicated, MEMBERS;
}

string_enum! {
    /// Who a message is from.
    MessageRole {
        System = "system",
        User = "user",
        Assistant = "assistant",
    }
}

requests! {
    /// Shows a conversation's last 50 messages, oldest first, to its agent or to the Chief.
    pub struct History {
        pub session_id: Label,
    }

    /// Approves a call to a model, and records that it has begun. Only the `runner` service sends it.
    pub struct Begin {
        #[schemars(length(max = 64))]
        pub call_id: String,
        pub session_id: Label,
        pub timeout_ms: u64,
    }

    /// Records how a call ended, and charges its usage. Only the `runner` service sends it.
    pub struct End {
        #[schemars(length(max = 64))]
        pub call_id: String,
        pub messages: Vec<Message>,
        pub error: Option<Refusal>,
        /// The usage to charge for the model that answered.
        pub sample: Option<Sample>,
        /// The usage to charge for any other models that a program called on the way.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub other_samples: Vec<Sample>,
        /// The ASP health state of the caller that the result implies, such as `rate-limited`.
        pub health: Option<String>,
    }
}

file_formats! {
    /// One message in a conversation with a model.
    #[schemars(rename = "ModelMessage")]
    #[serde(deny_unknown_fields)]
    pub struct Message {
        pub role: MessageRole,
        pub content: String,
    }
}

data! {
    /// A conversation's latest messages.
    pub struct Messages {
        pub session_id: Label,
        pub messages: Vec<Message>,
    }

    /// A call to a model.
    #[schemars(rename = "ModelCall")]
    pub struct Call {
        pub call_id: String,
        pub agent_id: Name,
        pub session_id: Label,
        /// If the call has no result by this time, it is recorded as failed.
        pub ends_by: Timestamp,
        pub ended_at: Option<Timestamp>,
        pub error: Option<Refusal>,
        /// The usage of the model that answered.
        pub sample: Option<Sample>,
        /// The usage of any other models that a program called on the way.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub other_samples: Vec<Sample>,
        /// The number of the model's answer among the conversation's messages.
        pub answer: Option<u64>,
    }

    /// One call to a model.
    #[schemars(rename = "Begun")]
    pub struct ModelCallReply {
        pub call: Call,
        /// Whether an earlier request had already recorded this.
        pub is_repeat: bool,
        /// In a repeat, the model's answer.
        pub content: Option<String>,
    }

    /// An event of the `conversation` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        ModelCallBegan { call: Box<Call> },
        /// A call has ended. `first` is the number of the first of `messages` in the conversation.
        ModelCalled { call: Box<Call>, first: u64, messages: Vec<Message>, health: Option<String> },
    }
}

impl Call {
    /// The usage of each model, beginning with the one that answered.
    pub fn samples(&self) -> Vec<Sample> {
        self.sample.iter().chain(&self.other_samples).cloned().collect()
    }
}
