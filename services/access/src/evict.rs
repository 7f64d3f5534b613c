//! Closes the connections that were admitted under an older generation of their name, as after a revocation. The
//! services refuse a revoked name's requests anyway, but its connections would still receive what they subscribe to.
//!
//! Each sweep compares all of the broker's connections with the service's state, instead of acting on one event. So a
//! crash between a revocation and the eviction loses nothing.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use async_nats::{Message, Subscriber};
use crewbus_nats::{CREW_ACCOUNT, Client, LedgerStream, ServiceConnections};
use crewbus_protocol::{ServiceName, access::List};
use crewbus_replica::Beacon;
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use serde_json::{Value, json};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep, timeout},
};

use crate::broker_user::BrokerUser;

/// A connection that was admitted just before a revocation may take this long to appear in the broker's list.
const SECOND_SWEEP_DELAY: Duration = Duration::from_secs(4);
/// While many tokens are being issued, this lets one sweep serve for several changes.
const PAUSE_AFTER_SWEEP: Duration = Duration::from_millis(200);
/// How long to wait for the first broker to list its connections.
const FIRST_BROKER_TIMEOUT: Duration = Duration::from_secs(4);
/// How long to wait for each further broker of a cluster. It is not known how many there are.
const NEXT_BROKER_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_LISTED_CONNECTIONS: usize = 1_000_000;

/// The current generation of each name that has a later one than its first, by [`BrokerUser::identity`].
type Generations = HashMap<String, u64>;

/// Sweeps after each change of tokens, and once more a little later, until it is dropped.
pub fn watch(connections: ServiceConnections, stream: LedgerStream) -> BoxFuture<'static, Result<()>> {
    Box::pin(sweep_after_changes(connections, stream))
}

/// The leader's beacons show when the tokens have changed. They come often enough to serve as the clock too.
async fn sweep_after_changes(connections: ServiceConnections, stream: LedgerStream) -> Result<()> {
    let access = connections.service_client(&stream.workspace, ServiceName::Access).await?;
    let mut beacons = connections.ledger.subscribe(stream.internal_subject("beacon", ServiceName::Access)).await?;
    let mut last_swept_seq = None;
    let mut second_sweep_at = None;

    while let Some(message) = newest_message(&mut beacons).await {
        let beacon: Beacon = serde_json::from_slice(&message.payload)?;
        let has_changed = last_swept_seq.is_none_or(|swept| swept < beacon.last_update_seq);
        let is_second_sweep_due = second_sweep_at.is_some_and(|due| Instant::now() >= due);
        if !has_changed && !is_second_sweep_due {
            continue;
        }

        match sweep(&connections, &access).await {
            Ok(()) => {
                last_swept_seq = Some(beacon.last_update_seq);
                second_sweep_at = if has_changed { Some(Instant::now() + SECOND_SWEEP_DELAY) } else { None };
            }
            // The next beacon causes another try.
            Err(error) => tracing::warn!("revoked connections could not be closed yet: {error:#}"),
        }
        sleep(PAUSE_AFTER_SWEEP).await;
    }
    Ok(())
}

/// Waits for a message, and skips to the last of those that have arrived already.
async fn newest_message(subscriber: &mut Subscriber) -> Option<Message> {
    let mut newest = subscriber.next().await?;
    // Without `unconstrained`, Tokio would make this task yield after a while, which would look like an empty queue.
    while let Some(newer) = unconstrained(subscriber.next()).now_or_never().flatten() {
        newest = newer;
    }
    Some(newest)
}

/// Asks every broker for its connections, and closes the outdated ones.
async fn sweep(connections: &ServiceConnections, access: &Client) -> Result<()> {
    let generations = current_generations(access).await?;
    if generations.is_empty() {
        return Ok(());
    }

    let system = &connections.system;
    let inbox = system.new_inbox();
    let mut replies = system.subscribe(inbox.clone()).await?;
    let query = json!({ "auth": true, "acc": CREW_ACCOUNT, "limit": MAX_LISTED_CONNECTIONS });
    system.publish_with_reply("$SYS.REQ.SERVER.PING.CONNZ", inbox, query.to_string().into()).await?;

    let mut next_reply = timeout(FIRST_BROKER_TIMEOUT, replies.next()).await?;
    while let Some(reply) = next_reply {
        close_outdated(system, &serde_json::from_slice(&reply.payload)?, &generations).await?;
        // A timeout here means that every broker has replied.
        next_reply = timeout(NEXT_BROKER_TIMEOUT, replies.next()).await.unwrap_or(None);
    }
    Ok(())
}

async fn current_generations(access: &Client) -> Result<Generations> {
    let mut generations = Generations::new();
    for member in access.list_all(|cursor| List { cursor }).await? {
        if member.generation > 0 {
            let user = BrokerUser::new(access.workspace(), &member);
            generations.insert(user.identity, user.generation);
        }
    }
    Ok(generations)
}

/// Closes the outdated connections in one broker's reply to `CONNZ`.
async fn close_outdated(system: &async_nats::Client, listing: &Value, generations: &Generations) -> Result<()> {
    let Some(listed_connections) = listing["data"]["connections"].as_array() else { return Ok(()) };
    let broker_id = listing["server"]["id"].as_str().unwrap_or_default();
    for connection in listed_connections {
        if is_outdated(connection, generations) {
            let body = json!({ "cid": connection["cid"] });
            system.request(format!("$SYS.REQ.SERVER.{broker_id}.KICK"), body.to_string().into()).await?;
        }
    }
    Ok(())
}

fn is_outdated(connection: &Value, generations: &Generations) -> bool {
    let Some(user) = connection["authorized_user"].as_str().and_then(BrokerUser::parse) else { return false };
    generations.get(&user.identity).is_some_and(|current| *current > user.generation)
}
