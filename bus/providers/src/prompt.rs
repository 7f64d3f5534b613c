//! A request in words, for providers that have no field for a part of it.

use serde_json::Value;

use crate::Request;

/// A program takes text that begins so for a flag, one of its own commands, or a file.
const SIGNS: [char; 4] = ['-', '/', '!', '@'];

pub fn with_schema(system: Option<&str>, schema: Option<&Value>) -> Option<String> {
    let rule = schema.map(|schema| format!("Answer with JSON alone, which fits this JSON Schema: {schema}"));
    system.map(str::to_owned).into_iter().chain(rule).reduce(|system, rule| format!("{system}\n\n{rule}"))
}

/// A lone message goes as it is. Anything more is written out with its speakers.
pub fn flat(request: &Request, schema: Option<&Value>, reads_signs: bool) -> String {
    let system = with_schema(request.system.as_deref(), schema);
    if let (None, [only]) = (&system, &request.messages[..])
        && !(reads_signs && only.content.trim_start().starts_with(SIGNS))
    {
        return only.content.clone();
    }
    let speaker = |role: &str| if role == "assistant" { "Assistant" } else { "User" };
    let turns = request.messages.iter().map(|message| format!("{}:\n{}", speaker(&message.role), message.content));
    Vec::from_iter(system.map(|system| format!("Instructions:\n{system}")).into_iter().chain(turns)).join("\n\n")
}
