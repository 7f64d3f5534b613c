//! `work --with`: a harness run without a person, under our hooks and a minimal set of permissions.
//!
//! All its settings come by flags and temporary files. So it needs no `init`, and leaves nothing in the worktree.

use std::{
    fs,
    io::{BufRead, BufReader, PipeWriter, Read, Write},
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use crewbus_harness::{Harness, LaunchOptions, Permission, Permissions, Transcript};
use crewbus_protocol::limits::MIB;
use tempfile::TempDir;
use tokio::process::Command;

/// A longer line, which would be a tool's result, is passed on in pieces as text.
const LINE_BYTES: u64 = 16 * MIB as u64;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// Run claude-code, codex or gemini on each task, with any COMMAND as further arguments; or have a provider, as
    /// NAME or NAME:MODEL, answer the tasks that name no files
    #[arg(long, value_name = "HARNESS|PROVIDER")]
    pub with: Option<String>,
    /// With --with, a command that it may run beside the task's check
    #[arg(long = "allow", value_name = "COMMAND", requires = "with")]
    allowed: Vec<String>,
    /// With --with, let it do anything at all without asking
    #[arg(long, requires = "with")]
    auto_approve: bool,
}

/// The files last as long as the worker.
pub struct Headless {
    pub harness: Harness,
    options: Options,
    files: TempDir,
}

impl Headless {
    pub fn new(harness: Harness, options: Options) -> Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        Ok(Self {
            harness,
            options,
            files: tempfile::Builder::new().prefix("crewbus-").permissions(private).tempdir()?,
        })
    }

    /// Each of them reads its prompt from standard input.
    pub fn command(&self, program: &Path, check: Option<&String>, tree: &Path) -> Result<Command> {
        let files = self.files.path().join("run");
        if files.exists() {
            fs::remove_dir_all(&files)?;
        }
        fs::create_dir(&files)?;
        let listed = check.into_iter().chain(&self.options.allowed).cloned().map(Permission::Command).collect();
        let invocation = self.harness.launch(&LaunchOptions {
            files: &files,
            tree,
            home: &dirs::home_dir().context("this user has no home")?,
            crewbus: &std::env::current_exe()?,
            is_sandboxed: false,
            permissions: if self.options.auto_approve { Permissions::All } else { Permissions::Listed(listed) },
            model: None,
        })?;
        let mut command = Command::new(program);
        command.args(invocation.args).envs(invocation.env);
        Ok(command)
    }
}

/// Takes both of the command's outputs, and writes their readable form to `log`. The transcript is whole once the
/// log has been closed.
pub fn follow(harness: Harness, command: &mut Command, log: PipeWriter) -> std::io::Result<Arc<Mutex<Transcript>>> {
    let transcript = Arc::new(Mutex::new(harness.transcript()));
    let (output, output_end) = std::io::pipe()?;
    let (remarks, remarks_end) = std::io::pipe()?;
    command.stdout(output_end).stderr(remarks_end);
    for (pipe, mut log) in [(output, log.try_clone()?), (remarks, log)] {
        let (transcript, mut pipe, mut bytes) = (transcript.clone(), BufReader::new(pipe), Vec::new());
        std::thread::spawn(move || {
            while let Ok(1..) = pipe.by_ref().take(LINE_BYTES).read_until(b'\n', &mut bytes) {
                let shown = transcript.lock().expect("no holder panics").read(&String::from_utf8_lossy(&bytes));
                _ = shown.map(|shown| log.write_all((shown + "\n").as_bytes()));
                bytes.clear();
            }
        });
    }
    Ok(transcript)
}
