//! Compares a checkout's files with its private index, and stages them.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use crewbus_exec::files;
use crewbus_protocol::task::Commit;

use super::Checkout;
use crate::{
    git::{join_nul_terminated, parse_commit, split_nul_terminated},
    slot::filesystem::{add_permissions, make_writable, without_trailing_slash},
};

/// The file mode of a gitlink, with the space that follows it in git's listings.
pub const GITLINK_MODE: &str = "160000 ";

/// The entry by which a repository records a submodule's commit.
pub struct Gitlink {
    pub path: PathBuf,
    pub commit: Commit,
}

/// How the files differ from the index.
#[derive(Default)]
pub struct Changes {
    /// Files in the index that are changed or deleted.
    pub tracked: BTreeSet<PathBuf>,
    /// Files that are neither in the index nor ignored.
    pub untracked: Vec<PathBuf>,
    /// Folders that are repositories of their own. Git has not looked inside them.
    pub nested_repositories: Vec<PathBuf>,
    /// Whether git met something that it could not read.
    is_incomplete: bool,
}

impl Checkout {
    /// Lists the changes outside `excluded`. It writes nothing, so it is safe while a command is running.
    pub async fn changes(&self, excluded: &BTreeSet<PathBuf>) -> Result<Changes> {
        let mut args =
            Vec::from(["ls-files", "-z", "-t", "--modified", "--others", "--exclude-standard"].map(String::from));
        args.extend(excluded.iter().map(|path| format!("--exclude={}", ignore_pattern(path))));
        let output = self.git.output(&args).await?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "git cannot list the changes in {}: {}", self.tree.display(), stderr.trim());

        let mut changes = Changes { is_incomplete: !stderr.is_empty(), ..Changes::default() };
        for entry in split_nul_terminated(&output.stdout) {
            let (tag, name) = entry.as_os_str().as_bytes().split_at(2);
            let path = without_trailing_slash(Path::new(OsStr::from_bytes(name)));
            let is_tracked = tag != b"? ";
            if is_tracked {
                changes.tracked.insert(path);
            } else if name.ends_with(b"/") {
                changes.nested_repositories.push(path);
            } else {
                changes.untracked.push(path);
            }
        }
        Ok(changes)
    }

    /// Like [`Self::changes`], for when nothing is running. It restores the permissions of whatever git cannot read.
    pub async fn final_changes(&self, excluded: &BTreeSet<PathBuf>) -> Result<Changes> {
        make_writable(&self.tree)?;
        let mut changes = self.changes(excluded).await?;
        if changes.is_incomplete {
            files::make_accessible(&self.tree)?;
            changes = self.changes(excluded).await?;
        }

        // Git does not list a repository that has taken the place of a tracked file.
        for path in &changes.tracked {
            if files::is_directory_under(&self.tree, path) && self.tree.join(path).join(".git").exists() {
                changes.nested_repositories.push(path.clone());
            }
        }
        Ok(changes)
    }

    /// Updates the index from the working tree for these paths. One that is no longer a file is removed from the index.
    pub async fn stage(&self, paths: Vec<PathBuf>) -> Result<()> {
        let (existing, deleted): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| self.has_file(path));
        self.remove_from_index(&deleted).await?;
        if existing.is_empty() {
            return Ok(());
        }

        // A file that matches the index is not checked out again, so the next task would inherit its permissions.
        for path in &existing {
            let file = self.tree.join(path);
            let metadata = fs::symlink_metadata(&file)?;
            if metadata.is_file() {
                add_permissions(&file, &metadata, 0o600)?;
            }
        }

        let args = ["update-index", "--add", "--replace", "-z", "--stdin"];
        let output = self.git.run_with_input(&args, &join_nul_terminated(&existing)).await?;
        // Git skips a name that could be taken for `.git`, and still succeeds.
        let warnings = String::from_utf8_lossy(&output.stderr);
        if let Some(path) = warnings.lines().find_map(|line| line.strip_prefix("Ignoring path ")) {
            bail!("git refuses to store a file named {path}");
        }
        Ok(())
    }

    /// Whether there is a file or a symbolic link at this path, with only real folders on the way to it.
    fn has_file(&self, path: &Path) -> bool {
        files::is_directory_under(&self.tree, path.parent().unwrap_or(path))
            && fs::symlink_metadata(self.tree.join(path)).is_ok_and(|file| file.is_file() || file.is_symlink())
    }

    pub async fn remove_from_index(&self, paths: &[PathBuf]) -> Result<()> {
        if !paths.is_empty() {
            let args = ["update-index", "--force-remove", "-z", "--stdin"];
            self.git.run_with_input(&args, &join_nul_terminated(paths)).await?;
        }
        Ok(())
    }

    /// Removes the lock that a killed git may have left on the index. Nothing may be running.
    pub fn remove_index_lock(&self) -> Result<()> {
        Ok(files::remove(&self.private_dir.join("index.lock"))?)
    }

    /// The gitlinks in the index. For one that is in conflict, this gives our side.
    pub async fn gitlinks(&self) -> Result<Vec<Gitlink>> {
        let listing = self.git.run(&["ls-files", "--stage", "-z"]).await?;
        let mut gitlinks = Vec::new();
        for entry in listing.split('\0') {
            // An entry is "MODE ID STAGE\tPATH". Stage 0 has no conflict, and stage 2 is our side of one.
            if let Some(entry) = entry.strip_prefix(GITLINK_MODE)
                && let Some((details, path)) = entry.split_once('\t')
                && let Some((commit, "0" | "2")) = details.split_once(' ')
            {
                gitlinks.push(Gitlink { path: path.into(), commit: parse_commit(commit)? });
            }
        }
        Ok(gitlinks)
    }
}

/// A gitignore pattern that matches this one path.
pub fn ignore_pattern(path: &Path) -> String {
    let mut pattern = "/".to_owned();
    for character in path.to_string_lossy().chars() {
        match character {
            // A pattern is one line, so only a wildcard can stand for a newline.
            '\n' => pattern.push('?'),
            '\\' | '*' | '?' | '[' | ' ' => pattern.extend(['\\', character]),
            _ => pattern.push(character),
        }
    }
    pattern
}
