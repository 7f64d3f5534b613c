//! Decides whether a tool call is permitted.
//!
//! Beside what is listed, a harness may do everyday work in its working tree: edit, search, move and delete files, and
//! use git locally. This catches accidents and is no sandbox: an agent that may edit the tests and run them can run
//! anything.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    Permission, Permissions,
    script::{self, Part, Word},
};
use crate::Harness;

/// Commands that open no file, so any argument will do.
const HARMLESS: &[&str] = &[
    "echo", "printf", "true", "false", ":", "test", "pwd", "which", "type", "basename", "dirname", "date", "sleep",
    "seq", "tr", "uname", "set", "exit", "wait",
];
const READERS: &[&str] = &[
    "ls", "cat", "head", "tail", "wc", "grep", "egrep", "rg", "find", "tree", "stat", "file", "du", "diff", "cmp",
    "sort", "uniq", "cut", "nl", "jq", "realpath", "readlink", "sed",
];
const WRITERS: &[&str] = &["mkdir", "rmdir", "touch", "cp", "mv", "rm", "ln", "chmod", "tee"];
/// Those that use no other repository and change no settings.
const GIT_COMMANDS: &[&str] = &[
    "status",
    "diff",
    "log",
    "show",
    "blame",
    "grep",
    "ls-files",
    "rev-parse",
    "describe",
    "branch",
    "add",
    "rm",
    "mv",
    "restore",
    "checkout",
    "switch",
    "stash",
    "reset",
    "apply",
    "merge",
    "revert",
    "cherry-pick",
];
/// Options with which `find` and `rg` run another program.
const RUNNING_OPTIONS: &[&str] = &["-exec", "-execdir", "-ok", "-okdir", "--pre"];
const DEVICES: &[&str] = &["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];
/// After more `cd`s than this allows for, a script's directory counts as unknown.
const MAX_DIRECTORIES: usize = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct Policy {
    pub tree: PathBuf,
    pub permissions: Permissions,
}

/// An absolute path without `..` or links, though the file need not exist.
fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

impl Policy {
    /// Those of `needed` that are not granted to a call that runs in `directory`.
    pub fn missing(&self, needed: Vec<Permission>, directory: &Path) -> Vec<Permission> {
        let Permissions::Listed(listed) = &self.permissions else { return Vec::new() };
        let rules = Rules { tree: resolve(&self.tree), listed };
        let mut missing = Vec::new();
        for permission in needed {
            match permission {
                Permission::Command(script) if rules.may_run(&script, directory) => {}
                Permission::Edit(file) => {
                    let file = resolve(&directory.join(file));
                    if !rules.may_write(&file) {
                        // The next attempt may have another working tree.
                        missing.push(Permission::Edit(file.strip_prefix(&rules.tree).unwrap_or(&file).to_owned()));
                    }
                }
                other if listed.contains(&other) => {}
                other => missing.push(other),
            }
        }
        missing
    }
}

struct Rules<'a> {
    tree: PathBuf,
    listed: &'a [Permission],
}

/// Where a script may be at some point. A `cd` can fail or end with its subshell, so each adds to the possibilities.
/// `None` if that is not known.
struct Directories(Option<Vec<PathBuf>>);

impl Directories {
    /// The paths that a word may stand for.
    fn paths(&self, word: &Word) -> Option<Vec<PathBuf>> {
        let directories = self.0.as_ref().filter(|_| word.is_literal)?;
        let path = match word.text.split_once('=') {
            Some((option, value)) if option.starts_with('-') => value,
            _ => &word.text,
        };
        Some(directories.iter().map(|directory| resolve(&directory.join(path))).collect())
    }

    fn change(&mut self, arguments: &[Word]) {
        let targets = match arguments {
            [target] if target.text != "-" => self.paths(target),
            _ => None,
        };
        self.0 = match (self.0.take(), targets) {
            (Some(known), Some(targets)) if known.len() < MAX_DIRECTORIES => Some([known, targets].concat()),
            _ => None,
        };
    }

    fn all(&self, word: &Word, is_allowed: impl Fn(&Path) -> bool) -> bool {
        DEVICES.contains(&word.text.as_str())
            || self.paths(word).is_some_and(|paths| paths.iter().all(|path| is_allowed(path)))
    }
}

/// The command that `time`, `timeout` or `env` runs.
fn unwrapped(mut words: &[Word]) -> &[Word] {
    loop {
        words = match words {
            [first, rest @ ..] if !rest.is_empty() && ["time", "env"].contains(&first.text.as_str()) => rest,
            [first, rest @ ..] if !rest.is_empty() && first.text.contains('=') => rest,
            [first, _duration, rest @ ..] if !rest.is_empty() && first.text == "timeout" => rest,
            _ => return words,
        };
    }
}

fn starts_with(words: &[Word], prefix: &[Word]) -> bool {
    words.len() >= prefix.len() && words.iter().zip(prefix).all(|(word, expected)| word.text == expected.text)
}

