//! One repository's files in a slot, the project's or a submodule's, as our own git sees them.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use crewbus_exec::files;
use crewbus_protocol::{Name, task::Commit};

use super::{
    confinement::DriverPrefix,
    git_directory::{Setting, Source, git_in},
};
use crate::git::{Git, parse_commit, split_paths};

pub const GITLINK_MODE: &str = "160000 ";
/// In our git directory: an empty file that is written at the end of each reset.
const RESET_MARK: &str = "last-reset";

pub struct Checkout {
    pub tree: PathBuf,
    /// Our git directory for it.
    pub private: PathBuf,
    /// The git directory that holds its objects.
    pub source: PathBuf,
    pub git: Git,
}

/// The entry by which a repository records a submodule's commit.
pub struct Gitlink {
    pub path: PathBuf,
    pub commit: Commit,
}

/// How the files differ from the index.
#[derive(Default)]
pub struct Changes {
    /// Files that the index has, and that are changed or gone.
    pub tracked: BTreeSet<PathBuf>,
    /// Files that it does not have, and that are not ignored.
    pub untracked: Vec<PathBuf>,
    /// Folders that are repositories of their own, and so were not looked into.
    pub repositories: Vec<PathBuf>,
    /// Git met something that it could not read.
    is_incomplete: bool,
}

/// Gives the user every right on one folder.
pub fn make_writable(folder: &Path) -> io::Result<()> {
    add_rights(folder, &fs::symlink_metadata(folder)?, 0o700)
}

fn add_rights(path: &Path, metadata: &Metadata, rights: u32) -> io::Result<()> {
    let mode = metadata.permissions().mode();
    if mode & rights == rights { Ok(()) } else { fs::set_permissions(path, Permissions::from_mode(mode | rights)) }
}

fn has_changed_since(folder: &Metadata, mark: &Metadata) -> bool {
    (folder.ctime(), folder.ctime_nsec()) >= (mark.ctime(), mark.ctime_nsec())
}

/// Git does not list sockets and pipes, and one that is left would keep the next task's server from starting.
fn remove_special_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if !kind.is_file() && !kind.is_dir() && !kind.is_symlink() {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

pub fn join_paths<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<u8> {
    paths.into_iter().flat_map(|path| path.as_os_str().as_bytes().iter().copied().chain([0])).collect()
}

/// Its time is kept, since git distrusts the entries that are no older than the index itself.
pub fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from.join("index"), to.join("index"))?;
    File::options().write(true).open(to.join("index"))?.set_modified(from.join("index").metadata()?.modified()?)
}

impl Checkout {
    pub fn new(tree: PathBuf, private: PathBuf, source: PathBuf, author: &Name) -> Self {
        let git = Git::at(&tree)
            .by(author)
            .interruptible()
            .with_env("GIT_DIR", &private)
            .with_env("GIT_WORK_TREE", &tree)
            .with_env("GIT_OBJECT_DIRECTORY", source.join("objects"))
            .with_env("GIT_CONFIG_GLOBAL", "/dev/null")
            .with_env("GIT_CONFIG_NOSYSTEM", "1");
        Self { tree, private, source, git }
    }

    pub fn head(&self) -> Result<Commit> {
        parse_commit(&fs::read_to_string(self.private.join("HEAD"))?)
    }

    pub fn set_head(&self, commit: &Commit) -> Result<()> {
        let next = self.private.join("HEAD.next");
        fs::write(&next, format!("{commit}\n"))?;
        Ok(fs::rename(next, self.private.join("HEAD"))?)
    }

    /// The other side of a merge that is not finished.
    pub fn merge_head(&self) -> Option<Commit> {
        parse_commit(&fs::read_to_string(self.private.join("MERGE_HEAD")).ok()?).ok()
    }

    pub fn set_merge_head(&self, commit: Option<&Commit>) -> io::Result<()> {
        let file = self.private.join("MERGE_HEAD");
        commit.map_or_else(|| files::remove(&file), |commit| fs::write(&file, format!("{commit}\n")))
    }

