//! Splits a stack in two, so that a part of it can ship: the tasks that go lie beneath those that stay.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_protocol::{TaskId, delegation::ReturnedTask, shorten, task::Commit};

use super::{Rebuild, TaskCommit};
use crate::{config::Config, git::Git};

const MAX_ID_LIST_CHARS: usize = 100;

pub struct Split<'a> {
    /// From the bottom up, as the stack has them now.
    tasks: &'a [TaskCommit],
    /// The tasks that are left out, and those that have to stay with them.
    upper: BTreeSet<TaskId>,
    /// Those that have to stay, each with the reason.
    pub staying: Vec<ReturnedTask>,
}

impl<'a> Split<'a> {
    pub fn new(tasks: &'a [TaskCommit], left_out: BTreeSet<TaskId>) -> Self {
        Self { tasks, upper: left_out, staying: Vec::new() }
    }

    pub fn ships(&self, task: &TaskCommit) -> bool {
        task.entry.is_unshipped() && !self.upper.contains(&task.entry.id)
    }

    /// Whether the task ships, and has so far been on top of one that does not.
    pub fn moves_down(&self, id: &TaskId) -> bool {
        let from_first_upper = self.tasks.iter().skip_while(|task| !self.upper.contains(&task.entry.id));
        from_first_upper.filter(|task| self.ships(task)).any(|task| task.entry.id == *id)
    }

    /// Whether any task moves down.
    pub fn changes_order(&self) -> bool {
        self.tasks.iter().skip_while(|task| !self.upper.contains(&task.entry.id)).any(|task| self.ships(task))
    }

    /// The tasks in their new order.
    pub fn reordered(&self) -> Vec<TaskCommit> {
        let mut tasks = self.tasks.to_vec();
        tasks.sort_by_key(|task| self.upper.contains(&task.entry.id));
        tasks
    }

    /// Moves a task to the upper part. `problem` is what it does not do without that part, such as "apply".
    pub fn keep_back(&mut self, id: &TaskId, problem: &str) {
        let reason = format!("it does not {problem} without {}", self.likely_needs(id));
        self.upper.insert(id.clone());
        self.staying.push(ReturnedTask { id: id.clone(), reason });
    }

    /// Keeps back each task that needs one of the upper part, or whose patch would be another without that part. It
    /// replays the lower part on `onto` as a trial, which moves nothing and runs no check.
    pub async fn keep_back_dependents(&mut self, git: &Git, config: &Config, onto: &Commit) -> Result<()> {
        while self.changes_order() {
            let mut trial = Rebuild::new(git, config, onto);
            for task in self.tasks {
                let entry = &task.entry;
                if let Some(needed) = entry.needs.iter().find(|id| self.ships(task) && self.upper.contains(id)) {
                    self.staying.push(ReturnedTask { id: entry.id.clone(), reason: format!("it needs {needed}") });
                    self.upper.insert(entry.id.clone());
                }
                if self.upper.contains(&entry.id) || entry.is_taken_out || entry.awaits_rework {
                    trial.leave_out(task);
                } else {
                    trial.push(task).await?;
                }
            }

            let changed = trial.describe().await?.into_iter().filter(|task| task.is_changed).map(|task| task.id);
            let returned = trial.returned.iter().map(|task| task.id.clone());
            let dependents: Vec<TaskId> = returned.chain(changed).filter(|id| self.moves_down(id)).collect();
            if dependents.is_empty() {
                break;
            }
            for id in &dependents {
                self.keep_back(id, "apply");
            }
        }
        Ok(())
    }

    /// Names the upper tasks beneath this one that change the same files, or else all of them.
    fn likely_needs(&self, id: &TaskId) -> String {
        let position = self.tasks.iter().position(|task| task.entry.id == *id).expect("it is one of the stack's tasks");
        let own_paths: BTreeSet<&str> = self.tasks[position].paths().collect();
        let mut beneath: Vec<&TaskCommit> =
            self.tasks[..position].iter().filter(|task| self.upper.contains(&task.entry.id)).collect();
        let shares_a_file = |task: &&TaskCommit| task.paths().any(|path| own_paths.contains(path));
        if beneath.iter().any(shares_a_file) {
            beneath.retain(shares_a_file);
        }
        let ids: Vec<&str> = beneath.iter().map(|task| task.entry.id.as_str()).collect();
        let quantifier = if ids.len() > 1 { "one or more of " } else { "" };
        format!("{quantifier}{}", shorten(&ids.join(", "), MAX_ID_LIST_CHARS))
    }
}
