//! A git repository to run commands in.

use std::{fs, process::Command};

use anyhow::Result;
use tempfile::TempDir;

use crate::server::output;

/// Its one commit holds these settings.
pub fn with_config(config: &str) -> Result<TempDir> {
    with_files(config, 0)
}

/// Beside the settings it has this many small files, 25 to a folder.
pub fn with_files(config: &str, files: usize) -> Result<TempDir> {
    let repository = tempfile::tempdir()?;
    for n in 0..files {
        let folder = repository.path().join(format!("package-{}/module-{}", n / 1_000, n / 25));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file-{n}.txt")), format!("{n}\n"))?;
    }
    fs::create_dir(repository.path().join(".crewbus"))?;
    fs::write(repository.path().join(".crewbus/config.toml"), config)?;
    let identity = ["-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"];
    for args in [&["init"][..], &["add", "."], &["commit", "--quiet", "--message", "Begin"], &["gc", "--quiet"]] {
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
