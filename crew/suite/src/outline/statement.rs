//! One statement of a file of tests, in a form that is the same for every language.

use std::ops::Range;

/// Groups that are nested deeper than this are read as single statements.
pub const MAX_GROUP_DEPTH: usize = 16;

pub struct Statement {
    pub kind: Kind,
    /// Its words and symbols. A group has only those that are not in its members.
    pub tokens: Vec<String>,
    /// Where it is in the file, in bytes.
    pub range: Range<usize>,
    /// How many times it says that a test is to be skipped, or is expected to fail.
    pub skip_marks: usize,
    /// Whether it has the runner skip all the file's other tests, as `it.only` does.
    pub is_focused: bool,
    /// Whether it changes how the file's other tests run, as a fixture with `autouse` does.
    pub affects_other_tests: bool,
    /// Whether it replaces something in an imported module, which the tests of other files then see too.
    pub patches_imports: bool,
}

pub enum Kind {
    Test {
        name: String,
    },
    /// A class, a module or a `describe` block.
    Group {
        name: String,
        members: Vec<Statement>,
    },
    /// A function, a type or a constant, which has an effect only where its name is used.
    Helper {
        name: String,
    },
    Import(Vec<Binding>),
    Other,
}

/// One name that an import brings in.
#[derive(PartialEq, Eq, Hash)]
pub struct Binding {
    /// It is `None` if the import does not say, as with a wildcard.
    pub name: Option<String>,
    /// What the name stands for.
    pub origin: String,
}

impl Statement {
    pub fn new(kind: Kind, tokens: Vec<String>, range: Range<usize>) -> Self {
        Self {
            kind,
            tokens,
            range,
            skip_marks: 0,
            is_focused: false,
            affects_other_tests: false,
            patches_imports: false,
        }
    }

    pub fn members(&self) -> &[Statement] {
        match &self.kind {
            Kind::Group { members, .. } => members,
            _ => &[],
        }
    }

    /// Whether `condition` holds for it, or for a statement inside it.
    pub fn any(&self, condition: &impl Fn(&Statement) -> bool) -> bool {
        condition(self) || self.members().iter().any(|member| member.any(condition))
    }

    pub fn has_tests(&self) -> bool {
        self.any(&|statement| matches!(statement.kind, Kind::Test { .. }))
    }

    /// How many of its tokens are one of `words`.
    pub fn count_words(&self, words: &[&str]) -> usize {
        self.tokens.iter().filter(|token| words.contains(&token.as_str())).count()
    }

    /// How many times one of `left` is followed by `separator`, and then by one of `right`.
    pub fn count_pairs(&self, left: &[&str], separator: &str, right: &[&str]) -> usize {
        let is_pair = |tokens: &&[String]| {
            left.contains(&tokens[0].as_str()) && tokens[1] == separator && right.contains(&tokens[2].as_str())
        };
        self.tokens.windows(3).filter(is_pair).count()
    }
}
