//! The same broker without crewbus: its key-value store, a JetStream work queue, and request-reply with nothing stored.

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
use crewbus_bench::{
    measure::{Caller, Contender},
    process::{ProcessTree, Server, free_port, wait_for},
};
use futures_util::StreamExt;
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::{
    bus::nats_server_path,
    callers::{acquire_request, new_message},
    half_the_cores, leased_file, run_concurrently,
};

const ECHO_SUBJECT: &str = "echo";

/// Tells one sender that a reader has acknowledged its message, or has failed to.
type AckNotifier = mpsc::UnboundedSender<Result<()>>;

/// A running broker, with a process that answers on [`ECHO_SUBJECT`].
pub struct Nats {
    servers: Vec<Server>,
    url: String,
    _data: TempDir,
}

/// Answers each request with its own body. It runs in a process of its own, as a crewbus service does.
pub async fn run_echo_responder(url: &str) -> Result<()> {
    let client = async_nats::connect(url).await?;
    let mut requests = client.subscribe(ECHO_SUBJECT).await?;
    while let Some(request) = requests.next().await {
        let reply_subject = request.reply.context("a request has no reply subject")?;
        client.publish(reply_subject, request.payload).await?;
    }
    Ok(())
}

impl Nats {
    pub async fn start() -> Result<Self> {
        let data = tempfile::tempdir()?;
        let port = free_port();
        let url = format!("nats://127.0.0.1:{port}");
        let config = json!({
            "host": "127.0.0.1",
            "port": port,
            "jetstream": { "store_dir": data.path(), "sync_interval": "always" },
        });
        let config_file = data.path().join("nats.conf");
        std::fs::write(&config_file, format!("{config:#}"))?;

        let mut broker_command = Command::new(nats_server_path()?);
        broker_command.arg("-c").arg(config_file).env("GOMAXPROCS", half_the_cores().to_string());
        let broker = Server::start_quietly(&mut broker_command)?;
        let client = wait_for("nats-server", async || Ok(async_nats::connect(&url).await?)).await?;

        let responder = Server::start_quietly(Command::new(std::env::current_exe()?).args(["--echo", &url]))?;
        wait_for("the responder", async || Ok(client.request(ECHO_SUBJECT, "".into()).await?)).await?;
        Ok(Self { servers: vec![responder, broker], url, _data: data })
    }

    async fn connect(&self, connections: usize) -> Result<Vec<Client>> {
        run_concurrently(connections, async |_| Ok(async_nats::connect(&self.url).await?)).await
    }

    /// Bare request-reply, with the body of a request for a lease.
    pub async fn echo_contender(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let clients = self.connect(connections).await?;
        let mut echo_callers = Vec::new();
        for index in 0..callers {
            let body = serde_json::to_vec(&acquire_request(&leased_file(index)))?;
            echo_callers.push(EchoCaller { client: clients[index % connections].clone(), body });
        }
        Ok(Contender::new(name, ProcessTree::of(&self.servers), echo_callers))
    }

    /// Leases as keys in the key-value store.
    pub async fn lease_contender(&self, name: String, callers: usize, connections: usize) -> Result<Contender> {
        let mut stores = Vec::new();
        for client in self.connect(connections).await? {
            let bucket = kv::Config { bucket: format!("leases{connections}"), history: 1, ..kv::Config::default() };
            stores.push(jetstream::new(client).create_key_value(bucket).await?);
        }

        let mut lock_callers = Vec::new();
        for index in 0..callers {
            let store = stores[index % connections].clone();
            let key = leased_file(index).replace([':', '.'], "_");
            lock_callers.push(LockCaller { store, key, revision: 0, is_held: false });
        }
        Ok(Contender::new(name, ProcessTree::of(&self.servers), lock_callers))
    }

