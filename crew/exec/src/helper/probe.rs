//! The helper that tests a sandbox from the inside.

use std::{fs, os::unix::net::UnixStream, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// The things that the probe tries to use.
#[derive(Serialize, Deserialize)]
pub struct Probe {
    /// A file that it must not be able to read.
    #[serde(rename = "secret")]
    pub hidden_file: PathBuf,
    /// A file that it must be able to read, but not to write.
    #[serde(rename = "readable")]
    pub read_only_file: PathBuf,
    /// A listening socket that it must not be able to connect to.
    pub socket: PathBuf,
    /// The process that started it, whose environment it must not be able to read.
    pub outside_pid: u32,
}

impl Probe {
    /// Runs inside the sandbox, and fails at the first thing that the sandbox gets wrong.
    pub fn run(&self) -> Result<()> {
        fs::write("own", "").context("it cannot write in its slot")?;
        fs::read(&self.read_only_file).context("it cannot read what was opened to it")?;
        ensure!(fs::read(&self.hidden_file).is_err(), "it can read a hidden file");
        ensure!(fs::write(&self.read_only_file, "changed").is_err(), "it can write outside its slot");
        ensure!(UnixStream::connect(&self.socket).is_err(), "it can connect to a socket outside");

        // Where the sandbox numbers its processes separately, 1 is its first process and 2 is this one.
        let may_be_inside = self.outside_pid <= 2;
        let environment = fs::read(format!("/proc/{}/environ", self.outside_pid));
        ensure!(environment.is_err() || may_be_inside, "it can read the environment of a process outside");
        Ok(())
    }
}
