//! Leases on files and other resources. The same service keeps [entities](crate::entity).

use crate::{
    Fence, Name, Resource, RunId, TaskId, Timestamp,
    entity::{EntityReply, ListPolicies, Policies, Policy, Proposal, Propose, Resolve, ShowEntity, Write},
    limits,
    verb::{ANYONE, CHIEF, MEMBERS},
    words,
};

pub const DEFAULT_TTL_MS: u64 = 30_000;

verbs! { Lease:
    "acquire" Acquire -> LeaseReply, Once, MEMBERS;
    "renew" Renew -> LeaseReply, Confirmed, MEMBERS;
    "keep" Keep -> Leases, Confirmed, MEMBERS;
    "release" Release -> LeaseReply, Once, MEMBERS;
    "force" Force -> Leases, Once, CHIEF;
    "check" Check -> LeaseReply, Confirmed, ANYONE;
    "list" List -> Leases, AtOnce, ANYONE;
    "edit" Edit -> LeaseReply, Once, MEMBERS;
    "leave" Leave -> LeaseReply, Once, MEMBERS;
    "unmerged" ShowUnmerged -> UnmergedReply, AtOnce, ANYONE;
    "policy" Policy -> Policies, Once, CHIEF;
    "policies" ListPolicies -> Policies, AtOnce, ANYONE;
    "write" Write -> EntityReply, Once, MEMBERS;
    "propose" Propose -> EntityReply, Once, MEMBERS;
    "resolve" Resolve -> EntityReply, Once, MEMBERS;
    "entity" ShowEntity -> EntityReply, Confirmed, ANYONE;
}

page!(Leases.leases: Lease);

requests! {
    /// Leases all of the resources or none. With `wait_ms` it waits its turn.
    pub struct Acquire {
        #[schemars(length(min = 1, max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub resources: Vec<Resource>,
        /// 30 s if absent.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        pub ttl_ms: Option<u64>,
        /// Shared leases overlap each other, and exclude exclusive ones.
        #[serde(default)]
        pub shared: bool,
    }

    /// Leases a file that is about to be changed in a worktree. If the lease ends in any way but `release`, the bus
    /// remembers where the change is. A lease that the caller has on just this file becomes such a lease.
    pub struct Edit {
        pub file: Resource,
        pub place: Place,
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        pub ttl_ms: Option<u64>,
    }

    /// Ends a lease whose change is neither merged nor discarded.
    pub struct Leave {
        pub fence: Fence,
    }

    /// Says whether someone has left a change to this file unmerged, and where.
    pub struct ShowUnmerged {
        pub file: Resource,
    }

    /// Restarts a lease's countdown.
    pub struct Renew {
        #[schemars(length(min = 1, max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub resources: Vec<Resource>,
        pub fence: Fence,
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        pub ttl_ms: Option<u64>,
    }

    /// Renews every lease of the caller's run, and lists them.
    pub struct Keep {}

    /// Gives up these resources. The lease ends with its last one.
    pub struct Release {
        #[schemars(length(min = 1, max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub resources: Vec<Resource>,
        pub fence: Fence,
    }

    /// Ends every lease that overlaps the resources, whoever holds it.
    pub struct Force {
        #[schemars(length(min = 1, max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub resources: Vec<Resource>,
    }

    /// Confirms that the caller's leases cover the resources: with a fence, that one lease alone.
    pub struct Check {
        #[schemars(length(min = 1, max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub resources: Vec<Resource>,
        pub fence: Option<Fence>,
    }

    /// Lists leases and waiters: all of them, or those that overlap `resources`.
    #[derive(Default)]
    pub struct List {
        #[serde(default)]
        #[schemars(length(max = limits::RESOURCES))]
        #[serde(deserialize_with = "crate::resource::affordable")]
        pub resources: Vec<Resource>,
        pub holder: Option<Name>,
        pub cursor: Option<String>,
    }
}

words! {
    Ending {
        Released = "released",
        Expired = "expired",
        Forced = "forced",
        RunEnded = "run_ended",
        Left = "left",
    }
}

data! {
    pub struct Lease {
        pub holder: Name,
        pub resources: Vec<Resource>,
        pub fence: Fence,
        /// Absent for a task's files, which last as long as the attempt.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub shared: bool,
        pub since: Timestamp,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub run: Option<RunId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<TaskId>,
        /// A revoked lease cannot be renewed, and ends when its countdown does.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub revoked: bool,
        /// Where its file is being changed, if it came from `edit`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub place: Option<Place>,
    }

    pub struct Place {
        #[schemars(length(max = 255))]
        pub host: String,
        #[schemars(length(max = 4_096))]
        pub worktree: String,
    }

    pub struct Unmerged {
        pub agent: Name,
        pub place: Place,
        /// When the change was begun.
        pub since: Timestamp,
    }

    pub struct UnmergedReply {
        pub unmerged: Option<Unmerged>,
    }

    pub struct Waiter {
        pub agent: Name,
        pub resources: Vec<Resource>,
        pub shared: bool,
        pub since: Timestamp,
        pub run: Option<RunId>,
    }

    pub struct LeaseReply {
        pub lease: Lease,
    }

    pub struct Leases {
        pub leases: Vec<Lease>,
        /// In the order in which they will be served.
        #[serde(default)]
        pub waiters: Vec<Waiter>,
        pub cursor: Option<String>,
    }

    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        LeaseGranted { lease: Lease },
        LeaseExtended { fence: Fence, ttl_ms: u64 },
        /// A task's lease has gained files that its holder changed.
        LeaseGrew { fence: Fence, resources: Vec<Resource> },
        /// A lease on one file has become the lease of an edit.
        LeasePlaced { fence: Fence, place: Place },
        LeaseRevoked { fence: Fence, reason: String },
        LeaseReleased { fence: Fence, resources: Vec<Resource>, how: Ending },
        LeaseExpired { fence: Fence, resources: Vec<Resource> },
        LeaseWaitBegan { place: u64, ticket: String, waiter: Waiter },
        LeaseWaitEnded { place: u64, granted: bool },
        /// The ledger came from a backup. Later fences exceed any that were given after that backup was made.
        LedgerRestored { last_fence: Fence },
        /// A task wants files that a lease (`fence`) or a waiter (`place`) stands in the way of.
        LeaseWanted { task_id: TaskId, fence: Option<Fence>, place: Option<u64> },
        PolicySet { policy: Policy },
        EntityWritten { entity: Resource, by: Name, revision: u64, value: serde_json::Value },
        /// A write named a revision that was no longer the latest.
        EntityConflict { entity: Resource, by: Name, read: u64 },
        EntityProposed { proposal: Proposal },
        EntityResolved { entity: Resource, proposal: u64, by: Name, accepted: bool },
    }
}
