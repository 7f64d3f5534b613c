//! Reads the files that people write, with errors that name the file and the line.

use std::{
    fmt::Display,
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result};
use crewbus_protocol::{Code, Refusal, limits};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Bytes as text. A byte-order mark is dropped, and selects UTF-16 if it says so. `file` is for the error message.
pub fn decode(bytes: &[u8], file: &str) -> Result<String, Refusal> {
    let (text, _encoding, had_errors) = encoding_rs::UTF_8.decode(bytes);
    if had_errors {
        let valid_start = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = 1 + valid_start.matches('\n').count();
        return Err(error_at_line(file, line, "this is not UTF-8; save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

/// A file's text. The path `-` means standard input.
pub fn read_text(path: &Path, max_bytes: usize) -> Result<String> {
    let file = path.display().to_string();
    let bytes = read_at_most(path, max_bytes as u64 + 1).with_context(|| format!("cannot read {file}"))?;
    if bytes.len() > max_bytes {
        let message = format!("{file} is over the limit of {max_bytes} bytes; split it or shorten it");
        return Err(Code::TooLarge.because(message).into());
    }
    Ok(decode(&bytes, &file)?)
}

fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads a file that holds one message, as a JSON object.
///
/// The file may be larger than a message may be, since UTF-16 and indentation are not sent.
pub fn read_message(path: &Path) -> Result<Value> {
    let text = read_text(path, limits::MIB)?;
    let file = path.display().to_string();
    match serde_json::from_str(&text) {
        Ok(message @ Value::Object(_)) => Ok(message),
        Ok(_) => Err(error_at_line(&file, 1, "it must hold one JSON object").into()),
        Err(error) => {
            let problem = format!("this is not valid JSON: {}", json_problem(&error));
            Err(error_at_line(&file, error.line(), problem).into())
        }
    }
}

/// The text of a JSON error without its line number, which [`error_at_line`] gives instead.
pub fn json_problem(error: &serde_json::Error) -> String {
    error.to_string().replace(&format!(" at line {} column", error.line()), " at column")
}

pub fn parse_toml<T: DeserializeOwned>(text: &str, file: &str) -> Result<T, Refusal> {
    toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = 1 + text.as_bytes()[..offset].iter().filter(|byte| **byte == b'\n').count();
        error_at_line(file, line, error.message())
    })
}

pub fn error_at_line(file: &str, line: usize, problem: impl Display) -> Refusal {
    Code::Invalid.because(format!("{file}, line {line}: {problem}")).with_detail("file", file).with_detail("line", line)
}
