//! Suggests the setting that would let a failed command through the sandbox. Each suggestion is called a remedy.
//!
//! The sandbox does not report what it refused. So this looks in the command's output for error messages, and compares
//! the paths and variables that they mention with the policy.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use crewbus_protocol::limits::KIB;

use super::{
    Confinement,
    credentials::without_logins,
    mentioned_paths::paths_in,
    owner::Owner,
    tool_settings::{self, NODE_TOOLS, SETTINGS_FILES, holds_credential, referenced_variable},
};
use crate::{
    files,
    sandbox::policy::{Level, Policy},
    slot_paths::SlotPaths,
};

/// Further remedies are dropped.
const MAX_REMEDIES: usize = 4;
const REMEDY_PREFIX: &str = "The sandbox ";
const REMEDY_SUFFIX: &str = " in .crewbus/config.toml, and commit it.";
/// A shorter name, such as `_` or `PWD`, appears in too many texts to mean anything.
const MIN_VARIABLE_NAME_BYTES: usize = 4;
const MAX_PROJECT_SETTINGS_BYTES: u64 = 64 * KIB as u64;

// The phrases, in lower case, by which each kind of error is recognised.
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

/// A file in the home that holds nothing but logins.
struct LoginFile {
    relative_path: &'static str,
    /// The programs that read it.
    tools: &'static [&'static str],
}

const LOGIN_FILES: [LoginFile; 3] = [
    LoginFile { relative_path: ".netrc", tools: &["pip", "uv", "poetry", "go"] },
    LoginFile { relative_path: ".cargo/credentials.toml", tools: &["cargo"] },
    LoginFile { relative_path: ".config/pypoetry/auth.toml", tools: &["poetry"] },
];
/// A Node project's own settings, which may take a login from a variable.
const NODE_PROJECT_SETTINGS: [&str; 2] = [".npmrc", ".yarnrc.yml"];
/// Folders of the home that many programs share for their settings and logins.
const SHARED_FOLDERS: [&str; 3] = [".config", ".local/share", ".local/bin"];
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

/// The lines of a command's output that are remedies.
pub fn remedies_in(output: &str) -> Vec<&str> {
    output.lines().filter(|line| line.starts_with(REMEDY_PREFIX) && line.ends_with(REMEDY_SUFFIX)).collect()
}

/// Remembers what the sandbox kept from one command, so that it can suggest remedies if the command fails.
pub struct Advisor {
    owner: Owner,
    policy: Policy,
    slot: SlotPaths,
    /// The paths that crewbus itself keeps from agents. There is usually a better remedy than opening one.
    hidden_paths: Vec<PathBuf>,
    withheld_variables: BTreeSet<String>,
    /// The variables that were passed on without the login in their URL.
    stripped_variables: Vec<String>,
    command: String,
    settings_table: &'static str,
}

impl Advisor {
    /// `env` has the variables that the command gets.
    pub(super) fn new(
        owner: Owner,
        policy: Policy,
        env: &BTreeMap<OsString, OsString>,
        confinement: &Confinement,
        command: &[OsString],
    ) -> Self {
        Self {
            withheld_variables: withheld_variables(&owner, env),
            stripped_variables: stripped_variables(&owner, env),
            owner,
            policy,
            slot: confinement.slot.clone(),
            hidden_paths: confinement.hidden_paths.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            command: command.join(" ".as_ref()).to_string_lossy().into_owned(),
            settings_table: confinement.settings_table,
        }
    }

    /// The remedies for a failed command, each as a line for the owner. The methods below return only the middle of
    /// such a line, which follows "The sandbox".
    pub fn remedies(&self, output: &str) -> Vec<String> {
        let mut remedies = BTreeSet::new();
        for line in output.lines() {
            // A path such as `rewrite.py` or `socket.py` in a traceback is no error message.
            let paths = paths_in(line);
            let message = paths.iter().fold(line.to_owned(), |rest, path| rest.replace(&*path.to_string_lossy(), ""));
            if mentions(&message, &WRITE_ERRORS) || mentions(&message, &ACCESS_ERRORS) {
                let paths = paths.into_iter().map(|path| self.intended_path(path));
                remedies.extend(paths.filter_map(|path| self.remedy_for_path(&path, &message)));
            }
        }

        let words: BTreeSet<_> = split_words(output).chain(split_words(&self.command)).collect();
        remedies.extend(words.iter().filter_map(|word| self.remedy_for_variable(word)));
        if mentions(output, &LOGIN_ERRORS) {
            remedies.extend(self.remedies_for_login(&words));
        }
        if !self.policy.has_network && mentions(output, &NETWORK_ERRORS) {
            remedies.insert("has no network. To give it one, put network = true".to_owned());
        }

        let table = self.settings_table;
        let remedies = remedies.into_iter().take(MAX_REMEDIES);
        remedies.map(|remedy| format!("{REMEDY_PREFIX}{remedy} under [{table}]{REMEDY_SUFFIX}")).collect()
    }

