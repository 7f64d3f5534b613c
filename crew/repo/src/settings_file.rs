//! Reads and parses a TOML file of settings, whether the project's or this machine's.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
};

use anyhow::{Context, Result};
use crewbus_local::input::{decode, parse_toml};
use crewbus_protocol::{Code, Refusal, limits};
use serde::de::DeserializeOwned;

const MAX_FILE_BYTES: usize = limits::MIB;

/// Reads at most one byte more than the limit, which lets [`parse`] refuse a file that is too large.
///
/// A missing file reads as an empty one.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Ok(_) => Ok(bytes),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(bytes),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Parses the file's content. `file_name` is for error messages.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], file_name: &str) -> Result<T, Refusal> {
    if bytes.len() > MAX_FILE_BYTES {
        let problem = format!("{file_name} is over {MAX_FILE_BYTES} bytes; move long commands into scripts");
        return Err(Code::TooLarge.because(problem));
    }
    // Otherwise a carriage return inside a command of several lines would reach the shell.
    let text = decode(bytes, file_name)?.replace("\r\n", "\n");
    parse_toml(&text, file_name)
}
