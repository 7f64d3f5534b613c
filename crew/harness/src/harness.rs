//! What each harness must define, and the methods of the [`Harness`] handle.

use std::str::FromStr;

use anyhow::{Result, anyhow};
use crewbus_exec::{Access, shell::file_name};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Harness, Invocation, LaunchOptions, Profile, Transcript,
    hook::{self, HookFormat},
    profile::ProjectFiles,
    transcript::Parser,
};

/// Commands that download a package from npm and run it.
const PACKAGE_RUNNERS: [&str; 3] = ["npx", "bunx", "pnpx"];

pub(crate) struct Facts {
    /// As the command line and the settings spell it.
    pub id: &'static str,
    pub aliases: &'static [&'static str],
    pub program: &'static str,
    pub title: &'static str,
    /// On npm.
    pub package: &'static str,
    /// Tells its shell which session it is in.
    pub session_variable: &'static str,
    pub has_one_session_at_a_time: bool,
    /// The files and folders at the top of a project that hold its settings.
    pub settings_paths: &'static [&'static str],
}

pub(crate) trait Definition {
    fn facts(&self) -> &'static Facts;
    fn hook_format(&self) -> &'static HookFormat;
    /// What `init` adds to a project.
    fn project_files(&self, profile: &Profile, with_permissions: bool) -> ProjectFiles;
    fn access(&self) -> Access;
    fn launch(&self, options: &LaunchOptions) -> Result<Invocation>;
    fn parser(&self) -> Box<dyn Parser>;
}

impl Harness {
    /// By its id or an alias, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let is_name = |known: &&str| known.eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(|harness| is_name(&harness.id()) || harness.facts().aliases.iter().any(is_name))
    }

    /// The harness that a simple command runs, directly or through `npx` and its like.
    pub fn of_command(words: &[String]) -> Option<Self> {
        let (program, arguments) = words.split_first()?;
        if !PACKAGE_RUNNERS.contains(&file_name(program)) {
            return Self::ALL.into_iter().find(|harness| harness.program() == file_name(program));
        }
        let package = arguments.iter().find(|word| !word.starts_with('-'))?;
        let unversioned = match package.rsplit_once('@') {
            Some((name, _version)) if !name.is_empty() => name,
            _ => package,
        };
        Self::ALL.into_iter().find(|harness| [harness.package(), harness.program()].contains(&unversioned))
    }

    pub(crate) fn facts(self) -> &'static Facts {
        self.definition().facts()
    }

    /// As the command line spells it.
    pub fn id(self) -> &'static str {
        self.facts().id
    }

    /// It also begins the names of its sessions.
    pub fn program(self) -> &'static str {
        self.facts().program
    }

    pub fn title(self) -> &'static str {
        self.facts().title
    }

    pub fn package(self) -> &'static str {
        self.facts().package
    }

    /// Where harnesses tell their shells which session they are in.
    pub fn session_variables() -> [&'static str; Harness::ALL.len()] {
        Self::ALL.map(|harness| harness.facts().session_variable)
    }

    /// Whether one of its processes serves a single conversation.
    pub fn has_one_session_at_a_time(self) -> bool {
        self.facts().has_one_session_at_a_time
    }

    /// What any run of it needs in the sandbox: its key and other variables, its login, and the owner's settings.
    /// Session history and other projects' data are left out.
    pub fn access(self) -> Access {
        self.definition().access()
    }

    /// Writes the settings of a run without a person, and says how to start it. The prompt goes on standard input.
    ///
    /// The project needs no `init`, and nothing is left in its working tree.
    pub fn launch(self, options: &LaunchOptions) -> Result<Invocation> {
        let mut invocation = self.definition().launch(options)?;
        invocation.set(hook::LAUNCHED_VARIABLE, self.id());
        Ok(invocation)
    }

    /// A reader for the output of one run.
    pub fn transcript(self) -> Transcript {
        Transcript::new(self.definition().parser())
    }
}

impl FromStr for Harness {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::named(name).ok_or_else(|| anyhow!("{name} is no harness; use {}", Self::ALL.map(Self::id).join(", ")))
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
        assert_eq!(Harness::named("Claude"), Some(Harness::ClaudeCode));
        assert_eq!(Harness::named("anthropic"), None);
        let harness: Harness = serde_json::from_str(r#""gemini-cli""#).unwrap();
        assert_eq!(serde_json::to_string(&harness).unwrap(), r#""gemini""#);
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
            assert_eq!(Harness::of_command(&shlex::split(command).unwrap()), expected, "{command}");
        }
    }
}
