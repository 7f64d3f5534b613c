//! Builds commands that run outside a slot.

use std::{
    fs::File,
    io::{self, Seek, Write},
    process::Stdio,
};

use anyhow::Result;

/// A command that runs the crewbus program as an orphan, so that a harness which kills all its descendants spares it.
/// The caller adds the arguments, and the new process calls `setsid` itself.
pub fn detached_crewbus_command() -> Result<std::process::Command> {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", r#""$0" "$@" &"#]).arg(std::env::current_exe()?);
    shell.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(shell)
}

/// A command that runs `script` in `/bin/sh`, with no input.
pub fn shell_command(script: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new("/bin/sh");
    command.args(["-c", script]).stdin(Stdio::null());
    command
}

/// A temporary file that holds `text`, to use as a command's standard input. Unlike a pipe, it never makes us wait for
/// the command to read.
pub fn input_file(text: &str) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}
