//! Conversations under the Open Floor Protocol, as the floor manager keeps them.

use serde_json::{Map, Value};

use crate::{
    Name, Role, TaskId, Timestamp, limits,
    outside::Address,
    task::Origin,
    verb::{ADAPTERS, ANYONE, CHIEF, MEMBERS_AND_GUESTS},
    words,
};

/// Before a name, it makes the `speakerUri` of anyone who has none of its own.
pub const URI_PREFIX: &str = "urn:crewbus:";
pub const DEFAULT_TURNS: u32 = 50;

verbs! { Ofp:
    "add" Outsider -> Outsiders, Once, CHIEF, max_bytes: 4 * limits::KIB;
    "remove" Remove -> Outsiders, Once, CHIEF;
    "outsiders" ListOutsiders -> Outsiders, AtOnce, ANYONE;
    "start" Start -> FloorReply, Once, MEMBERS_AND_GUESTS;
    "act" Act -> FloorReply, Once, MEMBERS_AND_GUESTS, max_bytes: limits::MESSAGE_BYTES;
    "post" Post -> Posted, Once, MEMBERS_AND_GUESTS;
    "rule" Rule -> FloorReply, Once, MEMBERS_AND_GUESTS;
    "close" Close -> FloorReply, Once, MEMBERS_AND_GUESTS;
    "show" Show -> Transcript, AtOnce, Role::ALL;
    "list" List -> Floors, AtOnce, Role::ALL;
    "due" ShowDue -> Due, AtOnce, ADAPTERS;
    "parcel" ShowParcel -> Parcel, Confirmed, ADAPTERS;
    "delivered" Delivered -> FloorReply, Once, ADAPTERS, max_bytes: 2 * limits::BODY_BYTES;
}

page!(Floors.conversations: Floor);

checked_string! {
    /// A conversation's id: up to 200 bytes on one line.
    ConversationId,
    |text| match (1..=200).contains(&text.len()) && !text.contains(char::is_control) {
        true => Ok(text.into()),
        false => Err(format!("{:?} is not a conversation's id; use 1-200 bytes on one line", crate::shorten(text, 60))),
    }
}

words! {
    FloorEventType {
        Utterance = "utterance",
        Invite = "invite",
        AcceptInvite = "acceptInvite",
        DeclineInvite = "declineInvite",
        Uninvite = "uninvite",
        Bye = "bye",
        GetManifests = "getManifests",
        PublishManifests = "publishManifests",
        RequestFloor = "requestFloor",
        GrantFloor = "grantFloor",
        RevokeFloor = "revokeFloor",
        YieldFloor = "yieldFloor",
    }
}

words! {
    /// The states of ASP's floor dimension.
    FloorState {
        NotJoined = "not-joined",
        Invited = "invited",
        Joined = "joined",
        RequestingFloor = "requesting-floor",
        HasFloor = "has-floor",
        Yielded = "yielded",
        FloorRevoked = "floor-revoked",
        Left = "left",
    }
}

words! {
    /// What the floor manager did with an event.
    Fate {
        Passed = "passed",
        Delegated = "delegated",
        Dropped = "dropped",
    }
}

