//! Applies a change to another commit, as `git cherry-pick` would, without a working tree.

use std::collections::BTreeMap;

use anyhow::Result;
use crewbus_protocol::task::Commit;

use super::Git;

/// What one line of work has changed.
#[derive(Clone)]
pub struct Change {
    /// The commit that has the result.
    pub commit: Commit,
    /// The commits that the work started from or has merged in. What they hold is not a part of the change.
    pub since: Vec<Commit>,
}

pub enum Applied {
    /// It holds a revision that names the resulting git tree.
    Clean(String),
    Conflicted(Conflict),
}

pub struct Conflict {
    pub paths: Vec<String>,
    /// Git's description of the conflict.
    pub git_message: String,
}

/// Which version of a file wins a conflict.
#[derive(Clone, Copy)]
pub enum Side {
    /// That of the commit which the change is applied to.
    Onto,
    Change,
}

/// The versions of one file that is in conflict, each as "MODE ID". A side that has deleted the file has none.
#[derive(Default)]
struct Versions<'a> {
    onto: Option<&'a str>,
    change: Option<&'a str>,
}

impl Git {
    /// Works out the files that `onto` has with the change applied. `winner` may settle the conflict in a path.
    pub async fn apply(
        &self,
        change: &Change,
        onto: &Commit,
        winner: impl Fn(&str) -> Option<Side>,
    ) -> Result<Applied> {
        if change.since == [onto.clone()] {
            return Ok(Applied::Clean(format!("{}^{{tree}}", change.commit)));
        }

        // Git before 2.40 has no `--merge-base`. A stand-in for `onto` whose parents are `since` has the same effect.
        let parents: Vec<&Commit> = change.since.iter().collect();
        let stand_in = self.commit_tree(&format!("{onto}^{{tree}}"), &parents, "A stand-in for a merge").await?;
        let args = ["merge-tree", "--write-tree", "-z", stand_in.as_str(), change.commit.as_str()];
        let output = self.output(&args).await?;

        // The fields are the tree's id, the index entries of the conflicts, an empty field, and then the messages.
        let stdout = String::from_utf8_lossy(&output.stdout);
        let mut fields = stdout.split('\0');
        let tree = fields.next().unwrap_or_default();
        match output.status.code() {
            Some(0) => return Ok(Applied::Clean(tree.to_owned())),
            Some(1) if !tree.is_empty() && !reports_an_error(&output.stderr) => {}
            _ => return Err(self.command_error(&args, &output)),
        }

        let conflicts = parse_conflicts(fields.by_ref().take_while(|field| !field.is_empty()));
        let paths: Vec<String> =
            conflicts.keys().filter(|path| winner(path).is_none()).map(|path| path.to_string()).collect();
        if !paths.is_empty() || conflicts.is_empty() {
            // Each message has several fields, and only the one for people ends with a newline.
            let messages: String = fields.filter(|field| field.ends_with('\n')).collect();
            let git_message = messages.replace(stand_in.as_str(), onto.short()).trim_end().to_owned();
            return Ok(Applied::Conflicted(Conflict { paths, git_message }));
        }

        let mut index_info = String::new();
        for (path, versions) in conflicts {
            let version = match winner(path) {
                Some(Side::Change) => versions.change,
                _ => versions.onto,
            };
            let removal = format!("0 {}", "0".repeat(tree.len()));
            index_info += &format!("{}\t{path}\0", version.unwrap_or(&removal));
        }
        Ok(Applied::Clean(self.edit_tree(tree, &index_info).await?))
    }

    /// The git tree that results from changing `tree` as `git update-index --index-info` would.
    async fn edit_tree(&self, tree: &str, index_info: &str) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let git = self.clone().with_env("GIT_INDEX_FILE", folder.path().join("index"));
        git.run(&["read-tree", tree]).await?;
        git.run_with_input(&["update-index", "-z", "--index-info"], index_info.as_bytes()).await?;
        git.run(&["write-tree"]).await
    }
}

/// Whether git could not read or write an object. Some versions then exit as they do for a conflict.
fn reports_an_error(stderr: &[u8]) -> bool {
    String::from_utf8_lossy(stderr).lines().any(|line| line.starts_with("error: ") || line.starts_with("fatal: "))
}

/// Groups index entries by path. Each is "MODE ID STAGE\tPATH".
fn parse_conflicts<'a>(entries: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, Versions<'a>> {
    let mut conflicts: BTreeMap<&str, Versions> = BTreeMap::new();
    for (details, path) in entries.filter_map(|entry| entry.split_once('\t')) {
        let versions = conflicts.entry(path).or_default();
        match details.rsplit_once(' ') {
            Some((version, "2")) => versions.onto = Some(version),
            Some((version, "3")) => versions.change = Some(version),
            _ => {}
        }
    }
    conflicts
}
