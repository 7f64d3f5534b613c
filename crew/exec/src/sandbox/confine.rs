//! The last step before the command: a process that restricts itself, and then becomes the command.

use std::{convert::Infallible, ffi::OsString, fs, os::unix::process::CommandExt, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::policy::Policy;

/// What this kernel's Landlock can limit. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum LandlockSupport {
    None,
    /// Since Linux 6.2, version 3 of its interface.
    Files,
    /// Signals and abstract sockets too: Linux 6.12, version 6.
    Scopes,
    /// Connections to named sockets too: version 9.
    Sockets,
}

impl LandlockSupport {
    pub fn of_kernel() -> Self {
        // Lets the tests of a debug build run the code for Linux 6.2 to 6.11 on a later kernel.
        if cfg!(debug_assertions) && std::env::var_os("CREWBUS_TEST_OLD_LANDLOCK").is_some() {
            return Self::Files;
        }
        #[cfg(target_os = "linux")]
        return super::landlock::support();
        #[cfg(not(target_os = "linux"))]
        Self::None
    }

    pub fn limits_sockets(self) -> bool {
        self == Self::Sockets
    }
}

#[derive(Serialize, Deserialize)]
pub struct Options {
    pub policy: Policy,
    pub landlock: LandlockSupport,
    /// Otherwise another mechanism has limited the files, and Landlock only adds what it can for sockets.
    pub is_landlock_alone: bool,
    /// Is made if the command starts, to tell its failure from the sandbox's.
    pub started_mark: Option<PathBuf>,
}

pub fn run(options: &Options, command: &[OsString]) -> Result<Infallible> {
    #[cfg(target_os = "linux")]
    if options.is_landlock_alone {
        super::landlock::restrict_all(&options.policy, options.landlock)?;
        super::seccomp::restrict_sockets(&options.policy, options.landlock)?;
    } else {
        super::landlock::restrict_sockets(&options.policy, options.landlock)?;
    }
    if let Some(mark) = &options.started_mark {
        fs::write(mark, "")?;
    }
    let error = Command::new(&command[0]).args(&command[1..]).exec();
    if let Some(mark) = &options.started_mark {
        fs::remove_file(mark)?;
    }
    Err(error).with_context(|| format!("cannot start {}", command[0].display()))
}
