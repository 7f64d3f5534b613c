//! Private files and directories, lock files, and paths.

use std::{
    fs::{DirBuilder, File, TryLockError},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_protocol::Refusal;

/// Makes a directory that only its owner can enter.
pub fn create_private_directory(path: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700);
    builder.create(path).with_context(|| format!("cannot make {}", path.display()))
}

/// Replaces a file in one step. Only its owner can read it.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let directory = path.parent().expect("a file is in a directory");
    create_private_directory(directory)?;
    write_atomically(directory, path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn write_atomically(directory: &Path, path: &Path, text: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Opens a file that exists only to be locked, and creates it if need be. It does not take the lock.
pub fn open_lock_file(path: &Path) -> Result<File> {
    create_private_directory(path.parent().expect("a file is in a directory"))?;
    let file = File::options().read(true).append(true).create(true).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// Waits for the lock and takes it. The lock lasts until the file is closed.
pub fn acquire_lock(path: &Path) -> Result<File> {
    let file = open_lock_file(path)?;
    file.lock().with_context(|| format!("cannot lock {}", path.display()))?;
    Ok(file)
}

/// Takes the lock, unless another process has it. The lock lasts until the file is closed.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = open_lock_file(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

/// An absolute path, split where it stops existing.
pub struct ResolvedPath {
    /// The longest part that exists, with its symbolic links followed.
    pub existing: PathBuf,
    /// The rest, which is empty if the whole path exists.
    pub missing: PathBuf,
}

/// Resolves a path that may name a file which does not exist yet.
pub fn resolve(path: &Path) -> Result<ResolvedPath> {
    let path = std::path::absolute(path).map_err(|_| Refusal::invalid("resources", "a path cannot be empty"))?;
    for ancestor in path.ancestors() {
        if let Ok(existing) = ancestor.canonicalize() {
            let missing = path.strip_prefix(ancestor)?.to_owned();
            return Ok(ResolvedPath { existing, missing });
        }
    }
    unreachable!("the root exists")
}
