//! The sandbox: one [`Policy`], and the mechanism that enforces it on this machine.
//!
//! A process can write only in its slot, and read the system's files but not the owner's. The owner's home is hidden
//! whole, since no list of credentials is complete; the toolchains in it are then opened one by one. The process has a
//! home of its own in the slot, which is where package managers keep their caches.

pub mod advice;
mod bubblewrap;
pub mod confine;
mod credentials;
mod environment;
pub mod home;
#[cfg(target_os = "linux")]
mod landlock;
mod login;
mod owner;
mod policy;
pub mod proof;
mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;
mod tool_settings;
mod toolchains;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fmt,
    fs::Permissions,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use self::{
    advice::Advisor,
    bubblewrap::{Bubblewrap, Overlay},
    confine::LandlockSupport,
    home::HomeContents,
    owner::Owner,
    policy::{Level, Policy},
};
use crate::{Confinement, Sharing, helper, helper::Helper};

#[derive(Clone, Debug)]
enum Mechanism {
    Bubblewrap(Bubblewrap),
    Landlock,
    Seatbelt,
}

/// A mechanism that has been proved on this machine, or none.
#[derive(Clone, Debug)]
pub struct Sandbox(Option<Mechanism>);

impl Sandbox {
    pub const OFF: Self = Self(None);

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }
}

impl fmt::Display for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self.0 {
            Some(Mechanism::Bubblewrap(_)) => "bubblewrap",
            Some(Mechanism::Landlock) => "Landlock",
            Some(Mechanism::Seatbelt) => "Seatbelt",
            None => "no sandbox",
        })
    }
}

/// All that it takes to start one command.
#[derive(Default)]
pub struct Prepared {
    /// The mechanism's words, and then the command's.
    pub command: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    /// How many of the mechanism's processes stay above the command.
    pub wrappers: usize,
    pub temporary_directory: Option<TempDir>,
    pub started_mark: Option<PathBuf>,
    pub home: HomeContents,
    pub advisor: Option<Advisor>,
}

impl Prepared {
    pub fn new(confinement: &Confinement, command: &[OsString]) -> Result<Self> {
        let owner = Owner::current();
        let mut policy = confinement.policy(&owner)?;
        toolchains::open_for_command(&mut policy, &owner, command);
        let temporary =
            tempfile::Builder::new().prefix("slot-").permissions(Permissions::from_mode(0o700)).tempdir()?;
        policy.allow(temporary.path(), Level::Write);

        let mut env = environment::for_slot(&owner, &policy, confinement)?;
        env.insert("TMPDIR".into(), temporary.path().into());
        let home = home::prepare(&owner, &policy, confinement, &env)?;
        let overlays = match &confinement.sandbox.0 {
            Some(Mechanism::Bubblewrap(bubblewrap)) if bubblewrap.has_overlays => {
                home::cache_overlays(&owner, &confinement.slot)?
            }
            _ => Vec::new(),
        };
        let started_mark = confinement.slot.scratch().join("started");
        let mut words = confinement.wrapper(&policy, &overlays, Some(&started_mark))?;
        words.extend_from_slice(command);
        Ok(Self {
            command: words,
            wrappers: if matches!(confinement.sandbox.0, Some(Mechanism::Bubblewrap(_))) { 2 } else { 0 },
            temporary_directory: Some(temporary),
            started_mark: Some(started_mark),
            home,
            advisor: Some(Advisor::new(owner, policy, &env, confinement, command)),
            env,
        })
    }
}

impl Confinement {
    /// The words that run a further command in this sandbox, for a program that git starts in the slot's tree.
    pub fn command_prefix(&self) -> Result<Vec<OsString>> {
        if !self.sandbox.is_on() {
            return Ok(Vec::new());
        }
        let owner = Owner::current();
        let policy = self.policy(&owner)?;
        let mut words: Vec<OsString> = vec!["/usr/bin/env".into(), "-i".into()];
        for (mut assignment, value) in environment::for_slot(&owner, &policy, self)? {
            assignment.push("=");
            assignment.push(value);
            words.push(assignment);
        }
        words.extend(self.wrapper(&policy, &[], None)?);
        Ok(words)
    }

    fn policy(&self, owner: &Owner) -> Result<Policy> {
        let mut policy = Policy::new(self.has_network);
        for area in owner.private_areas() {
            policy.hide(&area);
        }
        for secret in owner.credentials().iter().chain(&tool_settings::with_credentials(owner)).chain(&self.hidden) {
            policy.hide_secret(secret);
        }
        toolchains::open(&mut policy, owner);
        if matches!(self.sandbox.0, Some(Mechanism::Landlock)) {
            for file in tool_settings::harmless_above(&self.slot.root) {
                policy.allow_in_place(&file);
            }
        }
        policy.allow(&helper::program()?, Level::Read);
        let linked = self.access.home.iter().filter(|file| file.sharing == Sharing::ReadOnly);
        for path in self.access.read.iter().chain(linked.map(|file| &file.source)) {
            policy.allow(path, Level::Read);
        }
        for path in &self.access.sockets {
            policy.allow_sockets(path);
        }
        for path in self.access.write.iter().chain(&[self.slot.tree(), self.slot.home(), self.slot.scratch()]) {
            policy.allow(path, Level::Write);
        }
        Ok(policy)
    }

    /// The words that come before the command.
    fn wrapper(&self, policy: &Policy, overlays: &[Overlay], started_mark: Option<&Path>) -> Result<Vec<OsString>> {
        let landlock = LandlockSupport::of_kernel();
        let is_landlock_alone = matches!(self.sandbox.0, Some(Mechanism::Landlock));
        ensure!(
            !is_landlock_alone || landlock.limits_sockets() || policy.sockets.is_empty() || policy.allows_all_sockets(),
            "on this kernel Landlock cannot open one socket alone. Install bubblewrap, or connect over TCP, or open them \
             all with sockets = [\"/\"] under [{}]",
            self.settings_table
        );
        let mut words = match &self.sandbox.0 {
            Some(Mechanism::Bubblewrap(bubblewrap)) => {
                bubblewrap.command_line(policy, overlays, &self.slot.tree(), landlock.limits_sockets())
            }
            Some(Mechanism::Seatbelt) => seatbelt::command_line(policy),
            Some(Mechanism::Landlock) | None => Vec::new(),
        };
        let started_mark = started_mark.map(Path::to_owned);
        let options = confine::Options { policy: policy.clone(), landlock, is_landlock_alone, started_mark };
        words.extend(Helper::Confine(options).command_line()?);
        Ok(words)
    }
}
