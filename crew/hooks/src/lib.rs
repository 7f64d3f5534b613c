//! Attaches crewbus to the sessions that a person starts: hooks, guards and their daemon.
//!
//! A *session* is a harness, such as Claude Code, that a person has started in a project. [`init`] changes the
//! project's settings so that the harness runs `crewbus hook` at each event, and `crewbus mcp` for its tools.
//!
//! Hooks run only when something happens, and an MCP server knows nothing of edits. So each session also has a
//! [`session_daemon`]. This process holds the session's name, sends its heartbeats, and outlives the harness just long
//! enough to free what the session held.
//!
//! These processes find the daemon through the `discovery` module:
//!
//! | Process | Module | What it does |
//! |---|---|---|
//! | `crewbus hook` | [`relay`] | Passes each event to the daemon, which decides on the response |
//! | `crewbus mcp` | [`mcp`] | Connects to the bus as the session's agent |
//! | Any `crewbus` command in the session's shell | [`identity`] | The same |
//! | `crewbus git-hook` | [`guards`] | Stops a commit or a push that the agent may not make |
//!
//! Nothing here names a particular harness: the `crewbus-harness` crate has what differs between them. Nothing here
//! prints either. A function that has something to warn about takes a `warnings` list, and adds to it even if it fails.

mod discovery;
mod file_change;
pub mod git_hooks;
pub mod guards;
pub mod identity;
pub mod init;
pub mod invitation;
pub mod local_bus;
pub mod mcp;
mod outage;
pub mod own_program;
mod process;
#[cfg(test)]
mod properties;
pub mod relay;
pub mod session_daemon;