impl Rules<'_> {
    /// Git's directory and the harnesses' settings are left out, since they decide what is run.
    fn may_write(&self, file: &Path) -> bool {
        let is_listed = |permission: &Permission| match permission {
            Permission::Edit(listed) => file.starts_with(resolve(&self.tree.join(listed))),
            _ => false,
        };
        let mut protected =
            Harness::ALL.into_iter().flat_map(|harness| harness.facts().settings_paths).chain(&[".git"]);
        let is_ordinary =
            file.strip_prefix(&self.tree).is_ok_and(|inside| !protected.any(|name| inside.starts_with(name)));
        is_ordinary || self.listed.iter().any(is_listed)
    }

    /// A word such as `/api/orders` is a pattern rather than a file, if there is no `/api`.
    fn may_read(&self, file: &Path) -> bool {
        let top: PathBuf = file.components().take(2).collect();
        file.starts_with(&self.tree) || !(top.exists() || top.to_string_lossy().contains(['*', '?', '[']))
    }

    fn is_everyday(&self, words: &[Word], directories: &Directories) -> bool {
        let program = words[0].text.as_str();
        let arguments = &words[1..];
        let is_readable = |word: &Word| directories.all(word, |file| self.may_read(file));
        let is_in_tree =
            || directories.all(&Word { text: ".".to_owned(), is_literal: true }, |here| here.starts_with(&self.tree));
        if HARMLESS.contains(&program) {
            true
        } else if READERS.contains(&program) {
            let runs_another = arguments
                .iter()
                .any(|word| RUNNING_OPTIONS.iter().any(|option| word.text.split('=').next() == Some(option)));
            !runs_another && is_in_tree() && arguments.iter().all(is_readable)
        } else if WRITERS.contains(&program) {
            let is_writable = |file: &Path| self.may_write(file) && !(program == "rm" && file == self.tree);
            arguments.iter().all(|word| directories.all(word, is_writable))
        } else if program == "git" && is_in_tree() {
            let mut arguments = arguments.iter().skip_while(|word| word.text == "--no-pager");
            match arguments.next().map(|word| word.text.as_str()) {
                // Its message often comes from a substitution.
                Some("commit") => true,
                Some(command) => GIT_COMMANDS.contains(&command) && arguments.all(is_readable),
                None => false,
            }
        } else {
            false
        }
    }

    fn listed_commands(&self) -> Vec<Vec<Word>> {
        let mut commands = Vec::new();
        for permission in self.listed {
            let Permission::Command(script) = permission else { continue };
            for part in script::parts(script).unwrap_or_default() {
                if let Part::Command(words) = part {
                    commands.push(words);
                }
            }
        }
        commands
    }

    /// Whether each part of the script is listed, or is everyday work.
    fn may_run(&self, script: &str, directory: &Path) -> bool {
        let Some(parts) = script::parts(script) else { return false };
        let listed = self.listed_commands();
        let mut directories = Directories(Some(vec![resolve(directory)]));
        parts.iter().all(|part| match part {
            Part::Redirection(file) => directories.all(file, |file| self.may_write(file)),
            Part::Command(words) if ["cd", "pushd", "popd"].contains(&words[0].text.as_str()) => {
                directories.change(&words[1..]);
                true
            }
            Part::Command(words) => {
                let inner = unwrapped(words);
                let is_listed = |prefix: &Vec<Word>| starts_with(words, prefix) || starts_with(inner, prefix);
                listed.iter().any(is_listed) || self.is_everyday(inner, &directories)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for each permission from the tree's `sub` folder, where `link` leads out of the tree.
    fn missing(listed: &[&str], needed: &[&str]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        let tree = root.path().join("tree");
        std::fs::create_dir_all(tree.join("sub")).unwrap();
        std::os::unix::fs::symlink(root.path(), tree.join("sub/link")).unwrap();
        let parse = |lines: &[&str]| lines.iter().map(|line| line.parse().unwrap()).collect();
        let policy = Policy { tree: tree.clone(), permissions: Permissions::Listed(parse(listed)) };
        let root = resolve(root.path()).display().to_string();
        let missing = policy.missing(parse(needed), &tree.join("sub"));
        missing.iter().map(|permission| permission.to_string().replace(&root, "ROOT")).collect()
    }

    #[test]
    fn everyday_work_in_the_tree_and_listed_commands_are_permitted() {
        let needed = [
            "edit: ../.npmrc",
            "edit: ../.husky/pre-commit",
            "run: grep -rn '/api/orders$' .. 2>/dev/null | sort | head -5",
            "run: mkdir -p a/b && mv x.txt a/b/ && rm -rf old *.tmp",
            "run: sed -i '/^import/d' x.py; echo $PATH > path.txt",
            "run: git --no-pager diff HEAD~1 && git stash && git add -A",
            r#"run: "git commit -m \"$(cat <<'E'\nFix it\nE\n)\"""#,
            "run: CI=1 A='b c' npm test -- one.test.js 2>&1 | tail",
            "run: cd deep && timeout 60 env CI=1 npm test",
            "tool: WebFetch",
        ];
        assert_eq!(missing(&["run: npm ci && npm test", "tool: WebFetch"], &needed), [""; 0]);
    }

    #[test]
    fn anything_else_is_refused_until_that_very_call_is_listed() {
        for needed in [
            "run: npm publish",
            "run: npm test; curl example.invalid",
            "run: echo $(npm publish)",
            "run: rm -r ../../other",
            "run: rm -rf ..",
            "run: rm link/file",
            "run: rm $FILE",
            "run: rm {a,../../b}",
            "run: cd ../.. && rm file",
            "run: cd && ls",
            "run: cat ~/notes.txt",
            "run: cp --target-directory=../.. a",
            "run: npm test > ../../log",
            "run: echo x >> ../.git/config",
            "run: find . -exec npm publish ';'",
            "run: git push",
            "run: git -C ../.. status",
            "run: if then (",
            "tool: WebFetch",
        ] {
            assert_eq!(missing(&["run: npm test"], &[needed]), [needed]);
            assert_eq!(missing(&[needed], &[needed]), [""; 0]);
        }
    }

    #[test]
    fn a_refused_file_is_named_so_that_any_tree_finds_it() {
        let needed = ["edit: ../.claude/settings.json", "edit: link/out.txt"];
        assert_eq!(missing(&[], &needed), ["edit: .claude/settings.json", "edit: ROOT/out.txt"]);
        assert_eq!(missing(&["edit: .claude/settings.json", "edit: ../out.txt"], &needed), [""; 0]);
    }
}
