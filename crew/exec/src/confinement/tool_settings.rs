//! The owner's settings for package managers and version managers.
//!
//! They name mirrors and versions, which a slot needs. They may also hold passwords, which it must not get.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
};

use super::{
    credentials::{assigns_secret, is_secret_name, without_logins},
    owner::Owner,
};
use crate::files;

/// A tool's settings file in the home.
pub struct SettingsFile {
    /// Its default path, relative to the home.
    pub relative_path: &'static str,
    /// The variable that can name another file to use instead.
    variable: Option<&'static str>,
    /// The programs that read it.
    pub tools: &'static [&'static str],
}

pub const CARGO_SETTINGS: &str = ".cargo/config.toml";
const MISE_SETTINGS: &str = ".config/mise/config.toml";
pub const NODE_TOOLS: &[&str] = &["npm", "npx", "pnpm", "yarn"];

pub const SETTINGS_FILES: [SettingsFile; 11] = [
    SettingsFile { relative_path: ".npmrc", variable: Some("NPM_CONFIG_USERCONFIG"), tools: NODE_TOOLS },
    SettingsFile { relative_path: ".yarnrc", variable: None, tools: &["yarn"] },
    SettingsFile { relative_path: ".yarnrc.yml", variable: None, tools: &["yarn"] },
    SettingsFile { relative_path: ".config/pnpm/rc", variable: None, tools: &["pnpm"] },
    SettingsFile { relative_path: ".config/pip/pip.conf", variable: Some("PIP_CONFIG_FILE"), tools: &["pip"] },
    SettingsFile { relative_path: ".pip/pip.conf", variable: None, tools: &["pip"] },
    SettingsFile { relative_path: ".config/uv/uv.toml", variable: Some("UV_CONFIG_FILE"), tools: &["uv"] },
    SettingsFile { relative_path: ".config/go/env", variable: Some("GOENV"), tools: &["go"] },
    SettingsFile { relative_path: CARGO_SETTINGS, variable: None, tools: &["cargo"] },
    SettingsFile { relative_path: ".condarc", variable: Some("CONDARC"), tools: &["conda", "mamba", "micromamba"] },
    SettingsFile { relative_path: MISE_SETTINGS, variable: Some("MISE_GLOBAL_CONFIG_FILE"), tools: &["mise"] },
];

/// The tables of mise's settings that a slot gets. The others, such as `[env]`, hold whatever the owner wants in every
/// shell.
const SHARED_MISE_TABLES: [&str; 5] = ["tools", "settings", "alias", "tool_alias", "plugins"];

/// Tools look for these files in each folder above the one that they run in.
const FILES_SEARCHED_UPWARDS: [&str; 16] = [
    ".cargo/config",
    CARGO_SETTINGS,
    ".editorconfig",
    ".gitignore",
    ".ignore",
    ".npmrc",
    ".prettierrc",
    ".rustfmt.toml",
    ".yarnrc",
    ".yarnrc.yml",
    "package.json",
    "pyproject.toml",
    "pytest.ini",
    "setup.cfg",
    "tox.ini",
    "uv.toml",
];

impl SettingsFile {
    /// Where the owner has the file.
    pub fn source(&self, owner: &Owner) -> PathBuf {
        let moved_to = self.variable.and_then(|variable| owner.path_in(variable));
        moved_to.unwrap_or_else(|| owner.locate(self.relative_path))
    }

    /// The file's text without its credentials, or `None` if it cannot be read. `env` has the variables that the
    /// command gets. A login that only refers to one of those is kept.
    pub fn text_for_slot(&self, owner: &Owner, env: &BTreeMap<OsString, OsString>) -> Option<String> {
        let mut text = read_lossy(&self.source(owner))?;
        if self.relative_path == MISE_SETTINGS {
            text = only_tables(&text, &SHARED_MISE_TABLES);
        }

        let home_prefix = format!("{}/", owner.home.display());
        let mut kept = String::new();
        for line in text.split_inclusive('\n') {
            // A line that moves a cache into the owner's home would name a folder that cannot be written.
            if line.contains(&home_prefix) {
                continue;
            }
            let uses_passed_variable = referenced_variable(line).is_some_and(|name| env.contains_key(OsStr::new(name)));
            if uses_passed_variable || !sets_secret(line) {
                kept.push_str(&without_logins(line));
            }
        }
        Some(kept)
    }
}

