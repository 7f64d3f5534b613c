//! A conversation, its participants, and the events that they send.

use serde_json::{Map, Value};

use crate::{Name, TaskId, Timestamp, common::names::is_valid_name, shorten, task::Origin, value_to_text};

checked_string! {
    /// A conversation's id: up to 200 bytes on one line.
    ConversationId,
    |text| {
        if !is_valid_name(text, 200, |c| !c.is_control()) {
            return Err(format!("{:?} is not a conversation id; use 1-200 bytes on one line", shorten(text, 60)));
        }
        Ok(text.into())
    }
}

string_enum! {
    /// The twelve types of Open Floor event.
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

string_enum! {
    /// A state of ASP's floor dimension.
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

string_enum! {
    /// What the floor manager did with an event: passed it on, delegated it to the convener, or dropped it.
    Disposition {
        Passed = "passed",
        Delegated = "delegated",
        Dropped = "dropped",
    }
}

data! {
    /// An Open Floor event, in the strict form.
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

    /// Whom an event is addressed to.
    #[serde(rename_all = "camelCase")]
    pub struct Addressee {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub speaker_uri: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub service_url: Option<String>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub private: bool,
    }

    /// An event, and who sent it.
    pub struct SentEvent {
        /// The name whose token or address it came from.
        pub from: Name,
        /// The name that the event's `to` refers to, if there is one.
        pub to: Option<Name>,
        pub event: FloorEvent,
        /// Whether the convener has seen and allowed it.
        pub is_approved: bool,
    }

    /// One line of a conversation's transcript: an event, and what was done with it.
    pub struct TranscriptLine {
        pub number: u64,
        pub at: Timestamp,
        #[serde(flatten)]
        pub sent: SentEvent,
        #[serde(rename = "fate")]
        pub disposition: Disposition,
        /// The participants that it was passed to.
        pub heard_by: Vec<Name>,
        /// Why it was dropped.
        pub why: Option<String>,
    }

    /// A participant in a conversation.
    pub struct Participant {
        pub name: Name,
        pub state: FloorState,
        /// Whether it has floor rights, which allow it to speak.
        pub has_rights: bool,
    }

    /// A conversation.
    #[schemars(rename = "OpenFloor")]
    pub struct Floor {
        pub id: ConversationId,
        pub opened_by: Name,
        pub convener: Option<Name>,
        /// The participants, including those that have left.
        #[serde(rename = "seats")]
        pub participants: Vec<Participant>,
        /// The number of utterances so far.
        pub turns: u32,
        pub max_turns: u32,
        /// The number of lines in its transcript.
        pub lines: u64,
        pub last_at: Timestamp,
        /// The number of the line that waits for the convener.
        pub delegated: Option<u64>,
        /// Why it was closed. Absent while it is open.
        pub closed: Option<String>,
        pub source: Option<Source>,
    }

    /// The task that a conversation is for, and where that task came from.
    #[schemars(rename = "FloorSource")]
    pub struct Source {
        pub task_id: TaskId,
        pub chain: Vec<Name>,
        pub origin: Option<Origin>,
        pub trace: Option<String>,
    }
}

impl FloorState {
    /// Whether a participant in this state is in the conversation, or is invited to it.
    pub fn is_present(self) -> bool {
        !matches!(self, Self::NotJoined | Self::Left)
    }
}

impl FloorEvent {
    /// The words of an utterance.
    pub fn text(&self) -> Option<String> {
        let tokens = self.parameters.get("dialogEvent")?["features"]["text"]["tokens"].as_array()?;
        let values = tokens.iter().filter_map(|token| token.get("value").or(token.get("valueUrl")));
        Some(values.map(value_to_text).collect())
    }
}

impl SentEvent {
    pub fn is_private(&self) -> bool {
        self.event.event_type == FloorEventType::Utterance && self.event.to.as_ref().is_some_and(|to| to.private)
    }

    /// Whether the two are the same event, whoever sent each. That is how the floor manager recognises a delegated
    /// event in the convener's reply.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.event.event_type == other.event.event_type
            && self.to == other.to
            && self.is_private() == other.is_private()
            && self.event.text() == other.event.text()
    }

    /// The sender, as a transcript names it.
    pub fn speaker(&self) -> &str {
        if self.from.is_adapter() { "the floor manager" } else { self.from.as_str() }
    }

    /// Describes the event in words that follow its sender's name, such as "says to ana: Hello".
    pub fn describe(&self) -> String {
        let action = self.describe_action();
        match self.event.text().or_else(|| self.event.reason.clone()) {
            Some(words) => format!("{action}: {words}"),
            None => action,
        }
    }

    fn describe_action(&self) -> String {
        use FloorEventType::*;

        let addressee = self.to.as_ref().map_or("someone", Name::as_str);
        match self.event.event_type {
            Utterance if self.is_private() => format!("whispers to {addressee}"),
            Utterance if self.to.is_some() => format!("says to {addressee}"),
            Utterance => "says".to_owned(),
            Invite => format!("invites {addressee}"),
            AcceptInvite => "joins".to_owned(),
            DeclineInvite => "declines".to_owned(),
            Uninvite => format!("removes {addressee}"),
            Bye => "leaves".to_owned(),
            GetManifests => "asks for manifests".to_owned(),
            PublishManifests => "publishes manifests".to_owned(),
            RequestFloor => "asks for the floor".to_owned(),
            GrantFloor => format!("gives {addressee} the floor"),
            RevokeFloor => format!("takes the floor from {addressee}"),
            YieldFloor => "yields the floor".to_owned(),
        }
    }
}

impl Floor {
    /// The participant with this name, even if it has left.
    pub fn participant(&self, name: &Name) -> Option<&Participant> {
        self.participants.iter().find(|participant| participant.name == *name)
    }

    /// The participants that are in the conversation, or are invited to it.
    pub fn present(&self) -> impl Iterator<Item = &Participant> {
        self.participants.iter().filter(|participant| participant.state.is_present())
    }

    /// Whether `name` is among [`Self::present`].
    pub fn has_participant(&self, name: &Name) -> bool {
        self.present().any(|participant| participant.name == *name)
    }
}
