//! `crewbus workspace`.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::home::Home;
use crewbus_nats::LedgerStream;
use crewbus_protocol::{Code, Name, ServiceName, Workspace};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    bus::services::{admit_chief, await_leaders, open_stream},
    commands::operator::connect,
    session::{Intent, Session},
};

const SERVED_WITHIN: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a workspace, with a ledger, agents and a Chief of its own; for one that exists, get its Chief's token
    Add { name: Workspace },
    /// List the broker's workspaces
    List,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let Command::Add { name } = command else {
        let workspaces = LedgerStream::list_workspaces(&connect(session, Intent::Read).await?.ledger).await?;
        return session.show(&json!({ "workspaces": workspaces }), |_| {
            workspaces.iter().map(Workspace::as_str).collect::<Vec<_>>().join("\n")
        });
    };
    let (links, home) = (connect(session, Intent::Change).await?, Home::find()?);
    let stream = open_stream(&links, &name).await?;
    let unserved = |_| {
        Code::Unavailable
            .because(format!("{name} is added, but not every service runs; start them, and repeat this for its token"))
    };
    timeout(SERVED_WITHIN, await_leaders(&links, &stream, ServiceName::ALL)).await.map_err(unserved)?;
    admit_chief(&links, &name, &home).await?;
    let file = home.token_file(&name, &Name::chief());
    session.show(&json!({ "workspace": name, "chief_token_file": file }), |_| {
        format!(
            "The workspace {name} is ready. Use it with CREWBUS_WORKSPACE={name}; its Chief's token is in {}.",
            file.display()
        )
    })
}
