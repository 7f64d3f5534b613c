//! Runs one harness in the current directory, as a worker would, and prints what its transcript says as JSON.
//!
//! `run HARNESS CREWBUS FILES [--all] [--sandboxed HOME] [--model NAME] [PERMISSION]...` takes the prompt on standard
//! input. `--sandboxed` confines nothing: it gives the harness only the home and the variables of its `Access`, so
//! that tests can show that those are enough.

use std::{
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use anyhow::{Context, Result};
use crewbus_exec::{Access, Sharing};
use crewbus_harness::{Harness, LaunchOptions, Obstacle, Permissions};
use serde_json::{Value, json};
use wildmatch::WildMatch;

const COMMON_VARIABLES: [&str; 5] = ["PATH", "SHELL", "LANG", "TMPDIR", "CREWBUS_*"];

struct Arguments {
    harness: Harness,
    crewbus_program: PathBuf,
    run_directory: PathBuf,
    permissions: Permissions,
    /// The home that `--sandboxed` names.
    private_home: Option<PathBuf>,
    model: Option<String>,
}

fn main() -> Result<()> {
    let arguments = parse_arguments()?;
    let harness = arguments.harness;
    let home = arguments.private_home.clone().or_else(dirs::home_dir).context("this user has no home")?;
    let invocation = harness.prepare_launch(&LaunchOptions {
        resume: None,
        run_directory: &arguments.run_directory,
        tree: &std::env::current_dir()?,
        home: &home,
        crewbus_program: &arguments.crewbus_program,
        is_sandboxed: arguments.private_home.is_some(),
        permissions: arguments.permissions,
        model: arguments.model.as_deref(),
    })?;

    let mut command = Command::new(harness.program());
    if let Some(private_home) = &arguments.private_home {
        restrict_to_access(&mut command, harness.sandbox_access(), private_home)?;
    }
    let output = command.args(invocation.args).envs(invocation.env).stdin(Stdio::inherit()).output()?;

    println!("{}", summarize(harness, output));
    Ok(())
}

fn parse_arguments() -> Result<Arguments> {
    let mut words = std::env::args().skip(1);
    let harness = words.next().context("name the harness")?.parse()?;
    let crewbus_program = PathBuf::from(words.next().context("name the crewbus program")?);
    let run_directory = PathBuf::from(words.next().context("name an empty folder")?);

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

    let permissions = if has_all_permissions { Permissions::All } else { Permissions::Listed(listed) };
    Ok(Arguments { harness, crewbus_program, run_directory, permissions, private_home, model })
}

/// Gives the command only the variables that `access` names, and a home with only its files.
fn restrict_to_access(command: &mut Command, access: Access, home: &Path) -> Result<()> {
    let patterns: Vec<_> = access.env.iter().map(String::as_str).chain(COMMON_VARIABLES).map(WildMatch::new).collect();
    let passed = std::env::vars().filter(|(name, _)| patterns.iter().any(|pattern| pattern.matches(name)));
    command.env_clear().envs(passed).env("HOME", home);

    for file in access.home_files.iter().filter(|file| file.source.exists()) {
        let destination = home.join(&file.relative_path);
        std::fs::create_dir_all(destination.parent().context("a file is in a directory")?)?;
        if file.sharing == Sharing::ReadOnly {
            std::os::unix::fs::symlink(&file.source, destination)?;
        } else {
            std::fs::copy(&file.source, destination)?;
        }
    }
    Ok(())
}

/// The run's log and its obstacle.
fn summarize(harness: Harness, output: Output) -> Value {
    let mut transcript = harness.new_transcript();
    let mut log = Vec::new();
    let both_outputs = [output.stdout, output.stderr].join(&b'\n');
    for line in String::from_utf8_lossy(&both_outputs).lines() {
        if let Some(log_text) = transcript.read_line(line) {
            log.push(log_text);
        }
    }

    let obstacle = match transcript.obstacle(output.status.success()) {
        Some(Obstacle::Denied(permissions)) => permissions.iter().map(ToString::to_string).collect(),
        Some(other) => json!(format!("{other:?}")),
        None => Value::Null,
    };
    json!({ "obstacle": obstacle, "log": log.join("\n") })
}
