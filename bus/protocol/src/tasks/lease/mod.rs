//! The `lease` service. A lease gives an agent the use of files or other resources, for as long as it keeps renewing.
//!
//! The same service keeps [entities](entity).

pub mod entity;
mod grant;

use serde_json::Value;

use self::entity::{EntityReply, ListPolicies, Policies, Policy, Proposal, Propose, Resolve, ShowEntity, Write};
pub use self::grant::*;
use crate::{
    Fence, Name, Resource, TaskId, Timestamp, limits,
    verb::{ANYONE, CHIEF_ONLY, MEMBERS},
};

pub const DEFAULT_TTL_MS: u64 = 30_000;

verbs! {
    service: Lease, schemas: "lease";
    "acquire" Acquire -> LeaseReply, Deduplicated, MEMBERS;
    "renew" Renew -> LeaseReply, LeaderConfirmed, MEMBERS;
    "keep" RenewAll -> Leases, LeaderConfirmed, MEMBERS;
    "release" Release -> LeaseReply, Deduplicated, MEMBERS;
    "force" ForceRelease -> Leases, Deduplicated, CHIEF_ONLY;
    "check" Check -> LeaseReply, LeaderConfirmed, ANYONE;
    "list" List -> Leases, Immediate, ANYONE;
    "edit" AcquireForEdit -> LeaseReply, Deduplicated, MEMBERS;
    "leave" LeaveUnmerged -> LeaseReply, Deduplicated, MEMBERS;
    "unmerged" ShowUnmerged -> UnmergedReply, Immediate, ANYONE;
    "policy" Policy -> Policies, Deduplicated, CHIEF_ONLY;
    "policies" ListPolicies -> Policies, Immediate, ANYONE;
    "write" Write -> EntityReply, Deduplicated, MEMBERS;
    "propose" Propose -> EntityReply, Deduplicated, MEMBERS;
    "resolve" Resolve -> EntityReply, Deduplicated, MEMBERS;
    "entity" ShowEntity -> EntityReply, LeaderConfirmed, ANYONE;
}

page!(Leases.leases: Lease);

requests! {
    /// Leases all of the resources, or none of them. With `wait_ms` it waits its turn.
    pub struct Acquire {
        #[schemars(length(min = 1, max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub resources: Vec<Resource>,
        /// How long the lease lasts without a renewal. The default is 30 seconds.
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        pub ttl_ms: Option<u64>,
        /// Shared leases may overlap each other, but not an exclusive lease.
        #[serde(default)]
        pub shared: bool,
    }

    /// Leases a file that is about to be changed in a worktree. If the lease ends in any way other than `release`, the
    /// bus remembers where the unmerged change is. If the caller already has a lease on just this file, that lease is
    /// used.
    #[schemars(rename = "Edit")]
    pub struct AcquireForEdit {
        pub file: Resource,
        pub place: EditLocation,
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        pub ttl_ms: Option<u64>,
    }

    /// Ends the lease of an edit whose change is neither merged nor discarded, so that the bus remembers the change.
    #[schemars(rename = "Leave")]
    pub struct LeaveUnmerged {
        pub fence: Fence,
    }

    /// Tells whether someone has left an unmerged change to this file, and where it is.
    pub struct ShowUnmerged {
        pub file: Resource,
    }

    /// Renews a lease, which restarts its TTL.
    pub struct Renew {
        #[schemars(length(min = 1, max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub resources: Vec<Resource>,
        pub fence: Fence,
        #[schemars(range(min = limits::MIN_TTL_MS, max = limits::MAX_TTL_MS))]
        pub ttl_ms: Option<u64>,
    }

    /// Renews every lease of the caller's run, and lists them.
    #[schemars(rename = "Keep")]
    pub struct RenewAll {}

    /// Gives up these resources. The lease ends when it has none left.
    pub struct Release {
        #[schemars(length(min = 1, max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub resources: Vec<Resource>,
        pub fence: Fence,
    }

    /// Ends every lease that overlaps the resources, whoever holds it.
    #[schemars(rename = "Force")]
    pub struct ForceRelease {
        #[schemars(length(min = 1, max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub resources: Vec<Resource>,
        /// Ends only the lease with this fence. If that has ended already, the request is refused with `stale_fence`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fence: Option<Fence>,
    }

    /// Confirms that the caller's leases cover the resources.
    pub struct Check {
        #[schemars(length(min = 1, max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub resources: Vec<Resource>,
        /// Counts only the lease that has this fence.
        pub fence: Option<Fence>,
    }

    /// Lists leases and waiters: all of them, or those that overlap `resources`.
    #[derive(Default)]
    pub struct List {
        #[serde(default)]
        #[schemars(length(max = limits::MAX_RESOURCES))]
        #[serde(deserialize_with = "crate::resource::deserialize_bounded")]
        pub resources: Vec<Resource>,
        pub holder: Option<Name>,
        pub cursor: Option<String>,
    }
}