/// The text of a file, with any bytes that are not UTF-8 replaced. `None` if it cannot be read.
pub fn read_lossy(file: &Path) -> Option<String> {
    let bytes = fs::read(file).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The variable that a line ends with, as in `_authToken=${NPM_TOKEN}`.
pub fn referenced_variable(line: &str) -> Option<&str> {
    let unquoted = line.trim_end().trim_end_matches(['"', '\'']);
    let (_, name) = unquoted.strip_suffix('}')?.rsplit_once("${")?;
    // A reference with a default, as in `${NPM_TOKEN:-…}`, does not count, because the default may be a token.
    let is_plain_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_plain_name.then_some(name)
}

/// Whether a line gives a value to a setting whose name suggests a secret.
fn sets_secret(line: &str) -> bool {
    let is_table_header = line.starts_with('[') && !line.contains('=');
    let is_bare_url = line.split_once("://").is_some_and(|(scheme, _)| !scheme.trim().contains(['=', ' ']));
    let name = match line.split_once('=').or_else(|| line.split_once(": ")) {
        Some((name, _value)) => name,
        None => line,
    };
    assigns_secret(line) || (is_secret_name(name) && !is_table_header && !is_bare_url)
}

/// Whether a line has a password or a token in it, and not just the name of a variable that has one.
pub fn holds_credential(line: &str) -> bool {
    let has_literal_secret = sets_secret(line) && referenced_variable(line).is_none();
    has_literal_secret || without_logins(line) != line
}

fn has_credentials(file: &Path) -> bool {
    read_lossy(file).is_some_and(|text| text.lines().any(holds_credential))
}

/// The lines of a TOML file that belong to these top-level tables.
fn only_tables(text: &str, tables: &[&str]) -> String {
    let mut kept = String::new();
    let mut current_table = None;
    for line in text.split_inclusive('\n') {
        let first_name = line.split(['[', ']', '.', '=', ' ']).find(|word| !word.is_empty());
        if line.trim_start().starts_with('[') {
            current_table = first_name;
        }
        // Before the first header, a dotted key such as `tools.go` names its own table.
        let table = current_table.or(first_name);
        if table.is_some_and(|table| tables.contains(&table)) {
            kept.push_str(line);
        }
    }
    kept
}

/// The owner's settings files that hold a credential, including those that npm keeps inside an installation of Node.
pub fn files_with_credentials(owner: &Owner) -> Vec<PathBuf> {
    let mut candidates: Vec<_> = SETTINGS_FILES.iter().map(|file| file.source(owner)).collect();

    let node_versions = owner.tool_folder("NVM_DIR", ".nvm").join("versions/node");
    for installation in files::readable_entries(&node_versions) {
        candidates.push(installation.path().join("etc/npmrc"));
    }
    for program_folder in owner.paths_in("PATH") {
        candidates.push(program_folder.join("../etc/npmrc"));
    }

    candidates.retain(|file| has_credentials(file));
    candidates
}

/// The settings files above a slot that a tool in it would find, and that hold no credential.
///
/// They are opened under Landlock, where a hidden file can still be seen to exist. Cargo, for example, fails when it
/// finds a settings file that it cannot read.
pub fn harmless_files_above(slot_root: &Path) -> Vec<PathBuf> {
    paths_searched_above(slot_root).filter(|file| file.is_file() && !has_credentials(file)).collect()
}

/// Every path above a slot at which a tool in it may look for settings.
pub fn paths_searched_above(slot_root: &Path) -> impl Iterator<Item = PathBuf> {
    slot_root.ancestors().skip(1).flat_map(|folder| FILES_SEARCHED_UPWARDS.map(|name| folder.join(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_is_kept_and_a_login_is_not() {
        for (line, is_secret) in [
            ("registry=https://mirror.example/", false),
            ("@auth0:registry=https://mirror.example/", false),
            ("    https://auth.example/simple", false),
            ("[registries.auth-team]", false),
            ("  \"author\": \"Ana\",", false),
            ("global-credential-providers = [", false),
            ("//mirror.example/:_authToken=${NPM_TOKEN}", false),
            ("npmAuthToken: ${NPM_TOKEN:-made-up}", true),
            ("//mirror.example/:_authToken=made-up", true),
            ("//mirror.example/:_password = bWFkZS11cA==", true),
            ("index-url = https://ana:made-up@mirror.example/simple", true),
            ("index-url = https://mirror.example/simple?token=made-up", true),
            ("    https://made-up@mirror.example/simple", true),
            ("npmAuthToken: made-up", true),
            ("\"//mirror.example/:_authToken\" \"made-up\"", true),
            ("token = \"made-up\"", true),
            ("own = { index = \"https://mirror.example\", token = \"made-up\" }", true),
        ] {
            assert_eq!(holds_credential(line), is_secret, "{line}");
        }
    }

    #[test]
    fn only_the_named_tables_are_kept() {
        let text = "env.A = 1\ntools.go = 2\n[env]\ntools = 3\n[tools.node]\nversion = 4\n[[env]]\nB = 5\n";
        assert_eq!(only_tables(text, &["tools"]), "tools.go = 2\n[tools.node]\nversion = 4\n");
    }
}
