//! Finds or makes a slot for an agent, and removes one that is no longer needed.

use anyhow::Result;
use crewbus_protocol::Name;

use super::{Slot, filesystem::move_aside, locations};
use crate::Project;

impl Slot {
    /// Locks the first of the agent's slots (`NAME`, `NAME.2` and so on) that nobody is using, making it if need be.
    ///
    /// If a killed worker has left an attempt's work there, that is saved first.
    pub async fn claim(project: &Project, agent: &Name) -> Result<Self> {
        let directory = project.slots_directory()?;
        for index in 1.. {
            let name = if index == 1 { agent.to_string() } else { format!("{agent}.{index}") };
            let root = directory.join(name);
            if root.exists() && !root.is_dir() {
                move_aside(&root, &root)?;
            }
            if let Some(slot) = Self::open(project, &root, agent)?
                && !slot.is_handed_over()
            {
                slot.save_unfinished_attempt().await?;
                return Ok(slot);
            }
        }
        unreachable!("the range has no end")
    }

    /// Saves any work that is in the slot, deletes the slot's content and frees its number.
    pub async fn remove(self) -> Result<()> {
        self.save_unfinished_attempt().await?;
        self.unpin().await;
        if self.state().is_user_worktree {
            let tree = self.paths.tree();
            self.project.git.run(&["worktree", "remove", "--force", &tree.to_string_lossy()]).await?;
        }
        self.wipe()?;
        locations::release_slot_number(&self.paths.root)
    }
}
