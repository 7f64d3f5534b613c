//! Finds the files in the paths that a command is given, and reads them all with one reader.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use crewbus_local::{
    input::{error_at_line, read_text},
    to_refusal,
};
use crewbus_protocol::{Code, Refusal, limits, secret};
use crewbus_repo::{Project, block_on};
use serde::Serialize;
use walkdir::{DirEntry, WalkDir};

const MAX_FILES: usize = 10_000;
const IGNORED_FOLDERS: [&str; 3] = [".git", "node_modules", "target"];
/// The limit on the file of a definition, a prompt, a tool or a skill. A file in UTF-16 is twice the size of its text.
const MAX_FILE_BYTES: usize = 2 * limits::MAX_DEFINITION_BYTES;

/// The root of the repository that the command runs in, if there is one.
static REPOSITORY_ROOT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let Ok(Some(project)) = block_on(async || Project::current().await) else { return None };
    project.git.directory.canonicalize().ok()
});

/// A file to read.
pub struct InputFile {
    pub path: PathBuf,
    /// Whether the user named the file itself. One that was only found in a folder may well be of another kind, and is
    /// then skipped without an error.
    pub is_named: bool,
}

/// What a reader made of one file.
pub enum ReadOutcome<T> {
    Read(T),
    /// The file is of another kind. This holds the reason to show.
    Skipped(&'static str),
}

/// What a reader made of all the files.
pub struct Found<T> {
    pub items: Vec<T>,
    pub skipped: Vec<SkippedFile>,
    /// Each begins with the name of its file.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct SkippedFile {
    pub path: String,
    pub reason: &'static str,
}

impl InputFile {
    /// The path as messages show it.
    pub(super) fn name(&self) -> String {
        self.path.display().to_string()
    }

    pub(super) fn is_markdown(&self) -> bool {
        has_extension(&self.path, &["md"])
    }

    /// Whether the file contains any of these words, ignoring case.
    ///
    /// A folder may hold unrelated files of any size or encoding. So a file that cannot be read contains none of them.
    pub(super) fn mentions(&self, words: &[&str]) -> bool {
        let text = read_text(&self.path, limits::MIB).unwrap_or_default().to_lowercase();
        words.iter().any(|word| text.contains(&word.to_lowercase()))
    }
}

/// Lists each path that is not a folder, and from each folder, at any depth, the files with one of these extensions.
pub fn list_files(paths: &[PathBuf], extensions: &[&str]) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(InputFile { path: path.clone(), is_named: true });
            continue;
        }
        for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(|entry| !is_ignored(entry)) {
            let found = entry.with_context(|| format!("cannot read {}", path.display()))?.into_path();
            if has_extension(&found, extensions) && found.is_file() {
                files.push(InputFile { path: found, is_named: false });
            }
            if files.len() > MAX_FILES {
                let message = format!("{} has over {MAX_FILES} files; name a smaller folder", path.display());
                return Err(Code::TooLarge.because(message).into());
            }
        }
    }
    Ok(files)
}

/// The folder that the user named is never ignored.
fn is_ignored(entry: &DirEntry) -> bool {
    entry.depth() > 0 && IGNORED_FOLDERS.iter().any(|name| entry.file_name() == *name)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let Some(extension) = path.extension() else { return false };
    extensions.iter().any(|wanted| extension.eq_ignore_ascii_case(wanted))
}

/// Calls `read` with each file, and with a list for that file's warnings.
///
/// It goes on after an error, so that one run reports every file that has one.
pub(super) fn read_all<T>(
    files: &[InputFile],
    read: impl Fn(&InputFile, &mut Vec<String>) -> Result<ReadOutcome<T>>,
) -> Result<Found<T>> {
    let mut found = Found { items: Vec::new(), skipped: Vec::new(), warnings: Vec::new() };
    let mut errors = Vec::new();
    for file in files {
        let mut warnings = Vec::new();
        match read(file, &mut warnings) {
            Ok(ReadOutcome::Read(item)) => found.items.push(item),
            Ok(ReadOutcome::Skipped(reason)) => found.skipped.push(SkippedFile { path: file.name(), reason }),
            Err(error) => errors.push(to_refusal(&error)),
        }
        for warning in warnings {
            found.warnings.push(format!("{}: {warning}", file.name()));
        }
    }

    if found.items.len() > limits::MAX_DEFINITIONS_PER_REQUEST {
        let message = format!("at most {} can be applied at once; name fewer", limits::MAX_DEFINITIONS_PER_REQUEST);
        return Err(Code::TooLarge.because(message).into());
    }
    // The combined refusal has every message, and the code and details of the first.
    match errors.into_iter().reduce(|first, next| Refusal { message: format!("{first}\n{next}"), ..first }) {
        Some(refusal) => Err(refusal.into()),
        None => Ok(found),
    }
}

/// Reads the file of a definition, a prompt, a tool or a skill.
pub(super) fn read_small_file(path: &Path) -> Result<String> {
    read_text(path, MAX_FILE_BYTES)
}

/// Refuses a text that seems to hold a secret. The refusal gives the line, and does not quote it.
pub(super) fn refuse_secrets(text: &str, file: &str) -> Result<(), Refusal> {
    let Some(line) = secret::find_line(text) else { return Ok(()) };
    Err(error_at_line(file, line, "this looks like a secret; take it out, revoke it, and refer to it by name"))
}

/// A path in the form that the bus stores.
///
/// Inside the repository it is relative to the root, so that it means the same in every clone. Otherwise it is absolute.
pub fn to_stored_path(path: &Path) -> String {
    let absolute = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let relative = REPOSITORY_ROOT.as_ref().and_then(|root| absolute.strip_prefix(root).ok());
    relative.unwrap_or(&absolute).display().to_string()
}

/// The reverse of [`to_stored_path`].
pub fn from_stored_path(path: &str) -> PathBuf {
    match REPOSITORY_ROOT.as_ref() {
        Some(root) => root.join(path),
        None => path.into(),
    }
}
