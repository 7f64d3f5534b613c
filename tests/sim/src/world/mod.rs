//! The event loop. A run has two phases: first faults are injected, and then they stop and all work must finish.
//!
//! Nodes and agents are known by their position in [`World::nodes`] and [`World::agents`].

mod calls;
mod driver;
mod faults;
mod network;

use std::collections::BTreeMap;

use crewbus_protocol::{ServiceName, sha256};
use crewbus_replica::ReplicaSettings;
use fastrand::Rng;

use crate::{
    agent::Agent,
    broker::{Broker, Operation},
    fault_profile::FaultProfile,
    node::Node,
    oracle::Oracle,
    scenario::{Counts, Millis, Phase},
    services::Delivery,
};

const FIRST_FAULT_AT_MS: Millis = 500;
const FAULTS_END_AT_MS: Millis = 16_000;
/// Work that is unfinished this long after the faults have stopped counts as stuck.
const RECOVERY_TIMEOUT_MS: Millis = 120_000;
/// How often to check whether all work has finished.
const RECOVERY_CHECK_INTERVAL_MS: Millis = 200;
const PROCESSES_PER_SERVICE: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Verbosity {
    Quiet,
    EveryStep,
}

/// The result of a run that has kept every promise.
pub struct RunReport {
    pub counts: Counts,
    /// Two runs that stored the same records have the same digest.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the test of determinism reads it"))]
    pub ledger_digest: String,
}

/// Something that is scheduled to happen.
enum Event {
    StartNode(usize),
    WakeNode(usize),
    /// A pause ends. For `suspended_for` of it, the node's monotonic clock stood still.
    ResumeNode {
        node: usize,
        suspended_for: Millis,
    },
    /// Something arrives at a node. It is dropped if the node has restarted since it was sent.
    Deliver {
        node: usize,
        incarnation: u64,
        delivery: Delivery,
    },
    ReachBroker(BrokerCall),
    WakeAgent(usize),
    /// A reply arrives at an agent.
    Reply {
        subject: String,
        body: String,
    },
    InjectFault,
}

/// One copy of an operation, on its way from a node to the broker.
struct BrokerCall {
    node: usize,
    incarnation: u64,
    operation: Operation,
    /// Whether the result of this copy will get back to the node. The operation takes effect either way.
    is_answered: bool,
}

pub struct World {
    rng: Rng,
    time: Millis,
    /// By time, and then by the order in which they were scheduled.
    events: BTreeMap<(Millis, u64), Event>,
    scheduled_count: u64,
    /// The processes of one service are next to each other.
    nodes: Vec<Node>,
    agents: Vec<Agent>,
    broker: Broker,
    oracle: Oracle,
    fault_profile: FaultProfile,
    settings: ReplicaSettings,
    verbosity: Verbosity,
    counts: Counts,
}

impl World {
    pub fn new(seed: u64, verbosity: Verbosity) -> Self {
        let mut nodes = Vec::new();
        for service in ServiceName::stateful() {
            for _ in 0..PROCESSES_PER_SERVICE {
                nodes.push(Node::new(service));
            }
        }

        let mut rng = Rng::with_seed(seed);
        // Small sizes make batches close and snapshots happen within a short run.
        let settings = ReplicaSettings {
            max_batch_bytes: 1 << rng.u32(8..16),
            snapshot_after_bytes: 1 << rng.u32(10..16),
            ..ReplicaSettings::default()
        };
        let fault_profile = FaultProfile::draw(&mut rng);
        let agents = Agent::crew(&mut rng);
        Self {
            rng,
            time: 0,
            events: BTreeMap::new(),
            scheduled_count: 0,
            nodes,
            agents,
            broker: Broker::default(),
            oracle: Oracle::default(),
            fault_profile,
            settings,
            verbosity,
            counts: Counts::new(),
        }
    }

    /// Runs until all work has finished. It panics if a promise is broken.
    pub fn run(mut self) -> RunReport {
        self.schedule_first_events();
        let mut next_check = FAULTS_END_AT_MS;
        loop {
            let ((time, _), event) = self.events.pop_first().expect("a node always has a wake-up scheduled");
            self.time = time;
            self.handle(event);
            if time >= next_check {
                let Some(unfinished) = self.unfinished_work() else { break };
                assert!(
                    time < FAULTS_END_AT_MS + RECOVERY_TIMEOUT_MS,
                    "no progress after the faults stopped: {unfinished}"
                );
                next_check = time + RECOVERY_CHECK_INTERVAL_MS;
            }
        }
        self.assert_replicas_agree();
        self.into_report()
    }

