//! Tells whether a file of tests has only gained tests, so that its old ones mean what they did.
//!
//! A diff with no removed line does not show that, since one added line can skip a test or replace what it calls. When
//! in doubt the answer is no, which costs one more run of the check and holds nothing back.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::outline::{
    Outline,
    statement::{Binding, Kind, Statement},
};

pub fn only_adds_tests(old: &Outline, new: &Outline) -> bool {
    let mut words_in_use = HashSet::new();
    collect_words(&old.statements, &mut words_in_use);
    !old.has_errors && !new.has_errors && only_adds(&old.statements, &new.statements, &words_in_use)
}

fn collect_words<'a>(statements: &'a [Statement], words: &mut HashSet<&'a str>) {
    for statement in statements.iter().filter(|statement| !is_import(statement)) {
        words.extend(statement.tokens.iter().map(String::as_str));
        collect_words(statement.members(), words);
    }
}

fn is_import(statement: &Statement) -> bool {
    matches!(statement.kind, Kind::Import(_))
}

fn only_adds(old: &[Statement], new: &[Statement], words_in_use: &HashSet<&str>) -> bool {
    let mut unmatched: HashMap<&[String], VecDeque<&Statement>> = HashMap::new();
    for statement in new.iter().filter(|statement| !is_import(statement)) {
        unmatched.entry(&statement.tokens).or_default().push_back(statement);
    }

    for statement in old.iter().filter(|statement| !is_import(statement)) {
        let Some(same) = unmatched.get_mut(&statement.tokens[..]).and_then(VecDeque::pop_front) else { return false };
        if !only_adds(statement.members(), same.members(), words_in_use) {
            return false;
        }
    }

    let old_names: HashSet<&str> = old.iter().filter_map(test_or_group_name).collect();
    let mut added = unmatched.into_values().flatten();
    added.all(|statement| is_harmless(statement, &old_names, words_in_use)) && keeps_imports(old, new, words_in_use)
}

fn test_or_group_name(statement: &Statement) -> Option<&str> {
    match &statement.kind {
        Kind::Test { name } | Kind::Group { name, .. } => Some(name),
        _ => None,
    }
}

/// `old_names` are those of the tests and groups beside the added statement, which it would replace.
fn is_harmless(added: &Statement, old_names: &HashSet<&str>, words_in_use: &HashSet<&str>) -> bool {
    let has_new_name = match &added.kind {
        Kind::Test { name } => !old_names.contains(name.as_str()),
        Kind::Group { name, .. } => !old_names.contains(name.as_str()) && !words_in_use.contains(name.as_str()),
        Kind::Helper { name } => !words_in_use.contains(name.as_str()),
        Kind::Import(_) | Kind::Other => false,
    };
    let reaches_others =
        |statement: &Statement| statement.is_focused || statement.affects_other_tests || statement.patches_imports;
    has_new_name && !added.any(&reaches_others)
}

/// Whether every old import is still there, and each new one brings in a name that the old statements do not use.
fn keeps_imports(old: &[Statement], new: &[Statement], words_in_use: &HashSet<&str>) -> bool {
    let old_bindings = bindings(old);
    let new_bindings = bindings(new);
    let is_unused = |binding: &&Binding| binding.name.as_deref().is_some_and(|name| !words_in_use.contains(name));
    old_bindings.is_subset(&new_bindings) && new_bindings.difference(&old_bindings).all(is_unused)
}

fn bindings(statements: &[Statement]) -> HashSet<&Binding> {
    let mut found = HashSet::new();
    for statement in statements {
        if let Kind::Import(bindings) = &statement.kind {
            found.extend(bindings);
        }
    }
    found
}
