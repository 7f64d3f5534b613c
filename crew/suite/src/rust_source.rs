//! Moves tests from one version of a Rust source file to another. They are the items that are compiled only for tests,
//! and the examples in the documentation.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
};

use tree_sitter::Node;

use crate::outline::{
    rust::{Item, items},
    statement::MAX_GROUP_DEPTH,
    syntax::{Syntax, is_comment},
};

/// One version of the file.
struct Source<'a> {
    text: &'a str,
    syntax: Syntax<'a>,
}

/// A change to the text of the file.
struct Replacement {
    range: Range<usize>,
    text: String,
}

/// Works out the replacements that give `code` the tests of `tests`.
struct Splicer<'a> {
    code: &'a Source<'a>,
    tests: &'a Source<'a>,
    /// Whether the test items that only `code` has stay in it.
    keeps_added_items: bool,
    replacements: Vec<Replacement>,
    has_replaced_examples: bool,
}

impl<'a> Source<'a> {
    fn parse(text: &'a str) -> Self {
        Self { text, syntax: Syntax::parse("any.rs", text).expect("we read Rust") }
    }

    /// The `//!` comments of a file or a module.
    fn inner_doc_comments<'t>(&self, container: Node<'t>) -> Vec<Node<'t>> {
        let is_inner_doc = |node: &Node| is_comment(*node) && self.syntax.text(*node).starts_with("//!");
        container.named_children(&mut container.walk()).filter(is_inner_doc).collect()
    }

    /// The code of each example in these doc comments, with its fence and without spaces.
    fn examples(&self, doc_comments: &[Node]) -> Vec<String> {
        let mut found = Vec::new();
        let mut open_example: Option<String> = None;
        for comment in doc_comments {
            let line: String = self.syntax.text(*comment)[3..].split_whitespace().collect();
            match &mut open_example {
                Some(_) if line.starts_with("```") => found.extend(open_example.take()),
                Some(example) => example.push_str(&line),
                None if line.starts_with("```") => open_example = Some(line),
                None => {}
            }
        }
        found.retain(|example| !example.starts_with("```text") && !example.starts_with("```ignore"));
        found
    }
}

/// The text of `code`, with the tests of `tests` in place of its own.
pub fn with_tests_of(code: &str, tests: &str, keeps_added_items: bool) -> String {
    let code_source = Source::parse(code);
    let tests_source = Source::parse(tests);
    apply(code, Splicer::run(&code_source, &tests_source, keeps_added_items).replacements)
}

/// Whether an item that both versions have has lost one of its documentation's examples, or has it changed.
pub fn changes_examples(old: &str, new: &str) -> bool {
    old.contains("```") && Splicer::run(&Source::parse(new), &Source::parse(old), true).has_replaced_examples
}

pub fn without_ranges(text: &str, ranges: impl IntoIterator<Item = Range<usize>>) -> String {
    apply(text, ranges.into_iter().map(|range| Replacement { range, text: String::new() }).collect())
}

fn apply(text: &str, mut replacements: Vec<Replacement>) -> String {
    replacements.sort_by_key(|replacement| (replacement.range.start, replacement.range.end));
    let mut result = String::new();
    let mut copied_up_to = 0;
    for replacement in replacements {
        let before = &text[copied_up_to..replacement.range.start.max(copied_up_to)];
        let is_removed_line = replacement.text.is_empty() && text[replacement.range.end..].starts_with('\n');
        // The check may include a formatter, which would object to the empty lines around a removed item.
        result += if is_removed_line { before.trim_end() } else { before };
        result += &replacement.text;
        copied_up_to = copied_up_to.max(replacement.range.end);
    }
    result + &text[copied_up_to..]
}

impl<'a> Splicer<'a> {
    fn run(code: &'a Source<'a>, tests: &'a Source<'a>, keeps_added_items: bool) -> Self {
        let mut splicer =
            Self { code, tests, keeps_added_items, replacements: Vec::new(), has_replaced_examples: false };
        splicer.splice(code.syntax.root(), tests.syntax.root(), 0);
        splicer
    }

