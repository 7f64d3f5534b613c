//! The rules for which files a harness may write and which commands it may run.

use std::path::{Path, PathBuf};

use super::{
    paths::{WorkingDirectory, resolve},
    permission::Permission,
    script::{self, Part, Word},
};

/// Commands that open no file, so that any argument is safe.
const HARMLESS_COMMANDS: &[&str] = &[
    "echo", "printf", "true", "false", ":", "test", "pwd", "which", "type", "basename", "dirname", "date", "sleep",
    "seq", "tr", "uname", "set", "exit", "wait",
];
const READING_COMMANDS: &[&str] = &[
    "ls", "cat", "head", "tail", "wc", "grep", "egrep", "rg", "find", "tree", "stat", "file", "du", "diff", "cmp",
    "sort", "uniq", "cut", "nl", "jq", "realpath", "readlink", "sed",
];
const WRITING_COMMANDS: &[&str] = &["mkdir", "rmdir", "touch", "cp", "mv", "rm", "ln", "chmod", "tee"];
/// The git commands that use no other repository and change no settings.
const LOCAL_GIT_COMMANDS: &[&str] = &[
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
const EXEC_OPTIONS: &[&str] = &["-exec", "-execdir", "-ok", "-okdir", "--pre"];
const CD_COMMANDS: &[&str] = &["cd", "pushd", "popd"];

/// What is allowed in one working tree: everyday work, and whatever is listed.
pub struct Rules<'a> {
    /// The working tree, with its links resolved.
    pub tree: PathBuf,
    pub listed: &'a [Permission],
    /// The paths, from the top of the tree, that may be written only if they are listed.
    pub protected_paths: &'a [&'a str],
}

impl Rules<'_> {
    /// `file` must have been resolved.
    pub fn may_write(&self, file: &Path) -> bool {
        self.is_ordinary_file(file) || self.is_listed_file(file)
    }

    /// Whether a file is in the tree and is not protected.
    fn is_ordinary_file(&self, file: &Path) -> bool {
        let Ok(relative_path) = file.strip_prefix(&self.tree) else { return false };
        !self.protected_paths.iter().any(|protected| relative_path.starts_with(protected))
    }

    fn is_listed_file(&self, file: &Path) -> bool {
        self.listed.iter().any(|permission| match permission {
            Permission::Edit(listed) => file.starts_with(resolve(&self.tree.join(listed))),
            _ => false,
        })
    }

    fn may_read(&self, file: &Path) -> bool {
        file.starts_with(&self.tree) || is_search_pattern(file)
    }

    /// Whether each part of the script is listed, or is everyday work. The script starts in `directory`.
    pub fn may_run(&self, script: &str, directory: &Path) -> bool {
        let Some(parts) = script::parse(script) else { return false };
        let listed_commands = self.listed_commands();
        let mut directory = WorkingDirectory::new(directory);

        for part in parts {
            let is_allowed = match part {
                Part::Redirection(file) => directory.all_paths(&file, |path| self.may_write(path)),
                Part::Command(words) if CD_COMMANDS.contains(&words[0].text.as_str()) => {
                    directory.change(&words[1..]);
                    true
                }
                Part::Command(words) => {
                    is_listed_command(&words, &listed_commands)
                        || self.is_everyday_command(without_launchers(&words), &directory)
                }
            };
            if !is_allowed {
                return false;
            }
        }
        true
    }

    /// The simple commands in the listed scripts.
    fn listed_commands(&self) -> Vec<Vec<Word>> {
        let mut commands = Vec::new();
        for permission in self.listed {
            let Permission::Command(script) = permission else { continue };
            for part in script::parse(script).unwrap_or_default() {
                if let Part::Command(words) = part {
                    commands.push(words);
                }
            }
        }
        commands
    }

    fn is_everyday_command(&self, words: &[Word], directory: &WorkingDirectory) -> bool {
        let program = words[0].text.as_str();
        let arguments = &words[1..];
        if HARMLESS_COMMANDS.contains(&program) {
            true
        } else if READING_COMMANDS.contains(&program) {
            !arguments.iter().any(is_exec_option)
                && directory.is_within(&self.tree)
                && self.may_read_all(arguments, directory)
        } else if WRITING_COMMANDS.contains(&program) {
            let is_writable = |file: &Path| self.may_write(file) && !(program == "rm" && file == self.tree);
            arguments.iter().all(|word| directory.all_paths(word, is_writable))
        } else if program == "git" {
            directory.is_within(&self.tree) && self.is_everyday_git(arguments, directory)
        } else {
            false
        }
    }

    fn is_everyday_git(&self, arguments: &[Word], directory: &WorkingDirectory) -> bool {
        let Some(index) = arguments.iter().position(|word| word.text != "--no-pager") else { return false };
        let command = arguments[index].text.as_str();
        // A commit's arguments are not checked, because its message often comes from a substitution.
        if command == "commit" {
            return true;
        }
        LOCAL_GIT_COMMANDS.contains(&command) && self.may_read_all(&arguments[index + 1..], directory)
    }

    fn may_read_all(&self, arguments: &[Word], directory: &WorkingDirectory) -> bool {
        arguments.iter().all(|word| directory.all_paths(word, |file| self.may_read(file)))
    }
}

/// Whether a word that looks like an absolute path cannot be a file. `/api/orders` is a search pattern if there is no
/// `/api`.
fn is_search_pattern(path: &Path) -> bool {
    let top_folder: PathBuf = path.components().take(2).collect();
    let is_glob = top_folder.to_string_lossy().contains(['*', '?', '[']);
    !top_folder.exists() && !is_glob
}

fn is_exec_option(word: &Word) -> bool {
    let name = word.text.split('=').next().unwrap_or_default();
    EXEC_OPTIONS.contains(&name)
}

/// Whether a command, with or without its launchers, starts with one of the listed ones.
fn is_listed_command(words: &[Word], listed_commands: &[Vec<Word>]) -> bool {
    let launched = without_launchers(words);
    listed_commands.iter().any(|listed| starts_with(words, listed) || starts_with(launched, listed))
}

/// The command that `time`, `timeout` or `env` runs.
fn without_launchers(mut words: &[Word]) -> &[Word] {
    loop {
        words = match words {
            [launcher, rest @ ..] if !rest.is_empty() && ["time", "env"].contains(&launcher.text.as_str()) => rest,
            [assignment, rest @ ..] if !rest.is_empty() && assignment.text.contains('=') => rest,
            [launcher, _duration, rest @ ..] if !rest.is_empty() && launcher.text == "timeout" => rest,
            _ => return words,
        };
    }
}

fn starts_with(words: &[Word], prefix: &[Word]) -> bool {
    words.len() >= prefix.len() && words.iter().zip(prefix).all(|(word, expected)| word.text == expected.text)
}
