//! The file in the home that says where one workspace's notices go.

use std::{fs, path::PathBuf};

use anyhow::Result;
use crewbus_local::{files::write_private, home::Home};
use crewbus_protocol::Workspace;
use serde::{Deserialize, Serialize};

use super::channel::Channel;

/// Where notices go, and how often.
#[derive(Serialize, Deserialize)]
pub struct NotifySettings {
    pub channel: Channel,
    /// The least time between two notices.
    pub throttle_ms: u64,
}

impl NotifySettings {
    /// Returns `None` if notices are off, which they also are if the file cannot be read.
    pub fn load(home: &Home, workspace: &Workspace) -> Option<Self> {
        let bytes = fs::read(path(home, workspace)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// Turns notices on. A running bus notices the change by itself.
    pub fn save(&self, home: &Home, workspace: &Workspace) -> Result<()> {
        self.channel.validate()?;
        write_private(&path(home, workspace), &serde_json::to_string(self)?)
    }

    /// Turns notices off.
    pub fn remove(home: &Home, workspace: &Workspace) -> Result<()> {
        if Self::load(home, workspace).is_some() {
            fs::remove_file(path(home, workspace))?;
        }
        Ok(())
    }
}

fn path(home: &Home, workspace: &Workspace) -> PathBuf {
    home.join(format!("notify/{workspace}.json"))
}
