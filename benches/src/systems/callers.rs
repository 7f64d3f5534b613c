//! What callers do on crewbus, through its own client.

use anyhow::{Context, Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Resource,
    delegation::{Add, Claim, Submit, Verify},
    lease::{Acquire, Release},
    mail::{Ack, EngSystemMessage, Inbox, MessageType, Payload},
    subject::Outbound,
    task::TaskState,
};
use futures_util::StreamExt;
use uuid::Uuid;

use super::{EVIDENCE, NOTE, TITLE, TTL_MS};
use crate::load::Work;

pub fn resource(text: &str) -> Resource {
    text.parse().expect("the benchmark's own resources are well formed")
}

pub fn acquire(text: &str) -> Acquire {
    Acquire { resources: vec![resource(text)], ttl_ms: Some(TTL_MS), shared: false }
}

pub fn task() -> Add {
    Add { title: TITLE.to_owned(), ..Add::default() }
}

/// Acquires and releases by turns. Each is one operation.
pub struct Leaser {
    client: Client,
    wanted: Acquire,
    held: Option<Fence>,
}

impl Leaser {
    pub fn new(client: Client, resource: &str) -> Self {
        Self { client, wanted: acquire(resource), held: None }
    }
}

impl Work for Leaser {
    async fn once(&mut self) -> Result<()> {
        match self.held.take() {
            None => self.held = Some(self.client.call(&self.wanted).await?.lease.fence),
            Some(fence) => _ = self.client.call(&Release { resources: self.wanted.resources.clone(), fence }).await?,
        }
        Ok(())
    }
}

/// Only the acquires count.
pub struct Acquirer(pub Leaser);

impl Work for Acquirer {
    async fn prepare(&mut self) -> Result<()> {
        if self.0.held.is_some() { self.0.once().await } else { Ok(()) }
    }

    async fn once(&mut self) -> Result<()> {
        self.0.once().await
    }
}

/// One operation is a task's whole life, in four requests.
pub struct Worker {
    pub client: Client,
    pub judge: Client,
}

impl Work for Worker {
    async fn once(&mut self) -> Result<()> {
        self.client.call(&task()).await?;
        let task = self.client.call(&Claim::default()).await?.task;
        let (id, fence) = (task.id, task.fence.context("a claim has a fence")?);
        self.client.call(&Submit { id: id.clone(), fence, commit: None, summary: None, evidence: None }).await?;
        let verdict = Verify { id, fence, passed: true, evidence: EVIDENCE.to_owned(), merge: None };
        ensure!(self.judge.call(&verdict).await?.task.state == TaskState::Done, "the task is not done");
        Ok(())
    }
}

pub fn message(from: &str, to: &str) -> EngSystemMessage {
    let payload = Payload { summary: Some(NOTE.to_owned()), ..Payload::default() };
    let [from, to] = [from, to].map(|name| name.parse().expect("the benchmark's own names are well formed"));
    EngSystemMessage::new(Uuid::new_v4(), chrono::Utc::now(), from, to, MessageType::StatusUpdate, payload)
}

/// One operation lasts from the sending of a message until its reader's acknowledgement is confirmed.
pub struct Correspondents {
    sender: Client,
    reader: Client,
    inbox: async_nats::Subscriber,
}

impl Correspondents {
    pub async fn new(sender: Client, reader: Client) -> Result<Self> {
        let inbox = reader.listen(&Outbound::Inbox(reader.me().clone())).await?;
        reader.call(&Inbox::default()).await?;
        Ok(Self { sender, reader, inbox })
    }
}

impl Work for Correspondents {
    async fn once(&mut self) -> Result<()> {
        let message = message(self.sender.me().as_str(), self.reader.me().as_str());
        let read = async {
            let delivered = self.inbox.next().await.context("the inbox closed")?;
            let message_ids = vec![serde_json::from_slice::<EngSystemMessage>(&delivered.payload)?.message_id];
            ensure!(self.reader.call(&Ack { message_ids }).await?.acknowledged == 1, "the message was not unread");
            Ok(())
        };
        tokio::try_join!(async { Ok(self.sender.call(&message).await?) }, read).map(drop)
    }
}
