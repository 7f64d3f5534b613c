//! Finds the files of a commit that a check runs: scripts, Makefiles and the scripts in `package.json`, and what those
//! run in turn.
//!
//! A script may also run the program that it tests, which tasks are meant to change. So a file that is reached only
//! through another counts only if its path has a word such as `test` in it, if it starts a test runner itself, or if it
//! is a sourced helper.

mod calls;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anyhow::Result;
use crewbus_protocol::task::Commit;
use serde_json::{Map, Value};

pub(crate) use self::calls::MAKEFILES;
use self::calls::{Call, Calls, Use, join, looks_like_a_check, looks_like_a_helper};
use crate::git::Git;

/// Once this many scripts have been read, what the rest call is not followed.
const MAX_READ_SCRIPTS: usize = 200;
/// A larger file is not read as a script.
const MAX_SCRIPT_BYTES: usize = 256 * 1024;
const TEST_RUNNERS: [&str; 14] = [
    "pytest",
    "unittest",
    "tox",
    "nox",
    "vitest",
    "jest",
    "mocha",
    "cargo",
    "gotestsum",
    "go",
    "bats",
    "rspec",
    "mvn",
    "ctest",
];

#[derive(Default)]
pub struct CheckScripts {
    /// The scripts and the files of recipes.
    pub files: BTreeSet<String>,
    /// Each `package.json` whose scripts are run.
    pub packages: BTreeSet<String>,
    /// The names of the programs that are started.
    pub programs: BTreeSet<String>,
}

/// Shell commands that have not been looked at yet.
struct Pending {
    text: String,
    folders: BTreeSet<String>,
    /// Whether they are in the settings themselves.
    is_direct: bool,
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

impl CheckScripts {
    pub async fn find(git: &Git, commit: &Commit, commands: &[&str]) -> Result<Self> {
        let at_top =
            |text: &&str| Pending { text: (*text).to_owned(), folders: [String::new()].into(), is_direct: true };
        let mut pending: VecDeque<Pending> = commands.iter().map(at_top).collect();
        let mut found = Self::default();
        let mut followed = BTreeSet::new();

        while let Some(script) = pending.pop_front() {
            let calls = Calls::in_script(&script.text, script.folders.clone());
            found.programs.extend(calls.programs);
            let modes = file_modes(git, commit, &calls.files).await?;
            for call in calls.files {
                let Some(mode) = modes.get(&call.path) else { continue };
                let cannot_run = call.usage == Use::Program && mode == "100644";
                if cannot_run || followed.contains(&call) || followed.len() >= MAX_READ_SCRIPTS {
                    continue;
                }
                let bytes = git.file_at(commit, &call.path).await?.unwrap_or_default();
                let text = if bytes.len() <= MAX_SCRIPT_BYTES { String::from_utf8_lossy(&bytes) } else { "".into() };
                let file = CalledFile { call: &call, text: &text, is_link: mode == "120000" };
                pending.extend(found.add(&file, &calls.folders, script.is_direct));
                followed.insert(call);
            }
        }
        Ok(found)
    }

    /// Whether a test runner that can report on single tests is started.
    pub fn runs_reporting_runner(&self) -> bool {
        ["pytest", "vitest", "jest", "gotestsum"].iter().any(|runner| self.programs.contains(*runner))
    }

