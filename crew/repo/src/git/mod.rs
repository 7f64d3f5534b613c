//! Runs git. Each call is asynchronous and has a timeout.
//!
//! This file starts the process and reads its output. The others wrap git's commands by subject.
//!
//! A git that fails, times out or is killed is always an error. It never reads as "no", "absent" or "a conflict".

mod apply;
mod commands;
mod commits;
mod diff;

use std::{
    ffi::{OsStr, OsString},
    fmt::Display,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use crewbus_exec::GIT_LOCATION_VARIABLES;
use crewbus_local::{environment::variable, time::parse_duration};
use crewbus_protocol::{Name, format_duration, task::Commit};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::timeout,
};

pub use self::{
    apply::{Applied, Change, Conflict, Side},
    commits::{CommitDraft, StoredCommit},
    diff::{CappedText, FileChange, FileVersion},
};

/// This is long enough for the first checkout of a very large repository.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const TIMEOUT_VARIABLE: &str = "CREWBUS_GIT_TIMEOUT";
/// How long git has to remove its lock files and exit, between SIGTERM and SIGKILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// The git settings that every call overrides.
///
/// Our commits are bookkeeping, so no hook may reject them, no key signs them, and a merge requires no signature. They
/// are synced to disk because the ledger will refer to them.
const CONFIG_OVERRIDES: [&str; 8] = [
    "core.hooksPath=/dev/null",
    "commit.gpgSign=false",
    "merge.verifySignatures=false",
    "core.fsync=committed",
    "gc.auto=0",
    "maintenance.auto=false",
    "core.fsmonitor=false",
    "submodule.recurse=false",
];

/// The length of a SHA-1 commit id. A repository that uses SHA-256 has longer ones.
const SHA1_HEX_DIGITS: usize = 40;

/// Runs git commands in one directory.
#[derive(Clone)]
pub struct Git {
    pub directory: PathBuf,
    env: Vec<(&'static str, OsString)>,
    kills_on_drop: bool,
}

/// The error of a git that was killed or timed out. Unlike other errors, it says nothing about the repository.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Interrupted(String);

/// Kills a process group when it is dropped, if it has one by then.
struct KillOnDrop {
    group: Option<Pid>,
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            // This fails if the processes have just exited, which is as good.
            _ = killpg(group, Signal::SIGKILL);
        }
    }
}

