//! Whether a change to a file has reached the user's branch or the integration branch, and if not, where it is.
//!
//! It compares contents, so a squash or a cherry-pick counts as a merge. It never touches the index, which the user's
//! own git may want at that moment.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use crewbus_protocol::{Timestamp, lease::Place, task::Commit};

use crate::{INTEGRATION, Project};

/// A command line has room for this many paths.
const PATHS_AT_ONCE: usize = 200;

pub enum Whereabouts {
    Worktree,
    Branch(String),
    Stash,
}

/// The blob of each path that exists.
type Versions = HashMap<String, String>;

impl Project {
    pub fn place(&self) -> Place {
        Place { host: crewbus_local::host_name(), worktree: self.git.directory.to_string_lossy().into_owned() }
    }

    async fn versions_at(&self, revision: &str, paths: &[String]) -> Result<Versions> {
        let entries = self.git.list(&["--literal-pathspecs", "ls-tree", revision], paths).await?;
        let entry = |entry: &String| {
            let (details, path) = entry.split_once('\t')?;
            Some((path.to_owned(), details.rsplit(' ').next()?.to_owned()))
        };
        Ok(entries.iter().filter_map(entry).collect())
    }

    async fn versions_on_disk(&self, paths: &[String]) -> Result<Versions> {
        let present: Vec<_> = paths.iter().filter(|path| self.git.directory.join(path).is_file()).cloned().collect();
        let blobs = self.git.run(&[&["hash-object".to_owned(), "--".to_owned()], &present[..]].concat()).await?;
        Ok(present.into_iter().zip(blobs.lines().map(str::to_owned)).collect())
    }

    async fn targets(&self) -> Result<Vec<Commit>> {
        let mut targets = vec![self.base().await?];
        targets.extend(self.git.commit(&format!("refs/heads/{INTEGRATION}")).await?);
        Ok(targets)
    }

    /// For each path, whether its version is one that a target has, or had when `revision` branched off.
    async fn are_merged(
        &self,
        paths: &[String],
        own: &Versions,
        revision: &str,
        targets: &[Commit],
    ) -> Result<Vec<bool>> {
        let mut commits: BTreeSet<_> = targets.iter().map(Commit::to_string).collect();
        for target in targets {
            // Histories with nothing in common have no fork.
            commits.extend(self.git.run(&["merge-base", revision, target.as_str()]).await.ok());
        }
        let mut known = Vec::new();
        for commit in &commits {
            known.push(self.versions_at(commit, paths).await?);
        }
        Ok(paths.iter().map(|path| known.iter().any(|versions| versions.get(path) == own.get(path))).collect())
    }

    /// A branch or a stash in which the file has been changed since then. An attempt's branch has a lease of its own.
    pub async fn on_a_branch(&self, path: &str, since: Timestamp) -> Result<Option<Whereabouts>> {
        let targets = self.targets().await?;
        let since = format!("--since=@{}", since.timestamp());
        let paths = [path.to_owned()];
        let mut log =
            vec!["--literal-pathspecs", "log", "--format=%S", &since, "--exclude=crew/*", "--branches", "--not"];
        log.extend(targets.iter().map(Commit::as_str));
        for branch in BTreeSet::from_iter(self.git.list(&log, &paths).await?) {
            let tip = format!("refs/heads/{}", branch.trim_start_matches("refs/heads/"));
            let versions = self.versions_at(&tip, &paths).await?;
            if !self.are_merged(&paths, &versions, &tip, &targets).await?[0] {
                return Ok(Some(Whereabouts::Branch(branch)));
            }
        }
        for stash in self.git.list(&["stash", "list", "--format=%H", &since], &[]).await? {
            let mut versions = self.versions_at(&stash, &paths).await?;
            // A stash keeps new files in its third parent, if it has any.
            versions.extend(self.versions_at(&format!("{stash}^3"), &paths).await.unwrap_or_default());
            if !self.are_merged(&paths, &versions, &stash, &targets).await?[0] {
                return Ok(Some(Whereabouts::Stash));
            }
        }
        Ok(None)
    }

    /// For each path of this worktree, where its change is. `None` means merged or discarded.
    pub async fn unmerged(&self, paths: &[String], since: Timestamp) -> Result<Vec<Option<Whereabouts>>> {
        let targets = self.targets().await?;
        let mut found = Vec::new();
        for paths in paths.chunks(PATHS_AT_ONCE) {
            let on_disk = self.versions_on_disk(paths).await?;
            for (path, is_merged) in paths.iter().zip(self.are_merged(paths, &on_disk, "HEAD", &targets).await?) {
                found.push(if is_merged { self.on_a_branch(path, since).await? } else { Some(Whereabouts::Worktree) });
            }
        }
        Ok(found)
    }
}
