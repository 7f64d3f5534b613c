//! The programs that a line of shell would run.

use std::path::PathBuf;

use tree_sitter::{Node, Parser};

use crate::attach::process::{file_name, shell_script};

/// Programs that run one of their arguments.
const LAUNCHERS: [&str; 16] = [
    "env", "sudo", "doas", "command", "exec", "time", "timeout", "nice", "nohup", "xargs", "npx", "bunx", "pnpx",
    "uvx", "uv", "bundle",
];
/// How far into a launcher's arguments the program may be.
const LAUNCHER_WORDS: usize = 12;
const PATCH_HEADINGS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
/// These stand round the commands of a subshell, whose `cd` ends with it.
pub const SUBSHELL: [&str; 2] = ["(", ")"];
/// Of `sh -c` inside `sh -c`.
const DEEPEST: usize = 4;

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
    let (tree, mut found) = (parser.parse(script, None).expect("it has a language"), Vec::new());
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

/// The files that one of Codex's patches touches.
pub fn patched(patch: &str) -> Vec<PathBuf> {
    let path = |line: &str| Some(PATCH_HEADINGS.iter().find_map(|heading| line.strip_prefix(heading))?.trim().into());
    patch.lines().filter_map(path).collect()
}

/// Codex also takes a patch as a shell command, perhaps after a `cd`.
pub fn patched_files(script: &str) -> Vec<PathBuf> {
    let (files, mut directory) = (patched(script), PathBuf::new());
    for words in if files.is_empty() { Vec::new() } else { commands(script) } {
        match words[0].as_str() {
            "cd" => directory.extend(words.get(1)),
            "apply_patch" | "applypatch" => return files.iter().map(|file| directory.join(file)).collect(),
            _ => {}
        }
    }
    Vec::new()
}
