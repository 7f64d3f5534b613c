//! Finds the program of an agent's or a reviewer's command, and what that command needs in the sandbox.

use std::ffi::OsString;

use anyhow::{Context, Result};
use crewbus_exec::{Access, shell};
use crewbus_harness::Harness;

/// Replaces the command's first word with the program's absolute path.
///
/// So a mistyped name is found before it costs an attempt, and the command runs the same program from any slot.
pub fn find_program(mut command: Vec<OsString>) -> Result<Vec<OsString>> {
    let program = command.first_mut().context("there is no command to run")?;
    let found = which::which(&program).ok();
    let path = found.with_context(|| format!("{} is not a program that can be run", program.display()))?;
    *program = std::path::absolute(path)?.into();
    Ok(command)
}

/// What a command needs in the sandbox: its own files, even if they are in the owner's tree, and the key and settings
/// of each harness that it runs.
pub fn sandbox_access(command: &[OsString]) -> Access {
    let home = std::env::home_dir().unwrap_or_default();
    let mut access = Access { read: shell::files_run_by(command, &home), ..Access::default() };

    let simple_commands = shell::commands_run_by(command);
    let mut harnesses: Vec<_> = simple_commands.iter().filter_map(|words| Harness::from_command(words)).collect();
    harnesses.sort_by_key(|harness| harness.id());
    harnesses.dedup();
    for harness in harnesses {
        access.extend(harness.sandbox_access());
    }
    access
}
