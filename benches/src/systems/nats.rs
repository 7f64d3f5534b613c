//! The same broker without crewbus: its key-value store, a work queue, and request-reply with nothing stored.

use std::process::Command;

use anyhow::{Context, Result, anyhow};
use async_nats::{
    Client,
    jetstream::{
        self,
        consumer::pull,
        kv::{self, Store},
        stream::{self, RetentionPolicy},
    },
};
use futures_util::StreamExt;
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::{bus::nats_server, file, half_the_cores, work};
use crate::{
    load::{Contender, Work},
    server::{Processes, Server, free_port, until},
};

const ECHO: &str = "echo";

pub struct Nats {
    servers: Vec<Server>,
    url: String,
    _data: TempDir,
}

/// Answers each request with its own body. It is a process of its own, as a service is.
pub async fn echo(url: &str) -> Result<()> {
    let client = async_nats::connect(url).await?;
    let mut requests = client.subscribe(ECHO).await?;
    while let Some(request) = requests.next().await {
        client.publish(request.reply.context("a request has a reply subject")?, request.payload).await?;
    }
    Ok(())
}

impl Nats {
    pub async fn start() -> Result<Self> {
        let (data, port) = (tempfile::tempdir()?, free_port());
        let (config, url) = (data.path().join("nats.conf"), format!("nats://127.0.0.1:{port}"));
        let jetstream = json!({ "store_dir": data.path(), "sync_interval": "always" });
        std::fs::write(&config, format!("{:#}", json!({ "host": "127.0.0.1", "port": port, "jetstream": jetstream })))?;
        let broker = Server::quiet(
            Command::new(nats_server()?).arg("-c").arg(config).env("GOMAXPROCS", half_the_cores().to_string()),
        )?;
        let client = until("nats-server", async || Ok(async_nats::connect(&url).await?)).await?;
        let responder = Server::quiet(Command::new(std::env::current_exe()?).args(["--echo", &url]))?;
        until("the responder", async || Ok(client.request(ECHO, "".into()).await?)).await?;
        Ok(Self { servers: vec![responder, broker], url, _data: data })
    }

    async fn connect(&self, connections: usize) -> Result<Vec<Client>> {
        super::bus::many(connections, async |_| Ok(async_nats::connect(&self.url).await?)).await
    }

    pub async fn bare(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let asker = |(n, client)| Ok(Asker { client, body: serde_json::to_vec(&work::acquire(&file(n)))? });
        let askers = (0..callers).zip(self.connect(connections).await?.into_iter().cycle()).map(asker);
        Ok(Contender::new(name, Processes::of(&self.servers), askers.collect::<Result<_>>()?))
    }

    pub async fn leases(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let mut stores = Vec::new();
        for client in self.connect(connections).await? {
            let bucket = kv::Config { bucket: format!("leases{connections}"), history: 1, ..kv::Config::default() };
            stores.push(jetstream::new(client).create_key_value(bucket).await?);
        }
        let locker = |(n, store)| Locker { store, key: file(n).replace([':', '.'], "_"), revision: 0, is_held: false };
        let lockers = (0..callers).zip(stores.into_iter().cycle()).map(locker).collect();
        Ok(Contender::new(name, Processes::of(&self.servers), lockers))
    }

    /// With one consumer, all the readers share it. With more, there must be one for each sender.
    pub async fn queue(&self, name: String, senders: usize, consumers: usize) -> Result<Contender> {
        let mut clients = self.connect(senders + consumers).await?.into_iter().map(jetstream::new);
        let (queue, mut all, mut done) = (format!("mail{consumers}"), Vec::new(), Vec::new());
        for (n, context) in clients.by_ref().take(senders).enumerate() {
            let (tell, acknowledged) = mpsc::unbounded_channel();
            all.push(Sender { context, subject: format!("{queue}.{n}"), acknowledged });
            done.push(tell);
        }
        for (n, context) in clients.enumerate() {
            let (subjects, retention) = (vec![format!("{queue}.*")], RetentionPolicy::WorkQueue);
            let config = stream::Config { name: queue.clone(), subjects, retention, ..stream::Config::default() };
            let filter_subject = if consumers == 1 { String::new() } else { format!("{queue}.{n}") };
            let reader =
                pull::Config { durable_name: Some(format!("reader{n}")), filter_subject, ..Default::default() };
            let consumer = context.get_or_create_stream(config).await?.create_consumer(reader).await?;
            let (messages, done) = (consumer.messages().await?, done.clone());
            tokio::spawn(messages.for_each_concurrent(None, move |message| acknowledge(message.ok(), done.clone())));
        }
        Ok(Contender::new(name, Processes::of(&self.servers), all))
    }
}

async fn acknowledge(message: Option<jetstream::Message>, senders: Vec<mpsc::UnboundedSender<Result<()>>>) {
    let Some(message) = message else { return };
    let sender = message.subject.rsplit('.').next().and_then(|n| n.parse::<usize>().ok());
    _ = senders[sender.expect("a subject ends in its sender")]
        .send(message.double_ack().await.map_err(|why| anyhow!(why)));
}

struct Asker {
    client: Client,
    body: Vec<u8>,
}

impl Work for Asker {
    async fn once(&mut self) -> Result<()> {
        Ok(self.client.request(ECHO, self.body.clone().into()).await.map(drop)?)
    }
}

/// Compare-and-set on a revision that it remembers, so each step is one write and no read.
struct Locker {
    store: Store,
    key: String,
    revision: u64,
    is_held: bool,
}

impl Work for Locker {
    async fn once(&mut self) -> Result<()> {
        self.is_held = !self.is_held;
        let holder = if self.is_held { "agent" } else { "" };
        self.revision = self.store.update(&self.key, holder.into(), self.revision).await?;
        Ok(())
    }
}

struct Sender {
    context: jetstream::Context,
    subject: String,
    acknowledged: mpsc::UnboundedReceiver<Result<()>>,
}

impl Work for Sender {
    async fn once(&mut self) -> Result<()> {
        let body = serde_json::to_vec(&work::message("sender-1", "reader-1"))?;
        self.context.publish(self.subject.clone(), body.into()).await?.await?;
        self.acknowledged.recv().await.context("the readers have gone")?
    }
}
