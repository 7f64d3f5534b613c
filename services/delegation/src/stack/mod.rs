//! Stacks: what happens to a task's commit between its verdict and the user's branch.
//!
//! A judge does the work in git and reports it here. These rules make sure that each report fits the stack as it is now,
//! that every task of a stack is accounted for, and that only what the Chief has approved is shipped.

mod convert;
mod landing;
mod offers;
mod open;
mod replay;
mod settle;
mod shipping;

use crewbus_protocol::{Code, Refusal};

pub(crate) use self::offers::list_tasks;
use crate::state::Stack;

/// Refuses a report that was worked out from an earlier state of the stack.
fn require_revision(stack: &Stack, revision: u64) -> Result<(), Refusal> {
    if stack.revision == revision {
        return Ok(());
    }
    Err(Code::StaleFence.because("the stack has changed meanwhile; read it again"))
}
