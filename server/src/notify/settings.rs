//! The file in the home that says where one workspace's notices go.

use std::{fs, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result};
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
    /// Returns `None` if notices are off.
    pub fn load(home: &Home, workspace: &Workspace) -> Result<Option<Self>> {
        let path = path(home, workspace);
        let advice = || format!("cannot read {}; run `crewbus notify set` again", path.display());
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(advice)?,
        };
        // The parser's error is left out, since it could quote a webhook's secret address.
        let settings = serde_json::from_slice(&bytes).ok().with_context(advice)?;
        Ok(Some(settings))
    }

    /// Turns notices on. A running bus notices the change by itself.
    pub fn save(&self, home: &Home, workspace: &Workspace) -> Result<()> {
        self.channel.validate()?;
        write_private(&path(home, workspace), &serde_json::to_string(self)?)
    }

    /// Turns notices off.
    pub fn remove(home: &Home, workspace: &Workspace) -> Result<()> {
        if path(home, workspace).try_exists()? {
            fs::remove_file(path(home, workspace))?;
        }
        Ok(())
    }
}

fn path(home: &Home, workspace: &Workspace) -> PathBuf {
    home.join(format!("notify/{workspace}.json"))
}