    /// The path that the command meant. If it misses something under `~`, it means what the owner has there.
    fn intended_path(&self, path: &Path) -> PathBuf {
        let Ok(relative_path) = path.strip_prefix(self.slot.home()) else { return path.to_owned() };
        let owner_path = self.owner.home.join(relative_path);
        let has_parent = path.parent().is_some_and(Path::exists);
        if !path.exists() && (owner_path.exists() || !has_parent) { owner_path } else { path.to_owned() }
    }

    /// Guesses whether the error in `line` came from writing `path`. Many programs do not say; Python is one of them.
    fn is_write_error(&self, path: &Path, line: &str) -> bool {
        if mentions(line, &WRITE_ERRORS) {
            return true;
        }
        if mentions(line, &["permission denied", "eacces"]) {
            return !path.exists() || (path.is_file() && self.policy.can_read(path));
        }

        // Under bubblewrap a hidden folder is absent, so creating a file in it fails with "no such file".
        !path.exists() && path.parent().is_some_and(|folder| self.is_wholly_hidden(folder))
    }

    fn is_wholly_hidden(&self, folder: &Path) -> bool {
        let Ok(folder) = folder.canonicalize() else { return false };
        self.policy.level(&folder) == Level::Hidden
            && self.policy.levels_below(&folder).all(|inner| inner == Level::Hidden)
    }

    fn remedy_for_path(&self, path: &Path, line: &str) -> Option<String> {
        let is_write = self.is_write_error(path, line);
        // The file that a command wanted to write need not exist. Then the nearest folder that does is what matters.
        let existing = if is_write {
            path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok())?
        } else {
            path.canonicalize().ok()?
        };

        let level = self.policy.level(&existing);
        let is_kernel_path = KERNEL_FOLDERS.iter().any(|folder| existing.starts_with(folder));
        let is_root = existing.parent().is_none();
        if level == Level::Write || is_kernel_path || is_root {
            return None;
        }

