//! Claude Code, Codex and Gemini CLI as members of a crew.
//!
//! Hooks fire only on activity, and an MCP server knows nothing of edits. So each session has an [`attendant`]: a
//! process that holds its name, heartbeats, and outlives its harness just long enough to free what that held. `hook`
//! and `mcp` find it through its [`seat`].

pub mod git_hook;
pub mod guards;
pub mod hook;
pub mod init;
pub mod invite;
pub mod mcp;
pub mod process;
pub mod seat;
pub mod session_daemon;