impl Git {
    pub fn at(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), env: Vec::new(), kills_on_drop: false }
    }

    /// Makes commits under this name.
    pub fn with_author(mut self, author: &Name) -> Self {
        self.env.extend(identity_variables(author));
        self
    }

    /// For commands that run inside a git directory and need no working tree.
    pub(crate) fn in_git_dir(git_dir: &Path) -> Self {
        // A submodule's git directory names a working tree that may no longer exist, so that is overridden too.
        Self::at(git_dir).with_env("GIT_DIR", git_dir).with_env("GIT_WORK_TREE", git_dir)
    }

    pub(crate) fn with_env(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.env.push((name, value.into()));
        self
    }

    /// Ignores the user's and the system's git settings.
    pub(crate) fn without_global_config(self) -> Self {
        self.with_env("GIT_CONFIG_GLOBAL", "/dev/null").with_env("GIT_CONFIG_NOSYSTEM", "1")
    }

    /// Kills git if the caller stops waiting for it. By default git is left to finish, which is safer for the user's
    /// own files.
    pub(crate) fn kill_on_drop(self) -> Self {
        Self { kills_on_drop: true, ..self }
    }

    /// Runs a command and returns its status and output. An unsuccessful status is not an error here.
    pub async fn output(&self, args: &[impl AsRef<OsStr>]) -> Result<Output> {
        self.execute(args, Stdio::null(), &[], usize::MAX).await
    }

    /// Runs a command that must succeed, and returns its standard output without the final newlines.
    pub async fn run(&self, args: &[impl AsRef<OsStr>]) -> Result<String> {
        let output = self.output(args).await?;
        self.require_success(args, &output)?;
        Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
    }

    /// Runs a command that must succeed, with these bytes on its standard input.
    pub(crate) async fn run_with_input(&self, args: &[&str], input: &[u8]) -> Result<Output> {
        let output = self.execute(args, Stdio::piped(), input, usize::MAX).await?;
        self.require_success(args, &output)?;
        Ok(output)
    }

    /// Like [`Self::run`], with one of `lines` on each line of its standard input.
    pub(crate) async fn run_with_lines(
        &self,
        args: &[&str],
        lines: impl IntoIterator<Item = impl Display>,
    ) -> Result<String> {
        let input: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
        let output = self.run_with_input(args, input.as_bytes()).await?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Runs a command that must succeed, with this file as its standard input.
    pub(crate) async fn run_with_input_file(&self, args: &[&str], input: &Path) -> Result<()> {
        let output = self.execute(args, File::open(input)?.into(), &[], usize::MAX).await?;
        self.require_success(args, &output)
    }

    /// Runs a command with `-z` and these pathspecs added, and returns the entries that it lists.
    pub async fn list(&self, args: &[&str], pathspecs: &[String]) -> Result<Vec<String>> {
        let mut all_args = [args, &["-z", "--"]].concat();
        all_args.extend(pathspecs.iter().map(String::as_str));
        let listing = self.run(&all_args).await?;
        Ok(listing.split_terminator('\0').map(str::to_owned).collect())
    }

    /// Like [`Self::list`], but it keeps names that are not UTF-8 intact. `args` must include `-z`.
    pub(crate) async fn list_paths(&self, args: &[&str]) -> Result<Vec<PathBuf>> {
        let output = self.output(args).await?;
        self.require_success(args, &output)?;
        Ok(split_nul_terminated(&output.stdout))
    }

    /// Runs a command that answers yes with exit code 0 and no with 1. Any other status is an error.
    pub async fn succeeds(&self, args: &[&str]) -> Result<bool> {
        let output = self.output(args).await?;
        match output.status.code() {
            Some(0) => Ok(true),
            Some(1) => Ok(false),
            _ => Err(self.command_error(args, &output)),
        }
    }

    /// The error for a command that has failed. It quotes what git printed.
    pub(crate) fn command_error(&self, args: &[impl AsRef<OsStr>], output: &Output) -> anyhow::Error {
        let message = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
        let text = format!(
            "`git {}` failed in {} ({}): {}",
            subcommand_name(args),
            self.directory.display(),
            output.status,
            String::from_utf8_lossy(message).trim()
        );
        // A shell that wraps git reports a signal as a code above 128.
        let was_killed = output.status.code().is_none_or(|code| code > 129);
        if was_killed { Interrupted(text).into() } else { anyhow!(text) }
    }

    fn require_success(&self, args: &[impl AsRef<OsStr>], output: &Output) -> Result<()> {
        if output.status.success() { Ok(()) } else { Err(self.command_error(args, output)) }
    }

    /// Runs git until it exits or times out. `input` is written to it if `stdin` is a pipe.
    ///
    /// It reads at most `max_bytes` of the standard output. Git is killed if it has printed that much.
    async fn execute(
        &self,
        args: &[impl AsRef<OsStr>],
        stdin: Stdio,
        input: &[u8],
        max_bytes: usize,
    ) -> Result<Output> {
        let time_limit = configured_timeout()?;
        let child = self.spawn(args, stdin)?;
        let group = child.id().map(|id| Pid::from_raw(id as i32));
        let mut guard = KillOnDrop { group: if self.kills_on_drop { group } else { None } };

        let mut running = std::pin::pin!(write_input_and_wait(child, input, max_bytes));
        if let Ok(output) = timeout(time_limit, &mut running).await {
            guard.group = None;
            return Ok(output?);
        }

        guard.group = group;
        if let Some(group) = group
            && killpg(group, Signal::SIGTERM).is_ok()
        {
            // Whether or not it exits in time, the guard then kills all that is left of its group.
            _ = timeout(STOP_TIMEOUT, running).await;
        }
        let message = format!(
            "`git {}` took over {} ({TIMEOUT_VARIABLE}) in {}",
            subcommand_name(args),
            format_duration(time_limit),
            self.directory.display()
        );
        Err(Interrupted(message).into())
    }

    fn spawn(&self, args: &[impl AsRef<OsStr>], stdin: Stdio) -> Result<Child> {
        let mut command = Command::new("git");
        command.arg("-C").arg(&self.directory);
        for setting in CONFIG_OVERRIDES {
            command.args(["-c", setting]);
        }
        command.args(args);

        for name in GIT_LOCATION_VARIABLES {
            command.env_remove(name);
        }
        // Some of git's messages are read here, so they must not be translated.
        command.env("LANGUAGE", "en").env("GIT_TERMINAL_PROMPT", "0").envs(self.env.iter().cloned());

        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a process group of its own, git does not receive Ctrl-C. So it finishes, and leaves no lock file behind.
        command.process_group(0);
        command.spawn().context("cannot run git; is it installed?")
    }
}

