//! An attempt at a task, from the moment that it has been claimed until it ends.

mod circuit_breaker;
mod end;
mod expiry;
mod files;
mod holder;
pub(crate) mod prompt_marks;
mod questions;
mod reports;

pub(crate) use self::{
    end::{Ending, cancel_reservation, end_attempt, fail_task},
    files::record_added_files,
    questions::record_answer,
};
