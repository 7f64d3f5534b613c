//! Reads a failed command's output for signs that the sandbox stopped it, and names the setting that would let it through.
//!
//! Neither mechanism reports what it refused, so this compares what the output mentions with the policy.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
};

use super::{
    home::{REGISTRY_SETTINGS, holds_credential, registry_settings},
    owner::Owner,
    policy::{Level, Policy},
};
use crate::{Confinement, SlotPaths};

const MAX_LINES: usize = 4;
const WRITE_ERRORS: [&str; 8] =
    ["read-only", "erofs", "cannot create", "cannot touch", "mkdir", "could not create", "failed to create", "write"];
const ACCESS_ERRORS: [&str; 14] = [
    "permission denied",
    "eacces",
    "eperm",
    "not permitted",
    "no such file",
    "enoent",
    "not found",
    "cannot find",
    "cannot open",
    "can't open",
    "does not exist",
    "nonexistent",
    "connect",
    "socket",
];
const LOGIN_ERRORS: [&str; 8] =
    ["e401", "e403", "eneedauth", "401 ", "403 ", "unauthorized", "authentication", "user for "];
const NETWORK_ERRORS: [&str; 9] = [
    "resolve host",
    "name resolution",
    "eai_again",
    "enotfound",
    "enetunreach",
    "network is unreachable",
    "refused",
    "couldn't connect",
    "permission denied",
];
/// A shorter name, such as `_` or `PWD`, is in too many texts to mean anything.
const SHORTEST_VARIABLE: usize = 4;

pub struct Advisor {
    owner: Owner,
    policy: Policy,
    slot: SlotPaths,
    /// What crewbus itself keeps from agents. Opening that is no cure.
    hidden: Vec<PathBuf>,
    withheld: BTreeSet<String>,
    command: String,
    table: &'static str,
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

impl Advisor {
    pub(super) fn new(
        owner: Owner,
        policy: Policy,
        env: &BTreeMap<OsString, OsString>,
        confinement: &Confinement,
        command: &[OsString],
    ) -> Self {
        let withheld = owner.env.keys().filter(|name| !env.contains_key(*name)).filter_map(|name| name.to_str());
        let withheld = withheld.filter(|name| name.len() >= SHORTEST_VARIABLE && !name.starts_with("CREWBUS_"));
        Self {
            withheld: withheld.map(str::to_owned).collect(),
            owner,
            policy,
            slot: confinement.slot.clone(),
            hidden: confinement.hidden.iter().flat_map(|path| path.canonicalize()).collect(),
            command: command.join(" ".as_ref()).to_string_lossy().into_owned(),
            table: confinement.settings_table,
        }
    }

    pub fn advise(&self, output: &str) -> Vec<String> {
        let mut cures = BTreeSet::new();
        for line in output.lines().filter(|line| mentions(line, &WRITE_ERRORS) || mentions(line, &ACCESS_ERRORS)) {
            let words = line.split(|c: char| c.is_whitespace() || "'\"`‘’“”:,;()[]<>=".contains(c));
            let paths = words.filter(|word| word.starts_with('/')).map(|word| Path::new(word.trim_end_matches('.')));
            cures.extend(paths.filter_map(|path| self.cure_for_path(path, mentions(line, &WRITE_ERRORS))));
        }
        let words = output.split(is_outside_a_name).chain(self.command.split(is_outside_a_name));
        for name in words.filter(|word| self.withheld.contains(*word)) {
            cures.insert(format!("withheld the variable {name}. To pass it on, put env = [\"{name}\"]"));
        }
        if mentions(output, &LOGIN_ERRORS) {
            cures.extend(REGISTRY_SETTINGS.iter().filter_map(|place| self.cure_for_registry(Path::new(place))));
        }
        if !self.policy.has_network && mentions(output, &NETWORK_ERRORS) {
            cures.insert("has no network. To give it one, put network = true".to_owned());
        }
        let describe = |cure| format!("The sandbox {cure} under [{}] in .crewbus/config.toml.", self.table);
        cures.into_iter().take(MAX_LINES).map(describe).collect()
    }

    fn cure_for_path(&self, path: &Path, is_write: bool) -> Option<String> {
        let in_home = path.strip_prefix(self.slot.home()).ok();
        if in_home.is_some() && !path.exists() {
            // The command looked under `~` for something that the owner has there.
            let owners = self.owner.home.join(in_home?);
            return owners.exists().then(|| self.cure_for_path(&owners, false))?;
        }
        let existing =
            path.ancestors().take(if is_write { usize::MAX } else { 1 }).find_map(|at| at.canonicalize().ok())?;
        let level = self.policy.level(&existing);
        let is_system = ["/dev", "/proc", "/sys"].iter().any(|system| existing.starts_with(system));
        if level == Level::Write || is_system || existing.parent().is_none() {
            return None;
        }
        if self.hidden.iter().any(|hidden| existing.starts_with(hidden)) {
            let shown = existing.display();
            return Some(format!(
                "hides {shown}, as it does your own tree, other slots and the tokens. `copy` brings an ignored file into \
                 the slot, and `setup` installs dependencies there. To open it all the same, put read = [\"{shown}\"]"
            ));
        }
        let shown = self.with_tilde(&existing);
        if existing.metadata().ok()?.file_type().is_socket() {
            return (!self.policy.allows_socket(&existing))
                .then(|| format!("closes the socket {shown}. To open it, put sockets = [\"{shown}\"]"));
        }
        if is_write && is_writable(&existing) && !is_program(&existing) {
            return Some(format!("allows no writing in {shown}. To allow it, put write = [\"{shown}\"]"));
        }
        (level == Level::Hidden).then(|| format!("hides {shown}. To open it, put read = [\"{shown}\"]"))
    }

    fn cure_for_registry(&self, place: &Path) -> Option<String> {
        let file = registry_settings(&self.owner, place).canonicalize().ok()?;
        let has_login = fs::read_to_string(&file).ok()?.lines().any(holds_credential);
        let shown = self.with_tilde(&file);
        (has_login && self.policy.level(&file) == Level::Hidden)
            .then(|| format!("leaves the logins out of {shown}. To pass them on, put read = [\"{shown}\"]"))
    }

    fn with_tilde(&self, path: &Path) -> String {
        let home = self.owner.home.canonicalize().unwrap_or_else(|_| self.owner.home.clone());
        path.strip_prefix(home)
            .map_or_else(|_| path.to_owned(), |inner| Path::new("~").join(inner))
            .display()
            .to_string()
    }
}

fn is_outside_a_name(c: char) -> bool {
    !c.is_ascii_alphanumeric() && c != '_'
}

/// Whether the owner could write there, outside the sandbox.
fn is_writable(path: &Path) -> bool {
    nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).is_ok()
}

/// An error often begins with the name of the program that met it.
fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
