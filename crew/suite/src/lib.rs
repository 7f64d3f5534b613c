//! What crewbus knows about a project's tests. This crate does no I/O.
//!
//! - [`paths`] says which files are tests, and which are a test runner's settings.
//! - [`TestChange`] says what a change does to the tests, and how to put the old ones back. It reads Python,
//!   JavaScript, TypeScript, Rust and Go test by test, and any other test file as a whole.
//! - [`TestResults`] holds what a runner has reported about each test.

mod additions;
mod assertions;
mod change;
mod definitions;
mod lost_tests;
mod outline;
pub mod paths;
mod results;
mod rust_source;
mod settings;

pub use self::{
    change::{ChangedFile, Content, Edit, FileVersion, Restoration, TestChange},
    definitions::{Definition, Revision},
    lost_tests::LostTests,
    outline::defines_tests,
    results::{Outcome, TestId, TestResults},
};
