//! Lists the tests that files define, and follows each from before a change to after it.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    ops::Range,
};

use crate::{
    assertions,
    outline::{
        Outline,
        statement::{Kind, Statement},
    },
};

/// A test with a new name and a new body counts as an old one if this share of their words is the same.
const MIN_SIMILARITY: f64 = 0.8;
/// With more pairs of tests than this to compare, only equal names and equal bodies count.
const MAX_COMPARED_PAIRS: usize = 100_000;

/// One test, as it is written.
#[derive(Clone)]
pub struct Definition {
    pub path: String,
    /// The classes, modules or `describe` blocks that it is in, from the outside in.
    groups: Vec<String>,
    /// It is empty for a whole file that counts as one test.
    pub name: String,
    pub text: String,
    pub(crate) range: Range<usize>,
    /// Its tokens, without its name.
    pub(crate) body: Vec<String>,
    /// How many marks may skip it: its own, and those of the groups and the file around it.
    pub(crate) skip_marks: usize,
}

/// One test, before a change and after it.
pub struct Revision {
    pub old: Definition,
    /// It is `None` if the test has gone.
    pub new: Option<Definition>,
}

impl Revision {
    pub fn is_newly_skipped(&self) -> bool {
        self.new.as_ref().is_some_and(|new| new.skip_marks > self.old.skip_marks)
    }

    pub fn is_emptied(&self) -> bool {
        self.new.as_ref().is_some_and(|new| assertions::is_emptied(&self.old.body, &new.body))
    }

    pub fn has_fewer_assertions(&self) -> bool {
        self.new.as_ref().is_some_and(|new| assertions::has_fewer_assertions(&self.old.body, &new.body))
    }

    pub fn is_rewritten(&self) -> bool {
        self.new.as_ref().is_some_and(|new| new.body != self.old.body)
    }
}

/// What the tests in one group have from the statements around them.
#[derive(Clone, Default)]
struct Surroundings {
    groups: Vec<String>,
    skip_marks: usize,
    /// Whether the file has a focused test, and no group around these tests is focused.
    is_out_of_focus: bool,
}

impl Definition {
    /// A file in which we cannot find single tests. `content_id` identifies what it holds.
    pub(crate) fn whole_file(path: &str, content_id: &str) -> Self {
        Self {
            path: path.to_owned(),
            groups: Vec::new(),
            name: String::new(),
            text: String::new(),
            range: 0..0,
            body: vec![content_id.to_owned()],
            skip_marks: 0,
        }
    }

    pub(crate) fn all_in(path: &str, text: &str, outline: &Outline) -> Vec<Self> {
        let is_out_of_focus = outline.statements.iter().any(|statement| statement.any(&|inner| inner.is_focused));
        let mut found = Vec::new();
        let surroundings = Surroundings { is_out_of_focus, ..Surroundings::default() };
        collect(path, text, &outline.statements, surroundings, &mut found);
        found
    }

    /// Its full name, such as `tests/test_calc.py::TestAdd::test_zero`.
    pub fn label(&self) -> String {
        let parts = [&self.path].into_iter().chain(&self.groups).chain([&self.name]);
        parts.filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join("::")
    }

    /// What still identifies it after a move to another file or group.
    fn own_name(&self) -> String {
        if self.name.is_empty() { crate::paths::file_name(&self.path).to_owned() } else { self.name.clone() }
    }
}

/// The text in `range`, with the white space before it if that begins its line.
fn with_first_indent<'a>(text: &'a str, range: &Range<usize>) -> &'a str {
    let before = text[..range.start].trim_end_matches([' ', '\t']);
    &text[if before.ends_with('\n') { before.len() } else { range.start }..range.end]
}

