//! The last helper before the command. It restricts itself, and then becomes the command.

use std::{convert::Infallible, ffi::OsString, fs, os::unix::process::CommandExt, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
use crate::sandbox::{landlock, seccomp};
use crate::sandbox::{landlock_support::LandlockSupport, policy::Policy};

#[derive(Serialize, Deserialize)]
pub struct Options {
    pub policy: Policy,
    pub landlock: LandlockSupport,
    /// Whether Landlock is the only mechanism. If not, another one has already limited the files, and Landlock only
    /// adds what it can for sockets.
    pub is_landlock_alone: bool,
    /// A file to create if the command starts. It tells a failure of the command from a failure of the sandbox.
    #[serde(rename = "started_mark")]
    pub started_marker: Option<PathBuf>,
}

/// Returns only if it fails.
pub fn run(options: &Options, command: &[OsString]) -> Result<Infallible> {
    #[cfg(target_os = "linux")]
    if options.is_landlock_alone {
        landlock::restrict_all(&options.policy, options.landlock)?;
        seccomp::restrict_sockets(&options.policy, options.landlock)?;
    } else {
        landlock::restrict_sockets(&options.policy, options.landlock)?;
    }

    if let Some(marker) = &options.started_marker {
        fs::write(marker, "")?;
    }
    let error = Command::new(&command[0]).args(&command[1..]).exec();

    // `exec` has returned, so the command did not start after all.
    if let Some(marker) = &options.started_marker {
        fs::remove_file(marker)?;
    }
    Err(error).with_context(|| format!("cannot start {}", command[0].display()))
}
