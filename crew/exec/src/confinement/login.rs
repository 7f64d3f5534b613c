//! Keeps a harness's login the same in the slot and in the owner's home.
//!
//! A harness rewrites its login file when it renews a subscription's token, and the old token then stops working. So a
//! renewal in a slot has to reach the owner, and a renewal by the owner or in another slot has to reach this slot. The
//! file is copied and not shared, because a harness may replace it by renaming another file over it.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use crewbus_protocol::limits::MIB;
use nix::{
    fcntl::{OFlag, openat},
    sys::stat::Mode,
};
use serde_json::{Map, Value};

/// No more than this is read from the slot's copy.
const MAX_LOGIN_BYTES: u64 = MIB as u64;

/// A login file of the owner's, and its copy in a slot.
pub struct SharedLogin {
    owner_file: PathBuf,
    /// The folder of the slot's copy. It is held open, because the agent can replace it with a link while it runs.
    slot_folder: File,
    slot_file_name: OsString,
    /// The contents that both files had when they were last the same.
    last_synced: Vec<u8>,
}

impl SharedLogin {
    /// Copies the owner's login to `slot_file`.
    pub fn copy(owner_file: &Path, slot_file: &Path) -> io::Result<Self> {
        let login = Self {
            owner_file: owner_file.canonicalize()?,
            slot_folder: File::open(slot_file.parent().expect("a file is in a directory"))?,
            slot_file_name: slot_file.file_name().expect("a file has a name").to_owned(),
            last_synced: fs::read(owner_file)?,
        };
        login.write_slot_file(&login.last_synced)?;
        Ok(login)
    }

    /// Copies whichever file has changed over the other. If both have, the owner's wins.
    pub fn sync(&mut self) {
        if let Err(error) = self.try_sync() {
            tracing::debug!("cannot sync {} with a slot's copy: {error}", self.owner_file.display());
        }
    }

    fn try_sync(&mut self) -> io::Result<()> {
        let owner_contents = fs::read(&self.owner_file)?;
        if self.is_renewal(&owner_contents) {
            self.write_slot_file(&owner_contents)?;
            self.last_synced = owner_contents;
            return Ok(());
        }

        let slot_contents = self.read_slot_file()?;
        if self.is_renewal(&slot_contents) {
            self.replace_owner_file(&slot_contents)?;
            self.last_synced = slot_contents;
        }
        Ok(())
    }

    /// Whether `contents` has changed and still looks like a login. A file that is half written, or that an agent has
    /// damaged, is not passed on.
    fn is_renewal(&self, contents: &[u8]) -> bool {
        contents != self.last_synced
            && serde_json::from_slice::<Map<String, Value>>(contents).is_ok_and(|fields| !fields.is_empty())
    }

    /// Replaces the file in one step, so that a reader never sees half of it.
    fn replace_owner_file(&self, contents: &[u8]) -> io::Result<()> {
        let folder = self.owner_file.parent().expect("a file is in a directory");
        let mut replacement = tempfile::NamedTempFile::new_in(folder)?;
        replacement.write_all(contents)?;
        replacement.as_file().sync_all()?;
        replacement.persist(&self.owner_file)?;
        Ok(())
    }

    fn read_slot_file(&self) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        self.open_slot_file(OFlag::O_RDONLY)?.take(MAX_LOGIN_BYTES).read_to_end(&mut contents)?;
        Ok(contents)
    }

    fn write_slot_file(&self, contents: &[u8]) -> io::Result<()> {
        self.open_slot_file(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC)?.write_all(contents)
    }

    /// The agent may have put a link or a pipe there, so this neither follows a link nor blocks.
    fn open_slot_file(&self, flags: OFlag) -> io::Result<File> {
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        let descriptor = openat(&self.slot_folder, self.slot_file_name.as_os_str(), flags, mode)?;
        Ok(descriptor.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &Path) -> String {
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn a_renewal_on_either_side_reaches_the_other_and_nothing_else_does() {
        let scratch = tempfile::tempdir().unwrap();
        let owner_file = scratch.path().join("owner");
        let slot_file = scratch.path().join("slot");
        let other_file = scratch.path().join("other");
        fs::write(&owner_file, r#"{"token":1}"#).unwrap();
        let mut login = SharedLogin::copy(&owner_file, &slot_file).unwrap();

        // The harness in the slot renews the login, by renaming a new file over it.
        fs::write(&other_file, r#"{"token":2}"#).unwrap();
        fs::rename(&other_file, &slot_file).unwrap();
        login.sync();
        assert_eq!(read(&owner_file), r#"{"token":2}"#);

        // The owner renews it.
        fs::write(&owner_file, r#"{"token":3}"#).unwrap();
        login.sync();
        assert_eq!(read(&slot_file), r#"{"token":3}"#);

        // A half-written file is not passed on.
        fs::write(&slot_file, "{").unwrap();
        login.sync();
        assert_eq!(read(&owner_file), r#"{"token":3}"#);

        // A link in the slot is neither read nor written.
        fs::write(&other_file, r#"{"unrelated":1}"#).unwrap();
        fs::remove_file(&slot_file).unwrap();
        std::os::unix::fs::symlink(&other_file, &slot_file).unwrap();
        login.sync();
        fs::write(&owner_file, r#"{"token":4}"#).unwrap();
        login.sync();
        assert_eq!(read(&owner_file), r#"{"token":4}"#);
        assert_eq!(read(&other_file), r#"{"unrelated":1}"#);
    }
}
