//! `crewbus agent`: registers agents, shows them, and stops or resumes them.

mod definition;
mod enable;
mod governance;
mod view;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use crewbus_protocol::{
    Name, Refusal,
    decision::ShowTrust,
    registry::{Add, Agents, Enable, List, Pause, Resume, Retire, SetThresholds, ShowDefinition, ShowThresholds},
    status::Governance,
};
use crewbus_repo::Project;
use serde_json::{Number, Value, json};

use self::{
    definition::{ApplyArgs, ExportArgs},
    governance::GovernanceArgs,
};
use crate::{
    output::{table, warn},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register agents from their definition files, or update them; either all of them, or none
    Apply(ApplyArgs),
    /// Check definition files for mistakes; this needs no running bus
    Validate {
        /// Files or folders: definitions, agent.yml manifests, templates or Claude Code subagents
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Print an agent's definition as YAML
    Export(ExportArgs),
    /// Register an agent by name, or add capabilities to one
    Add {
        /// The agent's name
        name: Name,
        /// Something that it can do, which a task can require with --needs; repeat it for more
        #[arg(long = "capability", value_name = "WORD")]
        capabilities: Vec<String>,
    },
    /// Show an agent's state and its definition
    Show {
        /// The agent's name
        name: Name,
    },
    /// List the agents
    List,
    /// Give an agent no new task or lease; it may finish what it holds
    Pause(ChangeArgs),
    /// Let a paused agent work again
    Resume(ChangeArgs),
    /// Stop an agent at once: revoke its tasks and leases, and give it no more
    Quarantine(GovernanceArgs),
    /// Return an agent to normal, from quarantine or any other governance state
    Release(GovernanceArgs),
    /// Make a disabled agent active again. If it has an eval suite, that is run first and must pass
    Enable(ChangeArgs),
    /// Retire an agent permanently; its name cannot be used again
    Retire {
        #[command(flatten)]
        args: ChangeArgs,
        /// Record that it is retired because its definition was deleted
        #[arg(long)]
        deleted: bool,
    },
    /// Show or change the thresholds that decide when an agent is trusted, degraded or disabled
    Thresholds {
        /// A threshold to change, such as ghost_activity_days=21
        #[arg(value_name = "NAME=NUMBER")]
        changes: Vec<String>,
    },
    /// Show who has quarantined, restricted or released an agent, and why
    History {
        /// The agent's name, or the id under which it reports its status (its ASP id)
        name: String,
    },
    /// Mark an unreachable agent as offline, until it next reports its status
    Dismiss {
        /// The agent's name, or the id under which it reports its status (its ASP id)
        name: String,
    },
}

/// The arguments of a change to an agent's state.
#[derive(clap::Args)]
pub struct ChangeArgs {
    /// The agent's name
    name: Name,
    /// The reason, which is recorded in the ledger
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    // Each subcommand connects for itself, because `validate` needs no bus and `apply` reads its files first.
    let connect = || session.connect(Intent::Change);
    let reply = match command {
        // These print their own results.
        Command::Apply(args) => return definition::apply(args, session).await,
        Command::Validate { paths } => return definition::validate(&paths, session),
        Command::Export(args) => return definition::export(args, session).await,
        Command::Show { name } => return show(name, session).await,
        Command::List => return list(session).await,
        Command::Thresholds { changes } => return thresholds(&changes, session).await,
        Command::Quarantine(args) => return governance::set(args, Governance::Quarantined, session).await,
        Command::Release(args) => return governance::set(args, Governance::Normal, session).await,
        Command::History { name } => return governance::history(&name, session).await,
        Command::Dismiss { name } => return governance::dismiss(&name, session).await,

        // These give the agent in its new state.
        Command::Add { name, capabilities } => connect().await?.call(&Add { name, capabilities }).await?,
        Command::Pause(ChangeArgs { name, reason }) => connect().await?.call(&Pause { name, reason }).await?,
        Command::Resume(ChangeArgs { name, reason }) => connect().await?.call(&Resume { name, reason }).await?,
        Command::Enable(ChangeArgs { name, reason }) => {
            enable::enable(Enable { name, reason }, &connect().await?, session).await?
        }
        Command::Retire { args: ChangeArgs { name, reason }, deleted } => {
            connect().await?.call(&Retire { name, reason, deleted }).await?
        }
    };
    session.show(&reply, |reply| view::list(std::slice::from_ref(&reply.agent)))
}

async fn list(session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let agents = client.list_all(|cursor| List { cursor }).await?;
    session.show(&Agents { agents, cursor: None }, |reply| view::list(&reply.agents))
}

async fn show(name: Name, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let reply = client.call(&ShowDefinition { name: name.clone(), revision: None }).await?;

    // Trust comes from another service, and only the text shows it. If that service is down, we leave it out at once.
    let client = client.with_timeout(Duration::ZERO);
    let trust = if session.json { None } else { client.call(&ShowTrust { agent_id: name }).await.ok() };
    let worker_model = worker_model(&reply.agent.agent_id).await.unwrap_or_else(|error| {
        warn(format!("the project's settings may give it another model, and could not be read: {error:#}"));
        None
    });

    let mut result = json!(reply);
    if let Some(model) = &worker_model {
        result["worker_model"] = json!(model);
    }
    session.show(&result, |_| view::details(&reply, trust.as_ref(), worker_model.as_deref()))
}

/// The model that the current project's settings give the worker of this name. It wins over the definition's.
async fn worker_model(name: &Name) -> Result<Option<String>> {
    let Some(project) = Project::current().await? else { return Ok(None) };
    Ok(project.draft_config()?.workers.remove(name).and_then(|worker| worker.model))
}

/// The thresholds are edited as JSON, so that the bus's schema checks their names and values.
async fn thresholds(changes: &[String], session: &Session) -> Result<()> {
    let intent = if changes.is_empty() { Intent::Read } else { Intent::Change };
    let client = session.connect(intent).await?;

    let mut body = json!(client.call(&ShowThresholds {}).await?);
    if !changes.is_empty() {
        for change in changes {
            set_threshold(&mut body["thresholds"], change)?;
        }
        body = json!(client.call_json::<SetThresholds>(body).await?);
    }
    session.show(&body, |body| describe_thresholds(&body["thresholds"]))
}

/// Applies a change that is written `NAME=NUMBER`.
fn set_threshold(thresholds: &mut Value, change: &str) -> Result<(), Refusal> {
    let malformed = || Refusal::invalid("thresholds", "write each as in ghost_activity_days=21");
    let (name, number) = change.split_once('=').ok_or_else(malformed)?;
    let number: Number = number.trim().parse().map_err(|_| malformed())?;
    thresholds[name.trim().to_lowercase().replace('-', "_")] = number.into();
    Ok(())
}

fn describe_thresholds(thresholds: &Value) -> String {
    let thresholds = thresholds.as_object().expect("the thresholds are a struct");
    table(["THRESHOLD", "VALUE"], thresholds.iter().map(|(name, value)| [name.clone(), value.to_string()]))
}
