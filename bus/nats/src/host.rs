//! Drives one replica: feeds it messages and the time, and carries out what it asks on NATS.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use async_nats::{Message, RequestErrorKind, Subscriber, connection::State};
use chrono::{SubsecRound, Utc};
use crewbus_protocol::ServiceName;
use crewbus_replica::{Fault, Index, Input, MemoryIndex, Now, Output, Replica, Service};
use futures_util::{FutureExt, StreamExt, stream::SelectAll};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{
    Links, Stream,
    door::{Arrival, Door, reply},
    index::DiskIndex,
};

/// At most this many inputs are taken before the next write may start.
const ROUND: usize = 1_024;
/// How long a stopping leader goes on finishing the writes that it has decided.
const DRAIN: Duration = Duration::from_secs(2);
const RETRY_LOAD: Duration = Duration::from_millis(250);

/// Whether some process leads `service` now.
pub async fn leads(links: &Links, stream: &Stream, service: ServiceName) -> bool {
    links.ledger.request(stream.beside("probe", service), "".into()).await.is_ok_and(|answer| answer.payload == "true")
}

/// Runs a service, as leader or standby, until `stop`. It fails only on a ledger or an index that it cannot use.
pub async fn host<S: Service>(
    links: Links,
    stream: Stream,
    index_directory: &Path,
    stop: CancellationToken,
) -> Result<()> {
    let mut index = None;
    if S::FINISHES {
        let last_seq = patiently(|| stream.info()).await["state"]["last_seq"].as_u64().unwrap_or(0);
        let name = format!("{}-{}", stream.workspace, S::NAME);
        index =
            Some(DiskIndex::open(index_directory, &name, &stream.id, last_seq).context("the index cannot be opened")?);
    }
    while !stop.is_cancelled() {
        let Some(mut host) =
            stop.run_until_cancelled(Host::<S>::load(&links, &stream, &mut index)).await.transpose()?
        else {
            break;
        };
        host.run(&stop).await?;
    }
    index.iter_mut().try_for_each(DiskIndex::flush)
}

/// Tries until the broker answers.
async fn patiently<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(answer) => return answer,
            Err(_) => sleep(RETRY_LOAD).await,
        }
    }
}

fn now(origin: Instant) -> Now {
    Now { steady: origin.elapsed(), wall: Utc::now().trunc_subsecs(3) }
}

/// One life of a replica, from its snapshot until it is deposed.
struct Host<'a, S: Service> {
    replica: Replica<S>,
    links: Links,
    stream: &'a Stream,
    index: &'a mut Option<DiskIndex>,
    origin: Instant,
    door: Door,
    beacons: SelectAll<Subscriber>,
    /// Tells and probes, and then agents' requests. Both are empty on a standby.
    peers: SelectAll<Subscriber>,
    requests: SelectAll<Subscriber>,
    operations: JoinSet<Option<Input<S::Request>>>,
}

enum Wake<R> {
    Input(Option<Input<R>>),
    Peer(Message),
    Request(Message),
}

async fn subscribe_all(
    nats: &async_nats::Client,
    subjects: impl IntoIterator<Item = String>,
) -> Result<SelectAll<Subscriber>> {
    let mut all = SelectAll::new();
    for subject in subjects {
        all.push(nats.subscribe(subject).await?);
    }
    Ok(all)
}

impl<'a, S: Service> Host<'a, S> {
    async fn load(links: &Links, stream: &'a Stream, index: &'a mut Option<DiskIndex>) -> Result<Self> {
        let beacons = S::FOLLOWS.iter().chain([&S::NAME]).map(|service| stream.beside("beacon", service));
        let beacons = subscribe_all(&links.ledger, beacons.collect::<Vec<_>>()).await?;
        // What finished before a snapshot is only in the index, so one that is ahead of the index is no use.
        let up_to = index.as_ref().map_or(u64::MAX, DiskIndex::seq);
        let snapshot = patiently(|| stream.get_snapshot(S::NAME, up_to)).await;
        let (name, origin) = (Uuid::new_v4().simple().to_string(), Instant::now());
        let replica = match snapshot.map(|snapshot| Replica::restore(name.clone(), &snapshot, now(origin))) {
            Some(Ok(replica)) => replica,
            Some(Err(fault @ Fault::NewerFormat { .. })) => return Err(fault.into()),
            Some(Err(Fault::Damaged { .. })) | None => Replica::new(name, now(origin)),
        };
        let (door, peers, requests, operations) =
            (Door::new(stream.workspace.clone()), SelectAll::new(), SelectAll::new(), JoinSet::new());
        Ok(Self { replica, links: links.clone(), stream, index, origin, door, beacons, peers, requests, operations })
    }

    async fn run(&mut self, stop: &CancellationToken) -> Result<()> {
        let (mut leading, mut drained_by) = (false, None);
        loop {
            self.with_index(|replica, now, index| replica.advance(now, index))?;
            for output in self.replica.take_outputs() {
                if output == Output::Deposed {
                    tracing::info!("another process now leads {}", S::NAME);
                    return Ok(());
                }
                self.carry_out(output).await?;
            }
            if !std::mem::replace(&mut leading, self.replica.is_leading()) && leading {
                tracing::debug!("leading {}", S::NAME);
            }
            if drained_by.is_some_and(|deadline| self.replica.is_settled() || Instant::now() >= deadline) {
                return Ok(());
            }
            let alarm = self.origin + self.replica.wake_at(now(self.origin));
            let mut wake = tokio::select! {
                biased;
                () = stop.cancelled(), if drained_by.is_none() => {
                    self.requests.clear();
                    drained_by = Some(Instant::now() + DRAIN);
                    None
                }
                wake = self.next() => Some(wake),
                () = sleep_until(alarm) => None,
            };
            // Take all that has arrived, so that it shares one write.
            for taken in 1.. {
                let Some(this) = wake else { break };
                self.take(this).await?;
                wake = if taken < ROUND { tokio::task::unconstrained(self.next()).now_or_never() } else { None };
            }
        }
    }

