//! The sandbox's policy: what a process may do with each path, whichever mechanism enforces it.

use std::{
    collections::BTreeMap,
    fs,
    ops::Bound,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// Linux's own limit on the symbolic links in one path.
const MAX_LINKS_PER_PATH: usize = 40;

/// What a process may do with a path, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Hidden,
    Read,
    Write,
}

/// The files, sockets and network that a process may use. For a file, the rule with the longest matching path decides.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    /// The level of each path, with its links resolved. The map's order puts a folder before what is in it.
    pub rules: BTreeMap<PathBuf, Level>,
    /// The Unix sockets outside the sandbox that the process may connect to, or folders of them. Links are resolved.
    pub sockets: Vec<PathBuf>,
    pub has_network: bool,
    /// The target of each symbolic link on the way to an open path. Bubblewrap recreates those in hidden folders.
    #[serde(skip)]
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Hidden paths that a setting can open, but [`Self::allow_if_harmless`] cannot.
    #[serde(skip)]
    secrets: Vec<PathBuf>,
    /// The paths that were opened, before their links were resolved.
    #[serde(skip)]
    pub opened: Vec<PathBuf>,
}

impl Policy {
    /// A policy under which everything is readable and nothing is writable.
    pub fn new(has_network: bool) -> Self {
        Self {
            rules: BTreeMap::from([(PathBuf::from("/"), Level::Read)]),
            sockets: Vec::new(),
            has_network,
            links: BTreeMap::new(),
            secrets: Vec::new(),
            opened: Vec::new(),
        }
    }

    pub fn level(&self, path: &Path) -> Level {
        path.ancestors().find_map(|ancestor| self.rules.get(ancestor).copied()).unwrap_or(Level::Hidden)
    }

    /// The level that `path` would have without a rule of its own.
    pub fn level_above(&self, path: &Path) -> Level {
        path.parent().map_or(Level::Hidden, |parent| self.level(parent))
    }

    /// The levels of the rules for what is inside `path`.
    pub fn levels_below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = Level> + 'a {
        let later_rules = self.rules.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later_rules.take_while(move |(inner, _)| inner.starts_with(path)).map(|(_, level)| *level)
    }

    fn is_secret(&self, path: &Path) -> bool {
        self.secrets.iter().any(|secret| path.starts_with(secret))
    }

    pub fn allows_socket(&self, path: &Path) -> bool {
        self.sockets.iter().any(|allowed| path.starts_with(allowed))
    }

    pub fn allows_all_sockets(&self) -> bool {
        self.allows_socket(Path::new("/"))
    }

    pub fn hide(&mut self, path: &Path) {
        if let Some(real_path) = real_path_unless_root(path) {
            self.rules.insert(real_path, Level::Hidden);
        }
    }

    /// Hides a path so that only [`Self::allow`] can open it, or anything in it.
    pub fn hide_secret(&mut self, path: &Path) {
        self.hide(path);
        if let Some(real_path) = real_path_unless_root(path) {
            self.secrets.push(real_path);
        }
    }

    /// Opens a path, if it exists. Anything inside it that has a stricter rule of its own keeps that rule.
    pub fn allow(&mut self, path: &Path, level: Level) {
        let Ok(real_path) = path.canonicalize() else { return };
        self.record_links(path);
        self.opened.push(path.to_owned());
        if self.level(&real_path) < level {
            self.rules.insert(real_path, level);
        }
    }

    /// Opens for reading a path that a tool seems to need. That is only a guess, so it opens no secret, and no folder
    /// that was itself hidden, such as the whole home.
    pub fn allow_if_harmless(&mut self, path: &Path) {
        if !path.is_absolute() {
            return;
        }
        let Ok(real_path) = path.canonicalize() else { return };
        let is_itself_hidden = self.rules.get(&real_path) == Some(&Level::Hidden);
        if !self.is_secret(&real_path) && !is_itself_hidden {
            self.allow(path, Level::Read);
        }
    }

    /// Opens a file for reading, unless its folder is a secret. The file is not added to `opened`, so it gets no link
    /// in the slot's home.
    pub fn allow_in_place(&mut self, file: &Path) {
        let Ok(real_path) = file.canonicalize() else { return };
        let is_in_secret_folder = real_path.parent().is_some_and(|folder| self.is_secret(folder));
        if self.level(&real_path) == Level::Hidden && !is_in_secret_folder {
            self.rules.insert(real_path, Level::Read);
        }
    }

    /// Whether `path` exists and the process may read it.
    pub fn can_read(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real_path| self.level(&real_path) >= Level::Read)
    }

    /// Opens a socket, or all the sockets in a folder.
    pub fn allow_sockets(&mut self, path: &Path) {
        self.allow(path, Level::Read);
        if let Ok(real_path) = path.canonicalize() {
            self.sockets.push(real_path);
        }
    }

    /// Resolves `path` one component at a time, and records each link on the way.
    fn record_links(&mut self, path: &Path) {
        let mut remaining = path.to_owned();
        let mut resolved = PathBuf::new();
        let mut links_followed = 0;
        while let Some(component) = remaining.components().next() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => {
                    resolved.pop();
                }
                _ => resolved.push(component),
            }
            remaining = remaining.components().skip(1).collect();

            if let Ok(target) = fs::read_link(&resolved)
                && links_followed < MAX_LINKS_PER_PATH
            {
                links_followed += 1;
                remaining = target.join(remaining);
                self.links.insert(resolved.clone(), target);
                resolved.pop();
            }
        }
    }
}

/// The path with its links resolved. `/` is left out, so that it is not hidden from a user whose home it is.
fn real_path_unless_root(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|real_path| real_path.parent().is_some())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn the_longest_path_decides_and_a_guess_opens_no_secret() {
        let scratch = tempfile::tempdir().unwrap();
        let home = scratch.path().canonicalize().unwrap();
        for folder in ["tools/v1/keys", "project/bin", "notes"] {
            fs::create_dir_all(home.join(folder)).unwrap();
        }
        symlink("tools/v1", home.join("current")).unwrap();

        let mut policy = Policy::new(true);
        policy.hide(&home);
        policy.hide_secret(&home.join("current/keys"));
        policy.hide_secret(&home.join("project"));
        for guess in ["", "current", "project/bin", "notes/../project"] {
            policy.allow_if_harmless(&home.join(guess));
        }

        for (path, level) in [
            ("", Level::Hidden),
            ("notes", Level::Hidden),
            ("tools/v1/lib", Level::Read),
            ("tools/v1/keys/id", Level::Hidden),
            ("project/bin", Level::Hidden),
        ] {
            assert_eq!(policy.level(&home.join(path)), level, "{path}");
        }
        assert_eq!(policy.links[&home.join("current")], Path::new("tools/v1"));

        policy.allow(&home.join("project/bin"), Level::Write);
        assert_eq!(policy.level(&home.join("project/bin/tool")), Level::Write);
    }
}
