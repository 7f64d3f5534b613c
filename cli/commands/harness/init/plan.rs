//! The changes that `init` or `init --undo` would make, and the record that lets one reverse the other.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_local::{
    files::write_private,
    input::{decode, read_text},
};
use crewbus_protocol::{limits::MIB, sha256};
use crewbus_repo::Project;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    change::{Change, Kind, MAX_FILE_BYTES, read},
    document::{Document, missing, unchanged_part},
    git_hooks,
};

/// What `init` has done to one file.
#[derive(Default, Serialize, Deserialize)]
struct Done {
    /// The file before that, if there was one.
    original: Option<Vec<u8>>,
    /// The hash of what we left. While the file has it, the original can simply be put back.
    left: String,
    additions: Vec<Map<String, Value>>,
}

pub struct Plan<'a> {
    project: &'a Project,
    record: BTreeMap<PathBuf, Done>,
    pub changes: Vec<Change>,
}

/// With the line endings of `model`.
fn ended_like(model: &str, text: &str) -> Vec<u8> {
    if model.contains("\r\n") { text.replace("\r\n", "\n").replace('\n', "\r\n").into() } else { text.into() }
}

impl<'a> Plan<'a> {
    pub fn new(project: &'a Project) -> Result<Self> {
        let file = project.init_record_path();
        let record = if file.exists() { serde_json::from_str(&read_text(&file, 256 * MIB)?)? } else { BTreeMap::new() };
        Ok(Self { project, record, changes: Vec::new() })
    }

    /// From the top of the worktree, if it is in there.
    pub fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.project.git.directory).unwrap_or(path).display().to_string()
    }

    fn open(&self, path: &Path) -> Result<(Option<Vec<u8>>, String, Document, Value)> {
        let (bytes, name) = (read(path)?, self.name(path));
        ensure!(
            bytes.as_ref().is_none_or(|bytes| bytes.len() <= MAX_FILE_BYTES),
            "{name} is over {MAX_FILE_BYTES} bytes"
        );
        let text = decode(bytes.as_deref().unwrap_or_default(), &name)?;
        let (document, value) = Document::parse(&text, &name)?;
        Ok((bytes, text, document, value))
    }

    pub fn add_settings(&mut self, path: PathBuf, wanted: &Value) -> Result<()> {
        let (before, text, mut document, present) = self.open(&path)?;
        let addition = missing(&present, wanted.as_object().expect("settings are an object"), &self.name(&path))?;
        if addition.is_empty() {
            return Ok(());
        }
        document.add(&addition);
        let after = ended_like(&text, &document.text());
        let done = self.record.entry(path.clone()).or_default();
        if before.is_none() || done.additions.is_empty() {
            *done = Done { original: before.clone(), left: sha256(&after), additions: Vec::new() };
        } else if before.as_ref().is_some_and(|before| sha256(before) == done.left) {
            done.left = sha256(&after);
        }
        done.additions.push(addition);
        self.changes.push(Change { path, before, after: Some(after), kind: Kind::Settings });
        Ok(())
    }

    /// `otherwise` is taken out of a file that another clone's `init` wrote.
    pub fn remove_settings(&mut self, path: PathBuf, otherwise: &[Value]) -> Result<()> {
        let done = self.record.remove(&path);
        if !path.exists() {
            return Ok(());
        }
        let (before, text, mut document, present) = self.open(&path)?;
        let after = match done {
            Some(done) if before.as_ref().is_some_and(|before| sha256(before) == done.left) => done.original,
            _ => {
                let unchanged = document.text();
                let guessed = otherwise
                    .iter()
                    .filter_map(Value::as_object)
                    .filter(|_| done.is_none() && text.contains("crewbus"));
                for ours in done.iter().flat_map(|done| &done.additions).chain(guessed) {
                    document.remove(&unchanged_part(&present, ours));
                }
                let rest = document.text();
                if rest == unchanged {
                    return Ok(());
                }
                let is_empty = rest.chars().all(|c| c.is_whitespace() || "{}".contains(c));
                (!is_empty || done.is_some_and(|done| done.original.is_some())).then(|| ended_like(&text, &rest))
            }
        };
        self.changes.push(Change { path, before, after, kind: Kind::Settings });
        Ok(())
    }

    /// The files in other worktrees that `init` has changed.
    pub fn recorded(&self) -> Vec<PathBuf> {
        self.record.keys().cloned().collect()
    }

    /// The record is never behind the files, so an interrupted run can be undone.
    pub fn carry_out(&self, is_undoing: bool, stays_attached: bool) -> Result<()> {
        let save = || write_private(&self.project.init_record_path(), &serde_json::to_string(&self.record)?);
        if is_undoing && self.changes.is_empty() && !self.project.init_record_path().exists() {
            return Ok(());
        }
        let _lock = git_hooks::lock(self.project)?;
        if !is_undoing {
            save()?;
        }
        for change in &self.changes {
            change.make().with_context(|| format!("cannot change {}", self.name(&change.path)))?;
        }
        match is_undoing {
            true if stays_attached => save()?,
            true => _ = fs::remove_file(self.project.init_record_path()),
            false => {}
        }
        Ok(())
    }
}