        if self.hidden_paths.iter().any(|hidden| existing.starts_with(hidden)) {
            // The slot's Python reads the packages of a virtual environment in the owner's tree.
            if level != Level::Hidden && !is_write {
                return None;
            }
            let shown = existing.display();
            return Some(format!(
                "hides {shown}, as it does your own tree, other slots and the tokens. `copy` brings an ignored file into \
                 the slot, and `setup` installs dependencies there. To open it all the same, put read = [\"{shown}\"]"
            ));
        }
        if existing.metadata().ok()?.file_type().is_socket() {
            return self.remedy_for_socket(&existing);
        }
        // An error often begins with the name of the program that reports it, and that is not the file being written.
        if is_write && is_writable_by_owner(&existing) && !files::is_executable_file(&existing) {
            return self.remedy_for_write(path, &existing);
        }
        if level == Level::Hidden && !self.is_too_broad(&existing) {
            return Some(self.remedy_for_read(path, &existing));
        }
        None
    }

    fn remedy_for_socket(&self, socket: &Path) -> Option<String> {
        if self.policy.allows_socket(socket) {
            return None;
        }
        let shown = self.with_tilde(socket);
        Some(format!("closes the socket {shown}. To open it, put sockets = [\"{shown}\"]"))
    }

    /// `existing` is the real path of `path`, or of its nearest ancestor that exists.
    fn remedy_for_write(&self, path: &Path, existing: &Path) -> Option<String> {
        let shown = self.with_tilde(existing);
        if !self.is_too_broad(existing) {
            return Some(format!("allows no writing in {shown}. To allow it, put write = [\"{shown}\"]"));
        }
        let first_missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).last()?;
        let missing = self.with_tilde(first_missing);
        Some(format!("allows no writing in {shown}. Create {missing}, put write = [\"{missing}\"]"))
    }

    fn remedy_for_read(&self, path: &Path, existing: &Path) -> String {
        let shown = self.with_tilde(existing);
        if tool_settings::paths_searched_above(&self.slot.root).any(|file| file == path) {
            return format!(
                "hides {shown}, which tools come upon because the slot is below it. Set CREWBUS_HOME to a folder outside \
                 your home or, to open it with any login in it, put read = [\"{shown}\"]"
            );
        }
        format!("hides {shown}. To open it, put read = [\"{shown}\"]")
    }

    /// Whether a folder holds the settings and logins of many programs. We never advise opening such a folder.
    fn is_too_broad(&self, folder: &Path) -> bool {
        let is_inside_folder = |path: &Path| path.canonicalize().is_ok_and(|real_path| real_path.starts_with(folder));
        is_inside_folder(&self.owner.home)
            || SHARED_FOLDERS.iter().any(|shared| is_inside_folder(&self.owner.locate(shared)))
    }

    fn remedy_for_variable(&self, name: &str) -> Option<String> {
        if !self.withheld_variables.contains(name) {
            return None;
        }
        Some(format!("withheld the variable {name}. To pass it on, put env = [\"{name}\"]"))
    }

    /// A remedy for each login that the owner has and the command did not get, for the tools that `words` mention.
    fn remedies_for_login(&self, words: &BTreeSet<&str>) -> Vec<String> {
        let mentions_any = |tools: &[&str]| tools.iter().any(|tool| words.contains(tool));
        let mut remedies = Vec::new();

        for file in SETTINGS_FILES.iter().filter(|file| mentions_any(file.tools)) {
            let source = file.source(&self.owner);
            let text = tool_settings::read_lossy(&source).unwrap_or_default();
            if text.lines().any(holds_credential) {
                remedies.extend(self.remedy_for_login_file(&source));
            }
            remedies.extend(self.remedies_for_variables_in(&text));
        }

        for file in LOGIN_FILES.iter().filter(|file| mentions_any(file.tools)) {
            remedies.extend(self.remedy_for_login_file(&self.owner.locate(file.relative_path)));
        }

        if mentions_any(NODE_TOOLS) {
            for name in NODE_PROJECT_SETTINGS {
                let text = read_project_settings(&self.slot.tree().join(name)).unwrap_or_default();
                remedies.extend(self.remedies_for_variables_in(&text));
            }
        }

        for name in &self.stripped_variables {
            if words.contains(tool_of_variable(name).as_str()) {
                remedies.push(format!("leaves the login out of {name}. To pass it on, put env = [\"{name}\"]"));
            }
        }
        remedies
    }

    /// A remedy for each withheld variable that the text of a settings file refers to.
    fn remedies_for_variables_in(&self, settings: &str) -> Vec<String> {
        let variables = settings.lines().filter_map(referenced_variable);
        variables.filter_map(|name| self.remedy_for_variable(name)).collect()
    }

    fn remedy_for_login_file(&self, file: &Path) -> Option<String> {
        if !file.exists() || self.policy.can_read(file) {
            return None;
        }
        let shown = self.with_tilde(file);
        Some(format!("keeps back the logins in {shown}. To pass them on, put read = [\"{shown}\"]"))
    }

    /// The path as text, with `~` in place of the owner's home.
    fn with_tilde(&self, path: &Path) -> String {
        let home = &self.owner.home;
        let real_home = home.canonicalize().unwrap_or_else(|_| home.clone());
        match path.strip_prefix(real_home).or_else(|_| path.strip_prefix(home)) {
            Ok(relative_path) => Path::new("~").join(relative_path).display().to_string(),
            Err(_) => path.display().to_string(),
        }
    }
}

/// The owner's variables that are missing from `env`, and that are worth suggesting.
fn withheld_variables(owner: &Owner, env: &BTreeMap<OsString, OsString>) -> BTreeSet<String> {
    let missing = owner.env.keys().filter(|name| !env.contains_key(*name)).filter_map(|name| name.to_str());
    let relevant = missing.filter(|name| name.len() >= MIN_VARIABLE_NAME_BYTES && !name.starts_with("CREWBUS_"));
    relevant.map(str::to_owned).collect()
}

/// The owner's variables that are in `env`, but without the login in their URL.
fn stripped_variables(owner: &Owner, env: &BTreeMap<OsString, OsString>) -> Vec<String> {
    let mut names = Vec::new();
    for (name, value) in &owner.env {
        let Some(passed) = env.get(name) else { continue };
        let original = value.to_string_lossy();
        if *passed != *original && *passed == *without_logins(&original) {
            names.push(name.to_string_lossy().into_owned());
        }
    }
    names
}

/// The tool that a variable belongs to: `pip` for `PIP_INDEX_URL`, and `go` for `GOPROXY`.
fn tool_of_variable(name: &str) -> String {
    let lowercase = name.to_lowercase();
    let first_word = lowercase.split('_').next().unwrap_or_default();
    first_word.trim_end_matches("proxy").to_owned()
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Splits a text into words that could be the names of variables or tools.
fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
}

/// Reads a file in the slot's tree, but only a small regular one. An agent may have left a pipe there, or a link to one
/// of the owner's files.
fn read_project_settings(path: &Path) -> Option<String> {
    let metadata = path.symlink_metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_PROJECT_SETTINGS_BYTES {
        return None;
    }
    tool_settings::read_lossy(path)
}

/// Whether the owner could write there, outside the sandbox.
fn is_writable_by_owner(path: &Path) -> bool {
    nix::unistd::access(path, nix::unistd::AccessFlags::W_OK).is_ok()
}
