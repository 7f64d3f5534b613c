//! Stopping a task from outside its attempt, and letting it continue.

mod assumptions;
mod block;
mod budgets;
mod cancel;
mod reopen;
mod steer;

pub(crate) use self::cancel::cancel_tasks;
