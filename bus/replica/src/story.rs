//! Runs one service's real replica on a ledger in memory, so that a test can read as a story.
//!
//! After every step a fresh replica replays the records and a third restores a snapshot, and all must agree.

use std::{collections::BTreeMap, time::Duration};

use crewbus_protocol::{
    Name, Role, ServiceName, Timestamp,
    between::{Caller, Change, News, Tell},
    limits::Quotas,
    subject::Outbound,
    verb,
};
use serde_json::Value;

use crate::{
    Beacon, Input, MemoryIndex, Now, Output, Peer, Replica, Request, Service, Settings, Stored, Version, Written,
    record::{Entry, FORMAT, Record, to_json},
    snapshot::Snapshot,
    state::{Head, State},
};

pub struct Story<S: Service> {
    replica: Replica<S>,
    settings: Settings,
    index: MemoryIndex,
    ledger: Vec<Stored>,
    now: Now,
    steps: u64,
    replies: BTreeMap<String, Value>,
    tells_sent: BTreeMap<ServiceName, u64>,
    tells_seen: BTreeMap<ServiceName, u64>,
    told: Vec<Tell>,
    published: Vec<(Outbound, Value)>,
}

fn name(text: &str) -> Name {
    text.parse().expect("a test names its agents well")
}

impl<S: Service> Story<S> {
    /// A leader, and a crew of agents with these roles.
    pub fn new(crew: &[(&str, Role)]) -> Self {
        Self::with_quotas(crew, Quotas::default())
    }

    pub fn with_quotas(crew: &[(&str, Role)], quotas: Quotas) -> Self {
        Self::with_settings(crew, Settings { quotas, ..Settings::default() })
    }

    pub fn with_settings(crew: &[(&str, Role)], settings: Settings) -> Self {
        let now = Now { steady: Duration::ZERO, wall: Timestamp::from_timestamp_nanos(1_800_000_000_000_000_000) };
        let (index, ledger, replies, tells_sent, tells_seen, told, published) = Default::default();
        let replica = Replica::new("first".to_owned(), settings.clone(), now);
        let mut story =
            Self { replica, settings, index, ledger, now, steps: 0, replies, tells_sent, tells_seen, told, published };
        story.run(None);
        for (agent, role) in crew {
            story.news(agent, Change::Admitted { roles: vec![*role], agent_ids: Vec::new() });
        }
        story
    }

    /// Sends a request and gives its reply, which is `null` if it has none yet.
    pub fn call(&mut self, agent: &str, verb: &str, body: Value) -> Value {
        let subject = self.send(Caller::new(name(agent)), verb, body);
        self.reply(&subject)
    }

    /// Sends a request and gives `ok`, `waiting` or the refusal's code.
    pub fn outcome(&mut self, agent: &str, verb: &str, body: Value) -> String {
        outcome(&self.call(agent, verb, body)).to_owned()
    }

    /// Sends a request, and gives the subject at which to look for its reply.
    pub fn send(&mut self, caller: Caller, verb: &str, body: Value) -> String {
        self.steps += 1;
        let subject = self.steps.to_string();
        match verb::parse(verb, body.to_string().as_bytes()) {
            Ok(parsed) => self.run(Some(Input::Request(Request { caller, parsed, reply_to: Some(subject.clone()) }))),
            Err(refusal) => self.hear_reply(subject.clone(), &refusal.to_json()),
        }
        subject
    }

    /// As [`Self::send`], for a caller with no headers.
    pub fn begin(&mut self, agent: &str, verb: &str, body: Value) -> String {
        self.send(Caller::new(name(agent)), verb, body)
    }

    pub fn reply(&self, subject: &str) -> Value {
        self.replies.get(subject).cloned().unwrap_or_default()
    }

    /// Has a followed service announce a change.
    pub fn news(&mut self, agent: &str, change: Change) {
        let (service, seq) = (S::FOLLOWS[0], self.ledger.len() as u64 + 1);
        let entries = [Entry::<()>::Announced(News { name: name(agent), change })];
        let record =
            Record { format: FORMAT, epoch: 1, batch: seq, leader: String::new(), prev: String::new(), entries };
        self.ledger.push(Stored { service, seq, text: to_json(&record) });
        self.run(Some(Input::Beacon(Beacon { service, epoch: 1, head: seq, news: seq })));
    }

    pub fn tell(&mut self, from: ServiceName, tell: Tell) {
        let first = *self.tells_sent.entry(from).and_modify(|n| *n += 1).or_insert(1);
        self.run(Some(Input::Peer(Peer::Tells { from, first, tells: vec![tell] })));
    }

    /// What the service has told others since the last look.
    pub fn told(&mut self) -> Vec<Tell> {
        std::mem::take(&mut self.told)
    }

    /// What it has published since the last look.
    pub fn published(&mut self) -> Vec<(Outbound, Value)> {
        std::mem::take(&mut self.published)
    }

    pub fn now(&self) -> Timestamp {
        self.now.wall
    }

