//! The `mail` service, which keeps each agent's inbox. A message has the published format `EngSystemMessage`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    Fence, Name, Priority, RunId, Timestamp, limits,
    verb::{ANYONE, MEMBERS},
};

verbs! {
    service: Mail, schemas: "mail";
    "send" EngSystemMessage -> Sent, Deduplicated, MEMBERS,
        custom_subject: crate::verb::CustomSubject { segment: "send", id_field: Some("message_id") },
        max_bytes: limits::MAX_MESSAGE_BYTES;
    "inbox" Inbox -> Messages, Immediate, ANYONE;
    "ack" Ack -> Acked, Deduplicated, ANYONE;
    "summary" Summary -> Unread, Immediate, ANYONE;
}

page!(Messages.messages: EngSystemMessage);

string_enum! {
    /// What a message is about. With certain fields in the payload, it also selects an action.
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

requests! {
    /// Reads the caller's oldest unread messages. With `wait_ms` it waits for one.
    #[derive(Default)]
    pub struct Inbox {
        /// The fence of the attempt that the caller is working on. Mail for one attempt is shown only with its fence.
        pub fence: Option<Fence>,
        pub cursor: Option<String>,
    }

    /// Marks messages as read.
    pub struct Ack {
        #[schemars(length(max = 1000))]
        pub message_ids: Vec<Uuid>,
    }

    /// Counts the unread mail, and lists the conflicts that someone has not read about yet.
    pub struct Summary {}
}

data! {
    /// Sends a message to `to_agent`, or to everyone if that is `crew`. Some payloads also carry out an action.
    pub struct EngSystemMessage {
        /// Also serves as the request id.
        pub message_id: Uuid,
        pub timestamp: Timestamp,
        /// Must be the sender's name.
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

    /// The content of a message.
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

    /// One of the options that a message offers.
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

    /// The message that was sent.
    pub struct Sent {
        pub message: EngSystemMessage,
        /// Whether it also carried out an action.
        pub acted: bool,
    }

    /// One page of unread messages.
    pub struct Messages {
        pub messages: Vec<EngSystemMessage>,
        pub cursor: Option<String>,
    }

    /// The result of marking messages as read.
    pub struct Acked {
        /// How many of the messages were unread.
        pub acknowledged: usize,
    }

    /// A summary of the unread mail.
    pub struct Unread {
        /// The number of unread messages for each agent.
        pub unread: BTreeMap<Name, usize>,
        pub conflicts: Vec<Conflict>,
        /// The pairs of agents that the bus stopped from replying to each other, because they got no work done in
        /// between.
        pub loops: Vec<[Name; 2]>,
    }

    /// The run or the attempt of its recipient that a message is limited to.
    pub struct RecipientBinding {
        pub run: Option<RunId>,
        pub fence: Option<Fence>,
    }

    /// Two agents that want the same resources.
    pub struct Conflict {
        pub between: [Name; 2],
        pub resources: Vec<String>,
    }

    /// An event of the `mail` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// The message waits for the outcome of its action.
        MessagePending {
            #[serde(rename = "ticket")]
            request_key: String,
            message: EngSystemMessage,
        },
        /// That action was carried out or refused.
        MessageSettled {
            #[serde(rename = "ticket")]
            request_key: String,
            acted: bool,
        },
        MessageDelivered {
            to: Vec<Name>,
            message: EngSystemMessage,
            /// Present if the message is only for one run or one attempt of its recipient.
            #[serde(rename = "tie")]
            #[serde(skip_serializing_if = "Option::is_none")]
            binding: Option<RecipientBinding>,
            /// The sender is notified if the message is still unread at this time.
            #[serde(skip_serializing_if = "Option::is_none")]
            read_by: Option<Timestamp>,
        },
        /// The message was not read in time.
        MessageOverdue { message_id: Uuid, unread_by: Vec<Name> },
        /// Two agents have replied to each other too many times without getting any work done.
        ExchangeCapped { between: [Name; 2] },
        /// One of them has got work done, so their count of replies starts again.
        ExchangeRenewed { between: [Name; 2] },
        /// The messages were dropped, because the run that they were for has ended.
        MessagesLapsed { reader: Name, message_ids: Vec<Uuid> },
        MessagesRead { reader: Name, message_ids: Vec<Uuid> },
    }
}

impl Payload {
    /// A payload with a summary, and with the members of `fields` if that is an object.
    pub fn with_summary(summary: String, fields: Value) -> Self {
        let other = if let Value::Object(fields) = fields { fields } else { Map::new() };
        Self { summary: Some(summary), other, ..Self::default() }
    }
}

impl EngSystemMessage {
    pub fn new(id: Uuid, now: Timestamp, from: Name, to: Name, message_type: MessageType, payload: Payload) -> Self {
        Self {
            message_id: id,
            timestamp: now,
            from_agent: from,
            to_agent: to,
            message_type,
            priority: None,
            payload,
            other: Map::new(),
        }
    }
}
