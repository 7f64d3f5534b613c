//! Reads the YAML or JSON files that describe tools.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_protocol::tools::Tool;

use super::{
    document::Document,
    files::{self, Found, InputFile, ReadOutcome},
};

const NOT_A_TOOL: &str = "it is not a tool";

/// Reads the tools in these files and folders.
pub fn read(paths: &[PathBuf]) -> Result<Found<Tool>> {
    let files = files::list_files(paths, &["yml", "yaml", "json"])?;
    files::read_all(&files, |file, _warnings| read_file(file))
}

fn read_file(file: &InputFile) -> Result<ReadOutcome<Tool>> {
    if !file.is_named && !file.mentions(&["tool_id"]) {
        return Ok(ReadOutcome::Skipped(NOT_A_TOOL));
    }
    let text = files::read_small_file(&file.path)?;
    files::refuse_secrets(&text, &file.name())?;

    let mut document = Document::parse(&text, &file.name())?;
    if !file.is_named && !document.has("tool_id") {
        return Ok(ReadOutcome::Skipped(NOT_A_TOOL));
    }
    document.rewrite(&["tier", "pattern"], |word| Some(word.as_str()?.to_lowercase().replace('-', "_")));
    document.rewrite(&["method"], |word| Some(word.as_str()?.to_uppercase()));
    document.stringify_integers(&["version"]);

    let tool: Tool = document.read()?;
    tool.check().map_err(|refusal| document.locate(refusal))?;
    Ok(ReadOutcome::Read(tool))
}
