//! The requests that offer a stack's tasks to the Chief, and that ship them to the user's branch.

use super::stacks::TaskCommit;
use crate::{Repository, StackId, TaskId, limits, task::Commit};

requests! {
    /// Asks the Chief to ship a stack's unshipped tasks. That replaces an earlier offer of other tasks.
    pub struct MakeOffer {
        pub stack: StackId,
        /// The tasks to leave out. Those that need one of them are left out too.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub except: Vec<TaskId>,
        /// Asks even if these very tasks have been offered already.
        #[serde(default)]
        pub again: bool,
    }

    /// Offers exactly these tasks and approves that offer, in one step. It is refused with `stale_fence` if one of them
    /// has changed or is no longer unshipped.
    pub struct ApproveTasks {
        pub stack: StackId,
        /// Each with the change that the caller has read: its `patch_of`, or else its merged commit.
        #[schemars(length(min = 1, max = limits::MAX_STACK_TASKS))]
        pub tasks: Vec<TaskCommit>,
    }

    /// Approves an offer. A judge, or the Chief's own command, then tries once to ship it.
    pub struct Ship {
        pub repository: Repository,
        /// The head of the stack when the offer was made.
        pub commit: Commit,
        /// The offer's number. Without it, `commit` must still be the head, and all that it holds is approved.
        pub offer: Option<u64>,
    }

    /// Reports that an approved offer has been shipped, or why it could not be.
    #[schemars(rename = "Shipped")]
    pub struct ReportShipped {
        pub stack: StackId,
        pub offer: u64,
        /// The commit that each task has on the user's branch. It is empty if the `ship` command was run instead.
        #[serde(default)]
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub landed: Vec<TaskCommit>,
        /// Why it could not be shipped.
        #[schemars(length(max = limits::MAX_NOTE_CHARS))]
        pub problem: Option<String>,
    }
}

data! {
    /// The commit that an offer named.
    pub struct Shipment {
        pub repository: Repository,
        pub commit: Commit,
    }

    /// An offer to ship some of a stack's tasks. It lapses when one of them changes or is taken out.
    pub struct Offer {
        /// No other offer in the workspace has it.
        pub number: u64,
        /// The head of the stack when the offer was made.
        pub commit: Commit,
        pub tasks: Vec<TaskId>,
        /// The tasks that were unshipped then, and that it leaves out on purpose.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub left_out: Vec<TaskId>,
        /// Whether someone asked for it. An offer that the bus made by itself is open only while the crew is idle.
        pub is_requested: bool,
        /// Why the last approval did not lead to shipping.
        pub problem: Option<String>,
        /// Identifies its escalation.
        pub topic: String,
        /// The commits by which an escalation from a release without stacks may name it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub old_commits: Vec<Commit>,
    }
}
