//! The `ofp` service, which is the floor manager for conversations under the Open Floor Protocol.
//!
//! A floor manager passes each participant's events to the others, and keeps track of who may speak. A conversation may
//! have a convener, to which the manager delegates events for approval.

mod external;
mod floor;

use serde_json::Value;

pub use self::{external::*, floor::*};
use crate::{
    Name, Role, TaskId, limits,
    verb::{ADAPTERS, ANYONE, CHIEF_ONLY, MEMBERS_AND_GUESTS},
};

/// This followed by a name is the `speakerUri` of a participant that has none of its own.
pub const URI_PREFIX: &str = "urn:crewbus:";
pub const DEFAULT_MAX_TURNS: u32 = 50;

verbs! {
    service: Ofp, schemas: "ofp";
    "add" ExternalAgent -> ExternalAgents, Deduplicated, CHIEF_ONLY, max_bytes: 4 * limits::KIB;
    "remove" Remove -> ExternalAgents, Deduplicated, CHIEF_ONLY;
    "outsiders" ListExternalAgents -> ExternalAgents, Immediate, ANYONE;
    "start" Start -> FloorReply, Deduplicated, MEMBERS_AND_GUESTS;
    "act" SendEvent -> FloorReply, Deduplicated, MEMBERS_AND_GUESTS, max_bytes: limits::MAX_MESSAGE_BYTES;
    "post" Post -> Posted, Deduplicated, MEMBERS_AND_GUESTS;
    "rule" DecideDelegated -> FloorReply, Deduplicated, MEMBERS_AND_GUESTS;
    "close" Close -> FloorReply, Deduplicated, MEMBERS_AND_GUESTS;
    "show" Show -> Transcript, Immediate, Role::ALL;
    "list" List -> Floors, Immediate, Role::ALL;
    "due" ListPendingDeliveries -> PendingDeliveries, Immediate, ADAPTERS;
    "parcel" ShowDelivery -> Delivery, LeaderConfirmed, ADAPTERS;
    "delivered" ReportDelivery -> FloorReply, Deduplicated, ADAPTERS, max_bytes: 2 * limits::MAX_BODY_BYTES;
}

page!(Floors.conversations: Floor);

requests! {
    /// Opens a conversation with the caller in it, and invites the others.
    #[derive(Default)]
    pub struct Start {
        pub id: Option<ConversationId>,
        #[serde(default)]
        #[schemars(length(max = 31))]
        pub invite: Vec<Name>,
        /// The participant that approves the events which the floor manager delegates.
        pub convener: Option<Name>,
        /// The conversation closes after this many utterances. The default is 50.
        #[schemars(range(min = 1, max = 1_000))]
        pub max_turns: Option<u32>,
        /// The task that the conversation is for. The caller must hold that task, or have added it.
        pub task_id: Option<TaskId>,
    }

    /// Sends one event, which the floor manager converts to Open Floor's form. An utterance also accepts an invitation.
    #[schemars(rename = "Act")]
    pub struct SendEvent {
        /// If absent, the caller's only open conversation.
        pub id: Option<ConversationId>,
        pub event_type: FloorEventType,
        pub to: Option<Name>,
        #[serde(default)]
        pub private: bool,
        /// The words of an utterance, or the `reason` of any other event.
        pub text: Option<String>,
    }

    /// Sends an Open Floor envelope, as `POST /ofp` does. An invite with a new conversation id opens that conversation.
    pub struct Post {
        pub envelope: Value,
    }

    /// Allows or refuses the event that was delegated to the caller, which is a convener on the bus.
    #[schemars(rename = "Rule")]
    pub struct DecideDelegated {
        /// If absent, the caller's only open conversation.
        pub id: Option<ConversationId>,
        pub allow: bool,
    }

    /// Closes a conversation. Only its opener, its convener or the Chief may.
    pub struct Close {
        pub id: ConversationId,
    }

    /// Shows a conversation, with the lines after the one numbered `after` that the caller may see. With `wait_ms` it
    /// waits for such a line.
    pub struct Show {
        pub id: ConversationId,
        #[serde(default)]
        pub after: u64,
        /// Returns the lines that the caller has received as Open Floor envelopes instead.
        #[serde(default)]
        pub as_envelopes: bool,
    }

    /// Lists the caller's open conversations or, for the Chief, all open conversations.
    pub struct List {
        pub cursor: Option<String>,
    }
}

data! {
    /// One conversation.
    pub struct FloorReply {
        pub conversation: Floor,
    }

    /// One page of conversations.
    pub struct Floors {
        pub conversations: Vec<Floor>,
        pub cursor: Option<String>,
    }

    /// The envelope with which the floor manager answers.
    pub struct Posted {
        pub envelope: Value,
    }

    /// A conversation, and some of its lines.
    pub struct Transcript {
        pub conversation: Floor,
        pub lines: Vec<TranscriptLine>,
        /// The `after` to use in the next request.
        pub after: u64,
        /// Each line as an envelope, if the request asked for that.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub envelopes: Vec<Value>,
    }

    /// An event of the `ofp` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        /// An external agent was added.
        #[serde(rename = "outsider_added")]
        ExternalAgentAdded {
            #[serde(rename = "outsider")]
            agent: Box<ExternalAgent>,
        },
        /// An external agent was removed.
        #[serde(rename = "outsider_removed")]
        ExternalAgentRemoved { name: Name },
        /// A request to start a conversation waits for the `delegation` service to describe its task.
        FloorPending {
            #[serde(rename = "ticket")]
            request_key: String,
            by: Name,
            start: Start,
        },
        /// That request has been answered.
        FloorSettled {
            #[serde(rename = "ticket")]
            request_key: String,
        },
        FloorOpened { conversation: Box<Floor> },
        /// These events have joined the conversation's queue: at its end or, with `first`, at its front.
        #[serde(rename = "floor_heard")]
        FloorEventsQueued {
            id: ConversationId,
            #[serde(rename = "moves")]
            events: Vec<SentEvent>,
            first: bool,
        },
        /// The delegated line no longer waits for the convener.
        #[serde(rename = "floor_ruled")]
        FloorDelegationEnded { id: ConversationId },
        /// A line was added to the transcript. Its event is `ahead`, which skipped the queue, or else the first one in
        /// the queue.
        #[serde(rename = "floor_moved")]
        FloorLineAdded {
            id: ConversationId,
            ahead: Option<Box<SentEvent>>,
            #[serde(rename = "fate")]
            disposition: Disposition,
            heard_by: Vec<Name>,
            why: Option<String>,
        },
        /// An external agent has answered the oldest line that waited for it. With `is_lost`, it gets none of the lines
        /// that wait for it.
        FloorDelivered { id: ConversationId, name: Name, is_lost: bool },
        FloorClosed { id: ConversationId, reason: String },
    }
}

impl Transcript {
    /// Whether no more lines will follow these.
    pub fn is_over(&self) -> bool {
        self.conversation.closed.is_some() && self.after == self.conversation.lines
    }
}
