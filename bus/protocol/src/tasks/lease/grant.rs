//! A lease that has been granted, and a request that waits for one.

use crate::{Fence, Name, Resource, RunId, TaskId, Timestamp};

data! {
    /// An agent's hold on some resources.
    pub struct Lease {
        pub holder: Name,
        pub resources: Vec<Resource>,
        pub fence: Fence,
        /// How long it lasts without a renewal. Absent for a task's files, which stay leased for the whole attempt.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub ttl_ms: Option<u64>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub shared: bool,
        /// When it was granted.
        pub since: Timestamp,
        /// The run of its holder that it belongs to.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub run: Option<RunId>,
        /// The task whose files these are.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub task_id: Option<TaskId>,
        /// A revoked lease cannot be renewed, and ends when its TTL passes.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub revoked: bool,
        /// Where its file is being changed, if the lease came from `edit`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub place: Option<EditLocation>,
    }

    /// The machine and the worktree in which a file is being changed.
    pub struct EditLocation {
        #[schemars(length(max = 255))]
        pub host: String,
        #[schemars(length(max = 4_096))]
        pub worktree: String,
    }

    /// A request that waits for resources to be free.
    pub struct Waiter {
        pub agent: Name,
        pub resources: Vec<Resource>,
        pub shared: bool,
        pub since: Timestamp,
        pub run: Option<RunId>,
    }
}
