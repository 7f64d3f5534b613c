//! Parses a shell script into its commands and redirections.

use tree_sitter::{Node, Parser};

/// The kinds of syntax node whose value is known only when the shell runs.
const EXPANSION_KINDS: [&str; 6] = [
    "simple_expansion",
    "expansion",
    "command_substitution",
    "process_substitution",
    "arithmetic_expansion",
    "ansi_c_string",
];

pub struct Word {
    /// The word without its quotes.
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

/// The parts of a script in order, including those inside substitutions, loops and subshells. `None` if the script has
/// a syntax error.
pub fn parse(script: &str) -> Option<Vec<Part>> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar suits the parser");
    let tree = parser.parse(script, None)?;
    if tree.root_node().has_error() {
        return None;
    }

    let mut parts = Vec::new();
    for node in descendants(tree.root_node()) {
        match node.kind() {
            "command" => {
                let mut words = words_in_field(node, "name", script);
                words.extend(words_in_field(node, "argument", script));
                if !words.is_empty() {
                    parts.push(Part::Command(words));
                }
            }
            "file_redirect" => {
                for file in words_in_field(node, "destination", script) {
                    parts.push(Part::Redirection(file));
                }
            }
            _ => {}
        }
    }
    Some(parts)
}

/// A node and all those below it, in the order of the text.
fn descendants(root: Node) -> Vec<Node> {
    let mut found = Vec::new();
    let mut stack = vec![root];
    while let Some(node) = stack.pop() {
        found.push(node);
        let children: Vec<_> = node.named_children(&mut node.walk()).collect();
        stack.extend(children.into_iter().rev());
    }
    found
}

fn words_in_field(node: Node, field: &str, script: &str) -> Vec<Word> {
    node.children_by_field_name(field, &mut node.walk()).map(|child| parse_word(child, script)).collect()
}

fn parse_word(node: Node, script: &str) -> Word {
    let source = &script[node.byte_range()];
    let has_expansion = descendants(node).into_iter().any(|descendant| is_expansion(descendant, script));
    let is_literal = !source.starts_with('~') && !has_expansion;
    match shlex::split(source).as_deref() {
        Some([text]) => Word { text: text.clone(), is_literal },
        _ => Word { text: source.to_owned(), is_literal: false },
    }
}

fn is_expansion(node: Node, script: &str) -> bool {
    let has_braces = node.kind() == "word" && script[node.byte_range()].contains('{');
    has_braces || EXPANSION_KINDS.contains(&node.kind())
}
