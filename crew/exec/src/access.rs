//! What a process in the sandbox may use in addition to its slot.

use std::path::PathBuf;

/// The paths, sockets and variables that are opened to a process. Paths are absolute, and one that does not exist is
/// skipped.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Unix sockets, or folders of them.
    pub sockets: Vec<PathBuf>,
    /// The names of variables that are passed on. `*` stands for any text.
    pub env: Vec<String>,
    pub home_files: Vec<HomeFile>,
}

/// A file or folder of the owner's that is put into the slot's home for one process.
#[derive(Clone, Debug, PartialEq)]
pub struct HomeFile {
    /// Where the owner has it.
    pub source: PathBuf,
    /// Where the process finds it, relative to its home.
    pub relative_path: PathBuf,
    pub sharing: Sharing,
}

/// How a [`HomeFile`] gets into the slot's home.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    /// A link to a file or folder, which cannot be written.
    ReadOnly,
    /// A copy of a file. Changes to it are thrown away.
    Copy,
    /// A copy of a JSON file that holds a login. When either side renews the login, the other gets it too.
    Login,
}

impl Access {
    /// Also opens everything that `other` opens.
    pub fn extend(&mut self, other: Self) {
        self.read.extend(other.read);
        self.write.extend(other.write);
        self.sockets.extend(other.sockets);
        self.env.extend(other.env);
        self.home_files.extend(other.home_files);
    }
}
