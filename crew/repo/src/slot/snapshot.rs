//! A pristine copy of what `setup` made, from which whatever a command has changed is put back.
//!
//! A file counts as untouched while its inode and its change time are as we left them. No process can set those. So
//! restoring costs one look at each file, and a copy of only the changed ones.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use crewbus_exec::files;

use super::checkout::make_writable;

#[derive(PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanos: i64,
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), size: file.size(), changed_seconds: file.ctime(), changed_nanos: file.ctime_nsec() }
    }
}

enum Node {
    Folder(BTreeMap<OsString, Node>),
    /// Or a link. It has no stamp if another process made the copy.
    File(Option<Stamp>),
}

pub struct Snapshot {
    slot: PathBuf,
    /// By path from the top of the slot.
    known: BTreeMap<PathBuf, Node>,
}

impl Snapshot {
    pub fn new(slot: &Path) -> Self {
        Self { slot: slot.to_owned(), known: BTreeMap::new() }
    }

    pub fn pristine(slot: &Path) -> PathBuf {
        slot.join("pristine")
    }

    /// Replaces the copy with one of these paths, which are from the top of the slot.
    pub fn take(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        self.known.clear();
        let pristine = Self::pristine(&self.slot);
        files::make_empty_directory(&pristine)?;
        for path in paths {
            let live = self.slot.join(path);
            files::make_accessible(&live)?;
            if let Some(node) = save(&live, &files::make_room_under(&pristine, path)?)? {
                self.known.insert(path.clone(), node);
            }
        }
        Ok(())
    }

    pub fn restore(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        for path in paths {
            let pristine = Self::pristine(&self.slot).join(path);
            let mut node = match self.known.remove(path) {
                Some(node) => node,
                None => load(&pristine)?,
            };
            files::make_directory_under(&self.slot, path.parent().unwrap_or(path))?;
            restore(&mut node, &pristine, &self.slot.join(path))?;
            self.known.insert(path.clone(), node);
        }
        Ok(())
    }
}

/// Build tools go by a file's time, so that is kept.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(from)?;
    if metadata.is_symlink() {
        return symlink(fs::read_link(from)?, to);
    }
    fs::copy(from, to)?;
    File::open(to)?.set_modified(metadata.modified()?)
}

/// Sockets and the like are left out.
fn save(live: &Path, pristine: &Path) -> io::Result<Option<Node>> {
    let metadata = fs::symlink_metadata(live)?;
    if metadata.is_file() || metadata.is_symlink() {
        copy_file(live, pristine)?;
        return Ok(Some(Node::File(Some(Stamp::of(&metadata)))));
    }
    if !metadata.is_dir() {
        return Ok(None);
    }
    fs::create_dir(pristine)?;
    let mut children = BTreeMap::new();
    for entry in fs::read_dir(live)? {
        let name = entry?.file_name();
        if let Some(child) = save(&live.join(&name), &pristine.join(&name))? {
            children.insert(name, child);
        }
    }
    Ok(Some(Node::Folder(children)))
}

fn load(pristine: &Path) -> io::Result<Node> {
    if !fs::symlink_metadata(pristine)?.is_dir() {
        return Ok(Node::File(None));
    }
    let mut children = BTreeMap::new();
    for entry in fs::read_dir(pristine)? {
        let entry = entry?;
        children.insert(entry.file_name(), load(&entry.path())?);
    }
    Ok(Node::Folder(children))
}

fn restore(node: &mut Node, pristine: &Path, live: &Path) -> io::Result<()> {
    let metadata = fs::symlink_metadata(live).ok();
    match node {
        Node::File(stamp) if stamp.is_some() && *stamp == metadata.as_ref().map(Stamp::of) => {}
        Node::File(stamp) => {
            files::remove(live)?;
            copy_file(pristine, live)?;
            *stamp = Some(Stamp::of(&fs::symlink_metadata(live)?));
        }
        Node::Folder(children) => {
            if metadata.is_some_and(|folder| folder.is_dir()) {
                make_writable(live)?;
            } else {
                files::make_empty_directory(live)?;
            }
            for entry in fs::read_dir(live)? {
                let entry = entry?;
                if !children.contains_key(&entry.file_name()) {
                    files::remove(&entry.path())?;
                }
            }
            for (name, child) in children {
                restore(child, &pristine.join(name), &live.join(name))?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_changed_added_removed_or_swapped_is_put_back() {
        let slot = tempfile::tempdir().unwrap();
        let at = |path: &str| slot.path().join("deps").join(path);
        for name in ["a", "b", "c", "d"] {
            fs::create_dir_all(at(name)).unwrap();
            fs::write(at(name).join("index"), name).unwrap();
        }
        let paths = [PathBuf::from("deps")];
        let mut same_process = Snapshot::new(slot.path());
        same_process.take(&paths).unwrap();
        for snapshot in [&mut same_process, &mut Snapshot::new(slot.path())] {
            for (from, to) in [("a", "swap"), ("b", "a"), ("swap", "b")] {
                fs::rename(at(from), at(to)).unwrap();
            }
            fs::write(at("c/index"), "spoiled").unwrap();
            fs::write(at("c/extra"), "").unwrap();
            fs::remove_dir_all(at("d")).unwrap();
            symlink("c", at("d")).unwrap();

            snapshot.restore(&paths).unwrap();
            for name in ["a", "b", "c", "d"] {
                assert_eq!(fs::read_to_string(at(name).join("index")).unwrap(), name);
            }
            assert!(!at("c/extra").exists() && !at("d").is_symlink());
        }
    }
}
