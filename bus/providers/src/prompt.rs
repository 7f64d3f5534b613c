//! Writes parts of a request as prompt text, for providers that have no field for them.

use serde_json::Value;

use crate::types::Request;

/// A coding agent's CLI takes a prompt that begins with one of these for a flag, one of its own commands, or a file.
const COMMAND_PREFIXES: [char; 4] = ['-', '/', '!', '@'];

/// How a provider treats a prompt that begins with a character such as `-` or `/`.
#[derive(Clone, Copy, PartialEq)]
pub enum Prefixes {
    Literal,
    Interpreted,
}

/// Adds to the system prompt an instruction to follow a JSON schema. Either may be absent.
pub fn system_with_schema(system: Option<&str>, schema: Option<&Value>) -> Option<String> {
    let Some(schema) = schema else { return system.map(str::to_owned) };
    let instruction = format!("Answer with JSON alone, which fits this JSON Schema: {schema}");
    match system {
        Some(system) => Some(format!("{system}\n\n{instruction}")),
        None => Some(instruction),
    }
}

/// Writes a whole request as one prompt. A lone message is sent as it is, and anything more is labelled by speaker.
pub fn flatten(request: &Request, schema: Option<&Value>, prefixes: Prefixes) -> String {
    let system = system_with_schema(request.system.as_deref(), schema);
    if system.is_none()
        && let [message] = &request.messages[..]
    {
        let looks_like_command = message.content.trim_start().starts_with(COMMAND_PREFIXES);
        if prefixes == Prefixes::Literal || !looks_like_command {
            return message.content.clone();
        }
    }

    let mut sections = Vec::new();
    if let Some(system) = system {
        sections.push(format!("Instructions:\n{system}"));
    }
    for message in &request.messages {
        let speaker = if message.role == "assistant" { "Assistant" } else { "User" };
        sections.push(format!("{speaker}:\n{}", message.content));
    }
    sections.join("\n\n")
}
