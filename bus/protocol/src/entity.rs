//! Things that several agents write, and the policy that keeps them from overwriting each other. The lease service
//! has the verbs.

use serde_json::Value;

use crate::{
    Fence, Name, Resource, Timestamp,
    lease::{Lease, Waiter},
    limits, words,
};

words! {
    PolicyKind {
        ExclusiveLock = "exclusive_lock",
        Optimistic = "optimistic",
        SingleWriter = "single_writer",
        ProposalOnly = "proposal_only",
    }
}

requests! {
    /// Sets the policy of a class of entities: the `class` of `class:id`.
    pub struct Policy {
        #[schemars(pattern("^[A-Za-z][A-Za-z0-9_-]*$"), length(max = 100))]
        pub entity_class: String,
        pub policy: PolicyKind,
        /// Who may write or propose. Anyone, if it is empty. `single_writer` takes exactly one.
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

    /// Gives an entity its next revision, if its class's policy allows.
    pub struct Write {
        pub entity: Resource,
        /// The new content, or a note of a change that is made elsewhere.
        pub value: Value,
        /// The revision that the writer read, with 0 for a new entity. `optimistic` requires it.
        pub revision: Option<u64>,
        /// The fence of the writer's lease. `exclusive_lock` requires it.
        pub fence: Option<Fence>,
    }

    /// Offers a value for the Chief or an arbiter to accept.
    pub struct Propose {
        pub entity: Resource,
        pub value: Value,
        #[schemars(length(max = limits::CLAIM_CHARS))]
        pub reason: Option<String>,
    }

    /// Accepts a proposal, which writes it and turns its rivals down, or rejects it.
    pub struct Resolve {
        pub proposal: u64,
        pub accept: bool,
    }

    /// Shows an entity: its value, who is acting on it, and who has.
    pub struct ShowEntity {
        pub entity: Resource,
    }
}

words! {
    Deed {
        Wrote = "wrote",
        WasRefused = "was_refused",
        Proposed = "proposed",
        Accepted = "accepted",
        Rejected = "rejected",
    }
}

data! {
    #[derive(Default)]
    pub struct Entity {
        /// 0 until it is first written.
        pub revision: u64,
        pub value: Value,
        /// The latest, oldest first.
        pub history: Vec<Act>,
    }

    pub struct Act {
        pub agent: Name,
        pub deed: Deed,
        /// The entity's revision after it.
        pub revision: u64,
        pub at: Timestamp,
    }

    pub struct Proposal {
        pub id: u64,
        pub entity: Resource,
        pub value: Value,
        pub reason: Option<String>,
        pub by: Name,
        pub at: Timestamp,
    }

    pub struct EntityReply {
        pub entity: Resource,
        pub policy: Option<Policy>,
        #[serde(flatten)]
        pub state: Entity,
        pub leases: Vec<Lease>,
        pub waiters: Vec<Waiter>,
        /// Open ones, oldest first.
        pub proposals: Vec<Proposal>,
        /// Whether there is more than one of them.
        pub competing: bool,
    }

    pub struct Policies {
        pub policies: Vec<Policy>,
        /// Classes that several agents have written or leased, and that have no policy.
        pub unprotected: Vec<Unprotected>,
        /// The oldest open ones.
        pub proposals: Vec<Proposal>,
    }

    pub struct Unprotected {
        pub entity_class: String,
        pub writers: Vec<Name>,
        /// False if they have only taken leases.
        pub written: bool,
    }
}
