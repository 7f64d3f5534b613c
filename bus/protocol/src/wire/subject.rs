//! The public NATS subjects and headers. `subjects.md` describes them for users.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::verb::VerbSpec;
use crate::{Name, ServiceName, Workspace};

/// Lets the Chief or an adapter act for another name.
pub const AS_HEADER: &str = "Crewbus-As";
/// Names the run that a request belongs to.
pub const RUN_HEADER: &str = "Crewbus-Run";
/// A W3C trace context. We write the name in lower case, and read it in any case.
pub const TRACE_HEADER: &str = "traceparent";
/// Marks each part of a request that is too large for one message: `<upload id> <part> <parts>`, counting from 1.
pub const PART_HEADER: &str = "Crewbus-Part";

const ESCAPED_CHARS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Percent-encodes an id from another protocol, so that it is one token of a subject.
pub fn encode(id: &str) -> String {
    utf8_percent_encode(id, ESCAPED_CHARS).to_string()
}

/// Reverses [`encode`]. Gives `None` if the result is not UTF-8.
pub fn decode(token: &str) -> Option<String> {
    percent_decode_str(token).decode_utf8().ok().map(Into::into)
}

/// A subject on which the bus publishes.
#[derive(Clone, Debug, PartialEq)]
pub enum OutboundSubject {
    /// New escalations.
    Chief,
    /// The mail for one agent.
    Inbox(Name),
    /// The ASP events about one agent id.
    Status(String),
    /// The public ledger events of one kind.
    Event(String),
}

impl Workspace {
    /// The subject on which `sender` sends a verb.
    pub fn request_subject(&self, spec: &VerbSpec, sender: &str) -> String {
        match spec.custom_subject {
            Some(super::verb::CustomSubject { segment: subject, .. }) => {
                ["crew", self.as_str(), subject, sender].join(".")
            }
            None => ["crew", self.as_str(), "cmd", spec.service.as_str(), spec.verb, sender].join("."),
        }
    }

    /// The subject pattern that matches every command for one service.
    pub fn command_wildcard(&self, service: ServiceName) -> String {
        format!("crew.{self}.cmd.{service}.*.*")
    }

    /// The full text of a subject on which the bus publishes.
    pub fn outbound_subject(&self, subject: &OutboundSubject) -> String {
        let join = |kind, last_token: &str| ["crew", self.as_str(), kind, last_token].join(".");
        match subject {
            OutboundSubject::Chief => format!("crew.{self}.chief"),
            OutboundSubject::Inbox(name) => join("inbox", name.as_str()),
            OutboundSubject::Status(agent_id) => join("status", &encode(agent_id)),
            OutboundSubject::Event(kind) => join("event", kind),
        }
    }

    /// Replies to `name` go only to subjects that begin with this and a dot.
    pub fn reply_prefix(&self, name: &Name) -> String {
        ["_INBOX", self.as_str(), name.as_str()].join(".")
    }

    /// The subject patterns on which `name` may publish.
    pub fn publish_permissions(&self, name: &Name) -> Vec<String> {
        ["send", "asp", "escalate", "cmd.*.*"].map(|path| format!("crew.{self}.{path}.{name}")).into()
    }

    /// The subject patterns to which `name` may subscribe. An isolated agent gets only its own replies and mail.
    pub fn subscribe_permissions(&self, name: &Name, is_chief: bool, is_isolated: bool) -> Vec<String> {
        let replies = format!("{}.>", self.reply_prefix(name));
        let inbox = self.outbound_subject(&OutboundSubject::Inbox(name.clone()));
        let mut subjects = vec![replies, inbox];
        if !is_isolated {
            subjects.push(format!("crew.{self}.status.>"));
            subjects.push(format!("crew.{self}.event.>"));
        }
        if is_chief {
            subjects.push(self.outbound_subject(&OutboundSubject::Chief));
        }
        subjects
    }
}
