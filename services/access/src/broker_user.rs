//! The user name under which the broker lists a connection. `callout` writes it, and `evict` reads it back.

use std::fmt;

use crewbus_protocol::{Workspace, access::Member};

/// It is written as `<workspace>.<name>.<generation>`.
pub(crate) struct BrokerUser {
    /// `<workspace>.<name>`.
    pub identity: String,
    /// The name's generation when the connection was admitted.
    pub generation: u64,
}

impl BrokerUser {
    /// The user that a new connection of this member gets.
    pub fn new(workspace: &Workspace, member: &Member) -> Self {
        Self { identity: format!("{workspace}.{}", member.name), generation: member.generation }
    }

    /// Returns `None` for a user name that is not in this form.
    pub fn parse(text: &str) -> Option<Self> {
        let (identity, generation) = text.rsplit_once('.')?;
        Some(Self { identity: identity.to_owned(), generation: generation.parse().ok()? })
    }
}

impl fmt::Display for BrokerUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.identity, self.generation)
    }
}
