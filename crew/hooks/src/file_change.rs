//! One change to one file, as a value, so that it can be shown before it is made.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_protocol::limits::MIB;
use tempfile::NamedTempFile;

/// The size of the largest file that we edit.
pub const MAX_FILE_BYTES: usize = MIB;
/// A git hook to which we cannot add our lines gets this extension, and a hook of ours then runs it. This is also the
/// name of the folder that holds the links to such hooks.
pub const RENAMED_EXTENSION: &str = "before-crewbus";
const NEW_HOOK_MODE: u32 = 0o755;

pub struct FileChange {
    pub path: PathBuf,
    /// `None` if the file is new.
    pub before: Option<Vec<u8>>,
    /// `None` removes the file.
    pub after: Option<Vec<u8>>,
    pub kind: ChangeKind,
}

#[derive(PartialEq)]
pub enum ChangeKind {
    /// A file that is not a git hook.
    Settings,
    Hook,
    /// The git hook that is at the path is renamed first, and the new one runs it.
    HookAfterRename,
    /// Our git hook is removed, and the one that was renamed from `original` takes its place.
    RenameBack {
        original: PathBuf,
    },
}

impl FileChange {
    pub fn apply(&self) -> io::Result<()> {
        let path = &self.path;
        if self.after.is_some() {
            fs::create_dir_all(parent(path))?;
        }
        match (&self.kind, &self.after) {
            // Writing in place keeps a symbolic link, and the file's mode.
            (ChangeKind::Settings, Some(after)) => fs::write(path, after),
            (ChangeKind::Settings, None) => remove_with_empty_directory(path),
            (ChangeKind::Hook, Some(after)) => write_hook(path, after),
            (ChangeKind::HookAfterRename, Some(after)) => {
                rename_hook(path)?;
                write_hook(path, after)
            }
            (ChangeKind::Hook | ChangeKind::HookAfterRename, None) => fs::remove_file(path),
            (ChangeKind::RenameBack { original }, _) => {
                fs::remove_file(path)?;
                // The user may have deleted the renamed hook or the link to it.
                ignore_not_found(fs::rename(renamed_hook_path(original), path))?;
                ignore_not_found(remove_with_empty_directory(&link_path(original)))
            }
        }
    }
}

/// Reads a file, if there is one. It stops one byte after [`MAX_FILE_BYTES`], so the length shows if it is too large.
pub fn read_if_exists(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)) {
        Ok(_) => Ok(Some(bytes)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Where a git hook is kept once it has been renamed.
pub fn renamed_hook_path(hook: &Path) -> PathBuf {
    hook.with_added_extension(RENAMED_EXTENSION)
}

/// Where the link to a renamed hook is. The link has the hook's original name, because some hooks decide what to do by
/// the name under which they are run.
fn link_path(hook: &Path) -> PathBuf {
    hook.with_file_name(RENAMED_EXTENSION).join(hook.file_name().expect("a hook is a file"))
}

fn parent(file: &Path) -> &Path {
    file.parent().expect("a file is in a directory")
}

/// Removes a file, and then its directory if nothing else is in there.
fn remove_with_empty_directory(file: &Path) -> io::Result<()> {
    fs::remove_file(file)?;
    // This fails if the directory has other files, and then it is meant to stay.
    _ = fs::remove_dir(parent(file));
    Ok(())
}

/// Replaces the file in one step, since a shell may be in the middle of reading it.
fn write_hook(path: &Path, text: &[u8]) -> io::Result<()> {
    let permissions = fs::metadata(path).map_or(Permissions::from_mode(NEW_HOOK_MODE), |old| old.permissions());
    let mut file = NamedTempFile::new_in(parent(path))?;
    file.write_all(text)?;
    file.as_file().set_permissions(permissions)?;
    // It is closed first, since a file that is open for writing cannot be run.
    Ok(file.into_temp_path().persist(path)?)
}

fn rename_hook(hook: &Path) -> io::Result<()> {
    let renamed = renamed_hook_path(hook);
    let link = link_path(hook);
    fs::create_dir_all(parent(&link))?;

    let link_target = Path::new("..").join(renamed.file_name().expect("a hook is a file"));
    if let Err(error) = symlink(link_target, &link)
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(error);
    }
    fs::rename(hook, renamed)
}

fn ignore_not_found(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
