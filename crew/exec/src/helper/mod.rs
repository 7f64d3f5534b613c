//! The helper processes, which this crate starts by running the crewbus program again.
//!
//! The command line is `crewbus slot-helper JSON [COMMAND…]`. It is internal, and changes from version to version.
//! A helper has no `tracing` subscriber, because its standard error belongs to the command.

pub(crate) mod confine;
pub(crate) mod probe;
pub(crate) mod reaper;

use std::{ffi::OsString, path::PathBuf, sync::LazyLock};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub const SUBCOMMAND: &str = "slot-helper";

/// Which helper to run, with its options. This is the JSON on the command line.
#[derive(Serialize, Deserialize)]
pub(crate) enum Helper {
    Reap(reaper::Options),
    Confine(confine::Options),
    Probe(probe::Probe),
}

impl Helper {
    /// The words that start this helper. The command that it is to run, if any, follows them.
    pub(crate) fn command_line(&self) -> Result<Vec<OsString>> {
        Ok(vec![crewbus_program()?.into(), SUBCOMMAND.into(), serde_json::to_string(self)?.into()])
    }
}

/// The path of the running crewbus program. It is looked up only once, because the system's answer is useless after an
/// upgrade has replaced the file.
pub fn crewbus_program() -> Result<PathBuf> {
    static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok()?.canonicalize().ok());
    PROGRAM.clone().context("the crewbus program cannot find its own file")
}

/// Runs a helper, given the words after [`SUBCOMMAND`], and returns its exit code. The process must have no other
/// thread yet.
pub fn run(words: &[OsString]) -> Result<u8> {
    let (helper_json, command) = words.split_first().context("this command is for crewbus's own use")?;
    match serde_json::from_slice(helper_json.as_encoded_bytes())? {
        Helper::Reap(options) => reaper::run(&options, command),
        Helper::Confine(options) => {
            let Err(error) = confine::run(&options, command);
            Err(error)
        }
        Helper::Probe(probe) => {
            probe.run()?;
            Ok(0)
        }
    }
}
