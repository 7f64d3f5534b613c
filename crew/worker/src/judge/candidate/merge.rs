//! Makes a candidate's merge in its slot. For a submission, it asks the gates before and after that.
//!
//! Each of the two entry points returns the finding that stops the candidate, or `None` if it can be checked.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_protocol::{
    sanitize_line, shorten,
    task::{Commit, MaintenanceCause, Task},
};
use crewbus_repo::slot::Conflict;

use super::MergeCandidate;
use crate::judge::{
    finding::Finding,
    gates::{self, Merged, Submitted},
};

/// A task that is returned for a conflict gets a lease on the conflicting files, up to this many.
const MAX_RETURNED_FILES: usize = 20;
const MAX_GIT_OUTPUT_CHARS: usize = 4_000;
const MAX_EVIDENCE_CHARS: usize = 8_000;

impl MergeCandidate<'_> {
    pub(super) async fn merge_owners_branch(&self) -> Result<Option<Finding>> {
        let Some(conflict) = self.merge_into_base(&self.owners_tip, "Merge the base branch").await? else {
            return Ok(None);
        };
        let paths: Vec<_> = conflict.paths.iter().map(sanitize_line).collect();
        let git_output = shorten(&conflict.git_message, MAX_GIT_OUTPUT_CHARS);
        let evidence = format!("The base branch conflicts with the crew's work in: {}\n{git_output}", paths.join(", "));
        let evidence = shorten(&evidence, MAX_EVIDENCE_CHARS);
        Ok(Some(Finding::owners_branch_is_broken(MaintenanceCause::BaseConflict, evidence)))
    }

    pub(super) async fn merge_submission(&self, task: &Task) -> Result<Option<Finding>> {
        let submission = task.submission.as_ref().expect("only a submitted task becomes a candidate");
        let Some(commit) = &submission.commit else {
            return Ok(Some(Finding::referred("it has no commit for a judge to check")));
        };
        let submitted = Submitted { context: self.context, config: &self.config, task, submission };
        if let Some(objection) = gates::before_merge(&submitted).await? {
            return Ok(Some(objection));
        }

        let has_commit =
            self.context.project().import_submitted_commit(commit, &task.id, task.fence.unwrap_or_default()).await?;
        if !has_commit {
            let reason = format!("its commit {} is not in the judge's repository", commit.short());
            return Ok(Some(Finding::referred(reason)));
        }
        let message = format!("Merge {0}: {1}\n\nTask: {0}", task.id, sanitize_line(&task.title));
        if let Some(conflict) = self.merge_into_base(commit, &message).await? {
            return Ok(Some(self.finding_for_conflict(task, &conflict)));
        }

        let merge = self.slot.head()?;
        let changed_paths = self.paths_changed_by_author(task, &merge).await?;
        let merged = Merged {
            slot: &self.slot,
            base: self.base(),
            commit: &merge,
            changed_paths: &changed_paths,
            tasks_ahead: &self.position.tasks_ahead,
        };
        gates::after_merge(&submitted, &merged).await
    }

    async fn merge_into_base(&self, commit: &Commit, message: &str) -> Result<Option<Conflict>> {
        self.slot.reset(self.base(), &self.config).await?;
        self.slot.merge(commit, message, &self.config).await
    }

    fn finding_for_conflict(&self, task: &Task, conflict: &Conflict) -> Finding {
        let git_output = shorten(&conflict.git_message, MAX_GIT_OUTPUT_CHARS);
        if conflict.paths.is_empty() {
            return Finding::rejected(format!("git cannot merge it\n{git_output}"));
        }
        // A repair takes no leases, because the submissions that wait for it may hold the same files.
        let file_count = if task.is_base_repair() { 0 } else { conflict.paths.len().min(MAX_RETURNED_FILES) };
        Finding::Returned {
            reason: format!("it conflicts with work that was merged meanwhile\n{git_output}"),
            files: self.context.file_resources(&conflict.paths[..file_count]),
        }
    }

    /// For most tasks, these are the paths in which the merge differs from the base.
    ///
    /// A repair also brings in a commit of the owner's, and what came with that commit is not the author's doing. But
    /// undoing a part of that commit is, even though it leaves the base as it was.
    async fn paths_changed_by_author(&self, task: &Task, merge: &Commit) -> Result<Vec<String>> {
        let git = self.slot.git();
        let changed_from_base = git.changed_paths(self.base(), merge).await?;
        let owners_commit = match &task.maintenance {
            Some(maintenance) if task.is_base_repair() => &maintenance.commit,
            _ => return Ok(changed_from_base),
        };

        let range = format!("{}...{owners_commit}", self.base());
        let diff = ["diff", "--name-only", "--no-renames", "--ignore-submodules=none", &range];
        let changed_by_owner = git.list(&diff, &[]).await?;
        let mut touched = BTreeSet::from_iter(changed_from_base);
        touched.extend(changed_by_owner);

        let mut changed_from_owners_commit = git.changed_paths(owners_commit, merge).await?;
        changed_from_owners_commit.retain(|path| touched.contains(path));
        Ok(changed_from_owners_commit)
    }
}