    /// Beacons come before requests, so that a request sent after some news finds us aware of it.
    async fn next(&mut self) -> Wake<S::Request> {
        tokio::select! {
            biased;
            Ok(()) = self.links.disturbances.changed() => Wake::Input(Some(Input::Disturbed)),
            Some(done) = self.operations.join_next() => Wake::Input(done.expect("an operation does not panic")),
            Some(beacon) = self.beacons.next() => Wake::Input(serde_json::from_slice(&beacon.payload).ok().map(Input::Beacon)),
            Some(message) = self.peers.next() => Wake::Peer(message),
            Some(message) = self.requests.next() => Wake::Request(message),
        }
    }

    async fn take(&mut self, wake: Wake<S::Request>) -> Result<()> {
        let input = match wake {
            Wake::Input(input) => input,
            Wake::Peer(Message { reply: Some(prober), .. }) => {
                reply(&self.links.ledger, prober.to_string(), self.replica.is_leading().to_string()).await;
                None
            }
            Wake::Peer(message) => serde_json::from_slice(&message.payload)
                .inspect_err(|error| {
                    tracing::warn!(
                        "{} cannot read what another service told it ({error}); upgrade this process",
                        S::NAME
                    )
                })
                .ok()
                .map(Input::Peer),
            Wake::Request(message) => match self.door.open(&message, |caller, spec| self.replica.admit(caller, spec)) {
                Arrival::Request(request) => Some(Input::Request(request)),
                Arrival::Refused { reply_to, refusal } => {
                    reply(&self.links.crew, reply_to, refusal.to_json()).await;
                    None
                }
                Arrival::Nothing => None,
            },
        };
        input.map_or(Ok(()), |input| self.with_index(|replica, now, index| replica.handle(input, now, index)))
    }

    fn with_index(&mut self, step: impl FnOnce(&mut Replica<S>, Now, &dyn Index) -> Result<(), Fault>) -> Result<()> {
        let none = MemoryIndex::new();
        let index = self.index.as_ref().map_or(&none as &dyn Index, |index| index);
        Ok(step(&mut self.replica, now(self.origin), index)?)
    }

    async fn carry_out(&mut self, output: Output) -> Result<()> {
        let (Links { crew, ledger, .. }, stream) = (&self.links, self.stream);
        let own_stream = || stream.clone();
        match output {
            Output::Append { id, expected, text } => {
                let stream = own_stream();
                self.operations.spawn(async move {
                    Some(Input::Written { id, result: stream.append(S::NAME, expected, text).await })
                });
            }
            Output::Barrier { id, expected } => {
                let stream = own_stream();
                self.operations
                    .spawn(async move { Some(Input::Written { id, result: stream.barrier(S::NAME, expected).await }) });
            }
            Output::Read { id, service, after } => {
                let stream = own_stream();
                self.operations.spawn(async move {
                    Some(Input::Read {
                        id,
                        result: stream.read(service.as_str(), after).await.map_err(|error| format!("{error:#}")),
                    })
                });
            }
            Output::Probe => {
                let (ledger, subject) = (ledger.clone(), stream.beside("probe", S::NAME));
                self.operations.spawn(async move {
                    let unanswered = ledger.request(subject, "".into()).await.err()?;
                    (unanswered.kind() == RequestErrorKind::NoResponders).then_some(Input::NoLeader)
                });
            }
            Output::Listen(true) => {
                self.requests = subscribe_all(crew, self.door.subjects::<S::Request>(S::NAME)).await?;
                self.peers =
                    subscribe_all(ledger, ["tell", "probe"].map(|purpose| stream.beside(purpose, S::NAME))).await?;
            }
            Output::Listen(false) => [&mut self.requests, &mut self.peers].into_iter().for_each(SelectAll::clear),
            Output::Reply { to, body } if is_up(crew) => reply(crew, to, body).await,
            Output::Publish { subject, body } => publish(crew, stream.workspace.outbound(&subject), body.into()).await,
            Output::Peer { to, message } => {
                publish(ledger, stream.beside("tell", to), serde_json::to_vec(&message)?).await
            }
            Output::Beacon(beacon) => {
                publish(ledger, stream.beside("beacon", S::NAME), serde_json::to_vec(&beacon)?).await
            }
            Output::Finished { seq, items } => {
                self.index.iter_mut().next().map_or(Ok(()), |index| index.put(seq, items))?
            }
            Output::Snapshot { seq, text } => {
                self.index.iter_mut().try_for_each(DiskIndex::flush)?;
                let stream = own_stream();
                self.operations.spawn(async move {
                    let error = stream.put_snapshot(S::NAME, seq, text).await.err()?;
                    tracing::warn!(
                        "a snapshot of {} was not saved, so its next start will take longer: {error:#}",
                        S::NAME
                    );
                    None
                });
            }
            Output::Reply { .. } | Output::Deposed => {}
        }
        Ok(())
    }
}

fn is_up(nats: &async_nats::Client) -> bool {
    nats.connection_state() == State::Connected
}

/// All that goes this way is either live only or repeated, so it is dropped rather than queued for a broker that is away.
async fn publish(nats: &async_nats::Client, subject: String, body: Vec<u8>) {
    if is_up(nats) {
        _ = nats.publish(subject, body.into()).await;
    }
}
