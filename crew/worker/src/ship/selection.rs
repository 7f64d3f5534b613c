//! Which of a stack's tasks to offer, when the Chief names some.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{Refusal, TaskId};
use crewbus_repo::{
    Project,
    stack::{Split, TaskCommit},
};

use super::removal::DependentTask;
use crate::stack::Stack;

/// With neither list, it is every unshipped task.
#[derive(Default)]
pub struct Selection {
    pub only: Vec<TaskId>,
    pub except: Vec<TaskId>,
}

impl Selection {
    pub(super) fn includes(&self, id: &TaskId) -> bool {
        (self.only.is_empty() || self.only.contains(id)) && !self.except.contains(id)
    }

    /// The tasks that do not ship: those that are not chosen, and those that need one of them or do not apply without it.
    pub(super) async fn left_out(
        &self,
        client: &Client,
        project: &Project,
        stack: &Stack,
    ) -> Result<Vec<DependentTask>> {
        let unshipped: BTreeSet<&TaskId> =
            stack.tasks.iter().filter(|entry| entry.is_unshipped()).map(|entry| &entry.id).collect();
        for (field, ids) in [("only", &self.only), ("except", &self.except)] {
            if let Some(id) = ids.iter().find(|id| !unshipped.contains(id)) {
                let problem =
                    format!("{id} is not waiting to ship to {}; `crewbus ship` lists what is", stack.summary.id.base);
                return Err(Refusal::invalid(field, problem).into());
            }
        }
        let unchosen: BTreeSet<TaskId> = unshipped.into_iter().filter(|id| !self.includes(id)).cloned().collect();
        if unchosen.is_empty() {
            return Ok(Vec::new());
        }

        let git = project.git.clone().with_author(client.me());
        let tip = project.base_commit().await?;
        let tasks = TaskCommit::read_all(&git, &stack.tasks).await?;
        let mut split = Split::new(&tasks, unchosen.clone());
        split.keep_back_dependents(&git, &project.config_at(&tip).await?, &tip).await?;

        let mut reasons: BTreeMap<TaskId, String> =
            split.staying.into_iter().map(|task| (task.id, task.reason)).collect();
        reasons.extend(unchosen.into_iter().map(|id| (id, "you have left it out".to_owned())));
        let left_out = stack.tasks.iter().filter_map(|entry| {
            Some(DependentTask { reason: reasons.remove(&entry.id)?, id: entry.id.clone(), title: entry.title.clone() })
        });
        Ok(left_out.collect())
    }
}