requests! {
    /// Has the floor manager reach a registered name at an Open Floor `serviceUrl`. It calls no other address.
    pub struct Outsider {
        pub name: Name,
        pub address: Address,
        /// The only `sender` that its replies, and its tokens, may claim.
        #[schemars(length(min = 1, max = 500))]
        pub speaker_uri: String,
        /// From its manifest.
        #[serde(default)]
        pub organization: String,
        #[serde(default)]
        pub conversational_name: String,
        #[serde(default)]
        pub synopsis: String,
        /// How long it may take over one envelope.
        #[schemars(range(min = limits::MIN_TTL_MS, max = 600_000))]
        pub timeout_ms: u64,
    }

    /// Forgets an outside agent, and removes it from its conversations. Its name stays registered.
    pub struct Remove {
        pub name: Name,
    }

    /// Lists the outside agents.
    pub struct ListOutsiders {}

    /// Opens a conversation with the caller in it, and invites the others.
    #[derive(Default)]
    pub struct Start {
        pub id: Option<ConversationId>,
        #[serde(default)]
        #[schemars(length(max = 31))]
        pub invite: Vec<Name>,
        pub convener: Option<Name>,
        /// It closes after this many utterances: 50 if absent.
        #[schemars(range(min = 1, max = 1_000))]
        pub max_turns: Option<u32>,
        /// The task that it serves. The caller must hold it or have added it.
        pub task_id: Option<TaskId>,
    }

    /// Sends one event, which the floor manager puts in Open Floor's form. Speaking accepts an invitation.
    pub struct Act {
        /// Without it, the caller's only open conversation.
        pub id: Option<ConversationId>,
        pub event_type: FloorEventType,
        pub to: Option<Name>,
        #[serde(default)]
        pub private: bool,
        /// An utterance's words, or another event's `reason`.
        pub text: Option<String>,
    }

    /// Sends an envelope, as `POST /ofp` does. An invite under a new conversation's id opens one.
    pub struct Post {
        pub envelope: Value,
    }

    /// As a convener on the bus, allows or refuses the event that was delegated to it.
    pub struct Rule {
        /// Without it, the caller's only open conversation.
        pub id: Option<ConversationId>,
        pub allow: bool,
    }

    /// Ends a conversation. Its opener, its convener or the Chief may.
    pub struct Close {
        pub id: ConversationId,
    }

    /// Shows a conversation, and the caller's lines that follow the one numbered `after`. With `wait_ms` it waits for one.
    pub struct Show {
        pub id: ConversationId,
        #[serde(default)]
        pub after: u64,
        /// Gives the lines that the caller has heard as envelopes instead.
        #[serde(default)]
        pub as_envelopes: bool,
    }

    /// Lists the caller's open conversations, and for the Chief all of them.
    pub struct List {
        pub cursor: Option<String>,
    }

    /// Lists the outside agents that have something coming. With `wait_ms` it waits until `version` is out of date.
    pub struct ShowDue {
        pub version: Option<u64>,
    }

    /// Gives the next envelope for an outside agent.
    #[derive(Eq, PartialOrd, Ord)]
    pub struct ShowParcel {
        pub id: ConversationId,
        pub name: Name,
    }

    /// Gives an outside agent's reply to a parcel, or why it has none. A line is answered once.
    pub struct Delivered {
        pub id: ConversationId,
        pub name: Name,
        pub line: u64,
        pub reply: Option<Value>,
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub problem: Option<String>,
    }
}

data! {
    /// One of Open Floor's twelve events, in the strict form.
    #[serde(rename_all = "camelCase")]
    pub struct FloorEvent {
        pub event_type: FloorEventType,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub to: Option<Addressee>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        pub parameters: Map<String, Value>,
    }

    #[serde(rename_all = "camelCase")]
    pub struct Addressee {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub speaker_uri: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub service_url: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub private: bool,
    }

    pub struct Move {
        /// Whose credential or address it came from.
        pub from: Name,
        /// The name that the event's `to` stands for, if there is one.
        pub to: Option<Name>,
        pub event: FloorEvent,
        /// The convener has seen and allowed it.
        pub is_approved: bool,
    }

    pub struct Line {
        pub number: u64,
        pub at: Timestamp,
        #[serde(flatten)]
        pub said: Move,
        pub fate: Fate,
        pub heard_by: Vec<Name>,
        /// Why it was dropped.
        pub why: Option<String>,
    }

    pub struct Seat {
        pub name: Name,
        pub state: FloorState,
        pub has_rights: bool,
    }

    #[schemars(rename = "OpenFloor")]
    pub struct Floor {
        pub id: ConversationId,
        pub opened_by: Name,
        pub convener: Option<Name>,
        pub seats: Vec<Seat>,
        pub turns: u32,
        pub max_turns: u32,
        pub lines: u64,
        pub last_at: Timestamp,
        /// The line that waits for the convener.
        pub delegated: Option<u64>,
        /// Why it was closed.
        pub closed: Option<String>,
        pub source: Option<Source>,
    }

    /// The task that a conversation serves, and where that came from.
    #[schemars(rename = "FloorSource")]
    pub struct Source {
        pub task_id: TaskId,
        pub chain: Vec<Name>,
        pub origin: Option<Origin>,
        pub trace: Option<String>,
    }

    pub struct Outsiders {
        pub outsiders: Vec<Outsider>,
    }

    pub struct FloorReply {
        pub conversation: Floor,
    }

    pub struct Floors {
        pub conversations: Vec<Floor>,
        pub cursor: Option<String>,
    }

    pub struct Posted {
        pub envelope: Value,
    }

    pub struct Transcript {
        pub conversation: Floor,
        pub lines: Vec<Line>,
        /// Where to go on from.
        pub after: u64,
        /// Each line as an envelope, if that was asked for.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub envelopes: Vec<Value>,
    }

    pub struct Due {
        pub version: u64,
        pub parcels: Vec<ShowParcel>,
    }

    pub struct Parcel {
        pub line: u64,
        pub envelope: Value,
        pub outsider: Outsider,
        pub trace: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        OutsiderAdded { outsider: Box<Outsider> },
        OutsiderRemoved { name: Name },
        /// A start waits to hear about its task.
        FloorPending { ticket: String, by: Name, start: Start },
        FloorSettled { ticket: String },
        FloorOpened { conversation: Box<Floor> },
        /// These wait their turn or, with `first`, go before all that do.
        FloorHeard { id: ConversationId, moves: Vec<Move>, first: bool },
        /// The delegated line no longer waits.
        FloorRuled { id: ConversationId },
        /// The next line. It is a move that goes `ahead` of those that wait, or else the first of them.
        FloorMoved { id: ConversationId, ahead: Option<Box<Move>>, fate: Fate, heard_by: Vec<Name>, why: Option<String> },
        /// An outside agent has answered its oldest line or, if `is_lost`, gets none of those that wait for it.
        FloorDelivered { id: ConversationId, name: Name, is_lost: bool },
        FloorClosed { id: ConversationId, reason: String },
    }
}

