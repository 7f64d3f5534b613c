//! Lists and reads the files of one folder of a project.

use std::{cell::RefCell, collections::BTreeSet, path::Path};

use anyhow::Result;
use crewbus_local::input::{parse_toml, read_text};
use crewbus_protocol::limits::MIB;
use serde_json::Value;

/// Lockfiles are read too, and can be large.
const MAX_FILE_BYTES: usize = 64 * MIB;

/// The top of a worktree, or a folder directly under it.
pub struct Folder<'a> {
    worktree: &'a Path,
    /// This is empty for the top.
    pub name: &'a str,
    /// The paths of the files at any depth, from this folder.
    pub files: BTreeSet<&'a str>,
    /// Each file that cannot be read adds a warning here.
    warnings: &'a RefCell<Vec<String>>,
}

impl<'a> Folder<'a> {
    pub fn top(worktree: &'a Path, files: &'a [String], warnings: &'a RefCell<Vec<String>>) -> Self {
        Self { worktree, name: "", files: files.iter().map(String::as_str).collect(), warnings }
    }

    /// The folders directly under the top whose names are wanted.
    pub fn subfolders(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Self> {
        let mut folders: Vec<Self> = Vec::new();
        for (name, file) in self.files.iter().filter_map(|path| path.split_once('/')) {
            if !is_wanted(name) {
                continue;
            }
            // The paths are sorted, so those of one folder come together.
            match folders.last_mut() {
                Some(last) if last.name == name => {
                    last.files.insert(file);
                }
                _ => folders.push(Self { name, files: BTreeSet::from([file]), ..*self }),
            }
        }
        folders
    }

    pub fn has(&self, file: &str) -> bool {
        self.files.contains(file)
    }

    /// A file's text, with every line ending made a line feed.
    pub fn read_text(&self, file: &str) -> String {
        self.read(file, |text| Ok(text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    pub fn read_json(&self, file: &str) -> Value {
        self.read(file, |text| Ok(serde_json::from_str(&text)?))
    }

    pub fn read_toml(&self, file: &str) -> Value {
        self.read(file, |text| Ok(parse_toml(&text, file)?))
    }

    /// A file that is missing counts as empty. So does one that cannot be read or parsed, since we are only guessing.
    fn read<T: Default>(&self, file: &str, parse: impl FnOnce(String) -> Result<T>) -> T {
        if !self.has(file) {
            return T::default();
        }
        let path = Path::new(self.name).join(file);
        match read_text(&self.worktree.join(&path), MAX_FILE_BYTES).and_then(parse) {
            Ok(content) => content,
            Err(error) => {
                let path = path.display();
                let warning = format!("cannot read {path}, so the proposed setup and check may be wrong: {error:#}");
                self.warnings.borrow_mut().push(warning);
                T::default()
            }
        }
    }
}
