//! `crewbus workspace`: adds and lists the broker's workspaces.

use anyhow::Result;
use crewbus_local::home::Home;
use crewbus_nats::LedgerStream;
use crewbus_protocol::Workspace;
use serde_json::json;

use super::connect_as_operator;
use crate::{
    logging::start_logging,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a workspace, with a ledger, agents and a Chief of its own; for one that exists, get its Chief's token
    Add {
        /// The workspace's name: up to 40 lowercase letters, digits and hyphens
        name: Workspace,
    },
    /// List the broker's workspaces
    List,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Add { name } => add(&name, session).await,
        Command::List => list(session).await,
    }
}

async fn add(name: &Workspace, session: &Session) -> Result<()> {
    start_logging();
    let connections = connect_as_operator(session, Intent::Change).await?;
    let token_file = crewbus_server::workspace::add(&connections, name, &Home::find()?).await?;
    session.show(&json!({ "workspace": name, "chief_token_file": token_file }), |_| {
        format!(
            "The workspace {name} is ready. Use it with CREWBUS_WORKSPACE={name}; its Chief's token is in {}.",
            token_file.display()
        )
    })
}

async fn list(session: &Session) -> Result<()> {
    let connections = connect_as_operator(session, Intent::Read).await?;
    let workspaces = LedgerStream::list_workspaces(&connections.ledger).await?;
    let names: Vec<_> = workspaces.iter().map(Workspace::as_str).collect();
    session.show(&json!({ "workspaces": workspaces }), |_| names.join("\n"))
}
