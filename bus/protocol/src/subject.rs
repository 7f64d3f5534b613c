//! The public subjects and headers.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Name, ServiceName, Workspace, verb::Spec};

/// Lets the Chief or an adapter act for another name.
pub const AS_HEADER: &str = "Crewbus-As";
/// Names the run that a request belongs to.
pub const RUN_HEADER: &str = "Crewbus-Run";
/// A W3C trace context. It is written in lower case, and read in any.
pub const TRACE_HEADER: &str = "traceparent";
/// `<upload id> <part> <parts>`, counting from 1, on each part of a request that is too large for one message.
pub const PART_HEADER: &str = "Crewbus-Part";

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// An id from another protocol, as one token of a subject.
pub fn encode(id: &str) -> String {
    utf8_percent_encode(id, ENCODED).to_string()
}

pub fn decode(token: &str) -> Option<String> {
    percent_decode_str(token).decode_utf8().ok().map(Into::into)
}

/// A subject on which the bus publishes.
#[derive(Clone, Debug, PartialEq)]
pub enum Outbound {
    Chief,
    Inbox(Name),
    Status(String),
    Event(String),
}

impl Workspace {
    /// Where `me` sends a verb.
    pub fn inbound(&self, spec: &Spec, me: &str) -> String {
        match spec.door {
            Some((door, _)) => ["crew", self.as_str(), door, me].join("."),
            None => ["crew", self.as_str(), "cmd", spec.service.as_str(), spec.verb, me].join("."),
        }
    }

    /// Matches every command for one service.
    pub fn commands(&self, service: ServiceName) -> String {
        format!("crew.{self}.cmd.{service}.*.*")
    }

    pub fn outbound(&self, subject: &Outbound) -> String {
        let own = |kind, last: &str| ["crew", self.as_str(), kind, last].join(".");
        match subject {
            Outbound::Chief => format!("crew.{self}.chief"),
            Outbound::Inbox(name) => own("inbox", name.as_str()),
            Outbound::Status(agent_id) => own("status", &encode(agent_id)),
            Outbound::Event(kind) => own("event", kind),
        }
    }

    /// Replies to `me` go only to subjects that begin with this and a dot.
    pub fn reply_prefix(&self, me: &Name) -> String {
        ["_INBOX", self.as_str(), me.as_str()].join(".")
    }

    /// All that `me` may publish on.
    pub fn may_publish(&self, me: &Name) -> Vec<String> {
        ["send", "asp", "escalate", "cmd.*.*"].map(|door| format!("crew.{self}.{door}.{me}")).into()
    }

    /// All that `me` may subscribe to.
    pub fn may_subscribe(&self, me: &Name, is_chief: bool, is_isolated: bool) -> Vec<String> {
        let mut subjects = vec![format!("{}.>", self.reply_prefix(me)), self.outbound(&Outbound::Inbox(me.clone()))];
        if !is_isolated {
            subjects.extend(["status", "event"].map(|kind| format!("crew.{self}.{kind}.>")));
        }
        subjects.extend(is_chief.then(|| self.outbound(&Outbound::Chief)));
        subjects
    }
}
