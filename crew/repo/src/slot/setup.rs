//! Decides when a slot's `setup` command must run, prepares the slot for it, and records what it made.
//!
//! The caller runs the command itself, between [`Slot::begin_setup`] and [`Slot::finish_setup`].

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::files;
use crewbus_protocol::{sha256, task::Commit};

use super::{
    Slot,
    checkout::Checkout,
    filesystem::without_trailing_slash,
    state::{SetupOrigin, SetupRecord},
};
use crate::{Project, config::Config, config_values::PathPattern, git::Git};

/// How many files the setting `copy` may name.
const MAX_COPIED_FILES: usize = 10_000;
/// In a copied file that is larger, paths are left as they are.
const MAX_RELOCATED_BYTES: u64 = 64 * 1024;
/// How many files that git does not ignore `setup` may leave.
const MAX_UNIGNORED_FILES: usize = 1_000;

/// What the result of `setup` is for. A check needs one that no other submission's code has shaped.
#[derive(Clone, Copy, PartialEq)]
pub enum SetupUse {
    Agent,
    CheckOfUsersCommit,
    CheckOfSubmission,
}

/// The inputs of a `setup` that is about to run.
pub struct SetupInputs {
    /// A hash of all that its result depends on.
    digest: String,
    /// The files that were copied from the user's working tree.
    copies: BTreeSet<PathBuf>,
    usage: SetupUse,
    /// The tracked files of which it is recorded whether `setup` reads them.
    watched_sources: Vec<String>,
}

/// What became of the files that a successful `setup` made.
pub enum SetupOutcome {
    /// They are saved, and each reset will restore them.
    Saved,
    /// They cannot be used. The text completes a sentence about `setup`, as in "left 2000 files…".
    Unusable(String),
}

impl Project {
    /// The files in the user's working tree that the setting `copy` names and git ignores.
    pub async fn files_to_copy(&self, config: &Config) -> Result<Vec<String>> {
        if config.copy.is_empty() {
            return Ok(Vec::new());
        }
        let pathspecs: Vec<_> = config.copy.iter().map(PathPattern::pathspec).collect();
        let args = ["ls-files", "--others", "--ignored", "--exclude-standard"];
        let mut paths = BTreeSet::new();
        for worktree in BTreeSet::from([self.main_worktree(), self.users_worktree()]) {
            paths.extend(Git::at(worktree).list(&args, &pathspecs).await?);
        }
        ensure!(
            paths.len() <= MAX_COPIED_FILES,
            "`copy` names over {MAX_COPIED_FILES} files; let `setup` install dependencies"
        );
        Ok(paths.into_iter().filter(|path| self.users_file(path).is_file()).collect())
    }

    fn file_modified_at(&self, path: &str) -> Option<SystemTime> {
        self.users_file(path).metadata().and_then(|file| file.modified()).ok()
    }
}

impl Slot {
    /// Whether there is a `setup` to run, files to copy, or an earlier setup to keep or undo.
    pub fn needs_setup(&self, config: &Config, copies: &[String]) -> bool {
        config.setup.is_some() || !copies.is_empty() || self.state().setup.is_some()
    }

    /// Returns `None` if the slot's setup is up to date.
    ///
    /// Otherwise it removes the old setup and copies in the user's files. The caller must then run `setup` and pass the
    /// returned value to [`Self::finish_setup`].
    pub async fn begin_setup(
        &self,
        config: &Config,
        copies: &[String],
        usage: SetupUse,
    ) -> Result<Option<SetupInputs>> {
        if self.is_set_up(config, copies, usage).await? {
            return Ok(None);
        }

        if self.state().setup.is_some() {
            // Otherwise the slot's home is left as it is, for the sake of its caches.
            if usage != SetupUse::Agent && !self.is_setup_trusted().await? {
                files::make_empty_directory(&self.paths.home())?;
            }
            self.update_state(|state| state.setup = None)?;
            self.checkout.remove_untracked(&BTreeSet::new()).await?;
            self.prepare_agent_git(config).await?;
        }
        for path in copies {
            self.copy_from_user(path).with_context(|| format!("cannot copy {path} into the slot"))?;
        }
        let digest = self.setup_digest(config, copies).await?;
        let watched_sources = if usage == SetupUse::Agent { Vec::new() } else { self.watch_sources(config).await? };
        Ok(Some(SetupInputs { digest, copies: copies.iter().map(PathBuf::from).collect(), usage, watched_sources }))
    }