    /// Messages through a work queue. There must be either one consumer for all the senders, or one for each.
    pub async fn queue_contender(&self, name: String, senders: usize, consumers: usize) -> Result<Contender> {
        let stream_name = format!("mail{consumers}");
        let mut sender_clients = self.connect(senders + consumers).await?;
        let reader_clients = sender_clients.split_off(senders);

        let mut queue_callers = Vec::new();
        let mut notifiers = Vec::new();
        for (index, client) in sender_clients.into_iter().enumerate() {
            let (notifier, acknowledgements) = mpsc::unbounded_channel();
            let subject = format!("{stream_name}.{index}");
            queue_callers.push(QueueCaller { context: jetstream::new(client), subject, acknowledgements });
            notifiers.push(notifier);
        }

        for (index, client) in reader_clients.into_iter().enumerate() {
            let filter_subject = if consumers == 1 { String::new() } else { format!("{stream_name}.{index}") };
            let consumer =
                pull::Config { durable_name: Some(format!("reader{index}")), filter_subject, ..Default::default() };
            spawn_reader(client, &stream_name, consumer, notifiers.clone()).await?;
        }
        Ok(Contender::new(name, ProcessTree::of(&self.servers), queue_callers))
    }
}

/// Creates the work queue if need be, and starts a task that acknowledges each message which this consumer gets.
async fn spawn_reader(
    client: Client,
    stream_name: &str,
    consumer: pull::Config,
    notifiers: Vec<AckNotifier>,
) -> Result<()> {
    let stream_config = stream::Config {
        name: stream_name.to_owned(),
        subjects: vec![format!("{stream_name}.*")],
        retention: RetentionPolicy::WorkQueue,
        ..stream::Config::default()
    };
    let stream = jetstream::new(client).get_or_create_stream(stream_config).await?;
    let messages = stream.create_consumer(consumer).await?.messages().await?;
    // An error in place of a message leaves nothing to acknowledge, and the stream goes on.
    tokio::spawn(messages.for_each_concurrent(None, move |message| acknowledge(message.ok(), notifiers.clone())));
    Ok(())
}

/// Acknowledges a message, waits for the broker to confirm that, and notifies the message's sender.
async fn acknowledge(message: Option<jetstream::Message>, notifiers: Vec<AckNotifier>) {
    let Some(message) = message else { return };
    let sender_index = message.subject.rsplit('.').next().and_then(|last_token| last_token.parse::<usize>().ok());
    let notifier = &notifiers[sender_index.expect("a subject ends in its sender's number")];

    let result = message.double_ack().await.map_err(|error| anyhow!(error));
    // This fails only once the row is over and the sender is gone.
    _ = notifier.send(result);
}

struct EchoCaller {
    client: Client,
    body: Vec<u8>,
}

impl Caller for EchoCaller {
    async fn run_once(&mut self) -> Result<()> {
        self.client.request(ECHO_SUBJECT, self.body.clone().into()).await?;
        Ok(())
    }
}

/// Locks and unlocks one key in turn, by compare-and-set. It remembers the revision, so each is one write and no read.
struct LockCaller {
    store: Store,
    key: String,
    revision: u64,
    is_held: bool,
}

impl Caller for LockCaller {
    async fn run_once(&mut self) -> Result<()> {
        self.is_held = !self.is_held;
        let holder = if self.is_held { "agent" } else { "" };
        self.revision = self.store.update(&self.key, holder.into(), self.revision).await?;
        Ok(())
    }
}

/// One operation lasts from the publishing of a message until the broker has confirmed a reader's acknowledgement.
struct QueueCaller {
    context: jetstream::Context,
    subject: String,
    acknowledgements: mpsc::UnboundedReceiver<Result<()>>,
}

impl Caller for QueueCaller {
    async fn run_once(&mut self) -> Result<()> {
        let body = serde_json::to_vec(&new_message("sender-1", "reader-1"))?;
        let stored = self.context.publish(self.subject.clone(), body.into()).await?;
        stored.await?;
        self.acknowledgements.recv().await.context("the readers have gone")?
    }
}
