//! Keeps what `setup` made from task to task, and knows when it must run again.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_exec::files;
use crewbus_protocol::sha256;
use serde::{Deserialize, Serialize};

use super::{Slot, checkout::Checkout, inside, snapshot::Snapshot};
use crate::{Project, config::Config, git::Git, settings::Pattern};

const MAX_COPIED_FILES: usize = 10_000;
const MAX_LOOSE_FILES: usize = 1_000;

/// What a setup that succeeded was given, and what it left. Paths are from the top of the tree.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SetupRecord {
    digest: String,
    ignored: BTreeSet<PathBuf>,
    /// The owner's files, and folders of dependencies. They are never committed, whether git ignores them or not.
    private: BTreeSet<PathBuf>,
    /// Other files that git does not ignore. They are committed only if a task changes them.
    loose: BTreeSet<PathBuf>,
}

impl SetupRecord {
    fn in_tree(&self) -> impl Iterator<Item = &PathBuf> {
        self.ignored.iter().chain(&self.private).chain(&self.loose)
    }

    /// From the top of the slot.
    fn saved_paths(&self) -> Vec<PathBuf> {
        self.in_tree().map(|path| Path::new("tree").join(path)).chain([PathBuf::from("home")]).collect()
    }
}

/// All that the result of a setup which is about to run depends on.
pub struct SetupInputs {
    digest: String,
    copies: BTreeSet<PathBuf>,
}

pub enum SetupOutcome {
    Kept,
    /// What is wrong with its result, as in "left 2000 files…".
    Unusable(String),
}

impl Project {
    /// The ignored files of the user's tree that `copy` names.
    pub async fn to_copy(&self, config: &Config) -> Result<Vec<String>> {
        if config.copy.is_empty() {
            return Ok(Vec::new());
        }
        let pathspecs: Vec<_> = config.copy.iter().map(Pattern::pathspec).collect();
        let args = ["ls-files", "--others", "--ignored", "--exclude-standard"];
        let files = Git::at(self.own_tree()).list(&args, &pathspecs).await?;
        ensure!(
            files.len() <= MAX_COPIED_FILES,
            "`copy` names over {MAX_COPIED_FILES} files; let `setup` install dependencies"
        );
        Ok(files.into_iter().filter(|path| self.own_tree().join(path).is_file()).collect())
    }
}

/// The outermost folder of installed packages that `path` is in.
fn dependency_folder<'a>(tree: &Path, path: &'a Path) -> Option<&'a Path> {
    let is_one = |folder: &&Path| {
        folder.ends_with("node_modules")
            || folder.extension().is_some_and(|extension| extension == "egg-info")
            || (folder.file_name().is_some() && tree.join(folder).join("pyvenv.cfg").is_file())
    };
    path.ancestors().filter(is_one).last()
}

impl Slot {
    fn setup_record(&self) -> SetupRecord {
        self.state().setup.unwrap_or_default()
    }

    pub(super) fn forget_setup(&self) -> Result<()> {
        self.update(|state| state.setup = None)
    }

    /// What setup left in one folder of the tree, as seen from there.
    pub(super) fn made_by_setup(&self, folder: &Path) -> BTreeSet<PathBuf> {
        inside(folder, self.setup_record().in_tree())
    }

    /// What is never committed from one folder of the tree, as seen from there.
    pub(super) fn private_files(&self, folder: &Path) -> BTreeSet<PathBuf> {
        inside(folder, &self.setup_record().private)
    }

    /// What the agent's own `git add` should pass over.
    pub(super) fn not_for_commits(&self) -> Vec<PathBuf> {
        let record = self.setup_record();
        record.private.into_iter().chain(record.loose).collect()
    }

    /// The files that git does not ignore, and that are still as setup made them.
    pub(super) fn untouched_loose_files(&self) -> BTreeSet<PathBuf> {
        let pristine = Snapshot::pristine(&self.paths.root).join("tree");
        let is_untouched = |path: &PathBuf| have_same_content(&self.top.tree.join(path), &pristine.join(path));
        self.setup_record().loose.into_iter().filter(is_untouched).collect()
    }

    /// With no setup to go back to, the home is emptied.
    pub(super) async fn restore_setup(&self) -> Result<()> {
        let Some(record) = self.state().setup else { return Ok(files::make_empty_directory(&self.paths.home())?) };
        let snapshot = self.snapshot.clone();
        let restore = move || snapshot.lock().expect("no holder panics").restore(&record.saved_paths());
        tokio::task::spawn_blocking(restore).await?.context("cannot restore what `setup` made")
    }

    async fn setup_digest(&self, config: &Config, copies: &[String]) -> Result<String> {
        let pathspecs = config.lockfiles();
        let mut lockfiles = Vec::new();
        if config.setup.is_some() && !pathspecs.is_empty() {
            lockfiles = self.top.git.list(&["ls-files", "--stage"], &pathspecs).await?;
        }
        let modified = |path| self.project.own_tree().join(path).metadata().and_then(|file| file.modified()).ok();
        Ok(sha256(serde_json::to_vec(&serde_json::json!({
            "setup": config.setup,
            "lockfiles": lockfiles,
            "copies": copies,
            "copies_modified": copies.iter().map(modified).collect::<Vec<_>>(),
            "submodules": self.state().submodules.iter().map(|submodule| &submodule.commit).collect::<Vec<_>>(),
            "slot": self.number,
            // The sandbox has another home, and so other caches.
            "sandbox": self.project.sandbox(config).await?.to_string(),
        }))?))
    }

