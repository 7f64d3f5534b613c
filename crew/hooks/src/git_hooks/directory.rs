//! Finds the directory of git's hooks, and works out the changes that add our lines to them or remove those.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::GIT_LOCATION_VARIABLES;
use crewbus_repo::{Project, block_on, git::Git};

use super::{
    GitHook,
    script::{Remainder, ScriptWriter, has_our_lines, without_our_lines},
};
use crate::{
    file_change::{ChangeKind, FileChange, MAX_FILE_BYTES, read_if_exists, renamed_hook_path},
    own_program,
};

/// What lefthook and pre-commit add to the name of a hook that they replace.
const BACKUP_EXTENSIONS: [&str; 2] = ["old", "legacy"];
/// husky generates a directory of this name in each worktree, so a new worktree has no hooks at all.
const HUSKY_DIRECTORY: &str = "_";
/// The `.gitignore` for husky's directory, if we make that before husky does.
const GITIGNORE: &str = "# crewbus made this directory for git's hooks.\n*\n";
const EXECUTABLE_BY_OWNER: u32 = 0o100;

/// Who else sees the hooks in a directory.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// It is in the git directory, or git ignores it. Only there do we write without being asked.
    Private,
    /// It is part of the project's files.
    Committed,
    /// It is outside the repository, where other repositories may use it too.
    Shared,
}

/// The directory from which git runs the hooks of one worktree.
pub struct HooksDirectory {
    pub path: PathBuf,
    pub scope: Scope,
}

impl HooksDirectory {
    pub fn of_worktree(worktree: &Path, project: &Project) -> Result<Self> {
        let path = hooks_path(worktree)?;
        let scope = if path.starts_with(&project.common_dir) {
            Scope::Private
        } else if !path.starts_with(worktree) {
            Scope::Shared
        } else if is_awaiting_husky(&path) || are_hooks_ignored(&path, worktree)? {
            Scope::Private
        } else {
            Scope::Committed
        };
        Ok(Self { path, scope })
    }

    /// The directories of all the worktrees. The list also has git's default one, which was in use before any tool set
    /// `core.hooksPath`.
    pub fn all(project: &Project) -> Result<Vec<Self>> {
        let mut directories = vec![Self { path: project.common_dir.join("hooks"), scope: Scope::Private }];
        let listing = block_on(async || project.git.run(&["worktree", "list", "--porcelain", "-z"]).await)?;
        for worktree in listing.split('\0').filter_map(|field| field.strip_prefix("worktree ")).map(Path::new) {
            if !worktree.join(".git").exists() {
                continue;
            }
            let directory = Self::of_worktree(worktree, project)?;
            let belongs_to_another_branch = directory.scope == Scope::Committed && worktree != project.git.directory;
            if !belongs_to_another_branch && !directories.iter().any(|known| known.path == directory.path) {
                directories.push(directory);
            }
        }
        Ok(directories)
    }

    /// The hooks that should have our lines. The one that restores the others is only for a private directory.
    fn wanted_hooks(&self) -> impl Iterator<Item = GitHook> {
        GitHook::ALL.into_iter().filter(|hook| *hook != GitHook::PostIndexChange || self.scope == Scope::Private)
    }

    pub fn changes_to_add_guards(&self) -> Result<Vec<FileChange>> {
        let is_private = self.scope == Scope::Private;
        let mut changes = Vec::new();
        if is_private && is_awaiting_husky(&self.path) {
            let path = self.path.join(".gitignore");
            changes.push(FileChange { path, before: None, after: Some(GITIGNORE.into()), kind: ChangeKind::Settings });
        }

        for hook in self.wanted_hooks() {
            let path = self.path.join(hook.name());
            let fallback_program = if is_private { Some(own_program::path()?) } else { None };
            let writer = ScriptWriter { hook, fallback_program, is_restored_automatically: is_private };
            changes.extend(changes_to_clean_backups(&path)?);
            changes.extend(change_to_add_lines(path, &writer)?);
        }
        Ok(changes)
    }

    pub fn changes_to_remove_guards(&self) -> Result<Vec<FileChange>> {
        let mut changes = Vec::new();
        for hook in GitHook::ALL {
            let path = self.path.join(hook.name());
            changes.extend(changes_to_clean_backups(&path)?);
            changes.extend(change_to_remove_lines(path.clone(), &path)?);
        }

        let path = self.path.join(".gitignore");
        let before = read_if_exists(&path)?;
        if as_text(before.as_deref()) == Some(GITIGNORE) {
            changes.push(FileChange { path, before, after: None, kind: ChangeKind::Settings });
        }
        Ok(changes)
    }

