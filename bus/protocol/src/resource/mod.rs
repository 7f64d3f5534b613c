//! What can be leased: `class:id`, or `file:<repository>/<path or glob>`.
//!
//! Every spelling of one path gives one key, as it would on a disk that ignores case. The letters are also kept as they
//! were typed, since an agent that is shown `readme.md` will not find `README.md`.

mod glob;
mod index;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, cmp::Ordering, fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use unicode_normalization::UnicodeNormalization;

use self::glob::Glob;
pub use self::index::ResourceIndex;
use crate::shorten;

const MAX_BYTES: usize = 1024;
/// Comparing two globs costs the product of their lengths.
const MAX_GLOB_CHARS: usize = 2048;
const FILE: &str = "file:";

checked_string! {
    /// A repository: its root commit, or the name that its configuration gives it.
    Repository,
    |text| match (1..=80).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        true => Ok(text.to_ascii_lowercase().into()),
        false => Err(format!("{:?} is not a repository name; use 1-80 of a-z, 0-9, -, _ and .", shorten(text, 90))),
    }
}

/// `class:id`, or `file:<repository>/<path or glob>`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Resource {
    /// The key and a slash.
    closed: Arc<str>,
    /// Present when it differs from the key.
    spelling: Option<Arc<str>>,
    /// Present when the path has wildcards.
    glob: Option<Arc<Glob>>,
}

impl Resource {
    /// A path or glob, from the root of `repository`.
    pub fn file(repository: &Repository, path: &str) -> Result<Self, String> {
        format!("{FILE}{repository}/{path}").parse()
    }

    /// Whether `text` is written as `class:id`, and so is not a bare path.
    pub fn has_class(text: &str) -> bool {
        text.split_once(':').is_some_and(|(class, _)| {
            class.starts_with(|c: char| c.is_ascii_alphabetic())
                && class.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
        })
    }

    pub fn key(&self) -> &str {
        &self.closed[..self.closed.len() - 1]
    }

    /// What comes before the colon.
    pub fn class(&self) -> &str {
        self.key().split(':').next().unwrap_or_default()
    }

    pub fn is_file(&self) -> bool {
        self.key().starts_with(FILE)
    }

    fn spelling(&self) -> &str {
        self.spelling.as_deref().unwrap_or(self.key())
    }

    /// The repository and the path, if this is a file.
    fn place(&self) -> Option<(&str, &str)> {
        self.key().strip_prefix(FILE)?.split_once('/')
    }

    /// How a person would write it: a file without its repository.
    pub fn short(&self) -> &str {
        self.spelling().strip_prefix(FILE).and_then(|file| file.split_once('/')).map_or(self.key(), |(_, path)| path)
    }

    /// Whether the two name the same thing. `conf.d` and `conf.d/**` do.
    pub fn is_same(&self, other: &Self) -> bool {
        self.key().trim_end_matches("/**") == other.key().trim_end_matches("/**")
    }

    /// Whether some path, existing or not, belongs to both.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self.place(), other.place()) {
            (Some((here, _)), Some((there, _))) if here != there => false,
            (Some((_, a)), Some((_, b))) if self.glob.is_none() && other.glob.is_none() => {
                contains(a, b) || contains(b, a)
            }
            (Some(_), Some(_)) => self.as_glob().overlaps(&other.as_glob()),
            _ => self.key() == other.key(),
        }
    }

    /// Whether a lease on this is a lease on all of `other`. It may say no for a glob inside another glob.
    pub fn covers(&self, other: &Self) -> bool {
        match (self.place(), other.place(), &self.glob) {
            _ if self.is_same(other) => true,
            (Some((here, _)), Some((there, _)), _) if here != there => false,
            (Some((_, a)), Some((_, b)), None) => contains(a, b),
            (Some(_), Some((_, b)), Some(glob)) => glob.covers(b, other.glob.is_some()),
            _ => false,
        }
    }

    fn as_glob(&self) -> Arc<Glob> {
        self.glob.clone().unwrap_or_else(|| Arc::new(Glob::literal(self.place().map_or("", |(_, path)| path))))
    }

    /// The text that every path of this resource begins with, counting a path as ending in a slash.
    fn stem(&self) -> &str {
        let wildcard = self.glob.as_ref().and_then(|_| self.closed.find(glob::WILDCARDS));
        &self.closed[..wildcard.unwrap_or(self.closed.len())]
    }

    /// The text that its files' names end in, backwards. It is empty for whatever may be, or be in, a directory that a
    /// file's name could stand for, since that overlaps files with any ending.
    fn tail(&self) -> String {
        let path = self.place().map_or("", |(_, path)| path);
        let (directories, name) = path.rsplit_once('/').unwrap_or(("", path));
        match &self.glob {
            Some(glob) => glob.tail(),
            None if glob::looks_like_a_file(name) && !directories.contains('.') => name.chars().rev().collect(),
            None => String::new(),
        }
    }
}

