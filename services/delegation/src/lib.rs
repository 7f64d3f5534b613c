//! The `delegation` service, which keeps the tasks: who adds them, who works on them, and who verifies them.
//!
//! # The life of a task
//!
//! ```text
//!                   claim            submit              pass
//! blocked <-> ready -----> claimed ---------> verifying ------> done
//!               ^             |                   |
//!               +-------------+-------------------+
//!                  the attempt ends without a pass
//! ```
//!
//! 1. The Chief or an agent adds the task, and is then its *delegator*. The task is `blocked` while it waits for
//!    anything, such as another task or an answer, and `ready` otherwise. See `plan/`.
//! 2. An agent claims it, which begins an *attempt* with a new fence. If the task names files, it is first *reserved*
//!    while the `lease` service leases them. See `claim/`.
//! 3. The *holder* of the attempt renews its claim while it works, and then submits the result. If it fails, hands the
//!    task back or stops renewing, the task is offered again. See `attempt/`.
//! 4. Someone else gives a verdict. A submission with a commit is `done` only when a judge has checked it on top
//!    of its branch's *stack*. See `merge/`.
//! 5. The Chief ships the stack's tasks to that branch. Until then a task can be taken out, or can become unfinished
//!    again because the branch has moved under it. See `stack/`.
//!
//! A task can also end in three other ways. It is `failed` when its attempts are used up, `abandoned` when its deadline
//! passes with no result, or `canceled`. Done and canceled tasks move from memory to the archive index. Failed and
//! abandoned ones stay in memory, because the Chief may reopen them.
//!
//! # Invariants
//!
//! - A task has at most one attempt under way, and each attempt's fence is higher than all earlier ones.
//! - No task is claimed before everything that it waits for is done.
//! - Nobody who worked on a task can give its verdict.
//!
//! # Where things are
//!
//! Each module uses only those above it. Only `state` changes the state. The others hold the rules, as `impl` blocks on
//! [`Tasks`] that read the state and record events.
//!
//! | Module | Job |
//! |---|---|
//! | `state` | The saved state, its indexes and timers, and how each event changes them |
//! | `common` | What many rules need: permissions, replies, and messages to a task's delegator |
//! | `attempt` | An attempt from its claim to its end, and the circuit breaker for workers that keep failing |
//! | `plan` | Adding, importing and editing tasks |
//! | `claim` | Choosing a task for an agent, and leasing its files |
//! | `control` | Stopping and restarting tasks: blockers, cancellation, deadlines, assumptions and budgets |
//! | `query` | The requests that only read, such as `board` and `why` |
//! | `merge` | Verdicts, and the tasks that repair a base or undo a shipped task |
//! | `stack` | Replays, offers and shipping |
//! | `alarms` | The escalations that the service raises by itself |
//! | `service` | Routes each request, timer and message to its rule. Start here to find the code of a verb. |

mod alarms;
mod attempt;
mod claim;
mod common;
mod control;
mod merge;
mod plan;
mod query;
mod service;
mod stack;
mod state;
#[cfg(test)]
mod tests;

use crewbus_protocol::Refusal;
use crewbus_replica::{Outcome, StatefulService};

pub use crate::state::Tasks;

/// What a rule may know, and where it records what it decides.
type Context<'a> = crewbus_replica::Context<'a, Tasks>;

/// The result of deciding a request. After an `Err`, nothing that the rule recorded or sent takes effect.
type Decided = Result<Outcome<Tasks>, Refusal>;

/// The service in the form that a host runs. This is where its replica is compiled.
pub fn service() -> StatefulService {
    StatefulService::of::<Tasks>()
}