    /// Whether there is any setup to run, to keep or to undo.
    pub fn needs_setup(&self, config: &Config, copies: &[String]) -> bool {
        config.setup.is_some() || !copies.is_empty() || self.state().setup.is_some()
    }

    /// `None` if the slot is ready. Otherwise it has the user's files, and waits for `setup` and [`Self::finish_setup`].
    pub async fn begin_setup(&self, config: &Config, copies: &[String]) -> Result<Option<SetupInputs>> {
        let had_setup = self.state().setup.is_some();
        if !self.needs_setup(config, copies) {
            return Ok(None);
        }
        let digest = self.setup_digest(config, copies).await?;
        if self.setup_record().digest == digest {
            return Ok(None);
        }
        if had_setup {
            // The home stays, for the sake of its caches.
            self.forget_setup()?;
            self.top.remove_untracked(&BTreeSet::new()).await?;
            self.provide_git(config).await?;
        }
        for path in copies {
            files::make_room_under(&self.top.tree, Path::new(path))
                .and_then(|copy| fs::copy(self.project.own_tree().join(path), copy))
                .with_context(|| format!("cannot copy {path} into the slot"))?;
        }
        Ok(Some(SetupInputs { digest, copies: copies.iter().map(PathBuf::from).collect() }))
    }

    /// Takes a copy of what a setup that has succeeded left. What it did to tracked files, or to git, is undone.
    pub async fn finish_setup(&self, inputs: SetupInputs, config: &Config) -> Result<SetupOutcome> {
        self.withdraw_git()?;
        files::make_accessible(&self.top.tree)?;
        let mut record = SetupRecord { digest: inputs.digest, ..SetupRecord::default() };
        self.top.git.run(&["checkout-index", "--all", "--force", "--index"]).await?;
        self.note_untracked(&self.top, Path::new(""), &inputs.copies, &mut record).await?;
        for submodule in self.state().submodules {
            if let Some(checkout) = self.checkout_of(&submodule)
                && files::is_directory_under(&self.top.tree, &submodule.path)
            {
                self.note_untracked(&checkout, &submodule.path, &inputs.copies, &mut record).await?;
            }
        }
        if let Some(first) = record.loose.first().filter(|_| record.loose.len() > MAX_LOOSE_FILES) {
            let count = record.loose.len();
            return Ok(SetupOutcome::Unusable(format!(
                "left {count} files that git does not ignore, such as {}; add them to .gitignore",
                first.display()
            )));
        }
        // A copy inside an ignored folder is saved with that, and once is enough.
        let folders = record.ignored.clone();
        record.private.extend(inputs.copies.into_iter().filter(|path| {
            !path.ancestors().skip(1).any(|above| folders.contains(above)) && self.top.tree.join(path).exists()
        }));
        let snapshot = self.snapshot.clone();
        let paths = record.saved_paths();
        let take = move || snapshot.lock().expect("no holder panics").take(&paths);
        tokio::task::spawn_blocking(take).await?.context("cannot keep a copy of what `setup` made")?;
        self.update(|state| state.setup = Some(record))?;
        self.provide_git(config).await?;
        Ok(SetupOutcome::Kept)
    }

    async fn note_untracked(
        &self,
        checkout: &Checkout,
        folder: &Path,
        copies: &BTreeSet<PathBuf>,
        record: &mut SetupRecord,
    ) -> Result<()> {
        let options = ["--porcelain", "-z", "--no-renames", "--ignored=matching", "--untracked-files=all"];
        let args = [&["status", "--ignore-submodules=all"], &options[..]].concat();
        for entry in checkout.git.list_paths(&args).await? {
            let (tag, name) = entry.as_os_str().as_bytes().split_at(3);
            let path: PathBuf = folder.join(OsStr::from_bytes(name)).components().collect();
            let is_untracked = matches!(tag, b"?? " | b"!! ");
            if !is_untracked || copies.contains(&path) {
                continue;
            }
            match dependency_folder(&self.top.tree, &path) {
                Some(packages) => record.private.insert(packages.to_owned()),
                None if tag == b"!! " => record.ignored.insert(path),
                // Git lists a folder only if it is a repository, such as one that setup has cloned.
                None if name.ends_with(b"/") => record.private.insert(path),
                None => record.loose.insert(path),
            };
        }
        Ok(())
    }
}

fn have_same_content(live: &Path, pristine: &Path) -> bool {
    match (fs::symlink_metadata(live), fs::symlink_metadata(pristine)) {
        (Ok(one), Ok(other)) if one.is_file() && other.is_file() && one.len() == other.len() => {
            fs::read(live).is_ok_and(|bytes| fs::read(pristine).is_ok_and(|saved| saved == bytes))
        }
        (Ok(one), Ok(_)) if one.is_symlink() => fs::read_link(live).ok() == fs::read_link(pristine).ok(),
        _ => false,
    }
}
