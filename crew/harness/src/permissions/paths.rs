//! Works out which files the words of a script refer to.

use std::path::{Component, Path, PathBuf};

use super::script::Word;

/// Any command may use these.
const DEVICES: &[&str] = &["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];
/// Each `cd` doubles the possible directories. Once there are this many, the next one makes the directory unknown.
const MAX_DIRECTORIES: usize = 64;

/// The absolute path without `..` or links. The file need not exist.
pub fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

/// The working directory at some point in a script.
pub enum WorkingDirectory {
    /// A `cd` can fail, or its effect can end with its subshell. So each one adds to the possibilities and removes
    /// none.
    OneOf(Vec<PathBuf>),
    Unknown,
}

impl WorkingDirectory {
    pub fn new(directory: &Path) -> Self {
        Self::OneOf(vec![resolve(directory)])
    }

    /// Follows a `cd` that has these arguments.
    pub fn change(&mut self, arguments: &[Word]) {
        let targets = match arguments {
            [target] if target.text != "-" => self.possible_paths(target),
            _ => None,
        };
        if let Self::OneOf(directories) = self
            && let Some(targets) = targets
            && directories.len() < MAX_DIRECTORIES
        {
            directories.extend(targets);
        } else {
            *self = Self::Unknown;
        }
    }

    /// Whether the script is certainly in `folder` or below it.
    pub fn is_within(&self, folder: &Path) -> bool {
        let here = Word { text: ".".to_owned(), is_literal: true };
        self.all_paths(&here, |directory| directory.starts_with(folder))
    }

    /// Whether every path that `word` may stand for is allowed. This is false if we cannot tell what it stands for.
    pub fn all_paths(&self, word: &Word, is_allowed: impl Fn(&Path) -> bool) -> bool {
        if DEVICES.contains(&word.text.as_str()) {
            return true;
        }
        self.possible_paths(word).is_some_and(|paths| paths.iter().all(|path| is_allowed(path)))
    }

    /// The paths that a word may stand for, if they are known. For `--option=value`, they are those of the value.
    fn possible_paths(&self, word: &Word) -> Option<Vec<PathBuf>> {
        let Self::OneOf(directories) = self else { return None };
        if !word.is_literal {
            return None;
        }
        let path = match word.text.split_once('=') {
            Some((option, value)) if option.starts_with('-') => value,
            _ => &word.text,
        };
        Some(directories.iter().map(|directory| resolve(&directory.join(path))).collect())
    }
}
