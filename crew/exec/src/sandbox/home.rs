//! Fills a slot's home with what tools expect to find there.
//!
//! This is done before each command, since the one before may have changed any of it.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    bubblewrap::Overlay,
    login::SharedLogin,
    owner::Owner,
    policy::Policy,
    tool_settings::{CARGO_SETTINGS, SETTINGS_FILES},
};
use crate::{Confinement, Sharing, SlotPaths, files, helper};

/// After `pip install`, pyenv rewrites its shims, and fails the command if it cannot. This hook leaves that out.
const PYENV_HOOK: &str = "pyenv-rehash() { :; }\nexport -f pyenv-rehash\n";

pub fn pyenv_hooks(slot: &SlotPaths) -> PathBuf {
    slot.scratch().join("pyenv.d")
}

/// A package manager's cache. `variable` moves the folder at `base`, and the cache is `inner` below that.
struct Cache {
    variable: &'static str,
    base: &'static str,
    inner: &'static str,
}

const CACHES: [Cache; 11] = [
    Cache { variable: "npm_config_cache", base: ".npm", inner: "_cacache" },
    Cache { variable: "CARGO_HOME", base: ".cargo", inner: "registry" },
    Cache { variable: "CARGO_HOME", base: ".cargo", inner: "git" },
    Cache { variable: "GOPATH", base: "go", inner: "pkg/mod" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", inner: "pip" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", inner: "uv" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", inner: "yarn" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", inner: "node/corepack" },
    Cache { variable: "XDG_CACHE_HOME", base: ".cache", inner: "pypoetry/artifacts" },
    Cache { variable: "XDG_DATA_HOME", base: ".local/share", inner: "pnpm/store" },
    Cache { variable: "MAVEN_USER_HOME", base: ".m2", inner: "repository" },
];

/// What was put in a slot's home for one command.
#[derive(Default)]
pub struct HomeContents {
    home: PathBuf,
    /// They have to be kept in step while the command runs.
    pub logins: Vec<SharedLogin>,
    /// From the top of the home.
    borrowed: Vec<PathBuf>,
}

impl HomeContents {
    /// Takes the owner's files out again, since the next command may have no right to them.
    pub fn remove(&mut self) -> std::io::Result<()> {
        self.logins.clear();
        for place in self.borrowed.drain(..) {
            if files::is_directory_under(&self.home, place.parent().unwrap_or(&place)) {
                files::remove(&self.home.join(place))?;
            }
        }
        Ok(())
    }
}

/// `env` has the variables that the command gets.
pub fn prepare(
    owner: &Owner,
    policy: &Policy,
    confinement: &Confinement,
    env: &BTreeMap<OsString, OsString>,
) -> Result<HomeContents> {
    let home = confinement.slot.home();
    let linked = link_open_paths(owner, policy, &home)?;
    for file in SETTINGS_FILES.iter().filter(|file| !linked.iter().any(|link| Path::new(file.place).starts_with(link)))
    {
        let place = Path::new(file.place);
        // Cargo would read it twice, here and above the slot, and join the lists of the two.
        let is_found_above =
            file.place == CARGO_SETTINGS && home.starts_with(&owner.home) && policy.can_read(&owner.home.join(place));
        if let Some(text) = file.for_slot(owner, |variable| env.contains_key(OsStr::new(variable)))
            && !is_found_above
        {
            fs::write(files::make_room_under(&home, place)?, text)?;
        }
    }
    let programs = confinement.slot.scratch().join("bin");
    fs::create_dir_all(&programs)?;
    symlink(helper::program()?, programs.join("crewbus"))?;
    let hooks = pyenv_hooks(&confinement.slot).join("exec");
    fs::create_dir_all(&hooks)?;
    fs::write(hooks.join("keep-shims.bash"), PYENV_HOOK)?;

    let mut logins = Vec::new();
    let mut borrowed = linked;
    for file in confinement.access.home.iter().filter(|file| file.source.exists()) {
        let path = files::make_room_under(&home, &file.place)?;
        let placed = match file.sharing {
            Sharing::ReadOnly => symlink(&file.source, &path),
            Sharing::Copy => fs::read(&file.source).and_then(|bytes| fs::write(&path, bytes)),
            Sharing::Login => SharedLogin::copy(&file.source, &path).map(|login| logins.push(login)),
        };
        placed.with_context(|| format!("cannot bring {} into the slot", file.source.display()))?;
        // A harness keeps backups beside its files, so its whole folder goes afterwards.
        borrowed.extend(file.place.iter().next().map(PathBuf::from));
    }
    Ok(HomeContents { home, logins, borrowed })
}

/// The owner's paths that are open, by the place where each belongs in a slot's home.
fn open_places(owner: &Owner, policy: &Policy, slot: &Path) -> BTreeMap<PathBuf, PathBuf> {
    let mut opened: Vec<_> = policy.opened.iter().filter(|path| !path.starts_with(slot)).cloned().collect();
    if opened.contains(&owner.home) {
        // Names with a dot stay the slot's own, since that is where tools write.
        let entries = fs::read_dir(&owner.home).into_iter().flatten().flatten();
        let plain = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        opened.extend(plain.map(|entry| entry.path()));
    }
    let mut places = BTreeMap::new();
    for path in opened.iter().filter(|path| policy.can_read(path)) {
        let settings = SETTINGS_FILES.iter().filter(|file| file.source(owner) == *path);
        for place in owner.places_of(path).into_iter().chain(settings.map(|file| file.place.into())) {
            if place.file_name().is_some() && !place.iter().any(|part| part == "..") {
                places.insert(place, path.clone());
            }
        }
    }
    places
}

/// Makes `~/x` lead to the owner's `x`, for each `x` that is open. Gives those places.
fn link_open_paths(owner: &Owner, policy: &Policy, home: &Path) -> Result<Vec<PathBuf>> {
    let mut linked: Vec<PathBuf> = Vec::new();
    for (place, source) in open_places(owner, policy, home.parent().unwrap_or(home)) {
        if !linked.iter().any(|above| place.starts_with(above)) {
            let link = files::make_room_under(home, &place)?;
            symlink(&source, &link).with_context(|| format!("cannot make {}", link.display()))?;
            linked.push(place);
        }
    }
    Ok(linked)
}

/// Lets each cache in the slot start with what the owner's has. What is written goes to the slot alone.
pub fn cache_overlays(owner: &Owner, slot: &SlotPaths) -> Result<Vec<Overlay>> {
    let work = slot.root.join("overlays");
    files::make_empty_directory(&work)?;
    let mut overlays = Vec::new();
    for (index, cache) in CACHES.iter().enumerate() {
        let Ok(lower) = owner.location(cache.variable, cache.base).join(cache.inner).canonicalize() else { continue };
        let place = Path::new(cache.base).join(cache.inner);
        let is_opened = place.ancestors().any(|above| slot.home().join(above).is_symlink());
        if !is_opened && Overlay::is_possible(&lower) {
            let upper = files::make_directory_under(&slot.home(), &place)?;
            let work = files::make_directory_under(&work, Path::new(&index.to_string()))?;
            overlays.push(Overlay { lower, upper, work });
        }
    }
    Ok(overlays)
}
