//! The rules for decisions: recording, marking and reading them, and reporting their counts to other services.

mod list;
mod mark;
mod measure;
mod record;
mod report;

pub(crate) use self::{list::list_decisions, mark::mark_decision};
