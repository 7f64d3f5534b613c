//! Finds the user's `pre-commit` hook, so that a judge can run a copy of it in a slot.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_protocol::task::Commit;
use serde_json::Value;

use crate::{Project, git::Git};

/// `crewbus init` puts its guard into a hook between these two lines.
pub const GUARD_FIRST_LINE: &str = "# crewbus guards this repository; `crewbus init --undo` removes these lines.";
pub const GUARD_LAST_LINE: &str = "# End of crewbus's lines.";

pub(crate) const HOOK_NAME: &str = "pre-commit";
/// husky has git run the hooks in a folder of this name, and those run the user's own in the folder above.
const HUSKY_FOLDER: &str = "_";
/// How the names of the hook managers' settings begin.
const SETTINGS_PREFIXES: [&str; 5] =
    [".pre-commit-config.", "lefthook.", ".lefthook.", ".lintstagedrc", "lint-staged.config."];
pub(crate) const PACKAGE_FILE: &str = "package.json";
const PACKAGE_KEYS: [&str; 3] = ["lint-staged", "nano-staged", "simple-git-hooks"];
/// The values of these keys name the files that a hook looks at.
const PATTERN_KEYS: [&str; 3] = ["files:", "exclude:", "glob:"];

pub struct PreCommitHook {
    /// The folder from which git runs the hook.
    pub(crate) folder: PathBuf,
    /// The folder with all that the hook needs. It is `folder`, or the one above.
    pub(crate) top_folder: PathBuf,
    /// Shell commands that run what the hook runs. They serve to find the project's scripts among that.
    commands: Vec<String>,
}

impl PreCommitHook {
    pub(crate) fn is_settings_file(path: &str) -> bool {
        SETTINGS_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
    }

    /// The hook's own commands, and those in the settings that its hook manager has at `commit`.
    pub(crate) async fn all_commands(&self, git: &Git, commit: &Commit) -> Result<Vec<String>> {
        let mut commands = self.commands.clone();
        for path in git.list(&["ls-tree", "--full-tree", "--name-only", commit.as_str()], &[]).await? {
            if Self::is_settings_file(&path) || path == PACKAGE_FILE {
                let bytes = git.file_at(commit, &path).await?.unwrap_or_default();
                let text = String::from_utf8_lossy(&bytes);
                let settings = if path == PACKAGE_FILE { settings_in_package(&text).to_string() } else { text.into() };
                commands.extend(possible_commands(&settings));
            }
        }
        Ok(commands)
    }
}

/// The hook managers' settings in a `package.json`.
pub(crate) fn settings_in_package(text: &str) -> Value {
    let package: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    PACKAGE_KEYS.iter().map(|key| package[key].clone()).collect()
}

/// Each value in a file of settings, which may be YAML, TOML, JSON or JavaScript. One that is no command runs nothing.
fn possible_commands(settings: &str) -> impl Iterator<Item = String> {
    let lines = settings.lines().filter(|line| !PATTERN_KEYS.iter().any(|key| line.trim_start().starts_with(key)));
    let values = lines.flat_map(|line| line.split(['"', '\'', '`', '[', ']', ',', ':']));
    values.map(|value| value.trim_start_matches([' ', '-']).to_owned())
}

/// A hook's text without crewbus's guard, which is for the sessions that a person starts.
pub(crate) fn without_guard(script: &str) -> String {
    let Some((before, rest)) = script.split_once(GUARD_FIRST_LINE) else { return script.to_owned() };
    [before, rest.split_once(GUARD_LAST_LINE).map_or(rest, |(_, after)| after)].concat()
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

impl Project {
    /// The hook that git would run for a commit in the user's working tree, unless that does nothing of the user's.
    pub async fn pre_commit_hook(&self) -> Result<Option<PreCommitHook>> {
        let folder = self.hooks_folder().await?;
        let file = folder.join(HOOK_NAME);
        if !is_executable(&file) {
            return Ok(None);
        }
        let bytes = fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let text = without_guard(&String::from_utf8_lossy(&bytes));
        if text.lines().all(|line| line.trim().is_empty() || line.starts_with('#')) {
            return Ok(None);
        }

        let top_folder = folder.parent().filter(|_| folder.ends_with(HUSKY_FOLDER)).unwrap_or(&folder).to_owned();
        let mut commands = Vec::from_iter(str::from_utf8(&bytes).is_ok().then_some(text));
        // `init` moves a link aside into a folder, where it has the same name.
        let subfolders = fs::read_dir(&folder)?.flatten().map(|entry| entry.path());
        for place in [top_folder.clone(), folder.clone()].into_iter().chain(subfolders) {
            if let Ok(real_path) = place.join(HOOK_NAME).canonicalize()
                && let Ok(in_project) = real_path.strip_prefix(self.users_worktree())
            {
                commands.push(format!("sh {}", shlex::try_quote(&in_project.to_string_lossy())?));
            }
        }
        Ok(Some(PreCommitHook { folder, top_folder, commands }))
    }

    async fn hooks_folder(&self) -> Result<PathBuf> {
        let git = Git::at(self.users_worktree());
        // Each line is "SCOPE\tPATH". The scope `command` is our own setting, which switches the hooks off.
        let listing = git.run(&["config", "--show-scope", "--type=path", "--get-all", "core.hooksPath"]).await?;
        let mut settings = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(match settings.rfind(|(scope, _)| *scope != "command") {
            Some((_, path)) => self.users_worktree().join(path).components().collect(),
            None => self.common_dir.join("hooks"),
        })
    }
}
