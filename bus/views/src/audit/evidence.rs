//! Gathers all that the audits look at. Every part comes from the ledger, through the services.

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Refusal,
    decision::{Measure, Measurement},
    entity::{ListPolicies, Policies},
    eval::{Latest, Run},
    ledger::{LoggedEvent, Read},
    liveness::Thresholds,
    prompts,
    registry::{self, DefinitionReply, ShowDefinition, ShowThresholds},
    tools::{self, ToolListing, ToolStatsRow},
    usage::{Cost, Dimension, Spending},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    drift::{Drift, find_drift},
    events::for_each_event,
};

const MAX_CONCURRENT_REQUESTS: usize = 16;
/// The kinds of event which show that agents are being coordinated.
const COORDINATION_KINDS: [&str; 3] = ["lease_granted", "task_claimed", "entity_written"];

pub struct Evidence {
    /// The agents that the audits are about: those that make decisions, and are not retired.
    pub agents: Vec<DefinitionReply>,
    /// All the agents that are not retired.
    pub registered: Vec<registry::Agent>,
    pub thresholds: Thresholds,
    pub tools: Vec<ToolListing>,
    /// One row for each tool and runtime.
    pub tool_calls: Vec<ToolStatsRow>,
    pub prompts: Vec<prompts::Summary>,
    pub drift: Vec<Drift>,
    /// The latest run of each eval suite.
    pub eval_runs: Vec<Run>,
    pub policies: Policies,
    pub costs_by_agent: Vec<Spending>,
    pub decisions_by_agent: Vec<Measurement>,
    pub liveness_events: Vec<LoggedEvent>,
    pub usage_while_disabled_events: Vec<LoggedEvent>,
    /// The first event of each of the [`COORDINATION_KINDS`] that has any.
    pub coordination_events: Vec<LoggedEvent>,
}

impl Evidence {
    pub async fn gather(client: &Client) -> Result<Self, Refusal> {
        let registered = client.list_all(|cursor| registry::List { cursor }).await?;
        let mut coordination_events = Vec::new();
        for kind in COORDINATION_KINDS {
            if let Some(event) = first_event_of_kind(kind, client).await? {
                coordination_events.push(event);
            }
        }
        let agents = definitions_of_deciding_agents(&registered, client).await?;

        let tool_stats = tools::Stats { by: vec![Dimension::Tool, Dimension::Runtime], ..tools::Stats::default() };
        let costs = Cost { by: vec![Dimension::Agent], ..Cost::default() };
        let decisions = Measure { by: vec![Dimension::Agent], ..Measure::default() };
        Ok(Self {
            prompts: client.list_all(|cursor| prompts::List { cursor }).await?,
            drift: find_drift(&agents, client).await?,
            eval_runs: client.call(&Latest {}).await?.runs,
            thresholds: client.call(&ShowThresholds {}).await?.thresholds,
            tools: client.list_all(|cursor| tools::List { cursor }).await?,
            tool_calls: client.call(&tool_stats).await?.rows,
            policies: client.call(&ListPolicies {}).await?,
            costs_by_agent: client.call(&costs).await?.rows,
            decisions_by_agent: client.call(&decisions).await?.rows,
            liveness_events: events_of_kind("agent_liveness", client).await?,
            usage_while_disabled_events: events_of_kind("usage_while_disabled", client).await?,
            agents,
            registered,
            coordination_events,
        })
    }

    /// The latest run of each suite that tests this agent.
    pub fn eval_runs_of<'a>(&'a self, agent: &'a DefinitionReply) -> impl Iterator<Item = &'a Run> {
        self.eval_runs.iter().filter(|run| run.tested.as_ref() == Some(&agent.agent.agent_id))
    }

    /// The names of the audited agents that meet a condition.
    pub fn agents_where(&self, condition: impl Fn(&DefinitionReply) -> bool) -> Vec<&Name> {
        self.agents.iter().filter(|defined| condition(defined)).map(|defined| &defined.agent.agent_id).collect()
    }
}

async fn definitions_of_deciding_agents(
    registered: &[registry::Agent],
    client: &Client,
) -> Result<Vec<DefinitionReply>, Refusal> {
    let deciding = registered.iter().filter(|agent| agent.decides);
    let requests =
        deciding.map(async |agent| client.call(&ShowDefinition { name: agent.agent_id.clone(), revision: None }).await);
    stream::iter(requests).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await
}

async fn events_of_kind(kind: &str, client: &Client) -> Result<Vec<LoggedEvent>, Refusal> {
    let request = Read { kind: Some(kind.to_owned()), ..Read::default() };
    let mut events = Vec::new();
    for_each_event(client, request, |event| events.push(event)).await?;
    Ok(events)
}

async fn first_event_of_kind(kind: &str, client: &Client) -> Result<Option<LoggedEvent>, Refusal> {
    let mut request = Read { kind: Some(kind.to_owned()), ..Read::default() };
    loop {
        // A page may be empty and still not be the last.
        let page = client.call(&request).await?;
        if !page.events.is_empty() || !page.more {
            return Ok(page.events.into_iter().next());
        }
        request.cursor = Some(page.cursor);
    }
}
