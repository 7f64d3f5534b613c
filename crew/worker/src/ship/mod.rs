//! The Chief's side of shipping. It works whether or not a judge is running.
//!
//! [`offer`] asks for an approval, [`decide`] records the Chief's answer and acts on it, [`revert`] undoes a task, and
//! [`rework`] sends one back.

mod approved;
pub mod decide;
pub mod offer;
mod offered_tasks;
mod refresh;
mod removal;
pub mod revert;
pub mod rework;
mod selection;

pub use self::{
    approved::MergeResult,
    removal::{DependentTask, Removal},
    selection::Selection,
};
