//! Sends usage to the bus in order, and keeps each report in a file until the bus has it.
//!
//! A report is repeated under one request id for as long as the bus is away, so it counts once. If the agent exits
//! meanwhile, its next run in the same slot sends the report. No agent can write to that folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_exec::SlotPaths;
use crewbus_nats::{Client, retry_transient};
use crewbus_protocol::{
    Name, Verb, sha256,
    usage::{MAX_SAMPLES, RecordUsage, Recorded, Sample},
};
use serde_json::json;
use tokio::sync::{mpsc, watch};
use uuid::Uuid;

use crate::{heartbeat::StatusReporter, log};

/// The end of the outbox at which reports are added.
pub struct Outbox {
    agent: Name,
    folder: PathBuf,
    /// It needs no bound, because a reader yields a limited number of calls.
    queue: mpsc::UnboundedSender<Report>,
}

/// The end that sends them.
pub struct ReportSender {
    client: Client,
    status: Option<StatusReporter>,
    /// The files that earlier runs have left.
    leftover_files: Vec<PathBuf>,
    queue: mpsc::UnboundedReceiver<Report>,
}

struct Report {
    /// Its name is the request's id.
    file: PathBuf,
    request: RecordUsage,
}

impl Outbox {
    pub fn open(slot: &SlotPaths, client: Client, status: Option<StatusReporter>) -> (Self, ReportSender) {
        let agent = client.me().clone();
        let folder = slot.root.join("unsent-usage").join(sha256(format!("{} {agent}", client.workspace())));
        let leftover_files = files_in(&folder).unwrap_or_else(|error| {
            log::warn(&agent, format!("cannot look for unsent usage in {}: {error}", folder.display()));
            Vec::new()
        });

        let (queue, receiver) = mpsc::unbounded_channel();
        // The usage has happened, even if the bus no longer accepts the agent's run.
        let sender = ReportSender { client: client.with_run(None), status, leftover_files, queue: receiver };
        (Self { agent, folder, queue }, sender)
    }

    pub fn add(&self, samples: &[Sample]) {
        for samples in samples.chunks(MAX_SAMPLES) {
            let request = RecordUsage { samples: samples.to_vec(), from_wrapper: true };
            let file = self.folder.join(Uuid::new_v4().to_string());
            if let Err(error) = fs::create_dir_all(&self.folder).and_then(|()| fs::write(&file, request.encode())) {
                log::warn(&self.agent, format!("cannot keep a report of usage in {}: {error}", file.display()));
            }
            // This fails only when the program is exiting, and then the file remains.
            _ = self.queue.send(Report { file, request });
        }
    }
}

impl ReportSender {
    /// Sends reports until the outbox is dropped. `over_budget` gets what the bus says of the budgets after each.
    pub async fn send_all(mut self, over_budget: watch::Sender<Option<String>>) {
        for file in std::mem::take(&mut self.leftover_files) {
            match read_request(&file) {
                Ok(request) => _ = self.send(&Report { file, request }).await,
                Err(error) => {
                    log::warn(self.client.me(), format!("cannot send the usage in {}: {error}", file.display()));
                    self.remove(&file);
                }
            }
        }

        while let Some(report) = self.queue.recv().await {
            let Some(recorded) = self.send(&report).await else { continue };
            over_budget.send_replace(recorded.over_budget);
            // Heartbeats name no model and no kinds, so they must never be the first to tell the bus of a token.
            if let Some(status) = &self.status {
                for sample in &report.request.samples {
                    status.with_status(|status| status.usage += sample.usage.tokens);
                }
            }
        }
    }

    /// Returns `None` if the bus has refused the report.
    async fn send(&self, report: &Report) -> Option<Recorded> {
        let mut body = json!(report.request);
        body["request_id"] = json!(report.file.file_name().map(|name| name.to_string_lossy()));
        let activity = format!("[{}] recording usage", self.client.me());
        let reply = retry_transient(&activity, || self.client.call_untyped(RecordUsage::spec(), &body)).await;
        self.remove(&report.file);

        match reply {
            Ok(reply) => serde_json::from_value(reply).ok(),
            Err(refusal) => {
                log::warn(self.client.me(), format!("the bus refused a report of usage: {refusal}"));
                None
            }
        }
    }

    fn remove(&self, file: &Path) {
        if let Err(error) = crewbus_exec::files::remove(file) {
            log::warn(self.client.me(), format!("cannot remove {}: {error}", file.display()));
        }
    }
}

/// The files in a folder that may not exist, oldest first.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    if folder.try_exists()? {
        for entry in fs::read_dir(folder)? {
            files.push(entry?.path());
        }
    }
    files.sort_by_cached_key(|file| file.metadata().and_then(|metadata| metadata.modified()).ok());
    Ok(files)
}

fn read_request(file: &Path) -> Result<RecordUsage> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}
