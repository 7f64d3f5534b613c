//! Drives one replica: feeds it messages and the time, and carries out what it asks on NATS.

use std::{iter, path::PathBuf, pin::pin, sync::LazyLock, time::Duration};

use anyhow::{Context, Result};
use async_nats::{HeaderMap, Message, RequestErrorKind, Subscriber, connection::State};
use chrono::{SubsecRound, TimeDelta, Utc};
use crewbus_protocol::{
    ServiceName,
    subject::{Outbound, TRACE_HEADER},
};
use crewbus_replica::{Fault, Index, Input, MemoryIndex, Now, Output, Replica, Service, Settings, Version, Written};
use futures_util::{FutureExt, StreamExt, future::OptionFuture, stream::SelectAll};
use tokio::{
    task::{JoinSet, block_in_place, unconstrained, yield_now},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Links, Stream,
    discovery::{Meter, Meters, SharedMeter},
    door::{Arrival, Door, reply},
    handover::Candidates,
    index::DiskIndex,
    loading::{load, patiently},
    spans::Spans,
};

/// At most this many requests are decided before a write may start or replies go out. With many more, all the callers
/// would move as one wave, and the broker, the disk and this process would take turns to be idle.
const ROUND: usize = 32;
/// How long a leader that is leaving goes on finishing the writes that it has decided.
const DRAIN: Duration = Duration::from_secs(2);
/// After handing over, it keeps out of its successor's way for this long.
const STAND_BACK: Duration = Duration::from_millis(500);

/// What all the replicas of one process share.
#[derive(Clone)]
pub struct Hosting {
    pub links: Links,
    /// Unique to the process.
    pub process: String,
    pub index_directory: PathBuf,
    pub settings: Settings,
    pub meters: Meters,
    pub stop: CancellationToken,
}

/// Whether some process leads `service` now.
pub async fn leads(links: &Links, stream: &Stream, service: ServiceName) -> bool {
    links.ledger.request(stream.beside("probe", service), "".into()).await.is_ok_and(|answer| answer.payload == "true")
}

/// Runs a service, as leader or standby, until it is stopped. It fails only on a ledger or an index that it cannot use.
pub async fn host<S: Service>(hosting: Hosting, stream: Stream) -> Result<()> {
    let (mut index, stop) = (None, &hosting.stop);
    if S::FINISHES {
        let Some(last_seq) = stop.run_until_cancelled(patiently(|| stream.last_seq())).await else { return Ok(()) };
        let name = format!("{}-{}", stream.workspace, S::NAME);
        // An index of another version holds finished things in another form, so it is rebuilt like another ledger's.
        let ledger_id = format!("{} {}", stream.id, Version::of::<S>());
        index = Some(
            DiskIndex::open(&hosting.index_directory, &name, &ledger_id, last_seq)
                .context("the index cannot be opened")?,
        );
    }
    while let Some(host) = stop.run_until_cancelled(Host::<S>::new(&hosting, &stream, &mut index)).await {
        let mut host = host?;
        let (ended, reached) = (host.run().await, host.replica.seq());
        host.measure(|meter| meter.leading = false);
        drop(host);
        match ended {
            Ok(pause) => _ = stop.run_until_cancelled(sleep(pause)).await,
            // The records that it was about to read have been archived, and their base takes their place.
            Err(_) if stream.base_seq(S::NAME).await.is_ok_and(|base| base > reached) => {}
            Err(error) => return Err(error),
        }
    }
    index.iter_mut().for_each(DiskIndex::flush);
    Ok(())
}

fn now(origin: Instant) -> Now {
    /// Lets a test live through weeks. What happens then cannot be undone, so no release build has it.
    static AHEAD: LazyLock<TimeDelta> = LazyLock::new(|| {
        let days = std::env::var("CREWBUS_TEST_DAYS_AHEAD").ok().filter(|_| cfg!(debug_assertions));
        TimeDelta::days(days.and_then(|days| days.parse().ok()).unwrap_or(0))
    });
    Now { steady: origin.elapsed(), wall: Utc::now().trunc_subsecs(3) + *AHEAD }
}

