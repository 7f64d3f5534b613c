//! Stacks in git. A stack is a base branch plus one commit for each unshipped task, and nothing else.
//!
//! The ledger lists a stack's tasks, and is the authority. The base is never merged in. When it moves, each task's
//! change is applied to it again, which is called a replay.
//!
//! - `own_work` finds what a submitted commit has changed, apart from what it was built on.
//! - `message` writes a task's commit message, whose trailers let the commit be recognised in any later form.
//! - `rebuild` replays tasks on another commit.
//! - `split` finds the order in which a part of a stack can ship.
//! - `landing` finds the tasks that the base branch has gained or lost, with the help of `search`.
//! - `lines` compares two changes, for both of those.
//! - `mirror` keeps the crew's branch at the stack's head.
//! - `convert` reads the integration branch of a release without stacks.

mod convert;
mod landing;
mod lines;
mod message;
mod mirror;
mod own_work;
mod rebuild;
mod search;
mod split;
mod task_commit;

pub use self::{
    convert::OldMerge,
    landing::Landings,
    message::{account_in, message_for_task, title_and_account},
    mirror::crew_branch,
    own_work::OwnWork,
    rebuild::{Rebuild, Rebuilt},
    split::Split,
    task_commit::TaskCommit,
};
