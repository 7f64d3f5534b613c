//! Enforces a policy with Landlock, which needs no privilege and no other program.
//!
//! A Landlock rule can only allow, and it covers everything below its path. So a folder that has something stricter
//! inside it gets no rule itself. Its entries get one each, apart from the stricter ones.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use caps::CapSet;
use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    Scope,
};

use super::{
    landlock_support::{LandlockSupport, strict_ruleset},
    policy::{Level, Policy},
};
use crate::files;

/// The rest of `/dev` is hidden. Tests and harnesses need terminals, and Python's processes share memory.
const ALLOWED_DEVICES: [&str; 9] = ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];

/// Limits this process to the policy's files and sockets, and takes root's capabilities away.
pub fn restrict_all(policy: &Policy, support: LandlockSupport) -> Result<()> {
    ensure!(support >= LandlockSupport::Files, "this kernel has no Landlock, or is older than Linux 6.2");

    let mut policy = policy.clone();
    policy.hide(Path::new("/dev"));
    for device in ALLOWED_DEVICES {
        policy.allow(&Path::new("/dev").join(device), Level::Write);
    }

    let ruleset = strict_ruleset().handle_access(AccessFs::from_all(ABI::V3))?;
    let mut ruleset = create_with_socket_rules(ruleset, &policy, support)?;
    for (path, &level) in &policy.rules {
        let rights = match level {
            Level::Hidden => continue,
            Level::Read => AccessFs::from_read(ABI::V3),
            Level::Write => AccessFs::from_all(ABI::V3),
        };
        for subtree in allowed_subtrees(&policy, path, level) {
            add_rule(&mut ruleset, &subtree, rights)?;
        }
    }

    // This also sets no_new_privs, so that running a program cannot bring the capabilities back.
    ruleset.restrict_self()?;
    for capabilities in [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted] {
        caps::clear(None, capabilities)?;
    }
    Ok(())
}

/// Limits only this process's sockets, as far as the kernel can.
pub fn restrict_sockets(policy: &Policy, support: LandlockSupport) -> Result<()> {
    match support {
        LandlockSupport::None | LandlockSupport::Files => {}
        LandlockSupport::Scopes => {
            let ruleset = create_with_socket_rules(strict_ruleset(), policy, support)?;
            ruleset.restrict_self()?;
        }
        LandlockSupport::Sockets => {
            // Named sockets are files, and any rule on files forbids moving files between folders unless `Refer` is
            // allowed.
            let ruleset = strict_ruleset().handle_access(AccessFs::Refer)?;
            let mut ruleset = create_with_socket_rules(ruleset, policy, support)?;
            add_rule(&mut ruleset, Path::new("/"), AccessFs::Refer.into())?;
            ruleset.restrict_self()?;
        }
    }
    Ok(())
}

/// Creates the ruleset, with the limits on sockets and signals that the kernel supports. The sockets that the sandbox's
/// own processes make need no rule.
fn create_with_socket_rules(mut ruleset: Ruleset, policy: &Policy, support: LandlockSupport) -> Result<RulesetCreated> {
    if support >= LandlockSupport::Scopes {
        ruleset = ruleset.scope(Scope::AbstractUnixSocket | Scope::Signal)?;
    }
    if !support.limits_sockets() {
        return Ok(ruleset.create()?);
    }

    let mut ruleset = ruleset.handle_access(AccessFs::ResolveUnix)?.create()?;
    for path in &policy.sockets {
        add_rule(&mut ruleset, path, AccessFs::ResolveUnix.into())?;
    }
    Ok(ruleset)
}

/// The largest parts of `root` that hold nothing stricter than `level`.
fn allowed_subtrees(policy: &Policy, root: &Path, level: Level) -> Vec<PathBuf> {
    let mut subtrees = Vec::new();
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        if policy.level(&path) < level || path.is_symlink() {
            continue;
        }
        if policy.levels_below(&path).all(|inner| inner >= level) {
            subtrees.push(path);
        } else {
            // A folder that cannot be listed stays closed.
            pending.extend(files::readable_entries(&path).map(|entry| entry.path()));
        }
    }
    subtrees
}

fn add_rule(ruleset: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<()> {
    // A path needs no rule if it has gone since it was listed, or is closed to this user anyway.
    let Ok(file) = PathFd::new(path) else { return Ok(()) };
    let rights = if path.is_dir() { rights } else { rights & AccessFs::from_file(ABI::V9) };
    ruleset.add_rule(PathBeneath::new(file, rights))?;
    Ok(())
}
