//! Hosts a replica of a stateful service: feeds it messages and the time, and carries out its outputs on NATS.
//!
//! The replica does no I/O of its own. This file has the event loop, `inputs` has what goes into the replica, and
//! `outputs` has what comes out.

mod clock;
mod handover;
mod index;
mod inputs;
mod load;
mod outputs;
mod subjects;

use std::{path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, Result};
use async_nats::Subscriber;
use crewbus_protocol::ServiceName;
use crewbus_replica::{AnyReplica, ControlInput, IndexStore, MemoryIndex, Output, ReplicaSettings, StatefulService};
use futures_util::{FutureExt, future::BoxFuture, stream::SelectAll};
use tokio::{
    sync::watch,
    task::{JoinSet, yield_now},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use self::{clock::Clock, handover::LeaderPlacement, index::DiskIndex, inputs::Sources, load::load_replica};
use crate::{
    connections::ServiceConnections,
    discovery::{MetricsRegistry, SharedMetrics},
    publish::publish_or_drop,
    request_decoder::RequestDecoder,
    retry::retry_while,
    spans::SpanRecorder,
    stream::LedgerStream,
};

/// How long a leader that is leaving waits for the writes that it has decided, and then for its last snapshot.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// After handing over, a process waits this long before it becomes a standby, so as not to compete with its successor.
const HANDOVER_PAUSE: Duration = Duration::from_millis(500);

/// What all the replicas of one process share.
#[derive(Clone)]
pub struct HostContext {
    pub connections: ServiceConnections,
    /// An id that no other process has.
    pub process_id: String,
    /// Where the archive indexes are kept.
    pub index_directory: PathBuf,
    pub settings: ReplicaSettings,
    pub metrics: MetricsRegistry,
    /// Cancelling it makes the leaders finish their writes and hand over, and then stops every replica.
    pub stop: CancellationToken,
}

/// Whether any process leads `service` now.
pub async fn has_leader(connections: &ServiceConnections, stream: &LedgerStream, service: ServiceName) -> bool {
    let answer = connections.ledger.request(subjects::probe(stream, service), "".into()).await;
    answer.is_ok_and(|answer| answer.payload == "true")
}

/// Runs a service, as leader or standby, until it is stopped. It fails only on a ledger or an index that it cannot use.
pub fn host_service(
    service: StatefulService,
    context: HostContext,
    stream: LedgerStream,
) -> BoxFuture<'static, Result<()>> {
    // The span has the highest level so that it labels warnings even when nothing less is logged.
    let span = tracing::error_span!("host", workspace = %stream.workspace, service = %service.name);
    host_until_stopped(service, context, stream).instrument(span).boxed()
}

/// Runs one replica after another, since a replica that has been deposed or has handed over cannot be used again.
async fn host_until_stopped(service: StatefulService, context: HostContext, stream: LedgerStream) -> Result<()> {
    let stop = &context.stop;
    let mut index = None;
    if service.archives {
        let Some(opened) = stop.run_until_cancelled(open_index(&service, &context, &stream)).await else {
            return Ok(());
        };
        index = Some(opened?);
    }

    while let Some(started) = stop.run_until_cancelled(Host::start(&service, &context, &stream, &mut index)).await {
        let mut host = started?;
        let exit = host.run().await;
        let reached_seq = host.replica.head_seq();
        host.metrics.lock().leading = false;
        drop(host);

        match exit {
            Ok(Exit::Deposed) => tracing::debug!("another process now leads {} in {}", service.name, stream.workspace),
            Ok(Exit::HandedOver) => {
                stop.run_until_cancelled(sleep(HANDOVER_PAUSE)).await;
            }
            Err(error) if stream.checkpoint_seq(service.name).await.is_ok_and(|seq| seq > reached_seq) => {
                tracing::debug!("restarting from the checkpoint, since the next records were archived: {error:#}");
            }
            Err(error) => return Err(error),
        }
    }

    if let Some(index) = &mut index {
        index.flush();
    }
    Ok(())
}

async fn open_index(service: &StatefulService, context: &HostContext, stream: &LedgerStream) -> Result<DiskIndex> {
    let last_seq = retry_while("reading the ledger's last sequence", || stream.last_seq(), |_| true).await?;
    let name = format!("{}-{}", stream.workspace, service.name);
    // An index of another version holds its items in another form, so it is rebuilt just as another ledger's would be.
    let ledger_id = format!("{} {}", stream.ledger_id(), service.version);
    DiskIndex::open(&context.index_directory, &name, &ledger_id, last_seq).context("the index cannot be opened")
}

/// Why a replica stopped running.
enum Exit {
    /// Another process won the conditional append.
    Deposed,
    /// This process is stopping, or it is another's turn to lead.
    HandedOver,
}

/// One replica and its subscriptions, from loading its snapshot until it is deposed or hands over.
struct Host<'a> {
    service: ServiceName,
    replica: Box<dyn AnyReplica>,
    context: &'a HostContext,
    stream: &'a LedgerStream,
    /// It outlives the replica. A service that archives nothing has none.
    index: &'a mut Option<DiskIndex>,
    clock: Clock,
    decoder: RequestDecoder,
    placement: LeaderPlacement,
    metrics: SharedMetrics,
    spans: SpanRecorder,

    /// Signals that a connection may have lost messages.
    interruptions: watch::Receiver<()>,
    /// The leaders' beacons, and the invitation to take over.
    signals: SelectAll<Subscriber>,
    /// Other services' messages, and probes. It is empty on a standby.
    peer_messages: SelectAll<Subscriber>,
    /// Agents' requests. It is empty on a standby.
    requests: SelectAll<Subscriber>,
    /// The reads, writes and probes in flight. Most end with an input for the replica.
    operations: JoinSet<Option<ControlInput>>,
    was_last_round_full: bool,
}

