//! NATS service discovery, for operators who have the services' credentials.
//!
//! It is in the ledger's account, so no agent can ask. The library's own service type insists on queue groups, which
//! a leader must not use, so the three replies are written here.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use crewbus_protocol::{ServiceName, Workspace};
use futures_util::{StreamExt, stream::select_all};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

use crate::Links;

/// How long to wait for one more process to answer.
const GATHER: Duration = Duration::from_millis(150);

/// What one process has done for one service of one workspace, since it started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Meter {
    pub leading: bool,
    pub takeovers: u64,
    pub requests: u64,
    pub refusals: u64,
    pub records: u64,
    pub record_bytes: u64,
    pub barriers: u64,
    /// From sending each record or barrier to its answer.
    pub write_seconds: f64,
}

pub(crate) type SharedMeter = Arc<Mutex<Meter>>;

#[derive(Clone, Default)]
pub struct Meters(Arc<Mutex<BTreeMap<(ServiceName, Workspace), SharedMeter>>>);

impl Meters {
    pub(crate) fn of(&self, service: ServiceName, workspace: &Workspace) -> SharedMeter {
        self.0.lock().expect("no holder panics").entry((service, workspace.clone())).or_default().clone()
    }

    /// Whether this process leads that service just now.
    pub fn leads(&self, service: ServiceName, workspace: &Workspace) -> bool {
        self.of(service, workspace).lock().expect("no holder panics").leading
    }

    fn read(&self, service: ServiceName) -> Vec<Reading> {
        let all = self.0.lock().expect("no holder panics");
        let own = all.iter().filter(|((own, _), _)| *own == service);
        own.map(|((_, workspace), meter)| Reading {
            name: workspace.clone(),
            data: meter.lock().expect("no holder panics").clone(),
        })
        .collect()
    }
}

/// One service in one process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Instance {
    /// The process's.
    pub id: String,
    pub version: String,
    pub metadata: Place,
    /// One for each workspace.
    pub endpoints: Vec<Reading>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    pub service: ServiceName,
    pub host: String,
    pub pid: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reading {
    pub name: Workspace,
    pub data: Meter,
}

/// Answers `$SRV.PING`, `INFO` and `STATS` for one service until it is dropped.
pub async fn answer(links: Links, process: String, place: Place, meters: Meters) -> Result<()> {
    let (service, started, mut subscriptions) = (place.service, chrono::Utc::now(), Vec::new());
    let name = format!("crewbus-{service}");
    for subject in ["$SRV.*".to_owned(), format!("$SRV.*.{name}"), format!("$SRV.*.{name}.{process}")] {
        subscriptions.push(links.ledger.subscribe(subject).await?);
    }
    let mut questions = select_all(subscriptions);
    while let Some(question) = questions.next().await {
        let (Some(verb @ ("PING" | "INFO" | "STATS")), Some(reply_to)) =
            (question.subject.split('.').nth(1), question.reply.clone())
        else {
            continue;
        };
        let endpoints = meters.read(service).into_iter().map(|Reading { name, data }| {
            json!({
                "subject": name.commands(service), "name": name, "queue_group": "", "num_requests": data.requests, "num_errors": data.refusals,
                "last_error": "", "processing_time": 0, "average_processing_time": 0, "data": data,
            })
        });
        let answer = json!({
            "type": format!("io.nats.micro.v1.{}_response", verb.to_lowercase()), "name": name, "id": process, "metadata": place,
            "version": env!("CARGO_PKG_VERSION"), "description": format!("The {service} service of crewbus"), "started": started,
            "endpoints": if verb == "PING" { Vec::new() } else { endpoints.collect() },
        });
        _ = links.ledger.publish(reply_to, answer.to_string().into()).await;
    }
    Ok(())
}

/// Every instance that answers.
pub async fn instances(links: &Links) -> Result<Vec<Instance>> {
    let (inbox, mut found) = (links.ledger.new_inbox(), Vec::new());
    let mut answers = links.ledger.subscribe(inbox.clone()).await?;
    links.ledger.publish_with_reply("$SRV.STATS", inbox, "".into()).await?;
    while let Ok(Some(answer)) = timeout(if found.is_empty() { 10 * GATHER } else { GATHER }, answers.next()).await
        && answer.status.is_none()
    {
        found.extend(serde_json::from_slice::<Instance>(&answer.payload));
    }
    found.sort_by(|a, b| (a.metadata.service, &a.id).cmp(&(b.metadata.service, &b.id)));
    Ok(found)
}
