//! What a process may do with each path, whichever mechanism enforces it.

use std::{
    collections::BTreeMap,
    fs,
    ops::Bound,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// Linux's own limit on the links in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Level {
    Hidden,
    Read,
    Write,
}

/// The rule for the longest matching path decides. Every path here has had its links resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    /// In this order a folder comes before what is in it.
    pub rules: BTreeMap<PathBuf, Level>,
    /// The Unix sockets outside the sandbox that it may connect to, or folders of them.
    pub sockets: Vec<PathBuf>,
    pub has_network: bool,
    /// The links on the way to the paths that are open, and what each says. One in a hidden folder is made again.
    #[serde(skip)]
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Hidden paths that only a setting can open, and never a guess at what a toolchain needs.
    #[serde(skip)]
    secrets: Vec<PathBuf>,
    /// The paths that were opened, as they were asked for.
    #[serde(skip)]
    pub opened: Vec<PathBuf>,
}

impl Policy {
    /// It starts with everything readable.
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
        path.ancestors().find_map(|above| self.rules.get(above).copied()).unwrap_or(Level::Hidden)
    }

    /// The level that `path` would have without a rule of its own.
    pub fn level_above(&self, path: &Path) -> Level {
        path.parent().map_or(Level::Hidden, |parent| self.level(parent))
    }

    /// The levels of the rules for what is inside `path`.
    pub fn levels_below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = Level> + 'a {
        let later = self.rules.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later.take_while(move |(inner, _)| inner.starts_with(path)).map(|(_, level)| *level)
    }

    pub fn is_secret(&self, path: &Path) -> bool {
        self.secrets.iter().any(|secret| path.starts_with(secret))
    }

    pub fn allows_socket(&self, path: &Path) -> bool {
        self.sockets.iter().any(|allowed| path.starts_with(allowed))
    }

    pub fn allows_all_sockets(&self) -> bool {
        self.allows_socket(Path::new("/"))
    }

    pub fn hide(&mut self, path: &Path) {
        if let Some(real) = real_path_below_root(path) {
            self.rules.insert(real, Level::Hidden);
        }
    }

    pub fn hide_secret(&mut self, path: &Path) {
        self.hide(path);
        self.secrets.extend(real_path_below_root(path));
    }

    /// Opens a path that exists. What has a stricter rule of its own inside it stays closed.
    pub fn allow(&mut self, path: &Path, level: Level) {
        let Ok(real) = path.canonicalize() else { return };
        self.note_links(path);
        self.opened.push(path.to_owned());
        if self.level(&real) < level {
            self.rules.insert(real, level);
        }
    }

    /// Opens for reading what a tool seems to need, unless that is a secret or the whole of a hidden area.
    pub fn allow_if_harmless(&mut self, path: &Path) {
        let is_harmless = |real: PathBuf| !self.is_secret(&real) && self.rules.get(&real) != Some(&Level::Hidden);
        if path.is_absolute() && path.canonicalize().is_ok_and(is_harmless) {
            self.allow(path, Level::Read);
        }
    }

    /// Opens a file for reading, unless its folder is a secret. It does not appear in the slot's home.
    pub fn allow_in_place(&mut self, file: &Path) {
        let Ok(real) = file.canonicalize() else { return };
        if self.level(&real) == Level::Hidden && !real.parent().is_some_and(|folder| self.is_secret(folder)) {
            self.rules.insert(real, Level::Read);
        }
    }

    pub fn can_read(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| self.level(&real) >= Level::Read)
    }

    pub fn allow_sockets(&mut self, path: &Path) {
        self.allow(path, Level::Read);
        self.sockets.extend(path.canonicalize());
    }

    fn note_links(&mut self, path: &Path) {
        let mut rest = path.to_owned();
        let mut real = PathBuf::new();
        let mut followed = 0;
        while let Some(part) = rest.components().next() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => _ = real.pop(),
                _ => real.push(part),
            }
            rest = rest.components().skip(1).collect();
            if let Ok(target) = fs::read_link(&real)
                && followed < MAX_LINKS
            {
                followed += 1;
                rest = target.join(rest);
                self.links.insert(real.clone(), target);
                real.pop();
            }
        }
    }
}

/// A user whose home is `/` has nothing there to hide.
fn real_path_below_root(path: &Path) -> Option<PathBuf> {
    path.canonicalize().ok().filter(|real| real.parent().is_some())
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
        let levels =
            ["", "notes", "tools/v1/lib", "tools/v1/keys/id", "project/bin"].map(|path| policy.level(&home.join(path)));
        assert_eq!(levels, [Level::Hidden, Level::Hidden, Level::Read, Level::Hidden, Level::Hidden]);
        assert_eq!(policy.links[&home.join("current")], Path::new("tools/v1"));

        policy.allow(&home.join("project/bin"), Level::Write);
        assert_eq!(policy.level(&home.join("project/bin/tool")), Level::Write);
    }
}
