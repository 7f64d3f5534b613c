//! The types of the values in `.crewbus/config.toml`.
//!
//! Each is validated while the file is parsed, so that an error can name the line.

use std::{fmt::Display, str::FromStr, time::Duration};

use crewbus_protocol::{Repository, Resource};
use serde::{Deserialize, Deserializer, de};
use wildmatch::WildMatch;

const MAX_COUNT: usize = 64;
const MIN_TIME_LIMIT: Duration = Duration::from_secs(1);
/// The settings that belong at the top of the file.
const TOP_LEVEL_KEYS: [&str; 12] = [
    "base",
    "repository",
    "setup",
    "lockfiles",
    "copy",
    "protected",
    "ship",
    "check_timeout",
    "parallel_checks",
    "irreversible",
    "stall_after",
    "attempt_timeout",
];

/// A shell command that is not empty.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Script(pub String);

impl TryFrom<String> for Script {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() {
            return Err("an empty command would pass anything; write one");
        }
        Ok(Self(text))
    }
}

/// A pattern for commands: a program and some of its arguments, with `*` and `?` as wildcards.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct CommandPattern {
    program: String,
    arguments: Vec<String>,
}

impl TryFrom<String> for CommandPattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut words = shlex::split(&text).unwrap_or_default().into_iter();
        let Some(program) = words.next() else {
            return Err("write a program and the words that make it irreversible, such as \"npm publish\"");
        };
        Ok(Self { program, arguments: words.collect() })
    }
}

impl CommandPattern {
    /// Whether the command runs this program, from any directory, with these arguments in this order. It may have
    /// other arguments between them.
    pub fn matches(&self, command: &[String]) -> bool {
        let Some((program, arguments)) = command.split_first() else { return false };
        if !matches_wildcard(without_directory(&self.program), without_directory(program)) {
            return false;
        }

        // Each pattern searches on from where the one before it matched.
        let mut remaining = arguments.iter();
        self.arguments.iter().all(|pattern| pattern == "*" || remaining.any(|word| matches_wildcard(pattern, word)))
    }
}

fn matches_wildcard(pattern: &str, word: &str) -> bool {
    WildMatch::new_case_insensitive(pattern).matches(word)
}

fn without_directory(program: &str) -> &str {
    program.rsplit_once('/').map_or(program, |(_, name)| name)
}

/// A number of workers or of checks, from 1 to 64.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Count(pub usize);

impl TryFrom<i64> for Count {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        match usize::try_from(count) {
            Ok(count @ 1..=MAX_COUNT) => Ok(Self(count)),
            _ => Err(format!("choose between 1 and {MAX_COUNT}")),
        }
    }
}

/// A duration of at least one second.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct TimeLimit(pub Duration);

impl TryFrom<String> for TimeLimit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let limit = crewbus_local::time::parse_duration(&text)?;
        if limit < MIN_TIME_LIMIT {
            return Err("choose at least 1s".to_owned());
        }
        Ok(Self(limit))
    }
}

/// A number of bytes, written with a unit, as in "50MB".
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct ByteSize(pub u64);

impl TryFrom<String> for ByteSize {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let size: bytesize::ByteSize = text.trim().parse().map_err(|_| "write a size such as \"50MB\"")?;
        if size.as_u64() == 0 {
            return Err("write a size above zero, such as \"50MB\"");
        }
        Ok(Self(size.as_u64()))
    }
}

/// A key that the user chooses in a table, such as a check's name in `[checks]`.
///
/// It may not be the name of a top-level setting. TOML puts a line in whichever table it is written under, so a
/// misplaced `setup = …` would otherwise silently become a check.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String", bound = "T: FromStr<Err: Display>")]
pub struct TableKey<T>(pub T);

impl<T: FromStr<Err: Display>> TryFrom<String> for TableKey<T> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if TOP_LEVEL_KEYS.contains(&text.as_str()) {
            return Err(format!("put `{text}` above the first [section]"));
        }
        text.parse().map(Self).map_err(|error: T::Err| error.to_string())
    }
}

/// A path or a glob from the top of the repository, with the same syntax as a task's `files`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathPattern(Resource);

/// A resource needs a repository. A pattern applies to any, so it and the paths that it is matched with use this one.
fn placeholder_repository() -> Repository {
    "any".parse().expect("it is a valid name")
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.starts_with(['/', '~']) {
            return Err(format!("{text:?} is not a path from the top of the repository, such as src/**"));
        }
        match Resource::file(&placeholder_repository(), text) {
            Ok(resource) => Ok(Self(resource)),
            // The user did not write the placeholder, so the error must not show it.
            Err(error) => Err(error.replace("file:any/", "")),
        }
    }
}

/// This is not derived with `try_from`, because an error would then name the line of the list and not of its entry.
impl<'de> Deserialize<'de> for PathPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(PathPatternVisitor)
    }
}

struct PathPatternVisitor;

impl de::Visitor<'_> for PathPatternVisitor {
    type Value = PathPattern;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a path or a glob")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<PathPattern, E> {
        text.parse().map_err(E::custom)
    }
}

impl PathPattern {
    /// The pattern for one of a task's files, unless that is some other kind of resource.
    pub fn of_resource(resource: &Resource) -> Option<Self> {
        if resource.is_file() { resource.short().parse().ok() } else { None }
    }

    /// The part before any wildcard: the whole path, or the folder that a glob looks in.
    pub(crate) fn fixed_part(&self) -> &str {
        let text = self.0.short();
        match text.find(['*', '?', '{']) {
            Some(wildcard) => &text[..text[..wildcard].rfind('/').map_or(0, |slash| slash + 1)],
            None => text,
        }
    }

    pub fn matches(&self, path: &str) -> bool {
        let Some(file) = Resource::real_file(&placeholder_repository(), path) else { return false };
        // A name with `?` in it is itself a glob, which the pattern may overlap without covering it.
        self.0.covers(&file) || (file.short().contains('?') && self.0.overlaps(&file))
    }

    /// The same pattern as a git pathspec.
    pub(crate) fn pathspec(&self) -> String {
        format!(":(glob,icase){}", self.0.short())
    }
}
