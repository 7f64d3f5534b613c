//! Loads the files to which a promptfoo configuration refers with `file://`.

use std::path::Path;

use anyhow::{Result, ensure};
use crewbus_local::input::read_text;
use crewbus_protocol::{Refusal, conversation::Message};
use serde_json::{Value, json};

use super::{as_list, spreadsheet};
use crate::import::{suites::MAX_SUITE_BYTES, yaml};

const FILE_SCHEME: &str = "file://";
/// Files of code are never loaded.
const CODE_EXTENSIONS: [&str; 7] = ["js", "cjs", "mjs", "ts", "py", "rb", "sh"];
const DATA_EXTENSIONS: [&str; 8] = ["txt", "md", "j2", "json", "jsonl", "yaml", "yml", "csv"];
/// A `.txt` file may hold several prompts, with this between them.
const PROMPT_SEPARATOR: &str = "\n---\n";

pub struct Loader<'a> {
    /// The folder of the configuration, to which its paths are relative.
    folder: &'a Path,
}

impl<'a> Loader<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder }
    }

    /// Returns the content of the file that `value` refers to. Any other value is returned as it is, and so is a
    /// reference to code.
    pub fn load(&self, value: &Value) -> Result<Value> {
        let Some(name) = referenced_file(value) else { return Ok(value.clone()) };
        let extension = extension_of(name);
        if CODE_EXTENSIONS.contains(&extension.as_str()) {
            return Ok(value.clone());
        }
        ensure!(!name.contains('*'), "{name} is a pattern; list its files one by one");

        let path = self.folder.join(name.replace('\\', "/"));
        let text = read_text(&path, MAX_SUITE_BYTES)?.replace("\r\n", "\n");
        let file = path.display().to_string();
        Ok(match extension.as_str() {
            "yaml" | "yml" | "json" => yaml::parse(&text, &file)?,
            "jsonl" => parse_json_lines(&text, &file)?,
            _ => text.trim().into(),
        })
    }

    /// Loads a list of tests or providers, in which an item may be a file of further items.
    pub fn load_list(&self, list: &Value) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        for item in as_list(list) {
            let loaded = self.load(&with_file_scheme(item))?;
            if let Some(name) = item.as_str()
                && extension_of(name) == "csv"
                && let Some(text) = loaded.as_str()
            {
                items.extend(spreadsheet::read_tests(text, name.trim_start_matches(FILE_SCHEME))?);
            } else {
                items.extend_from_slice(as_list(&loaded));
            }
        }
        Ok(items)
    }

    /// Loads the prompts. Each one that it returns is a text, or a list of messages.
    pub fn load_prompts(&self, list: &Value) -> Result<Vec<Value>> {
        let mut prompts = Vec::new();
        for entry in as_list(list) {
            // An entry is either the prompt itself, or a mapping that has it under `raw` or `id`.
            let source = [&entry["raw"], &entry["id"]].into_iter().find(|field| field.is_string()).unwrap_or(entry);
            let source = with_file_scheme(source);
            let is_text_file = referenced_file(&source).is_some_and(|name| extension_of(name) == "txt");

            match self.load(&source)? {
                Value::String(text) if is_text_file => {
                    prompts.extend(text.split(PROMPT_SEPARATOR).map(|prompt| json!(prompt.trim())));
                }
                Value::String(text) if is_list_of_messages(&text) => prompts.push(serde_json::from_str(&text)?),
                prompt => prompts.push(prompt),
            }
        }
        Ok(prompts)
    }
}

/// Whether a text refers to a file. Once a value has been loaded, the only references left in it are those to code.
pub fn is_file_reference(text: &str) -> bool {
    text.starts_with(FILE_SCHEME)
}

fn referenced_file(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(FILE_SCHEME)
}

/// Turns a bare path into a reference. In the lists of prompts, providers and tests, `file://` may be left out.
fn with_file_scheme(value: &Value) -> Value {
    match value.as_str() {
        Some(text) if looks_like_path(text) => json!(format!("{FILE_SCHEME}{text}")),
        _ => value.clone(),
    }
}

fn looks_like_path(text: &str) -> bool {
    let extension = extension_of(text);
    let is_known = CODE_EXTENSIONS.contains(&extension.as_str()) || DATA_EXTENSIONS.contains(&extension.as_str());
    is_known && text.contains('.') && !text.contains([' ', '{']) && !text.contains("://")
}

/// The extension in lower case. The name of a function may follow it, as in `checks.py:is_polite`.
fn extension_of(name: &str) -> String {
    let after_dot = name.rsplit('.').next().unwrap_or_default();
    after_dot.split(':').next().unwrap_or_default().to_lowercase()
}

fn parse_json_lines(text: &str, file: &str) -> Result<Value, Refusal> {
    text.lines().filter(|line| !line.trim().is_empty()).map(|line| yaml::parse(line, file)).collect()
}

fn is_list_of_messages(text: &str) -> bool {
    serde_json::from_str::<Vec<Message>>(text).is_ok()
}
