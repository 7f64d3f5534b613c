//! Where slots are, and their numbers.

use std::{
    fs,
    io::ErrorKind,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_local::home::{Home, make_directory};
use crewbus_protocol::sha256;

use super::{AttemptId, STATE_FILE, State};
use crate::Project;

pub struct Link {
    pub name: PathBuf,
    pub target: PathBuf,
}

pub fn links_in(directory: &Path) -> Vec<Link> {
    let names = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    names.filter_map(|name| Some(Link { target: fs::read_link(&name).ok()?, name })).collect()
}

/// Makes a link unless there is one, and says whether it did.
pub fn make_link(name: &Path, target: &Path) -> Result<bool> {
    make_directory(name.parent().expect("a link is in a directory"))?;
    match symlink(target, name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => Ok(made.map(|()| true)?),
    }
}

/// Beside the home, unless that is in a folder of the user's such as `.local` or `Application Support`. Web servers and
/// globs skip a path with a hidden part, and many build scripts break on a space.
fn preferred_root(home: &Path, user: Option<&Path>) -> PathBuf {
    let mut beside = home.components().as_path().as_os_str().to_owned();
    beside.push("-slots");
    let beside = PathBuf::from(beside);
    let Some(user) = user else { return beside };
    let Ok(inner) = beside.strip_prefix(user) else { return beside };
    let is_awkward = |part: &str| part.starts_with('.') || part.contains(' ');
    if !inner.iter().any(|part| is_awkward(&part.to_string_lossy())) {
        return beside;
    }
    let name = inner.file_name().unwrap_or_default().to_string_lossy();
    user.join(name.trim_start_matches('.').replace(' ', "-"))
}

/// The folder of all this home's slots. It is outside the home, so that no way up from a slot leads to the tokens. A
/// home that is a mounted volume may have nothing writable beside it, and then has its slots inside.
pub fn root() -> Result<PathBuf> {
    let home = Home::find()?;
    let outside = preferred_root(home.path(), std::env::home_dir().as_deref());
    let inside = home.join("crewbus-slots");
    if !inside.exists() && make_directory(&outside).is_ok() {
        return Ok(outside.canonicalize()?);
    }
    make_directory(&inside)?;
    Ok(inside.canonicalize()?)
}

pub fn number_of(slot: &Path) -> Result<u32> {
    let numbers = root()?.join("numbers");
    let own = links_in(&numbers).into_iter().find(|link| link.target == slot);
    if let Some(number) = own.and_then(|link| link.name.file_name()?.to_str()?.parse().ok()) {
        return Ok(number);
    }
    let mut number = 1;
    while !make_link(&numbers.join(number.to_string()), slot)? {
        number += 1;
    }
    Ok(number)
}

pub fn free_number_of(slot: &Path) -> Result<()> {
    for link in links_in(&root()?.join("numbers")).into_iter().filter(|link| link.target == slot) {
        fs::remove_file(link.name)?;
    }
    Ok(())
}

impl Project {
    /// Tells this clone from others in a home.
    pub fn key(&self) -> String {
        sha256(self.common.as_os_str().as_encoded_bytes())[..12].to_owned()
    }

    pub(super) fn slots_directory(&self) -> Result<PathBuf> {
        Ok(root()?.join(self.key()))
    }

    /// The folder of each slot that has been used.
    pub fn slots(&self) -> Result<Vec<PathBuf>> {
        let folders = fs::read_dir(self.slots_directory()?).into_iter().flatten().flatten().map(|entry| entry.path());
        let is_put_aside =
            |root: &PathBuf| root.to_string_lossy().rsplit('/').next().is_some_and(|name| name.contains(".kept-"));
        Ok(folders
            .filter(|root| !is_put_aside(root) && (root.join("git").is_dir() || root.join(STATE_FILE).exists()))
            .collect())
    }

    /// The slot that has an attempt's work, if that has not been saved for good.
    pub(super) fn slot_of(&self, attempt: &AttemptId) -> Result<Option<PathBuf>> {
        Ok(self.slots()?.into_iter().find(|root| State::read(root).attempt.as_ref() == Some(attempt)))
    }
}
