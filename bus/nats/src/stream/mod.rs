//! A workspace's ledger on JetStream: one stream, and one subject for each service's records.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_nats::{HeaderMap, Request, StatusCode};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use crewbus_protocol::{ServiceName, Timestamp, Workspace, limits};
use crewbus_replica::{Answers, Stored, Written};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;
use uuid::Uuid;

use crate::chunks::Manifest;

/// A write that goes unanswered this long is sent again. Its condition makes that safe.
const WRITE_TIMEOUT: Duration = Duration::from_millis(750);
const READ_TIMEOUT: Duration = Duration::from_secs(2);
/// The least that a broker allows. No write has an id, yet a broker that starts reads this much of the past to find them.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);
const PAGE_RECORDS: usize = 512;
const PAGE_BYTES: usize = 4 * limits::MIB;
/// A larger record would not fit the broker's default limit on a message, so it goes in chunks.
pub(crate) const RECORD_BYTES: usize = 960 * limits::KIB;

const WRONG_LAST_SEQUENCE: u64 = 10071;
/// On a cluster: another write to the subject is in flight.
const WRITE_IN_FLIGHT: u64 = 10164;
const TEMPORARILY_UNAVAILABLE: u64 = 10008;
const STREAM_NOT_FOUND: u64 = 10059;
const NO_MESSAGE: u64 = 10037;

#[derive(Clone)]
pub struct Stream {
    pub(crate) nats: async_nats::Client,
    pub workspace: Workspace,
    /// Tells this ledger from any other that has had the same name.
    pub(crate) id: String,
}

fn error_code(reply: &Value) -> Option<u64> {
    reply["error"]["err_code"].as_u64()
}

fn successful(reply: Value) -> Result<Value> {
    match reply["error"]["description"].as_str() {
        Some(why) => bail!("the broker says: {why}"),
        None => Ok(reply),
    }
}

impl Stream {
    /// The workspace's stream, if it has one.
    pub async fn find(nats: &async_nats::Client, workspace: &Workspace) -> Result<Option<Self>> {
        let stream = Self { nats: nats.clone(), workspace: workspace.clone(), id: String::new() };
        let info = stream.api("STREAM.INFO", Value::Null).await?;
        if error_code(&info) == Some(STREAM_NOT_FOUND) {
            return Ok(None);
        }
        let id = successful(info)?["config"]["metadata"]["crewbus.id"].as_str().map(str::to_owned);
        Ok(Some(Self {
            id: id.with_context(|| format!("the stream {} was not made by crewbus", stream.name()))?,
            ..stream
        }))
    }

    /// The workspace's stream, made now if need be.
    pub async fn open(nats: &async_nats::Client, workspace: &Workspace, replicas: u8) -> Result<Self> {
        if let Some(stream) = Self::find(nats, workspace).await? {
            return Ok(stream);
        }
        let stream = Self { nats: nats.clone(), workspace: workspace.clone(), id: Uuid::new_v4().to_string() };
        let config = json!({
            "name": stream.name(), "subjects": [stream.subject(">")], "storage": "file", "num_replicas": replicas,
            "retention": "limits", "discard": "new", "allow_direct": true, "allow_rollup_hdrs": true, "deny_delete": true,
            "duplicate_window": DUPLICATE_WINDOW.as_nanos() as u64, "metadata": { "crewbus.id": stream.id },
        });
        match successful(stream.api("STREAM.CREATE", config).await?) {
            Ok(_) => Ok(stream),
            // Another process may have made it first.
            Err(error) => {
                Self::find(nats, workspace).await?.ok_or(error.context("the ledger's stream could not be made"))
            }
        }
    }

    /// The workspaces that the broker has.
    pub async fn workspaces(nats: &async_nats::Client) -> Result<Vec<Workspace>> {
        let mut names: Vec<Value> = Vec::new();
        loop {
            let query = json!({ "subject": "ledger.>", "offset": names.len() }).to_string();
            let page = nats.request("$JS.API.STREAM.NAMES", query.into()).await.context("JetStream does not answer")?;
            let page = successful(serde_json::from_slice(&page.payload)?)?;
            names.extend(page["streams"].as_array().cloned().unwrap_or_default());
            if page["streams"][0].is_null() || page["total"].as_u64() <= Some(names.len() as u64) {
                return Ok(names
                    .iter()
                    .filter_map(|name| name.as_str()?.strip_prefix("CREWBUS_")?.parse().ok())
                    .collect());
            }
        }
    }

