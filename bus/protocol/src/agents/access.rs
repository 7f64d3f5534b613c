//! The `access` service, which keeps each name's tokens and roles.

use crate::{
    Name, Role,
    verb::{ANYONE, CHIEF_ONLY},
};

verbs! {
    service: Access, schemas: "access";
    "issue" Issue -> MemberReply, Deduplicated, CHIEF_ONLY;
    "enrol" Enrol -> MemberReply, Deduplicated, CHIEF_ONLY;
    "revoke" Revoke -> MemberReply, Deduplicated, CHIEF_ONLY;
    "authenticate" Authenticate -> MemberReply, LeaderConfirmed, CHIEF_ONLY;
    "list" List -> Members, LeaderConfirmed, CHIEF_ONLY;
    "whoami" Whoami -> MemberReply, Immediate, ANYONE;
}

page!(Members.members: Member);

requests! {
    /// Adds a token to a registered name. The caller generates the token, and sends only its hash.
    pub struct Issue {
        pub name: Name,
        /// The SHA-256, in hex, of `crewbus.<workspace>.<name>.<random text>`.
        #[schemars(pattern("^[0-9a-f]{64}$"))]
        pub token_hash: String,
        /// Replaces the name's roles. If this is empty, the name keeps its roles, and a new name gets `agent`.
        #[serde(default)]
        #[schemars(length(max = 8))]
        pub roles: Vec<Role>,
        /// Further ASP ids for which this name may report as `self`. `*` and `?` are wildcards.
        #[serde(default)]
        #[schemars(length(max = 32), inner(length(min = 1, max = 256)))]
        pub agent_ids: Vec<String>,
    }

    /// Gives a registered session name, such as `claude-1`, its first token and the role `agent`. `bus-enroller` may
    /// send it.
    pub struct Enrol {
        pub name: Name,
        #[schemars(pattern("^[0-9a-f]{64}$"))]
        pub token_hash: String,
    }

    /// Revokes all of a name's tokens, and closes its connections.
    pub struct Revoke {
        pub name: Name,
    }

    /// Checks whether a token is valid.
    pub struct Authenticate {
        pub name: Name,
        pub token_hash: String,
    }

    /// Lists the names that have been given tokens.
    #[derive(Default)]
    pub struct List {
        pub cursor: Option<String>,
    }

    /// Shows the caller's roles.
    pub struct Whoami {}
}

data! {
    /// A name that has been given tokens.
    pub struct Member {
        pub name: Name,
        pub roles: Vec<Role>,
        /// The patterns of the further ASP ids for which it may report as `self`.
        pub agent_ids: Vec<String>,
        /// How many valid tokens it has.
        pub tokens: usize,
        /// The bus closes the name's connections that were admitted under a lower generation.
        pub generation: u64,
        /// Whether its role keeps it from reading the log and subscribing to events.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub isolated: bool,
    }

    /// One name's roles and tokens.
    pub struct MemberReply {
        pub member: Member,
    }

    /// One page of names.
    pub struct Members {
        pub members: Vec<Member>,
        pub cursor: Option<String>,
    }

    /// An event of the `access` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        TokenIssued { name: Name, token_hash: String, roles: Vec<Role>, agent_ids: Vec<String>, generation: u64 },
        TokenRevoked { name: Name, generation: u64 },
    }
}
