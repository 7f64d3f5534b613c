//! `crewbus policy` and `crewbus entity`.

use std::collections::VecDeque;

use anyhow::Result;
use crewbus_local::{environment::inherited_fence, time::parse_past_time};
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Name, Resource, Timestamp,
    entity::{
        EntityAction, EntityReply, ListPolicies, Policies, Policy, PolicyKind, Propose, Resolve, ShowEntity, Write,
    },
    lease,
    ledger::{LoggedEvent, Read},
};
use crewbus_views::{
    events::{describe_event, typed_event},
    status::describe_proposal,
    text::{ago, joined, lease_term},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    commands::watch::log::each_event,
    output::{BOLD, WARN, paint, sanitize_line, table},
    paths,
    session::{Intent, Session},
};

const LEASE_EVENTS: usize = 20;

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Say how agents may write the entities of a class, which is the CLASS of CLASS:ID
    Set {
        class: String,
        /// exclusive_lock, optimistic, single_writer or proposal_only
        policy: PolicyKind,
        /// Who may write or propose [default: anyone]
        #[arg(long = "writer", value_name = "NAME")]
        writers: Vec<Name>,
        /// Who may accept proposals, besides the Chief
        #[arg(long = "arbiter", value_name = "NAME")]
        arbiters: Vec<Name>,
    },
    /// List the policies, the classes that need one, and the open proposals
    List,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show who is acting on an entity or a file, and who has
    Show {
        /// CLASS:ID, or a path
        entity: String,
        /// How far back to look for its leases: a while ago, or a time
        #[arg(long, value_name = "TIME", value_parser = parse_past_time, default_value = "1d")]
        since: Timestamp,
    },
    /// Give an entity its next value, if its policy allows
    Write {
        /// CLASS:ID
        entity: Resource,
        /// JSON, or plain text
        value: String,
        /// The revision that you read; 0 if it is new
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
        /// The fence of your lease on it [default: CREWBUS_FENCE, or else looked up]
        #[arg(long, value_name = "N")]
        fence: Option<u64>,
    },
    /// Offer a value for the Chief or an arbiter to accept
    Propose {
        /// CLASS:ID
        entity: Resource,
        /// JSON, or plain text
        value: String,
        /// Why
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Write a proposal's value, and turn its rivals down
    Accept { proposal: u64 },
    /// Turn a proposal down, or take back your own
    Reject { proposal: u64 },
}

#[derive(Serialize)]
struct View {
    #[serde(flatten)]
    now: EntityReply,
    /// The latest leases on it that began or ended.
    lease_events: VecDeque<LoggedEvent>,
}

fn value(text: String) -> Value {
    serde_json::from_str(&text).unwrap_or(Value::String(text))
}

fn describe_policies(Policies { policies, unprotected, proposals }: &Policies) -> String {
    let row =
        |one: &Policy| [one.entity_class.clone(), one.policy.to_string(), joined(&one.writers), joined(&one.arbiters)];
    let files = ["file", PolicyKind::ExclusiveLock.as_str(), "", ""].map(str::to_owned);
    let mut lines =
        vec![table(["CLASS", "POLICY", "WRITERS", "ARBITERS"], [files].into_iter().chain(policies.iter().map(row)))];
    lines.extend(unprotected.iter().map(|class| {
        let (name, verb) = (sanitize_line(&class.entity_class), if class.written { "write" } else { "lease" });
        format!(
            "{} {} {verb} {name}; choose one with `crewbus policy set {name} POLICY`",
            paint(WARN, "No policy:"),
            joined(&class.writers)
        )
    }));
    lines.extend(
        proposals
            .iter()
            .map(|proposal| format!("Proposal {}: {}", proposal.id, sanitize_line(describe_proposal(proposal)))),
    );
    lines.join("\n")
}

fn describe_entity(
    EntityReply { entity, policy, state, leases, waiters, proposals, competing }: &EntityReply,
) -> String {
    let policy = policy.as_ref().map(|policy| policy.policy).or(entity.is_file().then_some(PolicyKind::ExclusiveLock));
    let mut lines =
        vec![format!("{} ({})", paint(BOLD, sanitize_line(entity)), policy.map_or("no policy", PolicyKind::as_str))];
    lines.extend(
        (state.revision > 0).then(|| format!("  revision {}: {}", state.revision, sanitize_line(&state.value))),
    );
    lines.extend(
        leases.iter().map(|lease| format!("  {} holds it for {}", lease.holder, sanitize_line(lease_term(lease)))),
    );
    lines.extend(waiters.iter().map(|waiter| format!("  {} waits for it", waiter.agent)));
    lines.extend(
        proposals
            .iter()
            .map(|proposal| format!("  proposal {}: {}", proposal.id, sanitize_line(describe_proposal(proposal)))),
    );
    lines.extend(
        competing
            .then(|| format!("  {}", paint(WARN, "These proposals compete; accepting one turns the others down."))),
    );
    lines.join("\n")
}

