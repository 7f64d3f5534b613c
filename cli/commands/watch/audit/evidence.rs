//! All that the audits look at. Every part comes from the ledger, through the services.

use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    decision::{Measure, Measurement},
    entity::{ListPolicies, Policies},
    eval::{Latest, Run},
    ledger::{LoggedEvent, Read},
    liveness::Thresholds,
    prompts::{self, Summary},
    registry::{self, DefinitionReply, ShowDefinition, ShowThresholds},
    tools::{self, ToolListing, ToolStatsRow},
    usage::{Cost, Dimension, Spending},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::commands::models::prompt::{Drift, drift};

pub struct Evidence {
    /// Those that make decisions, and are not retired.
    pub agents: Vec<DefinitionReply>,
    /// All that are not retired.
    pub registered: Vec<registry::Agent>,
    pub thresholds: Thresholds,
    pub tools: Vec<ToolListing>,
    /// By tool and runtime.
    pub calls: Vec<ToolStatsRow>,
    pub prompts: Vec<Summary>,
    pub drift: Vec<Drift>,
    /// Each suite's last.
    pub runs: Vec<Run>,
    pub policies: Policies,
    /// By agent.
    pub costs: Vec<Spending>,
    pub results: Vec<Measurement>,
    pub transitions: Vec<LoggedEvent>,
    pub leaks: Vec<LoggedEvent>,
    /// The first record of each kind that shows agents being coordinated.
    pub coordinated: Vec<LoggedEvent>,
}

impl Evidence {
    pub fn runs_of<'a>(&'a self, one: &'a DefinitionReply) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().filter(|run| run.tested.as_ref() == Some(&one.agent.agent_id))
    }
}

async fn events(kind: &str, enough: usize, client: &Client) -> Result<Vec<LoggedEvent>, Refusal> {
    let (mut read, mut found) = (Read { kind: Some(kind.to_owned()), ..Read::default() }, Vec::new());
    loop {
        let page = client.call(&read).await?;
        found.extend(page.events);
        if !page.more || found.len() >= enough {
            found.truncate(enough);
            return Ok(found);
        }
        read.cursor = Some(page.cursor);
    }
}

pub async fn gather(client: &Client) -> Result<Evidence, Refusal> {
    let registered = client.list_all(|cursor| registry::List { cursor }).await?;
    let deciding = registered.iter().filter(|agent| agent.decides);
    let shown =
        deciding.map(async |agent| client.call(&ShowDefinition { name: agent.agent_id.clone(), revision: None }).await);
    let mut coordinated = Vec::new();
    for kind in ["lease_granted", "task_claimed", "entity_written"] {
        coordinated.extend(events(kind, 1, client).await?);
    }
    let agents: Vec<_> = stream::iter(shown).buffered(16).try_collect().await?;
    Ok(Evidence {
        prompts: client.list_all(|cursor| prompts::List { cursor }).await?,
        drift: drift(&agents, client).await?,
        runs: client.call(&Latest {}).await?.runs,
        agents,
        registered,
        thresholds: client.call(&ShowThresholds {}).await?.thresholds,
        tools: client.list_all(|cursor| tools::List { cursor }).await?,
        calls: client
            .call(&tools::Stats { by: vec![Dimension::Tool, Dimension::Runtime], ..Default::default() })
            .await?
            .rows,
        policies: client.call(&ListPolicies {}).await?,
        costs: client.call(&Cost { by: vec![Dimension::Agent], ..Cost::default() }).await?.rows,
        results: client.call(&Measure { by: vec![Dimension::Agent], ..Measure::default() }).await?.rows,
        transitions: events("agent_liveness", usize::MAX, client).await?,
        leaks: events("usage_while_disabled", usize::MAX, client).await?,
        coordinated,
    })
}