    /// Whether the slot has all that `setup` would make for the commit that is checked out.
    pub async fn is_set_up(&self, config: &Config, copies: &[String], usage: SetupUse) -> Result<bool> {
        if !self.needs_setup(config, copies) {
            return Ok(true);
        }
        let record = self.setup_record();
        if record.digest != self.setup_digest(config, copies).await? {
            return Ok(false);
        }
        if usage == SetupUse::Agent {
            return Ok(true);
        }
        let Some(origin) = record.origin else { return Ok(false) };
        Ok(self.is_setup_trusted().await?
            && self.sources_digest(&origin.sources, &self.head()?).await? == origin.sources_digest)
    }

    /// Whether `setup` has run only on code that has passed, or that is a part of the commit which is checked out.
    async fn is_setup_trusted(&self) -> Result<bool> {
        let Some(origin) = self.setup_record().origin else { return Ok(false) };
        let Some(unverified) = origin.unverified_commit else { return Ok(true) };
        let still_exists = self.git().resolve_commit(unverified.as_str()).await?.is_some();
        Ok(still_exists && self.git().is_ancestor(&unverified, &self.head()?).await?)
    }

    /// Whether a `setup` on `other` would serve the commit that is checked out, as far as is known.
    pub async fn could_use_setup_of(&self, other: &Commit, config: &Config) -> Result<bool> {
        let head = self.head()?;
        let pathspecs = config.lockfile_pathspecs();
        let list_changes = ["diff-tree", "-r", "--name-only", other.as_str(), head.as_str()];
        if !pathspecs.is_empty() && !self.git().list(&list_changes, &pathspecs).await?.is_empty() {
            return Ok(false);
        }
        let sources = self.setup_record().origin.unwrap_or_default().sources;
        Ok(self.sources_digest(&sources, other).await? == self.sources_digest(&sources, &head).await?)
    }

    /// Notes that `commit` has passed, so that a `setup` which has run on it may serve any other.
    pub fn trust_setup_on(&self, commit: &Commit) -> Result<()> {
        self.update_state(|state| {
            if let Some(origin) = state.setup.as_mut().and_then(|setup| setup.origin.as_mut()) {
                origin.unverified_commit.take_if(|unverified| unverified == commit);
            }
        })
    }

    fn copy_from_user(&self, path: &str) -> Result<()> {
        let destination = files::clear_path_under(&self.checkout.tree, Path::new(path))?;
        fs::copy(self.project.users_file(path), &destination)?;

        // A `.env` or a virtual environment may have paths that lead back into the user's working tree.
        if destination.metadata()?.len() <= MAX_RELOCATED_BYTES
            && let Ok(text) = String::from_utf8(fs::read(&destination)?)
            && let relocated = self.relocation().text(&text)
            && relocated != text
        {
            let permissions = destination.metadata()?.permissions();
            fs::remove_file(&destination)?;
            fs::write(&destination, relocated)?;
            fs::set_permissions(&destination, permissions)?;
        }
        Ok(())
    }

    /// A hash of all that the result of `setup` depends on.
    async fn setup_digest(&self, config: &Config, copies: &[String]) -> Result<String> {
        let pathspecs = config.lockfile_pathspecs();
        let lockfiles = if config.setup.is_some() && !pathspecs.is_empty() {
            self.git().list(&["ls-files", "--stage"], &pathspecs).await?
        } else {
            Vec::new()
        };
        let copies_modified: Vec<_> = copies.iter().map(|path| self.project.file_modified_at(path)).collect();
        let submodule_commits: Vec<_> = self.state().submodules.into_iter().map(|submodule| submodule.commit).collect();
        // With the sandbox on, `setup` has another home, and so other caches.
        let sandbox = self.project.sandbox(config).await?.to_string();

        let inputs = serde_json::json!({
            "setup": config.setup,
            "lockfiles": lockfiles,
            "copies": copies,
            "copies_modified": copies_modified,
            "submodules": submodule_commits,
            "slot": self.number,
            "sandbox": sandbox,
        });
        Ok(sha256(serde_json::to_vec(&inputs)?))
    }

