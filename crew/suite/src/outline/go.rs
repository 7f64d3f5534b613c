//! Reads Go's tests.

use tree_sitter::Node;

use super::{
    statement::{Binding, Kind, Statement},
    syntax::{Syntax, descendants, is_comment},
};

const TEST_PREFIXES: [&str; 3] = ["Test", "Example", "Fuzz"];
/// A comment that begins like this can keep the whole file from being built.
const BUILD_CONSTRAINT: &str = "//go:build";

pub fn statements(syntax: &Syntax) -> Vec<Statement> {
    let root = syntax.root();
    let mut found = Vec::new();
    for node in root.named_children(&mut root.walk()) {
        let text = syntax.text(node);
        if text.starts_with(BUILD_CONSTRAINT) {
            let constraint = Statement::new(Kind::Other, vec![text.trim_end().to_owned()], node.byte_range());
            found.push(Statement { skip_marks: 1, ..constraint });
        } else if !is_comment(node) {
            found.push(read_statement(syntax, node));
        }
    }
    found
}

fn read_statement(syntax: &Syntax, node: Node) -> Statement {
    let name = syntax.field(node, "name").to_owned();
    let kind = match node.kind() {
        "import_declaration" => Kind::Import(bindings(syntax, node)),
        "function_declaration" if name == "TestMain" || name == "init" => Kind::Other,
        "function_declaration" if TEST_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) => Kind::Test { name },
        "function_declaration" => Kind::Helper { name },
        _ => Kind::Other,
    };

    let mut tokens = syntax.tokens(node);
    tokens.retain(|token| !token.trim().is_empty());
    // An example has its expected output in a comment.
    if matches!(&kind, Kind::Test { name } if name.starts_with("Example")) {
        let comments = descendants(node, is_comment).into_iter().filter(|inner| is_comment(*inner));
        tokens.extend(comments.map(|comment| syntax.text(comment).trim_end().to_owned()));
    }

    let mut statement = Statement::new(kind, tokens, node.byte_range());
    statement.skip_marks = statement.count_pairs(&["t", "f"], ".", &["Skip", "Skipf", "SkipNow"]);
    statement
}

fn bindings(syntax: &Syntax, import: Node) -> Vec<Binding> {
    let mut found = Vec::new();
    for spec in descendants(import, |_| false).into_iter().filter(|node| node.kind() == "import_spec") {
        let name = match syntax.field(spec, "name") {
            "." | "_" => None,
            "" => syntax.field(spec, "path").trim_matches('"').rsplit('/').next(),
            alias => Some(alias),
        };
        found.push(Binding { name: name.map(str::to_owned), origin: syntax.text(spec).to_owned() });
    }
    found
}
