//! The values in `.crewbus/config.toml`. Each refuses bad text as it is read, so that the error has a line.

use std::{fmt::Display, str::FromStr, time::Duration};

use crewbus_protocol::{Repository, Resource};
use serde::{Deserialize, Deserializer, de};
use wildmatch::WildMatch;

const MAX_COUNT: usize = 64;
/// TOML puts these in whichever section they are written under.
const TOP_LEVEL: [&str; 12] = [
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

/// A shell command.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Script(pub String);

impl TryFrom<String> for Script {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() { Err("an empty command would pass anything; write one") } else { Ok(Self(text)) }
    }
}

/// A program and some of its words, with `*` and `?` as wildcards.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Listed(Vec<String>);

impl TryFrom<String> for Listed {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let words = shlex::split(&text).filter(|words| !words.is_empty());
        words.map(Self).ok_or("write a program and the words that make it irreversible, such as \"npm publish\"")
    }
}

impl Listed {
    /// Whether the command runs this program, by any path, with these words in order. Others may come between.
    pub fn matches(&self, command: &[String]) -> bool {
        let is_like = |pattern: &str, word: &str| WildMatch::new_case_insensitive(pattern).matches(word);
        let [own, program] = [&self.0, command].map(|words| words.first().and_then(|word| word.rsplit('/').next()));
        let mut rest = command.iter().skip(1);
        own.zip(program).is_some_and(|(own, program)| is_like(own, program))
            && self.0[1..].iter().all(|pattern| pattern == "*" || rest.any(|word| is_like(pattern, word)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Count(pub usize);

impl TryFrom<i64> for Count {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        let count = usize::try_from(count).ok().filter(|count| (1..=MAX_COUNT).contains(count));
        count.map(Self).ok_or_else(|| format!("choose between 1 and {MAX_COUNT}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct TimeLimit(pub Duration);

impl TryFrom<String> for TimeLimit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let limit = crewbus_local::input::duration(&text)?;
        if limit < Duration::from_secs(1) { Err("choose at least 1s".to_owned()) } else { Ok(Self(limit)) }
    }
}

/// A key that the user chooses.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String", bound = "T: FromStr<Err: Display>")]
pub struct Key<T>(pub T);

impl<T: FromStr<Err: Display>> TryFrom<String> for Key<T> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if TOP_LEVEL.contains(&text.as_str()) {
            return Err(format!("put `{text}` above the first [section]"));
        }
        text.parse().map(Self).map_err(|why: T::Err| why.to_string())
    }
}

/// A path or glob from the top of the repository, which reads as a task's files do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern(Resource);

/// The resource of one real file. A wildcard in its name is matched by `?`.
pub fn file_resource(repository: &Repository, path: &str) -> Option<Resource> {
    Resource::file(repository, &path.replace(|c: char| c == '*' || c == '{' || c.is_control(), "?")).ok()
}

fn anywhere() -> Repository {
    "any".parse().expect("it is a name")
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.starts_with(['/', '~']) {
            return Err(format!("{text:?} is not a path from the top of the repository, such as src/**"));
        }
        Resource::file(&anywhere(), text).map(Self).map_err(|why| why.replace("file:any/", ""))
    }
}

/// With `try_from`, an error would get the line of the list, and not of its entry.
impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entry;
        impl de::Visitor<'_> for Entry {
            type Value = Pattern;

            fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.write_str("a path or a glob")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Pattern, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Entry)
    }
}

impl Pattern {
    pub fn matches(&self, path: &str) -> bool {
        file_resource(&anywhere(), path)
            .is_some_and(|file| self.0.covers(&file) || (file.short().contains('?') && self.0.overlaps(&file)))
    }

    pub fn pathspec(&self) -> String {
        format!(":(glob,icase){}", self.0.short())
    }
}
