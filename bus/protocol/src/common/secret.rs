//! Finds and redacts text that looks like a credential.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Regex, bytes};
use serde_json::{Map, Value};

/// What replaces a secret.
pub const REDACTED: &str = "[secret]";

/// A shorter value is a placeholder such as `none`, and redacting it would damage ordinary words.
pub const MIN_SECRET_BYTES: usize = 8;

/// A private key has at most this many lines, its first included, before the key itself begins.
const MAX_KEY_HEADER_LINES: u8 = 5;

/// Patterns for the keys and tokens that vendors issue. A match must start at a word boundary.
const ISSUED_FORMATS: [&str; 8] = [
    r"sk-(?:ant-|proj-|or-)[\w-]{16,}",
    r"sk-[A-Za-z0-9]{20,}",
    r"(?:[sr]k_(?:live|test)|gh[pousr]|hf|gsk|npm)_[A-Za-z0-9]{20,}",
    r"(?:github_pat_|glpat-)[\w-]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[\w-]{30,}",
    r"xox[abeprs]-[\w-]{10,}",
    r"crewbus\.[a-z0-9-]+\.[\w-]+\.[\w-]{20,}",
];

/// Patterns for other credentials. Source code and tests are full of harmless text of these shapes.
const OTHER_FORMATS: [&str; 4] = [
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,}",
    r"BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=]*",
    r"[a-z]+://[\w.-]+:[\w.%+!~*-]{6,}@",
    r"(?i:bearer) [\w.+/=-]*\d[\w.+/=-]{15,}",
];

/// Narrower patterns for files. The first group is the part that tells one secret from another.
const FILE_FORMATS: [&str; 2] = [
    // A private key's header counts only with the start of a key after it, even if that is in a JSON string.
    r"BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[nr]|[\w-]+: [^\n]*\n)+([A-Za-z0-9+/]{16,})",
    r#"(?i:aws_?secret_?(?:access_?)?key)["']?[ \t]*[:=][ \t]*["']?([A-Za-z0-9+/]{40})"#,
];

/// A pattern for the names of settings that hold secrets.
const SECRET_NAMES: &str =
    r"api[_-]?key|secret(?:[_-]?(?:access[_-]?)?key)?|passw(?:or)?d|token|credentials?|private[_-]?key";

static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    // A value that is assigned to such a name counts if it has a digit well before its end.
    let assignment = format!(r#"(?i:{SECRET_NAMES})["']?[ \t]*[:=][ \t]*["']?[\w+/-]{{0,64}}\d[\w+/=-]{{8,}}"#);
    let formats = [&ISSUED_FORMATS[..], &OTHER_FORMATS].concat().join("|");
    Regex::new(&format!(r"(?-u)\b(?:{formats})|{assignment}")).expect("the patterns are valid")
});

static SECRET_IN_FILE: LazyLock<bytes::Regex> = LazyLock::new(|| {
    let pattern = format!(r"(?-u)\b(?:({})|{})", ISSUED_FORMATS.join("|"), FILE_FORMATS.join("|"));
    bytes::Regex::new(&pattern).expect("the patterns are valid")
});

/// One line of a private key. The group keeps the `+` that may begin a line of a diff.
static KEY_MATERIAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(^\+)?[A-Za-z0-9+/]{40,}=*").expect("the pattern is valid"));

static SECRET_FIELD_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?i-u)(?:{SECRET_NAMES}|authorization|cookie|passphrase)$")).expect("the pattern is valid")
});

/// Whether an environment variable of this name is likely to hold a secret.
pub fn is_secret_variable(name: &str) -> bool {
    let name = name.to_uppercase();
    ["TOKEN", "SECRET", "PASSWORD", "KEY", "CREDENTIAL"].iter().any(|word| name.contains(word))
}

/// The number of the line that has the first secret, counting from 1.
pub fn find_line(text: &str) -> Option<usize> {
    let secret = SECRET.find(text)?;
    Some(1 + text[..secret.start()].matches('\n').count())
}

/// The keys and tokens in a file. It finds fewer kinds than [`redact`] does, because a false alarm here stops work.
pub fn find_in_file(content: &[u8]) -> impl Iterator<Item = &[u8]> {
    let secrets = SECRET_IN_FILE.captures_iter(content).filter_map(|found| found.iter().skip(1).flatten().next());
    secrets.map(|secret| secret.as_bytes())
}

/// Whether a JSON value has a secret in a string, in a field's name, or in a field's name and value together.
pub fn is_in_value(value: &Value) -> bool {
    match value {
        Value::String(text) => SECRET.is_match(text),
        Value::Array(items) => items.iter().any(is_in_value),
        Value::Object(fields) => fields.iter().any(|(name, value)| is_in_field(name, value)),
        _ => false,
    }
}

fn is_in_field(name: &str, value: &Value) -> bool {
    let is_assignment = value.as_str().is_some_and(|text| SECRET.is_match(&format!("{name}: {text}")));
    is_assignment || SECRET.is_match(name) || is_in_value(value)
}

/// Replaces each secret in `text` with [`REDACTED`].
pub fn redact(text: &str) -> Cow<'_, str> {
    SECRET.replace_all(text, REDACTED)
}

/// Redacts what [`find_in_file`] finds, and the rest of each private key, in a text that comes in whole lines.
///
/// All else stays as it is, line for line, so that a reader of source code or of a diff misses nothing but the secret.
#[derive(Default)]
pub struct KeyRedactor {
    /// While this is above zero, a private key has begun. It counts down with each line that has no part of one.
    lines_left_in_key: u8,
}

