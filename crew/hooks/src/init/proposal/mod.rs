//! Guesses a project's `setup` command and its default check from its files.
//!
//! `setup` runs in a fresh checkout with an empty home, so only files that git does not ignore count. The check names
//! what `setup` installed, and does not rely on `PATH` for that.

mod folder;
mod node;
mod python;

use std::{cell::RefCell, path::Path};

use anyhow::Result;
use crewbus_repo::{block_on, git::Git};

use self::folder::Folder;

/// Each of these returns its language's commands, if the folder holds a project in that language.
const LANGUAGES: [fn(&Folder) -> Option<LanguageCommands>; 4] =
    [node::commands, python::commands, rust_commands, go_commands];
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
/// The checks for other kinds of project. These get no `setup`.
const OTHER_CHECKS: [OtherCheck; 4] = [
    OtherCheck { file: "pom.xml", command: "mvn -q test" },
    OtherCheck { file: "gradlew", command: "./gradlew test" },
    OtherCheck { file: "mix.exs", command: "mix test" },
    OtherCheck { file: "Gemfile", command: "bundle exec rake test" },
];

/// The check for a project that has a certain file at its top.
struct OtherCheck {
    file: &'static str,
    command: &'static str,
}

/// The commands of a whole project.
pub struct ProjectCommands {
    /// The command that installs its dependencies.
    pub setup: Option<String>,
    /// Its default check.
    pub check: Option<String>,
}

/// The commands for one language in one folder.
struct LanguageCommands {
    setup: String,
    /// `None` if there are no tests to run.
    check: Option<String>,
}

/// Looks for each language at the top of the worktree, and failing that in the folders directly under it.
pub fn propose(worktree: &Path, warnings: &mut Vec<String>) -> Result<ProjectCommands> {
    let list_files = ["ls-files", "--cached", "--others", "--exclude-standard"];
    let files = block_on(async || Git::at(worktree).list(&list_files, &[]).await)?;
    let read_warnings = RefCell::default();
    let top = Folder::top(worktree, &files, &read_warnings);
    let subfolders = top.subfolders(|name| !name.starts_with(['.', '-']) && !AUXILIARY_FOLDERS.contains(&name));

    let mut setups = Vec::new();
    let mut checks = Vec::new();
    for commands_in in LANGUAGES {
        if let Some(commands) = commands_in(&top) {
            setups.push(commands.setup);
            checks.extend(commands.check);
            continue;
        }
        for folder in &subfolders {
            if let Some(commands) = commands_in(folder) {
                setups.push(run_in_subfolder(folder, &commands.setup));
                checks.extend(commands.check.map(|check| run_in_subfolder(folder, &check)));
            }
        }
    }

    let check = run_in_sequence(&checks).or_else(|| other_check(&top));
    warnings.extend(read_warnings.take());
    Ok(ProjectCommands { setup: run_in_sequence(&setups), check })
}

fn run_in_subfolder(folder: &Folder, command: &str) -> String {
    format!("(cd {} && {command})", quote(folder.name))
}

fn run_in_sequence(commands: &[String]) -> Option<String> {
    if commands.is_empty() { None } else { Some(commands.join(" && ")) }
}

fn quote(path: &str) -> String {
    shlex::try_quote(path).expect("a path has no NUL").into_owned()
}

fn rust_commands(folder: &Folder) -> Option<LanguageCommands> {
    if !folder.has("Cargo.toml") {
        return None;
    }
    let setup = if folder.has("Cargo.lock") { "cargo fetch --locked" } else { "cargo fetch" };
    let is_workspace = folder.read_toml("Cargo.toml")["workspace"].is_object();
    let check = if is_workspace { "cargo test --workspace" } else { "cargo test" };
    Some(LanguageCommands { setup: setup.to_owned(), check: Some(check.to_owned()) })
}

fn go_commands(folder: &Folder) -> Option<LanguageCommands> {
    if !folder.has("go.mod") {
        return None;
    }
    Some(LanguageCommands { setup: "go mod download".to_owned(), check: Some("go test ./...".to_owned()) })
}

fn other_check(top: &Folder) -> Option<String> {
    if let Some(other) = OTHER_CHECKS.iter().find(|other| top.has(other.file)) {
        return Some(other.command.to_owned());
    }
    let has_test_target = top.read_text("Makefile").lines().any(|line| line.starts_with("test:"));
    has_test_target.then(|| "make test".to_owned())
}
