//! A pristine copy of what `setup` made, from which whatever a command has changed is restored.
//!
//! A file counts as unchanged while its inode, size and change time are as we left them. No process can set the inode
//! or the change time. So restoring costs one `stat` for each file, and a copy of only the changed ones.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use crewbus_exec::files;

use super::filesystem::make_writable;

/// The metadata that shows whether a file has changed.
#[derive(PartialEq)]
struct Fingerprint {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanos: i64,
}

impl Fingerprint {
    fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), size: file.size(), changed_seconds: file.ctime(), changed_nanos: file.ctime_nsec() }
    }
}

/// What should be at one path in the slot.
enum Node {
    Folder(BTreeMap<OsString, Node>),
    /// A file or a symbolic link, with the fingerprint of the live one. That is unknown if another process took the
    /// snapshot, and the file is then copied at the next restore.
    File(Option<Fingerprint>),
}

/// The copy on disk, and what this process knows about the live files. Its paths are from the top of the slot.
pub struct Snapshot {
    slot_root: PathBuf,
    nodes: BTreeMap<PathBuf, Node>,
}

impl Snapshot {
    pub fn new(slot_root: &Path) -> Self {
        Self { slot_root: slot_root.to_owned(), nodes: BTreeMap::new() }
    }

    /// The folder that holds a slot's copy.
    pub fn pristine_folder(slot_root: &Path) -> PathBuf {
        slot_root.join("pristine")
    }

    /// Replaces the copy with a new one of these paths.
    pub fn take(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        self.nodes.clear();
        let pristine_folder = Self::pristine_folder(&self.slot_root);
        files::make_empty_directory(&pristine_folder)?;

        for path in paths {
            let live = self.slot_root.join(path);
            files::make_accessible(&live)?;
            let pristine = files::clear_path_under(&pristine_folder, path)?;
            if let Some(node) = save_node(&live, &pristine)? {
                self.nodes.insert(path.clone(), node);
            }
        }
        Ok(())
    }

    /// Makes each of these paths the same as its copy. Returns whether any was not.
    pub fn restore(&mut self, paths: &[PathBuf]) -> io::Result<bool> {
        let mut has_changed = false;
        for path in paths {
            let pristine = Self::pristine_folder(&self.slot_root).join(path);
            let mut node = match self.nodes.remove(path) {
                Some(node) => node,
                None => load_node(&pristine)?,
            };
            files::make_directory_under(&self.slot_root, path.parent().unwrap_or(path))?;
            has_changed |= restore_node(&mut node, &pristine, &self.slot_root.join(path))?;
            self.nodes.insert(path.clone(), node);
        }
        Ok(has_changed)
    }
}

/// Copies a file or a symbolic link. A file keeps its modification time, because build tools go by that.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    fs::copy(from, to)?;
    File::open(to)?.set_modified(metadata.modified()?)
}

/// Copies `live` and all that is in it to `pristine`. Returns `None` for a socket or the like, which is left out.
fn save_node(live: &Path, pristine: &Path) -> io::Result<Option<Node>> {
    let metadata = fs::symlink_metadata(live)?;
    if metadata.is_file() || metadata.is_symlink() {
        copy_file(live, pristine)?;
        return Ok(Some(Node::File(Some(Fingerprint::of(&metadata)))));
    }
    if !metadata.is_dir() {
        return Ok(None);
    }

    fs::create_dir(pristine)?;
    let mut children = BTreeMap::new();
    for entry in fs::read_dir(live)? {
        let name = entry?.file_name();
        if let Some(child) = save_node(&live.join(&name), &pristine.join(&name))? {
            children.insert(name, child);
        }
    }
    Ok(Some(Node::Folder(children)))
}

/// Lists a copy that another process made.
fn load_node(pristine: &Path) -> io::Result<Node> {
    if !fs::symlink_metadata(pristine)?.is_dir() {
        return Ok(Node::File(None));
    }
    let mut children = BTreeMap::new();
    for entry in fs::read_dir(pristine)? {
        let entry = entry?;
        children.insert(entry.file_name(), load_node(&entry.path())?);
    }
    Ok(Node::Folder(children))
}

/// Returns whether it has copied or removed a file.
fn restore_node(node: &mut Node, pristine: &Path, live: &Path) -> io::Result<bool> {
    match node {
        Node::File(fingerprint) => restore_file(fingerprint, pristine, live),
        Node::Folder(children) => restore_folder(children, pristine, live),
    }
}

fn restore_file(fingerprint: &mut Option<Fingerprint>, pristine: &Path, live: &Path) -> io::Result<bool> {
    if let Some(expected) = fingerprint
        && let Ok(metadata) = fs::symlink_metadata(live)
        && Fingerprint::of(&metadata) == *expected
    {
        return Ok(false);
    }
    files::remove(live)?;
    copy_file(pristine, live)?;
    *fingerprint = Some(Fingerprint::of(&fs::symlink_metadata(live)?));
    Ok(true)
}

fn restore_folder(children: &mut BTreeMap<OsString, Node>, pristine: &Path, live: &Path) -> io::Result<bool> {
    if fs::symlink_metadata(live).is_ok_and(|metadata| metadata.is_dir()) {
        make_writable(live)?;
    } else {
        files::make_empty_directory(live)?;
    }

    let mut has_changed = false;
    for entry in fs::read_dir(live)? {
        let entry = entry?;
        if !children.contains_key(&entry.file_name()) {
            files::remove(&entry.path())?;
            has_changed = true;
        }
    }
    for (name, child) in children {
        has_changed |= restore_node(child, &pristine.join(name), &live.join(name))?;
    }
    Ok(has_changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_changed_added_removed_or_swapped_is_put_back() {
        let slot = tempfile::tempdir().unwrap();
        let deps = slot.path().join("deps");
        for name in ["a", "b", "c", "d"] {
            fs::create_dir_all(deps.join(name)).unwrap();
            fs::write(deps.join(name).join("index"), name).unwrap();
        }
        let paths = [PathBuf::from("deps")];
        let mut in_same_process = Snapshot::new(slot.path());
        in_same_process.take(&paths).unwrap();
        let in_later_process = Snapshot::new(slot.path());

        for mut snapshot in [in_same_process, in_later_process] {
            for (from, to) in [("a", "swap"), ("b", "a"), ("swap", "b")] {
                fs::rename(deps.join(from), deps.join(to)).unwrap();
            }
            fs::write(deps.join("c/index"), "spoiled").unwrap();
            fs::write(deps.join("c/extra"), "").unwrap();
            fs::remove_dir_all(deps.join("d")).unwrap();
            symlink("c", deps.join("d")).unwrap();

            snapshot.restore(&paths).unwrap();

            for name in ["a", "b", "c", "d"] {
                assert_eq!(fs::read_to_string(deps.join(name).join("index")).unwrap(), name);
            }
            assert!(!deps.join("c/extra").exists());
            assert!(!deps.join("d").is_symlink());
        }
    }
}
