//! The input and the result of [`Harness::prepare_launch`](crate::Harness::prepare_launch), with the steps that the
//! harnesses have in common.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::{
    hook_format::HookFormat,
    permissions::{Permissions, Policy},
};

/// The variable that holds the harness's id in a run that we launched. Such a run has hooks of its own.
pub const LAUNCHED_VARIABLE: &str = "CREWBUS_HARNESS";
/// The flag that tells those hooks from the ones that `crewbus init` wrote.
pub const LAUNCHED_FLAG: &str = "--launched";
/// The flag of the permission hook. The path of a [`Policy`] follows it.
pub const PERMISSIONS_FLAG: &str = "--permissions";

/// Describes one run of a harness without a person.
pub struct LaunchOptions<'a> {
    /// An empty folder for this run's settings files. It is writable in the sandbox.
    pub run_directory: &'a Path,
    /// The working tree. Its `.git` is a directory.
    pub tree: &'a Path,
    /// The `HOME` that the harness will have: the slot's in the sandbox, and otherwise the owner's. The files of
    /// [`Harness::sandbox_access`](crate::Harness::sandbox_access) need not be in it yet.
    pub home: &'a Path,
    /// The absolute path of the crewbus program.
    pub crewbus_program: &'a Path,
    pub is_sandboxed: bool,
    pub permissions: Permissions,
    pub model: Option<&'a str>,
    /// The earlier session to continue.
    pub resume: Option<Uuid>,
}

impl LaunchOptions<'_> {
    /// Writes a file in the run's folder, and returns its path.
    pub(crate) fn write_file(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.run_directory.join(name);
        let context = || format!("cannot write {}", path.display());
        fs::create_dir_all(path.parent().expect("a file is in a directory")).with_context(context)?;
        fs::write(&path, text).with_context(context)?;
        Ok(path)
    }

    pub(crate) fn crewbus_program_text(&self) -> Result<&str> {
        path_text(self.crewbus_program)
    }

    /// The settings for the hooks that lease files and deliver mail, by event.
    pub(crate) fn hooks(&self, harness_id: &str, format: &HookFormat) -> Result<Map<String, Value>> {
        let command = shlex::try_join([self.crewbus_program_text()?, "hook", harness_id, LAUNCHED_FLAG])?;
        Ok(format.settings(&command))
    }

    /// Writes `permissions` to a file, and returns the command of the hook that allows or refuses tool calls by them.
    pub(crate) fn permission_command(&self, harness_id: &str) -> Result<String> {
        let policy = Policy { tree: self.tree.to_owned(), permissions: self.permissions.clone() };
        let policy_file = self.write_file("permissions.json", &serde_json::to_string(&policy)?)?;
        let words = [self.crewbus_program_text()?, "hook", harness_id, PERMISSIONS_FLAG, path_text(&policy_file)?];
        Ok(shlex::try_join(words)?)
    }

    /// The settings for a harness's permission-request event, with that hook as its only one.
    pub(crate) fn permission_hooks(&self, harness_id: &str, format: &HookFormat) -> Result<Value> {
        let command = self.permission_command(harness_id)?;
        Ok(json!([format.permission_group(&command)]))
    }
}

/// How to start a harness.
#[derive(Debug, Default)]
pub struct Invocation {
    /// The arguments that follow the harness's program.
    pub args: Vec<OsString>,
    /// The arguments that come last, after the user's own.
    pub last_args: Vec<OsString>,
    /// The folder in which it writes its sessions. The path of each file of a session has the start of its id in it.
    pub session_folder: PathBuf,
    /// The names and values of variables to add to its environment.
    pub env: Vec<(String, OsString)>,
}

impl Invocation {
    pub(crate) fn arg(&mut self, argument: &str) {
        self.args.push(argument.into());
    }

    pub(crate) fn option(&mut self, name: &str, value: impl Into<OsString>) {
        self.args.extend([name.into(), value.into()]);
    }

    pub(crate) fn set_env(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.to_owned(), value.into()));
    }
}

/// A path as text for a settings file.
pub fn path_text(path: &Path) -> Result<&str> {
    path.to_str().with_context(|| format!("a harness's settings cannot name {}, which is not UTF-8", path.display()))
}
