//! Reads what a change does to the tests, and makes commits that have one commit's code and another's tests.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use crewbus_protocol::task::Commit;
use crewbus_suite::{ChangedFile, Content, Restoration, TestChange};

use crate::{
    config::Config,
    git::{FileChange, FileVersion, Git},
};

/// A larger file is not read test by test. Nor are the files that come after this many bytes have been read.
const MAX_FILE_BYTES: u64 = 2 * 1024 * 1024;
const MAX_TOTAL_BYTES: u64 = 64 * 1024 * 1024;
const REGULAR_FILE_MODE: &str = "100644";

/// The difference between two commits, as far as it concerns the tests.
pub struct TestDiff {
    pub change: TestChange,
    new_commit: Commit,
    files: BTreeMap<String, FileChange>,
}

impl TestDiff {
    /// Generated files are left out, since the project's own commands decide what is in them.
    pub async fn read(git: &Git, config: &Config, old: &Commit, new: &Commit) -> Result<Self> {
        let mut changes = git.file_changes(old.as_str(), new.as_str()).await?;
        changes.retain(|change| !config.is_generated(&change.path));

        let without_texts = changes.iter().map(|change| changed_file(change, config, &BTreeMap::new()));
        let needed = changes.iter().zip(without_texts).filter(|(_, file)| file.needs_text()).map(|(change, _)| change);
        let texts = read_texts(git, &Vec::from_iter(needed)).await?;
        let files = changes.iter().map(|change| changed_file(change, config, &texts)).collect();

        Ok(Self {
            change: tokio::task::spawn_blocking(|| TestChange::new(files)).await?,
            new_commit: new.clone(),
            files: changes.into_iter().map(|change| (change.path.clone(), change)).collect(),
        })
    }

    /// Makes a commit on top of the new one, which has its code and the old commit's tests.
    pub async fn commit_with_old_tests(&self, git: &Git, restoration: Restoration) -> Result<Commit> {
        let mut entries = String::new();
        for edit in self.change.edits_to_restore(restoration) {
            let file = &self.files[&edit.path];
            let version = match edit.content {
                Content::AsBefore => file.old.clone(),
                Content::Text(text) => {
                    let stored = git.run_with_input(&["hash-object", "-w", "--stdin"], text.as_bytes()).await?;
                    let mode =
                        file.new.as_ref().filter(|new| new.is_regular()).map_or(REGULAR_FILE_MODE, |new| &new.mode);
                    Some(FileVersion {
                        mode: mode.to_owned(),
                        blob: String::from_utf8(stored.stdout)?.trim().to_owned(),
                    })
                }
            };
            entries += &match version {
                Some(FileVersion { mode, blob }) => format!("{mode} {blob}\t{}\0", edit.path),
                None => format!("0 {}\t{}\0", "0".repeat(self.new_commit.as_str().len()), edit.path),
            };
        }

        let folder = tempfile::tempdir()?;
        let git = git.clone().with_env("GIT_INDEX_FILE", folder.path().join("index"));
        git.run(&["read-tree", self.new_commit.as_str()]).await?;
        git.run_with_input(&["update-index", "-z", "--index-info"], entries.as_bytes()).await?;
        let tree = git.run(&["write-tree"]).await?;
        git.commit_tree(&tree, &[&self.new_commit], "Use the other version of the tests").await
    }
}

fn changed_file(change: &FileChange, config: &Config, texts: &BTreeMap<String, String>) -> ChangedFile {
    let version = |version: &FileVersion| crewbus_suite::FileVersion {
        content_id: version.blob.clone(),
        text: texts.get(&version.blob).filter(|_| version.is_regular()).cloned(),
    };
    ChangedFile {
        path: change.path.clone(),
        is_test_file: config.is_test_file(&change.path),
        old: change.old.as_ref().map(version),
        new: change.new.as_ref().map(version),
    }
}

/// Both versions of these files, by the ids of their blobs. One that is too large or is not UTF-8 is left out.
pub(crate) async fn read_texts(git: &Git, changes: &[&FileChange]) -> Result<BTreeMap<String, String>> {
    let mut texts = BTreeMap::new();
    if changes.is_empty() {
        return Ok(texts);
    }
    let mut total_bytes = 0;
    let mut sizes = git.blob_sizes(changes).await?;
    sizes.retain(|_, size| {
        total_bytes += if *size <= MAX_FILE_BYTES { *size } else { 0 };
        *size <= MAX_FILE_BYTES && total_bytes <= MAX_TOTAL_BYTES
    });

    // With an empty format, the reply has an empty line before each blob and after it.
    let request: String = sizes.keys().map(|blob| format!("{blob}\n")).collect();
    let reply = git.run_with_input(&["cat-file", "--batch="], request.as_bytes()).await?.stdout;
    let mut start = 1;
    for (blob, size) in sizes {
        let end = start + size as usize;
        if let Ok(text) = str::from_utf8(reply.get(start..end).context("git gave less than it has listed")?) {
            texts.insert(blob, text.to_owned());
        }
        start = end + 2;
    }
    Ok(texts)
}
