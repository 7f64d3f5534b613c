//! Entities are values that several agents write. Each class of entity has a policy, which keeps writers from
//! overwriting each other's work.

use serde_json::Value;

use super::grant::{Lease, Waiter};
use crate::{Fence, Name, Resource, Timestamp, limits};

string_enum! {
    /// What a write needs: a lease (`exclusive_lock`), the latest revision (`optimistic`), to come from the one writer
    /// (`single_writer`), or to be proposed and accepted (`proposal_only`).
    PolicyKind {
        ExclusiveLock = "exclusive_lock",
        Optimistic = "optimistic",
        SingleWriter = "single_writer",
        ProposalOnly = "proposal_only",
    }
}

requests! {
    /// Sets the policy for a class of entities.
    pub struct Policy {
        /// The `class` in `class:id`.
        #[schemars(pattern("^[A-Za-z][A-Za-z0-9_-]*$"), length(max = 100))]
        pub entity_class: String,
        pub policy: PolicyKind,
        /// Who may write or propose. If it is empty, anyone may. `single_writer` needs exactly one name.
        #[serde(default)]
        #[schemars(length(max = 100))]
        pub writers: Vec<Name>,
        /// Who may accept a proposal, besides the Chief.
        #[serde(default)]
        #[schemars(length(max = 100))]
        pub arbiters: Vec<Name>,
    }

    /// Lists the policies, the classes that lack one, and the open proposals.
    pub struct ListPolicies {}

    /// Writes an entity's next revision, if the policy of its class allows that.
    pub struct Write {
        pub entity: Resource,
        /// The new content, or a note about a change that is made elsewhere.
        pub value: Value,
        /// The revision that the writer read, or 0 for a new entity. `optimistic` requires it.
        pub revision: Option<u64>,
        /// The fence of the writer's lease. `exclusive_lock` requires it.
        pub fence: Option<Fence>,
    }

    /// Proposes a value, for the Chief or an arbiter to accept.
    pub struct Propose {
        pub entity: Resource,
        pub value: Value,
        #[schemars(length(max = limits::MAX_SHORT_TEXT_CHARS))]
        pub reason: Option<String>,
    }

    /// Accepts or rejects a proposal. Accepting it writes its value, and rejects the entity's other proposals.
    pub struct Resolve {
        pub proposal: u64,
        pub accept: bool,
    }

    /// Shows an entity's value and history, with its leases, waiters and open proposals.
    pub struct ShowEntity {
        pub entity: Resource,
    }
}

string_enum! {
    /// What an agent did to an entity.
    EntityAction {
        Wrote = "wrote",
        WasRefused = "was_refused",
        Proposed = "proposed",
        Accepted = "accepted",
        Rejected = "rejected",
    }
}

data! {
    /// An entity's value and history.
    #[derive(Default)]
    pub struct Entity {
        /// 0 until the entity is first written.
        pub revision: u64,
        pub value: Value,
        /// The latest entries, oldest first.
        pub history: Vec<EntityHistoryEntry>,
    }

    /// One entry in an entity's history.
    pub struct EntityHistoryEntry {
        pub agent: Name,
        #[serde(rename = "deed")]
        pub action: EntityAction,
        /// The entity's revision afterwards.
        pub revision: u64,
        pub at: Timestamp,
    }

    /// A value that waits to be accepted or rejected.
    pub struct Proposal {
        pub id: u64,
        pub entity: Resource,
        pub value: Value,
        pub reason: Option<String>,
        pub by: Name,
        pub at: Timestamp,
    }

    /// An entity, and who is acting on it.
    pub struct EntityReply {
        pub entity: Resource,
        pub policy: Option<Policy>,
        #[serde(flatten)]
        pub state: Entity,
        pub leases: Vec<Lease>,
        pub waiters: Vec<Waiter>,
        /// The open proposals, oldest first.
        pub proposals: Vec<Proposal>,
        /// Whether there is more than one open proposal.
        pub competing: bool,
    }

    /// The policies of all classes.
    pub struct Policies {
        pub policies: Vec<Policy>,
        /// The classes that several agents have written or leased, and that have no policy.
        pub unprotected: Vec<UnprotectedClass>,
        /// The oldest open proposals.
        pub proposals: Vec<Proposal>,
    }

    /// A class that several agents use, and that has no policy.
    pub struct UnprotectedClass {
        pub entity_class: String,
        /// The agents that have written or leased an entity of the class.
        #[serde(rename = "writers")]
        pub users: Vec<Name>,
        /// Whether more than one of them has written.
        #[serde(rename = "written")]
        pub has_several_writers: bool,
    }
}
