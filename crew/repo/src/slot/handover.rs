//! Records which slots have been handed over to a person who has taken a task. No worker or judge uses such a slot.
//!
//! Each record is a symbolic link to the slot's working tree, named after the task.

use std::{fs, io::ErrorKind, path::PathBuf};

use anyhow::Result;
use crewbus_protocol::TaskId;

use super::{
    Slot,
    filesystem::{links_in, try_create_link},
};
use crate::{Project, refs};

/// The folder of the links, in the user's git directory.
const HANDOVERS_FOLDER: &str = "crewbus/taken";

/// The record that a person has a slot.
pub struct Handover {
    /// The path of the symbolic link.
    pub link: PathBuf,
}

impl Handover {
    /// The task's id, as [`refs::encode_task_id`] writes it.
    pub fn encoded_task_id(&self) -> String {
        self.link.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }
}

impl Project {
    fn handover_link(&self, id: &TaskId) -> PathBuf {
        self.common_dir.join(HANDOVERS_FOLDER).join(refs::encode_task_id(id))
    }

    /// The folder of the slot that has been handed over for this task. A link whose slot is gone is removed.
    pub(super) fn handed_over_slot(&self, id: &TaskId) -> Result<Option<PathBuf>> {
        let link = self.handover_link(id);
        let Ok(tree) = fs::read_link(&link) else { return Ok(None) };
        if let Some(root) = tree.parent()
            && tree.exists()
            && self.slot_roots().is_ok_and(|known_roots| known_roots.iter().any(|known| known == root))
        {
            return Ok(Some(root.to_owned()));
        }
        fs::remove_file(link)?;
        Ok(None)
    }

    /// Renames the task's link, so that the next `task take` gets a new slot. The old slot remains the person's.
    pub fn detach_handover(&self, id: &TaskId) -> Result<()> {
        let link = self.handover_link(id);
        let renamed = link.with_added_extension(uuid::Uuid::new_v4().to_string());
        match fs::rename(&link, renamed) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl Slot {
    /// Reserves the slot for the person who has taken the task. Returns false if they already have one for it.
    pub fn hand_over(&self, id: &TaskId) -> Result<bool> {
        try_create_link(&self.project.handover_link(id), &self.checkout.tree)
    }

    /// The record that a person has this slot, if there is one.
    pub fn handover(&self) -> Option<Handover> {
        let links = links_in(&self.project.common_dir.join(HANDOVERS_FOLDER));
        let link = links.into_iter().find(|link| link.target == self.checkout.tree)?;
        Some(Handover { link: link.path })
    }

    pub(super) fn is_handed_over(&self) -> bool {
        self.state().is_user_worktree || self.handover().is_some()
    }
}
