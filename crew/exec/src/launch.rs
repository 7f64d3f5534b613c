//! Starts a process in a slot. There is no other way to do so.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    io::PipeWriter,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
};

use anyhow::{Context, Result};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use crate::{
    confinement::{Confinement, prepare::PreparedCommand, python},
    files,
    helper::{Helper, reaper},
    slot_process::SlotProcess,
};

const SHELL: &str = "/bin/sh";

/// A command that is about to be started in a slot.
pub struct Launch {
    pub confinement: Confinement,
    /// The program, and then its arguments.
    pub command: Vec<OsString>,
    /// Variables to set in addition to those that the sandbox lets in.
    pub env: BTreeMap<OsString, OsString>,
    /// Options to put at the front of variables such as `NODE_OPTIONS`, before those that the command inherits there.
    pub extra_options: BTreeMap<&'static str, String>,
    /// Folders to put at the front of `PATH`.
    pub extra_path: Vec<PathBuf>,
    /// The text on the command's standard input.
    pub stdin: String,
}

impl Launch {
    /// Waits until the slot is idle and empties its scratch folder, so that the caller can put the command's files
    /// there.
    pub async fn new(confinement: Confinement) -> Result<Self> {
        confinement.slot.wait_until_idle().await?;
        files::make_empty_directory(&confinement.slot.scratch())?;
        fs::create_dir_all(confinement.slot.home())?;
        Ok(Self {
            confinement,
            command: Vec::new(),
            env: BTreeMap::new(),
            extra_options: BTreeMap::new(),
            extra_path: Vec::new(),
            stdin: String::new(),
        })
    }

    /// Sets the command to one that runs `script` in `/bin/sh`.
    pub fn set_script(&mut self, script: &str) {
        self.command = vec![SHELL.into(), "-c".into(), script.into()];
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.insert(name.into(), value.into());
    }

    /// Starts the reaper in the slot's working tree. The reaper then starts the command.
    pub async fn spawn(mut self, stdout: PipeWriter, stderr: PipeWriter) -> Result<SlotProcess> {
        let has_own_python = self.use_own_python().await?;
        let slot = &self.confinement.slot;
        let stdin_file = slot.scratch().join("input");
        fs::write(&stdin_file, &self.stdin)?;

        let mut prepared = if self.confinement.sandbox.is_enabled() {
            PreparedCommand::sandboxed(&self.confinement, &self.command)?
        } else {
            PreparedCommand::unsandboxed(&self.confinement, self.command)
        };
        if has_own_python {
            // Installers would take this for the environment to use, whatever is on `PATH`.
            prepared.env.remove(OsStr::new("VIRTUAL_ENV"));
        }
        for (name, options) in self.extra_options {
            let inherited = prepared.env.entry(name.into()).or_default();
            *inherited = format!("{options} {}", inherited.to_string_lossy()).trim_end().into();
        }
        prepared.env.extend(self.env);
        prepared.env.insert("PWD".into(), slot.tree().into());
        prepend_to_path(&mut prepared.env, self.extra_path)?;

        let options = reaper::Options {
            lock_file: slot.running_lock(),
            stdin_file,
            temporary_directory: prepared.temporary_directory.map(TempDir::keep),
            sandbox_depth: prepared.sandbox_depth,
        };
        let reaper_command = Helper::Reap(options).command_line()?;
        let (our_socket, reaper_socket) = UnixStream::pair()?;
        let reaper = Command::new(&reaper_command[0])
            .args(&reaper_command[1..])
            .args(prepared.command)
            .env_clear()
            .envs(prepared.env)
            .current_dir(slot.tree())
            .stdin(OwnedFd::from(reaper_socket))
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .with_context(|| format!("cannot start a process in {}", slot.tree().display()))?;
        let control = handshake(our_socket).await?;

        Ok(SlotProcess {
            reaper,
            control: Some(control),
            home: prepared.home,
            started_marker: prepared.started_marker,
            advisor: prepared.advisor,
            was_stopped: false,
        })
    }

    /// Keeps Python from importing the owner's copy of the project. Returns whether that has changed `PATH`.
    async fn use_own_python(&mut self) -> Result<bool> {
        if let [shell, flag, script] = &mut self.command[..]
            && shell == SHELL
            && flag == "-c"
            && let Some(text) = script.to_str()
        {
            *script = python::with_layers(text, &mut self.confinement).await?.into();
        }
        let Some(programs) = python::layer_for_path(&mut self.confinement).await? else { return Ok(false) };
        self.extra_path.push(programs);
        Ok(true)
    }
}

/// Waits until the reaper holds the slot's lock, and then tells it to start the command.
async fn handshake(socket: UnixStream) -> Result<tokio::net::UnixStream> {
    socket.set_nonblocking(true)?;
    let mut control = tokio::net::UnixStream::from_std(socket)?;
    control.read_u8().await.context("the process that watches over a slot did not start")?;
    control.write_u8(reaper::READY).await?;
    Ok(control)
}

fn prepend_to_path(env: &mut BTreeMap<OsString, OsString>, directories: Vec<PathBuf>) -> Result<()> {
    if !directories.is_empty() {
        let path = env.entry("PATH".into()).or_default();
        *path = std::env::join_paths(directories.into_iter().chain(std::env::split_paths(path)))?;
    }
    Ok(())
}