/// One life of a replica, from its snapshot until it is deposed or hands over.
struct Host<'a, S: Service> {
    replica: Replica<S>,
    hosting: &'a Hosting,
    disturbances: tokio::sync::watch::Receiver<()>,
    stream: &'a Stream,
    index: &'a mut Option<DiskIndex>,
    origin: Instant,
    door: Door,
    candidates: Candidates,
    meter: SharedMeter,
    spans: Spans,
    /// Beacons, and the call to take over.
    signals: SelectAll<Subscriber>,
    /// Tells and probes, and then agents' requests. Both are empty on a standby.
    peers: SelectAll<Subscriber>,
    requests: SelectAll<Subscriber>,
    operations: JoinSet<Option<Input<S::Request>>>,
    /// The last round was full.
    is_busy: bool,
}

enum Wake<R> {
    Input(Option<Input<R>>),
    Peer(Message),
    Request(Message),
}

async fn subscribe_all(nats: &async_nats::Client, subjects: Vec<String>) -> Result<SelectAll<Subscriber>> {
    let mut all = SelectAll::new();
    for subject in subjects {
        all.push(nats.subscribe(subject).await?);
    }
    Ok(all)
}

fn summons(stream: &Stream, service: ServiceName, process: &str) -> String {
    stream.beside("summons", format!("{service}.{process}"))
}

impl<'a, S: Service> Host<'a, S> {
    async fn new(hosting: &'a Hosting, stream: &'a Stream, index: &'a mut Option<DiskIndex>) -> Result<Self> {
        let (workspace, origin) = (&stream.workspace, Instant::now());
        let replica = load(stream, index, hosting.settings.clone(), || now(origin)).await?;
        let beacons = S::FOLLOWS.iter().chain([&S::NAME]).map(|service| stream.beside("beacon", service));
        let signals = beacons.chain([summons(stream, S::NAME, &hosting.process)]).collect();
        Ok(Self {
            signals: subscribe_all(&hosting.links.ledger, signals).await?,
            disturbances: hosting.links.disturbances.clone(),
            door: Door::new(workspace.clone(), &hosting.settings.quotas),
            candidates: Candidates::new(&hosting.process, workspace, S::NAME),
            meter: hosting.meters.of(S::NAME, workspace),
            spans: Spans::new(workspace, S::NAME),
            peers: SelectAll::new(),
            requests: SelectAll::new(),
            operations: JoinSet::new(),
            is_busy: false,
            replica,
            hosting,
            stream,
            index,
            origin,
        })
    }

    fn measure(&self, change: impl FnOnce(&mut Meter)) {
        change(&mut self.meter.lock().expect("no holder panics"));
    }

    /// Gives how long to wait before the next life.
    async fn run(&mut self) -> Result<Duration> {
        let (mut leading, mut leaving_by, stop) = (false, None, &self.hosting.stop);
        let (mut timer, mut stopping) = (pin!(sleep_until(self.origin)), pin!(stop.cancelled()));
        loop {
            self.with_index(|replica, now, index| replica.advance(now, index))?;
            for output in self.replica.take_outputs() {
                if output == Output::Deposed {
                    tracing::info!("another process now leads {} in {}", S::NAME, self.stream.workspace);
                    return Ok(Duration::ZERO);
                }
                self.carry_out(output).await?;
            }
            if !leading && self.replica.is_leading() {
                leading = true;
                self.measure(|meter| (meter.leading, meter.takeovers) = (true, meter.takeovers + 1));
            }
            if leaving_by.is_none() && (stop.is_cancelled() || leading && self.candidates.better_placed().is_some()) {
                self.requests.clear();
                leaving_by = Some(Instant::now() + DRAIN);
            }
            if leaving_by.is_some_and(|deadline| self.replica.is_settled() || Instant::now() >= deadline) {
                return self.hand_over().await.map(|()| STAND_BACK);
            }
            if std::mem::take(&mut self.is_busy) {
                // The connections share this thread, and have writes to send and results to fetch.
                yield_now().await;
            }
            let alarm = self.origin + self.replica.wake_at(now(self.origin));
            if alarm != timer.deadline() {
                timer.as_mut().reset(alarm);
            }
            tokio::select! {
                biased;
                () = &mut stopping, if leaving_by.is_none() => {}
                wake = self.next_of(true) => self.take_round(wake).await?,
                () = &mut timer => {}
            }
        }
    }

