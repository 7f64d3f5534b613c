//! A worker's or a judge's own checkout.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::Result;
use crewbus_protocol::{
    Name,
    task::{Commit, Task},
};
use tokio::process::Command;

use super::{
    Project,
    config::Config,
    git::{Git, REDIRECTS},
    places::{free_slot_of, slot_of},
    refs::{self, ATTEMPTS, LEFTOVERS, attempt_branch},
};
use crate::home::{locked, try_lock};

pub struct Worktree {
    pub git: Git,
    pub slot: u32,
    /// The project's, for making the checkout again if it is lost.
    shared: Git,
    lock: File,
}

/// A merge that git could not finish.
pub struct Conflict {
    pub paths: Vec<String>,
    pub said: String,
}

/// What earlier attempts left behind.
#[derive(Default)]
pub struct Inheritance {
    /// Their commits are in the worktree.
    pub merged: bool,
    /// Their commits could not be merged with the integration head.
    pub conflicting: Option<Commit>,
    /// The ref of their uncommitted changes.
    pub leftovers: Option<String>,
    /// The files of a merge of the user's branch that is left for this attempt to finish.
    pub unmerged: Vec<String>,
}

impl Worktree {
    /// A checkout of this agent's that nobody is using. It is reused from task to task, and by one process at a time.
    pub fn claim(project: &Project, name: &Name) -> Result<Self> {
        for n in 1.. {
            let path = project.worktrees()?.join(if n == 1 { name.to_string() } else { format!("{name}.{n}") });
            if let Some(worktree) = Self::at(project, &path, name)?
                && !project.handed_over().iter().any(|(_, taken)| *taken == path)
            {
                return worktree.rescue().map(|()| worktree);
            }
        }
        unreachable!("numbers never end")
    }

    /// This one, unless another process has it.
    pub fn at(project: &Project, path: &Path, name: &Name) -> Result<Option<Self>> {
        let Some(lock) = try_lock(&path.with_added_extension("lock"))? else { return Ok(None) };
        Ok(Some(Self { git: Git::at(path).by(name), slot: slot_of(path)?, shared: Git::at(&project.common), lock }))
    }

    /// Has a command run here, and nowhere else.
    pub fn host(&self, command: &mut Command) {
        REDIRECTS.iter().for_each(|name| _ = command.env_remove(name));
        command.current_dir(&self.git.directory).env("PWD", &self.git.directory);
        command.env("CREWBUS_SLOT", self.slot.to_string());
    }

    /// A command may have removed its link to the project, or made a repository of its own.
    fn is_linked(&self) -> bool {
        self.git.directory.join(".git").is_file()
    }

    /// A checkout is on an attempt's branch only during the attempt. So if it is, its last user was killed, and may have
    /// left edits.
    pub fn rescue(&self) -> Result<()> {
        let branch = self.is_linked().then(|| self.git.run(&["symbolic-ref", "--quiet", "HEAD"]).ok()).flatten();
        if let Some(branch) = branch.filter(|branch| branch.starts_with(ATTEMPTS)) {
            if self.set_aside(&branch.replacen(ATTEMPTS, LEFTOVERS, 1)).is_err() {
                return self.preserve().map(drop);
            }
            self.leave_branch();
        }
        Ok(())
    }

    pub fn leave_branch(&self) {
        _ = self.is_linked().then(|| self.git.output(&["update-ref", "--no-deref", "HEAD", "HEAD"]));
    }

    /// Checks out `commit` with nothing else left but what setup made and, if `keep_ignored`, all other ignored files.
    pub fn reset(&self, commit: &Commit, keep_ignored: bool) -> Result<()> {
        self.lock.set_modified(SystemTime::now())?;
        let checkout = || {
            anyhow::ensure!(self.is_linked());
            self.git.run(&["checkout", "--quiet", "--force", "--detach", commit.as_str()])?;
            self.align_submodules();
            self.clean(keep_ignored)
        };
        if checkout().is_ok() {
            return Ok(());
        }
        // It is new, or a killed git left a lock in it. Two `git worktree add`s at once trip over each other.
        let _turn = locked(&self.shared.directory.join("crewbus/worktrees.lock"))?;
        self.forget_setup();
        _ = fs::remove_dir_all(&self.git.directory);
        let path = self.git.directory.to_string_lossy();
        self.shared
            .run(&["worktree", "add", "--quiet", "--force", "--force", "--detach", &path, commit.as_str()])
            .map(drop)
    }

