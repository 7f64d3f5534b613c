//! Whether a change to a file has reached the user's branch or the integration branch, and if not, where it is.
//!
//! It compares contents, so a squash or a cherry-pick counts as a merge. It never touches the index, which the user's
//! own git may want at that moment.

use std::collections::HashMap;

use anyhow::Result;
use crewbus_protocol::{Timestamp, lease::Place, task::Commit};

use super::{INTEGRATION, Project};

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
        Place { host: crate::bus::services::host_name(), worktree: self.git.directory.to_string_lossy().into_owned() }
    }

    fn versions_at(&self, revision: &str, paths: &[String]) -> Result<Versions> {
        let entries = self.git.list(&["--literal-pathspecs", "ls-tree", revision], paths);
        let entry = |entry: &String| {
            let (details, path) = entry.split_once('\t')?;
            Some((path.to_owned(), details.rsplit(' ').next()?.to_owned()))
        };
        Ok(entries?.iter().filter_map(entry).collect())
    }

    fn versions_on_disk(&self, paths: &[String]) -> Result<Versions> {
        let present: Vec<_> = paths.iter().filter(|path| self.git.directory.join(path).is_file()).cloned().collect();
        let blobs = self.git.run(&[&["hash-object".to_owned(), "--".to_owned()], &present[..]].concat())?;
        Ok(present.into_iter().zip(blobs.lines().map(str::to_owned)).collect())
    }

    fn targets(&self) -> Result<Vec<Commit>> {
        Ok([self.base()?].into_iter().chain(self.git.commit(&format!("refs/heads/{INTEGRATION}"))?).collect())
    }

    /// For each path, whether its version is one that a target has, or had when `revision` branched off.
    fn are_merged(&self, paths: &[String], own: &Versions, revision: &str, targets: &[Commit]) -> Result<Vec<bool>> {
        let forks = targets.iter().flat_map(|target| self.git.run(&["merge-base", revision, target.as_str()]));
        let commits = std::collections::BTreeSet::from_iter(forks.chain(targets.iter().map(Commit::to_string)));
        let known = commits.iter().map(|commit| self.versions_at(commit, paths)).collect::<Result<Vec<_>>>()?;
        Ok(paths.iter().map(|path| known.iter().any(|versions| versions.get(path) == own.get(path))).collect())
    }

    /// A branch or a stash in which the file has been changed since then. An attempt's branch has a lease of its own.
    pub fn on_a_branch(&self, path: &str, since: Timestamp) -> Result<Option<Whereabouts>> {
        let (targets, since, paths) = (self.targets()?, format!("--since=@{}", since.timestamp()), [path.to_owned()]);
        let mut log =
            vec!["--literal-pathspecs", "log", "--format=%S", &since, "--exclude=crew/*", "--branches", "--not"];
        log.extend(targets.iter().map(Commit::as_str));
        for branch in std::collections::BTreeSet::from_iter(self.git.list(&log, &paths)?) {
            let tip = format!("refs/heads/{}", branch.trim_start_matches("refs/heads/"));
            if !self.are_merged(&paths, &self.versions_at(&tip, &paths)?, &tip, &targets)?[0] {
                return Ok(Some(Whereabouts::Branch(branch)));
            }
        }
        // A stash keeps new files in its third parent.
        for stash in self.git.list(&["stash", "list", "--format=%H", &since], &[])? {
            let mut versions = self.versions_at(&stash, &paths)?;
            versions.extend(self.versions_at(&format!("{stash}^3"), &paths).unwrap_or_default());
            if !self.are_merged(&paths, &versions, &stash, &targets)?[0] {
                return Ok(Some(Whereabouts::Stash));
            }
        }
        Ok(None)
    }

    /// For each path of this worktree, where its change is. `None` means merged or discarded.
    pub fn unmerged(&self, paths: &[String], since: Timestamp) -> Result<Vec<Option<Whereabouts>>> {
        let (targets, mut found) = (self.targets()?, Vec::new());
        for paths in paths.chunks(PATHS_AT_ONCE) {
            for (path, is_merged) in
                paths.iter().zip(self.are_merged(paths, &self.versions_on_disk(paths)?, "HEAD", &targets)?)
            {
                found.push(if is_merged { self.on_a_branch(path, since)? } else { Some(Whereabouts::Worktree) });
            }
        }
        Ok(found)
    }
}
