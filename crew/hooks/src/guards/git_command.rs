//! Reads a git command line, to find what it would do to branches and whether it would skip git's hooks.

use std::path::{Path, PathBuf};

/// The subcommands that always move the branch that is checked out.
const MOVING_SUBCOMMANDS: [&str; 7] = ["commit", "merge", "rebase", "pull", "cherry-pick", "revert", "am"];
/// The subcommands that may move a branch or check one out, depending on their arguments.
const OTHER_BRANCH_SUBCOMMANDS: [&str; 7] = ["push", "fetch", "update-ref", "branch", "checkout", "switch", "reset"];
/// With one of these, a command changes nothing.
const HARMLESS_OPTIONS: [&str; 5] = ["--abort", "--quit", "--dry-run", "--help", "-h"];
/// The options whose value is the next word.
const OPTIONS_WITH_VALUE: [&str; 6] = ["-m", "--message", "-F", "-o", "--push-option", "--onto"];
/// The usual ways to write `git commit -n`, which is short for `--no-verify`.
const SHORT_NO_VERIFY_OPTIONS: [&str; 5] = ["-n", "-nm", "-an", "-na", "-anm"];

/// Whether a ref's name stands for the branch that is checked out.
pub fn is_head(name: &str) -> bool {
    name == "HEAD" || name == "@"
}

/// A git command that may move a branch or check one out.
pub struct GitCommand<'a> {
    /// Where it acts, after any `-C` options.
    pub directory: PathBuf,
    overrides_hooks_path: bool,
    subcommand: &'a str,
    /// All the words after the subcommand.
    arguments: &'a [String],
    /// The arguments that are neither options nor their values, up to any `--`.
    operands: Vec<&'a str>,
}

/// The refs that a command may move, here or on a remote.
pub enum MovedRefs<'a> {
    All,
    /// The names as they are written, such as `HEAD`, `main` or `refs/heads/main`.
    Named(Vec<&'a str>),
}

/// What a command checks out.
pub enum Switch<'a> {
    Detached,
    PreviousBranch,
    Branch(&'a str),
}

impl<'a> GitCommand<'a> {
    /// Parses a command that starts with `git`. Returns `None` if its subcommand has nothing to do with branches.
    pub fn parse(words: &'a [String], working_directory: &Path) -> Option<Self> {
        let mut directory = working_directory.to_owned();
        let mut overrides_hooks_path = false;
        let mut remaining = words[1..].iter();
        let subcommand = loop {
            let word = remaining.next()?.as_str();
            if !word.starts_with('-') {
                break word;
            }
            if word == "-C" || word == "-c" {
                let value = remaining.next()?;
                overrides_hooks_path |= value.to_lowercase().starts_with("core.hookspath");
                if word == "-C" {
                    directory.push(value);
                }
            }
        };
        if !MOVING_SUBCOMMANDS.contains(&subcommand) && !OTHER_BRANCH_SUBCOMMANDS.contains(&subcommand) {
            return None;
        }

        let arguments = remaining.as_slice();
        let operands = operands_of(subcommand, arguments);
        Some(Self { directory, overrides_hooks_path, subcommand, arguments, operands })
    }

    pub fn skips_hooks(&self) -> bool {
        self.overrides_hooks_path
            || self.has_any(&["--no-verify"])
            || (self.subcommand == "commit" && self.has_any(&SHORT_NO_VERIFY_OPTIONS))
    }

    pub fn moved_refs(&self) -> MovedRefs<'a> {
        if self.has_any(&HARMLESS_OPTIONS) {
            return MovedRefs::Named(Vec::new());
        }
        MovedRefs::Named(match (self.subcommand, self.operands.as_slice()) {
            ("push", _) if self.has_any(&["--all", "--branches", "--mirror"]) => return MovedRefs::All,
            ("push", [] | [_]) if self.has_any(&["--tags"]) => Vec::new(),
            ("push", [] | [_]) => vec!["HEAD"],
            ("push", [_remote, refspecs @ ..]) => {
                refspecs.iter().filter_map(|refspec| refspec.rsplit([':', '+']).next()).collect()
            }
            ("fetch", [_remote, refspecs @ ..]) => {
                refspecs.iter().filter_map(|refspec| refspec.split_once(':')).map(|(_, local)| local).collect()
            }
            ("update-ref", [name, ..]) => vec![name],
            ("branch", _) => self.refs_moved_by_branch(),
            ("checkout" | "switch", [name, ..]) if self.has_any(&["-B", "-C", "--force-create"]) => vec![name],
            ("reset", [target]) if !self.is_path(target) && !is_head(target) => vec!["HEAD"],
            ("rebase", [_upstream, branch]) => vec![branch],
            (subcommand, _) if MOVING_SUBCOMMANDS.contains(&subcommand) => vec!["HEAD"],
            _ => Vec::new(),
        })
    }

    fn refs_moved_by_branch(&self) -> Vec<&'a str> {
        let is_rename = self.has_any(&["-m", "-M", "--move"]);
        match self.operands.as_slice() {
            [new_name] if is_rename => vec!["HEAD", new_name],
            names if is_rename || self.has_any(&["-d", "-D", "--delete"]) => names.to_vec(),
            [.., copy] if self.has_any(&["-C"]) => vec![copy],
            [name, ..] if self.has_any(&["-f", "--force"]) => vec![name],
            _ => Vec::new(),
        }
    }

    /// What the command checks out, if anything.
    pub fn switch(&self) -> Option<Switch<'a>> {
        if !matches!(self.subcommand, "checkout" | "switch") || self.has_any(&HARMLESS_OPTIONS) {
            return None;
        }
        if self.has_any(&["--detach", "-d"]) {
            return Some(Switch::Detached);
        }
        if self.has_any(&["-"]) {
            return Some(Switch::PreviousBranch);
        }

        let name = self.operands.first()?;
        // `git checkout` also restores files.
        let is_branch = self.subcommand == "switch"
            || self.has_any(&["-b", "-B"])
            || (self.operands.len() == 1 && !self.is_path(name));
        is_branch.then_some(Switch::Branch(name))
    }

    fn has_any(&self, options: &[&str]) -> bool {
        self.arguments.iter().any(|argument| options.contains(&argument.as_str()))
    }

    /// Whether a command with this one operand is about files, and not about a branch.
    fn is_path(&self, operand: &str) -> bool {
        self.has_any(&["--"]) || self.directory.join(operand).exists()
    }
}

fn operands_of<'a>(subcommand: &str, arguments: &'a [String]) -> Vec<&'a str> {
    let mut operands = Vec::new();
    let mut is_option_value = false;
    for argument in arguments.iter().map(String::as_str).take_while(|argument| *argument != "--") {
        if !argument.starts_with('-') && !is_option_value {
            operands.push(argument);
        }
        // For `git branch`, `-m` means "move" and takes no value.
        is_option_value = subcommand != "branch" && OPTIONS_WITH_VALUE.contains(&argument);
    }
    operands
}
