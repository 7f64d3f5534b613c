//! The record of calls to models.

use crate::{
    Label, Name, Refusal, Timestamp, limits,
    usage::Sample,
    verb::{ANYONE, MEMBERS},
    words,
};

/// How many of a conversation's messages are given back, to a reader or to the model.
pub const RECALLED: u64 = 50;
/// Of each, so that those fit in a reply.
pub const MESSAGE_BYTES: usize = 16 * limits::KIB;

verbs! { Conversation:
    "history" History -> Messages, AtOnce, ANYONE;
    "begin" Begin -> Begun, Once, MEMBERS;
    "end" End -> Begun, Once, MEMBERS;
}

words! {
    Speaker {
        System = "system",
        User = "user",
        Assistant = "assistant",
    }
}

requests! {
    /// Gives a conversation's last 50 messages, oldest first, to its agent or the Chief.
    pub struct History {
        pub session_id: Label,
    }

    /// Admits a call. Only the runner sends it.
    pub struct Begin {
        #[schemars(length(max = 64))]
        pub call_id: String,
        pub session_id: Label,
        pub timeout_ms: u64,
    }

    /// Records how a call ended, and charges it. Only the runner sends it.
    pub struct End {
        #[schemars(length(max = 64))]
        pub call_id: String,
        pub messages: Vec<Message>,
        pub error: Option<Refusal>,
        pub sample: Option<Sample>,
        /// What it shows of the caller's ASP health.
        pub health: Option<String>,
    }

    #[schemars(rename = "ModelMessage")]
    pub struct Message {
        pub role: Speaker,
        pub content: String,
    }
}

data! {
    pub struct Messages {
        pub session_id: Label,
        pub messages: Vec<Message>,
    }

    #[schemars(rename = "ModelCall")]
    pub struct Call {
        pub call_id: String,
        pub agent_id: Name,
        pub session_id: Label,
        pub ends_by: Timestamp,
        pub ended_at: Option<Timestamp>,
        pub error: Option<Refusal>,
        pub sample: Option<Sample>,
        /// The number of its answer in the conversation.
        pub answer: Option<u64>,
    }

    pub struct Begun {
        pub call: Call,
        pub is_repeat: bool,
        /// Its answer, in a repeat.
        pub content: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        ModelCallBegan { call: Box<Call> },
        /// `first` is the number of the first of `messages` in the conversation.
        ModelCalled { call: Box<Call>, first: u64, messages: Vec<Message>, health: Option<String> },
    }
}
