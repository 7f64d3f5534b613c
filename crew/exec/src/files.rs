//! File operations for folders that an agent has been able to write.
//!
//! Any name in such a folder may have become a link to one of the owner's files, and any folder may have lost its
//! permissions. So the public functions here follow no link. Use them only while nothing is running in the slot.

use std::{
    fs::{self, DirEntry, Permissions},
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
        let needed_bits = if metadata.is_dir() { 0o700 } else { 0o400 };
        if !metadata.is_symlink() && mode & needed_bits != needed_bits {
            fs::set_permissions(&path, Permissions::from_mode(mode | needed_bits))?;
        }

        if metadata.is_dir() {
            for entry in fs::read_dir(&path)? {
                pending.push(entry?.path());
            }
        }
    }
    Ok(())
}

/// Removes the file, link or folder at `path`, even if it is read-only. It is no error if nothing is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
        Ok(metadata) if !metadata.is_dir() => fs::remove_file(path),
        Ok(_) => remove_directory(path),
    }
}

fn remove_directory(path: &Path) -> io::Result<()> {
    if fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    make_accessible(path)?;
    fs::remove_dir_all(path)
}

/// Replaces whatever is at `path` with an empty folder.
pub fn make_empty_directory(path: &Path) -> io::Result<()> {
    remove(path)?;
    fs::create_dir_all(path)
}

/// Makes each part of `relative` a real folder under `root`, replacing a link or a file that is in the way. Returns
/// the whole path.
pub fn make_directory_under(root: &Path, relative: &Path) -> io::Result<PathBuf> {
    let mut path = root.to_owned();
    for part in relative.components() {
        let Component::Normal(name) = part else {
            return Err(io::Error::other(format!("{} leads out of {}", relative.display(), root.display())));
        };
        path.push(name);
        if !is_real_directory(&path) {
            make_empty_directory(&path)?;
        }
    }
    Ok(path)
}

/// Prepares to create `relative` under `root`: makes real folders above it, and removes whatever is there. Returns the
/// whole path.
pub fn clear_path_under(root: &Path, relative: &Path) -> io::Result<PathBuf> {
    let parent = make_directory_under(root, relative.parent().unwrap_or(Path::new("")))?;
    let name = relative.file_name().ok_or_else(|| io::Error::other(format!("{} has no name", relative.display())))?;
    let path = parent.join(name);
    remove(&path)?;
    Ok(path)
}

/// Whether `relative` is a folder under `root` that is reached through no link.
pub fn is_directory_under(root: &Path, relative: &Path) -> bool {
    relative.ancestors().all(|ancestor| is_real_directory(&root.join(ancestor)))
}

/// Whether `path` is a folder, and not a link to one.
fn is_real_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}

/// The entries of a folder, without those that cannot be read. A folder that cannot be listed has none.
pub(crate) fn readable_entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Whether `path` is an executable file, or a link to one.
pub(crate) fn is_executable_file(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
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

        let copy = clear_path_under(slot.path(), Path::new("config/.env")).unwrap();
        fs::write(copy, "a copy").unwrap();
        assert_eq!(fs::read_to_string(owner.path().join(".env")).unwrap(), "the owner's");
        assert!(is_directory_under(slot.path(), Path::new("config")));
        assert!(clear_path_under(slot.path(), Path::new("../outside")).is_err());
    }
}
