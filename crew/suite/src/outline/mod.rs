//! Reads a file of tests as a list of statements. Layout and comments are left out, so reformatting changes nothing.
//!
//! To add a language, write its `statements` function in a file of this folder, and name it in [`Outline::parse`].

mod go;
pub(crate) mod javascript;
mod python;
pub(crate) mod rust;
pub(crate) mod statement;
pub(crate) mod syntax;

use self::{statement::Statement, syntax::Syntax};
use crate::paths::extension;

/// Which part of a file is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Whole,
    /// Only the items that a Rust source file has for its tests.
    InlineTests,
}

pub(crate) struct Outline {
    pub statements: Vec<Statement>,
    /// Whether the parser has had to skip some of the text.
    pub has_errors: bool,
}

impl Outline {
    /// Returns `None` if the file's language is not one that we read.
    pub fn parse(path: &str, text: &str, part: Part) -> Option<Self> {
        let syntax = Syntax::parse(path, text)?;
        let statements = match extension(path) {
            "py" => python::statements(&syntax),
            "go" => go::statements(&syntax),
            "rs" => rust::statements(&syntax, part),
            _ => javascript::statements(&syntax),
        };
        Some(Self { statements, has_errors: syntax.root().has_error() })
    }
}

/// Whether we can find single tests in this file.
pub fn defines_tests(path: &str, text: &str) -> bool {
    Outline::parse(path, text, Part::Whole).is_some_and(|outline| outline.statements.iter().any(Statement::has_tests))
}
