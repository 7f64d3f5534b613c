//! Runs one harness in the current directory, as a worker would, and prints what its transcript says as JSON.
//!
//! `run HARNESS CREWBUS FILES [--all] [--sandboxed HOME] [--model NAME] [PERMISSION]...` takes the prompt on standard
//! input. `--sandboxed` confines nothing: it gives the harness only the home and the variables of its `Access`, so
//! that tests can show those to be enough.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use crewbus_exec::{Access, Sharing};
use crewbus_harness::{Harness, LaunchOptions, Obstacle, Permissions};
use serde_json::json;
use wildmatch::WildMatch;

const COMMON_VARIABLES: [&str; 5] = ["PATH", "SHELL", "LANG", "TMPDIR", "CREWBUS_*"];

fn restrict(command: &mut Command, access: Access, home: &Path) -> Result<()> {
    let patterns: Vec<_> = access.env.iter().map(String::as_str).chain(COMMON_VARIABLES).map(WildMatch::new).collect();
    let passed = std::env::vars().filter(|(name, _)| patterns.iter().any(|pattern| pattern.matches(name)));
    command.env_clear().envs(passed).env("HOME", home);
    for file in access.home.iter().filter(|file| file.source.exists()) {
        let place = home.join(&file.place);
        std::fs::create_dir_all(place.parent().context("a file is in a directory")?)?;
        if file.sharing == Sharing::ReadOnly {
            std::os::unix::fs::symlink(&file.source, place)?;
        } else {
            std::fs::copy(&file.source, place)?;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    let harness: Harness = words.next().context("name the harness")?.parse()?;
    let crewbus = PathBuf::from(words.next().context("name the crewbus program")?);
    let files = PathBuf::from(words.next().context("name an empty folder")?);
    let mut has_all_permissions = false;
    let mut private_home = None;
    let mut model = None;
    let mut listed = Vec::new();
    while let Some(word) = words.next() {
        match word.as_str() {
            "--all" => has_all_permissions = true,
            "--sandboxed" => private_home = words.next().map(PathBuf::from),
            "--model" => model = words.next(),
            permission => listed.push(permission.parse()?),
        }
    }

    let invocation = harness.launch(&LaunchOptions {
        files: &files,
        tree: &std::env::current_dir()?,
        home: &private_home.clone().or_else(dirs::home_dir).context("this user has no home")?,
        crewbus: &crewbus,
        is_sandboxed: private_home.is_some(),
        permissions: if has_all_permissions { Permissions::All } else { Permissions::Listed(listed) },
        model: model.as_deref(),
    })?;
    let mut command = Command::new(harness.program());
    if let Some(home) = &private_home {
        restrict(&mut command, harness.access(), home)?;
    }
    let output = command.args(invocation.args).envs(invocation.env).stdin(Stdio::inherit()).output()?;

    let mut transcript = harness.transcript();
    let text = [output.stdout, output.stderr].join(&b'\n');
    let log: Vec<_> = String::from_utf8_lossy(&text).lines().filter_map(|line| transcript.read(line)).collect();
    let obstacle = match transcript.obstacle(output.status.success()) {
        Some(Obstacle::Denied(permissions)) => permissions.iter().map(ToString::to_string).collect(),
        other => json!(other.map(|obstacle| format!("{obstacle:?}"))),
    };
    println!("{}", json!({ "obstacle": obstacle, "log": log.join("\n") }));
    Ok(())
}
