//! Running git.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result, bail};
use crewbus_protocol::{Name, task::Commit};

/// Our commits are bookkeeping: no hook may veto them and no key signs them. The ledger will name them, so they
/// are synced to disk.
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "commit.gpgSign=false",
    "core.fsync=committed",
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
];
/// Set when we are started from a git hook. They would turn our commands on the user's own tree.
pub const REDIRECTS: [&str; 4] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX"];

#[derive(Clone)]
pub struct Git {
    pub directory: PathBuf,
    /// Set for an agent's worktree.
    author: Option<Name>,
}

impl Git {
    pub fn at(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), author: None }
    }

    /// Commits under this agent's name, whatever identity the machine has or lacks, and stays in this directory.
    pub fn by(self, author: &Name) -> Self {
        Self { author: Some(author.clone()), ..self }
    }

    pub fn output(&self, args: &[impl AsRef<OsStr>]) -> Result<Output> {
        let mut git = Command::new("git");
        git.arg("-C").arg(&self.directory).args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args);
        REDIRECTS.iter().for_each(|name| _ = git.env_remove(name));
        git.envs(self.variables()).stdin(Stdio::null());
        // In a group of its own, Ctrl-C leaves it to finish, and so to leave no lock file behind.
        std::os::unix::process::CommandExt::process_group(&mut git, 0)
            .output()
            .context("cannot run git; is it installed?")
    }

    /// What the command printed, without the last newline.
    pub fn run(&self, args: &[impl AsRef<OsStr>]) -> Result<String> {
        let output = self.output(args)?;
        if !output.status.success() {
            let said = [output.stdout, output.stderr].concat();
            bail!(
                "`git {}` failed in {}: {}",
                args[0].as_ref().display(),
                self.directory.display(),
                String::from_utf8_lossy(&said).trim()
            );
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
    }

    /// The entries that a command with `-z` lists, for these pathspecs.
    pub fn list(&self, args: &[&str], pathspecs: &[String]) -> Result<Vec<String>> {
        let words: Vec<_> =
            args.iter().copied().chain(["-z", "--"]).chain(pathspecs.iter().map(String::as_str)).collect();
        Ok(self.run(&words)?.split_terminator('\0').map(str::to_owned).collect())
    }

    pub fn changed(&self, from: &Commit, to: &Commit) -> Result<Vec<String>> {
        self.list(&["diff", "--name-only", "--no-renames", from.as_str(), to.as_str()], &[])
    }

    /// What `git diff` prints for these arguments, with none of the user's own tools involved.
    pub fn diff(&self, args: &[&str]) -> Result<String> {
        self.run(&[&["diff", "--no-ext-diff", "--no-textconv", "--no-color"], args].concat())
    }

    /// What a merge added to its first parent, in one of `git diff`'s formats.
    pub fn brought_by(&self, merge: &Commit, format: &str) -> Result<String> {
        self.diff(&[format, &format!("{merge}^1"), merge.as_str()])
    }

    /// A file's bytes at a commit.
    pub fn file_at(&self, commit: &Commit, path: &str) -> Result<Option<Vec<u8>>> {
        let output = self.output(&["cat-file", "blob", &format!("{commit}:{path}")])?;
        Ok(output.status.success().then_some(output.stdout))
    }

    /// The worktree that has this branch checked out.
    pub fn worktree_of(&self, branch: &str) -> Result<Option<PathBuf>> {
        let path = self.run(&["for-each-ref", "--format=%(worktreepath)", branch])?;
        Ok((!path.is_empty()).then(|| path.into()))
    }

    pub fn succeeds(&self, args: &[&str]) -> Result<bool> {
        Ok(self.output(args)?.status.success())
    }

    /// The commit that `revision` names, if this repository has it.
    pub fn commit(&self, revision: &str) -> Result<Option<Commit>> {
        let output =
            self.output(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")])?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().parse().ok())
    }

    pub fn head(&self) -> Result<Commit> {
        self.commit("HEAD")?.with_context(|| format!("{} has no commit checked out", self.directory.display()))
    }

    /// What makes git commit as the agent. The ceiling keeps it from looking further up for a repository if this one's
    /// link is gone, since it might find the user's.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let Some(name) = &self.author else { return Vec::new() };
        let (name, email) = (OsString::from(name.as_str()), OsString::from(format!("{name}@crewbus.invalid")));
        vec![
            ("GIT_AUTHOR_NAME", name.clone()),
            ("GIT_COMMITTER_NAME", name),
            ("GIT_AUTHOR_EMAIL", email.clone()),
            ("GIT_COMMITTER_EMAIL", email),
            ("GIT_CEILING_DIRECTORIES", self.directory.parent().unwrap_or(&self.directory).into()),
        ]
    }

    pub fn is_ancestor(&self, older: &Commit, newer: &Commit) -> Result<bool> {
        self.succeeds(&["merge-base", "--is-ancestor", older.as_str(), newer.as_str()])
    }

    /// Keeps a commit that a branch is about to be moved off. Another ledger may have put it there.
    pub fn keep_displaced(&self, commit: &Commit) -> Result<()> {
        self.run(&["update-ref", &format!("refs/crewbus/displaced/{commit}"), commit.as_str()]).map(drop)
    }
}
