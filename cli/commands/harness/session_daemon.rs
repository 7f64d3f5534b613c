//! `crewbus attend`, which runs the daemon of one session. A hook or an MCP server starts it.

use anyhow::Result;
use crewbus_hooks::session_daemon::{self, DaemonOptions};

#[derive(clap::Args)]
pub struct Args {
    /// The name of the daemon's files in the home
    key: String,
    /// The id of the harness's process
    harness_pid: u32,
    /// The start of the session's name, such as claude
    name_prefix: String,
}

pub async fn run(Args { key, harness_pid, name_prefix }: Args) -> Result<()> {
    session_daemon::run(DaemonOptions { key, harness_pid, name_prefix }).await
}
