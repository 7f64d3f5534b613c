//! Reads JavaScript and TypeScript tests, as Vitest, Jest, Mocha and `node:test` have them.

use std::ops::Range;

use tree_sitter::Node;

use super::{
    statement::{Binding, Kind, MAX_GROUP_DEPTH, Statement},
    syntax::{Syntax, children, descendants},
};

const TEST_FUNCTIONS: [&str; 6] = ["it", "test", "specify", "xit", "xtest", "fit"];
const GROUP_FUNCTIONS: [&str; 5] = ["describe", "suite", "context", "xdescribe", "fdescribe"];
/// Methods of `test` that declare no test.
const OTHER_METHODS: [&str; 7] = ["beforeEach", "afterEach", "beforeAll", "afterAll", "use", "extend", "scoped"];
/// What can come before `.skip` or `.only`.
const RECEIVERS: [&str; 10] =
    ["it", "test", "describe", "suite", "context", "concurrent", "serial", "ctx", "this", "t"];
const SKIP_METHODS: [&str; 7] = ["skip", "todo", "skipIf", "runIf", "fails", "failing", "fixme"];

pub fn statements(syntax: &Syntax) -> Vec<Statement> {
    read_block(syntax, syntax.root(), 0)
}

fn read_block(syntax: &Syntax, block: Node, depth: usize) -> Vec<Statement> {
    children(block).into_iter().map(|node| read_statement(syntax, node, depth)).collect()
}

/// A call such as `it.skip("adds", () => {…})`.
struct RunnerCall<'t> {
    is_group: bool,
    title: String,
    body: Option<Node<'t>>,
}

fn read_statement(syntax: &Syntax, node: Node, depth: usize) -> Statement {
    let mut group_body = None;
    let kind = match runner_call(syntax, node) {
        Some(RunnerCall { is_group: false, title, .. }) => Kind::Test { name: title },
        Some(RunnerCall { title, body: Some(body), .. }) if depth < MAX_GROUP_DEPTH => {
            group_body = Some(body);
            Kind::Group { name: title, members: read_block(syntax, body, depth + 1) }
        }
        Some(_) => Kind::Other,
        None => read_declaration(syntax, node),
    };

    // A formatter may change quotes, semicolons and trailing commas.
    let mut tokens = syntax.tokens_without(node, group_body);
    tokens.retain(|token| token != ";" && token != ",");
    for token in &mut tokens {
        if token.starts_with('\'') {
            *token = format!("\"{}\"", unquote(token));
        }
    }

    let mut statement = Statement::new(kind, tokens, node.byte_range());
    statement.skip_marks = statement.count_pairs(&RECEIVERS, ".", &SKIP_METHODS)
        + statement.count_pairs(&["skip", "todo"], ":", &["true"])
        + statement.count_words(&["xit", "xtest", "xdescribe"]);
    let is_focused_by_name = statement.tokens.first().is_some_and(|word| word == "fit" || word == "fdescribe");
    statement.is_focused = is_focused_by_name || statement.count_pairs(&RECEIVERS, ".", &["only"]) > 0;
    // The runner moves these calls to the top of the file, wherever they are written.
    statement.affects_other_tests = statement.count_pairs(&["vi", "jest"], ".", &["mock"]) > 0;
    statement
}

fn unquote(text: &str) -> &str {
    let inner = text.strip_prefix(['\'', '"', '`']).and_then(|rest| rest.strip_suffix(['\'', '"', '`']));
    inner.unwrap_or(text)
}

fn runner_call<'t>(syntax: &Syntax, statement: Node<'t>) -> Option<RunnerCall<'t>> {
    let call = statement.named_child(0).filter(|_| statement.kind() == "expression_statement")?;
    let mut function = call.child_by_field_name("function")?;

    // This goes from `it.skip.each(table)` back to `it`.
    let mut methods = Vec::new();
    while let Some(inner) = function.child_by_field_name("object").or(function.child_by_field_name("function")) {
        methods.push(syntax.field(function, "property"));
        function = inner;
    }
    let name = syntax.text(function);
    let is_group = GROUP_FUNCTIONS.contains(&name) || methods.contains(&"describe");
    if !(is_group || TEST_FUNCTIONS.contains(&name)) || methods.iter().any(|method| OTHER_METHODS.contains(method)) {
        return None;
    }

    let arguments = children(call.child_by_field_name("arguments")?);
    let title = unquote(syntax.text(*arguments.first()?)).to_owned();
    let mut bodies = arguments.iter().filter_map(|argument| argument.child_by_field_name("body"));
    Some(RunnerCall { is_group, title, body: bodies.find(|body| body.kind() == "statement_block") })
}

fn read_declaration(syntax: &Syntax, node: Node) -> Kind {
    match node.kind() {
        "import_statement" => Kind::Import(import_bindings(syntax, node)),
        "function_declaration" | "class_declaration" | "interface_declaration" | "type_alias_declaration" => {
            Kind::Helper { name: syntax.field(node, "name").to_owned() }
        }
        "lexical_declaration" | "variable_declaration" => match children(node)[..] {
            [variable] => read_variable(syntax, variable),
            _ => Kind::Other,
        },
        _ => Kind::Other,
    }
}

fn read_variable(syntax: &Syntax, variable: Node) -> Kind {
    let Some(pattern) = variable.child_by_field_name("name") else { return Kind::Other };
    if pattern.kind() == "identifier" {
        return Kind::Helper { name: syntax.text(pattern).to_owned() };
    }

    // What is left is `const { a, b } = require("…")`.
    let value = syntax.field(variable, "value");
    let names = children(pattern);
    let is_plain = names.iter().all(|name| name.kind() == "shorthand_property_identifier_pattern");
    if !is_plain || !value.starts_with("require(") {
        return Kind::Other;
    }
    let binding = |name: &Node| Binding { name: Some(syntax.text(*name).to_owned()), origin: value.to_owned() };
    Kind::Import(names.iter().map(binding).collect())
}

fn import_bindings(syntax: &Syntax, import: Node) -> Vec<Binding> {
    let module = unquote(syntax.field(import, "source"));
    let mut found = Vec::new();
    for node in descendants(import, |node| node.kind() == "import_specifier") {
        if matches!(node.kind(), "import_specifier" | "identifier") {
            let words = syntax.tokens(node);
            found.push(Binding { origin: format!("{module} {}", words.join(" ")), name: words.last().cloned() });
        }
    }
    if found.is_empty() {
        found.push(Binding { name: None, origin: module.to_owned() });
    }
    found
}

/// Where the first `test: …` of a Vite configuration has its value.
pub fn test_property(syntax: &Syntax) -> Option<Range<usize>> {
    let nodes = descendants(syntax.root(), |node| node.kind() == "array");
    let is_test_property = |node: &Node| node.kind() == "pair" && unquote(syntax.field(*node, "key")) == "test";
    Some(nodes.into_iter().find(is_test_property)?.child_by_field_name("value")?.byte_range())
}
