//! Creates a temporary git repository to run commands in.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use crewbus_bench::process::run_to_end;
use tempfile::TempDir;

const FILES_PER_MODULE: usize = 25;
const FILES_PER_PACKAGE: usize = 1_000;

/// A repository whose one commit has this text as its `.crewbus/config.toml`.
pub fn with_config(config: &str) -> Result<TempDir> {
    with_files(config, 0)
}

/// Like [`with_config`], but the commit also has this many small files.
pub fn with_files(config: &str, file_count: usize) -> Result<TempDir> {
    let repository = tempfile::tempdir()?;
    let root = repository.path();
    for index in 0..file_count {
        let folder = root.join(format!("package-{}/module-{}", index / FILES_PER_PACKAGE, index / FILES_PER_MODULE));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(format!("file-{index}.txt")), format!("{index}\n"))?;
    }
    fs::create_dir(root.join(".crewbus"))?;
    fs::write(root.join(".crewbus/config.toml"), config)?;

    git(root, &["init"])?;
    git(root, &["add", "."])?;
    git(root, &["commit", "--quiet", "--message", "Begin"])?;
    git(root, &["gc", "--quiet"])?;
    Ok(repository)
}

/// Runs git, and returns its output.
pub fn git(directory: &Path, args: &[&str]) -> Result<String> {
    let mut command = Command::new("git");
    command.current_dir(directory).env("GIT_CONFIG_GLOBAL", "/dev/null");
    command.args(["-c", "user.name=bench", "-c", "user.email=bench@localhost", "-c", "gc.auto=0"]).args(args);
    run_to_end(&mut command)
}
