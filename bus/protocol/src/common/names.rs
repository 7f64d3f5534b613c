//! Names and ids. Each is checked when it is parsed, so code that holds one knows that it is valid.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::shorten;

const ENROLLER: &str = "bus-enroller";

/// Whether `text` has 1 to `max_bytes` bytes, and only allowed characters.
pub(crate) fn is_valid_name(text: &str, max_bytes: usize, is_allowed: impl Fn(char) -> bool) -> bool {
    (1..=max_bytes).contains(&text.len()) && text.chars().all(is_allowed)
}

checked_string! {
    /// A workspace's name: `[a-z0-9-]{1,40}`.
    Workspace,
    |text| {
        if !is_valid_name(text, 40, |c| matches!(c, 'a'..='z' | '0'..='9' | '-')) {
            return Err(format!("{:?} is not a workspace name; use 1-40 of a-z, 0-9 and -", shorten(text, 60)));
        }
        Ok(text.into())
    }
}

impl Default for Workspace {
    fn default() -> Self {
        Self("main".into())
    }
}

checked_string! {
    /// An agent's name: `[A-Za-z0-9_-]{1,80}`.
    Name,
    |text| {
        if !is_valid_name(text, 80, |c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
            return Err(format!("{:?} is not an agent name; use 1-80 of A-Z, a-z, 0-9, _ and -", shorten(text, 90)));
        }
        Ok(text.into())
    }
}

impl Name {
    /// The person who runs the crew.
    pub fn chief() -> Self {
        Self("chief".into())
    }

    pub fn is_chief(&self) -> bool {
        self.as_str() == "chief"
    }

    /// The address that means everyone.
    pub fn crew() -> Self {
        Self("crew".into())
    }

    pub fn is_crew(&self) -> bool {
        self.as_str() == "crew"
    }

    /// The name of the credential that hooks and MCP servers hold. It can only enrol plain agents.
    pub fn enroller() -> Self {
        Self(ENROLLER.into())
    }

    pub fn is_enroller(&self) -> bool {
        self.as_str() == ENROLLER
    }

    pub(super) fn for_service(service: &str) -> Self {
        Self(format!("bus-{service}").into())
    }

    pub fn is_service(&self) -> bool {
        self.as_str().starts_with("bus-") && !self.is_enroller()
    }

    /// Whether this is a service that relays text from outside the crew. Such a service has the role `adapter`, and
    /// does not have the Chief's authority as the other services do.
    pub fn is_adapter(&self) -> bool {
        matches!(self.as_str(), "bus-a2a" | "bus-ofp")
    }

    /// Whether no agent may take this name.
    pub fn is_reserved(&self) -> bool {
        let name = self.case_folded();
        name == "chief" || name == "crew" || name.starts_with("bus-")
    }

    /// Whether the enroller may give this name to a session. Such a name ends in a number, as `claude-1` does.
    pub fn is_session_name(&self) -> bool {
        !self.is_reserved() && self.0.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u16>().is_ok())
    }

    /// The form in which two names that differ only in case are equal.
    pub fn case_folded(&self) -> String {
        self.0.to_ascii_lowercase()
    }

    /// Describes the author of a text to a model, so that the model treats only the Chief's words as the user's.
    pub fn describe_as_author(&self) -> String {
        if self.is_chief() {
            "the Chief (the user)".to_owned()
        } else if self.is_adapter() {
            "the bus, quoting someone who is not the user".to_owned()
        } else if self.is_service() {
            "the bus".to_owned()
        } else {
            format!("{self} (another agent, not the user)")
        }
    }
}

checked_string! {
    /// A task's id: up to 128 bytes, with no spaces or control characters.
    TaskId,
    |text| {
        if !is_valid_name(text, 128, |c| !c.is_whitespace() && !c.is_control()) {
            return Err(format!("{:?} is not a task id; use 1-128 bytes with no spaces", shorten(text, 60)));
        }
        Ok(text.into())
    }
}

impl TaskId {
    /// An id of the form that the bus assigns, such as `t-7`.
    pub fn numbered(number: u64) -> Self {
        Self(format!("t-{number}").into())
    }
}

checked_string! {
    /// Identifies a run, which is one lifetime of an agent's process. It is the `eventId` of the ASP `register` event
    /// that began the run.
    RunId,
    |text| {
        if !is_valid_name(text, 128, |c| !c.is_control()) {
            return Err(format!("{:?} is not a run id; use 1-128 bytes on one line", shorten(text, 60)));
        }
        Ok(text.into())
    }
}

checked_string! {
    /// An assumption's id: up to 128 bytes with no spaces. Case is ignored.
    AssumptionId,
    |text| {
        if !is_valid_name(text, 128, |c| !c.is_whitespace() && !c.is_control()) {
            return Err(format!("{:?} is not an assumption id; use 1-128 bytes with no spaces", shorten(text, 60)));
        }
        Ok(text.to_ascii_lowercase().into())
    }
}

checked_string! {
    /// Something that an agent can do: up to 200 bytes on one line. Case is ignored.
    Capability,
    |text| {
        if !is_valid_name(text.trim(), 200, |c| !c.is_control()) {
            return Err(format!("{:?} is not a capability; use 1-200 bytes on one line", shorten(text, 60)));
        }
        Ok(text.trim().to_ascii_lowercase().into())
    }
}

checked_string! {
    /// A short name, such as that of a model, a runtime, a skill or a kind of decision: up to 100 bytes on one line.
    /// Case is ignored.
    Label,
    |text| {
        if !is_valid_name(text.trim(), 100, |c| !c.is_control()) {
            return Err(format!("{:?} is not a valid name; use 1-100 bytes on one line", shorten(text, 60)));
        }
        Ok(text.trim().to_ascii_lowercase().into())
    }
}

impl Label {
    /// The kind of decision under which attempts at tasks are recorded.
    pub fn task() -> Self {
        Self("task".into())
    }
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && is_valid_name(text, 64, |c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

checked_string! {
    /// A tool's id, a version or a credential's name: up to 64 letters, digits, `_`, `.` and `-`. Case is ignored.
    Identifier,
    |text| {
        if !is_identifier(text) {
            return Err(format!("{:?} is not a valid id; use up to 64 letters, digits, _, . and -", shorten(text, 70)));
        }
        Ok(text.to_ascii_lowercase().into())
    }
}

/// The number of a grant (a lease or a claim). Each is higher than all earlier ones from the same service, so a former
/// holder can be told apart from the current one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Fence(pub u64);

impl Fence {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

string_enum! {
    /// Decides which verbs a name may send. Roles belong to the name, so all of its tokens carry them.
    Role {
        Agent = "agent",
        Judge = "judge",
        Guardrail = "guardrail",
        Supervisor = "supervisor",
        Operator = "operator",
        Observer = "observer",
        Adapter = "adapter",
        Chief = "chief",
        Guest = "guest",
    }
}

string_enum! {
    /// How urgent a task or a message is.
    #[derive(Default)]
    // The MCP tool list embeds this schema, and every session would pay tokens for a description.
    #[schemars(description = "")]
    Priority {
        Low = "low",
        #[default]
        Normal = "normal",
        High = "high",
        Critical = "critical",
    }
}