fn contains(directory: &str, path: &str) -> bool {
    path.strip_prefix(directory).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn fold(text: &str) -> Cow<'_, str> {
    match text.is_ascii() {
        true if text.bytes().any(|byte| byte.is_ascii_uppercase()) => text.to_ascii_lowercase().into(),
        true => text.into(),
        false => caseless::default_case_fold_str(&text.nfd().collect::<String>()).nfc().collect(),
    }
}

/// A path with forward slashes, and no `.` or `..`.
fn canonical(path: &str) -> Result<Cow<'_, str>, String> {
    let is_plain = |segment: &[u8]| !matches!(segment, b"" | b"." | b".." | b"**") && !segment.contains(&b'\\');
    if path.as_bytes().split(|byte| *byte == b'/').all(is_plain) {
        return Ok(path.into());
    }
    let mut segments: Vec<&str> = Vec::new();
    for segment in path.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            "**" if segments.last() == Some(&"**") => {}
            ".." => match segments.pop() {
                Some(above) if above != "**" => {}
                _ => return Err("it leads out of the repository".to_owned()),
            },
            _ => segments.push(segment),
        }
    }
    // A directory covers what is in it, so `src/**` is `src`. Only a name that looks like a file's needs the suffix.
    let ends_in_slash = path.ends_with(['/', '\\']) && segments.last() != Some(&"**");
    let names_directory = ends_in_slash || segments.pop_if(|last| *last == "**").is_some();
    if segments.last().is_none_or(|last| names_directory && glob::looks_like_a_file(last)) {
        segments.push("**");
    }
    Ok(segments.join("/").into())
}

impl FromStr for Resource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |why: &str| format!("{:?} is not a resource: {why}", shorten(text, 120));
        let too_long = || bad(&format!("it is over {MAX_BYTES} bytes long"));
        if text.len() > MAX_BYTES {
            return Err(too_long());
        }
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) && text.contains(char::is_control) {
            return Err(bad("it holds a control character"));
        }
        let Some((class, id)) = text.split_once(':').filter(|(_, id)| Self::has_class(text) && !id.is_empty()) else {
            return Err(bad("write class:id, such as port:8080, or file:<repository>/<path>"));
        };
        if !class.eq_ignore_ascii_case("file") {
            return Ok(Self { closed: [&fold(class), ":", id, "/"].concat().into(), spelling: None, glob: None });
        }
        let (repository, path) = id.split_once('/').ok_or_else(|| bad("write file:<repository>/<path>"))?;
        let repository: Repository = repository.parse().map_err(|why: String| bad(&why))?;
        let path = canonical(path).map_err(|why| bad(&why))?;
        let (repository, folded) = (repository.as_str(), fold(&path));
        // Tidying can lengthen a path, and it must parse again when the ledger is replayed.
        if FILE.len() + repository.len() + "/".len() + path.len() > MAX_BYTES {
            return Err(too_long());
        }
        Ok(Self {
            closed: [FILE, repository, "/", &folded, "/"].concat().into(),
            spelling: (folded != path).then(|| [FILE, repository, "/", &path].concat().into()),
            glob: Glob::parse(&folded).map_err(|why| bad(&why))?.map(Arc::new),
        })
    }
}

/// Reads a request's resources, and refuses a list whose globs would take too long to compare.
pub fn affordable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Resource>, D::Error> {
    let resources = Vec::<Resource>::deserialize(deserializer)?;
    match resources.iter().filter_map(|resource| Some(resource.glob.as_ref()?.size())).sum::<usize>() {
        ..=MAX_GLOB_CHARS => Ok(resources),
        _ => Err(serde::de::Error::custom(format!(
            "its globs expand to over {MAX_GLOB_CHARS} characters; name a directory instead"
        ))),
    }
}

impl TryFrom<String> for Resource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Serialize for Resource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.spelling())
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.short())
    }
}

impl fmt::Debug for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.key().fmt(f)
    }
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Resource {}

impl PartialOrd for Resource {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Resource {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

/// `a, b and 3 more`, for a message.
pub fn listed(resources: &[Resource]) -> String {
    let names: Vec<_> = resources.iter().take(3).map(Resource::short).collect();
    match resources.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
