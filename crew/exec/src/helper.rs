//! The processes that this crate starts by running the crewbus program again.
//!
//! The command line is `crewbus slot-helper JSON [COMMAND…]`. It is internal, and changes from version to version.

use std::{ffi::OsString, path::PathBuf, sync::LazyLock};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    reaper,
    sandbox::{confine, proof},
};

pub const SUBCOMMAND: &str = "slot-helper";

#[derive(Serialize, Deserialize)]
pub(crate) enum Helper {
    Reap(reaper::Options),
    Confine(confine::Options),
    Probe(proof::Probe),
}

/// The running program. It is looked up once, since the answer is useless after an upgrade has replaced the file.
pub fn program() -> Result<PathBuf> {
    static PROGRAM: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok()?.canonicalize().ok());
    PROGRAM.clone().context("the crewbus program cannot find its own file")
}

impl Helper {
    pub(crate) fn command_line(&self) -> Result<Vec<OsString>> {
        Ok(vec![program()?.into(), SUBCOMMAND.into(), serde_json::to_string(self)?.into()])
    }
}

/// Takes the words after [`SUBCOMMAND`], and gives the exit code. The process must have no other thread yet.
pub fn run(words: &[OsString]) -> Result<u8> {
    let (helper, command) = words.split_first().context("this command is for crewbus's own use")?;
    match serde_json::from_slice(helper.as_encoded_bytes())? {
        Helper::Reap(options) => reaper::run(&options, command),
        Helper::Confine(options) => match confine::run(&options, command)? {},
        Helper::Probe(probe) => probe.run().map(|()| 0),
    }
}
