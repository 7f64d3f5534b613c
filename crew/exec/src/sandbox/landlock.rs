//! Enforces a policy with Landlock, which needs no privilege and no other program.
//!
//! Landlock can only allow. So a folder with something stricter inside it is not allowed itself: its entries are, one
//! by one, apart from the stricter ones.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use caps::CapSet;
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope,
};

use super::{
    confine::LandlockSupport,
    policy::{Level, Policy},
};

/// The rest of `/dev` is hidden. Tests and harnesses need terminals, and Python's processes share memory.
const DEVICES: [&str; 9] = ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];

fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

pub fn support() -> LandlockSupport {
    if strict().handle_access(AccessFs::ResolveUnix).is_ok() {
        LandlockSupport::Sockets
    } else if strict().scope(Scope::Signal).is_ok() {
        LandlockSupport::Scopes
    } else if strict().handle_access(AccessFs::Truncate).is_ok() {
        LandlockSupport::Files
    } else {
        LandlockSupport::None
    }
}

/// Limits this process to the policy's files and sockets, and takes root's capabilities away.
pub fn restrict_all(policy: &Policy, support: LandlockSupport) -> Result<()> {
    ensure!(support >= LandlockSupport::Files, "this kernel has no Landlock, or is older than Linux 6.2");
    let mut policy = policy.clone();
    policy.hide(Path::new("/dev"));
    for device in DEVICES {
        policy.allow(&Path::new("/dev").join(device), Level::Write);
    }
    let mut ruleset = socket_rules(strict().handle_access(AccessFs::from_all(ABI::V3))?, &policy, support)?;
    for (path, level) in &policy.rules {
        for part in uniform_parts(&policy, path, *level) {
            let rights =
                if *level == Level::Write { AccessFs::from_all(ABI::V3) } else { AccessFs::from_read(ABI::V3) };
            allow(&mut ruleset, &part, rights)?;
        }
    }
    // This also sets no_new_privs, so that running a program cannot bring the capabilities back.
    ruleset.restrict_self()?;
    for set in [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted] {
        caps::clear(None, set)?;
    }
    Ok(())
}

/// Limits only the sockets, as far as this kernel can.
pub fn restrict_sockets(policy: &Policy, support: LandlockSupport) -> Result<()> {
    if support == LandlockSupport::Scopes {
        socket_rules(strict(), policy, support)?.restrict_self()?;
    } else if support == LandlockSupport::Sockets {
        // Any rule on files forbids moving them between folders, unless that is allowed.
        let mut ruleset = socket_rules(strict().handle_access(AccessFs::Refer)?, policy, support)?;
        allow(&mut ruleset, Path::new("/"), AccessFs::Refer.into())?;
        ruleset.restrict_self()?;
    }
    Ok(())
}

/// The sockets that the sandbox's own processes make need no rule.
fn socket_rules(mut ruleset: Ruleset, policy: &Policy, support: LandlockSupport) -> Result<RulesetCreated> {
    if support >= LandlockSupport::Scopes {
        ruleset = ruleset.scope(Scope::AbstractUnixSocket | Scope::Signal)?;
    }
    if !support.limits_sockets() {
        return Ok(ruleset.create()?);
    }
    let mut ruleset = ruleset.handle_access(AccessFs::ResolveUnix)?.create()?;
    for path in &policy.sockets {
        allow(&mut ruleset, path, AccessFs::ResolveUnix.into())?;
    }
    Ok(ruleset)
}

/// The largest parts of `path` that hold nothing stricter than `level`.
fn uniform_parts(policy: &Policy, path: &Path, level: Level) -> Vec<PathBuf> {
    let mut parts = Vec::new();
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        if level == Level::Hidden || policy.level(&path) < level || path.is_symlink() {
            continue;
        }
        if policy.levels_below(&path).all(|inner| inner >= level) {
            parts.push(path);
        } else {
            // What cannot be listed stays closed.
            pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    parts
}

fn allow(ruleset: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<()> {
    // What has gone since it was listed, or is closed to this user anyway, needs no rule.
    let Ok(file) = PathFd::new(path) else { return Ok(()) };
    let rights = if path.is_dir() { rights } else { rights & AccessFs::from_file(ABI::V9) };
    ruleset.add_rule(PathBeneath::new(file, rights))?;
    Ok(())
}
