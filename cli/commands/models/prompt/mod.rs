//! `crewbus prompt`: keeps the versions of system prompts, and puts a new version into use once its evals pass.

mod deploy;
mod view;

use anyhow::Result;
use crewbus_protocol::{
    Label,
    prompts::{List, Promote, Prompts, RollBack, Serve, ShowHistory, ShowText},
    registry::{self, ShowDefinition},
};
use crewbus_views::drift::find_drift;
use serde_json::json;
use similar::TextDiff;

use self::deploy::DeployArgs;
use super::display::paint_diff;
use crate::{
    output::listing,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stage a new version of each prompt that has changed, and run its evals. It is used only once they pass
    Deploy(DeployArgs),
    /// List the prompts, and the version of each that is in use
    List,
    /// Print a prompt's text
    Show {
        /// The prompt's id
        prompt_id: Label,
        /// The version to print [default: the one that a call would get now]
        version: Option<u32>,
    },
    /// List a prompt's versions, and how well each has done
    History {
        /// The prompt's id
        prompt_id: Label,
    },
    /// Compare two versions of a prompt, including the text of their bases
    Diff {
        /// The prompt's id
        prompt_id: Label,
        /// The number of the older version
        from: u32,
        /// The number of the newer version
        to: u32,
    },
    /// Make a prompt's candidate version live, without waiting for its decisions to be marked
    Promote {
        /// The prompt's id
        prompt_id: Label,
    },
    /// Stop using a prompt's candidate version or, if it has none, its live version
    Rollback {
        /// The prompt's id
        prompt_id: Label,
    },
    /// Find agents with the same business function whose prompts are not built on the same version of one base
    Drift,
}

/// Returns the exit code.
pub async fn run(command: Command, session: &Session) -> Result<u8> {
    match command {
        Command::Deploy(args) => return deploy::run(args, session).await,
        Command::List => list(session).await?,
        Command::Show { prompt_id, version } => show(prompt_id, version, session).await?,
        Command::Diff { prompt_id, from, to } => diff(prompt_id, from, to, session).await?,
        Command::Drift => show_drift(session).await?,
        Command::History { prompt_id } => {
            let history = session.connect(Intent::Read).await?.call(&ShowHistory { prompt_id }).await?;
            session.show(&history, view::history)?;
        }
        Command::Promote { prompt_id } => {
            let history = session.connect(Intent::Change).await?.call(&Promote { prompt_id }).await?;
            session.show(&history, view::history)?;
        }
        Command::Rollback { prompt_id } => {
            let history = session.connect(Intent::Change).await?.call(&RollBack { prompt_id, version: None }).await?;
            session.show(&history, view::history)?;
        }
    }
    Ok(0)
}

async fn list(session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let prompts = client.list_all(|cursor| List { cursor }).await?;
    session.show(&Prompts { prompts, cursor: None }, view::list)
}

async fn show(prompt_id: Label, version: Option<u32>, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let reply = match version {
        Some(version) => client.call(&ShowText { prompt_id, version }).await?,
        None => client.call(&Serve { prompt_id }).await?,
    };
    session.show(&reply, |reply| listing(&reply.text))
}

async fn diff(prompt_id: Label, from: u32, to: u32, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let old = client.call(&ShowText { prompt_id: prompt_id.clone(), version: from }).await?;
    let new = client.call(&ShowText { prompt_id, version: to }).await?;

    let old_text = old.text + "\n";
    let new_text = new.text + "\n";
    let changes = TextDiff::from_lines(&old_text, &new_text);
    let diff = changes.unified_diff().header(&old.prompt_version, &new.prompt_version).to_string();
    session.show(&json!({ "diff": diff }), |_| paint_diff(&diff).trim_end().to_owned())
}

async fn show_drift(session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let mut definitions = Vec::new();
    for agent in client.list_all(|cursor| registry::List { cursor }).await? {
        // At revision 0, no definition has been applied to the agent, so it has no prompts.
        if agent.revision > 0 {
            definitions.push(client.call(&ShowDefinition { name: agent.agent_id, revision: None }).await?);
        }
    }
    let drifted = find_drift(&definitions, &client).await?;
    session.show(&json!({ "drift": drifted }), |_| view::drift_table(&drifted))
}
