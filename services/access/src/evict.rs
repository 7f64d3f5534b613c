//! Closes the connections of revoked tokens. The services refuse them anyway, but they could still listen.
//!
//! It compares the broker's connections with the ledger rather than acting on one event, so a crash between the
//! revocation and the eviction loses nothing.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use crewbus_nats::{CREW_ACCOUNT, Client, LedgerStream, ServiceConnections};
use crewbus_protocol::{ServiceName, access::List};
use crewbus_replica::Beacon;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep, timeout},
};

/// A connection that was admitted just before a revocation may take this long to appear in the broker's list.
const STRAGGLERS: Duration = Duration::from_secs(4);
/// How long to wait for a further broker of a cluster to answer.
const GATHER: Duration = Duration::from_millis(200);
const MAX_CONNECTIONS: usize = 1_000_000;

/// Sweeps after each change of tokens, and once more a little later, until it is dropped.
pub async fn watch(links: ServiceConnections, stream: LedgerStream) -> Result<()> {
    let access = links.service_client(&stream.workspace, ServiceName::Access).await?;
    let mut beacons = links.ledger.subscribe(stream.internal_subject("beacon", ServiceName::Access)).await?;
    let (mut swept, mut again) = (None, None);
    while let Some(mut beacon) = beacons.next().await {
        while let Some(Some(newer)) = unconstrained(beacons.next()).now_or_never() {
            beacon = newer;
        }
        let news = serde_json::from_slice::<Beacon>(&beacon.payload)?.last_update_seq;
        let is_fresh = swept < Some(news);
        if is_fresh || again.is_some_and(|at| Instant::now() >= at) {
            match sweep(&links, &access).await {
                Ok(()) => (swept, again) = (Some(news), is_fresh.then(|| Instant::now() + STRAGGLERS)),
                Err(error) => tracing::warn!("revoked connections could not be closed yet: {error:#}"),
            }
            // While many tokens are being issued, one sweep serves for all the beacons of a moment.
            sleep(GATHER).await;
        }
    }
    Ok(())
}

async fn sweep(links: &ServiceConnections, access: &Client) -> Result<()> {
    let members = access.list_all(|cursor| List { cursor }).await?.into_iter().filter(|member| member.generation > 0);
    let current: HashMap<_, _> =
        members.map(|member| (format!("{}.{}", access.workspace(), member.name), member.generation)).collect();
    if current.is_empty() {
        return Ok(());
    }
    let is_outdated = |connection: &&Value| {
        let user = connection["authorized_user"].as_str().and_then(|user| user.rsplit_once('.'));
        user.is_some_and(|(name, generation)| generation.parse::<u64>().is_ok_and(|own| current.get(name) > Some(&own)))
    };
    let inbox = links.system.new_inbox();
    let mut answers = links.system.subscribe(inbox.clone()).await?;
    let query = json!({ "auth": true, "acc": CREW_ACCOUNT, "limit": MAX_CONNECTIONS }).to_string();
    links.system.publish_with_reply("$SYS.REQ.SERVER.PING.CONNZ", inbox, query.into()).await?;
    let mut next = Some(timeout(STRAGGLERS, answers.next()).await?);
    while let Some(Some(answer)) = next {
        let answer: Value = serde_json::from_slice(&answer.payload)?;
        let kick = format!("$SYS.REQ.SERVER.{}.KICK", answer["server"]["id"].as_str().unwrap_or_default());
        for connection in answer["data"]["connections"].as_array().into_iter().flatten().filter(is_outdated) {
            links.system.request(kick.clone(), json!({ "cid": connection["cid"] }).to_string().into()).await?;
        }
        next = timeout(GATHER, answers.next()).await.ok();
    }
    Ok(())
}