    fn replace(&mut self, range: Range<usize>, text: impl Into<String>) {
        self.replacements.push(Replacement { range, text: text.into() });
    }

    /// Handles one file, module or `impl` block, which both versions have.
    fn splice(&mut self, code: Node, tests: Node, depth: usize) {
        let is_file = depth == 0;
        // In a block, this leaves out the braces.
        let inside = if is_file { 0..self.code.text.len() } else { code.start_byte() + 1..code.end_byte() - 1 };
        if !self.code.text.is_char_boundary(inside.end) || inside.start > inside.end {
            return;
        }
        self.splice_examples(&self.code.inner_doc_comments(code), &self.tests.inner_doc_comments(tests), inside.start);

        let mut unpaired: HashMap<ItemKey, VecDeque<Item>> = HashMap::new();
        for item in items(&self.code.syntax, code) {
            unpaired.entry(ItemKey::of(&item, &self.code.syntax)).or_default().push_back(item);
        }

        for old in items(&self.tests.syntax, tests) {
            let old_text = &self.tests.text[old.range.clone()];
            match unpaired.get_mut(&ItemKey::of(&old, &self.tests.syntax)).and_then(VecDeque::pop_front) {
                Some(new) if old.is_for_tests() => self.replace(new.range, old_text),
                None if old.is_for_tests() => self.replace(inside.end..inside.end, format!("\n{old_text}\n")),
                Some(new) => {
                    self.splice_examples(&new.doc_comments, &old.doc_comments, new.range.start);
                    if let Some((new_body, old_body)) = new.body().zip(old.body()).filter(|_| depth < MAX_GROUP_DEPTH) {
                        self.splice(new_body, old_body, depth + 1);
                    }
                }
                None => {}
            }
        }

        for added in unpaired.into_values().flatten() {
            if added.is_for_tests() && !self.keeps_added_items {
                self.replace(added.range, "");
            }
        }
    }

    /// Puts an item's old documentation at `position`, if its new one lacks one of the old examples.
    fn splice_examples(&mut self, new: &[Node], old: &[Node], position: usize) {
        let new_examples = self.code.examples(new);
        if self.tests.examples(old).iter().all(|example| new_examples.contains(example)) {
            return;
        }
        self.has_replaced_examples = true;

        let position = new.first().map_or(position, Node::start_byte);
        let line_start = self.code.text[..position].rfind('\n').map_or(0, |newline| newline + 1);
        let before = &self.code.text[line_start..position];
        let indent = if before.trim().is_empty() { before } else { "" };
        let lines = old.iter().map(|comment| format!("{}\n{indent}", self.tests.syntax.text(*comment).trim_end()));
        let text: String = lines.collect();

        // Each comment ends with its line's end, so the range goes on to the next item or attribute.
        let end = new.last().map_or(position, Node::end_byte);
        let following = &self.code.text[end..];
        let indent_after = following.len() - following.trim_start_matches([' ', '\t']).len();
        let has_attribute_inside = self.code.text[position..end].lines().any(|line| line.trim().starts_with("#"));
        if has_attribute_inside {
            self.replace(position..position, text);
            for comment in new {
                self.replace(comment.byte_range(), " ");
            }
        } else {
            self.replace(position..end + indent_after, text);
        }
    }
}

/// Pairs the items of two versions.
#[derive(PartialEq, Eq, Hash)]
struct ItemKey {
    name: String,
    /// A function may have one version for the tests and one for the rest. A module of tests, however, is the same
    /// module when its `#[cfg(test)]` has been changed.
    is_for_tests: bool,
}

impl ItemKey {
    fn of(item: &Item, syntax: &Syntax) -> Self {
        Self { name: item.key(syntax), is_for_tests: item.is_for_tests() && !item.is_module() }
    }
}
