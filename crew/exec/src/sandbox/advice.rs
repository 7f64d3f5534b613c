//! Reads a failed command's output for signs that the sandbox stopped it, and names the setting that would let it through.
//!
//! Neither mechanism reports what it refused, so this compares what the output mentions with the policy.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
};

use super::{
    credentials::without_logins,
    owner::Owner,
    policy::{Level, Policy},
    tool_settings::{self, NODE_TOOLS, SETTINGS_FILES, holds_credential, variable_in},
};
use crate::{Confinement, SlotPaths};

const MAX_LINES: usize = 4;
const CURE_START: &str = "The sandbox ";
const CURE_END: &str = " in .crewbus/config.toml, and commit it.";
const WRITE_ERRORS: [&str; 8] =
    ["read-only", "erofs", "cannot create", "cannot touch", "mkdir", "could not create", "failed to create", "write"];
const ACCESS_ERRORS: [&str; 17] = [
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
    "could not read",
    "failed to open",
    "failed to read",
    "does not exist",
    "nonexistent",
    "connect",
    "socket",
];
const LOGIN_ERRORS: [&str; 9] =
    ["e401", "e403", "eneedauth", "401 ", "403 ", "unauthorized", "authenticat", "user for ", "no token found"];
/// Files that hold nothing but logins.
const LOGIN_FILES: [LoginFile; 3] = [
    LoginFile { place: ".netrc", tools: &["pip", "uv", "poetry", "go"] },
    LoginFile { place: ".cargo/credentials.toml", tools: &["cargo"] },
    LoginFile { place: ".config/pypoetry/auth.toml", tools: &["poetry"] },
];
/// A project's own settings, which may take a login from a variable.
const PROJECT_SETTINGS: [&str; 2] = [".npmrc", ".yarnrc.yml"];
const MAX_SETTINGS_BYTES: u64 = 64 * 1024;
const QUOTES: [char; 7] = ['\'', '"', '`', '‘', '’', '“', '”'];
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

struct LoginFile {
    place: &'static str,
    tools: &'static [&'static str],
}

pub struct Advisor {
    owner: Owner,
    policy: Policy,
    slot: SlotPaths,
    /// What crewbus itself keeps from agents. Opening that is no cure.
    hidden: Vec<PathBuf>,
    withheld: BTreeSet<String>,
    /// The variables that were passed on without the login in their address.
    logged_out: Vec<String>,
    command: String,
    table: &'static str,
}

