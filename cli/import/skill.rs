//! Reads a skill's Markdown file.

use std::path::Path;

use anyhow::{Context, Result};
use crewbus_protocol::Refusal;

use super::{files, front_matter};

/// Returns the skill's text, without its front matter.
pub fn read(path: &Path) -> Result<String> {
    let file = path.display().to_string();
    let text = files::read_small_file(path)?;
    files::refuse_secrets(&text, &file)?;

    let body = match front_matter::split(&text).and_then(|markdown| markdown.body) {
        Some(body) => body,
        None => text.replace("\r\n", "\n"),
    };
    let body = body.trim();
    if body.is_empty() {
        return Err(Refusal::invalid("file", "it has no text")).context(file);
    }
    Ok(body.to_owned())
}