    fn schedule_first_events(&mut self) {
        for node in 0..self.nodes.len() {
            let is_first_process = node % PROCESSES_PER_SERVICE == 0;
            let delay = if is_first_process { 0 } else { self.fault_profile.second_process_delay };
            self.schedule(delay, Event::StartNode(node));
        }
        for agent in 0..self.agents.len() {
            self.schedule(self.agents[agent].wake_at, Event::WakeAgent(agent));
        }
        self.schedule(FIRST_FAULT_AT_MS, Event::InjectFault);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::StartNode(node) if self.nodes[node].replica.is_none() => self.start_node(node),
            Event::WakeNode(node) if self.nodes[node].wake_at == self.time => self.run_node(node, []),
            Event::ResumeNode { node, suspended_for } => self.resume_node(node, suspended_for),
            Event::Deliver { node, incarnation, delivery } if self.nodes[node].incarnation == incarnation => {
                self.run_node(node, [delivery]);
            }
            Event::ReachBroker(call) => self.run_on_broker(call),
            Event::WakeAgent(agent) if self.agents[agent].wake_at == self.time => self.run_agent(agent),
            Event::Reply { subject, body } => self.deliver_reply(&subject, &body),
            Event::InjectFault if self.phase() == Phase::Faults => self.inject_fault(),
            // The event is out of date.
            _ => {}
        }
    }

    fn schedule(&mut self, delay: Millis, event: Event) {
        self.scheduled_count += 1;
        self.events.insert((self.time + delay, self.scheduled_count), event);
    }

    /// Schedules a delivery to the replica that the node has now.
    fn schedule_delivery(&mut self, delay: Millis, node: usize, delivery: Delivery) {
        let incarnation = self.nodes[node].incarnation;
        self.schedule(delay, Event::Deliver { node, incarnation, delivery });
    }

    fn phase(&self) -> Phase {
        if self.time < FAULTS_END_AT_MS { Phase::Faults } else { Phase::Recovery }
    }

    /// Counts something for the report, and logs it.
    fn count(&mut self, what: &str) {
        *self.counts.entry(what.to_owned()).or_default() += 1;
        self.log(|| what.to_owned());
    }

    fn log(&self, line: impl FnOnce() -> String) {
        if self.verbosity == Verbosity::EveryStep {
            println!("{:>7} {}", self.time, line());
        }
    }

    /// Describes one thing that has yet to finish.
    fn unfinished_work(&self) -> Option<String> {
        if let Some(unfinished) = self.oracle.unfinished_work() {
            return Some(unfinished);
        }
        if let Some(agent) = self.agents.iter().find(|agent| !agent.is_idle()) {
            return Some(format!("{} has no answer", agent.name));
        }
        for node in &self.nodes {
            let flushed_seq = node.replica.as_ref().and_then(|replica| replica.flushed_seq());
            if flushed_seq != Some(self.broker.last_seq(node.service.name)) {
                return Some(format!("a replica of {} is behind", node.service.name));
            }
        }
        None
    }

    /// One replica has decided and the other has replayed, perhaps from a snapshot. They must have the same state.
    fn assert_replicas_agree(&self) {
        let state_json = |node: &Node| node.replica.as_ref().unwrap().state_json();
        for processes in self.nodes.chunks(PROCESSES_PER_SERVICE) {
            let first = &processes[0];
            let service = first.service.name;
            for other in &processes[1..] {
                assert_eq!(state_json(first), state_json(other), "the replicas of {service} disagree");
                assert_eq!(first.index.items, other.index.items, "the archive indexes of {service} disagree");
            }
        }
    }

    fn into_report(self) -> RunReport {
        let mut counts = self.counts;
        for (kind, count) in self.oracle.event_counts {
            counts.insert(format!("event {kind}"), count);
        }
        // Each record holds the hash of the one before, so a service's last record stands for them all.
        let last_records = self.broker.records.values().filter_map(|records| records.last());
        let last_texts: String = last_records.map(|record| record.text.as_str()).collect();
        RunReport { counts, ledger_digest: sha256(last_texts) }
    }
}