impl KeyRedactor {
    pub fn redact(&mut self, lines: &str) -> String {
        let without_secret = |found: &bytes::Captures| {
            let whole = found.get_match();
            let secret = found.iter().skip(1).flatten().next().unwrap_or(whole);
            let before = &whole.as_bytes()[..secret.start() - whole.start()];
            // A key can hold a `+`, but at the start of a line it may be a diff's mark for an added line.
            let mark = if before.ends_with(b"\n") && secret.as_bytes().starts_with(b"+") { "+" } else { "" };
            [before, mark.as_bytes(), REDACTED.as_bytes()].concat()
        };
        let bytes = SECRET_IN_FILE.replace_all(lines.as_bytes(), without_secret);
        let lines = String::from_utf8_lossy(&bytes);
        lines.split_inclusive('\n').map(|line| self.redact_private_key(line)).collect()
    }

    fn redact_private_key<'a>(&mut self, line: &'a str) -> Cow<'a, str> {
        let is_key_marker = line.contains("PRIVATE KEY");
        if is_key_marker && line.contains("BEGIN ") {
            self.lines_left_in_key = MAX_KEY_HEADER_LINES;
        }
        if self.lines_left_in_key == 0 {
            return line.into();
        }

        let redacted = KEY_MATERIAL.replace_all(line, format!("${{1}}{REDACTED}"));
        if is_key_marker && line.contains("END ") {
            self.lines_left_in_key = 0;
        } else if !redacted.contains(REDACTED) {
            self.lines_left_in_key -= 1;
        }
        redacted
    }
}

/// Redacts every string in a JSON value. A field with a name such as `password` is redacted whatever it holds.
pub fn redact_value(value: &Value) -> Value {
    match value {
        Value::String(text) => redact(text).into(),
        Value::Array(items) => items.iter().map(redact_value).collect(),
        Value::Object(fields) => redact_fields(fields).into(),
        other => other.clone(),
    }
}

fn redact_fields(fields: &Map<String, Value>) -> Map<String, Value> {
    let mut redacted = Map::new();
    for (name, value) in fields {
        let value = if SECRET_FIELD_NAME.is_match(name) { REDACTED.into() } else { redact_value(value) };
        redacted.insert(redact(name).into_owned(), value);
    }
    redacted
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_are_found_and_talk_about_them_is_not() {
        let random = "a1B2c3D4".repeat(5);
        for prefix in
            ["sk-ant-", "sk-", "ghp_", "AIza", "xoxb-", "crewbus.main.ana.", "Bearer ", "API_KEY=", "password: '"]
        {
            assert_eq!(find_line(&format!("one\nuse {prefix}{random}")), Some(2), "{prefix}");
        }
        assert!(is_in_value(&json!({ "a": [format!("Use:\nghp_{random}")] })));
        assert!(is_in_value(&json!({ "api_key": random })));
        assert_eq!(find_line("postgres://app:hunter22@db/main"), Some(1));

        for text in ["task-management-and-planning-agent", "token: ${GITHUB_TOKEN}", "maxSkillContextTokens: 4000"] {
            assert_eq!(find_line(text), None, "{text}");
        }
    }

    #[test]
    fn a_file_has_a_secret_only_if_it_has_an_issued_key_or_a_private_key() {
        let random = "a1B2c3D4".repeat(5);
        let header = "-----BEGIN RSA PRIVATE KEY-----";
        for text in [
            format!("token = 'ghp_{random}'"),
            format!("{header}\r\n{random}\r\n"),
            format!("{header}\nProc-Type: 4,ENCRYPTED\n\n{random}\n"),
            format!(r#"{{"private_key": "{header}\n{random}"}}"#),
            format!("aws_secret_access_key = {random}"),
        ] {
            let found: Vec<_> = find_in_file(text.as_bytes()).collect();
            assert!(found.len() == 1 && found[0].ends_with(random.as_bytes()), "{text}");
        }
        for text in [
            format!("if key.starts_with(\"{header}\") {{}}"),
            "DATABASE_URL=postgres://app:password@localhost/test".to_owned(),
            "password = 'hunter22hunter22'".to_owned(),
        ] {
            assert_eq!(find_in_file(text.as_bytes()).count(), 0, "{text}");
        }
    }

    #[test]
    fn source_loses_its_keys_and_keeps_every_other_word() {
        let random = "a1B2c3D4".repeat(8);
        let diff = format!(
            "-KEY = 'ghp_{random}'\n+-----BEGIN PRIVATE KEY-----\n+{random}\n+import os\n+-----END PRIVATE KEY-----\n\
             +token = base64_encode(user)\n+hash = '{random}'\n"
        );
        let expected = format!(
            "-KEY = '[secret]'\n+-----BEGIN PRIVATE KEY-----\n+[secret]\n+import os\n+-----END PRIVATE KEY-----\n\
             +token = base64_encode(user)\n+hash = '{random}'\n"
        );
        assert_eq!(KeyRedactor::default().redact(&diff), expected);
    }

    #[test]
    fn a_field_named_like_a_secret_is_redacted_whatever_it_holds() {
        let value = json!({ "user": { "Password": 7, "max_tokens": 5 }, "notes": ["plain"] });
        assert_eq!(
            redact_value(&value),
            json!({ "user": { "Password": REDACTED, "max_tokens": 5 }, "notes": ["plain"] })
        );
    }
}
