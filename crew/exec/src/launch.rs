//! The one way to start a process in a slot.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::PipeWriter,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use crate::{
    AGENT_VARIABLES, Access, GIT_LOCATION_VARIABLES, Sandbox, SlotProcess, files,
    helper::Helper,
    reaper::{self, READY},
    sandbox::Prepared,
};

/// A killed process can take a while to go, as when it is waiting for a slow disk.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The folders of a slot. A process can write in the three that are named here, and cannot replace them.
#[derive(Clone, Debug)]
pub struct SlotPaths {
    pub root: PathBuf,
}

impl SlotPaths {
    /// The working tree.
    pub fn tree(&self) -> PathBuf {
        self.root.join("tree")
    }

    /// `HOME` in the sandbox.
    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    /// The files of one process, such as its input and its harness's settings.
    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    /// `CREWBUS_HOME` in the sandbox.
    pub fn crewbus_home(&self) -> PathBuf {
        self.scratch().join("crewbus")
    }

    /// Is locked while any process is running in the slot.
    pub fn running_lock(&self) -> PathBuf {
        self.root.join("running.lock")
    }

    pub async fn wait_until_idle(&self) -> Result<()> {
        let lock = File::create(self.running_lock())?;
        let began = Instant::now();
        while let Err(error) = lock.try_lock() {
            ensure!(
                matches!(error, TryLockError::WouldBlock) && began.elapsed() < IDLE_TIMEOUT,
                "an earlier command is still running in {}",
                self.root.display()
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        Ok(lock.unlock()?)
    }
}

/// Where a process runs, and what it may use.
#[derive(Clone)]
pub struct Confinement {
    pub sandbox: Sandbox,
    pub slot: SlotPaths,
    /// What it must not read, beside the owner's home and credentials: the tokens, the owner's tree, other slots.
    pub hidden: Vec<PathBuf>,
    pub access: Access,
    pub has_network: bool,
    /// The table of settings that opens more to this process, such as `sandbox.check`.
    pub settings_table: &'static str,
}

/// A command that is about to be started.
pub struct Launch {
    pub confinement: Confinement,
    /// The program, and then its arguments.
    pub command: Vec<OsString>,
    /// Is added to the variables that the sandbox lets in.
    pub env: BTreeMap<OsString, OsString>,
    /// Folders to put at the front of `PATH`.
    pub path: Vec<PathBuf>,
    pub input: String,
}

impl Launch {
    /// Empties the slot's scratch folder, so the caller can put the command's files there.
    pub async fn new(confinement: Confinement) -> Result<Self> {
        confinement.slot.wait_until_idle().await?;
        files::make_empty_directory(&confinement.slot.scratch())?;
        fs::create_dir_all(confinement.slot.home())?;
        Ok(Self { confinement, command: Vec::new(), env: BTreeMap::new(), path: Vec::new(), input: String::new() })
    }

    pub fn set_script(&mut self, script: &str) {
        self.command = vec!["/bin/sh".into(), "-c".into(), script.into()];
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    pub async fn spawn(self, stdout: PipeWriter, stderr: PipeWriter) -> Result<SlotProcess> {
        let slot = &self.confinement.slot;
        let input = slot.scratch().join("input");
        fs::write(&input, &self.input)?;
        let mut prepared = if self.confinement.sandbox.is_on() {
            Prepared::new(&self.confinement, &self.command)?
        } else {
            Prepared { command: self.command, env: inherited_environment(), ..Prepared::default() }
        };
        prepared.env.extend(self.env);
        prepared.env.insert("PWD".into(), slot.tree().into());
        prepend_to_path(&mut prepared.env, self.path)?;

        let temporary_directory = prepared.temporary_directory.take().map(tempfile::TempDir::keep);
        let options =
            reaper::Options { lock: slot.running_lock(), input, temporary_directory, wrappers: prepared.wrappers };
        let words = Helper::Reap(options).command_line()?;
        let (ours, theirs) = UnixStream::pair()?;
        let reaper = Command::new(&words[0])
            .args(&words[1..])
            .args(prepared.command)
            .env_clear()
            .envs(prepared.env)
            .current_dir(slot.tree())
            .stdin(OwnedFd::from(theirs))
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .with_context(|| format!("cannot start a process in {}", slot.tree().display()))?;

        ours.set_nonblocking(true)?;
        let mut control = tokio::net::UnixStream::from_std(ours)?;
        control.read_u8().await.context("the process that watches over a slot did not start")?;
        control.write_u8(READY).await?;
        Ok(SlotProcess {
            reaper,
            control: Some(control),
            home: prepared.home,
            started_mark: prepared.started_mark,
            advisor: prepared.advisor,
            was_stopped: false,
        })
    }
}

/// With the sandbox off, a process gets all but what would make it an agent or lead its git astray.
fn inherited_environment() -> BTreeMap<OsString, OsString> {
    let mut env: BTreeMap<_, _> = std::env::vars_os().collect();
    for name in AGENT_VARIABLES.iter().chain(&GIT_LOCATION_VARIABLES) {
        env.remove(Path::new(name).as_os_str());
    }
    env
}

fn prepend_to_path(env: &mut BTreeMap<OsString, OsString>, directories: Vec<PathBuf>) -> Result<()> {
    if !directories.is_empty() {
        let path = env.entry("PATH".into()).or_default();
        *path = std::env::join_paths(directories.into_iter().chain(std::env::split_paths(path)))?;
    }
    Ok(())
}
