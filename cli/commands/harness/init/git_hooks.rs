//! Putting the guards in git's hooks, keeping them there, and taking them out.
//!
//! Other tools want the same files. husky sets `core.hooksPath` and rewrites that directory at each `npm install`.
//! lefthook and pre-commit rename a hook that is not theirs, overwrite one that is, and refuse to install while
//! `core.hooksPath` is set, which rules out a directory of our own. So we let each tool have its way, and then add our
//! lines again to what it wrote.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::GIT_LOCATION_VARIABLES;
use crewbus_local::files::acquire_lock;
use crewbus_repo::{Project, block_on, git::Git};

use super::{
    change::{Change, Kind, MAX_FILE_BYTES, read, renamed},
    own_path,
    script::{self, GitHook, Remainder, Script},
};

/// What lefthook and pre-commit add to the name of a hook that they replace.
const BACKUP_EXTENSIONS: [&str; 2] = ["old", "legacy"];
/// husky generates a directory of this name in each worktree, so a new worktree has no hooks at all.
const HUSKY_DIRECTORY: &str = "_";
/// For such a directory, if we come before husky.
const GITIGNORE: &str = "# crewbus made this directory for git's hooks.\n*\n";

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// In the git directory, or ignored. Only there do we write without being asked.
    Private,
    /// Part of the project's files.
    Committed,
    /// Outside the repository, where others may use it too.
    Shared,
}

/// The directory from which git runs the hooks of one worktree.
#[derive(PartialEq)]
pub struct HooksDirectory {
    pub path: PathBuf,
    pub scope: Scope,
}

fn as_text(bytes: &Option<Vec<u8>>) -> Option<&str> {
    std::str::from_utf8(bytes.as_deref()?).ok().filter(|text| text.len() <= MAX_FILE_BYTES)
}

/// Takes our lines out of `path`, which is `hook` or a tool's backup of it.
fn removal(path: PathBuf, hook: &Path) -> Result<Option<Change>> {
    let before = read(&path)?;
    let Some(text) = as_text(&before).filter(|text| script::has_block(text)) else { return Ok(None) };
    let remainder = script::remainder(text);
    let change = Change { path, before, after: None, kind: Kind::Hook };
    Ok(Some(match remainder {
        Remainder::Nothing => change,
        Remainder::RenamedHook => Change { kind: Kind::RenameBack { original: hook.to_owned() }, ..change },
        Remainder::Script(rest) => Change { after: Some(rest.into()), ..change },
    }))
}

/// Leaves the backups as they would be without us. Otherwise pre-commit would run the guard a second time, and
/// lefthook would find the backup's name taken.
fn removals_from_backups(hook: &Path) -> Result<Vec<Change>> {
    let mut changes = Vec::new();
    for extension in BACKUP_EXTENSIONS {
        changes.extend(removal(hook.with_added_extension(extension), hook)?);
    }
    Ok(changes)
}

/// Adds our lines to the hook, or brings them up to date.
fn addition(path: PathBuf, ours: &Script) -> Result<Option<Change>> {
    let before = read(&path)?;
    let text = as_text(&before);
    if let Some(text) = text.filter(|text| script::has_block(text)) {
        let updated = ours.updated(text).filter(|updated| updated != text);
        return Ok(updated.map(|after| Change { path, before, after: Some(after.into()), kind: Kind::Hook }));
    }
    let Ok(metadata) = fs::symlink_metadata(&path) else {
        return Ok(Some(Change { path, before: None, after: Some(ours.standalone().into()), kind: Kind::Hook }));
    };
    // A link's target may be shared, and a hook that is switched off must stay so.
    let is_editable = metadata.is_file() && metadata.permissions().mode() & 0o100 != 0;
    if let Some(after) = text.filter(|_| is_editable).and_then(|text| ours.added_to(text)) {
        return Ok(Some(Change { path, before, after: Some(after.into()), kind: Kind::Hook }));
    }
    let kept = renamed(&path);
    ensure!(!kept.exists(), "{} is in the way; remove it or put it back", kept.display());
    Ok(Some(Change { path, before: None, after: Some(ours.chained().into()), kind: Kind::HookAfterRename }))
}

impl HooksDirectory {
    pub fn of(worktree: &Path, project: &Project) -> Result<Self> {
        // Our own git commands switch hooks off, so this one is run without those settings.
        let mut git = Command::new("git");
        git.args(["rev-parse", "--path-format=absolute", "--git-path", "hooks"]).current_dir(worktree);
        for name in GIT_LOCATION_VARIABLES {
            git.env_remove(name);
        }
        let output = git.output().context("cannot run git; is it installed?")?;
        ensure!(output.status.success(), "cannot find git's hooks: {}", String::from_utf8_lossy(&output.stderr).trim());
        let path = PathBuf::from(String::from_utf8(output.stdout)?.trim_end_matches('\n'));

        let scope = if path.starts_with(&project.common_dir) {
            Scope::Private
        } else if !path.starts_with(worktree) {
            Scope::Shared
        } else {
            let hook = path.join(GitHook::PreCommit.name());
            let is_private = is_awaiting_husky(&path)
                || block_on(async || {
                    Git::at(worktree).succeeds(&["check-ignore", "--quiet", &hook.to_string_lossy()]).await
                })?;
            if is_private { Scope::Private } else { Scope::Committed }
        };
        Ok(Self { path, scope })
    }

