//! The changes that `init` or `init --undo` would make, and the record that lets the second reverse the first.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_local::{
    files::write_private,
    input::{decode, read_text},
};
use crewbus_protocol::{limits::MIB, sha256};
use crewbus_repo::{Project, block_on};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    preview::ChangePreview,
    settings::{Document, Fields, missing_fields, removable_fields},
};
use crate::{
    file_change::{ChangeKind, FileChange, MAX_FILE_BYTES, read_if_exists},
    git_hooks,
};

const MAX_RECORD_BYTES: usize = 256 * MIB;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Attach,
    /// Some harnesses are detached, and the project stays attached.
    DetachSome,
    DetachAll,
}

/// The changes to make to a project's files. Nothing is written until [`Self::apply`].
pub struct Plan {
    project: Project,
    purpose: Purpose,
    /// The record of what `init` has done to each settings file, as it will be once this plan is applied. It is stored
    /// in the git directory, and a project counts as attached for as long as that file exists.
    record: BTreeMap<PathBuf, FileRecord>,
    changes: Vec<FileChange>,
}

/// What `init` has done to one settings file.
#[derive(Default, Serialize, Deserialize)]
struct FileRecord {
    /// The file's content before that, if it existed.
    original: Option<Vec<u8>>,
    /// The hash of what `init` wrote. While the file still has this hash, the original can simply be put back.
    #[serde(rename = "left")]
    written_hash: String,
    /// The settings that each run of `init` added.
    additions: Vec<Fields>,
}

/// A settings file as it is on disk now.
struct SettingsFile {
    /// `None` if there is no such file.
    bytes: Option<Vec<u8>>,
    text: String,
    document: Document,
    settings: Value,
}

impl SettingsFile {
    /// `name` is what messages call the file.
    fn read(path: &Path, name: &str) -> Result<Self> {
        let bytes = read_if_exists(path)?;
        let content = bytes.as_deref().unwrap_or_default();
        ensure!(content.len() <= MAX_FILE_BYTES, "{name} is over {MAX_FILE_BYTES} bytes");
        let text = decode(content, name)?;
        let (document, settings) = Document::parse(&text, name)?;
        Ok(Self { bytes, text, document, settings })
    }

    fn is_as_init_wrote_it(&self, record: &FileRecord) -> bool {
        self.bytes.as_ref().is_some_and(|bytes| sha256(bytes) == record.written_hash)
    }

    /// The document as it has been edited, with the line endings that the file had.
    fn edited_bytes(&self) -> Vec<u8> {
        let edited = self.document.text();
        if self.text.contains("\r\n") {
            edited.replace("\r\n", "\n").replace('\n', "\r\n").into()
        } else {
            edited.into()
        }
    }

    fn is_empty_after_edits(&self) -> bool {
        self.document.text().chars().all(|c| c.is_whitespace() || c == '{' || c == '}')
    }
}

impl Plan {
    pub(super) fn new(project: Project, purpose: Purpose) -> Result<Self> {
        let record_path = project.init_record_path();
        let record = if record_path.exists() {
            serde_json::from_str(&read_text(&record_path, MAX_RECORD_BYTES)?)?
        } else {
            BTreeMap::new()
        };
        Ok(Self { project, purpose, record, changes: Vec::new() })
    }

    /// The names of the files that would change.
    pub fn changed_files(&self) -> Vec<String> {
        self.changes.iter().map(|change| self.name_of(&change.path)).collect()
    }

    pub fn previews(&self) -> Vec<ChangePreview> {
        self.changes.iter().map(|change| ChangePreview::of(change, self.name_of(&change.path))).collect()
    }