    /// The sequence of its last message.
    pub async fn last_seq(&self) -> Result<u64> {
        Ok(self.info().await?["state"]["last_seq"].as_u64().unwrap_or(0))
    }

    /// Removes a service's records that come before `seq`, with their chunks. The record at `seq` stays, as one must.
    pub async fn drop_before(&self, service: ServiceName, seq: u64) -> Result<()> {
        let (subject, mut newest) = (self.subject(service), 0);
        // A record's chunks come just before it, so those up to the last record dropped are no longer needed.
        while let Some(last) =
            self.read(service.as_str(), newest).await?.iter().map(|record| record.seq).rfind(|own| *own < seq)
        {
            newest = last;
        }
        if newest > 0 {
            self.purge(subject, seq).await?;
            self.purge(self.subject(format!("{service}.chunk.>")), newest).await?;
        }
        Ok(())
    }

    fn name(&self) -> String {
        format!("CREWBUS_{}", self.workspace)
    }

    pub(crate) fn subject(&self, tail: impl std::fmt::Display) -> String {
        format!("ledger.{}.{tail}", self.workspace)
    }

    /// A subject beside the ledger, on which services speak to each other and nothing is stored.
    pub fn beside(&self, purpose: &str, service: impl std::fmt::Display) -> String {
        format!("bus.{}.{purpose}.{service}", self.workspace)
    }

    async fn api(&self, operation: &str, body: Value) -> Result<Value> {
        let payload = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let request = Request::new().payload(payload).timeout(Some(READ_TIMEOUT));
        let reply = self.nats.send_request(format!("$JS.API.{operation}.{}", self.name()), request).await;
        Ok(serde_json::from_slice(&reply.context("JetStream does not answer")?.payload)?)
    }

    pub(crate) async fn info(&self) -> Result<Value> {
        successful(self.api("STREAM.INFO", Value::Null).await?)
    }

    pub(crate) async fn purge(&self, filter: String, before: u64) -> Result<()> {
        successful(self.api("STREAM.PURGE", json!({ "filter": filter, "seq": before })).await?).map(drop)
    }

    pub(crate) async fn append(&self, service: ServiceName, expected: u64, text: String) -> Written {
        let payload = match text.len() > RECORD_BYTES {
            true => match self.put_chunks(&format!("{service}.chunk"), text.into()).await {
                Ok((manifest, _)) => manifest.to_bytes(),
                Err(failure) => return failure,
            },
            false => text.into(),
        };
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Expected-Last-Subject-Sequence", expected.to_string());
        self.publish(self.subject(service), headers, payload).await
    }

    /// Each barrier replaces the last, so they take no room.
    pub(crate) async fn barrier(&self, service: ServiceName, expected: u64) -> Written {
        let mut headers = replacing();
        headers.insert("Nats-Expected-Last-Subject-Sequence", expected.to_string());
        headers.insert("Nats-Expected-Last-Subject-Sequence-Subject", self.subject(service));
        self.publish(self.subject(format!("{service}.barrier")), headers, Bytes::new()).await
    }

    pub(crate) async fn publish(&self, subject: String, headers: HeaderMap, payload: Bytes) -> Written {
        let request = Request::new().headers(headers).payload(payload).timeout(Some(WRITE_TIMEOUT));
        let reply = self.nats.send_request(subject, request).await;
        let Some(ack) = reply.ok().and_then(|reply| serde_json::from_slice::<Value>(&reply.payload).ok()) else {
            return Written::Unknown;
        };
        match (error_code(&ack), ack["error"]["description"].as_str()) {
            (Some(WRONG_LAST_SEQUENCE), _) => Written::Conflict,
            (Some(WRITE_IN_FLIGHT | TEMPORARILY_UNAVAILABLE), _) => Written::Unknown,
            (_, Some(why)) => Written::Refused(why.to_owned()),
            (_, None) => ack["seq"].as_u64().map_or(Written::Unknown, Written::At),
        }
    }