    /// Takes what else has arrived too, so that it shares one write. Beacons are heard after the requests are gathered
    /// and before they are decided, so a request that was sent after some news finds us aware of it.
    async fn take_round(&mut self, first: Wake<S::Request>) -> Result<()> {
        let mut requests = Vec::new();
        match first {
            Wake::Request(message) => requests.push(message),
            other => self.take(other).await?,
        }
        let ready = iter::from_fn(|| unconstrained(self.requests.next()).now_or_never().flatten());
        requests.extend(ready.take(ROUND - 1));
        while let Some(wake) = unconstrained(self.next_of(false)).now_or_never() {
            self.take(wake).await?;
        }
        self.is_busy = requests.len() >= ROUND - 1;
        self.measure(|meter| meter.requests += requests.len() as u64);
        for message in requests {
            self.take(Wake::Request(message)).await?;
        }
        Ok(())
    }

    async fn hand_over(&mut self) -> Result<()> {
        self.peers.clear();
        let next = if self.hosting.stop.is_cancelled() { None } else { self.candidates.better_placed() };
        if let Some(process) = next.or_else(|| self.candidates.successor()) {
            publish(&self.hosting.links.ledger, summons(self.stream, S::NAME, &process), None, Vec::new()).await;
            return Ok(());
        }
        // Nobody takes over, so the next leader will be one that starts cold.
        self.replica.snapshot();
        for output in self.replica.take_outputs() {
            self.carry_out(output).await?;
        }
        _ = timeout(DRAIN, async { while self.operations.join_next().await.is_some() {} }).await;
        Ok(())
    }

    async fn next_of(&mut self, requests_too: bool) -> Wake<S::Request> {
        tokio::select! {
            biased;
            Ok(()) = self.disturbances.changed() => Wake::Input(Some(Input::Disturbed)),
            Some(done) = self.operations.join_next() => Wake::Input(done.expect("an operation does not panic")),
            Some(signal) = self.signals.next() => Wake::Input(match signal.payload.is_empty() {
                true => Some(Input::NoLeader),
                false => serde_json::from_slice(&signal.payload).ok().map(Input::Beacon),
            }),
            Some(message) = self.peers.next() => Wake::Peer(message),
            Some(message) = self.requests.next(), if requests_too => Wake::Request(message),
        }
    }