    /// Notes a file that is called, if it counts. Returns the commands in it.
    fn add(&mut self, file: &CalledFile, callers_folders: &BTreeSet<String>, is_direct: bool) -> Option<Pending> {
        let path = &file.call.path;
        let own_folder = folder_of(path);
        let mut folders = BTreeSet::from([own_folder.to_owned()]);
        if file.is_link {
            self.files.insert(path.clone());
            let target = shlex::try_quote(file.text).ok()?;
            let command = if file.call.usage == Use::Recipes { "make -f" } else { "sh" };
            return Some(Pending { text: format!("{command} {target}"), folders, is_direct });
        }

        let text = match &file.call.usage {
            Use::PackageScripts(words) => {
                self.packages.insert(path.clone());
                return Some(Pending { text: named_package_scripts(file.text, words), folders, is_direct: false });
            }
            Use::Recipes => recipes_as_script(file.text),
            Use::Program | Use::Script | Use::Sourced => {
                let is_sourced = file.call.usage == Use::Sourced;
                let text = if is_sourced || file.is_shell_script() { file.text.to_owned() } else { String::new() };
                let is_helper = is_sourced && looks_like_a_helper(path);
                if !is_direct && !is_helper && !looks_like_a_check(path) && !starts_test_runner(&text) {
                    return None;
                }
                // Many a script begins by going to the folder above its own.
                folders.extend(join(own_folder, ".."));
                text
            }
        };
        self.files.insert(path.clone());
        folders.extend(callers_folders.iter().cloned());
        Some(Pending { text, folders, is_direct: false })
    }
}

struct CalledFile<'a> {
    call: &'a Call,
    /// For a symbolic link, this is its target.
    text: &'a str,
    is_link: bool,
}

impl CalledFile<'_> {
    fn is_shell_script(&self) -> bool {
        match self.text.strip_prefix("#!") {
            Some(rest) => rest.lines().next().unwrap_or_default().split(' ').any(|word| word.ends_with("sh")),
            None => {
                let name = self.call.path.rsplit('/').next().unwrap_or_default();
                name.ends_with(".sh") || name.ends_with(".bash") || !name.contains('.')
            }
        }
    }
}

fn starts_test_runner(script: &str) -> bool {
    let programs = Calls::in_script(script, BTreeSet::new()).programs;
    TEST_RUNNERS.iter().any(|runner| programs.contains(*runner))
}

/// The mode of each called file that the commit has.
async fn file_modes(git: &Git, commit: &Commit, calls: &BTreeSet<Call>) -> Result<BTreeMap<String, String>> {
    let mut modes = BTreeMap::new();
    let paths = Vec::from_iter(calls.iter().map(|call| call.path.clone()).filter(|path| !path.contains('\0')));
    for some_paths in paths.chunks(500) {
        for entry in git.list(&["--literal-pathspecs", "ls-tree", "--full-tree", commit.as_str()], some_paths).await? {
            // An entry is "MODE TYPE ID\tPATH".
            if let Some((details, path)) = entry.split_once('\t')
                && let [mode, "blob", _] = details.split(' ').collect::<Vec<_>>()[..]
            {
                modes.insert(path.to_owned(), mode.to_owned());
            }
        }
    }
    Ok(modes)
}

/// The recipes of all the targets in a Makefile or a justfile. An `include` becomes a call of that file.
fn recipes_as_script(text: &str) -> String {
    let mut script = String::new();
    for line in text.lines() {
        if line.starts_with(['\t', ' ']) {
            script += &line.trim_start().trim_start_matches(['@', '-', '+']).replace("$(MAKE)", "make");
            script += "\n";
        } else if let Some(included) = line.trim_start_matches('-').strip_prefix("include ") {
            script.extend(included.split_whitespace().map(|path| format!("make -f {path}\n")));
        }
    }
    script
}

/// The scripts in a `package.json`. A file that is malformed has none.
pub(crate) fn package_scripts(text: &str) -> Map<String, Value> {
    let package: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    package["scripts"].as_object().cloned().unwrap_or_default()
}

/// The commands of the scripts that one of `words` names, and of those that run before and after them.
fn named_package_scripts(text: &str, words: &[String]) -> String {
    let is_named = |name: &str| words.iter().any(|word| word == name || (word == "t" && name == "test"));
    let mut commands = String::new();
    for (name, command) in &package_scripts(text) {
        if is_named(name) || name.strip_prefix("pre").or(name.strip_prefix("post")).is_some_and(is_named) {
            commands += &format!("{}\n", command.as_str().unwrap_or_default());
        }
    }
    commands
}
