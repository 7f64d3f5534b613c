//! The inputs and the result of [`Harness::launch`], and the parts of it that harnesses share.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_exec::{HomeFile, Sharing};
use crewbus_local::home::variable;
use serde_json::{Map, Value, json};

use crate::{
    Harness, Permissions,
    hook::{LAUNCHED_FLAG, PERMISSIONS_FLAG},
    permissions::Policy,
};

pub struct LaunchOptions<'a> {
    /// An empty folder of this run, writable in the sandbox, for settings files.
    pub files: &'a Path,
    /// The working tree. Its `.git` is a directory.
    pub tree: &'a Path,
    /// The `HOME` that the harness will have: the slot's in the sandbox, and otherwise the owner's. The files of
    /// [`Harness::access`] need not be in it yet.
    pub home: &'a Path,
    /// The absolute path of our program.
    pub crewbus: &'a Path,
    pub is_sandboxed: bool,
    pub permissions: Permissions,
    pub model: Option<&'a str>,
}

/// The arguments that follow the harness's program, and variables to add to its environment.
#[derive(Debug, Default)]
pub struct Invocation {
    pub args: Vec<OsString>,
    pub env: Vec<(String, OsString)>,
}

impl Invocation {
    pub(crate) fn flag(&mut self, flag: &str) {
        self.args.push(flag.into());
    }

    pub(crate) fn option(&mut self, name: &str, value: impl Into<OsString>) {
        self.args.extend([name.into(), value.into()]);
    }

    pub(crate) fn set(&mut self, variable: &str, value: impl Into<OsString>) {
        self.env.push((variable.to_owned(), value.into()));
    }
}

impl LaunchOptions<'_> {
    /// Writes a file of this run, and gives its path.
    pub(crate) fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.files.join(name);
        std::fs::create_dir_all(path.parent().expect("a file is in a directory"))
            .and_then(|()| std::fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    pub(crate) fn program(&self) -> Result<&str> {
        utf8(self.crewbus)
    }

    /// The hooks that lease files and deliver mail, by event.
    pub(crate) fn hooks(&self, harness: Harness) -> Result<Map<String, Value>> {
        let command = shlex::try_join([self.program()?, "hook", harness.id(), LAUNCHED_FLAG])?;
        Ok(harness.definition().hook_format().settings(&command))
    }

    /// The command of the hook that allows or refuses a tool call according to `permissions`.
    pub(crate) fn permission_command(&self, harness: Harness) -> Result<String> {
        let policy = Policy { tree: self.tree.to_owned(), permissions: self.permissions.clone() };
        let file = self.write("permissions.json", &serde_json::to_string(&policy)?)?;
        Ok(shlex::try_join([self.program()?, "hook", harness.id(), PERMISSIONS_FLAG, utf8(&file)?])?)
    }

    /// That hook as the only one of an event, for a harness that has an event for "may I?".
    pub(crate) fn permission_hooks(&self, harness: Harness) -> Result<Value> {
        let group = harness.definition().hook_format().permission_group(&self.permission_command(harness)?);
        Ok(json!([group]))
    }
}

pub(crate) fn utf8(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("a harness's settings cannot name {}, which is not UTF-8", path.display()))
}

/// The folder where the owner keeps a harness's settings.
pub(crate) struct SettingsFolder {
    pub source: PathBuf,
    /// Where the harness looks by default, relative to its home.
    pub place: &'static str,
}

impl SettingsFolder {
    /// `moved_by` is the variable that names the folder, if the owner has it elsewhere.
    pub fn find(place: &'static str, moved_by: &str) -> Option<Self> {
        match variable(moved_by) {
            Some(source) => Some(Self { source: std::path::absolute(source).ok()?, place }),
            None => Self::in_home(place),
        }
    }

    pub fn in_home(place: &'static str) -> Option<Self> {
        Some(Self { source: dirs::home_dir()?.join(place), place })
    }

    pub fn share(&self, name: impl AsRef<Path>, sharing: Sharing) -> HomeFile {
        HomeFile { source: self.source.join(&name), place: Path::new(self.place).join(&name), sharing }
    }

    /// The names in one of its subfolders, or with `""` in itself. A folder that cannot be read has none.
    pub fn names(&self, subfolder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.source.join(subfolder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// Each Markdown file at its top: the owner's instructions, and those that they import.
    pub fn instructions(&self) -> Vec<HomeFile> {
        let names = self.names("").into_iter().filter(|name| name.ends_with(".md"));
        names.map(|name| self.share(name, Sharing::ReadOnly)).collect()
    }
}

/// The folder of skills that several harnesses read.
pub(crate) fn common_skills() -> Option<HomeFile> {
    Some(SettingsFolder::in_home(".agents")?.share("skills", Sharing::ReadOnly))
}
