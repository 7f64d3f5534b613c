//! Turns the limits in a subagent's file into Claude Code's flags.

use serde_json::{Map, Value};

/// `front_matter` has the subagent's `tools` and `disallowedTools` as lists, and its `maxTurns`.
pub fn limit_flags(front_matter: &Map<String, Value>) -> Vec<String> {
    let list = |key: &str| -> Option<Vec<&str>> {
        Some(front_matter.get(key)?.as_array()?.iter().filter_map(Value::as_str).collect())
    };

    let mut flags = Vec::new();
    if let Some(tools) = list("tools").filter(|tools| !tools.contains(&"*")) {
        // This flag takes no patterns, such as that in `Bash(git log)`.
        let names: Vec<_> = tools.iter().filter_map(|tool| tool.split('(').next()).collect();
        flags.push(format!("--tools={}", names.join(",")));
    }
    for tool in list("disallowedTools").unwrap_or_default() {
        flags.push(format!("--disallowedTools={tool}"));
    }
    if let Some(turns) = front_matter.get("maxTurns").and_then(Value::as_u64) {
        flags.push(format!("--max-turns={turns}"));
    }
    flags
}
