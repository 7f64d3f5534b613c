//! Resources are the things that can be leased: `class:id`, or `file:<repository>/<path or glob>`.
//!
//! Every spelling of one path has the same key, as on a file system that ignores case. The original case is also kept
//! for display, since an agent that is shown `readme.md` will not find `README.md`.

mod glob;
mod index;
mod path;
#[cfg(test)]
mod tests;

use std::{cmp::Ordering, fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::glob::Glob;
pub use self::index::ResourceIndex;
use super::{names::is_valid_name, text::shorten};

const MAX_RESOURCE_BYTES: usize = 1024;
/// The total size of the globs in one request. Comparing two globs costs the product of their lengths.
const MAX_GLOB_CHARS: usize = 2048;
const FILE_PREFIX: &str = "file:";

checked_string! {
    /// Identifies a repository: its root commit, or the name that its configuration gives it.
    Repository,
    |text| {
        if !is_valid_name(text, 80, |c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            return Err(format!("{:?} is not a repository name; use 1-80 of a-z, 0-9, -, _ and .", shorten(text, 90)));
        }
        Ok(text.to_ascii_lowercase().into())
    }
}

/// Something that can be leased: `class:id`, or `file:<repository>/<path or glob>`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Resource {
    /// The key followed by a slash, so that `src/db/` is a prefix of `src/db/a.rs/` but not of `src/dbx/`.
    key_with_slash: Arc<str>,
    /// The resource in its original case, if that differs from the key.
    spelling: Option<Arc<str>>,
    /// The parsed path, if it has wildcards.
    glob: Option<Arc<Glob>>,
}

/// The two parts of a file resource's key.
struct FileKey<'a> {
    repository: &'a str,
    path: &'a str,
}

impl Resource {
    /// A path or glob, from the root of `repository`.
    pub fn file(repository: &Repository, path: &str) -> Result<Self, String> {
        format!("{FILE_PREFIX}{repository}/{path}").parse()
    }

    /// The resource that stands for one real file.
    ///
    /// A character of its name that would be read as a wildcard, or that a resource cannot hold, becomes `?`.
    pub fn real_file(repository: &Repository, path: &str) -> Option<Self> {
        let path = path.replace(|c: char| c == '*' || c == '{' || c.is_control(), "?");
        Self::file(repository, &path).ok()
    }

    /// Whether `text` is written as `class:id`, and so is not a bare path.
    pub fn has_class(text: &str) -> bool {
        text.split_once(':').is_some_and(|(class, _)| {
            class.starts_with(|c: char| c.is_ascii_alphabetic())
                && class.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
        })
    }

    /// The normalised text by which resources are compared.
    pub fn key(&self) -> &str {
        &self.key_with_slash[..self.key_with_slash.len() - 1]
    }

    /// The part before the colon.
    pub fn class(&self) -> &str {
        self.key().split(':').next().unwrap_or_default()
    }

    pub fn is_file(&self) -> bool {
        self.key().starts_with(FILE_PREFIX)
    }

    /// How a person would write it. For a file, that is its path without the repository.
    pub fn short(&self) -> &str {
        match self.spelling().strip_prefix(FILE_PREFIX).and_then(|file| file.split_once('/')) {
            Some((_repository, path)) => path,
            None => self.key(),
        }
    }

    /// Whether the two name the same thing, as `conf.d` and `conf.d/**` do.
    pub fn is_same(&self, other: &Self) -> bool {
        self.key().trim_end_matches("/**") == other.key().trim_end_matches("/**")
    }

    /// Whether some path, existing or not, belongs to both. Other resources than files overlap only if they are equal.
    pub fn overlaps(&self, other: &Self) -> bool {
        let Some((own_file, other_file)) = self.file_key().zip(other.file_key()) else {
            return self.key() == other.key();
        };
        if own_file.repository != other_file.repository {
            return false;
        }
        if self.glob.is_none() && other.glob.is_none() {
            return path::contains(own_file.path, other_file.path) || path::contains(other_file.path, own_file.path);
        }
        self.as_glob().overlaps(&other.as_glob())
    }

    /// Whether a lease on this is a lease on all of `other`. It may answer no for a glob that is inside another glob.
    pub fn covers(&self, other: &Self) -> bool {
        if self.is_same(other) {
            return true;
        }
        let Some((own_file, other_file)) = self.file_key().zip(other.file_key()) else { return false };
        if own_file.repository != other_file.repository {
            return false;
        }
        match (&self.glob, &other.glob) {
            (None, _) => path::contains(own_file.path, other_file.path),
            (Some(glob), None) => glob.covers_path(other_file.path),
            (Some(glob), Some(_)) => glob.covers_glob(other_file.path),
        }
    }