string_enum! {
    /// Why resources were released: their holder released them, the TTL passed, the Chief forced it, the holder's run
    /// ended, or the holder left its change unmerged.
    EndReason {
        Released = "released",
        Expired = "expired",
        Forced = "forced",
        RunEnded = "run_ended",
        Left = "left",
    }
}

data! {
    /// A change to a file that was left in a worktree when its lease ended.
    pub struct UnmergedChange {
        pub agent: Name,
        pub place: EditLocation,
        /// When the change was begun.
        pub since: Timestamp,
    }

    /// The unmerged change to a file, if there is one.
    pub struct UnmergedReply {
        pub unmerged: Option<UnmergedChange>,
    }

    /// One lease.
    pub struct LeaseReply {
        pub lease: Lease,
    }

    /// One page of leases.
    pub struct Leases {
        pub leases: Vec<Lease>,
        /// The requests that are waiting, in the order in which they will be served.
        #[serde(default)]
        pub waiters: Vec<Waiter>,
        pub cursor: Option<String>,
    }

    /// An event of the `lease` service.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum Event {
        LeaseGranted { lease: Lease },
        /// A renewal has lengthened the lease's TTL.
        LeaseExtended { fence: Fence, ttl_ms: u64 },
        /// A task's lease has gained files that its holder changed.
        LeaseGrew { fence: Fence, resources: Vec<Resource> },
        /// A lease on one file has become the lease of an edit.
        LeasePlaced { fence: Fence, place: EditLocation },
        /// The lease can no longer be renewed, and ends when its TTL passes.
        LeaseRevoked { fence: Fence, reason: String },
        LeaseReleased { fence: Fence, resources: Vec<Resource>, how: EndReason },
        LeaseExpired { fence: Fence, resources: Vec<Resource> },
        /// A request has joined the queue, with the number `place`.
        LeaseWaitBegan {
            #[serde(rename = "place")]
            queue_position: u64,
            #[serde(rename = "ticket")]
            request_key: String,
            waiter: Waiter,
        },
        /// That request has left the queue.
        LeaseWaitEnded {
            #[serde(rename = "place")]
            queue_position: u64,
            granted: bool,
        },
        /// The ledger was restored from a backup. Later fences are higher than any that were granted after the backup
        /// was made.
        LedgerRestored { last_fence: Fence },
        /// A task needs files that are blocked by a lease (`fence`) or by a waiting request (`place`).
        LeaseWanted {
            task_id: TaskId,
            fence: Option<Fence>,
            #[serde(rename = "place")]
            queue_position: Option<u64>,
        },
        PolicySet { policy: Policy },
        EntityWritten { entity: Resource, by: Name, revision: u64, value: Value },
        /// A write was refused because the revision that its writer had `read` was no longer the latest.
        EntityConflict { entity: Resource, by: Name, read: u64 },
        EntityProposed { proposal: Proposal },
        /// A proposal was accepted or rejected.
        EntityResolved { entity: Resource, proposal: u64, by: Name, accepted: bool },
    }
}
