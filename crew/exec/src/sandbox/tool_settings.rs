//! The owner's settings for package managers and version managers. They name mirrors and versions, which a slot
//! needs, and may hold passwords, which it must not get.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    credentials::{assigns_secret, is_secret_name, without_logins},
    owner::Owner,
};

pub struct SettingsFile {
    /// From the top of the home.
    pub place: &'static str,
    /// One that names another file to use.
    variable: Option<&'static str>,
    /// The programs that read it.
    pub tools: &'static [&'static str],
}

pub const CARGO_SETTINGS: &str = ".cargo/config.toml";
const MISE_SETTINGS: &str = ".config/mise/config.toml";
pub const NODE_TOOLS: &[&str] = &["npm", "npx", "pnpm", "yarn"];

pub const SETTINGS_FILES: [SettingsFile; 11] = [
    SettingsFile { place: ".npmrc", variable: Some("NPM_CONFIG_USERCONFIG"), tools: NODE_TOOLS },
    SettingsFile { place: ".yarnrc", variable: None, tools: &["yarn"] },
    SettingsFile { place: ".yarnrc.yml", variable: None, tools: &["yarn"] },
    SettingsFile { place: ".config/pnpm/rc", variable: None, tools: &["pnpm"] },
    SettingsFile { place: ".config/pip/pip.conf", variable: Some("PIP_CONFIG_FILE"), tools: &["pip"] },
    SettingsFile { place: ".pip/pip.conf", variable: None, tools: &["pip"] },
    SettingsFile { place: ".config/uv/uv.toml", variable: Some("UV_CONFIG_FILE"), tools: &["uv"] },
    SettingsFile { place: ".config/go/env", variable: Some("GOENV"), tools: &["go"] },
    SettingsFile { place: CARGO_SETTINGS, variable: None, tools: &["cargo"] },
    SettingsFile { place: ".condarc", variable: Some("CONDARC"), tools: &["conda", "mamba", "micromamba"] },
    SettingsFile { place: MISE_SETTINGS, variable: Some("MISE_GLOBAL_CONFIG_FILE"), tools: &["mise"] },
];

/// mise's other tables, such as `[env]`, hold whatever the owner wants in every shell.
const MISE_TABLES: [&str; 5] = ["tools", "settings", "alias", "tool_alias", "plugins"];

/// Tools look for these in each folder above the one that they run in.
const SOUGHT_ABOVE: [&str; 16] = [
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
    /// Where the owner has it.
    pub fn source(&self, owner: &Owner) -> PathBuf {
        let named = self.variable.and_then(|variable| owner.paths_in(variable).pop());
        named.unwrap_or_else(|| owner.path_of(Path::new(self.place)))
    }

    /// Its text without credentials. A login that only names a variable is kept if the command gets that variable.
    pub fn for_slot(&self, owner: &Owner, is_passed: impl Fn(&str) -> bool) -> Option<String> {
        let mut text = read(&self.source(owner))?;
        if self.place == MISE_SETTINGS {
            text = only_tables(&text, &MISE_TABLES);
        }
        // A line that moves a cache into the owner's home would name a place that cannot be written.
        let in_home = format!("{}/", owner.home.display());
        let mut kept = String::new();
        for line in text.split_inclusive('\n').filter(|line| !line.contains(&in_home)) {
            if variable_in(line).is_some_and(&is_passed) || !sets_secret(line) {
                kept.push_str(&without_logins(line));
            }
        }
        Some(kept)
    }
}

pub fn read(file: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).into_owned())
}

/// The variable that a line ends with, as in `_authToken=${NPM_TOKEN}`.
pub fn variable_in(line: &str) -> Option<&str> {
    let (_, name) = line.trim_end().trim_end_matches(['"', '\'']).strip_suffix('}')?.rsplit_once("${")?;
    // A default, as in `${NPM_TOKEN:-…}`, may be a token.
    name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(name)
}

fn sets_secret(line: &str) -> bool {
    let is_table_header = line.starts_with('[') && !line.contains('=');
    let is_address = line.split_once("://").is_some_and(|(scheme, _)| !scheme.trim().contains(['=', ' ']));
    let name = line.split_once('=').or_else(|| line.split_once(": ")).map_or(line, |(name, _)| name);
    assigns_secret(line) || (is_secret_name(name) && !is_table_header && !is_address)
}

/// Whether a line has a password or a token in it, and not just the name of a variable that has one.
pub fn holds_credential(line: &str) -> bool {
    (sets_secret(line) && variable_in(line).is_none()) || without_logins(line) != line
}

fn has_credentials(file: &Path) -> bool {
    read(file).is_some_and(|text| text.lines().any(holds_credential))
}

/// The lines of a TOML file that belong to these tables.
fn only_tables(text: &str, tables: &[&str]) -> String {
    let mut kept = String::new();
    let mut current = None;
    for line in text.split_inclusive('\n') {
        let first_name = line.split(['[', ']', '.', '=', ' ']).find(|word| !word.is_empty());
        if line.trim_start().starts_with('[') {
            current = first_name;
        }
        if current.or(first_name).is_some_and(|table| tables.contains(&table)) {
            kept.push_str(line);
        }
    }
    kept
}

/// The settings that hold a credential, among them those that npm keeps inside an installation of Node.
pub fn with_credentials(owner: &Owner) -> Vec<PathBuf> {
    let nvm = fs::read_dir(owner.location("NVM_DIR", ".nvm").join("versions/node"));
    let mut installations: Vec<_> = nvm.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    installations.extend(owner.paths_in("PATH").iter().map(|folder| folder.join("..")));
    let of_npm = installations.iter().map(|installation| installation.join("etc/npmrc"));
    let all = SETTINGS_FILES.iter().map(|file| file.source(owner)).chain(of_npm);
    all.filter(|file| has_credentials(file)).collect()
}

/// The harmless settings that a tool in `slot` would come upon. Under Landlock a hidden file can still be seen to exist,
/// and Cargo, for one, stops at a file that it cannot read.
pub fn harmless_above(slot: &Path) -> Vec<PathBuf> {
    sought_above(slot).filter(|file| file.is_file() && !has_credentials(file)).collect()
}

pub fn sought_above(slot: &Path) -> impl Iterator<Item = PathBuf> {
    slot.ancestors().skip(1).flat_map(|folder| SOUGHT_ABOVE.map(|name| folder.join(name)))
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