    /// The next records of a service, or with `*` of all. An empty page is the stream leader's word that none follow.
    pub async fn read(&self, service: &str, after: u64) -> Result<Vec<Stored>> {
        self.read_up_to(PAGE_RECORDS, service, after).await
    }

    /// The answers in a service's next record or, if that has been archived, all that its base has.
    pub(crate) async fn recall(&self, service: ServiceName, after: u64) -> Result<Answers> {
        let next = self.read_up_to(1, service.as_str(), after).await?;
        // An archive stores its base before it drops a record, so asking in this order misses neither.
        if self.base_seq(service).await? > after {
            return Ok(self.get_base(service).await?.context("the base is damaged")?.answers);
        }
        Ok(next.first().context("its record is missing")?.answers()?)
    }

    async fn read_up_to(&self, count: usize, service: &str, after: u64) -> Result<Vec<Stored>> {
        let query = json!({ "seq": after + 1, "next_by_subj": self.subject(service) });
        // Any replica answers a direct get, quickly and in bulk. It may be behind, but what it has is committed.
        let mut messages = self.get_many(query.clone(), count).await;
        if messages.is_empty() {
            messages.extend(self.get(query).await?);
        }
        let mut records = Vec::new();
        for Kept { seq, subject, mut payload } in messages {
            let service: ServiceName =
                subject.rsplit('.').next().unwrap_or_default().parse().map_err(anyhow::Error::msg)?;
            if let Some(manifest) = Manifest::read(&payload) {
                let whole = self.get_chunks(&format!("{service}.chunk"), &manifest).await?;
                // Chunks that are gone leave the manifest itself, which the reader reports as a damaged record.
                payload = whole.unwrap_or(payload);
            }
            records.push(Stored { service, seq, text: String::from_utf8_lossy(&payload).into_owned() });
        }
        Ok(records)
    }

    /// The sequence just before the first record that was stored at or after `time`.
    pub(crate) async fn seq_before(&self, time: Timestamp) -> Result<u64> {
        let last = self.last_seq().await?;
        let first = self.get(json!({ "start_time": time, "next_by_subj": self.subject("*") })).await?;
        Ok(first.map_or(last, |first| first.seq - 1))
    }

    pub(crate) async fn last(&self, subject: String) -> Result<Option<Kept>> {
        self.get(json!({ "last_by_subj": subject })).await
    }

    async fn get(&self, query: Value) -> Result<Option<Kept>> {
        let reply = self.api("STREAM.MSG.GET", query).await?;
        if error_code(&reply) == Some(NO_MESSAGE) {
            return Ok(None);
        }
        let message = &successful(reply)?["message"];
        Ok(Some(Kept {
            seq: message["seq"].as_u64().context("a stored message has no sequence")?,
            subject: message["subject"].as_str().unwrap_or_default().to_owned(),
            payload: STANDARD.decode(message["data"].as_str().unwrap_or_default())?.into(),
        }))
    }

    /// As many as arrive in good order, which may be none.
    async fn get_many(&self, mut query: Value, count: usize) -> Vec<Kept> {
        (query["batch"], query["max_bytes"]) = (json!(count), json!(PAGE_BYTES));
        let (inbox, mut messages) = (self.nats.new_inbox(), Vec::new());
        let Ok(mut replies) = self.nats.subscribe(inbox.clone()).await else { return messages };
        let subject = format!("$JS.API.DIRECT.GET.{}", self.name());
        if self.nats.publish_with_reply(subject, inbox, query.to_string().into()).await.is_err() {
            return messages;
        }
        while let Ok(Some(reply)) = timeout(WRITE_TIMEOUT, replies.next()).await
            && reply.status.is_none_or(|status| status == StatusCode::OK)
            && let Some(headers) = &reply.headers
            && let Some(seq) = headers.get("Nats-Sequence").and_then(|seq| seq.as_str().parse().ok())
            && let Some(subject) = headers.get("Nats-Subject")
        {
            messages.push(Kept { seq, subject: subject.to_string(), payload: reply.payload });
        }
        messages
    }
}

/// A message as the stream keeps it.
pub(crate) struct Kept {
    pub seq: u64,
    subject: String,
    pub payload: Bytes,
}

/// Headers for a message that takes the place of all earlier ones on its subject.
pub(crate) fn replacing() -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("Nats-Rollup", "sub");
    headers
}
