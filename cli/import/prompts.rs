//! Reads prompts. A prompt's file is either Markdown with front matter, or YAML with a `text` field.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_local::input::error_at_line;
use crewbus_protocol::{Refusal, prompts::Prompt};

use super::{
    document::Document,
    files::{self, Found, InputFile, ReadOutcome},
    front_matter::{self, Markdown},
};

/// Reads the prompts in these files and folders.
pub fn read(paths: &[PathBuf]) -> Result<Found<Prompt>> {
    let files = files::list_files(paths, &["md", "yml", "yaml"])?;
    files::read_all(&files, |file, _warnings| read_file(file))
}

fn read_file(file: &InputFile) -> Result<ReadOutcome<Prompt>> {
    if !file.is_named && !looks_like_prompt(file) {
        return Ok(ReadOutcome::Skipped("it is not a prompt"));
    }
    let name = file.name();
    let text = files::read_small_file(&file.path)?.replace("\r\n", "\n");
    files::refuse_secrets(&text, &name)?;

    let mut document = if file.is_markdown() { parse_markdown(&text, &name)? } else { Document::parse(&text, &name)? };
    document.rewrite(&["text"], |text| Some(text.as_str()?.trim().to_owned()));
    let mut prompt: Prompt = document.read()?;

    // In the file, the suite's path is relative to the prompt's own folder.
    if let Some(suite) = &mut prompt.eval_suite {
        let path = file.path.with_file_name("").join(suite.replace('\\', "/"));
        *suite = files::to_stored_path(&path);
    }
    Ok(ReadOutcome::Read(prompt))
}

/// An eval suite may have a `prompt_id` too, but it is YAML with `assertions`.
fn looks_like_prompt(file: &InputFile) -> bool {
    file.mentions(&["prompt_id"]) && (file.is_markdown() || !file.mentions(&["assertions:"]))
}

/// The fields of the front matter, and the body as the field `text`.
fn parse_markdown(text: &str, file: &str) -> Result<Document, Refusal> {
    let Some(Markdown { front_matter, body: Some(body) }) = front_matter::split(text) else {
        return Err(error_at_line(file, 1, "begin it with prompt_id between two lines of ---"));
    };
    let mut document = Document::parse(&front_matter, file)?;
    document.fields.insert("text".to_owned(), body.into());
    Ok(document)
}