/// The lines that name a setting, in the output of a command that the sandbox may have stopped.
pub fn cures_in(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.starts_with(CURE_START) && line.ends_with(CURE_END)).collect()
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
        let mut logged_out = Vec::new();
        for (name, value) in &owner.env {
            let value = value.to_string_lossy();
            if env.get(name).is_some_and(|passed| *passed != *value && *passed == *without_logins(&value)) {
                logged_out.push(name.to_string_lossy().into_owned());
            }
        }
        Self {
            logged_out,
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
            cures.extend(paths_in(line).filter_map(|path| self.cure_for_path(&self.as_owner_sees(path), line)));
        }
        let words: BTreeSet<_> = output.split(is_outside_a_name).chain(self.command.split(is_outside_a_name)).collect();
        cures.extend(words.iter().filter_map(|word| self.cure_for_variable(word)));
        if mentions(output, &LOGIN_ERRORS) {
            cures.extend(self.cures_for_login(&words));
        }
        if !self.policy.has_network && mentions(output, &NETWORK_ERRORS) {
            cures.insert("has no network. To give it one, put network = true".to_owned());
        }
        let describe = |cure| format!("{CURE_START}{cure} under [{}]{CURE_END}", self.table);
        cures.into_iter().take(MAX_LINES).map(describe).collect()
    }

    /// A command that misses something under `~` means what the owner has there.
    fn as_owner_sees(&self, path: &Path) -> PathBuf {
        let Ok(place) = path.strip_prefix(self.slot.home()) else { return path.to_owned() };
        let owners = self.owner.home.join(place);
        let has_folder = path.parent().is_some_and(Path::exists);
        if !path.exists() && (owners.exists() || !has_folder) { owners } else { path.to_owned() }
    }

    /// Whether the error in `line` came from writing `path`. Many programs do not say, as Python does not.
    fn was_writing(&self, path: &Path, line: &str) -> bool {
        if mentions(line, &WRITE_ERRORS) {
            return true;
        }
        if mentions(line, &["permission denied", "eacces"]) {
            return !path.exists() || (path.is_file() && self.policy.can_read(path));
        }
        // Under bubblewrap, a file cannot be made in a folder that is not there.
        let is_absent = |folder: PathBuf| {
            self.policy.level(&folder) == Level::Hidden
                && self.policy.levels_below(&folder).all(|inner| inner == Level::Hidden)
        };
        !path.exists() && path.parent().and_then(|folder| folder.canonicalize().ok()).is_some_and(is_absent)
    }

    fn cure_for_path(&self, path: &Path, line: &str) -> Option<String> {
        let is_write = self.was_writing(path, line);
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
        let is_broad = self.holds_settings(&existing);
        if is_write && is_writable(&existing) && !is_program(&existing) {
            if !is_broad {
                return Some(format!("allows no writing in {shown}. To allow it, put write = [\"{shown}\"]"));
            }
            let missing = self.with_tilde(path.ancestors().take_while(|above| !above.exists()).last()?);
            return Some(format!("allows no writing in {shown}. Create {missing}, put write = [\"{missing}\"]"));
        }
        if is_broad {
            return None;
        }
        if level == Level::Hidden && tool_settings::sought_above(&self.slot.root).any(|file| file == path) {
            return Some(format!(
                "hides {shown}, which tools come upon because the slot is below it. Set CREWBUS_HOME to a folder outside \
                 your home or, to open it with any login in it, put read = [\"{shown}\"]"
            ));
        }
        (level == Level::Hidden).then(|| format!("hides {shown}. To open it, put read = [\"{shown}\"]"))
    }

    /// Whether a folder has the settings and logins of many programs, so that opening it is never advised.
    fn holds_settings(&self, folder: &Path) -> bool {
        let places = [".config", ".local/share", ".local/bin"].map(|place| self.owner.path_of(Path::new(place)));
        let is_at_or_above = |place: &PathBuf| place.canonicalize().is_ok_and(|place| place.starts_with(folder));
        is_at_or_above(&self.owner.home) || places.iter().any(is_at_or_above)
    }

    fn cure_for_variable(&self, name: &str) -> Option<String> {
        let cure = || format!("withheld the variable {name}. To pass it on, put env = [\"{name}\"]");
        self.withheld.contains(name).then(cure)
    }

    /// For the tools that `words` name, wherever the owner keeps a login that the command did not get.
    fn cures_for_login(&self, words: &BTreeSet<&str>) -> Vec<String> {
        let is_used = |tools: &[&str]| tools.iter().any(|tool| words.contains(tool));
        let mut cures = Vec::new();
        let mut texts = Vec::new();
        for file in SETTINGS_FILES.iter().filter(|file| is_used(file.tools)) {
            let source = file.source(&self.owner);
            let text = tool_settings::read(&source).unwrap_or_default();
            if text.lines().any(holds_credential) {
                cures.extend(self.cure_for_login_in(&source));
            }
            texts.push(text);
        }
        for file in LOGIN_FILES.iter().filter(|file| is_used(file.tools)) {
            cures.extend(self.cure_for_login_in(&self.owner.path_of(Path::new(file.place))));
        }
        if is_used(NODE_TOOLS) {
            let files = PROJECT_SETTINGS.iter().map(|name| self.slot.tree().join(name));
            texts.extend(files.filter(|file| is_small_file(file)).filter_map(|file| tool_settings::read(&file)));
        }
        let variables = texts.iter().flat_map(|text| text.lines()).filter_map(variable_in);
        cures.extend(variables.filter_map(|name| self.cure_for_variable(name)));
        for name in &self.logged_out {
            // A variable begins with its tool's name, as PIP_INDEX_URL and GOPROXY do.
            let lower = name.to_lowercase();
            let tool = lower.split('_').next().unwrap_or_default().trim_end_matches("proxy");
            if words.contains(tool) {
                cures.push(format!("leaves the login out of {name}. To pass it on, put env = [\"{name}\"]"));
            }
        }
        cures
    }

    fn cure_for_login_in(&self, file: &Path) -> Option<String> {
        let shown = self.with_tilde(file);
        (file.exists() && !self.policy.can_read(file))
            .then(|| format!("keeps back the logins in {shown}. To pass them on, put read = [\"{shown}\"]"))
    }

    fn with_tilde(&self, path: &Path) -> String {
        let home = self.owner.home.canonicalize().unwrap_or_else(|_| self.owner.home.clone());
        path.strip_prefix(home)
            .or_else(|_| path.strip_prefix(&self.owner.home))
            .map_or_else(|_| path.to_owned(), |inner| Path::new("~").join(inner))
            .display()
            .to_string()
    }
}

/// The absolute paths that a line mentions. One with a space in it has to be in quotes.
fn paths_in(line: &str) -> impl Iterator<Item = &Path> {
    let words = line.split(QUOTES).flat_map(|part| {
        let is_one_path =
            part.starts_with('/') && !part.contains(':') && Path::new(part).parent().is_some_and(Path::exists);
        part.split(move |c: char| !is_one_path && (c.is_whitespace() || ":,;()[]<>=".contains(c)))
    });
    words.filter(|word| word.starts_with('/')).map(|word| Path::new(word.trim_end_matches('.')))
}

/// An agent may have left a pipe there, or a link to one of the owner's files.
fn is_small_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SETTINGS_BYTES)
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
