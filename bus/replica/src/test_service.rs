//! A test harness that runs one service's real replica on a ledger in memory, with a clock that the test moves.
//!
//! After every step that stores a record, it replays all the records into a fresh state, and restores a snapshot of
//! that. Both must equal the leader's state.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{
    Name, Role, ServiceName, Timestamp,
    limits::Quotas,
    service_message::{AgentChange, AgentUpdate, Caller, ServiceMessage},
    subject::OutboundSubject,
    verb,
};
use serde_json::Value;

use crate::{
    archive::MemoryIndex,
    head::Head,
    io::{Beacon, IncomingRequest, Input, Output, PeerMessage, WriteResult},
    json::to_json,
    record::{Entry, FORMAT, Record, StoredRecord},
    replica::Replica,
    service::Service,
    settings::ReplicaSettings,
    snapshot::{self, Snapshot},
    state::ReplicaState,
    time::Now,
    version::StateVersion,
};

/// The wall clock starts at 2027-01-15 08:00 UTC.
const START_UNIX_NANOS: i64 = 1_800_000_000_000_000_000;
const LEDGER_IS_READABLE: &str = "the test's ledger can be read";

/// The service `S` under test. This type is its driver, and stands in for every other service.
pub struct TestService<S: Service> {
    replica: Replica<S>,
    settings: ReplicaSettings,
    index: MemoryIndex,
    ledger: Vec<StoredRecord>,
    now: Now,
    /// Counts calls and fail-overs, to give each a name of its own.
    step_count: u64,
    /// By reply subject.
    replies: BTreeMap<String, Value>,
    /// How many service messages the test has delivered from each sender.
    delivered_counts: BTreeMap<ServiceName, u64>,
    /// How many service messages the service has sent to each receiver.
    sent_counts: BTreeMap<ServiceName, u64>,
    sent_messages: Vec<ServiceMessage>,
    take_published: Vec<(OutboundSubject, Value)>,
    /// A request that arrives together with the result of the next write.
    request_with_next_write: Option<Input<S::Request>>,
}

fn parse_name(text: &str) -> Name {
    text.parse().expect("a test uses valid agent names")
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).expect("replies and published bodies are JSON")
}

impl<S: Service> TestService<S> {
    /// Starts a leader that knows these agents, each with its role.
    pub fn new(crew: &[(&str, Role)]) -> Self {
        Self::with_quotas(crew, Quotas::default())
    }

    pub fn with_quotas(crew: &[(&str, Role)], quotas: Quotas) -> Self {
        Self::with_settings(crew, ReplicaSettings { quotas, ..ReplicaSettings::default() })
    }

    pub fn with_settings(crew: &[(&str, Role)], settings: ReplicaSettings) -> Self {
        let now = Now { monotonic: Duration::ZERO, wall: Timestamp::from_timestamp_nanos(START_UNIX_NANOS) };
        let mut service = Self {
            replica: Replica::new("first".to_owned(), settings.clone(), now),
            settings,
            index: MemoryIndex::new(),
            ledger: Vec::new(),
            now,
            step_count: 0,
            replies: BTreeMap::new(),
            delivered_counts: BTreeMap::new(),
            sent_counts: BTreeMap::new(),
            sent_messages: Vec::new(),
            take_published: Vec::new(),
            request_with_next_write: None,
        };
        service.run_until_idle(Vec::new());
        for (agent, role) in crew {
            service.announce(agent, AgentChange::AccessGranted { roles: vec![*role], agent_ids: Vec::new() });
        }
        service
    }

    /// Sends a request and returns its reply, which is `null` if it has none yet.
    pub fn call(&mut self, agent: &str, verb: &str, body: Value) -> Value {
        let subject = self.start_call(agent, verb, body);
        self.reply_at(&subject)
    }

    /// Sends a request and returns `ok`, `waiting` or the refusal's code.
    pub fn call_outcome(&mut self, agent: &str, verb: &str, body: Value) -> String {
        outcome(&self.call(agent, verb, body)).to_owned()
    }

    /// Sends a request, and returns the subject to pass to [`Self::reply_at`].
    pub fn start_call(&mut self, agent: &str, verb: &str, body: Value) -> String {
        self.start_call_as(Caller::new(parse_name(agent)), verb, body)
    }

