//! `crewbus entity`: reads and writes entities, which are named values on the bus that several agents share.

mod policy;
mod view;

use std::collections::VecDeque;

use anyhow::Result;
use crewbus_local::{environment::inherited_fence, time::parse_past_time};
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Resource, Timestamp,
    entity::{EntityReply, Propose, Resolve, ShowEntity, Write},
    lease,
    ledger::{LoggedEvent, Read},
};
use crewbus_views::events::typed_event;
use serde::Serialize;
use serde_json::Value;

pub use self::policy::{PolicyCommand, policy};
use crate::{
    paths,
    session::{Intent, Session},
};

/// `entity show` gives at most this many events of leases, the latest ones.
const MAX_LEASE_EVENTS: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the state of an entity or a file, who holds it now, and its history
    Show {
        /// An entity, as CLASS:ID, or a file's path
        entity: String,
        /// How far back to look for its leases: a duration such as 2h, or a date and time
        #[arg(long, value_name = "TIME", value_parser = parse_past_time, default_value = "1d")]
        since: Timestamp,
    },
    /// Set an entity's value, if its policy allows that
    Write {
        /// The entity, as CLASS:ID
        entity: Resource,
        /// The new value, as JSON or plain text
        value: String,
        /// The revision that you last read, or 0 for a new entity
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
        /// The fence (the number) of your lease on it [default: CREWBUS_FENCE, or else looked up]
        #[arg(long, value_name = "N")]
        fence: Option<u64>,
    },
    /// Propose a value, for the Chief or one of the policy's arbiters to accept
    Propose {
        /// The entity, as CLASS:ID
        entity: Resource,
        /// The proposed value, as JSON or plain text
        value: String,
        /// Why you propose it
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Write a proposal's value, and reject the proposals that compete with it
    Accept {
        /// The proposal's number, as `crewbus policy list` shows it
        proposal: u64,
    },
    /// Reject a proposal, or withdraw your own
    Reject {
        /// The proposal's number, as `crewbus policy list` shows it
        proposal: u64,
    },
}

/// The result of `entity show`.
#[derive(Serialize)]
struct EntityDetails {
    #[serde(flatten)]
    current: EntityReply,
    /// The latest events in which a lease on it began or ended.
    lease_events: VecDeque<LoggedEvent>,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = if matches!(command, Command::Show { .. }) { Intent::Read } else { Intent::Change };
    let client = session.connect(intent).await?;

    let reply = match command {
        Command::Show { entity, since } => return show(entity, since, &client, session).await,
        Command::Write { entity, value, revision, fence } => {
            let fence = match fence {
                Some(fence) => Some(Fence(fence)),
                None => find_own_fence(&entity, &client).await?,
            };
            client.call(&Write { entity, value: json_or_text(value), revision, fence }).await?
        }
        Command::Propose { entity, value, reason } => {
            client.call(&Propose { entity, value: json_or_text(value), reason }).await?
        }
        Command::Accept { proposal } => client.call(&Resolve { proposal, accept: true }).await?,
        Command::Reject { proposal } => client.call(&Resolve { proposal, accept: false }).await?,
    };
    session.show(&reply, view::current_state)
}

fn json_or_text(text: String) -> Value {
    serde_json::from_str(&text).unwrap_or(Value::String(text))
}

/// The fence that `work` or `run` has set for the entity, or else that of the caller's last exclusive lease on it.
async fn find_own_fence(entity: &Resource, client: &Client) -> Result<Option<Fence>> {
    let inherited = inherited_fence(|leased| leased.parse().is_ok_and(|leased: Resource| leased.covers(entity)))?;

    let request = lease::List { resources: vec![entity.clone()], holder: Some(client.me().clone()), cursor: None };
    let own_leases = client.call(&request).await?.leases;
    let last_exclusive = own_leases.iter().rfind(|lease| !lease.shared);
    Ok(inherited.or(last_exclusive.map(|lease| lease.fence)))
}

async fn show(entity_or_path: String, since: Timestamp, client: &Client, session: &Session) -> Result<()> {
    let entity = paths::resources(&[entity_or_path])?.remove(0);
    let lease_events = latest_lease_events(&entity, since, client).await?;
    let current = client.call(&ShowEntity { entity }).await?;

    let details = EntityDetails { current, lease_events };
    session.show(&details, |details| view::with_history(&details.current, &details.lease_events))
}

async fn latest_lease_events(entity: &Resource, since: Timestamp, client: &Client) -> Result<VecDeque<LoggedEvent>> {
    // A time at the epoch means the whole ledger.
    let since = (since.timestamp() > 0).then_some(since);
    let mut request = Read { kind: Some("lease".to_owned()), since, ..Read::default() };
    let mut latest = VecDeque::new();
    loop {
        let page = client.call(&request).await?;
        for event in page.events {
            if begins_or_ends_lease_on(&event, entity) {
                if latest.len() == MAX_LEASE_EVENTS {
                    latest.pop_front();
                }
                latest.push_back(event);
            }
        }
        if !page.more {
            return Ok(latest);
        }
        request.cursor = Some(page.cursor);
    }
}

fn begins_or_ends_lease_on(event: &LoggedEvent, entity: &Resource) -> bool {
    let resources = match typed_event(event) {
        Some(lease::Event::LeaseGranted { lease }) => lease.resources,
        Some(lease::Event::LeaseReleased { resources, .. } | lease::Event::LeaseExpired { resources, .. }) => resources,
        _ => return false,
    };
    resources.iter().any(|resource| resource.overlaps(entity))
}