    /// Those of every worktree, and git's default, which was in use before any tool set `core.hooksPath`.
    pub fn all(project: &Project) -> Result<Vec<Self>> {
        let mut all = vec![Self { path: project.common_dir.join("hooks"), scope: Scope::Private }];
        let listing = block_on(async || project.git.run(&["worktree", "list", "--porcelain", "-z"]).await)?;
        for worktree in listing.split('\0').filter_map(|field| field.strip_prefix("worktree ")).map(Path::new) {
            if !worktree.join(".git").exists() {
                continue;
            }
            let directory = Self::of(worktree, project)?;
            // Another worktree's files are those of another branch.
            let is_elsewhere = directory.scope == Scope::Committed && worktree != project.git.directory;
            if !is_elsewhere && !all.iter().any(|known| known.path == directory.path) {
                all.push(directory);
            }
        }
        Ok(all)
    }

    fn hooks(&self) -> impl Iterator<Item = GitHook> {
        GitHook::ALL.into_iter().filter(|hook| *hook != GitHook::PostIndexChange || self.scope == Scope::Private)
    }

    pub fn additions(&self) -> Result<Vec<Change>> {
        let is_private = self.scope == Scope::Private;
        let mut changes = Vec::new();
        if is_private && is_awaiting_husky(&self.path) {
            let path = self.path.join(".gitignore");
            changes.push(Change { path, before: None, after: Some(GITIGNORE.into()), kind: Kind::Settings });
        }
        for hook in self.hooks() {
            let path = self.path.join(hook.name());
            let ours = Script { hook, program: is_private.then(own_path).transpose()?, is_restored: is_private };
            changes.extend(removals_from_backups(&path)?);
            changes.extend(addition(path, &ours)?);
        }
        Ok(changes)
    }

    pub fn removals(&self) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for hook in GitHook::ALL {
            let path = self.path.join(hook.name());
            changes.extend(removals_from_backups(&path)?);
            changes.extend(removal(path.clone(), &path)?);
        }
        let path = self.path.join(".gitignore");
        let before = read(&path)?;
        if as_text(&before) == Some(GITIGNORE) {
            changes.push(Change { path, before, after: None, kind: Kind::Settings });
        }
        Ok(changes)
    }

    fn needs_restoring(&self) -> Result<bool> {
        if self.scope != Scope::Private {
            return Ok(false);
        }
        let mut is_any_missing = false;
        for hook in self.hooks() {
            let bytes = read(&self.path.join(hook.name()))?;
            // A tool has opened the file and is about to write it. `init` leaves no hook empty.
            if bytes.as_ref().is_some_and(Vec::is_empty) {
                return Ok(false);
            }
            is_any_missing |= !as_text(&bytes).is_some_and(script::has_block);
        }
        Ok(is_any_missing)
    }
}

fn is_awaiting_husky(directory: &Path) -> bool {
    directory.ends_with(HUSKY_DIRECTORY) && !directory.exists()
}

/// Whoever changes the hooks holds this, so that `init --undo` is not undone by a session.
pub fn lock(project: &Project) -> Result<File> {
    acquire_lock(&project.common_dir.join("crewbus/hooks.lock"))
}

/// Puts back the guards that a tool has displaced in this worktree. Gives the hooks' directory if `init` has been run.
pub fn restore(project: &Project) -> Result<Option<PathBuf>> {
    if !project.init_record_path().exists() {
        return Ok(None);
    }
    let directory = HooksDirectory::of(&project.git.directory, project)?;
    if directory.needs_restoring()? {
        let _lock = lock(project)?;
        if !project.init_record_path().exists() {
            return Ok(None);
        }
        for change in directory.additions()? {
            change.make().with_context(|| format!("cannot restore the guard in {}", change.path.display()))?;
        }
    }
    Ok(Some(directory.path))
}

/// Calls [`restore`] only after a file has changed, so it can be asked several times a second.
#[derive(Default)]
pub struct HooksWatcher {
    directory: Option<PathBuf>,
    versions: Vec<Option<FileVersion>>,
}

#[derive(PartialEq)]
struct FileVersion {
    modified: SystemTime,
    bytes: u64,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        Some(Self { modified: metadata.modified().ok()?, bytes: metadata.len() })
    }
}

impl HooksWatcher {
    pub fn restore_if_changed(&mut self, project: &Project) -> Result<()> {
        let mut files = vec![project.init_record_path(), project.common_dir.join("config")];
        if let Some(directory) = &self.directory {
            files.extend(GitHook::ALL.map(|hook| directory.join(hook.name())));
        }
        // They are read before the restoring, so that a change during it is seen next time.
        let versions: Vec<_> = files.iter().map(|file| FileVersion::of(file)).collect();
        if versions != self.versions {
            self.versions = versions;
            self.directory = restore(project)?;
        }
        Ok(())
    }
}