fn describe_view(View { now, lease_events }: &View) -> String {
    let acts = now.state.history.iter().map(|act| {
        let deed = match act.action {
            EntityAction::Wrote => format!("wrote revision {}", act.revision),
            EntityAction::WasRefused => "tried to write over a newer revision".to_owned(),
            EntityAction::Proposed => "made a proposal".to_owned(),
            EntityAction::Accepted => "accepted a proposal".to_owned(),
            EntityAction::Rejected => "turned a proposal down".to_owned(),
        };
        (act.at, format!("{} {} {deed}", ago(act.at), act.agent))
    });
    let leases = lease_events.iter().filter_map(|event| {
        Some((event.ts, format!("{} {} {}", ago(event.ts), event.agent_id, describe_event(event)?)))
    });
    let mut history: Vec<_> = acts.chain(leases).collect();
    history.sort_by_key(|(at, _)| *at);
    let heading = if history.is_empty() { "Nobody has acted on it lately." } else { "History" };
    history.iter().fold(format!("{}\n{heading}", describe_entity(now)), |text, (_, act)| {
        format!("{text}\n  {}", sanitize_line(act))
    })
}

async fn show(entity: Resource, since: Timestamp, client: &Client) -> Result<View> {
    let mut lease_events = VecDeque::new();
    let read = Read {
        kind: Some("lease".to_owned()),
        since: Some(since).filter(|since| since.timestamp() > 0),
        ..Read::default()
    };
    each_event(client, read, |event| {
        use lease::Event::*;
        if let Some(
            LeaseGranted { lease: lease::Lease { resources, .. } }
            | LeaseReleased { resources, .. }
            | LeaseExpired { resources, .. },
        ) = typed_event(&event)
            && resources.iter().any(|resource| resource.overlaps(&entity))
        {
            lease_events.drain(..(lease_events.len() + 1).saturating_sub(LEASE_EVENTS));
            lease_events.push_back(event);
        }
    })
    .await?;
    Ok(View { now: client.call(&ShowEntity { entity }).await?, lease_events })
}

async fn own_fence(entity: &Resource, client: &Client) -> Result<Option<Fence>> {
    let inherited = inherited_fence(|key| key.parse().is_ok_and(|held: Resource| held.covers(entity)))?;
    let own = lease::List { resources: vec![entity.clone()], holder: Some(client.me().clone()), cursor: None };
    Ok(inherited.or(client.call(&own).await?.leases.iter().rfind(|lease| !lease.shared).map(|lease| lease.fence)))
}

pub async fn policy(command: PolicyCommand, session: &Session) -> Result<()> {
    let policies = match command {
        PolicyCommand::List => session.connect(Intent::Read).await?.call(&ListPolicies {}).await,
        PolicyCommand::Set { class, policy, writers, arbiters } => {
            session
                .connect(Intent::Change)
                .await?
                .call(&Policy { entity_class: class, policy, writers, arbiters })
                .await
        }
    };
    session.show(&policies?, describe_policies)
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let client =
        &session.connect(if matches!(command, Command::Show { .. }) { Intent::Read } else { Intent::Change }).await?;
    let reply = match command {
        Command::Show { entity, since } => {
            return session.show(&show(paths::resources(&[entity])?.remove(0), since, client).await?, describe_view);
        }
        Command::Write { entity, value: text, revision, fence } => {
            let fence = if fence.is_some() { fence.map(Fence) } else { own_fence(&entity, client).await? };
            client.call(&Write { entity, value: value(text), revision, fence }).await
        }
        Command::Propose { entity, value: text, reason } => {
            client.call(&Propose { entity, value: value(text), reason }).await
        }
        Command::Accept { proposal } => client.call(&Resolve { proposal, accept: true }).await,
        Command::Reject { proposal } => client.call(&Resolve { proposal, accept: false }).await,
    };
    session.show(&reply?, describe_entity)
}
