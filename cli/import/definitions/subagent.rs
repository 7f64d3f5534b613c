//! Claude Code's subagent files: Markdown with front matter. Nothing in one grants a right here, or is ever run.

use crewbus_local::input::error_at_line;
use crewbus_protocol::{
    Code, Refusal,
    definition::{Definition, Permissions, SkillBinding},
};
use serde_json::{Map, Value, json};

use super::document::Document;

const READ: [&str; 4] = ["name", "description", "model", "skills"];
const TOOL_LISTS: [&str; 2] = ["tools", "disallowedTools"];
const KEPT: [&str; 6] = ["maxTurns", "effort", "memory", "background", "isolation", "color"];

/// The front matter, with an empty line for each before it so that the numbers hold, and the body.
pub fn split(text: &str) -> Option<(String, Option<String>)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines: Vec<_> = text.lines().collect();
    let start = lines.iter().position(|line| !line.trim().is_empty()).filter(|at| lines[*at].trim() == "---")? + 1;
    let end = lines[start..].iter().position(|line| line.trim_end() == "---").map(|length| start + length);
    let front = "\n".repeat(start) + &lines[start..end.unwrap_or(lines.len())].join("\n") + "\n";
    Some((front, end.map(|end| lines[end + 1..].join("\n"))))
}

/// Many real descriptions are one unquoted line with colons in it, which is no YAML but which Claude Code loads.
fn read_loosely(front: &str, file: &str) -> Document {
    let mut blocks: Vec<(String, usize, String)> = Vec::new();
    let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    for (number, line) in (1..).zip(front.lines()) {
        match (line.split_once(':').filter(|(key, _)| is_key(key)), blocks.last_mut()) {
            (Some((key, rest)), _) => blocks.push((key.to_owned(), number, rest.to_owned())),
            (None, Some((.., text))) => text.extend(["\n", line]),
            (None, None) => {}
        }
    }
    let read = |(key, line, text): (String, usize, String)| {
        let strict =
            Document::parse(&format!("value:{text}"), file).ok().and_then(|mut one| one.fields.remove("value"));
        (key, line, strict.unwrap_or_else(|| text.trim().into()))
    };
    Document::of(file, blocks.into_iter().map(read).collect())
}

/// A list, or one text with commas. A comma inside brackets is part of its entry.
fn entries(value: &Value) -> Vec<String> {
    let Some(text) = value.as_str() else {
        return value.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect();
    };
    let mut depth = 0;
    let parts = text.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth <= 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

fn warning(key: &str) -> String {
    match key {
        "allowedTools" | "allowed-tools" => {
            format!("{key} is not a subagent's key, so Claude Code ignores that limit; it reads `tools`")
        }
        "permissionMode" => "permissionMode grants nothing here".to_owned(),
        "hooks" | "mcpServers" => format!("its {key} are neither kept nor run"),
        _ => format!("{key} is no key of a subagent, and is left out"),
    }
}

/// `None` for Markdown that is no subagent.
pub fn read(text: &str, file: &str, warnings: &mut Vec<String>) -> Result<Option<(Definition, Document)>, Refusal> {
    let Some((front, body)) = split(text) else { return Ok(None) };
    let document = match Document::parse(&front, file) {
        Err(refusal) if refusal.code == Code::TooLarge => return Err(refusal),
        parsed => parsed.unwrap_or_else(|_| read_loosely(&front, file)),
    };
    if !["name", "description"].iter().any(|key| document.has(key)) {
        return Ok(None);
    }
    body.ok_or_else(|| error_at_line(file, 1, "its front matter never ends; put a line of --- after it"))?;
    let field =
        |key: &str| document.fields.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| value);
    let text = |key| field(key).and_then(Value::as_str).map(str::trim).filter(|text| !text.is_empty());
    let invalid = |key, why: &str| document.place(Refusal::invalid(key, why));
    let [name, description] = ["name", "description"]
        .map(|key| text(key).ok_or_else(|| invalid(key, "a subagent needs it, as a text; add it")));
    let (name, description) = (name?, description?);
    let is_known =
        |key: &&String| READ.iter().chain(&TOOL_LISTS).chain(&KEPT).any(|known| known.eq_ignore_ascii_case(key));
    warnings.extend(document.fields.keys().filter(|key| !is_known(key)).map(|key| warning(key)));
    let lists = TOOL_LISTS.iter().filter_map(|key| Some((key.to_string(), json!(entries(field(key)?)))));
    let metadata: Map<_, _> =
        lists.chain(KEPT.iter().filter_map(|key| Some((key.to_string(), field(key)?.clone())))).collect();
    let skills = field("skills").map(entries).unwrap_or_default();
    let definition = Definition {
        description: Some(description.to_owned()),
        runtime: "claude-code".parse().ok(),
        model: text("model").filter(|model| !model.eq_ignore_ascii_case("inherit")).map(str::to_owned),
        prompt_set: Vec::from_iter(name.parse().ok()),
        permissions: Permissions::default(),
        interactive: true,
        skills: skills.iter().filter_map(|slug| slug.parse().ok()).map(SkillBinding::new).collect(),
        metadata,
        ..Definition::standard(name.parse().map_err(|why: String| invalid("name", &why))?)
    };
    Ok(Some((definition, document)))
}