    /// Whether a hook lacks our lines, and we may add them now without being asked.
    pub fn needs_restoring(&self) -> Result<bool> {
        if self.scope != Scope::Private {
            return Ok(false);
        }
        let mut is_any_missing = false;
        for hook in self.wanted_hooks() {
            let bytes = read_if_exists(&self.path.join(hook.name()))?;
            // `init` leaves no hook empty. So a tool has opened this file, and is about to write it.
            if bytes.as_ref().is_some_and(Vec::is_empty) {
                return Ok(false);
            }
            is_any_missing |= !as_text(bytes.as_deref()).is_some_and(has_our_lines);
        }
        Ok(is_any_missing)
    }
}

/// Asks git where a worktree's hooks are. This does not use [`Git`], whose commands switch the hooks off.
fn hooks_path(worktree: &Path) -> Result<PathBuf> {
    let mut git = Command::new("git");
    git.args(["rev-parse", "--path-format=absolute", "--git-path", "hooks"]).current_dir(worktree);
    for name in GIT_LOCATION_VARIABLES {
        git.env_remove(name);
    }
    let output = git.output().context("cannot run git; is it installed?")?;
    ensure!(output.status.success(), "cannot find git's hooks: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(PathBuf::from(String::from_utf8(output.stdout)?.trim_end_matches('\n')))
}

fn are_hooks_ignored(directory: &Path, worktree: &Path) -> Result<bool> {
    let hook = directory.join(GitHook::PreCommit.name());
    block_on(async || Git::at(worktree).succeeds(&["check-ignore", "--quiet", &hook.to_string_lossy()]).await)
}

/// Whether this is husky's directory, which husky has not generated yet.
fn is_awaiting_husky(directory: &Path) -> bool {
    directory.ends_with(HUSKY_DIRECTORY) && !directory.exists()
}

/// A file's content, if it is text that we can edit.
fn as_text(bytes: Option<&[u8]>) -> Option<&str> {
    std::str::from_utf8(bytes?).ok().filter(|text| text.len() <= MAX_FILE_BYTES)
}

/// Adds our lines to the hook at `path`, or brings them up to date. Returns `None` if it needs no change.
fn change_to_add_lines(path: PathBuf, writer: &ScriptWriter) -> Result<Option<FileChange>> {
    let before = read_if_exists(&path)?;
    let text = as_text(before.as_deref());
    if let Some(text) = text
        && has_our_lines(text)
    {
        let Some(updated) = writer.update(text).filter(|updated| updated != text) else { return Ok(None) };
        return Ok(Some(FileChange { path, before, after: Some(updated.into()), kind: ChangeKind::Hook }));
    }

    let Ok(metadata) = fs::symlink_metadata(&path) else {
        let after = Some(writer.standalone().into());
        return Ok(Some(FileChange { path, before: None, after, kind: ChangeKind::Hook }));
    };

    // A link's target may be shared, and a hook that is switched off must stay so.
    let is_editable = metadata.is_file() && metadata.permissions().mode() & EXECUTABLE_BY_OWNER != 0;
    if is_editable && let Some(guarded) = text.and_then(|text| writer.add_to(text)) {
        return Ok(Some(FileChange { path, before, after: Some(guarded.into()), kind: ChangeKind::Hook }));
    }

    let renamed = renamed_hook_path(&path);
    ensure!(!renamed.exists(), "{} is in the way; remove it or put it back", renamed.display());
    let after = Some(writer.calling_renamed_hook().into());
    Ok(Some(FileChange { path, before: None, after, kind: ChangeKind::HookAfterRename }))
}

/// Takes our lines out of `path`, which is either `hook` or a tool's backup of it. Returns `None` if it has none.
fn change_to_remove_lines(path: PathBuf, hook: &Path) -> Result<Option<FileChange>> {
    let before = read_if_exists(&path)?;
    let Some(text) = as_text(before.as_deref()).filter(|text| has_our_lines(text)) else { return Ok(None) };
    let remainder = without_our_lines(text);

    let mut change = FileChange { path, before, after: None, kind: ChangeKind::Hook };
    match remainder {
        Remainder::Nothing => {}
        Remainder::CallOfRenamedHook => change.kind = ChangeKind::RenameBack { original: hook.to_owned() },
        Remainder::Script(script) => change.after = Some(script.into()),
    }
    Ok(Some(change))
}

/// Takes our lines out of the backups that other tools have made of a hook. Otherwise pre-commit would run the guard a
/// second time, and lefthook would find the backup's name taken.
fn changes_to_clean_backups(hook: &Path) -> Result<Vec<FileChange>> {
    let mut changes = Vec::new();
    for extension in BACKUP_EXTENSIONS {
        changes.extend(change_to_remove_lines(hook.with_added_extension(extension), hook)?);
    }
    Ok(changes)
}
