//! The Chief's side of shipping. It works whether or not a judge is running.
//!
//! [`offer`] asks for an approval, [`decide`] records the Chief's answer and acts on it, and [`revert`] undoes a task.

mod approved;
pub mod decide;
pub mod offer;
mod offered_tasks;
mod refresh;
pub mod revert;

pub use self::approved::MergeResult;
