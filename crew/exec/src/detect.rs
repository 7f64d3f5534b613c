//! Finds a sandbox that works on this machine.
//!
//! Each mechanism is tested by running a [`Probe`] inside it, which tries things that the sandbox must refuse. The
//! files, the socket and the secret that it tries are made for the test.

use std::{fs, os::unix::net::UnixListener, path::Path, time::Duration};

use anyhow::{Result, bail, ensure};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::{
    access::Access,
    confinement::{Confinement, relocation::Relocation},
    files,
    helper::{Helper, probe::Probe},
    launch::Launch,
    output::{Capture, OutputSink},
    sandbox::{Mechanism, Sandbox, bubblewrap::Bubblewrap},
    secrets::Secrets,
    slot_paths::SlotPaths,
};

const TEST_TIMEOUT: Duration = Duration::from_secs(60);

impl Sandbox {
    /// The first mechanism that passes the test. The answer is remembered for the life of this process.
    ///
    /// The test runs in `directory`, which should be the folder that holds the slots.
    pub async fn detect(directory: &Path) -> Result<Self> {
        static DETECTED: OnceCell<Sandbox> = OnceCell::const_new();
        DETECTED.get_or_try_init(|| first_working_sandbox(directory)).await.cloned()
    }
}

async fn first_working_sandbox(directory: &Path) -> Result<Sandbox> {
    let mut problems = Vec::new();
    let mut candidates = Vec::new();
    if cfg!(target_os = "macos") {
        candidates.push(Mechanism::Seatbelt);
    } else {
        match which::which("bwrap") {
            Ok(program) => {
                // If the test cannot be run, slots do without overlays.
                let has_overlays = test_overlays(&program, directory).await.unwrap_or(false);
                candidates.push(Mechanism::Bubblewrap(Bubblewrap { program, has_overlays }));
            }
            Err(_) => problems.push("bubblewrap: `bwrap` is not on PATH".to_owned()),
        }
        candidates.push(Mechanism::Landlock);
    }

    for mechanism in candidates {
        let sandbox = Sandbox { mechanism: Some(mechanism) };
        match test_sandbox(&sandbox, directory).await {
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

fn make_test_directory(parent: &Path) -> std::io::Result<TempDir> {
    tempfile::Builder::new().prefix("proof-").tempdir_in(parent)
}

/// Whether bubblewrap can mount an overlay in `directory` and write to it.
async fn test_overlays(bubblewrap: &Path, directory: &Path) -> Result<bool> {
    let test_directory = make_test_directory(directory)?;
    let lower = test_directory.path().join("lower");
    let upper = test_directory.path().join("upper");
    let work = test_directory.path().join("work");
    for folder in [&lower, &upper, &work] {
        fs::create_dir(folder)?;
    }

    let mut command = tokio::process::Command::new(bubblewrap);
    command.args(["--ro-bind", "/", "/"]);
    command.arg("--overlay-src").arg(&lower);
    command.arg("--overlay").args([&upper, &work, &upper]);
    command.args(["/bin/sh", "-c", ": > \"$0/file\""]).arg(&upper);
    command.kill_on_drop(true);

    let finished = tokio::time::timeout(TEST_TIMEOUT, command.output()).await;
    files::remove(test_directory.path())?;
    let output = finished??;
    Ok(output.status.success())
}

/// Runs a [`Probe`] in a temporary slot. An error says what the sandbox got wrong, or why it did not start.
async fn test_sandbox(sandbox: &Sandbox, directory: &Path) -> Result<()> {
    let hidden_directory = make_test_directory(directory)?;
    let slot = SlotPaths { root: hidden_directory.path().canonicalize()?.join("slot") };
    fs::create_dir_all(slot.tree())?;
    // A socket's path has to be short, and a path in a slot may be too long.
    let readable_directory = tempfile::Builder::new().tempdir_in("/tmp").or_else(|_| tempfile::tempdir())?;

    let probe = Probe {
        hidden_file: hidden_directory.path().join("secret"),
        read_only_file: readable_directory.path().join("file"),
        socket: readable_directory.path().join("socket"),
        outside_pid: std::process::id(),
    };
    fs::write(&probe.hidden_file, "made up")?;
    fs::write(&probe.read_only_file, "")?;
    let _listener = UnixListener::bind(&probe.socket)?;

    let confinement = Confinement {
        sandbox: sandbox.clone(),
        slot,
        relocation: Relocation::default(),
        hidden_paths: vec![hidden_directory.path().to_owned()],
        access: Access { read: vec![readable_directory.path().to_owned()], ..Access::default() },
        has_network: true,
        settings_table: "sandbox",
    };
    let mut launch = Launch::new(confinement).await?;
    launch.command = Helper::Probe(probe).command_line()?;
    let capture = Capture::new(&OutputSink { secrets: Secrets::default(), echo_to_stderr: false, log: None })?;
    let mut process = launch.spawn(capture.writer()?, capture.writer()?).await?;
    let exit = process.wait_with_timeout(TEST_TIMEOUT).await?;
    let output = capture.finish().await;
    files::remove(hidden_directory.path())?;

    let first_line = output.lines().next().unwrap_or("it did not run");
    ensure!(exit.is_success(), "{}", first_line.trim_start_matches("crewbus: "));
    Ok(())
}
