//! One change to one file, which can be shown before it is made.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_protocol::limits::MIB;

use super::script::RENAMED;

pub const MAX_FILE_BYTES: usize = MIB;

pub struct Change {
    pub path: PathBuf,
    pub before: Option<Vec<u8>>,
    /// `None` removes the file.
    pub after: Option<Vec<u8>>,
    pub kind: Kind,
}

#[derive(PartialEq)]
pub enum Kind {
    Settings,
    Hook,
    /// The hook that is at the path is renamed first, to be run by ours.
    HookAfterRename,
    /// The hook that was renamed from `original` takes the place of ours.
    RenameBack {
        original: PathBuf,
    },
}

/// `None` if there is no such file. Of one over [`MAX_FILE_BYTES`] it gives one byte more.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(|_| Some(bytes)).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Where a hook that is not a shell script is kept.
pub fn renamed(hook: &Path) -> PathBuf {
    hook.with_added_extension(RENAMED)
}

/// A link to the renamed hook under its own name, since some hooks go by the name that they are run under.
fn alias(hook: &Path) -> PathBuf {
    hook.with_file_name(RENAMED).join(hook.file_name().expect("a hook is a file"))
}

fn parent(file: &Path) -> &Path {
    file.parent().expect("a file is in a directory")
}

/// Removes its directory too, if nothing else is in there.
fn remove_with_directory(file: &Path) -> io::Result<()> {
    fs::remove_file(file)?;
    // This fails if the directory has other files, and then it is meant to stay.
    _ = fs::remove_dir(parent(file));
    Ok(())
}

/// Replaces the file in one step, since a shell may be in the middle of reading it.
fn write_hook(path: &Path, text: &[u8]) -> io::Result<()> {
    let permissions = fs::metadata(path).map_or(Permissions::from_mode(0o755), |own| own.permissions());
    let mut file = tempfile::NamedTempFile::new_in(parent(path))?;
    file.write_all(text)?;
    file.as_file().set_permissions(permissions)?;
    // It is closed first, since a file that is open for writing cannot be run.
    Ok(file.into_temp_path().persist(path)?)
}

fn rename_hook(hook: &Path) -> io::Result<()> {
    let kept = renamed(hook);
    let alias = alias(hook);
    fs::create_dir_all(parent(&alias))?;
    match symlink(Path::new("..").join(kept.file_name().expect("a hook is a file")), &alias) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => fs::rename(hook, kept),
    }
}

/// The user may have deleted the renamed hook or its alias.
fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

impl Change {
    pub fn make(&self) -> io::Result<()> {
        let path = &self.path;
        if self.after.is_some() {
            fs::create_dir_all(parent(path))?;
        }
        match (&self.kind, &self.after) {
            // Writing in place keeps a link, and the file's mode.
            (Kind::Settings, Some(after)) => fs::write(path, after),
            (Kind::Settings, None) => remove_with_directory(path),
            (Kind::Hook, Some(after)) => write_hook(path, after),
            (Kind::HookAfterRename, Some(after)) => {
                rename_hook(path)?;
                write_hook(path, after)
            }
            (Kind::Hook | Kind::HookAfterRename, None) => fs::remove_file(path),
            (Kind::RenameBack { original }, _) => {
                fs::remove_file(path)?;
                unless_missing(fs::rename(renamed(original), path))?;
                unless_missing(remove_with_directory(&alias(original)))
            }
        }
    }
}
