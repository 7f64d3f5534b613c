//! `crewbus agent`.

use anyhow::Result;
use crewbus_protocol::{
    Name,
    registry::{Add, Agent, Agents, List, Pause, Resume, Show},
    status::Governance,
};

use super::governance;
use crate::{
    output::{joined, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a name, or add capabilities to one
    Add {
        name: Name,
        /// Something that it can do
        #[arg(long = "capability", value_name = "WORD")]
        capabilities: Vec<String>,
    },
    /// Show one agent
    Show { name: Name },
    /// List the agents
    List,
    /// Give an agent no new task or lease; it may finish what it holds
    Pause {
        name: Name,
        /// Why, for the ledger
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// End a pause
    Resume {
        name: Name,
        /// Why, for the ledger
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Revoke an agent's tasks and leases, and give it no more
    Quarantine(governance::Args),
    /// End a quarantine, or any other governance state
    Release(governance::Args),
    /// Show who set an agent's governance, and why
    History {
        /// A name, or an ASP id
        name: String,
    },
    /// Mark an unreachable agent as offline, until it is heard from again
    Dismiss {
        /// A name, or an ASP id
        name: String,
    },
}

fn describe(agents: &[Agent]) -> String {
    if agents.is_empty() {
        return "No agents yet. `crewbus work NAME -- COMMAND` starts one.".to_owned();
    }
    let rows = agents.iter().map(|agent| {
        let paused =
            if agent.paused { agent.reason.clone().unwrap_or_else(|| "yes".to_owned()) } else { String::new() };
        [
            agent.agent_id.to_string(),
            agent.liveness.to_string(),
            agent.governance.clone(),
            paused,
            joined(&agent.capabilities),
        ]
    });
    table(["AGENT", "LIVENESS", "GOVERNANCE", "PAUSED", "CAPABILITIES"], rows)
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let reads = matches!(command, Command::Show { .. } | Command::List | Command::History { .. });
    let client = session.connect(if reads { Intent::Read } else { Intent::Change }).await?;
    let reply = match command {
        Command::Add { name, capabilities } => client.call(&Add { name, capabilities }).await,
        Command::Show { name } => client.call(&Show { name }).await,
        Command::Pause { name, reason } => client.call(&Pause { name, reason }).await,
        Command::Resume { name, reason } => client.call(&Resume { name, reason }).await,
        Command::Quarantine(args) => return governance::set(args, Governance::Quarantined, &client, session).await,
        Command::Release(args) => return governance::set(args, Governance::Normal, &client, session).await,
        Command::History { name } => return governance::history(name, &client, session).await,
        Command::Dismiss { name } => return governance::dismiss(&name, &client, session).await,
        Command::List => {
            let agents = client.all(|cursor| List { cursor }).await?;
            return session.show(&Agents { agents, cursor: None }, |all| describe(&all.agents));
        }
    };
    session.show(&reply?, |reply| describe(std::slice::from_ref(&reply.agent)))
}
