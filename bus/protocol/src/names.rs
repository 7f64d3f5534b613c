//! The names of things. Each is parsed at the door.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::shorten;

const ENROLLER: &str = "bus-enroller";

fn spelled(text: &str, max: usize, allowed: impl Fn(char) -> bool) -> bool {
    (1..=max).contains(&text.len()) && text.chars().all(allowed)
}

checked_string! {
    /// A workspace: `[a-z0-9-]{1,40}`.
    Workspace,
    |text| match spelled(text, 40, |c| matches!(c, 'a'..='z' | '0'..='9' | '-')) {
        true => Ok(text.into()),
        false => Err(format!("{:?} is not a workspace name; use 1-40 of a-z, 0-9 and -", shorten(text, 60))),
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
    |text| match spelled(text, 80, |c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
        true => Ok(text.into()),
        false => Err(format!("{:?} is not an agent name; use 1-80 of A-Z, a-z, 0-9, _ and -", shorten(text, 90))),
    }
}

impl Name {
    pub fn chief() -> Self {
        Self("chief".into())
    }

    /// How a model is told who wrote a text, so that it takes only the Chief's words for the user's.
    pub fn as_author(&self) -> String {
        match self {
            _ if self.is_chief() => "the Chief (the user)".to_owned(),
            _ if self.is_adapter() => "the bus, quoting someone who is not the user".to_owned(),
            _ if self.is_service() => "the bus".to_owned(),
            _ => format!("{self} (another agent, not the user)"),
        }
    }

    pub fn is_chief(&self) -> bool {
        self.as_str() == "chief"
    }

    pub fn crew() -> Self {
        Self("crew".into())
    }

    /// The address that means everyone.
    pub fn is_crew(&self) -> bool {
        self.as_str() == "crew"
    }

    /// The name of the credential that can only enrol plain agents.
    pub fn enroller() -> Self {
        Self(ENROLLER.into())
    }

    pub fn is_enroller(&self) -> bool {
        self.as_str() == ENROLLER
    }

    /// Whether the enroller may give it out. It ends in a number, as `claude-1` does.
    pub fn is_for_sessions(&self) -> bool {
        !self.is_reserved() && self.0.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u16>().is_ok())
    }

    pub fn is_service(&self) -> bool {
        self.as_str().starts_with("bus-") && !self.is_enroller()
    }

    /// A service that carries the words of outsiders. It has the role `adapter`, and not the Chief's authority.
    pub fn is_adapter(&self) -> bool {
        matches!(self.as_str(), "bus-a2a" | "bus-ofp")
    }

    pub fn is_reserved(&self) -> bool {
        let folded = self.folded();
        folded == "chief" || folded == "crew" || folded.starts_with("bus-")
    }

    /// The form in which two names that differ only in case are equal.
    pub fn folded(&self) -> String {
        self.0.to_ascii_lowercase()
    }
}

checked_string! {
    /// A task's id: up to 128 bytes, with no spaces or control characters.
    TaskId,
    |text| match spelled(text, 128, |c| !c.is_whitespace() && !c.is_control()) {
        true => Ok(text.into()),
        false => Err(format!("{:?} is not a task id; use 1-128 bytes with no spaces", shorten(text, 60))),
    }
}

impl TaskId {
    pub fn numbered(n: u64) -> Self {
        Self(format!("t-{n}").into())
    }
}

checked_string! {
    /// One life of an agent's process: the `eventId` of the ASP `register` that began it.
    RunId,
    |text| match spelled(text, 128, |c| !c.is_control()) {
        true => Ok(text.into()),
        false => Err(format!("{:?} is not a run id; use 1-128 bytes on one line", shorten(text, 60))),
    }
}

checked_string! {
    /// An assumption's id: up to 128 bytes with no spaces, in any case.
    AssumptionId,
    |text| match spelled(text, 128, |c| !c.is_whitespace() && !c.is_control()) {
        true => Ok(text.to_ascii_lowercase().into()),
        false => Err(format!("{:?} is not an assumption's id; use 1-128 bytes with no spaces", shorten(text, 60))),
    }
}

checked_string! {
    /// Something that an agent can do: up to 200 bytes on one line, in any case.
    Capability,
    |text| match spelled(text.trim(), 200, |c| !c.is_control()) {
        true => Ok(text.trim().to_ascii_lowercase().into()),
        false => Err(format!("{:?} is not a capability; use 1-200 bytes on one line", shorten(text, 60))),
    }
}

checked_string! {
    /// A kind of decision, a model, a runtime or a skill: up to 100 bytes on one line, in any case.
    Label,
    |text| match spelled(text.trim(), 100, |c| !c.is_control()) {
        true => Ok(text.trim().to_ascii_lowercase().into()),
        false => Err(format!("{:?} will not do as a name; use 1-100 bytes on one line", shorten(text, 60))),
    }
}

impl Label {
    /// The kind of a task's attempt.
    pub fn task() -> Self {
        Self("task".into())
    }
}

/// The number of a grant. Each exceeds all earlier ones of its service.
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

/// Declares an enum of fixed words, with one spelling for JSON, subjects and the command line.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text));
                let choices = [$($word),+];
                found.copied().ok_or_else(|| format!("{:?} is not one of {}", $crate::shorten(text, 60), choices.join(", ")))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

words! {
    /// What a name may do. All of a name's tokens carry its roles.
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

words! {
    #[derive(Default)]
    Priority {
        Low = "low",
        #[default]
        Normal = "normal",
        High = "high",
        Critical = "critical",
    }
}

words! {
    /// A part of the bus that `crewbus serve` can run.
    ServiceName {
        Access = "access",
        Registry = "registry",
        Lease = "lease",
        Delegation = "delegation",
        Mail = "mail",
        Escalation = "escalation",
        Status = "status",
        Memory = "memory",
        Usage = "usage",
        Tools = "tools",
        Invoker = "invoker",
        Prompts = "prompts",
        Eval = "eval",
        Conversation = "conversation",
        Runner = "runner",
        A2a = "a2a",
        Ofp = "ofp",
        Ledger = "ledger",
        Gateway = "gateway",
    }
}

impl ServiceName {
    /// The name under which this service speaks.
    pub fn speaker(self) -> Name {
        Name(format!("bus-{self}").into())
    }

    /// The services that keep state in the ledger, and so have a leader.
    pub fn stateful() -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(|service| !matches!(service, Self::Invoker | Self::Runner | Self::Ledger | Self::Gateway))
    }
}
