//! Keeps a harness's session after its attempt, so that a rework can continue it.
//!
//! A slot's home is cleared after each run, so the session's files are copied to a folder of the slot that no agent can
//! write. They stay in that slot, because the conversation is full of its paths.

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use crewbus_exec::{SlotPaths, files};
use crewbus_harness::Harness;
use crewbus_protocol::{Fence, limits::MIB, sha256, task::Task};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use walkdir::WalkDir;

/// A slot keeps the sessions of this many of its latest tasks.
const MAX_SESSIONS: usize = 100;
/// A larger session is not kept.
const MAX_SESSION_BYTES: u64 = 64 * MIB as u64;
/// Gemini CLI puts only this much of a session's id in the name of its file.
const ID_PREFIX_CHARS: usize = 8;
const RECORD_FILE: &str = "session.json";
const FILES_FOLDER: &str = "files";

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub harness: Harness,
    pub id: Uuid,
    /// The attempt that last ran in it.
    pub fence: Option<Fence>,
}

/// The place for one task's session in one slot.
pub struct KeptSession {
    slot_root: PathBuf,
    folder: PathBuf,
}

impl KeptSession {
    pub fn of(task: &Task, slot: &SlotPaths) -> Self {
        // Another ledger may have had a task with the same id.
        let name = sha256(format!("{} {}", task.id, task.created_at));
        Self { slot_root: slot.root.clone(), folder: slot.root.join("sessions").join(name) }
    }

    /// Returns `None` if none is kept, or if it cannot be read.
    pub fn read(&self) -> Option<Session> {
        serde_json::from_slice(&fs::read(self.folder.join(RECORD_FILE)).ok()?).ok()
    }

    /// Copies the session's files out of the harness's folder. Nothing may be running in the slot.
    pub fn save_files(&self, id: Uuid, harness_folder: &Path) -> Result<()> {
        files::make_empty_directory(&self.folder)?;
        // Outside the slot, as when there is no sandbox, the harness keeps its files by itself.
        if harness_folder
            .strip_prefix(&self.slot_root)
            .is_ok_and(|path| files::is_directory_under(&self.slot_root, path))
        {
            let id_prefix = &id.to_string()[..ID_PREFIX_CHARS];
            let mut total_bytes = 0;
            for file in regular_files(harness_folder).filter(|file| file.to_string_lossy().contains(id_prefix)) {
                total_bytes += harness_folder.join(&file).metadata()?.len();
                ensure!(total_bytes <= MAX_SESSION_BYTES, "it is larger than {MAX_SESSION_BYTES} bytes");
                let copy = files::clear_path_under(&self.folder, &Path::new(FILES_FOLDER).join(&file))?;
                fs::copy(harness_folder.join(file), copy)?;
            }
        }
        Ok(())
    }

    /// Makes the session one that can be resumed, once its files are saved.
    pub fn save_record(&self, session: &Session) -> Result<()> {
        fs::write(self.folder.join(RECORD_FILE), serde_json::to_vec(session)?)?;
        self.remove_oldest()
    }

    /// Puts the session's files back into the harness's folder.
    pub fn restore(&self, harness_folder: &Path) -> Result<()> {
        let Ok(folder_in_slot) = harness_folder.strip_prefix(&self.slot_root) else { return Ok(()) };
        let kept_files = self.folder.join(FILES_FOLDER);
        for file in regular_files(&kept_files) {
            let destination = files::clear_path_under(&self.slot_root, &folder_in_slot.join(&file))?;
            fs::copy(kept_files.join(file), destination)?;
        }
        Ok(())
    }

    fn remove_oldest(&self) -> Result<()> {
        let all_sessions = self.folder.parent().expect("a session is in a folder");
        let mut folders: Vec<_> = fs::read_dir(all_sessions)?.flatten().collect();
        folders.sort_by_cached_key(|folder| Reverse(folder.metadata().and_then(|metadata| metadata.modified()).ok()));
        for folder in folders.iter().skip(MAX_SESSIONS) {
            files::remove(&folder.path())?;
        }
        Ok(())
    }
}

/// The files under a folder, relative to it. No link is followed or listed.
fn regular_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(folder).follow_root_links(false).into_iter().flatten();
    let found = entries.filter(|entry| entry.file_type().is_file());
    found.filter_map(move |entry| Some(entry.path().strip_prefix(folder).ok()?.to_owned()))
}
