//! Works out which programs a shell script would run, without running it.
//!
//! A command is represented by its words: the program, and then its arguments. It always has at least one.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use tree_sitter::{Node, Parser};

use crate::files;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "fish", "busybox"];
/// Programs whose first argument, after their options, is a script file.
pub const INTERPRETERS: [&str; 12] =
    ["sh", "bash", "dash", "zsh", ".", "source", "node", "tsx", "python", "python3", "ruby", "perl"];
/// Programs that run one of their arguments.
const LAUNCHERS: [&str; 30] = [
    "env",
    "sudo",
    "doas",
    "command",
    "exec",
    "time",
    "timeout",
    "nice",
    "nohup",
    "xargs",
    "npx",
    "bunx",
    "pnpx",
    "uvx",
    "uv",
    "bundle",
    "poetry",
    "pipenv",
    "pdm",
    "hatch",
    "conda",
    "micromamba",
    "mise",
    "direnv",
    "dotenv",
    "cross-env",
    "xvfb-run",
    "flock",
    "stdbuf",
    "setsid",
];
/// The program that a launcher runs is looked for among this many of the command's first words.
const MAX_LAUNCHER_WORDS: usize = 12;
/// How many levels of `sh -c` or `eval` inside each other are followed.
const MAX_NESTING_DEPTH: usize = 4;
const HOME_PREFIXES: [&str; 3] = ["~/", "$HOME/", "${HOME}/"];

/// These two markers appear as one-word commands around the commands of a subshell. They let a caller see where the
/// effect of a `cd` ends.
const SUBSHELL_START: &str = "(";
const SUBSHELL_END: &str = ")";

/// Whether `words` marks the start or the end of a subshell, and is not a real command.
pub fn is_subshell_marker(words: &[String]) -> bool {
    words[0] == SUBSHELL_START || words[0] == SUBSHELL_END
}

/// The last part of a path, such as `git` for `/usr/bin/git`.
pub fn file_name(word: &str) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(word)
}

/// The script of a command like `sh -c SCRIPT`.
pub fn inline_script(words: &[String]) -> Option<&String> {
    if !SHELLS.contains(&file_name(words.first()?)) {
        return None;
    }
    let is_command_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let flag_index = words.iter().position(is_command_flag)?;
    words.get(flag_index + 1)
}

/// A step in the walk over a script's syntax tree.
enum Step<'tree> {
    Visit(Node<'tree>),
    EndSubshell,
}

/// The simple commands of a script in the order in which they are written, with markers around each subshell. Text in
/// quotes or in a here-document is not a command.
pub fn simple_commands(script: &str) -> Vec<Vec<String>> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar suits the parser");
    let tree = parser.parse(script, None).expect("the parser has a language");

    let mut found = Vec::new();
    let mut stack = vec![Step::Visit(tree.root_node())];
    while let Some(step) = stack.pop() {
        let Step::Visit(node) = step else {
            found.push(vec![SUBSHELL_END.to_owned()]);
            continue;
        };
        match node.kind() {
            "command" => {
                let words = command_words(node, script);
                if !words.is_empty() {
                    found.push(words);
                }
            }
            "subshell" | "command_substitution" => {
                found.push(vec![SUBSHELL_START.to_owned()]);
                stack.push(Step::EndSubshell);
            }
            _ => {}
        }
        let children: Vec<_> = node.named_children(&mut node.walk()).collect();
        stack.extend(children.into_iter().rev().map(Step::Visit));
    }
    found
}

fn command_words(command: Node, script: &str) -> Vec<String> {
    let mut words = Vec::new();
    if let Some(name) = command.child_by_field_name("name") {
        words.push(unquote(&script[name.byte_range()]));
    }
    for argument in command.children_by_field_name("argument", &mut command.walk()) {
        words.push(unquote(&script[argument.byte_range()]));
    }
    words
}

/// Text that is not exactly one word of shell is returned as it is.
fn unquote(text: &str) -> String {
    match shlex::split(text).as_deref() {
        Some([word]) => word.clone(),
        _ => text.to_owned(),
    }
}

/// The simple commands of a script, and those that they may run in turn through a launcher, a shell or `eval`.
pub fn all_commands(script: &str) -> Vec<Vec<String>> {
    commands_to_depth(script, MAX_NESTING_DEPTH)
}

fn commands_to_depth(script: &str, remaining_depth: usize) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    for words in simple_commands(script) {
        // We do not know each launcher's options, so any of its first words may be the start of a command.
        let is_launcher = LAUNCHERS.contains(&file_name(&words[0]));
        let possible_starts = if is_launcher { words.len().min(MAX_LAUNCHER_WORDS) } else { 1 };

        for start in 0..possible_starts {
            let command = &words[start..];
            found.push(command.to_vec());
            if remaining_depth > 0
                && let Some(nested) = nested_script(command)
            {
                found.extend(commands_to_depth(&nested, remaining_depth - 1));
            }
        }
    }
    found
}

/// The script that a command passes to `sh -c` or to `eval`.
fn nested_script(words: &[String]) -> Option<String> {
    if words[0] == "eval" { Some(words[1..].join(" ")) } else { inline_script(words).cloned() }
}

/// Like [`all_commands`], for a program with its arguments. The first result is that command itself.
pub fn commands_run_by(command: &[OsString]) -> Vec<Vec<String>> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let script = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    all_commands(&script)
}

/// The programs and script files that a command runs. Only those are found that it names by an absolute path, or by a
/// path that starts with `~` or `$HOME`.
pub fn files_run_by(command: &[OsString], home: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for words in commands_run_by(command) {
        if let Some(program) = existing_file(&words[0], home)
            && files::is_executable_file(&program)
        {
            found.push(program);
        }
        if let Some(argument) = script_argument(&words)
            && let Some(script) = existing_file(argument, home)
        {
            found.push(script);
        }
    }
    found
}

/// The argument that names an interpreter's script file.
fn script_argument(words: &[String]) -> Option<&String> {
    // What `.` and `source` read is as likely to be a file of secrets as a program.
    let is_sourced = matches!(words[0].as_str(), "." | "source");
    if is_sourced || !INTERPRETERS.contains(&file_name(&words[0])) {
        return None;
    }
    words[1..].iter().find(|word| !word.starts_with('-'))
}

pub(crate) fn existing_file(word: &str, home: &Path) -> Option<PathBuf> {
    let path = match HOME_PREFIXES.iter().find_map(|prefix| word.strip_prefix(prefix)) {
        Some(relative) => home.join(relative),
        None => PathBuf::from(word),
    };
    (path.is_absolute() && path.is_file()).then_some(path)
}
