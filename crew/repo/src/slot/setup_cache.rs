//! Keeps what `setup` made from one task to the next, and says which of a slot's files those are.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_exec::files;

use super::{Slot, snapshot::Snapshot, state::SetupRecord};

impl Slot {
    /// Takes a snapshot of the files that the record lists and of the slot's home, and then stores the record.
    pub(super) async fn save_setup(&self, record: SetupRecord) -> Result<()> {
        let snapshot = self.snapshot.clone();
        let paths = snapshot_paths(&record);
        let take = move || snapshot.lock().expect("no holder panics").take(&paths);
        tokio::task::spawn_blocking(take).await?.context("cannot keep a copy of what `setup` made")?;
        self.update_state(|state| state.setup = Some(record))
    }

    /// Puts back what `setup` made. If it has not run, the slot's home is emptied. Returns whether a file of
    /// `setup`'s had to be copied, or another removed.
    pub(super) async fn restore_setup(&self) -> Result<bool> {
        let Some(record) = self.state().setup else {
            files::make_empty_directory(&self.paths.home())?;
            return Ok(false);
        };
        let snapshot = self.snapshot.clone();
        let restore = move || snapshot.lock().expect("no holder panics").restore(&snapshot_paths(&record));
        tokio::task::spawn_blocking(restore).await?.context("cannot restore what `setup` made")
    }

    /// The record of the last successful `setup`, or an empty one.
    pub(super) fn setup_record(&self) -> SetupRecord {
        self.state().setup.unwrap_or_default()
    }

    /// All that `setup` left in one folder of the working tree, as paths from that folder.
    pub(super) fn setup_paths_in(&self, folder: &Path) -> BTreeSet<PathBuf> {
        relative_to(folder, self.setup_record().all_paths())
    }

    /// What is never committed from one folder of the working tree, as paths from that folder.
    pub(super) fn never_committed_paths_in(&self, folder: &Path) -> BTreeSet<PathBuf> {
        relative_to(folder, &self.setup_record().never_committed)
    }

    /// What `setup` left that git might not ignore, and that should not look like the agent's work.
    pub(super) fn setup_paths_to_exclude(&self) -> Vec<PathBuf> {
        let record = self.setup_record();
        record.never_committed.into_iter().chain(record.unignored).collect()
    }

    /// The files from `setup` that git does not ignore, and that are still as `setup` made them.
    pub(super) fn unchanged_setup_files(&self) -> BTreeSet<PathBuf> {
        let mut paths = self.setup_record().unignored;
        paths.retain(|path| self.is_as_setup_made_it(path));
        paths
    }

    pub(super) fn is_as_setup_made_it(&self, path: &Path) -> bool {
        let pristine_tree = Snapshot::pristine_folder(&self.paths.root).join("tree");
        have_same_content(&self.checkout.tree.join(path), &pristine_tree.join(path))
    }
}

/// What the snapshot covers, as paths from the top of the slot.
fn snapshot_paths(record: &SetupRecord) -> Vec<PathBuf> {
    let mut paths: Vec<_> = record.all_paths().map(|path| Path::new("tree").join(path)).collect();
    paths.push(PathBuf::from("home"));
    paths
}

/// Those of `paths` that are inside `folder`, as paths from there.
fn relative_to<'a>(folder: &Path, paths: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
    paths.into_iter().filter_map(|path| path.strip_prefix(folder).ok()).map(Path::to_owned).collect()
}

/// Whether two files have the same bytes, or two symbolic links the same target.
pub(super) fn have_same_content(live: &Path, pristine: &Path) -> bool {
    let Ok(live_metadata) = fs::symlink_metadata(live) else { return false };
    let Ok(pristine_metadata) = fs::symlink_metadata(pristine) else { return false };
    if live_metadata.is_symlink() {
        return fs::read_link(live).ok() == fs::read_link(pristine).ok();
    }
    if !live_metadata.is_file() || !pristine_metadata.is_file() || live_metadata.len() != pristine_metadata.len() {
        return false;
    }

    let Ok(live_bytes) = fs::read(live) else { return false };
    fs::read(pristine).is_ok_and(|pristine_bytes| pristine_bytes == live_bytes)
}
