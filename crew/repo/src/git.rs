//! Running git. Each call is asynchronous, and has a time limit.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use crewbus_exec::GIT_LOCATION_VARIABLES;
use crewbus_local::{home::variable, input::duration};
use crewbus_protocol::{Name, spoken, task::Commit};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

/// Enough for the first checkout of a very large repository.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
const TIMEOUT_VARIABLE: &str = "CREWBUS_GIT_TIMEOUT";
/// Asked to stop, git removes its lock files first.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// Our commits are bookkeeping: no hook may veto them, no key signs them, and none needs a signature. The ledger will
/// name them, so they are synced to disk.
const SETTINGS: [&str; 8] = [
    "core.hooksPath=/dev/null",
    "commit.gpgSign=false",
    "merge.verifySignatures=false",
    "core.fsync=committed",
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "submodule.recurse=false",
];

#[derive(Clone)]
pub struct Git {
    pub directory: PathBuf,
    env: Vec<(&'static str, OsString)>,
    is_interruptible: bool,
}

/// Kills a git, and what it has started, unless it is told that they have ended.
struct KillOnDrop(Option<Pid>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            // They may have ended in this moment.
            _ = killpg(group, Signal::SIGKILL);
        }
    }
}

fn time_limit() -> Result<Duration> {
    let Some(text) = variable(TIMEOUT_VARIABLE) else { return Ok(TIMEOUT) };
    duration(&text).map_err(|why| anyhow!("{TIMEOUT_VARIABLE}: {why}"))
}

pub fn parse_commit(text: &str) -> Result<Commit> {
    text.trim().parse().map_err(anyhow::Error::msg)
}

