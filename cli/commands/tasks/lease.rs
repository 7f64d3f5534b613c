//! `crewbus lease`: locks files and other resources, for a time that runs out unless it is renewed.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::{
    environment::inherited_fence,
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Resource,
    lease::{Acquire, Check, ForceRelease, LeaseReply, Leases, List, Release, Renew},
    pluralize,
    resource::summarize_resources,
};
use crewbus_views::text::{ago, joined, lease_term};

use crate::{
    output::{sanitize_line, table},
    paths,
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lease some resources: either all of them, or none
    Acquire {
        /// A path or glob in the current repository, or a name written class:id, such as port:8080
        #[arg(required = true, value_name = "RESOURCE")]
        resources: Vec<String>,
        /// How long the lease lasts unless you renew it [default: 30s]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
        /// If someone else holds them, wait this long for your turn
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        wait: Option<Duration>,
        /// Let others take shared leases on the same resources
        #[arg(long)]
        shared: bool,
    },
    /// Renew a lease, so that it lasts for its whole TTL again
    Renew {
        #[command(flatten)]
        lease: LeaseArgs,
        /// Lengthen the lease's TTL to this
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// Release resources that you hold
    Release {
        #[command(flatten)]
        lease: LeaseArgs,
        /// End every lease on them, whoever holds it (Chief only)
        #[arg(long, conflicts_with = "fence")]
        force: bool,
    },
    /// Exit with code 0 only if you hold the resources
    Check {
        #[command(flatten)]
        lease: LeaseArgs,
    },
    /// List the leases, and the agents that wait for one
    List {
        /// Only those that overlap these resources
        #[arg(value_name = "RESOURCE")]
        resources: Vec<String>,
    },
}

/// The arguments that identify a lease which the caller holds.
#[derive(clap::Args)]
pub struct LeaseArgs {
    /// A path or glob in the current repository, or a name written class:id, such as port:8080
    #[arg(required = true, value_name = "RESOURCE")]
    resources: Vec<String>,
    /// The lease's fence, which is the number that `acquire` printed [default: CREWBUS_FENCE, or else looked up]
    #[arg(long, value_name = "N")]
    fence: Option<u64>,
}

/// What [`LeaseArgs`] stand for.
struct LeaseRef {
    resources: Vec<Resource>,
    /// The fence from `--fence` or from the environment, if either gives one.
    fence: Option<Fence>,
}

impl LeaseArgs {
    fn resolve(&self) -> Result<LeaseRef> {
        let resources = paths::resources(&self.resources)?;
        let inherited =
            inherited_fence(|leased| leased.parse().is_ok_and(|leased: Resource| leased.covers(&resources[0])))?;
        Ok(LeaseRef { resources, fence: self.fence.map(Fence).or(inherited) })
    }
}

impl LeaseRef {
    /// The fence that was given, or else that of the caller's last lease on the resources.
    async fn fence_or_look_up(&self, client: &Client) -> Result<Fence> {
        if let Some(fence) = self.fence {
            return Ok(fence);
        }
        let me = client.me();
        let own_leases = client
            .list_all(|cursor| List { resources: self.resources.clone(), holder: Some(me.clone()), cursor })
            .await?;
        let Some(last) = own_leases.last() else {
            let resources = summarize_resources(&self.resources);
            let message = format!("{me} holds no lease on {resources}; `crewbus lease list` shows who does");
            return Err(Code::StaleFence.because(message).into());
        };
        Ok(last.fence)
    }
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = match command {
        Command::Check { .. } | Command::List { .. } => Intent::Read,
        _ => Intent::Change,
    };
    let client = session.connect(intent).await?;

    match command {
        Command::Acquire { resources, ttl, wait, shared } => {
            let request = Acquire { resources: paths::to_lease(&resources)?, ttl_ms: millis(ttl), shared };
            let reply = client.wait(&request, wait.unwrap_or_default()).await?;
            session.show(&reply, describe_lease)
        }
        Command::Renew { lease, ttl } => {
            let lease = lease.resolve()?;
            let fence = lease.fence_or_look_up(&client).await?;
            let reply = client.call(&Renew { resources: lease.resources, fence, ttl_ms: millis(ttl) }).await?;
            session.show(&reply, describe_lease)
        }
        Command::Check { lease } => {
            let LeaseRef { resources, fence } = lease.resolve()?;
            let reply = client.call(&Check { resources, fence }).await?;
            session.show(&reply, describe_lease)
        }
        Command::Release { lease, force: true } => {
            let ended = client.call(&ForceRelease { resources: lease.resolve()?.resources, fence: None }).await?;
            session.show(&ended, |ended| format!("Ended {}.", pluralize(ended.leases.len(), "lease")))
        }
        Command::Release { lease, force: false } => {
            let lease = lease.resolve()?;
            let fence = lease.fence_or_look_up(&client).await?;
            let reply = client.call(&Release { resources: lease.resources, fence }).await?;
            session.show(&reply, |reply| format!("Released {}.", joined(&reply.lease.resources)))
        }
        Command::List { resources } => {
            let leases = list_leases(paths::resources(&resources)?, &client).await?;
            session.show(&leases, describe_list)
        }
    }
}

/// Reads every page. [`Client::list_all`] would lose the waiters, which come with the first one.
async fn list_leases(resources: Vec<Resource>, client: &Client) -> Result<Leases> {
    let mut request = List { resources, ..List::default() };
    let mut all = client.call(&request).await?;
    while let Some(cursor) = all.cursor.take() {
        request.cursor = Some(cursor);
        let page = client.call(&request).await?;
        all.leases.extend(page.leases);
        all.cursor = page.cursor;
    }
    Ok(all)
}

fn describe_lease(LeaseReply { lease }: &LeaseReply) -> String {
    let resources = joined(&lease.resources);
    sanitize_line(format!("{} holds {resources} for {} (fence {}).", lease.holder, lease_term(lease), lease.fence))
}

fn describe_list(leases: &Leases) -> String {
    if leases.leases.is_empty() && leases.waiters.is_empty() {
        return "Nothing is leased.".to_owned();
    }
    describe_all(leases)
}

/// A table of the leases, followed by the agents that wait.
pub fn describe_all(Leases { leases, waiters, .. }: &Leases) -> String {
    let mut rows = Vec::new();
    for lease in leases {
        rows.push([
            summarize_resources(&lease.resources),
            lease.holder.to_string(),
            lease_term(lease),
            lease.fence.to_string(),
            ago(lease.since),
        ]);
    }
    for waiter in waiters {
        rows.push([
            summarize_resources(&waiter.resources),
            waiter.agent.to_string(),
            "waiting".to_owned(),
            String::new(),
            ago(waiter.since),
        ]);
    }
    table(["RESOURCES", "AGENT", "FOR", "FENCE", "SINCE"], rows)
}
