//! Finds out whether a change to a file has reached the base branch or the integration branch, and if not, where it is.
//!
//! It compares contents, so a squash or a cherry-pick counts as a merge. It never touches the index, which the user's
//! own git may need at that moment.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use crewbus_protocol::{Timestamp, lease::EditLocation, task::Commit};

use crate::Project;

/// This many paths fit on one command line.
const MAX_PATHS_PER_COMMAND: usize = 200;

/// Where an unmerged change is.
pub enum ChangeLocation {
    Worktree,
    Branch(String),
    Stash,
}

/// The id of each file's content, by its path. A file that does not exist has no entry.
type BlobIds = HashMap<String, String>;

/// Whether the file has the same content in `blobs` as in any of `merged`. A file that is absent from both counts.
fn is_merged(path: &str, blobs: &BlobIds, merged: &[BlobIds]) -> bool {
    merged.iter().any(|merged_blobs| merged_blobs.get(path) == blobs.get(path))
}

impl Project {
    /// This machine and this worktree, as a lease records them.
    pub fn worktree_location(&self) -> EditLocation {
        EditLocation { host: crewbus_local::host_name(), worktree: self.git.directory.to_string_lossy().into_owned() }
    }

    /// For each of these paths in this worktree, where its change is. `None` means that it is merged or discarded.
    pub async fn locate_unmerged_changes(
        &self,
        paths: &[String],
        since: Timestamp,
    ) -> Result<Vec<Option<ChangeLocation>>> {
        let targets = self.merge_targets().await?;
        let mut locations = Vec::new();
        for batch in paths.chunks(MAX_PATHS_PER_COMMAND) {
            let on_disk = self.blobs_on_disk(batch).await?;
            let merged = self.merged_blobs(batch, "HEAD", &targets).await?;
            for path in batch {
                if is_merged(path, &on_disk, &merged) {
                    // The worktree no longer has the change, but it may have been committed elsewhere or stashed.
                    locations.push(self.find_in_branch_or_stash(path, since).await?);
                } else {
                    locations.push(Some(ChangeLocation::Worktree));
                }
            }
        }
        Ok(locations)
    }

    /// A branch or a stash with an unmerged change to the file that was made after `since`.
    ///
    /// The crew's branches are left out, because an attempt has a lease of its own.
    pub async fn find_in_branch_or_stash(&self, path: &str, since: Timestamp) -> Result<Option<ChangeLocation>> {
        let targets = self.merge_targets().await?;
        let since = format!("--since=@{}", since.timestamp());
        let paths = [path.to_owned()];

        // `%S` prints the branch through which each commit was reached.
        let mut log_args =
            vec!["--literal-pathspecs", "log", "--format=%S", &since, "--exclude=crew/*", "--branches", "--not"];
        log_args.extend(targets.iter().map(Commit::as_str));
        let branches = BTreeSet::from_iter(self.git.list(&log_args, &paths).await?);
        for branch in branches {
            let tip = format!("refs/heads/{}", branch.trim_start_matches("refs/heads/"));
            let on_branch = self.blobs_at(&tip, &paths).await?;
            let merged = self.merged_blobs(&paths, &tip, &targets).await?;
            if !is_merged(path, &on_branch, &merged) {
                return Ok(Some(ChangeLocation::Branch(branch)));
            }
        }

        for stash in self.git.list(&["stash", "list", "--format=%H", &since], &[]).await? {
            let mut in_stash = self.blobs_at(&stash, &paths).await?;
            // A stash keeps untracked files in its third parent. Without such files it has no third parent.
            if let Some(untracked) = self.git.resolve_commit(&format!("{stash}^3")).await? {
                in_stash.extend(self.blobs_at(untracked.as_str(), &paths).await?);
            }
            let merged = self.merged_blobs(&paths, &stash, &targets).await?;
            if !is_merged(path, &in_stash, &merged) {
                return Ok(Some(ChangeLocation::Stash));
            }
        }
        Ok(None)
    }

    /// The tips of the base branch and of the crew's branches.
    async fn merge_targets(&self) -> Result<Vec<Commit>> {
        let mut targets = vec![self.base_commit().await?];
        targets.extend(self.crew_branch_tips().await?);
        Ok(targets)
    }

    /// The contents that count as merged: those that each target has now, and had when `revision` branched off.
    async fn merged_blobs(&self, paths: &[String], revision: &str, targets: &[Commit]) -> Result<Vec<BlobIds>> {
        let mut commits: BTreeSet<_> = targets.iter().map(Commit::to_string).collect();
        for target in targets {
            if let Some(merge_base) = self.git.merge_base(revision, target.as_str()).await? {
                commits.insert(merge_base.to_string());
            }
        }

        let mut merged = Vec::new();
        for commit in &commits {
            merged.push(self.blobs_at(commit, paths).await?);
        }
        Ok(merged)
    }

    async fn blobs_at(&self, revision: &str, paths: &[String]) -> Result<BlobIds> {
        let mut blobs = BlobIds::new();
        for entry in self.git.list(&["--literal-pathspecs", "ls-tree", revision], paths).await? {
            // An entry is "MODE TYPE ID\tPATH".
            if let Some((details, path)) = entry.split_once('\t')
                && let Some(id) = details.rsplit(' ').next()
            {
                blobs.insert(path.to_owned(), id.to_owned());
            }
        }
        Ok(blobs)
    }

    async fn blobs_on_disk(&self, paths: &[String]) -> Result<BlobIds> {
        let existing: Vec<_> = paths.iter().filter(|path| self.git.directory.join(path).is_file()).cloned().collect();
        let mut args = vec!["hash-object", "--"];
        args.extend(existing.iter().map(String::as_str));
        let ids = self.git.run(&args).await?;
        Ok(existing.into_iter().zip(ids.lines().map(str::to_owned)).collect())
    }
}
