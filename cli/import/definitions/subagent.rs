//! Reads Claude Code's subagent files, which are Markdown with front matter.
//!
//! The only permission that such a file can grant is that to commit, and nothing in it is ever run.

use crewbus_local::input::error_at_line;
use crewbus_protocol::{
    Code, Refusal,
    definition::{Definition, Permissions, SkillBinding},
};
use serde_json::{Map, Value, json};

use crate::import::{document::Document, front_matter};

/// The keys that become fields of the definition.
const CONVERTED_KEYS: [&str; 4] = ["name", "description", "model", "skills"];
/// The keys that are kept in the definition's metadata, as lists.
const TOOL_LIST_KEYS: [&str; 2] = ["tools", "disallowedTools"];
/// The keys that are kept in the definition's metadata as they are written.
const METADATA_KEYS: [&str; 6] = ["maxTurns", "effort", "memory", "background", "isolation", "color"];

/// Claude Code's tools that edit files. `Bash` is not among them, since most subagents that only review have it.
const EDITING_TOOLS: [&str; 4] = ["Edit", "Write", "MultiEdit", "NotebookEdit"];

pub struct Subagent {
    pub front_matter: Document,
    /// The text after the front matter.
    instructions: String,
}

/// Returns `None` for Markdown that is not a subagent.
pub fn parse(text: &str, file: &str) -> Result<Option<Subagent>, Refusal> {
    let Some(markdown) = front_matter::split(text) else { return Ok(None) };
    let document = match Document::parse(&markdown.front_matter, file) {
        Ok(document) => document,
        Err(refusal) if refusal.code == Code::TooLarge => return Err(refusal),
        Err(_) => parse_leniently(&markdown.front_matter, file),
    };

    if !document.has("name") && !document.has("description") {
        return Ok(None);
    }
    let Some(body) = markdown.body else {
        return Err(error_at_line(file, 1, "its front matter never ends; put a line of --- after it"));
    };
    Ok(Some(Subagent { front_matter: document, instructions: body.trim().to_owned() }))
}

/// A top-level key, and all the text from its colon to the next key.
struct RawField {
    key: String,
    line: usize,
    text: String,
}

/// Parses front matter that is not valid YAML, one key at a time. A value that does not parse is taken as text.
///
/// Many real descriptions are one unquoted line with colons in it. YAML forbids that, but Claude Code loads it.
fn parse_leniently(front_matter: &str, file: &str) -> Document {
    let mut fields: Vec<RawField> = Vec::new();
    for (line_number, line) in (1..).zip(front_matter.lines()) {
        if let Some((key, text)) = line.split_once(':')
            && is_key(key)
        {
            fields.push(RawField { key: key.to_owned(), line: line_number, text: text.to_owned() });
        } else if let Some(field) = fields.last_mut() {
            field.text.push('\n');
            field.text.push_str(line);
        }
    }

    let mut document = Document::empty(file);
    for RawField { key, line, text } in fields {
        let value = parse_value(&text, file).unwrap_or_else(|| text.trim().into());
        document.insert(key, value, line);
    }
    document
}

fn is_key(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

fn parse_value(text_after_colon: &str, file: &str) -> Option<Value> {
    let mut document = Document::parse(&format!("value:{text_after_colon}"), file).ok()?;
    document.fields.remove("value")
}

pub fn convert(subagent: &Subagent, warnings: &mut Vec<String>) -> Result<Definition, Refusal> {
    let document = &subagent.front_matter;
    let name = required_text(document, "name")?;
    let description = required_text(document, "description")?;
    for key in document.fields.keys().filter(|key| !is_known_key(key)) {
        warnings.push(unknown_key_warning(key));
    }

    let agent_id = name.parse().map_err(|problem: String| document.locate(Refusal::invalid("name", problem)))?;
    let model = optional_text(document, "model").filter(|model| !model.eq_ignore_ascii_case("inherit"));
    let skills = document.get("skills").map(list_items).unwrap_or_default();
    Ok(Definition {
        description: Some(description.to_owned()),
        runtime: "claude-code".parse().ok(),
        model: model.map(str::to_owned),
        instructions: Some(subagent.instructions.clone()).filter(|text| !text.is_empty()),
        permissions: Permissions { can_commit_to_repo: can_edit(document), ..Permissions::default() },
        interactive: true,
        skills: skills.iter().filter_map(|slug| slug.parse().ok()).map(SkillBinding::new).collect(),
        metadata: metadata(document),
        ..Definition::standard(agent_id)
    })
}

/// A subagent with no `tools` has them all, apart from its `disallowedTools`.
fn can_edit(document: &Document) -> bool {
    let allowed = document.get("tools").filter(|tools| !tools.is_null()).map(list_items);
    let disallowed = document.get("disallowedTools").map(list_items).unwrap_or_default();
    let is_disallowed = |tool: &str| disallowed.iter().any(|item| item.eq_ignore_ascii_case(tool));

    match allowed.filter(|items| !items.iter().any(|item| item == "*")) {
        // An item may limit its tool to some paths, as in `Edit(docs/**)`.
        Some(items) => items.iter().filter_map(|item| item.split('(').next()).any(|tool| {
            EDITING_TOOLS.iter().any(|editing| editing.eq_ignore_ascii_case(tool.trim())) && !is_disallowed(tool)
        }),
        // Whoever forbids these two means it not to edit, whether or not they have thought of the rarer tools.
        None => !(is_disallowed("Edit") && is_disallowed("Write")),
    }
}

fn optional_text<'a>(document: &'a Document, key: &str) -> Option<&'a str> {
    let text = document.get(key)?.as_str()?.trim();
    (!text.is_empty()).then_some(text)
}

fn required_text<'a>(document: &'a Document, key: &str) -> Result<&'a str, Refusal> {
    let missing = || document.locate(Refusal::invalid(key, "a subagent needs this field, as text; add it"));
    optional_text(document, key).ok_or_else(missing)
}

fn metadata(document: &Document) -> Map<String, Value> {
    let mut metadata = Map::new();
    for key in TOOL_LIST_KEYS {
        if let Some(value) = document.get(key).filter(|value| !value.is_null()) {
            metadata.insert(key.to_owned(), json!(list_items(value)));
        }
    }
    for key in METADATA_KEYS {
        if let Some(value) = document.get(key) {
            metadata.insert(key.to_owned(), value.clone());
        }
    }
    metadata
}

/// The items of a list, which may also be written as one text with commas.
fn list_items(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        Value::String(text) => split_at_commas(text),
        _ => Vec::new(),
    }
}

/// A comma inside brackets is part of its item, as in `Bash(git add, git commit)`.
fn split_at_commas(text: &str) -> Vec<String> {
    let mut bracket_depth = 0;
    let items = text.split(|character| {
        match character {
            '(' => bracket_depth += 1,
            ')' => bracket_depth -= 1,
            _ => {}
        }
        character == ',' && bracket_depth <= 0
    });
    items.map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

fn is_known_key(key: &str) -> bool {
    CONVERTED_KEYS.iter().chain(&TOOL_LIST_KEYS).chain(&METADATA_KEYS).any(|known| known.eq_ignore_ascii_case(key))
}

fn unknown_key_warning(key: &str) -> String {
    match key {
        "allowedTools" | "allowed-tools" => {
            format!("{key} is not a subagent's key, so Claude Code ignores that limit; it reads `tools`")
        }
        "permissionMode" => "permissionMode grants nothing here".to_owned(),
        "hooks" | "mcpServers" => format!("its {key} are neither kept nor run"),
        _ => format!("{key} is not a subagent's key, and is left out"),
    }
}
