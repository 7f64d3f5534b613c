//! The changes that `init` or `init --undo` would make, and the record that lets one reverse the other.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use crewbus_protocol::{limits::MIB, sha256};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    document::{Document, missing, unchanged_part},
    script,
};
use crate::{
    home::write_private,
    input::{decode, read_text},
    project::Project,
};

const FILE_BYTES: usize = MIB;

/// What `init` has done to one file.
#[derive(Default, Serialize, Deserialize)]
struct Done {
    /// The file before that, if there was one.
    original: Option<Vec<u8>>,
    /// The hash of what we left. While the file has it, the original can simply be put back.
    left: String,
    additions: Vec<Map<String, Value>>,
}

pub struct Change {
    pub path: PathBuf,
    pub before: Option<Vec<u8>>,
    /// `None` removes the file.
    pub after: Option<Vec<u8>>,
    is_hook: bool,
}

pub struct Plan<'a> {
    project: &'a Project,
    record: BTreeMap<PathBuf, Done>,
    pub changes: Vec<Change>,
}

fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match fs::File::open(path).and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        read => read.map(|_| Some(bytes)).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// With the line endings of `model`.
fn ended_like(model: &str, text: &str) -> Vec<u8> {
    if model.contains("\r\n") { text.replace("\r\n", "\n").replace('\n', "\r\n").into() } else { text.into() }
}

impl<'a> Plan<'a> {
    pub fn new(project: &'a Project) -> Result<Self> {
        let file = project.attachment();
        let record = if file.exists() { serde_json::from_str(&read_text(&file, 256 * MIB)?)? } else { BTreeMap::new() };
        Ok(Self { project, record, changes: Vec::new() })
    }

    /// From the top of the worktree, if it is in there.
    pub fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.project.git.directory).unwrap_or(path).display().to_string()
    }

    fn open(&self, path: &Path) -> Result<(Option<Vec<u8>>, String, Document, Value)> {
        let (bytes, name) = (read(path)?, self.name(path));
        ensure!(bytes.as_ref().is_none_or(|bytes| bytes.len() <= FILE_BYTES), "{name} is over {FILE_BYTES} bytes");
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
        self.changes.push(Change { path, before, after: Some(after), is_hook: false });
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
        self.changes.push(Change { path, before, after, is_hook: false });
        Ok(())
    }

    /// The files in other worktrees that `init` has changed.
    pub fn recorded(&self) -> Vec<PathBuf> {
        self.record.keys().cloned().collect()
    }

    pub fn add_hook(&mut self, path: PathBuf, hook: &str, fallback: Option<&str>) -> Result<()> {
        let before = read(&path)?;
        let text =
            before.as_deref().and_then(|bytes| std::str::from_utf8(bytes).ok()).filter(|text| text.len() <= FILE_BYTES);
        if text.is_some_and(script::has_block) {
            return Ok(());
        }
        // A link's target may be shared, and a hook that is switched off must stay so.
        let own = fs::symlink_metadata(&path).ok();
        let is_editable = own.as_ref().is_some_and(|own| own.is_file() && own.permissions().mode() & 0o100 != 0);
        let change = match text.filter(|_| is_editable).and_then(|text| script::with_block(text, hook, fallback)) {
            Some(after) => Change { path, before, after: Some(after.into()), is_hook: true },
            None => {
                let aside = script::aside(&path);
                ensure!(
                    own.is_none() || !aside.exists(),
                    "{} is in the way; remove it or put it back",
                    self.name(&aside)
                );
                Change {
                    after: Some(script::new(hook, fallback, own.is_some()).into()),
                    path,
                    before: None,
                    is_hook: true,
                }
            }
        };
        self.changes.push(change);
        Ok(())
    }

    pub fn remove_hook(&mut self, path: PathBuf) -> Result<()> {
        let before = read(&path)?;
        if let Some(text) =
            before.as_deref().and_then(|bytes| std::str::from_utf8(bytes).ok()).filter(|text| script::has_block(text))
        {
            self.changes.push(Change {
                after: script::without_block(text).map(Into::into),
                path,
                before,
                is_hook: true,
            });
        }
        Ok(())
    }

    /// The record is never behind the files, so an interrupted run can be undone.
    pub fn carry_out(&self, is_undoing: bool, stays_attached: bool) -> Result<()> {
        let save = || write_private(&self.project.attachment(), &serde_json::to_string(&self.record)?);
        if !is_undoing {
            save()?;
        }
        for change in &self.changes {
            change.make().with_context(|| format!("cannot change {}", self.name(&change.path)))?;
        }
        match is_undoing {
            true if stays_attached => save()?,
            true => _ = fs::remove_file(self.project.attachment()),
            false => {}
        }
        Ok(())
    }
}

impl Change {
    /// A hook of the user's that is moved out of the way, to be run by ours.
    pub fn moves_aside(&self) -> bool {
        self.is_hook && self.before.is_none() && fs::symlink_metadata(&self.path).is_ok()
    }

    /// Writing in place keeps a link, and the file's mode.
    fn make(&self) -> std::io::Result<()> {
        let (path, directory) = (&self.path, self.path.parent().expect("a file is in a directory"));
        let alias = script::alias(path);
        let aliases = alias.parent().expect("it is in a directory");
        let Some(after) = &self.after else {
            fs::remove_file(path)?;
            if !self.is_hook {
                _ = fs::remove_dir(directory);
            } else if fs::rename(script::aside(path), path).is_ok() {
                _ = fs::remove_file(&alias).and_then(|()| fs::remove_dir(aliases));
            }
            return Ok(());
        };
        if self.moves_aside() {
            let kept = script::aside(path);
            fs::create_dir_all(aliases)?;
            std::os::unix::fs::symlink(Path::new("..").join(kept.file_name().expect("it is a file")), &alias)?;
            fs::rename(path, kept)?;
        }
        fs::create_dir_all(directory)?;
        fs::write(path, after)?;
        if self.is_hook && self.before.is_none() {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755))
        } else {
            Ok(())
        }
    }
}