impl<'a> Host<'a> {
    async fn start(
        service: &StatefulService,
        context: &'a HostContext,
        stream: &'a LedgerStream,
        index: &'a mut Option<DiskIndex>,
    ) -> Result<Self> {
        let workspace = &stream.workspace;
        let clock = Clock::start();
        let replica = load_replica(service, stream, index.as_mut(), context.settings.clone(), clock).await?;
        tracing::debug!("starting as a standby after record {}", replica.head_seq());

        let mut signal_subjects: Vec<_> =
            service.follows.iter().map(|other| subjects::beacon(stream, *other)).collect();
        signal_subjects.push(subjects::beacon(stream, service.name));
        signal_subjects.push(subjects::takeover(stream, service.name, &context.process_id));
        let signals = subscribe_all(&context.connections.ledger, signal_subjects).await?;

        Ok(Self {
            service: service.name,
            replica,
            context,
            stream,
            index,
            clock,
            decoder: RequestDecoder::new(workspace.clone(), service.verbs, &context.settings.quotas),
            placement: LeaderPlacement::new(&context.process_id, workspace, service.name),
            metrics: context.metrics.for_replica(service.name, workspace),
            spans: SpanRecorder::new(workspace, service.name),
            interruptions: context.connections.interruptions.clone(),
            signals,
            peer_messages: SelectAll::new(),
            requests: SelectAll::new(),
            operations: JoinSet::new(),
            was_last_round_full: false,
        })
    }

    async fn run(&mut self) -> Result<Exit> {
        let stop = &self.context.stop;
        let mut stopped = pin!(stop.cancelled());
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut has_taken_over = false;
        // It is set once we have decided to leave.
        let mut drain_deadline = None;

        loop {
            self.replica.advance(self.clock.now(), index_or_empty(self.index))?;
            for output in self.replica.take_outputs() {
                if output == Output::Deposed {
                    return Ok(Exit::Deposed);
                }
                self.perform(output).await?;
            }

            if !has_taken_over && self.replica.is_leading() {
                has_taken_over = true;
                self.record_takeover();
            }

            if drain_deadline.is_none()
                && (stop.is_cancelled() || (has_taken_over && self.placement.preferred_leader().is_some()))
            {
                self.requests.clear();
                drain_deadline = Some(Instant::now() + DRAIN_TIMEOUT);
            }
            if drain_deadline.is_some_and(|deadline| self.replica.is_flushed() || Instant::now() >= deadline) {
                self.hand_over().await?;
                return Ok(Exit::HandedOver);
            }

            if std::mem::take(&mut self.was_last_round_full) {
                // The connections share this thread, and have writes to send and results to fetch.
                yield_now().await;
            }

            let wake_at = self.clock.instant_at(self.replica.wake_at(self.clock.now()));
            if wake_at != timer.deadline() {
                timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                biased;
                () = &mut stopped, if drain_deadline.is_none() => {}
                event = self.next_event(Sources::All) => self.handle_round(event).await?,
                () = &mut timer => {}
            }
        }
    }

    fn record_takeover(&self) {
        tracing::debug!("took over as leader");
        let mut metrics = self.metrics.lock();
        metrics.leading = true;
        metrics.takeovers += 1;
    }

    /// Invites a standby to take over or, if there is none, saves a snapshot for the next start.
    async fn hand_over(&mut self) -> Result<()> {
        if !self.replica.is_flushed() {
            tracing::warn!("stepping down with a write still unacknowledged; its callers will have to retry");
        }
        self.peer_messages.clear();

        let preferred = if self.context.stop.is_cancelled() { None } else { self.placement.preferred_leader() };
        if let Some(process_id) = preferred.or_else(|| self.placement.successor()) {
            tracing::debug!("handing over to process {process_id}");
            let subject = subjects::takeover(self.stream, self.service, &process_id);
            publish_or_drop(&self.context.connections.ledger, subject, None, Vec::new()).await;
            return Ok(());
        }

        self.replica.snapshot_before_stop();
        for output in self.replica.take_outputs() {
            self.perform(output).await?;
        }
        let all_finished = async { while self.operations.join_next().await.is_some() {} };
        if timeout(DRAIN_TIMEOUT, all_finished).await.is_err() {
            tracing::warn!(
                "stopped waiting for the broker; if a snapshot was not saved, the next start will be slower"
            );
        }
        Ok(())
    }
}

fn index_or_empty(index: &Option<DiskIndex>) -> &dyn IndexStore {
    static EMPTY: MemoryIndex = MemoryIndex::new();
    match index {
        Some(index) => index,
        None => &EMPTY,
    }
}

async fn subscribe_all(nats: &async_nats::Client, subjects: Vec<String>) -> Result<SelectAll<Subscriber>> {
    let mut subscriptions = SelectAll::new();
    for subject in subjects {
        subscriptions.push(nats.subscribe(subject).await?);
    }
    Ok(subscriptions)
}
