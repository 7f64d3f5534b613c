//! Adding tasks, and changing their descriptions.
//!
//! A request first becomes one or more *drafts*, which are tasks that have not been recorded yet. Each draft then gets
//! its blockers (`blockers`) and its chain of delegation (`chain`), and is recorded.

mod add;
mod blockers;
mod chain;
mod cron;
mod draft;
mod repository;
mod update;

pub(crate) use self::draft::new_task;
