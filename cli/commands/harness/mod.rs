//! The commands that attach a harness, such as Claude Code, to a crew, and those that the harness and git then run.
//!
//! The `crewbus-hooks` crate does their work.

mod check_trial;
pub mod git_hook;
pub mod hook;
pub mod init;
pub mod invite;
pub mod mcp;
pub mod session_daemon;

use crate::output;

fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        output::warn(warning);
    }
}