    fn spelling(&self) -> &str {
        self.spelling.as_deref().unwrap_or(self.key())
    }

    /// `None` unless this is a file.
    fn file_key(&self) -> Option<FileKey<'_>> {
        let (repository, path) = self.key().strip_prefix(FILE_PREFIX)?.split_once('/')?;
        Some(FileKey { repository, path })
    }

    /// The normalised path, which is empty unless this is a file.
    fn path(&self) -> &str {
        self.file_key().map_or("", |file| file.path)
    }

    fn as_glob(&self) -> Arc<Glob> {
        self.glob.clone().unwrap_or_else(|| Arc::new(Glob::literal(self.path())))
    }

    /// The text that every path of this resource begins with, when a slash is added to the end of each.
    fn prefix(&self) -> &str {
        let first_wildcard = if self.glob.is_some() { self.key_with_slash.find(glob::WILDCARDS) } else { None };
        &self.key_with_slash[..first_wildcard.unwrap_or(self.key_with_slash.len())]
    }

    /// The text that the names of this resource's files end in, reversed.
    ///
    /// It is empty if the resource may be a directory, since a directory overlaps files with any ending. It is also
    /// empty inside a directory with a dot in its name, since a pattern for files could match that directory.
    fn reversed_suffix(&self) -> String {
        if let Some(glob) = &self.glob {
            return glob.reversed_suffix();
        }
        let path = self.path();
        let (directories, name) = path.rsplit_once('/').unwrap_or(("", path));
        if path::looks_like_a_file(name) && !directories.contains('.') {
            name.chars().rev().collect()
        } else {
            String::new()
        }
    }

    /// Parses a resource. The error gives only the cause.
    fn parse(text: &str) -> Result<Self, String> {
        check_length(text.len())?;
        // Nearly all text is printable ASCII, which is quicker to recognise than the absence of control characters.
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) && text.contains(char::is_control) {
            return Err("it holds a control character".to_owned());
        }
        let Some((class, id)) = text.split_once(':').filter(|(_, id)| Self::has_class(text) && !id.is_empty()) else {
            return Err("write class:id, such as port:8080, or file:<repository>/<path>".to_owned());
        };

        if class.eq_ignore_ascii_case("file") {
            return Self::parse_file(id);
        }
        let key_with_slash = [&path::fold_case(class), ":", id, "/"].concat().into();
        Ok(Self { key_with_slash, spelling: None, glob: None })
    }

    /// Parses `<repository>/<path or glob>`.
    fn parse_file(id: &str) -> Result<Self, String> {
        let (repository, path) = id.split_once('/').ok_or("write file:<repository>/<path>")?;
        let repository: Repository = repository.parse()?;
        let repository = repository.as_str();
        let path = path::normalize(path)?;
        // Normalising can lengthen a path, and the result must parse again when the ledger is replayed.
        check_length(FILE_PREFIX.len() + repository.len() + "/".len() + path.len())?;

        let folded = path::fold_case(&path);
        Ok(Self {
            key_with_slash: [FILE_PREFIX, repository, "/", &folded, "/"].concat().into(),
            spelling: (folded != path).then(|| [FILE_PREFIX, repository, "/", &path].concat().into()),
            glob: Glob::parse(&folded)?.map(Arc::new),
        })
    }
}

fn check_length(bytes: usize) -> Result<(), String> {
    if bytes > MAX_RESOURCE_BYTES {
        return Err(format!("it is over {MAX_RESOURCE_BYTES} bytes long"));
    }
    Ok(())
}

/// Deserializes a request's list of resources, and refuses one whose globs would take too long to compare.
pub(crate) fn deserialize_bounded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Resource>, D::Error> {
    let resources = Vec::<Resource>::deserialize(deserializer)?;
    let glob_chars: usize = resources.iter().filter_map(|resource| resource.glob.as_deref()).map(Glob::size).sum();
    if glob_chars > MAX_GLOB_CHARS {
        let message = format!("its globs expand to over {MAX_GLOB_CHARS} characters; name a directory instead");
        return Err(serde::de::Error::custom(message));
    }
    Ok(resources)
}

/// Names the first three resources for a message, as in `a, b, c and 2 more`.
pub fn summarize_resources(resources: &[Resource]) -> String {
    let names: Vec<_> = resources.iter().take(3).map(Resource::short).collect();
    match resources.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

impl FromStr for Resource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).map_err(|cause| format!("{:?} is not a resource: {cause}", shorten(text, 120)))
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
