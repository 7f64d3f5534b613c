//! Keeps a harness's login the same in the slot and in the owner's home.
//!
//! A harness rewrites the file when it renews a subscription's token, and the old token then stops working. So a
//! renewal in a slot has to reach the owner, and one by the owner or in another slot has to reach this one. The file
//! is copied and not shared, because a harness may replace it by renaming another over it.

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

pub struct SharedLogin {
    owners: PathBuf,
    /// Held open, since the agent can put a link in its place while it runs.
    folder: File,
    name: OsString,
    /// What both sides had when they last agreed.
    agreed: Vec<u8>,
}

/// A file that is half written, or that an agent has spoiled, is not passed on.
fn is_login(bytes: &[u8]) -> bool {
    serde_json::from_slice::<Map<String, Value>>(bytes).is_ok_and(|fields| !fields.is_empty())
}

impl SharedLogin {
    pub fn copy(owners: &Path, own: &Path) -> io::Result<Self> {
        let login = Self {
            owners: owners.canonicalize()?,
            folder: File::open(own.parent().expect("a file is in a directory"))?,
            name: own.file_name().expect("a file has a name").to_owned(),
            agreed: fs::read(owners)?,
        };
        login.write_own(&login.agreed)?;
        Ok(login)
    }

    pub fn sync(&mut self) {
        if let Err(error) = self.try_sync() {
            tracing::debug!("{} could not be kept in step: {error}", self.owners.display());
        }
    }

    fn try_sync(&mut self) -> io::Result<()> {
        let owners = fs::read(&self.owners)?;
        if owners != self.agreed && is_login(&owners) {
            self.write_own(&owners)?;
            self.agreed = owners;
            return Ok(());
        }
        let mut own = Vec::new();
        self.open_own(OFlag::O_RDONLY)?.take(MIB as u64).read_to_end(&mut own)?;
        if own != self.agreed && is_login(&own) {
            let mut replacement = tempfile::NamedTempFile::new_in(self.owners.parent().expect("it is a file"))?;
            replacement.write_all(&own)?;
            replacement.as_file().sync_all()?;
            replacement.persist(&self.owners)?;
            self.agreed = own;
        }
        Ok(())
    }

    fn write_own(&self, bytes: &[u8]) -> io::Result<()> {
        self.open_own(OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_TRUNC)?.write_all(bytes)
    }

    fn open_own(&self, flags: OFlag) -> io::Result<File> {
        let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        Ok(openat(&self.folder, self.name.as_os_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_on_either_side_reaches_the_other_and_nothing_else_does() {
        let scratch = tempfile::tempdir().unwrap();
        let [owners, own, other] = ["owners", "own", "other"].map(|name| scratch.path().join(name));
        let read = |path: &Path| fs::read_to_string(path).unwrap();
        fs::write(&owners, r#"{"token":1}"#).unwrap();
        let mut login = SharedLogin::copy(&owners, &own).unwrap();

        fs::write(&other, r#"{"token":2}"#).unwrap();
        fs::rename(&other, &own).unwrap();
        login.sync();
        assert_eq!(read(&owners), r#"{"token":2}"#);

        fs::write(&owners, r#"{"token":3}"#).unwrap();
        login.sync();
        assert_eq!(read(&own), r#"{"token":3}"#);

        fs::write(&own, "{").unwrap();
        login.sync();
        assert_eq!(read(&owners), r#"{"token":3}"#);

        fs::write(&other, r#"{"unrelated":1}"#).unwrap();
        fs::remove_file(&own).unwrap();
        std::os::unix::fs::symlink(&other, &own).unwrap();
        login.sync();
        fs::write(&owners, r#"{"token":4}"#).unwrap();
        login.sync();
        assert_eq!([read(&owners), read(&other)], [r#"{"token":4}"#, r#"{"unrelated":1}"#]);
    }
}