    async fn take(&mut self, wake: Wake<S::Request>) -> Result<()> {
        let input = match wake {
            Wake::Input(input) => input,
            Wake::Peer(Message { reply: Some(prober), payload, .. }) => {
                if !payload.is_empty() {
                    self.candidates.hear(String::from_utf8_lossy(&payload).into_owned());
                }
                reply(&self.hosting.links.ledger, prober.to_string(), self.replica.is_leading().to_string()).await;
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
            Wake::Request(message) => {
                // A large import takes seconds, and the other services may have no thread but this one.
                let is_long = Door::is_last_part(&message);
                let refusal = if is_long { block_in_place(|| self.receive(&message)) } else { self.receive(&message) }?;
                return OptionFuture::from(refusal.map(|reply| self.carry_out(reply))).await.unwrap_or(Ok(()));
            }
        };
        input.map_or(Ok(()), |input| self.with_index(|replica, now, index| replica.handle(input, now, index)))
    }

    /// Gives the reply to a request that got no further than the door.
    fn receive(&mut self, message: &Message) -> Result<Option<Output>> {
        match self.door.open(message, |caller, spec| self.replica.admit(caller, spec)) {
            Arrival::Request(mut request) => {
                self.spans.receive(&mut request);
                self.with_index(|replica, now, index| replica.handle(Input::Request(request), now, index))?;
            }
            Arrival::Refused { reply_to, refusal } => {
                return Ok(Some(Output::Reply { to: reply_to, body: refusal.to_json() }));
            }
            Arrival::Nothing => {}
        }
        Ok(None)
    }

    fn with_index(&mut self, step: impl FnOnce(&mut Replica<S>, Now, &dyn Index) -> Result<(), Fault>) -> Result<()> {
        let none = MemoryIndex::new();
        let index = self.index.as_ref().map_or(&none as &dyn Index, |index| index);
        Ok(step(&mut self.replica, now(self.origin), index)?)
    }

    fn write(&mut self, id: u64, expected: u64, text: Option<String>) {
        let (stream, meter, began, bytes) =
            (self.stream.clone(), self.meter.clone(), Instant::now(), text.as_ref().map(String::len));
        self.operations.spawn(async move {
            let result = match text {
                Some(text) => stream.append(S::NAME, expected, text).await,
                None => stream.barrier(S::NAME, expected).await,
            };
            if let Written::At(_) = result {
                let mut meter = meter.lock().expect("no holder panics");
                *if bytes.is_some() { &mut meter.records } else { &mut meter.barriers } += 1;
                meter.record_bytes += bytes.unwrap_or(0) as u64;
                meter.write_seconds += began.elapsed().as_secs_f64();
            }
            Some(Input::Written { id, result })
        });
    }

    async fn carry_out(&mut self, output: Output) -> Result<()> {
        let (Links { crew, ledger, .. }, stream) = (&self.hosting.links, self.stream);
        match output {
            Output::Append { id, expected, text } => self.write(id, expected, Some(text)),
            Output::Barrier { id, expected } => self.write(id, expected, None),
            Output::Read { id, service, after } => {
                let stream = stream.clone();
                self.operations.spawn(async move {
                    Some(Input::Read {
                        id,
                        result: stream.read(service.as_str(), after).await.map_err(|error| format!("{error:#}")),
                    })
                });
            }
            Output::Recall { id, after } => {
                let stream = stream.clone();
                self.operations.spawn(async move {
                    let result = stream.recall(S::NAME, after).await.map_err(|error| format!("{error:#}"));
                    Some(Input::Recalled { id, result })
                });
            }
            Output::Probe => {
                let (ledger, subject, me) =
                    (ledger.clone(), stream.beside("probe", S::NAME), self.hosting.process.clone());
                self.operations.spawn(async move {
                    let unanswered = ledger.request(subject, me.into()).await.err()?;
                    (unanswered.kind() == RequestErrorKind::NoResponders).then_some(Input::NoLeader)
                });
            }
            Output::Listen(true) => {
                self.requests = subscribe_all(crew, self.door.subjects::<S::Request>(S::NAME)).await?;
                self.peers =
                    subscribe_all(ledger, ["tell", "probe"].map(|purpose| stream.beside(purpose, S::NAME)).into())
                        .await?;
            }
            Output::Listen(false) => [&mut self.requests, &mut self.peers].into_iter().for_each(SelectAll::clear),
            Output::Reply { to, body } => {
                self.spans.reply(&to, &body);
                if body.starts_with(r#"{"ok":false"#) {
                    self.measure(|meter| meter.refusals += 1);
                }
                if is_up(crew) {
                    reply(crew, to, body).await;
                }
            }
            Output::Publish { subject, body } => {
                publish(crew, stream.workspace.outbound(&subject), None, body.into()).await
            }
            Output::Event { kind, body, agent_id, ts, trace } => {
                trace.iter().for_each(|trace| self.spans.event(&kind, agent_id.clone(), ts, trace));
                if let Some(body) = body {
                    publish(crew, stream.workspace.outbound(&Outbound::Event(kind)), trace, body.into()).await;
                }
            }
            Output::Peer { to, message } => {
                publish(ledger, stream.beside("tell", to), None, serde_json::to_vec(&message)?).await
            }
            Output::Beacon(beacon) => {
                publish(ledger, stream.beside("beacon", S::NAME), None, serde_json::to_vec(&beacon)?).await
            }
            // It goes with the replies, and so costs no write to a socket of its own.
            Output::Stored(seq) => publish(crew, stream.beside("stored", S::NAME), None, seq.to_string().into()).await,
            Output::Finished { seq, items } => {
                if let Some(index) = self.index {
                    index.put(seq, items);
                }
            }
            Output::Snapshot { seq, text } => {
                let (saving, stream) = (self.index.as_mut().map(DiskIndex::save), stream.clone());
                self.operations.spawn(async move {
                    OptionFuture::from(saving).await;
                    let error = stream.put_snapshot(S::NAME, seq, text).await.err()?;
                    tracing::warn!(
                        "a snapshot of {} was not saved, so its next start will take longer: {error:#}",
                        S::NAME
                    );
                    None
                });
            }
            Output::Deposed => unreachable!("the loop ends on it"),
        }
        Ok(())
    }
}

fn is_up(nats: &async_nats::Client) -> bool {
    nats.connection_state() == State::Connected
}

/// All that goes this way is either live only or repeated, so it is dropped rather than queued for a broker that is away.
async fn publish(nats: &async_nats::Client, subject: String, trace: Option<String>, body: Vec<u8>) {
    _ = match trace {
        _ if !is_up(nats) => return,
        None => nats.publish(subject, body.into()).await,
        Some(trace) => {
            let mut headers = HeaderMap::new();
            headers.insert(TRACE_HEADER, trace);
            nats.publish_with_headers(subject, headers, body.into()).await
        }
    };
}
