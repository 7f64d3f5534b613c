//! Enforces a policy with bubblewrap, which runs the command in its own mount and process namespaces.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::{
    landlock_support::LandlockSupport,
    policy::{Level, Policy},
};

/// Two `bwrap` processes stay above the command: the one that we start, and the first one in the new namespace.
pub const PROCESS_DEPTH: usize = 2;
const ISOLATION_ARGUMENTS: [&str; 5] = ["--die-with-parent", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"];
/// These are empty and writable in the sandbox, because programs write there without looking at `TMPDIR`.
const TEMPORARY_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];

/// The bubblewrap that is installed on this machine.
#[derive(Clone, Debug)]
pub struct Bubblewrap {
    pub program: PathBuf,
    /// Whether it can mount an [`Overlay`]. That needs bubblewrap 0.10, Linux 5.11, and a suitable file system.
    pub has_overlays: bool,
}

/// An overlay mount at `upper`. It also shows the files of `lower`, and all writes go to `upper`.
pub struct Overlay {
    pub lower: PathBuf,
    pub upper: PathBuf,
    /// An empty folder for the kernel's own use.
    pub work: PathBuf,
}

impl Overlay {
    /// Whether `path` can be the lower layer. It must be a folder with no other mount inside it.
    pub fn can_use_as_lower(path: &Path) -> bool {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let mut mount_points = mounts.lines().filter_map(|line| line.split(' ').nth(1)).map(Path::new);
        path.is_dir() && !mount_points.any(|mount_point| mount_point != path && mount_point.starts_with(path))
    }
}

impl Bubblewrap {
    /// The words that run a command under `policy`. The command follows them.
    pub fn command_line(
        &self,
        policy: &Policy,
        overlays: &[Overlay],
        working_directory: &Path,
        landlock: LandlockSupport,
    ) -> Vec<OsString> {
        let mut command = CommandLine { words: vec![self.program.clone().into()] };
        command.words.extend(ISOLATION_ARGUMENTS.map(OsString::from));
        if !policy.has_network {
            command.add("--unshare-net", []);
        }

        let emptied_folders = command.mount_rules(policy);
        for (link, target) in &policy.links {
            if policy.level(link) == Level::Hidden {
                command.add("--symlink", [target, link]);
            }
        }
        for Overlay { lower, upper, work } in overlays {
            command.add("--overlay-src", [lower]);
            command.add("--overlay", [upper, work, upper]);
        }
        if !landlock.limits_sockets() {
            command.mask_sockets(policy);
        }

        // A write to a hidden folder should fail, and not seem to work.
        for folder in emptied_folders {
            let is_temporary = TEMPORARY_FOLDERS.iter().any(|temporary| folder.as_os_str() == *temporary);
            if !is_temporary {
                command.add("--remount-ro", [folder]);
            }
        }

        command.add("--chdir", [working_directory]);
        command.add("--", []);
        command.words
    }
}

/// The command line so far. Its order matters, because a later mount covers an earlier one.
struct CommandLine {
    words: Vec<OsString>,
}

impl CommandLine {
    fn add<const N: usize>(&mut self, option: &str, paths: [&Path; N]) {
        self.words.push(option.into());
        self.words.extend(paths.map(OsString::from));
    }

    /// Hides a file by covering it with a device that cannot be opened.
    fn mask(&mut self, file: &Path) {
        self.add("--ro-bind", [Path::new("/dev/null"), file]);
    }

    /// Adds a mount for each rule. Returns the folders that it hid by covering them with an empty one.
    fn mount_rules<'a>(&mut self, policy: &'a Policy) -> Vec<&'a Path> {
        let mut emptied_folders = Vec::new();
        for (path, level) in &policy.rules {
            let is_parent_visible = policy.level_above(path) != Level::Hidden;
            let has_open_part = policy.levels_below(path).any(|inner| inner != Level::Hidden);
            match level {
                Level::Read => self.add("--ro-bind", [path, path]),
                Level::Write => self.add("--bind", [path, path]),
                Level::Hidden if path.is_dir() && (is_parent_visible || has_open_part) => {
                    self.add("--tmpfs", [path]);
                    emptied_folders.push(path.as_path());
                }
                Level::Hidden if is_parent_visible => self.mask(path),
                Level::Hidden => {}
            }

            let is_root = path.parent().is_none();
            if is_root {
                self.add("--dev", [Path::new("/dev")]);
                self.add("--proc", [Path::new("/proc")]);
            }
        }
        emptied_folders
    }

    /// Masks each socket that is listening now, would be visible, and is not allowed. A read-only mount does not stop a
    /// connection to a socket, so this is needed wherever Landlock cannot stop it.
    fn mask_sockets(&mut self, policy: &Policy) {
        for socket in listening_sockets() {
            let is_visible = policy.level(&socket) != Level::Hidden && !socket.starts_with("/dev");
            if is_visible && !policy.allows_socket(&socket) {
                self.mask(&socket);
            }
        }
    }
}

/// The real paths of the named Unix sockets in the kernel's table.
fn listening_sockets() -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let mut sockets = BTreeSet::new();
    for row in String::from_utf8_lossy(&table).lines() {
        // The path is the last column, and only a named socket has one.
        let Some(space) = row.find(" /") else { continue };
        let Ok(path) = Path::new(&row[space + 1..]).canonicalize() else { continue };
        if path.metadata().is_ok_and(|metadata| metadata.file_type().is_socket()) {
            sockets.insert(path);
        }
    }
    sockets
}
