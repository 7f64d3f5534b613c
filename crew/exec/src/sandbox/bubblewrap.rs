//! Enforces a policy with bubblewrap, which gives the command its own mounts and its own processes.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::policy::{Level, Policy};

/// These are empty and writable in the sandbox, since programs write there without looking at `TMPDIR`.
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];

#[derive(Clone, Debug)]
pub struct Bubblewrap {
    pub program: PathBuf,
    /// They need bubblewrap 0.10, Linux 5.11, and a file system that can hold one.
    pub has_overlays: bool,
}

/// Shows `lower`'s files in `upper`, which takes all the writes.
pub struct Overlay {
    pub lower: PathBuf,
    pub upper: PathBuf,
    pub work: PathBuf,
}

impl Overlay {
    /// It must be a folder with no other mount inside it.
    pub fn is_possible(lower: &Path) -> bool {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let mut points = mounts.lines().filter_map(|line| line.split(' ').nth(1)).map(Path::new);
        lower.is_dir() && !points.any(|point| point != lower && point.starts_with(lower))
    }
}

#[derive(Default)]
struct Arguments(Vec<OsString>);

impl Arguments {
    fn add<const N: usize>(&mut self, option: &str, paths: [&Path; N]) {
        self.0.push(option.into());
        self.0.extend(paths.map(OsString::from));
    }

    /// A file is hidden by putting a device there that cannot be opened.
    fn mask(&mut self, file: &Path) {
        self.add("--ro-bind", [Path::new("/dev/null"), file]);
    }
}

impl Bubblewrap {
    /// A read-only mount does not stop a connection to a socket. So unless `landlock_limits_sockets`, each socket that
    /// is listening now, and that would be visible, is masked.
    pub fn command_line(
        &self,
        policy: &Policy,
        overlays: &[Overlay],
        directory: &Path,
        landlock_limits_sockets: bool,
    ) -> Vec<OsString> {
        let mut arguments = Arguments(vec![self.program.clone().into()]);
        let isolation = ["--die-with-parent", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"];
        arguments.0.extend(isolation.map(OsString::from));
        if !policy.has_network {
            arguments.add("--unshare-net", []);
        }
        let mut emptied = Vec::new();
        for (path, level) in &policy.rules {
            let was_visible = policy.level_above(path) != Level::Hidden;
            let has_open_part = policy.levels_below(path).any(|inner| inner != Level::Hidden);
            match level {
                Level::Read => arguments.add("--ro-bind", [path, path]),
                Level::Write => arguments.add("--bind", [path, path]),
                Level::Hidden if path.is_dir() && (was_visible || has_open_part) => {
                    arguments.add("--tmpfs", [path]);
                    emptied.push(path);
                }
                Level::Hidden if was_visible => arguments.mask(path),
                Level::Hidden => {}
            }
            if path.parent().is_none() {
                arguments.add("--dev", [Path::new("/dev")]);
                arguments.add("--proc", [Path::new("/proc")]);
            }
        }
        for (link, target) in policy.links.iter().filter(|(link, _)| policy.level(link) == Level::Hidden) {
            arguments.add("--symlink", [target, link]);
        }
        for Overlay { lower, upper, work } in overlays {
            arguments.add("--overlay-src", [lower]);
            arguments.add("--overlay", [upper, work, upper]);
        }
        if !landlock_limits_sockets {
            for socket in listening_sockets() {
                if policy.level(&socket) != Level::Hidden
                    && !socket.starts_with("/dev")
                    && !policy.allows_socket(&socket)
                {
                    arguments.mask(&socket);
                }
            }
        }
        // A write to a hidden folder should fail, and not seem to work.
        for path in emptied.into_iter().filter(|path| !TEMPORARY.map(OsStr::new).contains(&path.as_os_str())) {
            arguments.add("--remount-ro", [path]);
        }
        arguments.add("--chdir", [directory]);
        arguments.add("--", []);
        arguments.0
    }
}

fn listening_sockets() -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths = table.lines().filter_map(|row| Path::new(&row[row.find(" /")? + 1..]).canonicalize().ok());
    paths.filter(|path| path.metadata().is_ok_and(|file| file.file_type().is_socket())).collect()
}
