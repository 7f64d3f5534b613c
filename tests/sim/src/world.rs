//! The event loop: a time of faults, and then a calm in which all work must finish.

use std::collections::BTreeMap;

use crewbus_protocol::{ServiceName, sha256};
use crewbus_replica::Settings;
use fastrand::Rng;

use crate::{
    Counts,
    agents::Agent,
    faults::Weather,
    network::{Broker, Operation},
    node::{Delivery, Node, Time},
    oracle::Oracle,
};

const STORM: Time = 16_000;
/// Work that is unfinished this long after the faults have stopped is stuck.
const CALM: Time = 120_000;
const PROCESSES_PER_SERVICE: usize = 2;

pub enum Event {
    Boot(usize),
    Alarm(usize),
    Resume {
        node: usize,
        slept: Time,
    },
    /// For a node in this life.
    Deliver(usize, u64, Delivery),
    /// An operation reaches the broker. Its node is still waiting for the answer if `awaited`.
    Broker {
        node: usize,
        life: u64,
        operation: Operation,
        awaited: bool,
    },
    AgentAlarm(usize),
    Reply {
        to: String,
        body: String,
    },
    Fault,
}

pub struct World {
    pub rng: Rng,
    pub time: Time,
    queue: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
    pub nodes: Vec<Node>,
    pub agents: Vec<Agent>,
    pub broker: Broker,
    pub oracle: Oracle,
    pub weather: Weather,
    settings: Settings,
    verbose: bool,
    pub counts: Counts,
}

impl World {
    pub fn new(seed: u64, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let nodes = ServiceName::stateful()
            .flat_map(|service| [(); PROCESSES_PER_SERVICE].map(|()| Node::running(service)))
            .collect();
        // Small sizes make batches close and snapshots happen within a short run.
        let settings =
            Settings { batch_bytes: 1 << rng.u32(8..16), snapshot_bytes: 1 << rng.u32(10..16), ..Settings::default() };
        let (weather, agents) = (Weather::draw(&mut rng), Agent::crew(&mut rng));
        let (queue, broker, oracle, counts) = Default::default();
        Self { rng, time: 0, queue, scheduled: 0, nodes, agents, broker, oracle, weather, settings, verbose, counts }
    }

    pub fn after(&mut self, delay: Time, event: Event) {
        self.scheduled += 1;
        self.queue.insert((self.time + delay, self.scheduled), event);
    }

    pub fn count(&mut self, what: &str) {
        match self.counts.get_mut(what) {
            Some(count) => *count += 1,
            None => _ = self.counts.insert(what.to_owned(), 1),
        }
        self.say(|| what.to_owned());
    }

    pub fn say(&self, text: impl FnOnce() -> String) {
        if self.verbose {
            println!("{:>7} {}", self.time, text());
        }
    }

    pub fn is_calm(&self) -> bool {
        self.time >= STORM
    }

    /// Panics on a broken promise. Gives what happened, and a digest of the ledger.
    pub fn run(mut self) -> (Counts, String) {
        (0..self.nodes.len())
            .for_each(|node| self.after(node as Time % 2 * self.weather.head_start, Event::Boot(node)));
        (0..self.agents.len()).for_each(|agent| self.after(50, Event::AgentAlarm(agent)));
        self.after(500, Event::Fault);
        let mut next_look = STORM;
        loop {
            let ((time, _), event) = self.queue.pop_first().expect("nodes always have an alarm");
            self.time = time;
            self.step(event);
            if time >= next_look {
                let Some(why) = self.unfinished() else { break };
                assert!(time < STORM + CALM, "no progress after the faults stopped: {why}");
                next_look = time + 200;
            }
        }
        self.compare_replicas();
        let facts = std::mem::take(&mut self.oracle.kinds).into_iter().map(|(kind, n)| (format!("event {kind}"), n));
        let last_records = self.broker.records.values().filter_map(|records| Some(records.last()?.text.as_str()));
        let digest = sha256(last_records.collect::<String>());
        (self.counts.into_iter().chain(facts).collect(), digest)
    }

    fn step(&mut self, event: Event) {
        match event {
            Event::Boot(node) if self.nodes[node].replica.is_none() => self.boot(node),
            Event::Alarm(node) if self.nodes[node].alarm == self.time => self.turn(node, []),
            Event::Resume { node, slept } => {
                self.nodes[node].slept += slept;
                let backlog = self.nodes[node].backlog.take().unwrap_or_default();
                self.turn(node, backlog);
            }
            Event::Deliver(node, life, delivery) if self.nodes[node].life == life => self.turn(node, [delivery]),
            Event::Broker { node, life, operation, awaited } => self.serve(node, life, operation, awaited),
            Event::AgentAlarm(agent) => self.agent_acts(agent),
            Event::Reply { to, body } => self.agent_hears(&to, &body),
            Event::Fault if !self.is_calm() => self.strike(),
            _ => {}
        }
    }

    /// As the real driver does: the newest snapshot that the index has caught up with, or else from the start.
    pub fn boot(&mut self, id: usize) {
        let node = &mut self.nodes[id];
        if node.backlog.is_some() {
            return self.after(100, Event::Boot(id));
        }
        (node.life, node.listening) = (node.life + 1, false);
        let snapshot =
            self.broker.snapshots.get(&node.service).filter(|(seq, _)| !node.finishes || *seq <= node.index.1);
        let (name, text) = (format!("{id}.{}", node.life), snapshot.map(|(_, text)| text.as_str()));
        node.replica = Some((node.boot)(name, self.settings.clone(), text, node.clock(self.time)));
        if text.is_some() {
            self.count("restored a snapshot");
        }
        self.turn(id, []);
    }

    fn turn(&mut self, id: usize, deliveries: impl IntoIterator<Item = Delivery>) {
        let node = &mut self.nodes[id];
        if let Some(backlog) = &mut node.backlog {
            return backlog.extend(deliveries);
        }
        let now = node.clock(self.time);
        let Some(replica) = &mut node.replica else { return };
        deliveries.into_iter().for_each(|delivery| replica.deliver(delivery, now, &node.index.0));
        let (outputs, sleep) = replica.advance(now, &node.index.0);
        let sleep = (sleep.as_millis() as Time).max(1);
        if std::mem::replace(&mut node.alarm, self.time + sleep) != self.time + sleep {
            self.after(sleep, Event::Alarm(id));
        }
        outputs.into_iter().for_each(|output| self.carry_out(id, output));
    }

    fn unfinished(&self) -> Option<String> {
        let behind = |node: &&Node| {
            node.replica.as_ref().is_none_or(|replica| replica.settled_at() != Some(self.broker.last_seq(node.service)))
        };
        let busy =
            self.agents.iter().find(|agent| !agent.is_at_rest()).map(|agent| format!("{} has no answer", agent.name));
        self.oracle
            .unfinished()
            .or(busy)
            .or_else(|| Some(format!("a replica of {} is behind", self.nodes.iter().find(behind)?.service)))
    }

    /// One has led and the other followed, perhaps from a snapshot. They must have come to the same state.
    fn compare_replicas(&self) {
        for same in self.nodes.chunks(PROCESSES_PER_SERVICE) {
            let views: Vec<_> =
                same.iter().map(|node| (node.replica.as_ref().unwrap().state(), &node.index.0)).collect();
            assert_eq!(views[0], views[1], "the replicas of {} disagree", same[0].service);
        }
    }
}
