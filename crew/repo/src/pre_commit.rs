//! Finds the user's `pre-commit` hook, so that a judge can run a copy of it in a slot.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::Project;

/// `crewbus init` puts its guard into a hook between these two lines.
pub const GUARD_FIRST_LINE: &str = "# crewbus guards this repository; `crewbus init --undo` removes these lines.";
pub const GUARD_LAST_LINE: &str = "# End of crewbus's lines.";

pub(crate) const HOOK_NAME: &str = "pre-commit";
/// husky has git run the hooks in a folder of this name, and those run the user's own in the folder above.
const HUSKY_FOLDER: &str = "_";
/// How the names of the hook managers' settings begin.
const SETTINGS_PREFIXES: [&str; 5] =
    [".pre-commit-config.", "lefthook.", ".lefthook.", ".lintstagedrc", "lint-staged.config."];

pub struct PreCommitHook {
    /// The folder from which git runs the hook.
    pub(crate) folder: PathBuf,
    /// The folder with all that the hook needs. It is `folder`, or the one above.
    pub(crate) top_folder: PathBuf,
    /// Shell commands that run what the hook runs. They serve to find the project's scripts among that.
    pub(crate) commands: Vec<String>,
}

impl PreCommitHook {
    pub(crate) fn is_settings_file(path: &str) -> bool {
        SETTINGS_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
    }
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
        let git = crate::git::Git::at(self.users_worktree());
        // Each line is "SCOPE\tPATH". The scope `command` is our own setting, which switches the hooks off.
        let listing = git.run(&["config", "--show-scope", "--type=path", "--get-all", "core.hooksPath"]).await?;
        let mut settings = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(match settings.rfind(|(scope, _)| *scope != "command") {
            Some((_, path)) => self.users_worktree().join(path).components().collect(),
            None => self.common_dir.join("hooks"),
        })
    }
}
