//! The trait that each harness implements.

use anyhow::Result;
use crewbus_exec::Access;
use crewbus_protocol::Timestamp;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::{
    hook_format::HookFormat,
    launch::{Invocation, LaunchOptions},
    settings_folder::SettingsFolder,
    transcript::OutputParser,
    usage_record::SessionParser,
};

/// Everything that differs from one harness to another.
pub trait HarnessDefinition {
    fn info(&self) -> &'static HarnessInfo;

    fn hook_format(&self) -> &'static HookFormat;

    /// The settings that `crewbus init` adds to a project, for the sessions that a person starts.
    fn project_files(&self, options: &ProjectOptions) -> ProjectFiles;

    /// What any run needs in the sandbox: its key and other variables, its login, and the owner's settings. Leave out
    /// session history and other projects' data.
    fn sandbox_access(&self) -> Access;

    /// Writes the settings for a run without a person, and returns the arguments that start it. The run must read its
    /// prompt from standard input, and use our hooks and our MCP server. Write nothing to the working tree.
    fn prepare_launch(&self, options: &LaunchOptions) -> Result<Invocation>;

    /// A parser for the output of one such run.
    fn output_parser(&self) -> Box<dyn OutputParser>;

    /// The owner's `home_folder`, which a variable may have moved. It is `None` if the user has no home.
    fn owner_folder(&self) -> Option<SettingsFolder>;

    /// A parser for one of its session files, which is read for a run that began at `started_at`.
    fn session_parser(&self, started_at: Timestamp) -> Box<dyn SessionParser>;

    /// Whether a run with these settings and our environment uses a subscription's login, and not an API key.
    fn uses_subscription(&self, owner_folder: &SettingsFolder) -> bool;

    /// The flags that apply the limits in the front matter of an imported subagent, if the harness has such.
    fn subagent_flags(&self, _front_matter: &Map<String, Value>) -> Vec<String> {
        Vec::new()
    }
}

/// A harness's names, and other fixed facts about it.
pub struct HarnessInfo {
    /// Its name on our command line and in our settings.
    pub id: &'static str,
    /// Other names that we accept for it.
    pub aliases: &'static [&'static str],
    /// The command that runs it.
    pub program: &'static str,
    /// Its name in messages.
    pub display_name: &'static str,
    /// The package that messages tell the user to install. A process whose path contains it is taken for this harness,
    /// so it must not be empty.
    pub npm_package: &'static str,
    /// The variable that holds the session's id in the shell commands that it runs.
    pub session_variable: &'static str,
    /// Whether each of its processes serves a single conversation.
    pub has_one_session_at_a_time: bool,
    /// The folder that holds its login and the owner's settings, relative to the home.
    pub home_folder: &'static str,
    /// The folder in `home_folder` that holds its sessions.
    pub sessions_folder: &'static str,
    /// The files and folders at the top of a project that hold its settings.
    pub project_settings_paths: &'static [&'static str],
    /// Whether its JSON settings may have comments.
    pub allows_json_comments: bool,
    /// What the user still has to do after `crewbus init`, as a full sentence.
    pub step_after_init: Option<&'static str>,
}

/// The inputs of [`HarnessDefinition::project_files`].
pub struct ProjectOptions<'a> {
    /// How to run crewbus.
    pub crewbus_program: &'a str,
    /// The settings for our hooks, by event.
    pub hooks: Map<String, Value>,
    /// Whether to let the harness edit files, call our tools and run `allowed_commands` without asking.
    pub grants_permissions: bool,
    /// The beginnings of shell commands.
    pub allowed_commands: &'a [String],
}

/// The settings that each file should have, by its path from the top of the project.
pub type ProjectFiles = IndexMap<&'static str, Value>;
