//! The callers that use crewbus's leases, tasks and messages, through its own Rust client.

use anyhow::{Context, Result, ensure};
use crewbus_bench::measure::Caller;
use crewbus_nats::Client;
use crewbus_protocol::{
    Fence, Name, Resource, Role,
    delegation::{Add, Claim, Submit, Verify},
    lease::{Acquire, Release},
    mail::{Ack, EngSystemMessage, Inbox, MessageType, Payload},
    subject::OutboundSubject,
    task::TaskState,
};
use futures_util::StreamExt;
use uuid::Uuid;

use super::{
    LEASE_TTL_MS, MESSAGE_TEXT, TASK_TITLE, VERDICT_EVIDENCE,
    bus::{AgentGroups, Bus},
};

pub fn parse_resource(text: &str) -> Resource {
    text.parse().expect("the benchmark's own resources are well formed")
}

fn parse_name(text: &str) -> Name {
    text.parse().expect("the benchmark's own names are well formed")
}

pub fn acquire_request(resource: &str) -> Acquire {
    Acquire { resources: vec![parse_resource(resource)], ttl_ms: Some(LEASE_TTL_MS), shared: false }
}

pub fn add_task_request() -> Add {
    Add { title: TASK_TITLE.to_owned(), ..Add::default() }
}

pub fn new_message(from: &str, to: &str) -> EngSystemMessage {
    let payload = Payload { summary: Some(MESSAGE_TEXT.to_owned()), ..Payload::default() };
    let from = parse_name(from);
    let to = parse_name(to);
    EngSystemMessage::new(Uuid::new_v4(), chrono::Utc::now(), from, to, MessageType::StatusUpdate, payload)
}

/// Acquires and releases one lease in turn. Each of those is one operation.
pub struct LeaseCaller {
    client: Client,
    acquire: Acquire,
    held_fence: Option<Fence>,
}

impl LeaseCaller {
    pub fn new(client: Client, resource: &str) -> Self {
        Self { client, acquire: acquire_request(resource), held_fence: None }
    }
}

impl Caller for LeaseCaller {
    async fn run_once(&mut self) -> Result<()> {
        if let Some(fence) = self.held_fence.take() {
            self.client.call(&Release { resources: self.acquire.resources.clone(), fence }).await?;
        } else {
            let lease = self.client.call(&self.acquire).await?.lease;
            self.held_fence = Some(lease.fence);
        }
        Ok(())
    }
}

/// Like [`LeaseCaller`], but only the acquires are timed.
pub struct AcquireCaller(LeaseCaller);

impl AcquireCaller {
    pub fn new(client: Client, resource: &str) -> Self {
        Self(LeaseCaller::new(client, resource))
    }
}

impl Caller for AcquireCaller {
    /// Releases the lease that the last operation acquired.
    async fn prepare(&mut self) -> Result<()> {
        if self.0.held_fence.is_some() {
            self.0.run_once().await?;
        }
        Ok(())
    }

    async fn run_once(&mut self) -> Result<()> {
        self.0.run_once().await
    }
}

/// One operation is a task's whole life, in four requests: add, claim, submit and verify.
pub struct TaskCaller {
    pub worker: Client,
    pub judge: Client,
}

impl TaskCaller {
    /// Registers `count` workers, each with a judge. See [`AgentGroups`] for `connections`.
    pub async fn connect_all(bus: &Bus, count: usize, connections: usize) -> Result<Vec<Self>> {
        let groups = AgentGroups::new(bus, count, connections).await?;
        let workers = groups.add(Role::Agent).await?;
        let judges = groups.add(Role::Judge).await?;
        Ok(workers.into_iter().zip(judges).map(|(worker, judge)| Self { worker, judge }).collect())
    }
}

impl Caller for TaskCaller {
    async fn run_once(&mut self) -> Result<()> {
        self.worker.call(&add_task_request()).await?;
        let task = self.worker.call(&Claim::default()).await?.task;
        let id = task.id;
        let fence = task.fence.context("the claimed task has no fence")?;
        self.worker.call(&Submit { id: id.clone(), fence, commit: None, summary: None, evidence: None }).await?;

        let verify = Verify::new(id, fence, true, VERDICT_EVIDENCE.to_owned());
        let verified = self.judge.call(&verify).await?.task;
        ensure!(verified.state == TaskState::Done, "the task is not done");
        Ok(())
    }
}

/// One operation lasts from the sending of a message until the bus has confirmed the reader's acknowledgement.
pub struct MessageCaller {
    sender: Client,
    reader: Client,
    inbox: async_nats::Subscriber,
}

impl MessageCaller {
    pub async fn new(sender: Client, reader: Client) -> Result<Self> {
        let inbox = reader.subscribe(&OutboundSubject::Inbox(reader.me().clone())).await?;
        // Once this has been answered, the broker has the subscription too.
        reader.call(&Inbox::default()).await?;
        Ok(Self { sender, reader, inbox })
    }
}

impl Caller for MessageCaller {
    async fn run_once(&mut self) -> Result<()> {
        let message = new_message(self.sender.me().as_str(), self.reader.me().as_str());
        let send = async {
            self.sender.call(&message).await?;
            anyhow::Ok(())
        };
        let receive_and_acknowledge = async {
            let delivery = self.inbox.next().await.context("the inbox closed")?;
            let received: EngSystemMessage = serde_json::from_slice(&delivery.payload)?;
            let reply = self.reader.call(&Ack { message_ids: vec![received.message_id] }).await?;
            ensure!(reply.acknowledged == 1, "the message had been acknowledged already");
            Ok(())
        };
        tokio::try_join!(send, receive_and_acknowledge)?;
        Ok(())
    }
}
