//! Keeps a command from using the owner's copy of the project. A path into the owner's working tree, as in `PATH` or
//! `PYTHONPATH`, is replaced by the same path in the slot. That is done with the sandbox off too.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
};

use wildmatch::WildMatch;

use crate::access::Access;

/// With one of these, every checkout of a project shares one build folder. Cargo would then take what it has built from
/// one checkout for the build of another.
const SHARED_BUILD_VARIABLES: [&str; 3] = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR"];

#[derive(Clone, Default)]
pub struct Relocation {
    /// The longest comes first, since one working tree may lie inside another.
    owner_trees: Vec<PathBuf>,
    slot_tree: PathBuf,
}

impl Relocation {
    pub fn new(mut owner_trees: Vec<PathBuf>, slot_tree: PathBuf) -> Self {
        // A repository may be the whole home, and most paths in that are not the project's.
        let home = dirs::home_dir().unwrap_or_default();
        owner_trees.retain(|tree| !home.starts_with(tree) && *tree != slot_tree);
        owner_trees.sort_by_key(|tree| Reverse(tree.as_os_str().len()));
        Self { owner_trees, slot_tree }
    }

    /// The same path in the slot, if `path` leads into one of the owner's trees, by itself or through a link.
    pub fn path(&self, path: &Path) -> Option<PathBuf> {
        let in_slot = |path: &Path| {
            let relative = self.owner_trees.iter().find_map(|tree| path.strip_prefix(tree).ok())?;
            Some(self.slot_tree.components().chain(relative.components()).collect())
        };
        in_slot(path).or_else(|| in_slot(&path.canonicalize().ok().filter(|_| path.is_absolute())?))
    }

    /// Replaces each mention of one of the owner's trees.
    pub fn text(&self, text: &str) -> String {
        let is_in_name = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        let slot_tree = self.slot_tree.to_string_lossy();
        let mut result = text.to_owned();
        for tree in self.owner_trees.iter().filter_map(|tree| tree.to_str()) {
            let starts: Vec<_> = result.match_indices(tree).map(|(start, _)| start).collect();
            for start in starts.into_iter().rev() {
                let end = start + tree.len();
                // An option may run into the path, as in `-I/home/me/project`.
                let word_before = result[..start].rsplit(|c| !is_in_name(c)).next().unwrap_or_default();
                let is_own_path = word_before.is_empty() || word_before.starts_with('-');
                if is_own_path && !result[end..].starts_with(is_in_name) && !result[start..].starts_with(&*slot_tree) {
                    result.replace_range(start..end, &slot_tree);
                }
            }
        }
        result
    }

    /// Relocates the owner's variables. One is left alone if the settings ask both for it and for the path in it.
    pub(super) fn environment(
        &self,
        env: &BTreeMap<OsString, OsString>,
        access: &Access,
    ) -> BTreeMap<OsString, OsString> {
        let mut relocated = BTreeMap::new();
        for (variable, value) in env {
            let name = variable.to_string_lossy();
            if SHARED_BUILD_VARIABLES.contains(&&*name) {
                continue;
            }
            let mut opened_paths = access.read.iter().chain(&access.write).chain(&access.sockets);
            let is_granted = access.env.iter().any(|pattern| WildMatch::new(pattern).matches(&name))
                && opened_paths.any(|path| Path::new(value).starts_with(path));
            let is_kept = is_granted || name.starts_with("CREWBUS_");
            relocated.insert(variable.clone(), if is_kept { value.clone() } else { self.value(value) });
        }
        relocated
    }

    fn value(&self, value: &OsStr) -> OsString {
        let Some(text) = value.to_str() else { return value.to_owned() };
        let relocate_entry = |entry: &str| {
            let replaced = self.text(entry);
            let through_link = self.path(Path::new(entry)).filter(|_| replaced == entry);
            through_link.map_or(replaced, |path| path.to_string_lossy().into_owned())
        };
        text.split(':').map(relocate_entry).collect::<Vec<_>>().join(":").into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_inside_the_owners_trees_are_replaced() {
        let relocation = Relocation::new(vec!["/srv/app".into(), "/srv/app/.trees/fix".into()], "/slot/tree".into());
        for (value, expected) in [
            ("/srv/app/src:/usr/lib:/srv/app", "/slot/tree/src:/usr/lib:/slot/tree"),
            ("/srv/app/.trees/fix/src", "/slot/tree/src"),
            ("--require /srv/app/a.js -I/srv/app/include", "--require /slot/tree/a.js -I/slot/tree/include"),
            ("sqlite:////srv/app/db", "sqlite:////slot/tree/db"),
            ("/srv/app2:/srv/app.old:/mnt/srv/app", "/srv/app2:/srv/app.old:/mnt/srv/app"),
        ] {
            assert_eq!(relocation.value(value.as_ref()), expected);
        }
    }
}
