//! Tokens and roles.

use crate::{
    Name, Role,
    verb::{ANYONE, CHIEF},
};

verbs! { Access:
    "issue" Issue -> MemberReply, Once, CHIEF;
    "enrol" Enrol -> MemberReply, Once, CHIEF;
    "revoke" Revoke -> MemberReply, Once, CHIEF;
    "authenticate" Authenticate -> MemberReply, Confirmed, CHIEF;
    "list" List -> Members, Confirmed, CHIEF;
    "whoami" Whoami -> MemberReply, AtOnce, ANYONE;
}

page!(Members.members: Member);

requests! {
    /// Adds a token to a registered name. The caller makes the token and sends only its hash.
    pub struct Issue {
        pub name: Name,
        /// SHA-256, in hex, of `crewbus.<workspace>.<name>.<random text>`.
        #[schemars(pattern("^[0-9a-f]{64}$"))]
        pub token_hash: String,
        /// Replaces the name's roles. Without it a name keeps its roles, and a new one is an `agent`.
        #[serde(default)]
        #[schemars(length(max = 8))]
        pub roles: Vec<Role>,
        /// Adds ASP ids, with `*` and `?` as wildcards, for which this name reports as `self`.
        #[serde(default)]
        #[schemars(length(max = 32), inner(length(min = 1, max = 256)))]
        pub agent_ids: Vec<String>,
    }

    /// Gives its first token, and the role `agent`, to a registered name like `claude-1`. `bus-enroller` may send it.
    pub struct Enrol {
        pub name: Name,
        #[schemars(pattern("^[0-9a-f]{64}$"))]
        pub token_hash: String,
    }

    /// Ends all of a name's tokens and closes its connections.
    pub struct Revoke {
        pub name: Name,
    }

    /// Says whether a token is good.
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
    pub struct Member {
        pub name: Name,
        pub roles: Vec<Role>,
        pub agent_ids: Vec<String>,
        /// How many of its tokens are good.
        pub tokens: usize,
        /// Connections that were admitted under a lower number get closed.
        pub generation: u64,
        /// Its role keeps it from reading the log and hearing events.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub isolated: bool,
    }

    pub struct MemberReply {
        pub member: Member,
    }

    pub struct Members {
        pub members: Vec<Member>,
        pub cursor: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        TokenIssued { name: Name, token_hash: String, roles: Vec<Role>, agent_ids: Vec<String>, generation: u64 },
        TokenRevoked { name: Name, generation: u64 },
    }
}