    /// Leaves `commit`'s files in the tree, and of all others only those in `kept`.
    pub async fn reset(&self, commit: &Commit, drivers: &DriverPrefix, kept: &BTreeSet<PathBuf>) -> Result<()> {
        let last_reset = self.private.join(RESET_MARK).metadata().ok();
        self.renew_private_directory(commit, drivers).await?;
        remove_special_files(&self.tree)?;
        let folders = self.git.list_paths(&["ls-tree", "-r", "-d", "-z", "--name-only", commit.as_str()]).await?;
        for folder in folders.iter().map(|folder| self.tree.join(folder)) {
            // A folder is listed before those in it, so no link is followed.
            match fs::symlink_metadata(&folder) {
                Ok(metadata) if metadata.is_dir() => {
                    add_rights(&folder, &metadata, 0o700)?;
                    files::remove(&folder.join(".git"))?;
                    if last_reset.as_ref().is_none_or(|mark| has_changed_since(&metadata, mark)) {
                        remove_special_files(&folder)?;
                    }
                }
                Ok(_) => files::remove(&folder)?,
                Err(_) => {}
            }
        }
        self.check_out(commit.as_str()).await?;
        self.remove_untracked(kept).await?;
        Ok(fs::write(self.private.join(RESET_MARK), "")?)
    }

    /// Only the index is kept, for speed. So a lock or a merge that a killed git has left is gone.
    async fn renew_private_directory(&self, commit: &Commit, drivers: &DriverPrefix) -> Result<()> {
        let source = Source::read(&self.source).await?;
        let index = self.private.join("index");
        let saved_index = self.private.with_added_extension("index");
        let has_index = fs::rename(&index, &saved_index).is_ok();
        // The tree's own `.lfsconfig` could name any server, so downloads are left to the owner's repository.
        let large_files = vec![
            Setting::new("lfs.storage", source.lfs_storage().to_string_lossy()),
            Setting::new("lfs.url", format!("file://{}", self.source.display())),
        ];
        source.write_git_directory(&self.private, commit, large_files, Some(drivers))?;
        if has_index {
            fs::rename(saved_index, index)?;
        }
        Ok(())
    }

    /// Makes the index and the tracked files those of a commit or a tree.
    pub async fn check_out(&self, tree: &str) -> Result<()> {
        self.git.run(&["read-tree", "--reset", "-u", tree]).await.map(drop)
    }

    pub async fn remove_untracked(&self, kept: &BTreeSet<PathBuf>) -> Result<()> {
        let mut pending = self.git.list_paths(&["ls-files", "--others", "--directory", "-z"]).await?;
        while let Some(path) = pending.pop() {
            // Without the slash that ends a folder's name.
            let path: PathBuf = path.components().collect();
            if path.ancestors().any(|above| kept.contains(above)) {
                continue;
            }
            if kept.range(path.clone()..).next().is_some_and(|inner| inner.starts_with(&path)) {
                for entry in fs::read_dir(self.tree.join(&path))? {
                    pending.push(path.join(entry?.file_name()));
                }
            } else {
                files::remove(&self.tree.join(path))?;
            }
        }
        Ok(())
    }

    /// Removes the `.git` in one folder of the tree.
    pub fn remove_git_directory(&self, folder: &Path) -> Result<()> {
        if files::is_directory_under(&self.tree, folder) {
            let folder = self.tree.join(folder);
            make_writable(&folder)?;
            files::remove(&folder.join(".git"))?;
        }
        Ok(())
    }

    /// Has the repository that holds the objects fetch what a partial clone, or Git LFS, has left on the server.
    pub async fn fetch_missing(&self, commit: &Commit) {
        if let Err(error) = self.try_fetch_missing(commit).await {
            tracing::warn!("the files of {} could not all be fetched: {error:#}", commit.short());
        }
    }

    async fn try_fetch_missing(&self, commit: &Commit) -> Result<()> {
        let settings = Source::read(&self.source).await?.settings;
        let git = git_in(&self.source);
        if settings.iter().any(|setting| setting.key.ends_with(".promisor") || setting.key == "extensions.partialclone")
        {
            // A diff asks for all the files that it lacks in one request.
            let nothing = git.run(&["hash-object", "-t", "tree", "/dev/null"]).await?;
            git.diff(&["--shortstat", &nothing, commit.as_str()]).await?;
        }
        let remotes = git.run(&["remote"]).await?;
        let remote = remotes.lines().find(|name| *name == "origin").or(remotes.lines().next());
        if let Some(remote) = remote.filter(|_| settings.iter().any(|setting| setting.key.starts_with("filter.lfs."))) {
            git.run(&["lfs", "fetch", remote, commit.as_str()]).await?;
        }
        Ok(())
    }

