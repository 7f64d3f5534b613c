//! Reads the integration branch of a release without stacks. That branch was a chain of merges: one for each task, and
//! one whenever the user's branch had moved.

use anyhow::Result;
use crewbus_protocol::{
    TaskId,
    task::{Commit, MaintenanceCause, Task},
};

use super::message::message_for_task;
use crate::{
    Project,
    git::{Applied, Change, StoredCommit},
    refs::DISPLACED_REFS,
};

/// One merge of the chain.
pub struct OldMerge {
    commit: StoredCommit,
}

impl OldMerge {
    pub fn commit(&self) -> &Commit {
        &self.commit.id
    }

    /// The task that it merged, if it was not a merge of the user's branch.
    pub fn task_id(&self) -> Option<TaskId> {
        let id = self.commit.message.lines().find_map(|line| line.strip_prefix("Task: "))?;
        self.commit.message.starts_with(&format!("Merge {id}: ")).then(|| id.parse().ok())?
    }
}

impl Project {
    /// The merges up to `head` whose work `tip` lacks, oldest first. The old chain stays under a ref of its own.
    pub async fn old_merges(&self, head: &Commit, tip: &Commit) -> Result<Vec<OldMerge>> {
        self.require_head(head).await?;
        self.git.set_ref(&format!("{DISPLACED_REFS}/{head}"), head).await?;
        let chain = self.git.log(&["--first-parent"], &[head.to_string(), format!("^{tip}")]).await?;

        let mut merges = Vec::new();
        for commit in chain {
            let merge = OldMerge { commit };
            // The chain is newest first, so a branch that has squashed this one has all the remaining ones too.
            if merge.task_id().is_some() && self.is_squashed_into(merge.commit(), tip).await? {
                break;
            }
            merges.push(merge);
        }
        merges.reverse();
        Ok(merges)
    }

    async fn is_squashed_into(&self, commit: &Commit, tip: &Commit) -> Result<bool> {
        let Some(fork) = self.git.merge_base(commit.as_str(), tip.as_str()).await? else { return Ok(false) };
        match self.git.apply(&Change { commit: commit.clone(), since: vec![fork] }, tip, |_| None).await? {
            Applied::Clean(tree) => Ok(self.git.file_changes(tip.as_str(), &tree).await?.is_empty()),
            Applied::Conflicted(_) => Ok(false),
        }
    }

    /// The latest commit of the user's that an old chain holds, as far as their branch still has it.
    pub async fn old_base_commit(&self, head: &Commit, tip: &Commit) -> Result<Commit> {
        Ok(self.git.merge_base(head.as_str(), tip.as_str()).await?.unwrap_or_else(|| tip.clone()))
    }

    /// Whether the earlier release was stopped while its `ship` command ran, so that it must not run again unasked.
    pub fn was_old_ship_interrupted(&self) -> bool {
        self.common_dir.join("crewbus/ship.json").exists()
    }

    /// Makes the one commit that has a merged task's change. It lies on `previous` if that has the same files as the
    /// merge's first parent.
    ///
    /// Returns `None` for the resolution of a conflict with the user's branch, which no replay can use.
    pub async fn recast_old_merge(
        &self,
        merge: &OldMerge,
        task: &Task,
        previous: Option<&Commit>,
    ) -> Result<Option<Commit>> {
        let Some(attempt) = task.history.last() else { return Ok(None) };
        let git = self.git.clone().with_author(&attempt.agent);
        let mut parent = merge.commit.first_parent()?.clone();

        if let Some(repair) = task.maintenance.as_ref().filter(|repair| repair.cause != MaintenanceCause::Revert) {
            // A repair also merged in the commit of the user's that it mends, and that is not its own change.
            let Some(fork) = git.merge_base(parent.as_str(), repair.commit.as_str()).await? else { return Ok(None) };
            let users_change = Change { commit: repair.commit.clone(), since: vec![fork] };
            let Applied::Clean(tree) = git.apply(&users_change, &parent, |_| None).await? else { return Ok(None) };
            parent = git.commit_tree(&tree, &[&parent], "Merge the base branch").await?;
        } else if let Some(previous) = previous
            && git.changed_paths(previous, &parent).await?.is_empty()
        {
            parent = previous.clone();
        }

        let task = Task { fence: Some(attempt.fence), ..task.clone() };
        let message = message_for_task(&task, &attempt.agent, &Vec::from_iter(task.result.as_deref()));
        let commit = git.commit_tree(&format!("{}^{{tree}}", merge.commit()), &[&parent], &message).await?;
        self.keep_head(&self.base_branch().await?, &commit).await?;
        Ok(Some(commit))
    }
}
