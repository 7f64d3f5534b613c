//! The commands and redirections of a line of shell.

use tree_sitter::{Node, Parser};

/// Nodes whose value is known only when the shell runs.
const EXPANSIONS: [&str; 6] = [
    "simple_expansion",
    "expansion",
    "command_substitution",
    "process_substitution",
    "arithmetic_expansion",
    "ansi_c_string",
];

pub struct Word {
    /// Without its quotes.
    pub text: String,
    /// False if the shell would replace part of it, as with `$HOME`, `~` or `{a,b}`. A glob counts as literal.
    pub is_literal: bool,
}

pub enum Part {
    /// A simple command, without the assignments before it. It has at least one word.
    Command(Vec<Word>),
    /// A file that a redirection reads or writes.
    Redirection(Word),
}

/// A node and all below it, in the order of the text.
fn descendants(root: Node) -> Vec<Node> {
    let mut found = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        found.push(node);
        let children: Vec<_> = node.named_children(&mut node.walk()).collect();
        pending.extend(children.into_iter().rev());
    }
    found
}

fn word(node: Node, script: &str) -> Word {
    let source = &script[node.byte_range()];
    let is_expanded = |node: &Node| {
        EXPANSIONS.contains(&node.kind()) || (node.kind() == "word" && script[node.byte_range()].contains('{'))
    };
    let is_literal = !source.starts_with('~') && !descendants(node).iter().any(is_expanded);
    match shlex::split(source).as_deref() {
        Some([text]) => Word { text: text.clone(), is_literal },
        _ => Word { text: source.to_owned(), is_literal: false },
    }
}

/// The parts in order, with those inside substitutions, loops and subshells. `None` if it does not parse.
pub fn parts(script: &str) -> Option<Vec<Part>> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar suits the parser");
    let tree = parser.parse(script, None).filter(|tree| !tree.root_node().has_error())?;
    let mut parts = Vec::new();
    for node in descendants(tree.root_node()) {
        let words = |field: &str| -> Vec<Word> {
            node.children_by_field_name(field, &mut node.walk()).map(|child| word(child, script)).collect()
        };
        match node.kind() {
            "command" => {
                let words: Vec<_> = words("name").into_iter().chain(words("argument")).collect();
                if !words.is_empty() {
                    parts.push(Part::Command(words));
                }
            }
            "file_redirect" => parts.extend(words("destination").into_iter().map(Part::Redirection)),
            _ => {}
        }
    }
    Some(parts)
}
