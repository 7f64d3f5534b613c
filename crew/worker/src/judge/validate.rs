//! Merges a candidate, and looks for what would keep it from being checked.

use std::collections::BTreeSet;

use anyhow::Result;
use crewbus_protocol::{
    Name, Resource,
    delegation::Show,
    lease, limits, line, shorten,
    task::{ChoreCause, Commit, Submission, Task},
};
use crewbus_repo::{
    protection::protected,
    settings::file_resource,
    slot::{Conflict, Submodule},
};

use super::candidate::{Finding, MergeCandidate};
use crate::retry_transient;

/// How many of a conflict's files its author gets to itself.
const MAX_RETURNED_FILES: usize = 20;

impl MergeCandidate<'_> {
    async fn merge_in(&self, commit: &Commit, message: &str) -> Result<Option<Conflict>> {
        self.slot.reset(&self.base, &self.config).await?;
        self.slot.merge(commit, message, &self.config).await
    }

    pub async fn merge_owners_commits(&self) -> Result<Option<Finding>> {
        let Some(conflict) = self.merge_in(&self.tip, "Merge the base branch").await? else { return Ok(None) };
        let paths: Vec<_> = conflict.paths.iter().map(line).collect();
        let evidence = format!(
            "The base branch conflicts with the crew's work in: {}\n{}",
            paths.join(", "),
            shorten(&conflict.said, 4_000)
        );
        let evidence = shorten(&evidence, 8_000);
        Ok(Some(Finding::Triage { cause: ChoreCause::BaseConflict, evidence, check_of: None, own: None }))
    }

    pub async fn merge_and_validate(&self, task: &Task) -> Result<Option<Finding>> {
        let Submission { commit, approved_by, for_chief, .. } =
            task.submission.as_ref().expect("only a submission is tried");
        let Some(commit) = commit else { return Ok(Some(Finding::referred("it has no commit for a judge to check"))) };
        let check = self.config.check_of(task);
        let is_reviewed = self.context.reviewer.as_ref().is_some_and(|reviewer| reviewer.opinion.is_some());
        if let (Err(why), None, false) = (&check, approved_by, is_reviewed) {
            return Ok(Some(Finding::referred(why)));
        }
        if !self.context.project().obtain(commit, &task.id, task.fence.unwrap_or_default()).await? {
            return Ok(Some(Finding::referred(format!(
                "its commit {} is not in the judge's repository",
                commit.short()
            ))));
        }
        let message = format!("Merge {0}: {1}\n\nTask: {0}", task.id, line(&task.title));
        if let Some(conflict) = self.merge_in(commit, &message).await? {
            return Ok(Some(self.finding_for(task, &conflict)));
        }

        let git = self.slot.git();
        let merge = self.slot.head()?;
        let mut changed = git.changed(&self.base, &merge).await?;
        if let Some(chore) = task.chore.as_ref().filter(|_| task.is_repair()) {
            changed = self.changes_of_repair(&chore.commit, &merge, changed).await?;
            if let Some(problem) = self.unfinished_merge(&chore.commit, &merge, &changed).await? {
                return Ok(Some(Finding::Rejected(problem)));
            }
        } else if changed.is_empty() && approved_by.is_none() {
            return Ok(Some(Finding::referred("it changes nothing")));
        }
        let is_allowed = [&task.holder, approved_by].into_iter().flatten().any(Name::is_chief)
            || (*for_chief && approved_by.is_some());
        if !task.is_repair()
            && let Some(Submodule { path, is_listed, .. }) = self.slot.missing_submodule(&self.base).await?
        {
            let path = line(path.display());
            if !is_listed {
                return Ok(Some(Finding::Rejected(format!(
                    "{path} is committed as a link to a repository of its own, without its files; remove {path}/.git, \
                     run `git rm --cached {path}`, and add the files"
                ))));
            }
            // Its server may only be out of reach, so this is not held against the author.
            if !is_allowed {
                let reason = format!("it points the submodule {path} at a commit that the judge cannot fetch");
                return Ok(Some(Finding::Referred { reason, for_chief: true }));
            }
        }
        if !is_allowed
            && let Some(what) = protected(git, &self.config, check.ok(), &changed, [&self.base, &merge]).await?
        {
            return Ok(Some(Finding::Referred { reason: format!("it changes {what}"), for_chief: true }));
        }
        // Held submissions keep their files, so a repair that respected leases could wait for ever.
        changed.retain(|path| !task.is_repair() && !self.config.is_generated(path));
        self.check_lease_conflicts(task, &self.resources(&changed)).await
    }

    /// What came with the user's commit is not the author's doing. Undoing a part of that commit is, though it leaves
    /// the base as it was.
    async fn changes_of_repair(&self, users: &Commit, merge: &Commit, from_base: Vec<String>) -> Result<Vec<String>> {
        let git = self.slot.git();
        let range = format!("{}...{users}", self.base);
        let diff = ["diff", "--name-only", "--no-renames", "--ignore-submodules=none", &range];
        let mut touched = BTreeSet::from_iter(from_base);
        touched.extend(git.list(&diff, &[]).await?);
        let mut changes = git.changed(users, merge).await?;
        changes.retain(|path| touched.contains(path));
        Ok(changes)
    }

    fn finding_for(&self, task: &Task, Conflict { paths, said, .. }: &Conflict) -> Finding {
        let said = shorten(said, 4_000);
        if paths.is_empty() {
            return Finding::Rejected(format!("git cannot merge it\n{said}"));
        }
        let reserved = if task.is_repair() { 0 } else { paths.len().min(MAX_RETURNED_FILES) };
        let reason = format!("it conflicts with work that was merged meanwhile\n{said}");
        Finding::Returned { reason, files: self.resources(&paths[..reserved]) }
    }

    fn resources(&self, paths: &[String]) -> Vec<Resource> {
        paths.iter().filter_map(|path| file_resource(&self.context.worker.repository, path)).collect()
    }

    async fn unfinished_merge(&self, wanted: &Commit, merge: &Commit, changed: &[String]) -> Result<Option<String>> {
        let git = self.slot.git();
        if !git.is_ancestor(wanted, merge).await? {
            return Ok(Some(format!("it does not build on {}; merge that commit", wanted.short())));
        }
        let grep = ["grep", "-lIE", "-e", "^(<{7}|>{7}) "];
        if !git.succeeds(&grep).await? {
            return Ok(None);
        }
        let marked = git.list(&grep, &[]).await?;
        Ok(marked.iter().find(|path| changed.contains(path)).map(|path| format!("{path} still has conflict markers")))
    }

    /// A command can write any file in its slot, so the diff is compared with what others hold.
    async fn check_lease_conflicts(&self, task: &Task, files: &[Resource]) -> Result<Option<Finding>> {
        for resources in files.chunks(limits::RESOURCES / 2) {
            let page = |cursor| lease::List { resources: resources.to_vec(), holder: None, cursor };
            for lease in retry_transient(async || self.context.client.all(page).await).await? {
                let is_held =
                    |file: &&Resource| lease.resources.iter().any(|held| held.covers(file) || file.covers(held));
                let Some(file) = resources.iter().find(is_held) else { continue };
                let reason = format!("it changes {file}, which is leased to {}", lease.holder);
                match lease.task_id {
                    None if Some(&lease.holder) == task.holder.as_ref() => {}
                    None => return Ok(Some(Finding::Rejected(format!("{reason}; leave that file as it is")))),
                    Some(other) if other == task.id || self.ahead.contains(&other) => {}
                    // A task's lease ends a moment after its attempt does.
                    Some(other) if self.context.call(&Show { id: other.clone() }).await?.task.holder.is_none() => {}
                    Some(other) => {
                        let reason = format!("{reason} for {other}; it is tried again once that file is free");
                        return Ok(Some(Finding::Returned { reason, files: vec![file.clone()] }));
                    }
                }
            }
        }
        Ok(None)
    }
}
