//! Takes out of a result what the agent has not changed, or must never commit, even if it has committed that itself.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_protocol::task::Commit;

use crate::{
    config_values::PathPattern,
    git::{FileChange, join_nul_terminated},
    slot::{Slot, agent_repository::COPIES_FOLDER, setup_cache::have_same_content},
};

impl Slot {
    /// Removes the user's copied files and the installed dependencies from the index. It also restores each file that
    /// differs from `given` only because git cannot check it out unchanged, as after a new rule on line endings.
    pub(super) async fn unstage_what_is_no_change(&self, given: &Commit, named_files: &[PathPattern]) -> Result<()> {
        let changes = self.git().staged_changes(given).await?;
        let setup = self.setup_record();
        let is_private = |path: &PathBuf| {
            setup.copies.contains(path) || path.ancestors().any(|ancestor| setup.never_committed.contains(ancestor))
        };
        let added = changes.iter().filter(|change| change.old.is_none()).map(|change| PathBuf::from(&change.path));
        self.checkout.remove_from_index(&Vec::from_iter(added.filter(is_private))).await?;

        // A task that changes those rules, or that names the file, may be meant to normalise it.
        if changes.iter().any(|change| Path::new(&change.path).ends_with(".gitattributes")) {
            return Ok(());
        }
        let is_named = |path: &str| named_files.iter().any(|named| named.fixed_part().eq_ignore_ascii_case(path));
        let edited: Vec<&FileChange> =
            changes.iter().filter(|change| is_edit(change) && !is_named(&change.path)).collect();
        let paths: Vec<PathBuf> = edited.iter().map(|change| PathBuf::from(&change.path)).collect();
        let untouched = self.as_checked_out(given, &paths).await?;

        let mut index_info = String::new();
        for change in edited.iter().filter(|change| untouched.contains(Path::new(&change.path))) {
            if let Some(old) = &change.old {
                index_info += &format!("{} {}\t{}\0", old.mode, old.blob, change.path);
            }
        }
        if !index_info.is_empty() {
            self.git().run_with_input(&["update-index", "-z", "--index-info"], index_info.as_bytes()).await?;
        }
        Ok(())
    }

    /// Those of `paths` whose files are byte for byte what a checkout of `commit` writes. It changes no file or index
    /// of the slot, so it is safe while a command is running.
    pub(super) async fn as_checked_out(&self, commit: &Commit, paths: &[PathBuf]) -> Result<BTreeSet<PathBuf>> {
        // A name that is not UTF-8 has been mangled on its way here, and then names no file.
        let paths: Vec<PathBuf> =
            paths.iter().filter(|path| self.checkout.tree.join(path).is_file()).cloned().collect();
        if paths.is_empty() {
            return Ok(BTreeSet::new());
        }
        let copies = self.paths.root.join(COPIES_FOLDER);
        fs::create_dir_all(&copies)?;
        let folder = tempfile::tempdir_in(copies)?;
        let fresh = folder.path().join("files");

        let git = self.git().clone().with_env("GIT_INDEX_FILE", folder.path().join("index"));
        git.run(&["read-tree", commit.as_str()]).await?;
        let prefix = format!("--prefix={}/", fresh.display());
        git.run_with_input(&["checkout-index", "--force", &prefix, "-z", "--stdin"], &join_nul_terminated(&paths))
            .await?;

        let is_same = |path: &PathBuf| have_same_content(&self.checkout.tree.join(path), &fresh.join(path));
        Ok(paths.into_iter().filter(is_same).collect())
    }
}

/// Whether a file has other content, and is otherwise the same.
fn is_edit(change: &FileChange) -> bool {
    change.old.as_ref().zip(change.new.as_ref()).is_some_and(|(old, new)| old.is_regular() && old.mode == new.mode)
}
