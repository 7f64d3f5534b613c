//! Text that looks like a credential.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

pub const HIDDEN: &str = "[secret]";

/// Each starts at the edge of a word.
const SHAPES: [&str; 12] = [
    r"sk-(?:ant-|proj-|or-)[\w-]{16,}",
    r"sk-[A-Za-z0-9]{20,}",
    r"(?:[sr]k_(?:live|test)|gh[pousr]|hf|gsk|npm)_[A-Za-z0-9]{20,}",
    r"(?:github_pat_|glpat-)[\w-]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[\w-]{30,}",
    r"xox[abeprs]-[\w-]{10,}",
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}",
    r"crewbus\.[a-z0-9-]+\.[\w-]+\.[\w-]{20,}",
    r"BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=]*",
    r"[a-z]+://[\w.-]+:[\w.%+!~*-]{6,}@",
    r"(?i:bearer) [\w.+/=-]*\d[\w.+/=-]{15,}",
];
/// A value that is given to a name like these, and has a digit well before its end.
const NAMES: &str = r"api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|passw(?:or)?d|token|credentials?|private[_-]?key";

static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let given = format!(r#"(?i:{NAMES})["']?[ \t]*[:=][ \t]*["']?[\w+/-]{{0,64}}\d[\w+/=-]{{8,}}"#);
    Regex::new(&format!(r"(?-u)\b(?:{})|{given}", SHAPES.join("|"))).expect("the patterns are sound")
});
static SECRET_FIELD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?i-u)(?:{NAMES}|authorization|cookie|passphrase)$")).expect("the pattern is sound")
});

/// A shorter value is a stand-in such as `none`, and hiding it would spoil ordinary words.
pub const SHORTEST_BYTES: usize = 8;

/// Whether an environment variable of this name holds one.
pub fn is_variable(name: &str) -> bool {
    ["TOKEN", "SECRET", "PASSWORD", "KEY", "CREDENTIAL"].iter().any(|word| name.to_uppercase().contains(word))
}

/// The line of the first one, counting from 1.
pub fn find(text: &str) -> Option<usize> {
    SECRET.find(text).map(|found| 1 + text[..found.start()].matches('\n').count())
}

/// Whether any text in it is one, or any field and its value together.
pub fn is_in(value: &Value) -> bool {
    let is_given = |(name, value): (&String, &Value)| {
        value.as_str().is_some_and(|text| SECRET.is_match(&format!("{name}: {text}")))
    };
    match value {
        Value::String(text) => SECRET.is_match(text),
        Value::Array(items) => items.iter().any(is_in),
        Value::Object(fields) => {
            fields.iter().any(|field| is_given(field) || SECRET.is_match(field.0) || is_in(field.1))
        }
        _ => false,
    }
}

pub fn redact(text: &str) -> Cow<'_, str> {
    SECRET.replace_all(text, HIDDEN)
}

/// Also hides whatever a field with a telling name holds.
pub fn redact_value(value: &Value) -> Value {
    let field = |(name, value): (&String, &Value)| {
        (redact(name).into_owned(), if SECRET_FIELD.is_match(name) { HIDDEN.into() } else { redact_value(value) })
    };
    match value {
        Value::String(text) => redact(text).into(),
        Value::Array(items) => items.iter().map(redact_value).collect(),
        Value::Object(fields) => fields.iter().map(field).collect(),
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_are_found_and_talk_about_them_is_not() {
        let random = "a1B2c3D4".repeat(5);
        for start in
            ["sk-ant-", "sk-", "ghp_", "AIza", "xoxb-", "crewbus.main.ana.", "Bearer ", "API_KEY=", "password: '"]
        {
            assert_eq!(find(&format!("one\nuse {start}{random}")), Some(2), "{start}");
        }
        assert!(is_in(&json!({ "a": [format!("Use:\nghp_{random}")] })) && is_in(&json!({ "api_key": random })));
        assert_eq!(find("postgres://app:hunter22@db/main"), Some(1));
        for text in ["task-management-and-planning-agent", "token: ${GITHUB_TOKEN}", "maxSkillContextTokens: 4000"] {
            assert_eq!(find(text), None, "{text}");
        }
    }

    #[test]
    fn a_telling_field_is_hidden_whatever_it_holds() {
        let value = json!({ "user": { "Password": 7, "max_tokens": 5 }, "notes": ["plain"] });
        assert_eq!(
            redact_value(&value),
            json!({ "user": { "Password": HIDDEN, "max_tokens": 5 }, "notes": ["plain"] })
        );
    }
}
