//! A parsed file, and the ways in which every language's reader looks at its nodes.

use tree_sitter::{Language, Node, Parser, Tree};

use crate::paths::extension;

/// Marks the end of an indented block, for which Python has no token.
const BLOCK_END: &str = "<end>";

pub struct Syntax<'a> {
    text: &'a str,
    tree: Tree,
}

fn language_of(path: &str) -> Option<Language> {
    let grammar = match extension(path) {
        "py" => tree_sitter_python::LANGUAGE,
        "go" => tree_sitter_go::LANGUAGE,
        "rs" => tree_sitter_rust::LANGUAGE,
        "ts" | "mts" | "cts" => tree_sitter_typescript::LANGUAGE_TYPESCRIPT,
        "js" | "mjs" | "cjs" | "jsx" | "tsx" => tree_sitter_typescript::LANGUAGE_TSX,
        _ => return None,
    };
    Some(grammar.into())
}

pub fn is_readable_language(path: &str) -> bool {
    language_of(path).is_some()
}

pub fn is_comment(node: Node) -> bool {
    node.kind().ends_with("comment")
}

/// The named children of a node, without comments.
pub fn children(node: Node) -> Vec<Node> {
    node.named_children(&mut node.walk()).filter(|child| !is_comment(*child)).collect()
}

/// A node and all that is inside it, in the order of the text. It does not look inside a node for which `is_opaque`
/// holds.
pub fn descendants<'t>(node: Node<'t>, is_opaque: impl Fn(Node) -> bool) -> Vec<Node<'t>> {
    let mut found = Vec::new();
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        found.push(node);
        if !is_opaque(node) {
            let inner: Vec<_> = node.children(&mut node.walk()).collect();
            pending.extend(inner.into_iter().rev());
        }
    }
    found
}

impl<'a> Syntax<'a> {
    /// Returns `None` if the file's language is not one that we read.
    pub fn parse(path: &str, text: &'a str) -> Option<Self> {
        let mut parser = Parser::new();
        parser.set_language(&language_of(path)?).expect("the grammar suits the parser");
        Some(Self { text, tree: parser.parse(text, None).expect("the parser has a language") })
    }

    pub fn root(&self) -> Node<'_> {
        self.tree.root_node()
    }

    pub fn text(&self, node: Node) -> &'a str {
        &self.text[node.byte_range()]
    }

    /// The text of one of a node's fields, which is empty if the node has no such field.
    pub fn field(&self, node: Node, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |child| self.text(child))
    }

    pub fn tokens(&self, node: Node) -> Vec<String> {
        self.tokens_without(node, None)
    }

    /// The words and symbols of a node, apart from those in `left_out`. A string is one token.
    pub fn tokens_without(&self, node: Node, left_out: Option<Node>) -> Vec<String> {
        let mut tokens = Vec::new();
        // `None` stands for the end of a block.
        let mut pending = vec![Some(node)];
        while let Some(next) = pending.pop() {
            let Some(node) = next else {
                tokens.push(BLOCK_END.to_owned());
                continue;
            };
            if is_comment(node) || Some(node) == left_out {
                continue;
            }
            if node.child_count() == 0 || node.kind().contains("string") {
                tokens.push(self.text(node).replace("\r\n", "\n"));
                continue;
            }
            if node.kind() == "block" {
                pending.push(None);
            }
            let inner: Vec<_> = node.children(&mut node.walk()).collect();
            pending.extend(inner.into_iter().rev().map(Some));
        }
        tokens
    }
}