    /// Lets time go by undisturbed.
    pub fn pass(&mut self, ms: u64) {
        let end = self.now.steady + Duration::from_millis(ms);
        while self.now.steady < end {
            let next = self.replica.wake_at(self.now).min(end).max(self.now.steady + Duration::from_millis(1));
            self.now = Now { steady: next, wall: self.now.wall + (next - self.now.steady) };
            self.run(None);
        }
    }

    /// The machine sleeps: only the calendar moves.
    pub fn suspend(&mut self, ms: u64) {
        self.now.wall += Duration::from_millis(ms);
        self.run(None);
    }

    /// Someone corrects a calendar that was ahead.
    pub fn set_back(&mut self, ms: u64) {
        self.now.wall -= Duration::from_millis(ms);
    }

    /// Kills the leader, and has a new one take over.
    pub fn fail_over(&mut self) {
        self.steps += 1;
        self.replica = Replica::new(format!("after step {}", self.steps), self.settings.clone(), self.now);
        self.run(None);
    }

    fn run(&mut self, input: Option<Input<S::Request>>) {
        let records = self.ledger.len();
        let mut inputs: Vec<_> = input.into_iter().collect();
        loop {
            for input in inputs.drain(..) {
                self.replica.handle(input, self.now, &self.index).expect("the ledger is sound");
            }
            self.replica.advance(self.now, &self.index).expect("the ledger is sound");
            for output in self.replica.take_outputs() {
                inputs.extend(self.carry_out(output));
            }
            if inputs.is_empty() {
                break;
            }
        }
        if self.ledger.len() > records {
            self.check_replay();
        }
    }

    fn carry_out(&mut self, output: Output) -> Option<Input<S::Request>> {
        let seq = self.ledger.len() as u64 + 1;
        match output {
            Output::Append { id, text, .. } => {
                self.ledger.push(Stored { service: S::NAME, seq, text });
                return Some(Input::Written { id, result: Written::At(seq) });
            }
            Output::Barrier { id, .. } => return Some(Input::Written { id, result: Written::At(seq) }),
            Output::Read { id, service, after } => {
                return Some(Input::Read { id, result: Ok(self.records(service, after).cloned().collect()) });
            }
            Output::Recall { id, after } => {
                let record = self.records(S::NAME, after).next().expect("an answer is in a record");
                return Some(Input::Recalled { id, result: Ok(record.answers().expect("the ledger is sound")) });
            }
            Output::Probe => return Some(Input::NoLeader),
            Output::Peer { to, message: Peer::Tells { first, tells, .. } } => {
                let seen = self.tells_seen.entry(to).or_default();
                let fresh: Vec<_> = tells.into_iter().skip((*seen + 1 - first) as usize).collect();
                *seen += fresh.len() as u64;
                self.told.extend(fresh);
                return Some(Input::Peer(Peer::Ack { from: to, n: *seen }));
            }
            Output::Reply { to, body } => self.hear_reply(to, &body),
            Output::Publish { subject, body } => {
                self.published.push((subject, serde_json::from_str(&body).expect("bodies are JSON")));
            }
            Output::Event { kind, body, .. } => {
                self.published.extend(
                    body.map(|body| (Outbound::Event(kind), serde_json::from_str(&body).expect("bodies are JSON"))),
                );
            }
            Output::Finished { items, .. } => self.index.extend(items),
            Output::Listen(_)
            | Output::Beacon(_)
            | Output::Stored(_)
            | Output::Peer { .. }
            | Output::Snapshot { .. } => {}
            Output::Deposed => unreachable!("a story has one leader at a time"),
        }
        None
    }

    fn hear_reply(&mut self, subject: String, body: &str) {
        self.replies.insert(subject, serde_json::from_str(body).expect("replies are JSON"));
    }

    fn records(&self, service: ServiceName, after: u64) -> impl Iterator<Item = &Stored> {
        self.ledger.iter().filter(move |stored| stored.service == service && stored.seq > after)
    }

    fn check_replay(&self) {
        let (mut state, mut head, mut index) = (State::<S>::default(), Head::default(), MemoryIndex::new());
        for stored in self.records(S::NAME, 0) {
            index.extend(state.replay(&mut head, stored).expect("the ledger is sound"));
        }
        assert_eq!(to_json(&state), self.replica.state_json(), "a replay gives the leader's state");
        assert_eq!(index, self.index, "a replay gives the leader's index");
        let snapshot = to_json(&Snapshot::new(Version::of::<S>(), head, state));
        let restored = Replica::<S>::restore(String::new(), self.settings.clone(), &snapshot, self.now)
            .expect("a snapshot can be read");
        assert!(restored.service() == self.replica.service(), "a snapshot gives the leader's state, indexes included");
    }
}

/// `ok`, `waiting` or the refusal's code.
pub fn outcome(reply: &Value) -> &str {
    match reply["ok"].as_bool() {
        Some(true) => "ok",
        Some(false) => reply["error"]["code"].as_str().unwrap_or_default(),
        None => "waiting",
    }
}
