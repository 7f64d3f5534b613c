//! Checks that the workers' programs are installed. A worker without its program would use up a task's attempts in
//! seconds.

use std::process::Command;

use anyhow::{Result, ensure};
use crewbus_harness::Harness;
use crewbus_repo::config::{self, Config};

/// Fails if the harness or the command of any worker in the settings is not on `PATH`.
pub fn require_programs(config: &Config) -> Result<()> {
    for (name, worker) in &config.workers {
        if let Some(harness) = worker.with.as_deref().and_then(Harness::from_name) {
            let program = harness.program();
            let package = harness.npm_package();
            ensure!(which::which(program).is_ok(), "{name} needs `{program}` on PATH; run `npm install -g {package}`");
        }

        // If there is a `setup` command, it may be what installs the program.
        if config.setup.is_none()
            && let Some(script) = &worker.command
            && let Some(program) = bare_program_name(&script.0)
        {
            let path = config::PATH;
            ensure!(
                is_shell_command(program)?,
                "{name} runs `{program}`, which is not on PATH; install it, or correct {path}"
            );
        }
    }
    Ok(())
}

/// The first word of a script, unless that is a path, an assignment or other shell syntax.
fn bare_program_name(script: &str) -> Option<&str> {
    let word = script.split_whitespace().next()?;
    let is_bare = word.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    is_bare.then_some(word)
}

/// This asks the shell, so that its builtins and keywords count too.
fn is_shell_command(name: &str) -> Result<bool> {
    let output = Command::new("sh").args(["-c", r#"command -v -- "$0""#, name]).output()?;
    Ok(output.status.success())
}
