//! Small file operations that the parts of a slot share.

use std::{
    fs::{self, Metadata, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_local::files::create_private_directory;

/// A symbolic link.
pub struct Link {
    pub path: PathBuf,
    pub target: PathBuf,
}

/// The paths of what is in a folder. Whatever cannot be read is left out, so a missing folder counts as empty.
pub fn entries_in(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    entries.flatten().map(|entry| entry.path()).collect()
}

pub fn links_in(folder: &Path) -> Vec<Link> {
    let mut links = Vec::new();
    for path in entries_in(folder) {
        if let Ok(target) = fs::read_link(&path) {
            links.push(Link { path, target });
        }
    }
    links
}

/// Makes a symbolic link, and returns false if `path` exists already. This is atomic, so only one process can succeed.
pub fn try_create_link(path: &Path, target: &Path) -> Result<bool> {
    create_private_directory(path.parent().expect("a link is in a directory"))?;
    match symlink(target, path) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Lets the user read, write and enter one folder.
pub fn make_writable(folder: &Path) -> io::Result<()> {
    add_permissions(folder, &fs::symlink_metadata(folder)?, 0o700)
}

/// Adds these permission bits to a file or a folder, unless it has them all.
pub fn add_permissions(path: &Path, metadata: &Metadata, bits: u32) -> io::Result<()> {
    let mode = metadata.permissions().mode();
    if mode & bits != bits {
        fs::set_permissions(path, Permissions::from_mode(mode | bits))?;
    }
    Ok(())
}

/// Renames a slot, or one of its folders, to `SLOT.kept-TIME` beside the slot. Returns the new path.
pub fn move_aside(slot_root: &Path, folder: &Path) -> Result<PathBuf> {
    let extension = chrono::Utc::now().format("kept-%Y%m%d-%H%M%S%.6f").to_string();
    let new_path = slot_root.with_added_extension(extension);
    make_writable(folder)?;
    fs::rename(folder, &new_path).with_context(|| format!("cannot move {} aside", folder.display()))?;
    Ok(new_path)
}

/// Whether [`move_aside`] gave this path its name.
pub fn was_moved_aside(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().contains(".kept-"))
}

/// The same path with no slash at its end. Git prints one after the name of a folder.
pub fn without_trailing_slash(path: &Path) -> PathBuf {
    path.components().collect()
}