    /// A submodule left at its old commit would be checked so, and committed so. Setup gets to do what git cannot.
    fn align_submodules(&self) {
        let update = ["submodule", "update", "--force", "--recursive", "--no-fetch"];
        if self.git.directory.join(".gitmodules").exists() && !self.git.succeeds(&update).unwrap_or(false) {
            self.forget_setup();
        }
    }

    /// Its lock file stays, since another process may have it open.
    pub fn remove(self) -> Result<()> {
        self.forget_setup();
        _ = fs::remove_dir_all(&self.git.directory);
        self.shared.output(&["worktree", "remove", "--force", &self.git.directory.to_string_lossy()])?;
        free_slot_of(&self.git.directory)
    }

    /// Merges in the commits of the task's last attempt, and goes on to the branch of its present one.
    pub fn take_up(&self, task: &Task, start: &Commit, config: &Config) -> Result<Inheritance> {
        let (id, mut inheritance) = (&task.id, Inheritance::default());
        for earlier in task.history.iter().rev() {
            let leftovers = refs::of_attempt(LEFTOVERS, id, earlier.fence);
            if inheritance.leftovers.is_none() && self.git.commit(&leftovers)?.is_some() {
                inheritance.leftovers = Some(leftovers);
            }
            let revision = earlier.commit.as_ref().map_or_else(|| attempt_branch(id, earlier.fence), Commit::to_string);
            if let Some(commit) = self.git.commit(&revision)?
                && !self.git.is_ancestor(&commit, start)?
            {
                match self.merge(&commit, &format!("Take up the last attempt at {id}"), config)? {
                    Ok(()) => inheritance.merged = self.git.head()? != *start,
                    Err(_) => {
                        self.git.run(&["reset", "--quiet", "--hard"])?;
                        self.align_submodules();
                        inheritance.conflicting = Some(commit);
                    }
                }
                break;
            }
        }
        self.start_branch(&attempt_branch(id, task.fence.expect("a claimed task has a fence")))?;
        if let Some(chore) = task.chore.as_ref().filter(|_| task.is_repair())
            && let Err(conflict) = self.merge(&chore.commit, "Merge the base branch", config)?
        {
            inheritance.unmerged = conflict.paths;
        }
        Ok(inheritance)
    }

    /// Puts what is checked out on a branch.
    pub fn start_branch(&self, branch: &str) -> Result<()> {
        anyhow::ensure!(self.is_linked(), "the worktree's .git is gone");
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

    /// Merges `commit` into what is checked out. If they conflict, the merge is left unfinished. A generated file is
    /// no conflict: it keeps our side until it is rebuilt.
    pub fn merge(&self, commit: &Commit, message: &str, config: &Config) -> Result<Result<(), Conflict>> {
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
        self.align_submodules();
        if output.status.success() {
            return Ok(Ok(()));
        }
        let unmerged = self.git.list(&["diff", "--name-only", "--diff-filter=U"], &[])?;
        let (generated, paths): (Vec<_>, Vec<_>) = unmerged.into_iter().partition(|path| config.is_generated(path));
        for file in generated.iter().map(|path| format!(":(literal){path}")) {
            if !self.git.succeeds(&["checkout", "--quiet", "HEAD", "--", &file])? {
                self.git.run(&["rm", "--quiet", "--force", "--", &file])?;
            }
        }
        if paths.is_empty() && !generated.is_empty() {
            return self.git.run(&["commit", "--quiet", "--allow-empty", "-m", message]).map(|_| Ok(()));
        }
        Ok(Err(Conflict {
            paths,
            said: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        }))
    }

    /// Stages every change but the files that setup made.
    fn stage(&self) -> Result<()> {
        self.git.run(&["add", "--all"])?;
        let own: Vec<_> = self.left_by_setup().iter().map(|path| format!(":(literal){path}")).collect();
        if !own.is_empty() {
            self.git.run(&[&["reset", "--quiet", "--"].map(str::to_owned)[..], &own].concat())?;
        }
        Ok(())
    }

    /// Commits whatever has not been committed, and gives the head.
    pub fn commit_all(&self, message: &str) -> Result<Commit> {
        self.stage()?;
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
        self.stage()?;
        if self.git.succeeds(&["diff", "--cached", "--quiet"])? {
            return Ok(());
        }
        let tree = self.git.run(&["write-tree"])?;
        let commit =
            self.git.run(&["commit-tree", "-p", "HEAD", "-m", "Keep what an attempt left uncommitted", &tree])?;
        self.git.run(&["update-ref", reference, &commit]).map(drop)
    }
}
