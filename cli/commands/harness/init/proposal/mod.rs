//! A guess at the project's `setup` and default check, from its files.
//!
//! `setup` runs in a fresh checkout with an empty home, so only files that git does not ignore count. The check names
//! what `setup` installed, and does not rely on `PATH` for that.

mod node;
mod python;

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;
use crewbus_local::input::{parse_toml, read_text};
use crewbus_protocol::limits::MIB;
use crewbus_repo::{block_on, git::Git};
use serde_json::Value;

use crate::output::warn;

/// Lockfiles are read too, and can be large.
const MAX_FILE_BYTES: usize = 64 * MIB;
const LANGUAGES: [fn(&Folder) -> Option<Commands>; 4] = [node::commands, python::commands, cargo, go];
/// A manifest in one of these folders is not a part of the product.
const AUXILIARY_FOLDERS: [&str; 16] = [
    "bench",
    "benches",
    "benchmarks",
    "demo",
    "doc",
    "docs",
    "example",
    "examples",
    "fuzz",
    "node_modules",
    "scripts",
    "test",
    "tests",
    "third_party",
    "tools",
    "vendor",
];
/// For other projects there is a check, but no `setup`.
const OTHER_CHECKS: [OtherCheck; 4] = [
    OtherCheck { file: "pom.xml", command: "mvn -q test" },
    OtherCheck { file: "gradlew", command: "./gradlew test" },
    OtherCheck { file: "mix.exs", command: "mix test" },
    OtherCheck { file: "Gemfile", command: "bundle exec rake test" },
];

struct OtherCheck {
    file: &'static str,
    command: &'static str,
}

#[derive(Default)]
pub struct Proposal {
    pub setup: Option<String>,
    pub check: Option<String>,
}

/// For one language in one folder.
struct Commands {
    setup: String,
    /// `None` if there are no tests to run.
    check: Option<String>,
}

/// The top of the project, or a folder directly under it.
struct Folder<'a> {
    top: &'a Path,
    /// Empty for the top.
    name: &'a str,
    /// At any depth, from this folder.
    files: BTreeSet<&'a str>,
}

impl Folder<'_> {
    fn has(&self, file: &str) -> bool {
        self.files.contains(file)
    }

    /// A file that is missing counts as empty. So does one that cannot be read, since this is only a guess.
    fn parse<T: Default>(&self, file: &str, parse: impl FnOnce(String) -> Result<T>) -> T {
        if !self.has(file) {
            return T::default();
        }
        let path = Path::new(self.name).join(file);
        read_text(&self.top.join(&path), MAX_FILE_BYTES).and_then(parse).unwrap_or_else(|why| {
            warn(format!("cannot read {}, so the proposed setup and check may be wrong: {why:#}", path.display()));
            T::default()
        })
    }

    /// With every line ending made a line feed.
    fn text(&self, file: &str) -> String {
        self.parse(file, |text| Ok(text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    fn json(&self, file: &str) -> Value {
        self.parse(file, |text| Ok(serde_json::from_str(&text)?))
    }

    fn toml(&self, file: &str) -> Value {
        self.parse(file, |text| Ok(parse_toml(&text, file)?))
    }

    /// The command as it is run from the top.
    fn at_top(&self, command: &str) -> String {
        if self.name.is_empty() { command.to_owned() } else { format!("(cd {} && {command})", quote(self.name)) }
    }
}

fn quote(word: &str) -> String {
    shlex::try_quote(word).expect("a path has no NUL").into_owned()
}

fn cargo(folder: &Folder) -> Option<Commands> {
    if !folder.has("Cargo.toml") {
        return None;
    }
    let setup = if folder.has("Cargo.lock") { "cargo fetch --locked" } else { "cargo fetch" };
    let is_workspace = folder.toml("Cargo.toml")["workspace"].is_object();
    let check = if is_workspace { "cargo test --workspace" } else { "cargo test" };
    Some(Commands { setup: setup.to_owned(), check: Some(check.to_owned()) })
}

fn go(folder: &Folder) -> Option<Commands> {
    let commands = Commands { setup: "go mod download".to_owned(), check: Some("go test ./...".to_owned()) };
    folder.has("go.mod").then_some(commands)
}

fn other_check(top: &Folder) -> Option<String> {
    if let Some(other) = OTHER_CHECKS.iter().find(|other| top.has(other.file)) {
        return Some(other.command.to_owned());
    }
    top.text("Makefile").lines().any(|line| line.starts_with("test:")).then(|| "make test".to_owned())
}

fn subfolders<'a>(top: &Folder<'a>) -> Vec<Folder<'a>> {
    let mut folders: Vec<Folder> = Vec::new();
    for (name, file) in top.files.iter().filter_map(|path| path.split_once('/')) {
        if name.starts_with(['.', '-']) || AUXILIARY_FOLDERS.contains(&name) {
            continue;
        }
        // The paths are sorted, so those of a folder come together.
        match folders.last_mut().filter(|last| last.name == name) {
            Some(last) => last.files.extend([file]),
            None => folders.push(Folder { top: top.top, name, files: BTreeSet::from([file]) }),
        }
    }
    folders
}

/// Each language is looked for at the top, and failing that in the folders directly under it.
pub fn propose(tree: &Path) -> Result<Proposal> {
    let files =
        block_on(async || Git::at(tree).list(&["ls-files", "--cached", "--others", "--exclude-standard"], &[]).await)?;
    let top = Folder { top: tree, name: "", files: files.iter().map(String::as_str).collect() };
    let subfolders = subfolders(&top);
    let mut setups = Vec::new();
    let mut checks = Vec::new();
    for language in LANGUAGES {
        if let Some(commands) = language(&top) {
            setups.push(commands.setup);
            checks.extend(commands.check);
            continue;
        }
        for folder in &subfolders {
            if let Some(commands) = language(folder) {
                setups.push(folder.at_top(&commands.setup));
                checks.extend(commands.check.map(|check| folder.at_top(&check)));
            }
        }
    }
    let in_sequence = |commands: Vec<String>| (!commands.is_empty()).then(|| commands.join(" && "));
    Ok(Proposal { setup: in_sequence(setups), check: in_sequence(checks).or_else(|| other_check(&top)) })
}
