//! Reading what people type and save.

use std::{fs::File, io::Read, path::Path, time::Duration};

use anyhow::{Context, Result};
use crewbus_protocol::{Code, Refusal};
use serde_json::Value;

/// Bytes as text. A byte-order mark is dropped, and chooses UTF-16 if it says so.
pub fn decode(bytes: &[u8], name: &str) -> Result<String, Refusal> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => Err(at_line(
            name,
            1 + text.split('\u{fffd}').next().unwrap_or_default().matches('\n').count(),
            "this is not UTF-8; save the file as UTF-8",
        )),
    }
}

/// A file's text, or with `-` that of standard input.
pub fn read_text(path: &Path, max_bytes: usize) -> Result<String> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    let source = if path == "-" {
        Ok(Box::new(std::io::stdin()) as Box<dyn Read>)
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    source
        .and_then(|source| source.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    if bytes.len() > max_bytes {
        return Err(Code::TooLarge
            .because(format!("{name} is over the limit of {max_bytes} bytes; split it or shorten it"))
            .into());
    }
    Ok(decode(&bytes, &name)?)
}

/// A file that holds one message. UTF-16 and indentation make a file larger than the message in it.
pub fn read_message(path: &Path) -> Result<Value> {
    let text = read_text(path, crewbus_protocol::limits::MIB)?;
    let name = path.display().to_string();
    match serde_json::from_str(&text) {
        Ok(message @ Value::Object(_)) => Ok(message),
        Ok(_) => Err(at_line(&name, 1, "it must hold one JSON object").into()),
        Err(error) => {
            Err(at_line(&name, error.line(), format!("this is not valid JSON: {}", json_problem(&error))).into())
        }
    }
}

/// The error without the position that serde adds to it.
pub fn json_problem(error: &serde_json::Error) -> String {
    error.to_string().replace(&format!(" at line {} column", error.line()), " at column")
}

pub fn at_line(file: &str, line: usize, problem: impl std::fmt::Display) -> Refusal {
    Code::Invalid.because(format!("{file}, line {line}: {problem}")).with("file", file).with("line", line)
}

pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text).map_err(|_| "write a number and a unit, such as 500ms, 30s or 2h".to_owned())
}

pub fn millis(duration: Option<Duration>) -> Option<u64> {
    duration.map(|duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
}
