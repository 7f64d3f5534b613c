//! The files of one repository in a slot, either the project or a submodule, with their private git directory.

mod driver_sandbox;
mod git_config;
mod git_directory;
mod index;
mod reset;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::files;
use crewbus_protocol::{Name, task::Commit};

pub use self::{
    driver_sandbox::DriverSandbox,
    git_config::{ConfigEntry, GitConfig},
    git_directory::SourceRepository,
    index::{Changes, GITLINK_MODE, Gitlink, ignore_pattern},
};
use super::filesystem::make_writable;
use crate::git::{Git, parse_commit};

/// A working tree and its private git directory, in which HEAD is always detached.
#[derive(Clone)]
pub struct Checkout {
    pub tree: PathBuf,
    pub private_dir: PathBuf,
    /// The git directory that holds the objects: the user's own, or one that has a submodule's commit.
    pub source_dir: PathBuf,
    /// Runs git on the working tree, with the private git directory.
    pub git: Git,
}

impl Checkout {
    pub fn new(tree: PathBuf, private_dir: PathBuf, source_dir: PathBuf, author: &Name) -> Self {
        let git = Git::at(&tree)
            .with_author(author)
            .kill_on_drop()
            .with_env("GIT_DIR", &private_dir)
            .with_env("GIT_WORK_TREE", &tree)
            .with_env("GIT_OBJECT_DIRECTORY", source_dir.join("objects"))
            .without_global_config();
        Self { tree, private_dir, source_dir, git }
    }

    pub fn head(&self) -> Result<Commit> {
        parse_commit(&fs::read_to_string(self.private_dir.join("HEAD"))?)
    }

    /// Moves HEAD atomically, and leaves the index and the files as they are.
    pub fn set_head(&self, commit: &Commit) -> Result<()> {
        let temporary = self.private_dir.join("HEAD.next");
        fs::write(&temporary, format!("{commit}\n"))?;
        fs::rename(temporary, self.private_dir.join("HEAD"))?;
        Ok(())
    }

    /// The other side of an unfinished merge.
    pub fn merge_head(&self) -> Option<Commit> {
        let text = fs::read_to_string(self.private_dir.join("MERGE_HEAD")).ok()?;
        parse_commit(&text).ok()
    }

    pub fn set_merge_head(&self, commit: Option<&Commit>) -> io::Result<()> {
        let file = self.private_dir.join("MERGE_HEAD");
        match commit {
            Some(commit) => fs::write(&file, format!("{commit}\n")),
            None => files::remove(&file),
        }
    }

    /// The id of the git tree that HEAD has.
    pub async fn head_tree(&self) -> Result<String> {
        self.git.run(&["rev-parse", "HEAD^{tree}"]).await
    }

    /// Gives the working tree a `.git` with the private one's HEAD and index. Returns its path.
    pub async fn write_agent_git_directory(&self, extra_config: Vec<ConfigEntry>) -> Result<PathBuf> {
        let git_dir = self.tree.join(".git");
        let source = SourceRepository::read(&self.source_dir).await?;
        source.write_git_directory(&git_dir, &self.head()?, extra_config, None)?;
        self.copy_index_to(&git_dir)?;
        Ok(git_dir)
    }

    /// Copies the private index into another git directory.
    ///
    /// The modification time is kept, because git re-reads every file that is not older than the index.
    pub fn copy_index_to(&self, git_dir: &Path) -> io::Result<()> {
        let original = self.private_dir.join("index");
        let copy = git_dir.join("index");
        fs::copy(&original, &copy)?;
        File::options().write(true).open(copy)?.set_modified(original.metadata()?.modified()?)
    }

    /// Removes the `.git` in one folder of the working tree.
    pub fn remove_git_directory(&self, folder: &Path) -> Result<()> {
        if files::is_directory_under(&self.tree, folder) {
            let folder = self.tree.join(folder);
            make_writable(&folder)?;
            files::remove(&folder.join(".git"))?;
        }
        Ok(())
    }

    /// Makes the source repository download the files of `commit` that a partial clone or Git LFS left on the server.
    ///
    /// A failure is only logged, since the caller finds out when it retries what needed the files.
    pub async fn fetch_missing(&self, commit: &Commit) {
        if let Err(error) = self.try_fetch_missing(commit).await {
            tracing::warn!("the files of {} could not all be fetched: {error:#}", commit.short());
        }
    }

    async fn try_fetch_missing(&self, commit: &Commit) -> Result<()> {
        let source = SourceRepository::read(&self.source_dir).await?;
        let git = Git::in_git_dir(&self.source_dir);
        if source.is_partial_clone() {
            // A diff asks for all the files that it lacks in one request.
            let empty_tree = git.run(&["hash-object", "-t", "tree", "/dev/null"]).await?;
            git.run(&["diff-tree", "-r", "--shortstat", &empty_tree, commit.as_str()]).await?;
        }

        let remotes = git.run(&["remote"]).await?;
        let remote = remotes.lines().find(|name| *name == "origin").or(remotes.lines().next());
        if let Some(remote) = remote
            && source.uses_lfs()
        {
            git.run(&["lfs", "fetch", remote, commit.as_str()]).await?;
        }
        Ok(())
    }
}