    /// Like [`Self::start_call`], for a caller that has a run or a trace, or that is acted for.
    pub fn start_call_as(&mut self, caller: Caller, verb: &str, body: Value) -> String {
        self.step_count += 1;
        let subject = self.step_count.to_string();
        match verb::parse(verb, body.to_string().as_bytes()) {
            Ok(parsed) => {
                let request = IncomingRequest { caller, parsed, reply_to: Some(subject.clone()) };
                self.run_until_idle(vec![Input::Request(request)]);
            }
            Err(refusal) => {
                self.replies.insert(subject.clone(), parse_json(&refusal.to_json()));
            }
        }
        subject
    }

    /// Like [`Self::start_call`], but the request arrives in the same round of inputs as the result of the next write.
    pub fn start_call_with_next_write(&mut self, agent: &str, verb: &str, body: Value) -> String {
        self.step_count += 1;
        let subject = self.step_count.to_string();
        let parsed = verb::parse(verb, body.to_string().as_bytes()).expect("the request is valid");
        let request =
            IncomingRequest { caller: Caller::new(parse_name(agent)), parsed, reply_to: Some(subject.clone()) };
        self.request_with_next_write = Some(Input::Request(request));
        subject
    }

    /// The last reply that was sent to a subject, or `null` if there has been none.
    pub fn reply_at(&self, subject: &str) -> Value {
        self.replies.get(subject).cloned().unwrap_or_default()
    }

    /// Has the first followed service announce a change to an agent.
    pub fn announce(&mut self, agent: &str, change: AgentChange) {
        let service = S::FOLLOWS[0];
        let seq = self.next_seq();
        let entries = [Entry::<()>::Announced(AgentUpdate { name: parse_name(agent), change })];
        let record =
            Record { format: FORMAT, epoch: 1, batch: seq, leader: String::new(), prev: String::new(), entries };
        self.ledger.push(StoredRecord { service, seq, text: to_json(&record) });

        let beacon = Beacon { service, epoch: 1, head: seq, last_update_seq: seq };
        self.run_until_idle(vec![Input::Beacon(beacon)]);
    }

    /// Delivers a service message from another service.
    pub fn deliver_message(&mut self, from: ServiceName, message: ServiceMessage) {
        let delivered = self.delivered_counts.entry(from).or_default();
        *delivered += 1;
        let messages = PeerMessage::Messages { from, first_number: *delivered, messages: vec![message] };
        self.run_until_idle(vec![Input::Peer(messages)]);
    }

    /// The service messages that the service has sent since this was last called.
    pub fn take_sent_messages(&mut self) -> Vec<ServiceMessage> {
        std::mem::take(&mut self.sent_messages)
    }

    /// What the service has published since this was last called, its public events included.
    pub fn take_published(&mut self) -> Vec<(OutboundSubject, Value)> {
        std::mem::take(&mut self.take_published)
    }

    /// The time on the wall clock.
    pub fn now(&self) -> Timestamp {
        self.now.wall
    }

    /// Moves both clocks on with no interruption, so that timers fire when they are due.
    pub fn advance_ms(&mut self, ms: u64) {
        let end = self.now.monotonic + Duration::from_millis(ms);
        while self.now.monotonic < end {
            let wake_at = self.replica.wake_at(self.now).min(end);
            let step = wake_at.saturating_sub(self.now.monotonic).max(Duration::from_millis(1));
            self.now.monotonic += step;
            self.now.wall += step;
            self.run_until_idle(Vec::new());
        }
    }

    /// Moves only the wall clock, as when the machine sleeps.
    pub fn suspend_ms(&mut self, ms: u64) {
        self.now.wall += Duration::from_millis(ms);
        self.run_until_idle(Vec::new());
    }

    /// Sets the wall clock back, as when someone corrects a clock that was ahead.
    pub fn set_clock_back_ms(&mut self, ms: u64) {
        self.now.wall -= Duration::from_millis(ms);
    }

    /// Kills the leader, and has a new one replay the ledger and take over.
    pub fn fail_over(&mut self) {
        self.step_count += 1;
        self.replica = Replica::new(format!("after step {}", self.step_count), self.settings.clone(), self.now);
        self.run_until_idle(Vec::new());
    }

    /// Drives the replica until none of its outputs leads to a further input.
    fn run_until_idle(&mut self, mut inputs: Vec<Input<S::Request>>) {
        let records_before = self.ledger.len();
        loop {
            for input in inputs.drain(..) {
                self.replica.handle(input, self.now, &self.index).expect(LEDGER_IS_READABLE);
            }
            self.replica.advance(self.now, &self.index).expect(LEDGER_IS_READABLE);
            for output in self.replica.take_outputs() {
                self.carry_out(output, &mut inputs);
            }
            if inputs.is_empty() {
                break;
            }
        }
        if self.ledger.len() > records_before {
            self.assert_replay_matches();
        }
    }

