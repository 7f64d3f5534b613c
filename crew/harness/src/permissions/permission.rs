//! A permission and its text form, which the Chief reads and which the permission hook passes through a harness.

use std::{
    fmt::{self, Write},
    path::PathBuf,
    str::FromStr,
};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

/// The first line of the message with which the hook refuses a call. Each further line is a [`Permission`].
const REFUSAL_HEADING: &str = "crewbus: this is not permitted. Do without it, or end by saying that you need:";

/// What one run of a harness may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Permissions {
    All,
    /// These, and everyday work on the files of the working tree.
    Listed(Vec<Permission>),
}

/// The permission to do one thing. As text it is one line, such as `run: rm -r old`, `edit: /x/.npmrc` or
/// `tool: WebFetch`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Permission {
    /// A line of shell. Each simple command in it may also be run alone, or with further arguments.
    Command(String),
    /// A file, or everything in a folder. A relative path starts at the top of the working tree.
    Edit(PathBuf),
    /// Any other tool, by the harness's name for it.
    Tool(String),
}

/// Whether a character would break the line, or hide part of it from whoever approves it.
fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes `VERB: TEXT`. The text is written as it is if that can be parsed back, and otherwise as a JSON string.
fn write_line(formatter: &mut fmt::Formatter, verb: &str, text: &str) -> fmt::Result {
    write!(formatter, "{verb}: ")?;
    let needs_quotes = text.is_empty() || text.trim() != text || text.starts_with('"') || text.contains(is_unprintable);
    if !needs_quotes {
        return formatter.write_str(text);
    }

    // JSON leaves some unprintable characters as they are, so those are escaped here.
    let quoted = serde_json::Value::from(text).to_string();
    for character in quoted.chars() {
        if is_unprintable(character) {
            write!(formatter, "\\u{:04x}", u32::from(character))?;
        } else {
            formatter.write_char(character)?;
        }
    }
    Ok(())
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Command(script) => write_line(formatter, "run", script),
            Self::Edit(path) => write_line(formatter, "edit", &path.to_string_lossy()),
            Self::Tool(name) => write_line(formatter, "tool", name),
        }
    }
}

impl FromStr for Permission {
    type Err = anyhow::Error;

    fn from_str(line: &str) -> anyhow::Result<Self> {
        let problem = || format!("`{line}` is not a permission; write `run: COMMAND`, `edit: PATH` or `tool: NAME`");
        let (verb, subject) = line.trim().split_once(": ").with_context(problem)?;
        let subject = if subject.starts_with('"') {
            serde_json::from_str(subject).with_context(problem)?
        } else {
            subject.to_owned()
        };
        Ok(match verb {
            "run" => Self::Command(subject),
            "edit" => Self::Edit(subject.into()),
            "tool" => Self::Tool(subject),
            _ => bail!(problem()),
        })
    }
}

/// The message that tells the model which permissions a refused call lacks.
pub fn refusal_message(missing: &[Permission]) -> String {
    let mut message = REFUSAL_HEADING.to_owned();
    for permission in missing {
        message += &format!("\n{permission}");
    }
    message
}

/// The permissions in a [`refusal_message`] that a harness has passed on, or `None` if `text` has no such message.
pub fn parse_refusal(text: &str) -> Option<Vec<Permission>> {
    let (_, after_heading) = text.split_once(REFUSAL_HEADING)?;
    let following_lines = after_heading.lines().skip(1);
    Some(following_lines.map_while(|line| line.parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_permission_is_one_readable_line() {
        for (permission, line) in [
            (Permission::Command("rm -r old".into()), "run: rm -r old"),
            (Permission::Command(r#"grep "a: \n" b"#.into()), r#"run: grep "a: \n" b"#),
            (Permission::Command("cat <<E\nx\nE".into()), r#"run: "cat <<E\nx\nE""#),
            (Permission::Edit("/x/.npmrc".into()), "edit: /x/.npmrc"),
            (Permission::Tool("WebFetch".into()), "tool: WebFetch"),
        ] {
            assert_eq!(permission.to_string(), line);
            assert_eq!(line.parse::<Permission>().unwrap(), permission);
        }
        assert!("fly: away".parse::<Permission>().is_err());
    }

    #[test]
    fn any_command_comes_back_whole_from_a_refusal() {
        let mut random = fastrand::Rng::with_seed(1);
        let characters = ['a', ' ', '"', '\\', '\n', '\r', ':', 'é', '\u{7f}', '\u{85}', '\u{2028}'];
        for _ in 0..1_000 {
            let script = (0..random.usize(..6)).map(|_| random.choice(characters).unwrap()).collect();
            let missing = vec![Permission::Command(script), Permission::Tool("Read".into())];
            assert!(!missing[0].to_string().contains(is_unprintable));

            let passed_on = format!("Blocked: {}\n\nTry again.", refusal_message(&missing));
            assert_eq!(parse_refusal(&passed_on), Some(missing));
        }
    }
}
