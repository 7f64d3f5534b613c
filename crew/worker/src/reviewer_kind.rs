//! The kinds of reviewer that a judge can have. A judge's command line chooses one, and so does a worker's if its role
//! makes it a judge.

use std::ffi::OsString;

/// What reviews a submission after it has passed its check.
pub enum ReviewerKind {
    /// A program and its arguments.
    Command(Vec<OsString>),
    /// A provider, as `NAME` or `NAME:MODEL`.
    Model(String),
}
