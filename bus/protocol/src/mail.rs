//! EngSystemMessage, and inboxes.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    Fence, Name, Priority, RunId, Timestamp, limits,
    verb::{ANYONE, MEMBERS},
    words,
};

verbs! { Mail:
    "send" EngSystemMessage -> Sent, Once, MEMBERS, door: ("send", Some("message_id")), max_bytes: limits::MESSAGE_BYTES;
    "inbox" Inbox -> Messages, AtOnce, ANYONE;
    "ack" Ack -> Acked, Once, ANYONE;
    "summary" Summary -> Unread, AtOnce, ANYONE;
}

words! {
    MessageType {
        StatusUpdate = "status_update",
        TaskComplete = "task_complete",
        TaskFailed = "task_failed",
        Escalation = "escalation",
        BlockerDetected = "blocker_detected",
        VerificationRequest = "verification_request",
        VerificationResult = "verification_result",
        ConflictAlert = "conflict_alert",
        AssumptionFailed = "assumption_failed",
    }
}

page!(Messages.messages: EngSystemMessage);

requests! {
    /// Reads the oldest unread messages. With `wait_ms` it waits for one.
    #[derive(Default)]
    pub struct Inbox {
        /// The fence of the attempt that the reader is working on. Mail for an attempt is shown only with it.
        pub fence: Option<Fence>,
        pub cursor: Option<String>,
    }

    /// Marks messages as read.
    pub struct Ack {
        #[schemars(length(max = 1000))]
        pub message_ids: Vec<Uuid>,
    }

    /// Counts unread mail, and lists the conflicts that someone has yet to read about.
    pub struct Summary {}
}

data! {
    /// Sends a message to `to_agent`, or to everyone with `crew`. Some payloads also act.
    pub struct EngSystemMessage {
        pub message_id: Uuid,
        pub timestamp: Timestamp,
        #[schemars(pattern("^[a-zA-Z0-9_-]+$"))]
        pub from_agent: Name,
        #[schemars(pattern("^[a-zA-Z0-9_-]+$"))]
        pub to_agent: Name,
        pub message_type: MessageType,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub priority: Option<Priority>,
        pub payload: Payload,
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    #[derive(Default)]
    pub struct Payload {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub summary: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub details: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub affected_workstreams: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub options: Option<Vec<PayloadOption>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub requires_decision: Option<bool>,
        /// The fields that make a message act, and any others.
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    #[derive(Default)]
    pub struct PayloadOption {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub description: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tradeoffs: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub estimated_effort: Option<String>,
        #[serde(flatten)]
        pub other: Map<String, Value>,
    }

    pub struct Sent {
        pub message: EngSystemMessage,
        /// Whether it did more than get delivered.
        pub acted: bool,
    }

    pub struct Messages {
        pub messages: Vec<EngSystemMessage>,
        pub cursor: Option<String>,
    }

    pub struct Acked {
        /// How many of them were unread.
        pub acknowledged: usize,
    }

    pub struct Unread {
        pub unread: BTreeMap<Name, usize>,
        pub conflicts: Vec<Conflict>,
        /// Pairs of agents who were stopped from answering each other with nothing done between.
        pub loops: Vec<[Name; 2]>,
    }

    pub struct Tie {
        pub run: Option<RunId>,
        pub fence: Option<Fence>,
    }

    pub struct Conflict {
        pub between: [Name; 2],
        pub resources: Vec<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// The message waits for the outcome of its action.
        MessagePending { ticket: String, message: EngSystemMessage },
        MessageSettled { ticket: String, acted: bool },
        MessageDelivered {
            to: Vec<Name>,
            message: EngSystemMessage,
            /// Present if it is only for one run or one attempt of its recipient.
            #[serde(skip_serializing_if = "Option::is_none")]
            tie: Option<Tie>,
            /// Its sender is told if it is still unread then.
            #[serde(skip_serializing_if = "Option::is_none")]
            read_by: Option<Timestamp>,
        },
        MessageOverdue { message_id: Uuid, unread_by: Vec<Name> },
        /// Two agents have used up their turns, or have got something done and so start again.
        ExchangeCapped { between: [Name; 2] },
        ExchangeRenewed { between: [Name; 2] },
        /// The run that they were for is over.
        MessagesLapsed { reader: Name, message_ids: Vec<Uuid> },
        MessagesRead { reader: Name, message_ids: Vec<Uuid> },
    }
}

impl Payload {
    /// `fields` is an object of further ones.
    pub fn saying(summary: String, fields: Value) -> Self {
        let other = if let Value::Object(fields) = fields { fields } else { Map::new() };
        Self { summary: Some(summary), other, ..Self::default() }
    }
}

impl EngSystemMessage {
    pub fn new(id: Uuid, now: Timestamp, from: Name, to: Name, message_type: MessageType, payload: Payload) -> Self {
        let (priority, other) = (None, Map::new());
        Self { message_id: id, timestamp: now, from_agent: from, to_agent: to, message_type, priority, payload, other }
    }
}