/// The variables that make git commit under an agent's name, whatever identity the machine has or lacks.
pub fn identity(name: &Name) -> [(&'static str, OsString); 4] {
    let email = OsString::from(format!("{name}@crewbus.invalid"));
    [
        ("GIT_AUTHOR_NAME", name.as_str().into()),
        ("GIT_COMMITTER_NAME", name.as_str().into()),
        ("GIT_AUTHOR_EMAIL", email.clone()),
        ("GIT_COMMITTER_EMAIL", email),
    ]
}

impl Git {
    pub fn at(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), env: Vec::new(), is_interruptible: false }
    }

    pub fn by(mut self, author: &Name) -> Self {
        self.env.extend(identity(author));
        self
    }

    pub(crate) fn with_env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    /// Has git killed if its caller stops waiting. Otherwise it is left to finish, which is right for the owner's files.
    pub(crate) fn interruptible(self) -> Self {
        Self { is_interruptible: true, ..self }
    }

    async fn execute(&self, args: &[impl AsRef<OsStr>], stdin: Stdio, input: &[u8]) -> Result<Output> {
        let limit = time_limit()?;
        let mut command = Command::new("git");
        command.arg("-C").arg(&self.directory).args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args);
        for name in GIT_LOCATION_VARIABLES {
            command.env_remove(name);
        }
        command.env("GIT_TERMINAL_PROMPT", "0").envs(self.env.iter().cloned());
        // In a group of its own, Ctrl-C leaves it to finish, and so to leave no lock file behind.
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().context("cannot run git; is it installed?")?;
        let group = child.id().map(|id| Pid::from_raw(id as i32));
        let mut killer = KillOnDrop(group.filter(|_| self.is_interruptible));

        let pipe = child.stdin.take();
        let feed = async {
            if let Some(mut pipe) = pipe {
                // A git that stops reading says why in its own output.
                _ = pipe.write_all(input).await;
            }
        };
        let mut running = std::pin::pin!(async { tokio::join!(feed, child.wait_with_output()).1 });
        if let Ok(output) = timeout(limit, &mut running).await {
            killer.0 = None;
            return Ok(output?);
        }
        killer.0 = group;
        if group.is_some_and(|group| killpg(group, Signal::SIGTERM).is_ok()) {
            // Whatever is left after this is killed.
            _ = timeout(STOP_TIMEOUT, running).await;
        }
        bail!("`git {}` took over {} ({TIMEOUT_VARIABLE}) in {}", verb(args), spoken(limit), self.directory.display())
    }

    /// How it ended, even if that was a failure.
    pub async fn output(&self, args: &[impl AsRef<OsStr>]) -> Result<Output> {
        self.execute(args, Stdio::null(), &[]).await
    }

    pub(crate) fn failure(&self, args: &[impl AsRef<OsStr>], output: &Output) -> anyhow::Error {
        let said = String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
        anyhow!("`git {}` failed in {} ({}): {}", verb(args), self.directory.display(), output.status, said.trim())
    }

    fn stdout(&self, args: &[impl AsRef<OsStr>], output: Output) -> Result<Vec<u8>> {
        if output.status.success() { Ok(output.stdout) } else { Err(self.failure(args, &output)) }
    }

    /// What the command printed, without the last newline.
    pub async fn run(&self, args: &[impl AsRef<OsStr>]) -> Result<String> {
        let stdout = self.stdout(args, self.output(args).await?)?;
        Ok(String::from_utf8_lossy(&stdout).trim_end_matches('\n').to_owned())
    }

    pub(crate) async fn run_with_input(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        self.stdout(args, self.execute(args, Stdio::piped(), input).await?)
    }

    /// What a command that has succeeded wrote to its standard error.
    pub(crate) async fn warnings_with_input(&self, args: &[&str], input: &[u8]) -> Result<String> {
        let output = self.execute(args, Stdio::piped(), input).await?;
        let warnings = String::from_utf8_lossy(&output.stderr).into_owned();
        self.stdout(args, output).map(|_| warnings)
    }

    pub(crate) async fn run_on_file(&self, args: &[&str], input: &Path) -> Result<()> {
        self.stdout(args, self.execute(args, std::fs::File::open(input)?.into(), &[]).await?).map(drop)
    }

    /// The entries that a command with `-z` lists, for these pathspecs.
    pub async fn list(&self, args: &[&str], pathspecs: &[String]) -> Result<Vec<String>> {
        let mut words = [args, &["-z", "--"]].concat();
        words.extend(pathspecs.iter().map(String::as_str));
        Ok(self.run(&words).await?.split_terminator('\0').map(str::to_owned).collect())
    }

    /// As [`Self::list`], with each name exactly as it is on disk. `-z` must be among the arguments.
    pub(crate) async fn list_paths(&self, args: &[&str]) -> Result<Vec<PathBuf>> {
        Ok(split_paths(&self.stdout(args, self.output(args).await?)?))
    }

    /// For a command that answers yes with exit code 0 and no with 1. Any other end is an error, and not a no.
    pub async fn succeeds(&self, args: &[&str]) -> Result<bool> {
        let output = self.output(args).await?;
        match output.status.code() {
            Some(0) => Ok(true),
            Some(1) => Ok(false),
            _ => Err(self.failure(args, &output)),
        }
    }

    pub async fn changed(&self, from: &Commit, to: &Commit) -> Result<Vec<String>> {
        let args =
            ["diff-tree", "-r", "--name-only", "--no-renames", "--ignore-submodules=none", from.as_str(), to.as_str()];
        self.list(&args, &[]).await
    }

    /// What `git diff` prints for these arguments, with none of the user's own tools involved.
    pub async fn diff(&self, args: &[&str]) -> Result<String> {
        self.run(&[&["diff", "--no-ext-diff", "--no-textconv", "--no-color"], args].concat()).await
    }

    /// What a merge added to its first parent, in one of `git diff`'s formats.
    pub async fn brought_by(&self, merge: &Commit, format: &str) -> Result<String> {
        self.diff(&[format, &format!("{merge}^1"), merge.as_str()]).await
    }

    /// A file's bytes at a commit.
    pub async fn file_at(&self, commit: &Commit, path: &str) -> Result<Option<Vec<u8>>> {
        let answer =
            self.run_with_input(&["cat-file", "--batch", "-z"], format!("{commit}:{path}\0").as_bytes()).await?;
        let end_of_header = answer.iter().position(|byte| *byte == b'\n').context("git gave no answer")?;
        let header = String::from_utf8_lossy(&answer[..end_of_header]);
        let is_a_file = header.split(' ').nth(1) == Some("blob") && !header.contains(':');
        Ok(is_a_file.then(|| answer[end_of_header + 1..answer.len() - 1].to_vec()))
    }

    /// The worktree that has this branch checked out.
    pub async fn worktree_of(&self, branch: &str) -> Result<Option<PathBuf>> {
        let path = self.run(&["for-each-ref", "--format=%(worktreepath)", branch]).await?;
        Ok((!path.is_empty()).then(|| path.into()))
    }

    /// The commit that `revision` names, if this repository has it.
    pub async fn commit(&self, revision: &str) -> Result<Option<Commit>> {
        let args = ["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")];
        let output = self.output(&args).await?;
        match output.status.code() {
            Some(0) => parse_commit(&String::from_utf8_lossy(&output.stdout)).map(Some),
            Some(1) => Ok(None),
            _ => Err(self.failure(&args, &output)),
        }
    }

    pub async fn head(&self) -> Result<Commit> {
        self.commit("HEAD").await?.with_context(|| format!("{} has no commit checked out", self.directory.display()))
    }

    pub async fn is_ancestor(&self, older: &Commit, newer: &Commit) -> Result<bool> {
        Ok(older == newer || self.succeeds(&["merge-base", "--is-ancestor", older.as_str(), newer.as_str()]).await?)
    }

    /// Makes a commit and moves no branch. The message is taken as it is, whatever `commit.cleanup` says.
    pub async fn commit_tree(&self, tree: &str, parents: &[&Commit], message: &str) -> Result<Commit> {
        let mut args = vec!["commit-tree", "-m", message];
        args.extend(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
        args.push(tree);
        parse_commit(&self.run(&args).await?)
    }
}

pub(crate) fn split_paths(listed: &[u8]) -> Vec<PathBuf> {
    listed.split(|byte| *byte == 0).filter(|path| !path.is_empty()).map(|path| OsStr::from_bytes(path).into()).collect()
}

fn verb(args: &[impl AsRef<OsStr>]) -> String {
    let words = args.iter().map(|word| word.as_ref().to_string_lossy());
    words.into_iter().find(|word| !word.starts_with('-') && !word.contains('=')).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::blocking;

    #[test]
    fn a_git_that_fails_to_answer_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let git = Git::at(folder.path()).with_env("GIT_CEILING_DIRECTORIES", folder.path().parent().unwrap());
        assert!(blocking(async || git.commit("HEAD").await).is_err(), "outside a repository, no commit is absent");
    }
}
