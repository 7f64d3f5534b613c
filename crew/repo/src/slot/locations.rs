//! Where the slots are on disk, and which number each has.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_local::{files::create_private_directory, home::Home};
use crewbus_protocol::sha256;

use super::{
    filesystem::{entries_in, links_in, try_create_link, was_moved_aside},
    state::{AttemptId, STATE_FILE, SlotState},
};
use crate::Project;

/// The folder that holds the slots of all the projects that use this `CREWBUS_HOME`.
///
/// It is outside the home, so that going up from a slot never leads to the tokens. But a home that is a mounted volume
/// may have nothing writable beside it, and then the slots are inside it.
pub fn slots_root() -> Result<PathBuf> {
    let home = Home::find()?;
    let outside_home = preferred_slots_root(home.path(), std::env::home_dir().as_deref());
    let inside_home = home.join("crewbus-slots");
    if !inside_home.exists() && create_private_directory(&outside_home).is_ok() {
        return Ok(outside_home.canonicalize()?);
    }
    create_private_directory(&inside_home)?;
    Ok(inside_home.canonicalize()?)
}

/// The path of `crewbus_home` with `-slots` added.
///
/// Web servers and globs skip a path with a hidden part, and many build scripts break on a space. So if the path goes
/// through a folder of the user's such as `.local` or `Application Support`, the slots go directly in `user_home`.
fn preferred_slots_root(crewbus_home: &Path, user_home: Option<&Path>) -> PathBuf {
    let mut beside_home = crewbus_home.components().as_path().to_owned();
    beside_home.as_mut_os_string().push("-slots");

    let Some(user_home) = user_home else { return beside_home };
    let Ok(relative) = beside_home.strip_prefix(user_home) else { return beside_home };
    let is_awkward = |part: &str| part.starts_with('.') || part.contains(' ');
    if !relative.iter().any(|part| is_awkward(&part.to_string_lossy())) {
        return beside_home;
    }

    let name = relative.file_name().unwrap_or_default().to_string_lossy();
    user_home.join(name.trim_start_matches('.').replace(' ', "-"))
}

/// The folder in which each number that is in use is a symbolic link to its slot.
fn numbers_directory() -> Result<PathBuf> {
    Ok(slots_root()?.join("numbers"))
}

/// The slot's number. If it has none yet, it gets the lowest that is free.
pub fn slot_number(slot_root: &Path) -> Result<u32> {
    let numbers = numbers_directory()?;
    if let Some(number) = existing_number(&numbers, slot_root) {
        return Ok(number);
    }
    let mut number = 1;
    while !try_create_link(&numbers.join(number.to_string()), slot_root)? {
        number += 1;
    }
    Ok(number)
}

fn existing_number(numbers: &Path, slot_root: &Path) -> Option<u32> {
    let link = links_in(numbers).into_iter().find(|link| link.target == slot_root)?;
    link.path.file_name()?.to_str()?.parse().ok()
}

pub fn release_slot_number(slot_root: &Path) -> Result<()> {
    for link in links_in(&numbers_directory()?) {
        if link.target == slot_root {
            fs::remove_file(link.path)?;
        }
    }
    Ok(())
}

impl Project {
    /// A short id that distinguishes this clone from the others that use the same `CREWBUS_HOME`.
    pub fn clone_id(&self) -> String {
        sha256(self.common_dir.as_os_str().as_encoded_bytes())[..12].to_owned()
    }

    /// The folder that holds this clone's slots.
    pub(super) fn slots_directory(&self) -> Result<PathBuf> {
        Ok(slots_root()?.join(self.clone_id()))
    }

    /// The folder of each of this clone's slots that has been used.
    pub fn slot_roots(&self) -> Result<Vec<PathBuf>> {
        let has_been_used = |root: &Path| root.join("git").is_dir() || root.join(STATE_FILE).exists();
        let mut roots = entries_in(&self.slots_directory()?);
        roots.retain(|root| !was_moved_aside(root) && has_been_used(root));
        Ok(roots)
    }

    /// The folder of the slot that has an attempt's unsaved work, if any has.
    pub(super) fn slot_with_attempt(&self, attempt: &AttemptId) -> Result<Option<PathBuf>> {
        Ok(self.slot_roots()?.into_iter().find(|root| SlotState::read(root).attempt.as_ref() == Some(attempt)))
    }
}
