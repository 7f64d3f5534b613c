//! Reads tests for pytest and unittest.

use std::collections::HashSet;

use tree_sitter::Node;

use super::{
    statement::{Binding, Kind, MAX_GROUP_DEPTH, Statement},
    syntax::{Syntax, children},
};

/// The runner itself calls or reads whatever has a name that begins with one of these, in upper or lower case.
const SPECIAL_PREFIXES: [&str; 8] =
    ["setup", "teardown", "asyncsetup", "asyncteardown", "pytest", "load_tests", "run", "__"];
const SKIP_MODULES: [&str; 3] = ["pytest", "mark", "unittest"];
const SKIP_FUNCTIONS: [&str; 7] =
    ["skip", "skipif", "xfail", "importorskip", "skipIf", "skipUnless", "expectedFailure"];
const SKIP_WORDS: [&str; 3] = ["skipTest", "SkipTest", "__test__"];

pub fn statements(syntax: &Syntax) -> Vec<Statement> {
    let mut statements = read_block(syntax, syntax.root(), 0);
    let imported = imported_names(&statements);
    mark_patches(&mut statements, &imported);
    statements
}

fn imported_names(statements: &[Statement]) -> HashSet<String> {
    let mut names = HashSet::new();
    for statement in statements {
        if let Kind::Import(bindings) = &statement.kind {
            let dotted_names = bindings.iter().filter_map(|binding| binding.name.as_deref());
            names.extend(dotted_names.filter_map(|name| name.split('.').next()).map(str::to_owned));
        }
        // An import may also stand inside a function.
        names.extend(statement.tokens.windows(2).filter(|pair| pair[0] == "import").map(|pair| pair[1].clone()));
        names.extend(imported_names(statement.members()));
    }
    names
}

fn mark_patches(statements: &mut [Statement], imported: &HashSet<String>) {
    for statement in statements {
        let tokens = &statement.tokens;
        statement.patches_imports = (0..tokens.len()).any(|start| {
            let is_attribute = start > 0 && tokens[start - 1] == ".";
            !is_attribute && begins_with_patch(&tokens[start..], imported)
        });
        if let Kind::Group { members, .. } = &mut statement.kind {
            mark_patches(members, imported);
        }
    }
}

/// Whether the tokens begin as `module.name = …`, `setattr(module, …` or `sys.modules[…` do.
fn begins_with_patch(tokens: &[String], imported: &HashSet<String>) -> bool {
    match tokens {
        [function, _, target, ..] if function == "setattr" => imported.contains(target),
        [module, _, table, bracket, ..] if module == "sys" && table == "modules" => bracket == "[",
        [module, rest @ ..] if imported.contains(module) => {
            let attribute_count = rest.chunks(2).take_while(|pair| pair[0] == ".").count();
            attribute_count > 0 && rest.get(2 * attribute_count).is_some_and(|next| next == "=")
        }
        _ => false,
    }
}

fn read_block(syntax: &Syntax, block: Node, depth: usize) -> Vec<Statement> {
    let nodes = children(block).into_iter().filter(|node| !is_docstring(*node));
    nodes.map(|node| read_statement(syntax, node, depth)).collect()
}

fn is_docstring(node: Node) -> bool {
    node.kind() == "expression_statement" && children(node).iter().all(|child| child.kind() == "string")
}

fn read_statement(syntax: &Syntax, node: Node, depth: usize) -> Statement {
    // With decorators, the definition is one level down.
    let definition = node.child_by_field_name("definition").unwrap_or(node);
    let name = syntax.field(definition, "name");
    let class_body = definition.child_by_field_name("body").filter(|_| definition.kind() == "class_definition");
    let class_body = class_body.filter(|_| depth < MAX_GROUP_DEPTH);

    let kind = match (definition.kind(), class_body) {
        (_, Some(body)) => Kind::Group { name: name.to_owned(), members: read_block(syntax, body, depth + 1) },
        ("function_definition", _) if name.starts_with("test") && !is_fixture(syntax, node) => {
            Kind::Test { name: name.to_owned() }
        }
        ("function_definition", _) => helper(name),
        ("import_statement" | "import_from_statement", _) => Kind::Import(bindings(syntax, node)),
        ("expression_statement", _) => assigned_name(syntax, node).map_or(Kind::Other, helper),
        _ => Kind::Other,
    };

    let mut statement = Statement::new(kind, syntax.tokens_without(node, class_body), node.byte_range());
    if !matches!(statement.kind, Kind::Import(_)) {
        statement.skip_marks = count_skip_marks(&statement);
    }
    statement.affects_other_tests = statement.count_words(&["autouse"]) > 0;
    statement
}

fn is_fixture(syntax: &Syntax, node: Node) -> bool {
    children(node).iter().any(|child| child.kind() == "decorator" && syntax.text(*child).contains("fixture"))
}

fn helper(name: &str) -> Kind {
    let lowercase = name.to_lowercase();
    if SPECIAL_PREFIXES.iter().any(|prefix| lowercase.starts_with(prefix)) {
        return Kind::Other;
    }
    Kind::Helper { name: name.to_owned() }
}

/// The name in a statement of the form `NAME = …`.
fn assigned_name<'a>(syntax: &Syntax<'a>, node: Node) -> Option<&'a str> {
    let assignment = node.named_child(0).filter(|child| child.kind() == "assignment")?;
    let target = assignment.child_by_field_name("left").filter(|target| target.kind() == "identifier")?;
    Some(syntax.text(target))
}

fn bindings(syntax: &Syntax, import: Node) -> Vec<Binding> {
    let module = syntax.field(import, "module_name");
    let mut found = Vec::new();
    for imported in import.children_by_field_name("name", &mut import.walk()) {
        let text = syntax.text(imported);
        let name = if imported.kind() == "aliased_import" { syntax.field(imported, "alias") } else { text };
        found.push(Binding { name: Some(name.to_owned()), origin: format!("{module} {text}") });
    }
    if found.is_empty() {
        found.push(Binding { name: None, origin: module.to_owned() });
    }
    found
}

fn count_skip_marks(statement: &Statement) -> usize {
    let is_decorator = |pair: &&[String]| pair[0] == "@" && SKIP_FUNCTIONS.contains(&pair[1].as_str());
    statement.count_pairs(&SKIP_MODULES, ".", &SKIP_FUNCTIONS)
        + statement.count_words(&SKIP_WORDS)
        + statement.tokens.windows(2).filter(is_decorator).count()
}