    /// It writes nothing, so it can be asked while a command runs. It does not look into `skipped` folders.
    pub async fn changes(&self, skipped: &BTreeSet<PathBuf>) -> Result<Changes> {
        let mut args =
            Vec::from(["ls-files", "-z", "-t", "--modified", "--others", "--exclude-standard"].map(String::from));
        args.extend(skipped.iter().map(|path| format!("--exclude={}", ignore_pattern(path))));
        let output = self.git.output(&args).await?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "git cannot list the changes in {}: {}", self.tree.display(), said.trim());
        let mut changes = Changes { is_incomplete: !said.is_empty(), ..Changes::default() };
        for entry in split_paths(&output.stdout) {
            let (tag, name) = entry.as_os_str().as_bytes().split_at(2);
            let path = Path::new(OsStr::from_bytes(name)).components().collect();
            match tag {
                b"? " if name.ends_with(b"/") => changes.repositories.push(path),
                b"? " => changes.untracked.push(path),
                _ => _ = changes.tracked.insert(path),
            }
        }
        Ok(changes)
    }

    /// As [`Self::changes`], once nothing is running. It first opens up whatever git cannot read.
    pub async fn final_changes(&self, skipped: &BTreeSet<PathBuf>) -> Result<Changes> {
        make_writable(&self.tree)?;
        let mut changes = self.changes(skipped).await?;
        if changes.is_incomplete {
            files::make_accessible(&self.tree)?;
            changes = self.changes(skipped).await?;
        }
        // Git does not list a repository that has taken the place of a tracked file.
        let is_a_repository =
            |path: &&PathBuf| files::is_directory_under(&self.tree, path) && self.tree.join(path).join(".git").exists();
        changes.repositories.extend(changes.tracked.iter().filter(is_a_repository).cloned());
        Ok(changes)
    }

    /// Makes the index say of each path what the tree does.
    pub async fn stage(&self, paths: Vec<PathBuf>) -> Result<()> {
        let is_a_file = |path: &PathBuf| {
            files::is_directory_under(&self.tree, path.parent().unwrap_or(path))
                && fs::symlink_metadata(self.tree.join(path)).is_ok_and(|file| file.is_file() || file.is_symlink())
        };
        let (present, gone): (Vec<_>, Vec<_>) = paths.into_iter().partition(is_a_file);
        self.unstage(&gone).await?;
        if present.is_empty() {
            return Ok(());
        }
        // A file that matches the index is not checked out again, so the next task would get its permissions.
        for file in present.iter().map(|path| self.tree.join(path)) {
            let metadata = fs::symlink_metadata(&file)?;
            if metadata.is_file() {
                add_rights(&file, &metadata, 0o600)?;
            }
        }
        let args = ["update-index", "--add", "--replace", "-z", "--stdin"];
        let warnings = self.git.warnings_with_input(&args, &join_paths(&present)).await?;
        // Git passes over a name that could be taken for `.git`, and still succeeds.
        if let Some(path) = warnings.lines().find_map(|line| line.strip_prefix("Ignoring path ")) {
            bail!("git refuses the name {path}");
        }
        Ok(())
    }

    pub async fn unstage(&self, paths: &[PathBuf]) -> Result<()> {
        if !paths.is_empty() {
            self.git.run_with_input(&["update-index", "--force-remove", "-z", "--stdin"], &join_paths(paths)).await?;
        }
        Ok(())
    }

    /// Those in the index. Of one that is in conflict, it gives our side.
    pub async fn gitlinks(&self) -> Result<Vec<Gitlink>> {
        let output = self.git.run(&["ls-files", "--stage", "-z"]).await?;
        let entries = output.split('\0').filter_map(|entry| entry.strip_prefix(GITLINK_MODE)?.split_once('\t'));
        let mut gitlinks = Vec::new();
        for (details, path) in entries {
            if let Some((commit, "0" | "2")) = details.split_once(' ') {
                gitlinks.push(Gitlink { path: path.into(), commit: parse_commit(commit)? });
            }
        }
        Ok(gitlinks)
    }
}

/// An ignore pattern for this one path.
pub fn ignore_pattern(path: &Path) -> String {
    let mut pattern = "/".to_owned();
    for character in path.to_string_lossy().chars() {
        match character {
            '\n' => pattern.push('?'),
            '\\' | '*' | '?' | '[' | ' ' => pattern.extend(['\\', character]),
            _ => pattern.push(character),
        }
    }
    pattern
}