    /// Saves what a successful `setup` left. Whatever it did to tracked files or to git is undone.
    pub async fn finish_setup(&self, inputs: SetupInputs, config: &Config) -> Result<SetupOutcome> {
        self.remove_agent_git_directories()?;
        files::make_accessible(&self.checkout.tree)?;
        let origin = self.setup_origin(inputs.usage, inputs.watched_sources).await?;
        // Without this, git would write each watched file again, and a build tool would take them all for changed.
        self.git().run(&["update-index", "-q", "--refresh"]).await?;
        self.git().run(&["checkout-index", "--all", "--force", "--index"]).await?;

        let mut record =
            SetupRecord { digest: inputs.digest, copies: inputs.copies.clone(), origin, ..SetupRecord::default() };
        self.record_untracked(&self.checkout, Path::new(""), &inputs.copies, &mut record).await?;
        for submodule in self.state().submodules {
            if let Some(checkout) = self.existing_submodule_checkout(&submodule) {
                self.record_untracked(&checkout, &submodule.path, &inputs.copies, &mut record).await?;
            }
        }
        if record.unignored.len() > MAX_UNIGNORED_FILES
            && let Some(example) = record.unignored.first()
        {
            return Ok(SetupOutcome::Unusable(format!(
                "left {} files that git does not ignore, such as {}; add them to .gitignore",
                record.unignored.len(),
                example.display()
            )));
        }

        for path in inputs.copies {
            // A copy inside an ignored folder is already saved with that folder.
            let is_in_ignored_folder = path.ancestors().skip(1).any(|folder| record.ignored.contains(folder));
            if !is_in_ignored_folder && self.checkout.tree.join(&path).exists() {
                record.never_committed.insert(path);
            }
        }
        self.save_setup(record).await?;
        self.prepare_agent_git(config).await?;
        Ok(SetupOutcome::Saved)
    }

    async fn setup_origin(&self, usage: SetupUse, watched_sources: Vec<String>) -> Result<Option<SetupOrigin>> {
        if usage == SetupUse::Agent {
            return Ok(None);
        }
        let head = self.head()?;
        let sources = self.sources_read(watched_sources);
        let sources_digest = self.sources_digest(&sources, &head).await?;
        let unverified_commit = (usage == SetupUse::CheckOfSubmission).then_some(head);
        Ok(Some(SetupOrigin { unverified_commit, sources, sources_digest }))
    }

    /// Adds the untracked files of the checkout at `folder` to the record, except those in `copies`.
    async fn record_untracked(
        &self,
        checkout: &Checkout,
        folder: &Path,
        copies: &BTreeSet<PathBuf>,
        record: &mut SetupRecord,
    ) -> Result<()> {
        let args = [
            "status",
            "--ignore-submodules=all",
            "--porcelain",
            "-z",
            "--no-renames",
            "--ignored=matching",
            "--untracked-files=all",
        ];
        for entry in checkout.git.list_paths(&args).await? {
            let (status, name) = entry.as_os_str().as_bytes().split_at(3);
            let path = without_trailing_slash(&folder.join(OsStr::from_bytes(name)));
            let is_ignored = status == b"!! ";
            let is_untracked = is_ignored || status == b"?? ";
            if !is_untracked || copies.contains(&path) {
                continue;
            }

            if let Some(dependencies) = dependency_folder(&self.checkout.tree, &path) {
                record.never_committed.insert(dependencies.to_owned());
            } else if is_ignored {
                record.ignored.insert(path);
            } else if name.ends_with(b"/") {
                // Git lists a folder here only if it is a repository, such as one that `setup` has cloned.
                record.never_committed.insert(path);
            } else {
                record.unignored.insert(path);
            }
        }
        Ok(())
    }
}

/// The outermost folder of installed packages that `path` is in, if any.
fn dependency_folder<'a>(tree: &Path, path: &'a Path) -> Option<&'a Path> {
    path.ancestors().filter(|folder| is_dependency_folder(tree, folder)).last()
}

fn is_dependency_folder(tree: &Path, folder: &Path) -> bool {
    if folder.ends_with("node_modules") || folder.extension().is_some_and(|extension| extension == "egg-info") {
        return true;
    }
    // This file marks a Python virtual environment. The top of the working tree never counts as one.
    folder.file_name().is_some() && tree.join(folder).join("pyvenv.cfg").is_file()
}
