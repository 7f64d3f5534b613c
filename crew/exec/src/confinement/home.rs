//! Fills a slot's home with what tools expect to find there.
//!
//! This is done before each command, because the previous command may have changed any of it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    Confinement,
    login::SharedLogin,
    owner::Owner,
    tool_settings::{CARGO_SETTINGS, SETTINGS_FILES},
};
use crate::{
    access::{HomeFile, Sharing},
    files, helper,
    sandbox::{bubblewrap::Overlay, policy::Policy},
    slot_paths::SlotPaths,
};

/// After `pip install`, pyenv rewrites its shims, and fails the command if it cannot. This hook skips that step.
const PYENV_HOOK: &str = "pyenv-rehash() { :; }\nexport -f pyenv-rehash\n";

/// A package manager's cache.
struct Cache {
    /// The variable that can move `base` elsewhere.
    variable: &'static str,
    /// The folder that holds the cache, relative to the home.
    base: &'static str,
    /// The cache, relative to `base`.
    subfolder: &'static str,
}

const CACHES: [Cache; 11] = [
    Cache { variable: "npm_config_cache", base: ".npm", subfolder: "_cacache" },
    Cache { variable: "CARGO_HOME", base: ".cargo", subfolder: "registry" },
    Cache { variable: "CARGO_HOME", base: ".cargo", subfolder: "git" },
    Cache { variable: "GOPATH", base: "go", subfolder: "pkg/mod" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", subfolder: "pip" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", subfolder: "uv" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", subfolder: "yarn" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", subfolder: "node/corepack" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", subfolder: "pypoetry/artifacts" },
    Cache { variable: "XDG_DATA_HOME", base: ".local/share", subfolder: "pnpm/store" },
    Cache { variable: "MAVEN_USER_HOME", base: ".m2", subfolder: "repository" },
];

/// The owner's files that were put into a slot's home for one command.
#[derive(Default)]
pub struct HomeContents {
    home: PathBuf,
    logins: Vec<SharedLogin>,
    /// What to remove when the command has ended, relative to the home.
    paths_to_remove: Vec<PathBuf>,
}

impl HomeContents {
    /// Passes a renewed login on, in either direction. Call it regularly while the command runs.
    pub fn sync_logins(&mut self) {
        for login in &mut self.logins {
            login.sync();
        }
    }

    /// Takes the owner's files out again, because the next command may have no right to them.
    pub fn remove(&mut self) -> io::Result<()> {
        self.logins.clear();
        for relative_path in self.paths_to_remove.drain(..) {
            // The command may have replaced a folder on the way with a link, which must not be followed.
            let folder = relative_path.parent().unwrap_or(&relative_path);
            if files::is_directory_under(&self.home, folder) {
                files::remove(&self.home.join(relative_path))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &HomeFile) -> Result<()> {
        let destination = files::clear_path_under(&self.home, &file.relative_path)?;
        self.link_or_copy(file, &destination)
            .with_context(|| format!("cannot bring {} into the slot", file.source.display()))?;

        // A harness keeps backups beside its files, so its whole folder is removed afterwards.
        if let Some(top_folder) = file.relative_path.iter().next() {
            self.paths_to_remove.push(top_folder.into());
        }
        Ok(())
    }

    fn link_or_copy(&mut self, file: &HomeFile, destination: &Path) -> io::Result<()> {
        match file.sharing {
            Sharing::ReadOnly => symlink(&file.source, destination)?,
            Sharing::Copy => fs::write(destination, fs::read(&file.source)?)?,
            Sharing::Login => self.logins.push(SharedLogin::copy(&file.source, destination)?),
        }
        Ok(())
    }
}

/// Fills the slot's home for one command. `env` has the variables that the command gets.
pub fn prepare(
    owner: &Owner,
    policy: &Policy,
    confinement: &Confinement,
    env: &BTreeMap<OsString, OsString>,
) -> Result<HomeContents> {
    let slot = &confinement.slot;
    let home = slot.home();
    let links = link_open_paths(owner, policy, slot)?;
    copy_tool_settings(owner, policy, &home, &links, env)?;
    link_crewbus_program(slot)?;
    write_pyenv_hook(slot)?;

    let mut contents = HomeContents { home, logins: Vec::new(), paths_to_remove: links };
    for file in &confinement.access.home_files {
        if file.source.exists() {
            contents.add(file)?;
        }
    }
    Ok(contents)
}

/// Makes `~/x` in the slot a link to the owner's `x`, for each `x` that is open. Returns the links, relative to the
/// home.
fn link_open_paths(owner: &Owner, policy: &Policy, slot: &SlotPaths) -> Result<Vec<PathBuf>> {
    let home = slot.home();
    let mut links = Vec::new();
    for (relative_path, source) in open_paths_by_relative_path(owner, policy, &slot.root) {
        if !is_within_any(&relative_path, &links) {
            let link = files::clear_path_under(&home, &relative_path)?;
            symlink(&source, &link).with_context(|| format!("cannot make {}", link.display()))?;
            links.push(relative_path);
        }
    }
    Ok(links)
}

fn is_within_any(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// The owner's open paths, each keyed by where it belongs in a slot's home.
fn open_paths_by_relative_path(owner: &Owner, policy: &Policy, slot_root: &Path) -> BTreeMap<PathBuf, PathBuf> {
    let mut opened: Vec<_> = policy.opened.iter().filter(|path| !path.starts_with(slot_root)).cloned().collect();
    if opened.contains(&owner.home) {
        for entry in files::readable_entries(&owner.home) {
            // Names that start with a dot stay the slot's own, because that is where tools write.
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                opened.push(entry.path());
            }
        }
    }

    let mut sources = BTreeMap::new();
    for source in opened.iter().filter(|path| policy.can_read(path)) {
        let mut relative_paths = owner.paths_relative_to_home(source);
        for file in SETTINGS_FILES.iter().filter(|file| file.source(owner) == *source) {
            relative_paths.push(file.relative_path.into());
        }

        for relative_path in relative_paths {
            let is_inside_home = relative_path.file_name().is_some() && !relative_path.iter().any(|part| part == "..");
            if is_inside_home {
                sources.insert(relative_path, source.clone());
            }
        }
    }
    sources
}

/// Copies the owner's tool settings without their credentials. A file that one of `links` already provides is skipped.
fn copy_tool_settings(
    owner: &Owner,
    policy: &Policy,
    home: &Path,
    links: &[PathBuf],
    env: &BTreeMap<OsString, OsString>,
) -> Result<()> {
    for file in &SETTINGS_FILES {
        let relative_path = Path::new(file.relative_path);
        // Cargo would read its settings twice, here and above the slot, and join the lists of the two.
        let is_found_above_slot = file.relative_path == CARGO_SETTINGS
            && home.starts_with(&owner.home)
            && policy.can_read(&owner.home.join(relative_path));
        if is_within_any(relative_path, links) || is_found_above_slot {
            continue;
        }

        if let Some(text) = file.text_for_slot(owner, env) {
            let destination = files::clear_path_under(home, relative_path)?;
            fs::write(destination, text)?;
        }
    }
    Ok(())
}

/// Puts `crewbus` on the command's `PATH`.
fn link_crewbus_program(slot: &SlotPaths) -> Result<()> {
    fs::create_dir_all(slot.bin())?;
    symlink(helper::crewbus_program()?, slot.bin().join("crewbus"))?;
    Ok(())
}

fn write_pyenv_hook(slot: &SlotPaths) -> io::Result<()> {
    let folder = slot.pyenv_hooks().join("exec");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("keep-shims.bash"), PYENV_HOOK)
}

/// Overlays that let each cache in the slot start with the contents of the owner's. Writes go to the slot alone.
pub fn cache_overlays(owner: &Owner, slot: &SlotPaths) -> Result<Vec<Overlay>> {
    let work_root = slot.root.join("overlays");
    files::make_empty_directory(&work_root)?;

    let mut overlays = Vec::new();
    for (index, cache) in CACHES.iter().enumerate() {
        let owner_cache = owner.tool_folder(cache.variable, cache.base).join(cache.subfolder);
        let Ok(lower) = owner_cache.canonicalize() else { continue };

        let relative_path = Path::new(cache.base).join(cache.subfolder);
        let is_linked = relative_path.ancestors().any(|ancestor| slot.home().join(ancestor).is_symlink());
        if !is_linked && Overlay::can_use_as_lower(&lower) {
            let upper = files::make_directory_under(&slot.home(), &relative_path)?;
            let work = files::make_directory_under(&work_root, Path::new(&index.to_string()))?;
            overlays.push(Overlay { lower, upper, work });
        }
    }
    Ok(overlays)
}
