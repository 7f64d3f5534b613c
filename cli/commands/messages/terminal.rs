//! Reads the Chief's answers from the terminal. These functions block.

use std::{
    fs::File,
    io::{Read, stdin},
};

use anyhow::Result;
use nix::{
    sys::termios::{FlushArg, LocalFlags, SetArg, tcflush, tcgetattr, tcsetattr},
    unistd::dup,
};

use crate::output::print;

pub const CTRL_C: u8 = 3;
pub const CTRL_D: u8 = 4;

/// Discards whatever has been typed so far. Call it before showing a question, so that a stray key cannot answer it.
pub fn discard_typed_input() -> Result<()> {
    Ok(tcflush(stdin(), FlushArg::TCIFLUSH)?)
}

/// Reads one key, in lower case, without waiting for Enter. The end of the input is read as [`CTRL_D`].
pub fn read_key() -> Result<u8> {
    let usual_mode = tcgetattr(stdin())?;
    let mut raw_mode = usual_mode.clone();
    raw_mode.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG);
    tcsetattr(stdin(), SetArg::TCSANOW, &raw_mode)?;

    // `stdin()` has a buffer, in which further keys would be kept for the next question.
    let mut unbuffered = File::from(dup(stdin())?);
    let mut key = [0];
    let read_result = unbuffered.read(&mut key);
    tcsetattr(stdin(), SetArg::TCSANOW, &usual_mode)?;

    if read_result? == 0 { Ok(CTRL_D) } else { Ok(key[0].to_ascii_lowercase()) }
}

/// Prints a prompt, and reads a line. Returns `None` if it is blank.
pub fn read_line(prompt: &str) -> Result<Option<String>> {
    print(&format!("  {prompt}"))?;
    let line = stdin().lines().next().transpose()?;
    Ok(line.filter(|line| !line.trim().is_empty()))
}
