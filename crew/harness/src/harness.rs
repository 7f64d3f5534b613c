//! The methods of [`Harness`]. Those that differ between harnesses call its `HarnessDefinition`.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Result, anyhow};
use crewbus_exec::{Access, shell::file_name};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{
    definition::HarnessInfo,
    harnesses::Harness,
    launch::{Invocation, LAUNCHED_VARIABLE, LaunchOptions},
    transcript::Transcript,
};

/// Commands that download a package from npm and run it.
const PACKAGE_RUNNERS: [&str; 3] = ["npx", "bunx", "pnpx"];

impl Harness {
    /// The harness that has this id or alias, ignoring case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|harness| harness.has_name(name))
    }

    fn has_name(self, name: &str) -> bool {
        self.id().eq_ignore_ascii_case(name) || self.info().aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name))
    }

    /// The harness that a simple command runs, either directly or through a package runner such as `npx`.
    pub fn from_command(words: &[String]) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        let program = file_name(program);
        if !PACKAGE_RUNNERS.contains(&program) {
            return Self::ALL.into_iter().find(|harness| harness.program() == program);
        }

        let package = arguments.iter().find(|word| !word.starts_with('-'))?;
        let package_name = match package.rsplit_once('@') {
            Some((name, _version)) if !name.is_empty() => name,
            _ => package,
        };
        Self::ALL.into_iter().find(|harness| harness.npm_package() == package_name || harness.program() == package_name)
    }

    fn info(self) -> &'static HarnessInfo {
        self.definition().info()
    }

    /// Its name on our command line and in our settings.
    pub fn id(self) -> &'static str {
        self.info().id
    }

    /// Every id, separated by commas, for messages and `--help`.
    pub fn list_ids() -> String {
        Self::ALL.map(Self::id).join(", ")
    }

    /// The command that runs it. The agent names of its sessions also start with this.
    pub fn program(self) -> &'static str {
        self.info().program
    }

    /// Its name in messages.
    pub fn display_name(self) -> &'static str {
        self.info().display_name
    }

    pub fn npm_package(self) -> &'static str {
        self.info().npm_package
    }

    /// For each harness, the variable that holds the session's id in the shell commands that it runs.
    pub fn session_variables() -> [&'static str; Harness::ALL.len()] {
        Self::ALL.map(|harness| harness.info().session_variable)
    }

    /// Whether each of its processes serves a single conversation.
    pub fn has_one_session_at_a_time(self) -> bool {
        self.info().has_one_session_at_a_time
    }

    /// What the user still has to do after `crewbus init`, as a full sentence.
    pub fn step_after_init(self) -> Option<&'static str> {
        self.info().step_after_init
    }

    /// Whether the hook that runs before a tool call can give text to the model.
    pub fn takes_context_before_tool(self) -> bool {
        self.definition().hook_format().takes_context_before_tool
    }

    /// What a hook must print when it has nothing to say, if it cannot stay silent.
    pub fn empty_hook_output(self) -> Option<&'static str> {
        self.definition().hook_format().empty_output
    }

    /// Whether a JSON file of a project may have comments. That depends on which harness reads it.
    pub fn allows_comments_in(file: &Path) -> bool {
        Self::ALL.into_iter().any(|harness| harness.info().allows_json_comments && harness.is_settings_file(file))
    }

    fn is_settings_file(self, file: &Path) -> bool {
        self.info().project_settings_paths.iter().any(|name| file.iter().any(|component| component == *name))
    }

    /// What any run of it needs in the sandbox: its key and other variables, its login, and the owner's settings.
    /// Session history and other projects' data are left out.
    pub fn sandbox_access(self) -> Access {
        self.definition().sandbox_access()
    }

    /// Writes the settings for a run without a person, and returns how to start it. The prompt goes on standard input.
    ///
    /// The project needs no `crewbus init`, and nothing is left in its working tree.
    pub fn prepare_launch(self, options: &LaunchOptions) -> Result<Invocation> {
        let mut invocation = self.definition().prepare_launch(options)?;
        invocation.set_env(LAUNCHED_VARIABLE, self.id());
        Ok(invocation)
    }

    /// The flags that apply the limits in the front matter of an imported subagent.
    pub fn subagent_flags(self, front_matter: &Map<String, Value>) -> Vec<OsString> {
        self.definition().subagent_flags(front_matter).into_iter().map(OsString::from).collect()
    }

    /// Where it keeps its sessions by default, relative to the home.
    pub fn sessions_in_home(self) -> PathBuf {
        Path::new(self.info().home_folder).join(self.info().sessions_folder)
    }

    /// Where it keeps its sessions when it runs with our environment. It is `None` if the user has no home.
    pub fn owner_sessions(self) -> Option<PathBuf> {
        Some(self.definition().owner_folder()?.source.join(self.info().sessions_folder))
    }

    /// Whether it uses a subscription's login, and not an API key, when it runs with the owner's settings and our
    /// environment.
    pub fn uses_subscription(self) -> bool {
        let definition = self.definition();
        definition.owner_folder().is_some_and(|folder| definition.uses_subscription(&folder))
    }

    /// An empty transcript that can read the output of one run.
    pub fn new_transcript(self) -> Transcript {
        Transcript::new(self.definition().output_parser())
    }
}

impl FromStr for Harness {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::from_name(name).ok_or_else(|| anyhow!("{name} is not a harness; use {}", Self::list_ids()))
    }
}

impl Serialize for Harness {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.id())
    }
}

impl<'de> Deserialize<'de> for Harness {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_harness_is_known_by_its_id_or_an_alias_in_any_case() {
        assert_eq!(Harness::from_name("Claude"), Some(Harness::ClaudeCode));
        assert_eq!(Harness::from_name("anthropic"), None);
        let harness: Harness = serde_json::from_str(r#""gemini-cli""#).unwrap();
        assert_eq!(serde_json::to_string(&harness).unwrap(), r#""gemini""#);
    }

    #[test]
    fn the_sandbox_treats_each_harness_s_folder_as_a_credential() {
        for harness in Harness::ALL {
            let folder = harness.info().home_folder;
            assert!(crewbus_exec::CREDENTIALS_IN_HOME.contains(&folder), "add {folder} to CREDENTIALS_IN_HOME");
        }
    }

    #[test]
    fn only_a_command_that_runs_a_harness_is_taken_for_one() {
        for (command, expected) in [
            ("claude -p", Some(Harness::ClaudeCode)),
            ("/x/bin/codex exec", Some(Harness::Codex)),
            ("npx @google/gemini-cli", Some(Harness::Gemini)),
            ("npx -y @openai/codex@latest exec", Some(Harness::Codex)),
            ("npx eslint claude", None),
            ("echo claude", None),
            ("claude-lint", None),
            ("", None),
        ] {
            assert_eq!(Harness::from_command(&shlex::split(command).unwrap()), expected, "{command}");
        }
    }
}
