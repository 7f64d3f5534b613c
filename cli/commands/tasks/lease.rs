//! `crewbus lease`.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::{
    environment::inherited_fence,
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Fence, Resource,
    lease::{Acquire, Check, ForceRelease, Leases, List, Release, Renew},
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
    /// Lease all of the resources, or none
    Acquire {
        /// A path or glob in the current repository, or class:id
        #[arg(required = true, value_name = "RESOURCE")]
        resources: Vec<String>,
        /// How long it lasts unless renewed [default: 30s]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
        /// Wait this long for your turn
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        wait: Option<Duration>,
        /// Let other shared leases overlap it
        #[arg(long)]
        shared: bool,
    },
    /// Restart a lease's countdown
    Renew {
        #[command(flatten)]
        held: Held,
        /// Lengthen the countdown to this
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// Give resources up
    Release {
        #[command(flatten)]
        held: Held,
        /// As the Chief, end every lease on them, whoever holds it
        #[arg(long, conflicts_with = "fence")]
        force: bool,
    },
    /// Exit 0 if you hold the resources
    Check {
        #[command(flatten)]
        held: Held,
    },
    /// List leases and waiters
    List {
        /// Only those that overlap these
        #[arg(value_name = "RESOURCE")]
        resources: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Held {
    /// A path or glob in the current repository, or class:id
    #[arg(required = true, value_name = "RESOURCE")]
    resources: Vec<String>,
    /// The lease's fence [default: CREWBUS_FENCE, or else looked up]
    #[arg(long, value_name = "N")]
    fence: Option<u64>,
}

impl Held {
    fn read(&self) -> Result<(Vec<Resource>, Option<Fence>)> {
        let resources = paths::resources(&self.resources)?;
        let inherited = inherited_fence(|key| key.parse().is_ok_and(|held: Resource| held.covers(&resources[0])))?;
        Ok((resources, self.fence.map(Fence).or(inherited)))
    }

    async fn with_fence(&self, client: &Client) -> Result<(Vec<Resource>, Fence)> {
        let (resources, given) = self.read()?;
        if let Some(fence) = given {
            return Ok((resources, fence));
        }
        let own = client
            .list_all(|cursor| List { resources: resources.clone(), holder: Some(client.me().clone()), cursor })
            .await?;
        let missing = format!(
            "{} holds no lease on {}; `crewbus lease list` shows who does",
            client.me(),
            summarize_resources(&resources)
        );
        Ok((resources, own.last().ok_or_else(|| Code::StaleFence.because(missing))?.fence))
    }
}

/// What ends a lease.
pub fn describe_all(all: &Leases) -> String {
    let held = all.leases.iter().map(|lease| {
        [
            summarize_resources(&lease.resources),
            lease.holder.to_string(),
            lease_term(lease),
            lease.fence.to_string(),
            ago(lease.since),
        ]
    });
    let waiting = all.waiters.iter().map(|waiter| {
        [
            summarize_resources(&waiter.resources),
            waiter.agent.to_string(),
            "waiting".to_owned(),
            String::new(),
            ago(waiter.since),
        ]
    });
    table(["RESOURCES", "AGENT", "FOR", "FENCE", "SINCE"], held.chain(waiting))
}

pub async fn list(client: &Client, request: List) -> Result<Leases> {
    let mut all = client.call(&request).await?;
    while let Some(cursor) = all.cursor.take() {
        let page = client.call(&List { cursor: Some(cursor), ..request.clone() }).await?;
        all.leases.extend(page.leases);
        all.cursor = page.cursor;
    }
    Ok(all)
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let reads = matches!(command, Command::Check { .. } | Command::List { .. });
    let client = session.connect(if reads { Intent::Read } else { Intent::Change }).await?;
    let reply = match command {
        Command::Acquire { resources, ttl, wait, shared } => {
            client
                .wait(
                    &Acquire { resources: paths::to_lease(&resources)?, ttl_ms: millis(ttl), shared },
                    wait.unwrap_or_default(),
                )
                .await?
        }
        Command::Renew { held, ttl } => {
            let (resources, fence) = held.with_fence(&client).await?;
            client.call(&Renew { resources, fence, ttl_ms: millis(ttl) }).await?
        }
        Command::Check { held } => {
            let (resources, fence) = held.read()?;
            client.call(&Check { resources, fence }).await?
        }
        Command::Release { held, force: true } => {
            let ended = client.call(&ForceRelease { resources: held.read()?.0 }).await?;
            return session.show(&ended, |ended| format!("Ended {}.", pluralize(ended.leases.len(), "lease")));
        }
        Command::Release { held, force: false } => {
            let (resources, fence) = held.with_fence(&client).await?;
            let reply = client.call(&Release { resources, fence }).await?;
            return session.show(&reply, |reply| format!("Released {}.", joined(&reply.lease.resources)));
        }
        Command::List { resources } => {
            let all = list(&client, List { resources: paths::resources(&resources)?, ..List::default() }).await?;
            return session.show(&all, |all| {
                if all.leases.is_empty() && all.waiters.is_empty() {
                    "Nothing is leased.".to_owned()
                } else {
                    describe_all(all)
                }
            });
        }
    };
    session.show(&reply, |reply| {
        let lease = &reply.lease;
        sanitize_line(format!(
            "{} holds {} for {} (fence {}).",
            lease.holder,
            joined(&lease.resources),
            lease_term(lease),
            lease.fence
        ))
    })
}