    /// A file's path from the top of the worktree, or its full path if it is elsewhere.
    fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(&self.project.git.directory).unwrap_or(path).display().to_string()
    }

    /// The settings files, in any worktree, that `init` has changed and that this plan does not yet restore.
    pub(super) fn recorded_files(&self) -> Vec<PathBuf> {
        self.record.keys().cloned().collect()
    }

    /// Adds changes that need no record, because they can be reversed by looking at the files.
    pub(super) fn add_changes(&mut self, changes: Vec<FileChange>) {
        self.changes.extend(changes);
    }

    /// Plans to add to a file the part of `wanted` that it lacks.
    pub(super) fn add_settings(&mut self, path: PathBuf, wanted: &Value) -> Result<()> {
        let name = self.name_of(&path);
        let mut file = SettingsFile::read(&path, &name)?;
        let addition = missing_fields(&file.settings, wanted.as_object().expect("settings are an object"), &name)?;
        if addition.is_empty() {
            return Ok(());
        }
        file.document.add(&addition);
        let after = file.edited_bytes();

        // If the user has edited the file since an earlier `init`, the hash is left as it is. `--undo` then takes out
        // only the additions, and keeps the user's edit.
        let record = self.record.entry(path.clone()).or_default();
        if file.bytes.is_none() || record.additions.is_empty() {
            *record = FileRecord { original: file.bytes.clone(), written_hash: sha256(&after), additions: Vec::new() };
        } else if file.is_as_init_wrote_it(record) {
            record.written_hash = sha256(&after);
        }
        record.additions.push(addition);

        self.changes.push(FileChange { path, before: file.bytes, after: Some(after), kind: ChangeKind::Settings });
        Ok(())
    }

    /// Plans to take out of a file what `init` added to it.
    ///
    /// There is no record of that if `init` was run in another clone. Then `likely_additions` are taken out instead.
    pub(super) fn remove_settings(&mut self, path: PathBuf, likely_additions: &[Value]) -> Result<()> {
        let record = self.record.remove(&path);
        if !path.exists() {
            return Ok(());
        }
        let mut file = SettingsFile::read(&path, &self.name_of(&path))?;

        let additions: Vec<&Fields> = match &record {
            Some(record) if file.is_as_init_wrote_it(record) => {
                let after = record.original.clone();
                self.changes.push(FileChange { path, before: file.bytes, after, kind: ChangeKind::Settings });
                return Ok(());
            }
            Some(record) => record.additions.iter().collect(),
            None if file.text.contains("crewbus") => likely_additions.iter().filter_map(Value::as_object).collect(),
            None => return Ok(()),
        };

        let unedited_text = file.document.text();
        for addition in additions {
            file.document.remove(&removable_fields(&file.settings, addition));
        }
        if file.document.text() == unedited_text {
            return Ok(());
        }

        let existed_before_init = record.is_some_and(|record| record.original.is_some());
        let after = if file.is_empty_after_edits() && !existed_before_init { None } else { Some(file.edited_bytes()) };
        self.changes.push(FileChange { path, before: file.bytes, after, kind: ChangeKind::Settings });
        Ok(())
    }

    /// Makes the changes. The record is saved before settings are added, and after they are removed. So a run that is
    /// interrupted can always be undone.
    pub fn apply(&self) -> Result<()> {
        let was_attached = self.project.init_record_path().exists();
        if self.purpose != Purpose::Attach && self.changes.is_empty() && !was_attached {
            return Ok(());
        }

        let _lock = git_hooks::lock(&self.project)?;
        if self.purpose == Purpose::Attach {
            self.save_record()?;
            block_on(async || self.project.remember_initial_base().await)?;
        }
        for change in &self.changes {
            change.apply().with_context(|| format!("cannot change {}", self.name_of(&change.path)))?;
        }
        match self.purpose {
            Purpose::Attach => {}
            Purpose::DetachSome if was_attached => self.save_record()?,
            Purpose::DetachSome | Purpose::DetachAll => {
                self.remove_record();
                self.project.forget_initial_base()?;
            }
        }
        Ok(())
    }

    fn save_record(&self) -> Result<()> {
        write_private(&self.project.init_record_path(), &serde_json::to_string(&self.record)?)
    }

    fn remove_record(&self) {
        let path = self.project.init_record_path();
        // There is no record if `init` was run in another clone.
        if let Err(error) = fs::remove_file(&path)
            && error.kind() != ErrorKind::NotFound
        {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }
}
