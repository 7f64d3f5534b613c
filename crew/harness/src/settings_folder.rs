//! Finds the owner's settings for a harness, so that a sandboxed run can be given them.

use std::path::{Path, PathBuf};

use crewbus_exec::{HomeFile, Sharing};
use crewbus_local::environment::variable;

/// The folder where the owner keeps a harness's settings.
pub struct SettingsFolder {
    /// Where the owner has it.
    pub source: PathBuf,
    /// Where the harness looks for it by default, relative to the home.
    pub default_path: &'static str,
}

impl SettingsFolder {
    /// The folder that the variable `moved_by` names or, if that is not set, the one in the home.
    pub fn find(default_path: &'static str, moved_by: &str) -> Option<Self> {
        match variable(moved_by) {
            Some(source) => Some(Self { source: std::path::absolute(source).ok()?, default_path }),
            None => Self::in_home(default_path),
        }
    }

    /// `None` if the user has no home.
    pub fn in_home(default_path: &'static str) -> Option<Self> {
        Some(Self { source: dirs::home_dir()?.join(default_path), default_path })
    }

    /// Describes how to put one of the folder's entries into a slot's home.
    pub fn share(&self, name: impl AsRef<Path>, sharing: Sharing) -> HomeFile {
        HomeFile { source: self.source.join(&name), relative_path: Path::new(self.default_path).join(&name), sharing }
    }

    /// Shares each Markdown file at the top of the folder. These are the owner's instructions, and the files that those
    /// import.
    pub fn share_instructions(&self) -> Vec<HomeFile> {
        let markdown_files = self.entry_names().into_iter().filter(|name| name.ends_with(".md"));
        markdown_files.map(|name| self.share(name, Sharing::ReadOnly)).collect()
    }

    pub fn entry_names(&self) -> Vec<String> {
        sorted_entry_names(&self.source)
    }

    pub fn entry_names_in(&self, subfolder: &str) -> Vec<String> {
        sorted_entry_names(&self.source.join(subfolder))
    }
}

/// A folder that cannot be read has no entries.
fn sorted_entry_names(folder: &Path) -> Vec<String> {
    let Ok(entries) = std::fs::read_dir(folder) else { return Vec::new() };
    let mut names: Vec<_> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Shares `~/.agents/skills`, which several harnesses read.
pub fn share_common_skills() -> Option<HomeFile> {
    Some(SettingsFolder::in_home(".agents")?.share("skills", Sharing::ReadOnly))
}
