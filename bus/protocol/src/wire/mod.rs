//! How requests and replies travel: subjects, tokens, verbs, validation and errors.

#[macro_use]
mod macros;

pub mod address;
pub mod error;
pub mod ledger;
pub mod schema;
pub mod subject;
#[cfg(test)]
mod tests;
pub mod token;
mod value_reader;
pub mod verb;
