//! Reads Rust's tests, whether they have a file of their own or sit beside the code.

use std::ops::Range;

use tree_sitter::Node;

use super::{
    Part,
    statement::{Binding, Kind, MAX_GROUP_DEPTH, Statement},
    syntax::{Syntax, children, descendants, is_comment},
};

/// The last parts of the attributes that make a function a test, as in `#[tokio::test]`.
const TEST_ATTRIBUTES: [&str; 6] = ["test", "rstest", "test_case", "quickcheck", "proptest", "wasm_bindgen_test"];

/// An item, with the attributes and the documentation above it.
pub struct Item<'t> {
    pub node: Node<'t>,
    /// The tokens of each attribute.
    attributes: Vec<Vec<String>>,
    pub doc_comments: Vec<Node<'t>>,
    /// It begins with the first attribute or doc comment.
    pub range: Range<usize>,
}

/// The items of a file, a module or an `impl` block.
pub fn items<'t>(syntax: &Syntax, container: Node<'t>) -> Vec<Item<'t>> {
    let mut found = Vec::new();
    let mut above: Vec<Node> = Vec::new();
    for node in container.named_children(&mut container.walk()) {
        if node.kind() == "attribute_item" || syntax.text(node).starts_with("///") {
            above.push(node);
        } else if !is_comment(node) && node.kind() != "empty_statement" {
            let range = above.first().unwrap_or(&node).start_byte()..node.end_byte();
            let (doc_comments, attributes): (Vec<_>, Vec<_>) = above.drain(..).partition(|node| is_comment(*node));
            let attributes = attributes.into_iter().map(|attribute| syntax.tokens(attribute)).collect();
            found.push(Item { node, attributes, doc_comments, range });
        }
    }
    found
}

/// The last part of an attribute's path, such as `test` in `#[tokio::test(start_paused = true)]`.
fn attribute_name(tokens: &[String]) -> &str {
    let before_arguments = tokens.iter().take_while(|token| !["(", "=", "]"].contains(&token.as_str()));
    before_arguments.last().map_or("", String::as_str)
}

fn is_cfg_test(attribute: &[String]) -> bool {
    let text = attribute.concat();
    let needs_test = text.starts_with("#[cfg(test") || text.starts_with("#[cfg(all(");
    needs_test && attribute.iter().any(|token| token == "test") && !text.contains("not(test)")
}

/// Whether an attribute keeps a test from running, at least on some machines.
fn is_skip_mark(attribute: &[String]) -> bool {
    match attribute_name(attribute) {
        "ignore" => true,
        "cfg" => attribute.concat() != "#[cfg(test)]",
        "cfg_attr" => attribute.iter().any(|token| token == "ignore"),
        _ => false,
    }
}

impl<'t> Item<'t> {
    fn is_test(&self) -> bool {
        self.attributes.iter().any(|attribute| TEST_ATTRIBUTES.contains(&attribute_name(attribute)))
    }

    /// Whether it is compiled only for the tests.
    pub fn is_for_tests(&self) -> bool {
        self.is_test() || self.attributes.iter().any(|attribute| is_cfg_test(attribute))
    }

    pub fn is_module(&self) -> bool {
        self.node.kind() == "mod_item"
    }

    /// The part between the braces of a module, a trait or an `impl` block.
    pub fn body(&self) -> Option<Node<'t>> {
        self.node.child_by_field_name("body").filter(|body| body.kind() == "declaration_list")
    }

    /// Identifies it among the items of its container, from one version of the file to the next.
    pub fn key(&self, syntax: &Syntax) -> String {
        match syntax.field(self.node, "name") {
            "" => syntax.tokens_without(self.node, self.body()).join(" "),
            name => format!("{} {name}", self.node.kind()),
        }
    }
}

pub fn statements(syntax: &Syntax, part: Part) -> Vec<Statement> {
    read_container(syntax, syntax.root(), part, 0)
}

fn read_container(syntax: &Syntax, container: Node, part: Part, depth: usize) -> Vec<Statement> {
    let mut found = Vec::new();
    for item in items(syntax, container) {
        if part == Part::Whole {
            found.push(read_item(syntax, &item, Part::Whole, depth));
        } else if item.is_for_tests() {
            let mut statement = read_item(syntax, &item, Part::Whole, depth);
            // Beside the code, a helper may stand in for a part of that code.
            statement.affects_other_tests = matches!(statement.kind, Kind::Helper { .. });
            found.push(statement);
        } else if item.body().is_some() {
            let statement = read_item(syntax, &item, Part::InlineTests, depth);
            if !statement.members().is_empty() {
                found.push(statement);
            }
        }
    }
    found
}

fn read_item(syntax: &Syntax, item: &Item, part: Part, depth: usize) -> Statement {
    let name = syntax.field(item.node, "name").to_owned();
    let body = item.body().filter(|_| depth < MAX_GROUP_DEPTH);
    let kind = match item.node.kind() {
        "function_item" if item.is_test() => Kind::Test { name },
        "use_declaration" => Kind::Import(bindings(syntax, item.node)),
        _ if item.is_module() || body.is_some() => {
            let members = body.map(|body| read_container(syntax, body, part, depth + 1)).unwrap_or_default();
            Kind::Group { name: if name.is_empty() { item.key(syntax) } else { name }, members }
        }
        _ if name.is_empty() => Kind::Other,
        _ => Kind::Helper { name },
    };

    let own_tokens = syntax.tokens_without(item.node, body);
    let is_inner_skip_mark = item.node.kind() == "inner_attribute_item" && is_skip_mark(&own_tokens);
    let skip_marks = item.attributes.iter().filter(|attribute| is_skip_mark(attribute)).count();
    let statement = Statement::new(kind, [item.attributes.concat(), own_tokens].concat(), item.range.clone());
    Statement { skip_marks: skip_marks + usize::from(is_inner_skip_mark), ..statement }
}

fn bindings(syntax: &Syntax, declaration: Node) -> Vec<Binding> {
    let is_branch = |node: Node| matches!(node.kind(), "use_declaration" | "scoped_use_list" | "use_list");
    let mut found = Vec::new();
    for node in descendants(declaration, |node| !is_branch(node)) {
        let leaves = match node.kind() {
            "use_declaration" => Vec::from_iter(node.child_by_field_name("argument")),
            "use_list" => children(node),
            _ => continue,
        };
        for leaf in leaves.into_iter().filter(|leaf| !is_branch(*leaf)) {
            let words = syntax.tokens(leaf);
            let name = words.last().filter(|word| *word != "*" && *word != "self").cloned();
            found.push(Binding { name, origin: path_above(syntax, leaf) + &words.concat() });
        }
    }
    found
}

/// The path that the braces around a part of a `use` put before it, such as `a::b::` for `c` in `use a::{b::{c}}`.
fn path_above(syntax: &Syntax, leaf: Node) -> String {
    let ancestors = std::iter::successors(leaf.parent(), Node::parent).take(2 * MAX_GROUP_DEPTH);
    let lists: Vec<_> = ancestors.filter(|node| node.kind() == "scoped_use_list").collect();
    lists.iter().rev().map(|list| format!("{}::", syntax.field(*list, "path"))).collect()
}