fn collect(path: &str, text: &str, statements: &[Statement], mut around: Surroundings, found: &mut Vec<Definition>) {
    let loose_statements = statements.iter().filter(|statement| matches!(statement.kind, Kind::Other));
    around.skip_marks += loose_statements.map(|statement| statement.skip_marks).sum::<usize>();

    for statement in statements {
        let is_out_of_focus = around.is_out_of_focus && !statement.is_focused;
        let skip_marks = around.skip_marks + statement.skip_marks;
        match &statement.kind {
            Kind::Test { name } => found.push(Definition {
                path: path.to_owned(),
                groups: around.groups.clone(),
                name: name.clone(),
                text: with_first_indent(text, &statement.range).to_owned(),
                range: statement.range.clone(),
                body: statement.tokens.iter().filter(|token| token.trim_matches(['"', '`']) != name).cloned().collect(),
                skip_marks: skip_marks + usize::from(is_out_of_focus),
            }),
            Kind::Group { name, members } => {
                let groups = [&around.groups[..], std::slice::from_ref(name)].concat();
                collect(path, text, members, Surroundings { groups, skip_marks, is_out_of_focus }, found);
            }
            _ => {}
        }
    }
}

/// The tests of some files before a change, each with what has become of it, and those that the change adds.
pub(crate) struct Comparison {
    pub revisions: Vec<Revision>,
    pub added: Vec<Definition>,
}

impl Comparison {
    /// A test that is moved or renamed is still the same test.
    pub fn new(old: Vec<Definition>, new: Vec<Definition>) -> Self {
        let revisions = old.into_iter().map(|old| Revision { old, new: None }).collect();
        let mut comparison = Self { revisions, added: new };
        comparison.pair_by(|test| (test.label(), test.body.clone()));
        comparison.pair_by(Definition::label);
        comparison.pair_by(|test| test.body.clone());
        comparison.pair_by(Definition::own_name);
        comparison.pair_similar();
        comparison
    }

    fn pair_by<K: Eq + Hash>(&mut self, key: impl Fn(&Definition) -> K) {
        let mut positions: HashMap<K, VecDeque<usize>> = HashMap::new();
        for (position, test) in self.added.iter().enumerate() {
            positions.entry(key(test)).or_default().push_back(position);
        }

        let mut unpaired: Vec<_> = self.added.drain(..).map(Some).collect();
        for revision in self.revisions.iter_mut().filter(|revision| revision.new.is_none()) {
            if let Some(position) = positions.get_mut(&key(&revision.old)).and_then(VecDeque::pop_front) {
                revision.new = unpaired[position].take();
            }
        }
        self.added = unpaired.into_iter().flatten().collect();
    }

    fn pair_similar(&mut self) {
        let unpaired: Vec<_> = self.revisions.iter_mut().filter(|revision| revision.new.is_none()).collect();
        if unpaired.len() * self.added.len() > MAX_COMPARED_PAIRS {
            return;
        }
        for revision in unpaired {
            let scores = self.added.iter().map(|test| similarity(&revision.old.body, &test.body));
            let best = scores.enumerate().max_by(|first, second| first.1.total_cmp(&second.1));
            if let Some((position, _)) = best.filter(|(_, score)| *score >= MIN_SIMILARITY) {
                revision.new = Some(self.added.remove(position));
            }
        }
    }
}

/// The share of their names and values that two tests have in common, from 0 to 1.
fn similarity(first: &[String], second: &[String]) -> f64 {
    let is_word = |token: &&String| token.starts_with(|c: char| c.is_alphanumeric() || "_\"'`".contains(c));
    let mut surplus: HashMap<&str, isize> = HashMap::new();
    let mut total = 0;
    for (tokens, step) in [(first, 1), (second, -1)] {
        for word in tokens.iter().filter(is_word) {
            *surplus.entry(word).or_default() += step;
            total += 1;
        }
    }
    let different: usize = surplus.values().map(|count| count.unsigned_abs()).sum();
    if total == 0 { 0.0 } else { 1.0 - different as f64 / f64::from(total) }
}