/// Writes the input while it reads the output, so that neither pipe can fill up and block the other.
async fn write_input_and_wait(mut child: Child, input: &[u8], max_bytes: usize) -> std::io::Result<Output> {
    let stdin = child.stdin.take();
    let mut stdout_pipe = child.stdout.take().expect("it is piped").take(max_bytes as u64);
    let mut stderr_pipe = child.stderr.take().expect("it is piped");
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();

    let write_input = async {
        if let Some(mut stdin) = stdin {
            // If git stops reading, its own output says why.
            _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    let read_output = async {
        if stdout_pipe.read_to_end(&mut stdout).await? == max_bytes {
            child.start_kill()?;
        }
        Ok(())
    };
    tokio::try_join!(write_input, read_output, stderr_pipe.read_to_end(&mut stderr))?;
    Ok(Output { status: child.wait().await?, stdout, stderr })
}

fn configured_timeout() -> Result<Duration> {
    let Some(text) = variable(TIMEOUT_VARIABLE) else { return Ok(DEFAULT_TIMEOUT) };
    parse_duration(&text).map_err(|error| anyhow!("{TIMEOUT_VARIABLE}: {error}"))
}

/// The first argument that is neither an option nor a setting, for error messages.
fn subcommand_name(args: &[impl AsRef<OsStr>]) -> String {
    let mut words = args.iter().map(|word| word.as_ref().to_string_lossy());
    let subcommand = words.find(|word| !word.starts_with('-') && !word.contains('='));
    subcommand.unwrap_or_default().into_owned()
}

/// The environment variables that make git commit under an agent's name, whatever identity the machine has or lacks.
pub(crate) fn identity_variables(name: &Name) -> [(&'static str, OsString); 4] {
    let email = OsString::from(format!("{name}@crewbus.invalid"));
    [
        ("GIT_AUTHOR_NAME", name.as_str().into()),
        ("GIT_COMMITTER_NAME", name.as_str().into()),
        ("GIT_AUTHOR_EMAIL", email.clone()),
        ("GIT_COMMITTER_EMAIL", email),
    ]
}

pub(crate) fn parse_commit(text: &str) -> Result<Commit> {
    text.trim().parse().map_err(anyhow::Error::msg)
}

/// Whether the commit comes from a repository that names its objects with SHA-256.
pub(crate) fn is_sha256(commit: &Commit) -> bool {
    commit.as_str().len() > SHA1_HEX_DIGITS
}

/// Reads the paths that a command with `-z` prints.
pub(crate) fn split_nul_terminated(listing: &[u8]) -> Vec<PathBuf> {
    let entries = listing.split(|byte| *byte == 0).filter(|entry| !entry.is_empty());
    entries.map(|entry| OsStr::from_bytes(entry).into()).collect()
}

/// Writes paths as a command with `-z --stdin` reads them.
pub(crate) fn join_nul_terminated(paths: &[PathBuf]) -> Vec<u8> {
    let mut listing = Vec::new();
    for path in paths {
        listing.extend(path.as_os_str().as_bytes());
        listing.push(0);
    }
    listing
}
