//! Carries out a replica's outputs.
//!
//! Whatever has to wait for the broker is spawned as an operation, and its result comes back as an input.

use anyhow::Result;
use async_nats::RequestErrorKind;
use crewbus_protocol::{ServiceName, subject::OutboundSubject};
use crewbus_replica::{Input, Output, WriteResult};
use tokio::time::Instant;
use tracing::Instrument;

use super::{Host, index::DiskIndex, subjects, subscribe_all};
use crate::publish::{is_connected, publish_or_drop, send_reply};

impl Host<'_> {
    pub(super) async fn perform(&mut self, output: Output) -> Result<()> {
        let crew = &self.context.connections.crew;
        let ledger = &self.context.connections.ledger;
        let stream = self.stream;

        match output {
            Output::Append { id, expected, text } => self.spawn_append(id, expected, text),
            Output::Barrier { id, expected } => self.spawn_barrier(id, expected),
            Output::Read { id, service, after } => self.spawn_read(id, service, after),
            Output::ReadAnswers { id, after } => self.spawn_read_answers(id, after),
            Output::Probe => self.spawn_probe(),
            Output::Snapshot { seq, text } => self.spawn_save_snapshot(seq, text),
            Output::Listen(true) => self.start_listening().await?,
            Output::Listen(false) => {
                self.requests.clear();
                self.peer_messages.clear();
            }
            Output::Reply { to, body } => self.reply(to, body).await,
            Output::Publish { subject, body } => {
                publish_or_drop(crew, stream.workspace.outbound_subject(&subject), None, body.into()).await;
            }
            Output::Event { kind, body, agent_id, ts, trace } => {
                if let Some(traceparent) = &trace {
                    self.spans.record_event(&kind, agent_id, ts, traceparent);
                }
                if let Some(body) = body {
                    publish_or_drop(
                        crew,
                        stream.workspace.outbound_subject(&OutboundSubject::Event(kind)),
                        trace,
                        body.into(),
                    )
                    .await;
                }
            }
            Output::Peer { to, message } => {
                let body = serde_json::to_vec(&message)?;
                publish_or_drop(ledger, subjects::service_messages(stream, to), None, body).await;
            }
            Output::Beacon(beacon) => {
                let body = serde_json::to_vec(&beacon)?;
                publish_or_drop(ledger, subjects::beacon(stream, self.service), None, body).await;
            }
            Output::RecordStored(seq) => {
                // On the crew connection it travels with the replies, and so costs no socket write of its own.
                publish_or_drop(crew, subjects::stored(stream, self.service), None, seq.to_string().into()).await;
            }
            Output::Archive { seq, items } => {
                if let Some(index) = self.index {
                    index.put(seq, items);
                }
            }
            Output::Deposed => unreachable!("the event loop ends at this output"),
        }
        Ok(())
    }

    pub(super) async fn reply(&mut self, reply_to: String, body: String) {
        self.spans.end_request(&reply_to, &body);
        if body.starts_with(r#"{"ok":false"#) {
            self.metrics.lock().refusals += 1;
        }
        let crew = &self.context.connections.crew;
        if is_connected(crew) {
            send_reply(crew, reply_to, body).await;
        }
    }

    async fn start_listening(&mut self) -> Result<()> {
        let connections = &self.context.connections;
        self.requests = subscribe_all(&connections.crew, self.decoder.subjects(self.service)).await?;

        let peer_subjects =
            vec![subjects::service_messages(self.stream, self.service), subjects::probe(self.stream, self.service)];
        self.peer_messages = subscribe_all(&connections.ledger, peer_subjects).await?;
        Ok(())
    }

    fn spawn_append(&mut self, id: u64, expected_seq: u64, text: String) {
        let service = self.service;
        let stream = self.stream.clone();
        let metrics = self.metrics.clone();
        let started = Instant::now();
        self.operations.spawn(async move {
            let record_bytes = text.len() as u64;
            let result = stream.append(service, expected_seq, text).await;
            if let WriteResult::StoredAt(_) = result {
                let mut metrics = metrics.lock();
                metrics.records += 1;
                metrics.record_bytes += record_bytes;
                metrics.write_seconds += started.elapsed().as_secs_f64();
            }
            Some(Input::Written { id, result })
        });
    }

    fn spawn_barrier(&mut self, id: u64, expected_seq: u64) {
        let service = self.service;
        let stream = self.stream.clone();
        let metrics = self.metrics.clone();
        let started = Instant::now();
        self.operations.spawn(async move {
            let result = stream.write_barrier(service, expected_seq).await;
            if let WriteResult::StoredAt(_) = result {
                let mut metrics = metrics.lock();
                metrics.barriers += 1;
                metrics.write_seconds += started.elapsed().as_secs_f64();
            }
            Some(Input::Written { id, result })
        });
    }

    /// `service` is our own, or one that we follow.
    fn spawn_read(&mut self, id: u64, service: ServiceName, after_seq: u64) {
        let stream = self.stream.clone();
        let read = async move {
            let result = stream.read_records(service.as_str(), after_seq).await.map_err(describe_read_error);
            Some(Input::Read { id, result })
        };
        self.operations.spawn(read.in_current_span());
    }

    fn spawn_read_answers(&mut self, id: u64, after_seq: u64) {
        let service = self.service;
        let stream = self.stream.clone();
        let read = async move {
            let result = stream.read_answers(service, after_seq).await.map_err(describe_read_error);
            Some(Input::AnswersRead { id, result })
        };
        self.operations.spawn(read.in_current_span());
    }

    fn spawn_probe(&mut self) {
        let ledger = self.context.connections.ledger.clone();
        let subject = subjects::probe(self.stream, self.service);
        let process_id = self.context.process_id.clone();
        self.operations.spawn(async move {
            match ledger.request(subject, process_id.into()).await {
                Err(error) if error.kind() == RequestErrorKind::NoResponders => Some(Input::NoLeader),
                // A timeout does not show that there is no leader. If there is none, the lack of beacons will.
                _ => None,
            }
        });
    }

    fn spawn_save_snapshot(&mut self, seq: u64, text: String) {
        let service = self.service;
        let stream = self.stream.clone();
        let index_save = self.index.as_mut().map(DiskIndex::start_save);
        let save = async move {
            // A snapshot that is ahead of the index cannot be used, so the index goes first.
            if let Some(index_save) = index_save {
                index_save.finished().await;
            }
            match stream.save_snapshot(service, seq, text).await {
                Ok(()) => tracing::debug!("saved a snapshot at record {seq}"),
                Err(error) => {
                    tracing::warn!(
                        "a snapshot of {service} was not saved, so its next start will take longer: {error:#}"
                    );
                }
            }
            None
        };
        self.operations.spawn(save.in_current_span());
    }
}

/// The replica decides what to do about a failed read, and only needs the reason as text.
fn describe_read_error(error: anyhow::Error) -> String {
    tracing::debug!("a read of the ledger failed: {error:#}");
    format!("{error:#}")
}
