//! A worker's or a judge's own checkout, and the refs under which attempts are kept.

use std::{fs::File, path::PathBuf};

use anyhow::Result;
use crewbus_protocol::{Fence, Name, TaskId, sha256, subject::encode, task::Commit};

use super::{Project, git::Git};
use crate::home::{Home, lock_file, try_lock};

/// The branches of a task's attempts are below this.
pub fn task_branches(id: &TaskId) -> String {
    // A file name has 255 bytes, and encoding can triple an id.
    let name = Some(encode(id.as_str())).filter(|name| name.len() <= 200).unwrap_or_else(|| sha256(id.as_str()));
    format!("refs/heads/crew/task/{name}")
}

/// An attempt commits on its own branch, so what it committed is kept however it ends.
pub fn attempt_branch(id: &TaskId, fence: Fence) -> String {
    format!("{}/{fence}", task_branches(id))
}

/// Where an attempt's leftovers, or the checked merge of it, are kept.
pub fn side_ref(kind: &str, id: &TaskId, fence: Fence) -> String {
    attempt_branch(id, fence).replacen("heads/crew/task", &format!("crewbus/{kind}"), 1)
}

pub struct Worktree {
    pub git: Git,
    /// The project's, for making the checkout again if it is lost.
    shared: Git,
    _lock: File,
}

impl Worktree {
    /// This agent's checkout of the project. It is reused from task to task, and by one process at a time.
    pub fn claim(project: &Project, name: &Name) -> Result<Self> {
        let directory =
            Home::find()?.join("worktrees").join(&sha256(project.common.as_os_str().as_encoded_bytes())[..12]);
        for slot in 1.. {
            let leaf = if slot == 1 { name.to_string() } else { format!("{name}.{slot}") };
            if let Some(lock) = try_lock(&directory.join(format!("{leaf}.lock")))? {
                return Ok(Self {
                    git: Git::at(&directory.join(leaf)).by(name),
                    shared: Git::at(&project.common),
                    _lock: lock,
                });
            }
        }
        unreachable!("slots never end")
    }

    /// Checks out `commit` with nothing of the last task left but, if `keep_ignored`, its ignored files.
    pub fn reset(&self, commit: &Commit, keep_ignored: bool) -> Result<()> {
        let checkout = || {
            // A command may have removed its link to the project, or made a repository of its own.
            anyhow::ensure!(self.git.directory.join(".git").is_file());
            self.git.run(&["checkout", "--quiet", "--force", "--detach", commit.as_str()])?;
            self.git.run(&["clean", if keep_ignored { "-ffdq" } else { "-ffdxq" }])
        };
        if checkout().is_ok() {
            return Ok(());
        }
        // It is new, or a killed git left a lock in it. Two `git worktree add`s at once trip over each other.
        let turn = lock_file(&self.shared.directory.join("crewbus/worktrees.lock"))?;
        turn.lock()?;
        _ = std::fs::remove_dir_all(&self.git.directory);
        let path = self.git.directory.to_string_lossy();
        self.shared
            .run(&["worktree", "add", "--quiet", "--force", "--force", "--detach", &path, commit.as_str()])
            .map(drop)
    }

    /// Puts what is checked out on a branch.
    pub fn start_branch(&self, branch: &str) -> Result<()> {
        anyhow::ensure!(self.git.directory.join(".git").is_file(), "the worktree's .git is gone");
        if !self.git.succeeds(&["update-ref", branch, "HEAD", ""])? {
            if let Some(old) = self.git.commit(branch)?
                && !self.git.is_ancestor(&old, &self.git.head()?)?
            {
                self.git.keep_displaced(&old)?;
            }
            self.git.run(&["update-ref", branch, "HEAD"])?;
        }
        self.git.run(&["symbolic-ref", "HEAD", branch]).map(drop)
    }

    /// Merges `commit` into what is checked out. If they conflict, it changes nothing and gives what git said.
    pub fn merge(&self, commit: &Commit, message: &str) -> Result<Result<(), String>> {
        let output = self.git.output(&[
            "merge",
            "--no-ff",
            "--no-edit",
            "--no-verify-signatures",
            "--no-rerere-autoupdate",
            "-m",
            message,
            commit.as_str(),
        ])?;
        if output.status.success() {
            return Ok(Ok(()));
        }
        self.git.run(&["reset", "--quiet", "--hard"])?;
        Ok(Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()))
    }

    /// Commits whatever has not been committed, and gives the head.
    pub fn commit_all(&self, message: &str) -> Result<Commit> {
        self.git.run(&["add", "--all"])?;
        if !self.git.succeeds(&["diff", "--cached", "--quiet"])? || self.git.commit("MERGE_HEAD")?.is_some() {
            self.git.run(&["commit", "--quiet", "--allow-empty", "-m", message])?;
        }
        self.git.head()
    }

    /// Moves the whole checkout out of the way of the next task, for when git cannot keep what is in it.
    pub fn preserve(&self) -> Result<PathBuf> {
        let kept =
            self.git.directory.with_added_extension(chrono::Utc::now().format("kept-%Y%m%d-%H%M%S%.3f").to_string());
        std::fs::rename(&self.git.directory, &kept)?;
        // Its link would now lead to the state of the checkout that replaces it.
        _ = std::fs::remove_file(kept.join(".git"));
        Ok(kept)
    }

    /// Keeps uncommitted changes under `reference`, and leaves the branch as it is.
    pub fn set_aside(&self, reference: &str) -> Result<()> {
        self.git.run(&["add", "--all"])?;
        if self.git.succeeds(&["diff", "--cached", "--quiet"])? {
            return Ok(());
        }
        let tree = self.git.run(&["write-tree"])?;
        let commit =
            self.git.run(&["commit-tree", "-p", "HEAD", "-m", "Keep what an attempt left uncommitted", &tree])?;
        self.git.run(&["update-ref", reference, &commit]).map(drop)
    }
}