impl FloorState {
    pub fn is_present(self) -> bool {
        !matches!(self, Self::NotJoined | Self::Left)
    }
}

impl FloorEvent {
    /// An utterance's words.
    pub fn text(&self) -> Option<String> {
        let tokens = self.parameters.get("dialogEvent")?["features"]["text"]["tokens"].as_array()?;
        let word = |token: &Value| match token.get("value").or(token.get("valueUrl")) {
            Some(Value::String(text)) => text.clone(),
            other => other.map(Value::to_string).unwrap_or_default(),
        };
        Some(tokens.iter().map(word).collect())
    }
}

impl Move {
    pub fn is_private(&self) -> bool {
        self.event.event_type == FloorEventType::Utterance && self.event.to.as_ref().is_some_and(|to| to.private)
    }

    /// Whoever sent each. It is how a convener's reply is known for the event that it was given.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let gist = |said: &Self| (said.event.event_type, said.to.clone(), said.is_private(), said.event.text());
        gist(self) == gist(other)
    }

    pub fn speaker(&self) -> &str {
        if self.from.is_adapter() { "the floor manager" } else { self.from.as_str() }
    }

    /// What it does, in words that follow its sender's name.
    pub fn deed(&self) -> String {
        use FloorEventType::*;
        let whom = self.to.as_ref().map_or("someone", Name::as_str);
        let deed = match self.event.event_type {
            Utterance if self.is_private() => format!("whispers to {whom}"),
            Utterance if self.to.is_some() => format!("says to {whom}"),
            Utterance => "says".to_owned(),
            Invite => format!("invites {whom}"),
            AcceptInvite => "joins".to_owned(),
            DeclineInvite => "declines".to_owned(),
            Uninvite => format!("removes {whom}"),
            Bye => "leaves".to_owned(),
            GetManifests => "asks for manifests".to_owned(),
            PublishManifests => "publishes manifests".to_owned(),
            RequestFloor => "asks for the floor".to_owned(),
            GrantFloor => format!("gives {whom} the floor"),
            RevokeFloor => format!("takes the floor from {whom}"),
            YieldFloor => "yields the floor".to_owned(),
        };
        self.event.text().or(self.event.reason.clone()).map_or(deed.clone(), |words| format!("{deed}: {words}"))
    }
}

impl Transcript {
    /// Whether no line will follow these.
    pub fn is_over(&self) -> bool {
        self.conversation.closed.is_some() && self.after == self.conversation.lines
    }
}

impl Floor {
    pub fn seat(&self, name: &Name) -> Option<&Seat> {
        self.seats.iter().find(|seat| seat.name == *name)
    }

    pub fn present(&self) -> impl Iterator<Item = &Seat> {
        self.seats.iter().filter(|seat| seat.state.is_present())
    }

    pub fn has(&self, name: &Name) -> bool {
        self.present().any(|seat| seat.name == *name)
    }
}
