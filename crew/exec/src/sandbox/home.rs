//! Fills a slot's home with what tools expect to find there.
//!
//! This is done before each command, since the one before may have changed any of it.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    bubblewrap::Overlay,
    environment::looks_secret,
    login::SharedLogin,
    owner::Owner,
    policy::{Level, Policy},
};
use crate::{Confinement, Sharing, SlotPaths, files, helper};

/// The settings of package managers, which name mirrors and may also hold passwords.
pub const REGISTRY_SETTINGS: [&str; 10] = [
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".config/pnpm/rc",
    ".config/pip/pip.conf",
    ".pip/pip.conf",
    ".config/uv/uv.toml",
    ".config/go/env",
    ".cargo/config.toml",
    ".condarc",
];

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

pub fn prepare(owner: &Owner, policy: &Policy, confinement: &Confinement) -> Result<HomeContents> {
    let home = confinement.slot.home();
    let linked = link_open_paths(owner, policy, &home)?;
    for place in REGISTRY_SETTINGS.map(Path::new) {
        if !linked.iter().any(|link| place.starts_with(link)) {
            copy_without_credentials(owner, place, &home)?;
        }
    }
    let programs = confinement.slot.scratch().join("bin");
    fs::create_dir_all(&programs)?;
    symlink(helper::program()?, programs.join("crewbus"))?;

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

/// Makes `~/x` lead to the owner's `x`, for each `x` that is open. Gives those places.
fn link_open_paths(owner: &Owner, policy: &Policy, home: &Path) -> Result<Vec<PathBuf>> {
    let is_outside_the_slot = |path: &&PathBuf| !path.starts_with(home.parent().unwrap_or(home));
    let places =
        policy.opened.iter().filter(is_outside_the_slot).filter_map(|path| path.strip_prefix(&owner.home).ok());
    let is_plain = |place: &&Path| place.file_name().is_some() && !place.iter().any(|part| part == "..");
    let mut linked: Vec<PathBuf> = Vec::new();
    for place in places.filter(is_plain).collect::<BTreeSet<_>>() {
        let source = owner.home.join(place);
        let is_open = source.canonicalize().is_ok_and(|real| policy.level(&real) >= Level::Read);
        if is_open && !linked.iter().any(|above| place.starts_with(above)) {
            let link = files::make_room_under(home, place)?;
            symlink(&source, &link).with_context(|| format!("cannot make {}", link.display()))?;
            linked.push(place.to_owned());
        }
    }
    Ok(linked)
}

/// The owner's copy of a package manager's settings.
pub fn registry_settings(owner: &Owner, place: &Path) -> PathBuf {
    if let Ok(inner) = place.strip_prefix(".cargo") {
        return owner.location("CARGO_HOME", ".cargo").join(inner);
    }
    if let Ok(inner) = place.strip_prefix(".config") {
        return owner.location("XDG_CONFIG_HOME", ".config").join(inner);
    }
    owner.home.join(place)
}

pub fn holds_credential(line: &str) -> bool {
    let name = line.split_once('=').or_else(|| line.split_once(": ")).map_or(line, |(name, _)| name);
    looks_secret(name, line)
}

fn copy_without_credentials(owner: &Owner, place: &Path, home: &Path) -> Result<()> {
    let Ok(bytes) = fs::read(registry_settings(owner, place)) else { return Ok(()) };
    let text = String::from_utf8_lossy(&bytes);
    // A line that moves a cache into the owner's home would name a place that cannot be written.
    let in_home = format!("{}/", owner.home.display());
    let is_kept = |line: &&str| !holds_credential(line) && !line.contains(&in_home);
    let kept: String = text.split_inclusive('\n').filter(is_kept).collect();
    Ok(fs::write(files::make_room_under(home, place)?, kept)?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_is_kept_and_a_login_is_not() {
        for (line, is_secret) in [
            ("registry=https://mirror.example/", false),
            ("@acme:registry=https://mirror.example/", false),
            ("//mirror.example/:_authToken=made-up", true),
            ("//mirror.example/:_password = bWFkZS11cA==", true),
            ("index-url = https://ana:made-up@mirror.example/simple", true),
            ("    https://made-up@mirror.example/simple", true),
            ("npmAuthToken: made-up", true),
            ("\"//mirror.example/:_authToken\" \"made-up\"", true),
            ("token = \"made-up\"", true),
        ] {
            assert_eq!(holds_credential(line), is_secret, "{line}");
        }
    }
}
