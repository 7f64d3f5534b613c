//! `crewbus agent`.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal,
    decision::ShowTrust,
    registry::{Add, Agents, Enable, List, Pause, Resume, Retire, SetThresholds, ShowDefinition, ShowThresholds},
    status::Governance,
};
use serde_json::json;

use crate::{
    commands::agents::{agent_view, definition, governance},
    output::table,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register agents from their files, or bring them up to date; all or none
    Apply(definition::ApplyArgs),
    /// Check definitions, with no bus
    Validate {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Print an agent's definition as a file
    Export(definition::ExportArgs),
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
    /// Make a disabled agent active again
    Enable {
        name: Name,
        /// Why, for the ledger
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// End an agent for good; its name cannot be used again
    Retire {
        name: Name,
        /// Why, for the ledger
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Record it as the deletion of its definition
        #[arg(long)]
        deleted: bool,
    },
    /// Show the thresholds of liveness and trust, or change some
    Thresholds {
        #[arg(value_name = "NAME=NUMBER")]
        changes: Vec<String>,
    },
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

async fn thresholds(changes: &[String], client: &Client, session: &Session) -> Result<()> {
    let mut body = json!(client.call(&ShowThresholds {}).await?);
    for change in changes {
        let read = change
            .split_once('=')
            .and_then(|(name, number)| Some((name, number.trim().parse::<serde_json::Number>().ok()?)));
        let (name, number) =
            read.ok_or_else(|| Refusal::invalid("thresholds", "write each as in ghost_activity_days=21"))?;
        body["thresholds"][name.trim().to_lowercase().replace('-', "_")] = number.into();
    }
    if !changes.is_empty() {
        body = json!(client.call_json::<SetThresholds>(body).await?);
    }
    session.show(&body, |body| {
        let all = body["thresholds"].as_object().into_iter().flatten();
        table(["THRESHOLD", "VALUE"], all.map(|(name, value)| [name.clone(), value.to_string()]))
    })
}

async fn show(name: Name, client: &Client, session: &Session) -> Result<()> {
    let defined = client.call(&ShowDefinition { name: name.clone(), revision: None }).await?;
    let hasty = client.clone().with_timeout(std::time::Duration::ZERO);
    let trust = if session.json { None } else { hasty.call(&ShowTrust { agent_id: name }).await.ok() };
    session.show(&defined, |defined| agent_view::full(defined, trust.as_ref()))
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let (read, change) = (|| session.connect(Intent::Read), || session.connect(Intent::Change));
    let reply = match command {
        Command::Apply(args) => return definition::apply(args, session).await,
        Command::Validate { paths } => return definition::validate(&paths, session),
        Command::Export(args) => return definition::export(args, session).await,
        Command::Add { name, capabilities } => change().await?.call(&Add { name, capabilities }).await,
        Command::Show { name } => return show(name, &read().await?, session).await,
        Command::Pause { name, reason } => change().await?.call(&Pause { name, reason }).await,
        Command::Resume { name, reason } => change().await?.call(&Resume { name, reason }).await,
        Command::Enable { name, reason } => change().await?.call(&Enable { name, reason }).await,
        Command::Retire { name, reason, deleted } => change().await?.call(&Retire { name, reason, deleted }).await,
        Command::Quarantine(args) => {
            return governance::set(args, Governance::Quarantined, &change().await?, session).await;
        }
        Command::Release(args) => return governance::set(args, Governance::Normal, &change().await?, session).await,
        Command::History { name } => return governance::history(name, &read().await?, session).await,
        Command::Dismiss { name } => return governance::dismiss(&name, &change().await?, session).await,
        Command::Thresholds { changes } => {
            let client = if changes.is_empty() { read().await } else { change().await };
            return thresholds(&changes, &client?, session).await;
        }
        Command::List => {
            let agents = read().await?.list_all(|cursor| List { cursor }).await?;
            return session.show(&Agents { agents, cursor: None }, |all| agent_view::list(&all.agents));
        }
    };
    session.show(&reply?, |reply| agent_view::list(std::slice::from_ref(&reply.agent)))
}
