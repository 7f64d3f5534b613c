//! A repair of the base must include the commit that it is to repair, and must leave no conflict markers.

use anyhow::Result;
use async_trait::async_trait;

use super::{Gate, Merged, Submitted};
use crate::judge::finding::Finding;

const GREP_CONFLICT_MARKERS: [&str; 4] = ["grep", "-lIE", "-e", "^(<{7}|>{7}) "];

pub struct RepairIsComplete;

#[async_trait(?Send)]
impl Gate for RepairIsComplete {
    async fn after_merge(&self, submitted: &Submitted<'_>, merged: &Merged<'_>) -> Result<Option<Finding>> {
        let broken_commit = match &submitted.task.maintenance {
            Some(maintenance) if submitted.task.is_base_repair() => &maintenance.commit,
            _ => return Ok(None),
        };
        let git = merged.slot.git();
        if !git.is_ancestor(broken_commit, merged.commit).await? {
            let evidence = format!("it does not build on {}; merge that commit", broken_commit.short());
            return Ok(Some(Finding::rejected(evidence)));
        }

        // `git grep` fails when it finds nothing, which `list` would take for an error.
        if !git.succeeds(&GREP_CONFLICT_MARKERS).await? {
            return Ok(None);
        }
        let paths_with_markers = git.list(&GREP_CONFLICT_MARKERS, &[]).await?;
        let unresolved = paths_with_markers.iter().find(|path| merged.changed_paths.contains(path));
        Ok(unresolved.map(|path| Finding::rejected(format!("{path} still has conflict markers"))))
    }
}
