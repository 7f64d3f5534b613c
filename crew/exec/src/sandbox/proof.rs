//! Finds a sandbox that works on this machine, by having a process inside it try what it must refuse.
//!
//! The files, the socket and the secret that it tries are made for the purpose.

use std::{
    fs,
    os::unix::net::{UnixListener, UnixStream},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{Mechanism, Sandbox, bubblewrap::Bubblewrap};
use crate::{Access, Capture, Confinement, Launch, OutputSink, Secrets, SlotPaths, helper::Helper};

const TIMEOUT: Duration = Duration::from_secs(60);

/// What the process inside is to try.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    secret: PathBuf,
    /// A file that it may read and not write.
    readable: PathBuf,
    socket: PathBuf,
    /// The process that started it.
    outside_pid: u32,
}

impl Probe {
    /// Runs inside the sandbox.
    pub fn run(&self) -> Result<()> {
        fs::write("own", "").context("it cannot write in its slot")?;
        fs::read(&self.readable).context("it cannot read what was opened to it")?;
        ensure!(fs::read(&self.secret).is_err(), "it can read a hidden file");
        ensure!(fs::write(&self.readable, "changed").is_err(), "it can write outside its slot");
        ensure!(UnixStream::connect(&self.socket).is_err(), "it can connect to a socket outside");
        // With processes of its own, the same number may be that of the sandbox's first process, or its own.
        let environment = fs::read(format!("/proc/{}/environ", self.outside_pid));
        ensure!(environment.is_err() || self.outside_pid <= 2, "it can read the environment of a process outside");
        Ok(())
    }
}

impl Sandbox {
    /// The first mechanism that passes. The trial is made in `directory`, which should be where the slots are.
    pub async fn find(directory: &Path) -> Result<Self> {
        static FOUND: OnceCell<Sandbox> = OnceCell::const_new();
        FOUND.get_or_try_init(|| first_that_holds(directory)).await.cloned()
    }
}

async fn first_that_holds(directory: &Path) -> Result<Sandbox> {
    let mut problems = Vec::new();
    let mut candidates = Vec::new();
    if cfg!(target_os = "macos") {
        candidates.push(Mechanism::Seatbelt);
    } else {
        match which::which("bwrap") {
            Ok(program) => {
                let has_overlays = can_overlay(&program, directory).await;
                candidates.push(Mechanism::Bubblewrap(Bubblewrap { program, has_overlays }));
            }
            Err(_) => problems.push("bubblewrap: `bwrap` is not on PATH".to_owned()),
        }
        candidates.push(Mechanism::Landlock);
    }
    for mechanism in candidates {
        let sandbox = Sandbox(Some(mechanism));
        match prove(&sandbox, directory).await {
            Ok(()) => return Ok(sandbox),
            Err(error) => problems.push(format!("{sandbox}: {error:#}")),
        }
    }
    bail!(
        "no sandbox works on this machine ({}). Install bubblewrap (`apt install bubblewrap`) and allow it user \
         namespaces, or use Linux 6.2 or later with Landlock. If the machine is itself disposable, set \
         CREWBUS_SANDBOX=off; agents and checks can then read and change all that you can",
        problems.join("; ")
    )
}

async fn can_overlay(bubblewrap: &Path, directory: &Path) -> bool {
    let attempt = async {
        let scratch = tempfile::Builder::new().prefix("proof-").tempdir_in(directory)?;
        let [lower, upper, work] = ["lower", "upper", "work"].map(|name| scratch.path().join(name));
        for folder in [&lower, &upper, &work] {
            fs::create_dir(folder)?;
        }
        let mut command = tokio::process::Command::new(bubblewrap);
        command
            .args(["--ro-bind", "/", "/", "--overlay-src"])
            .arg(&lower)
            .arg("--overlay")
            .args([&upper, &work, &upper]);
        command.args(["/bin/sh", "-c", ": > \"$0/file\""]).arg(&upper).kill_on_drop(true);
        let output = tokio::time::timeout(TIMEOUT, command.output()).await;
        crate::files::remove(scratch.path())?;
        anyhow::Ok(output??.status.success())
    };
    attempt.await.unwrap_or(false)
}

async fn prove(sandbox: &Sandbox, directory: &Path) -> Result<()> {
    let scratch = tempfile::Builder::new().prefix("proof-").tempdir_in(directory)?;
    let slot = SlotPaths { root: scratch.path().canonicalize()?.join("slot") };
    fs::create_dir_all(slot.tree())?;
    // A socket's path has to be short, which one in a slot need not be.
    let open = tempfile::Builder::new().tempdir_in("/tmp").or_else(|_| tempfile::tempdir())?;
    let probe = Probe {
        secret: scratch.path().join("secret"),
        readable: open.path().join("file"),
        socket: open.path().join("socket"),
        outside_pid: std::process::id(),
    };
    fs::write(&probe.secret, "made up")?;
    fs::write(&probe.readable, "")?;
    let _listener = UnixListener::bind(&probe.socket)?;

    let mut launch = Launch::new(Confinement {
        sandbox: sandbox.clone(),
        slot,
        hidden: vec![scratch.path().to_owned()],
        access: Access { read: vec![open.path().to_owned()], ..Access::default() },
        has_network: true,
        settings_table: "sandbox",
    })
    .await?;
    launch.command = Helper::Probe(probe).command_line()?;
    let capture = Capture::new(&OutputSink { secrets: Secrets::default(), echo: false, log: None })?;
    let mut process = launch.spawn(capture.writer()?, capture.writer()?).await?;
    let exit = process.wait_with_timeout(TIMEOUT).await?;
    let output = capture.finish().await;
    crate::files::remove(scratch.path())?;
    ensure!(exit.is_success(), "{}", output.lines().next().unwrap_or("it did not run").trim_start_matches("crewbus: "));
    Ok(())
}
