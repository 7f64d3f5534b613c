//! The programs that a line of shell would run.

use std::{
    ffi::OsString,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tree_sitter::{Node, Parser};

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "fish", "busybox"];
/// Programs whose first argument, after their options, is a script.
pub const INTERPRETERS: [&str; 12] =
    ["sh", "bash", "dash", "zsh", ".", "source", "node", "tsx", "python", "python3", "ruby", "perl"];
/// Programs that run one of their arguments.
const LAUNCHERS: [&str; 16] = [
    "env", "sudo", "doas", "command", "exec", "time", "timeout", "nice", "nohup", "xargs", "npx", "bunx", "pnpx",
    "uvx", "uv", "bundle",
];
/// How far into a launcher's arguments the program may be.
const LAUNCHER_WORDS: usize = 12;
/// These stand round the commands of a subshell, whose `cd` ends with it.
pub const SUBSHELL: [&str; 2] = ["(", ")"];
/// Of `sh -c` inside `sh -c`.
const DEEPEST: usize = 4;

pub fn file_name(word: &str) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(word)
}

/// The script of a command like `sh -c SCRIPT`.
pub fn shell_script(words: &[String]) -> Option<&String> {
    let is_flag = |word: &String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    SHELLS.contains(&file_name(words.first()?)).then(|| words.get(1 + words.iter().position(is_flag)?))?
}

fn words(command: Node, script: &str) -> Vec<String> {
    let mut cursor = command.walk();
    let parts =
        command.child_by_field_name("name").into_iter().chain(command.children_by_field_name("argument", &mut cursor));
    let unquoted = |text: &str| {
        shlex::split(text).filter(|words| words.len() == 1).map_or_else(|| text.to_owned(), |words| words.concat())
    };
    parts.map(|part| unquoted(&script[part.byte_range()])).collect()
}

/// The simple commands in order, as they are written. Text in quotes or in a here-document is not one.
pub fn simple_commands(script: &str) -> Vec<Vec<String>> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar suits the parser");
    let tree = parser.parse(script, None).expect("it has a language");
    let mut found = Vec::new();
    let mut open = vec![Some(tree.root_node())];
    while let Some(node) = open.pop() {
        let Some(node) = node else {
            found.push(vec![SUBSHELL[1].to_owned()]);
            continue;
        };
        match node.kind() {
            "command" => found.extend(Some(words(node, script)).filter(|words| !words.is_empty())),
            "subshell" | "command_substitution" => {
                found.push(vec![SUBSHELL[0].to_owned()]);
                open.push(None);
            }
            _ => {}
        }
        open.extend(node.named_children(&mut node.walk()).map(Some).collect::<Vec<_>>().into_iter().rev());
    }
    found
}

/// Those, and what they may run in turn through a launcher, a shell or `eval`.
pub fn commands(script: &str) -> Vec<Vec<String>> {
    nested(script, DEEPEST)
}

fn nested(script: &str, depth: usize) -> Vec<Vec<String>> {
    let mut found = Vec::new();
    for words in simple_commands(script) {
        let starts = if LAUNCHERS.contains(&file_name(&words[0])) { words.len().min(LAUNCHER_WORDS) } else { 1 };
        for words in (0..starts).map(|start| &words[start..]) {
            let inner = shell_script(words).cloned().or_else(|| (words[0] == "eval").then(|| words[1..].join(" ")));
            found.push(words.to_vec());
            found.extend(inner.filter(|_| depth > 0).into_iter().flat_map(|inner| nested(&inner, depth - 1)));
        }
    }
    found
}

/// The simple commands of a program with its arguments: itself and, if it is a shell with a script, those in that.
pub fn commands_in(command: &[OsString]) -> Vec<Vec<String>> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    commands(&shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
}

/// The programs and scripts that a command runs and names by an absolute path, or by one from the home.
pub fn files_run_by(command: &[OsString], home: &Path) -> Vec<PathBuf> {
    let locate = |word: &String| {
        let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|prefix| word.strip_prefix(prefix));
        let path = in_home.map_or_else(|| PathBuf::from(word), |rest| home.join(rest));
        (path.is_absolute() && path.is_file()).then_some(path)
    };
    let is_executable = |path: &PathBuf| path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0);
    let mut files = Vec::new();
    for words in commands_in(command) {
        files.extend(locate(&words[0]).filter(is_executable));
        // What `.` reads is as likely to be a file of secrets as a program.
        if INTERPRETERS.contains(&file_name(&words[0])) && !matches!(words[0].as_str(), "." | "source") {
            files.extend(words[1..].iter().find(|word| !word.starts_with('-')).and_then(locate));
        }
    }
    files
}
