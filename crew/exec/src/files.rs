//! Changing folders that an agent has been able to write.
//!
//! Any name there may have become a link to one of the owner's files, and any folder may have lost its permissions.
//! These functions follow no link. They are for when nothing is running in the slot.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

/// Gives the user every right on `root` and on each folder in it, and the right to read each file.
pub fn make_accessible(root: &Path) -> io::Result<()> {
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path)?;
        let mode = metadata.permissions().mode();
        let needed = if metadata.is_dir() { 0o700 } else { 0o400 };
        if !metadata.is_symlink() && mode & needed != needed {
            fs::set_permissions(&path, Permissions::from_mode(mode | needed))?;
        }
        if metadata.is_dir() {
            for entry in fs::read_dir(&path)? {
                pending.push(entry?.path());
            }
        }
    }
    Ok(())
}

/// Removes whatever is there, if anything is, read-only folders included.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
        Ok(metadata) if !metadata.is_dir() => fs::remove_file(path),
        Ok(_) => fs::remove_dir_all(path).or_else(|_| {
            make_accessible(path)?;
            fs::remove_dir_all(path)
        }),
    }
}

/// Replaces whatever is there with an empty folder.
pub fn make_empty_directory(path: &Path) -> io::Result<()> {
    remove(path)?;
    fs::create_dir_all(path)
}

/// Makes each part of `relative` a real folder under `root`, replacing a link or a file that is in the way.
pub fn make_directory_under(root: &Path, relative: &Path) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    for part in relative.components() {
        let Component::Normal(name) = part else {
            return Err(io::Error::other(format!("{} leads out of {}", relative.display(), root.display())));
        };
        path.push(name);
        if !fs::symlink_metadata(&path).is_ok_and(|metadata| metadata.is_dir()) {
            make_empty_directory(&path)?;
        }
    }
    Ok(path)
}

/// The path of `relative` under `root`, with nothing there yet and only real folders above it.
pub fn make_room_under(root: &Path, relative: &Path) -> io::Result<PathBuf> {
    let parent = make_directory_under(root, relative.parent().unwrap_or(Path::new("")))?;
    let name = relative.file_name().ok_or_else(|| io::Error::other(format!("{} has no name", relative.display())))?;
    let path = parent.join(name);
    remove(&path)?;
    Ok(path)
}

/// Whether `relative` is a folder under `root` that is reached through no link.
pub fn is_directory_under(root: &Path, relative: &Path) -> bool {
    let is_real = |part: &Path| fs::symlink_metadata(root.join(part)).is_ok_and(|metadata| metadata.is_dir());
    relative.ancestors().all(is_real)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_on_the_way_is_replaced_and_what_it_led_to_is_untouched() {
        let slot = tempfile::tempdir().unwrap();
        let owner = tempfile::tempdir().unwrap();
        fs::write(owner.path().join(".env"), "the owner's").unwrap();
        symlink(owner.path(), slot.path().join("config")).unwrap();
        assert!(!is_directory_under(slot.path(), Path::new("config")));

        fs::write(make_room_under(slot.path(), Path::new("config/.env")).unwrap(), "a copy").unwrap();
        assert_eq!(fs::read_to_string(owner.path().join(".env")).unwrap(), "the owner's");
        assert!(is_directory_under(slot.path(), Path::new("config")));
        assert!(make_room_under(slot.path(), Path::new("../outside")).is_err());
    }
}