    /// Does what the output asks for, and adds any result to `inputs`.
    fn carry_out(&mut self, output: Output, inputs: &mut Vec<Input<S::Request>>) {
        match output {
            Output::Append { id, text, .. } => {
                let seq = self.next_seq();
                self.ledger.push(StoredRecord { service: S::NAME, seq, text });
                inputs.push(Input::Written { id, result: WriteResult::StoredAt(seq) });
                inputs.extend(self.request_with_next_write.take());
            }
            Output::Barrier { id, .. } => {
                inputs.push(Input::Written { id, result: WriteResult::StoredAt(self.next_seq()) })
            }
            Output::Read { id, service, after } => {
                let records = self.records_after(service, after).cloned().collect();
                inputs.push(Input::Read { id, result: Ok(records) });
            }
            Output::ReadAnswers { id, after } => {
                let record = self.records_after(S::NAME, after).next().expect("an answer is in a record");
                inputs.push(Input::AnswersRead { id, result: Ok(record.answers().expect(LEDGER_IS_READABLE)) });
            }
            Output::Probe => inputs.push(Input::NoLeader),
            Output::Peer { to, message: PeerMessage::Messages { first_number, messages, .. } } => {
                let ack = self.collect_messages(to, first_number, messages);
                inputs.push(Input::Peer(ack));
            }
            Output::Reply { to, body } => {
                self.replies.insert(to, parse_json(&body));
            }
            Output::Publish { subject, body } => self.take_published.push((subject, parse_json(&body))),
            Output::Event { kind, body: Some(body), .. } => {
                self.take_published.push((OutboundSubject::Event(kind), parse_json(&body)));
            }
            Output::Archive { items, .. } => self.index.extend(items),
            Output::Event { body: None, .. }
            | Output::Peer { message: PeerMessage::Ack { .. }, .. }
            | Output::Listen(_)
            | Output::Beacon(_)
            | Output::RecordStored(_)
            | Output::Snapshot { .. } => {}
            Output::Deposed => unreachable!("a test has one leader at a time"),
        }
    }

    /// Keeps the messages that have not been sent before, and returns the receiver's acknowledgement.
    fn collect_messages(
        &mut self,
        receiver: ServiceName,
        first_number: u64,
        messages: Vec<ServiceMessage>,
    ) -> PeerMessage {
        let sent_count = self.sent_counts.entry(receiver).or_default();
        let repeated = (*sent_count + 1 - first_number) as usize;
        for message in messages.into_iter().skip(repeated) {
            *sent_count += 1;
            self.sent_messages.push(message);
        }
        PeerMessage::Ack { from: receiver, up_to: *sent_count }
    }

    fn next_seq(&self) -> u64 {
        self.ledger.len() as u64 + 1
    }

    fn records_after(&self, service: ServiceName, seq: u64) -> impl Iterator<Item = &StoredRecord> {
        self.ledger.iter().filter(move |stored| stored.service == service && stored.seq > seq)
    }

    fn assert_replay_matches(&self) {
        let mut service = S::default();
        let mut state = ReplicaState::default();
        let mut head = Head::default();
        let mut index = MemoryIndex::new();
        for stored in self.records_after(S::NAME, 0) {
            index.extend(state.replay(&mut service, &mut head, stored).expect(LEDGER_IS_READABLE));
        }
        let state_json = snapshot::state_json(&service, &state);
        assert_eq!(state_json.get(), self.replica.state_json(), "a replay gives the leader's state");
        assert_eq!(index, self.index, "a replay gives the leader's archive index");

        let snapshot = to_json(&Snapshot::new(StateVersion::of::<S>(), head, state_json));
        let restored = Replica::<S>::restore(String::new(), self.settings.clone(), &snapshot, self.now)
            .expect("a snapshot can be read");
        assert!(restored.service() == self.replica.service(), "a snapshot gives the leader's state, indexes included");
    }
}

/// Sums up a reply as `ok`, the refusal's code, or `waiting` for the `null` of a request that has no reply yet.
pub fn outcome(reply: &Value) -> &str {
    match reply["ok"].as_bool() {
        Some(true) => "ok",
        Some(false) => reply["error"]["code"].as_str().unwrap_or_default(),
        None => "waiting",
    }
}
