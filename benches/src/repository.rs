//! A git repository to run commands in.

use std::{fs, process::Command};

use anyhow::Result;
use tempfile::TempDir;

use crate::server::output;

/// Its one commit holds these settings.
pub fn with_config(config: &str) -> Result<TempDir> {
    let repository = tempfile::tempdir()?;
    fs::create_dir(repository.path().join(".crewbus"))?;
    fs::write(repository.path().join(".crewbus/config.toml"), config)?;
    let identity = ["-c", "user.name=bench", "-c", "user.email=bench@localhost"];
    for args in [&["init"][..], &["add", "."], &["commit", "--message", "Begin"]] {
        output(
            Command::new("git")
                .current_dir(&repository)
                .env("GIT_CONFIG_GLOBAL", "/dev/null")
                .args(identity)
                .args(args),
        )?;
    }
    Ok(repository)
}
