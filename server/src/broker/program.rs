//! Asks a `nats-server` program for its version.

use std::{
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use crewbus_nats::check_broker_version;

pub(super) const PROGRAM_NAME: &str = "nats-server";

/// Returns the program's version. It fails unless the program is a `nats-server` that is new enough.
pub fn supported_version(program: &Path) -> Result<String> {
    let output = capture_output(Command::new(program).arg("--version"))?;
    let version = output
        .trim()
        .strip_prefix("nats-server: ")
        .with_context(|| format!("{} is not a nats-server", program.display()))?;
    check_broker_version(version).with_context(|| format!("{} cannot be used", program.display()))?;
    Ok(version.to_owned())
}

/// Runs a command to its end, and returns its standard output. If it fails, the error has its standard error.
pub(super) fn capture_output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
