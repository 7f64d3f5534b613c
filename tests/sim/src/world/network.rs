//! The simulated network, which loses, delays and duplicates messages, and the broker at its far end.

use std::convert::Infallible;

use crewbus_protocol::ServiceName;
use crewbus_replica::{Input, StoredRecord, WriteResult};

use super::{BrokerCall, Event, World};
use crate::{
    broker::Operation,
    scenario::{Millis, Phase},
    services::Delivery,
};

/// How long the driver waits for the broker's answer.
const BROKER_TIMEOUT_MS: Millis = 750;
/// An operation is answered only if it takes less than this in each direction.
const MAX_ONE_WAY_DELAY_MS: Millis = BROKER_TIMEOUT_MS / 2;

impl World {
    /// Draws the fate of one message: the delay of each copy that arrives. There may be no copy, one or two.
    pub(super) fn draw_arrival_delays(&mut self) -> impl Iterator<Item = Millis> + use<> {
        let delays = [self.draw_delay(), self.draw_delay()];
        let roll = self.rng.f32();
        let has_faults = self.phase() == Phase::Faults;

        let is_lost = self.time < self.broker.down_until || (has_faults && roll < self.fault_profile.loss_chance);
        let is_duplicated = has_faults && roll > 1.0 - self.fault_profile.duplicate_chance;
        let copies = if is_lost {
            0
        } else if is_duplicated {
            2
        } else {
            1
        };
        delays.into_iter().take(copies)
    }

    fn draw_delay(&mut self) -> Millis {
        if self.phase() == Phase::Faults && self.rng.f32() < self.fault_profile.delay_chance {
            return self.rng.u64(200..4_000);
        }
        self.draw_latency()
    }

    fn draw_latency(&mut self) -> Millis {
        self.rng.u64(1..=self.fault_profile.max_latency)
    }

    fn is_partitioned(&self, node: usize) -> bool {
        self.time < self.nodes[node].partition.until
    }

    /// The agent that is cut off together with this node at the moment.
    fn agent_partitioned_with(&self, node: usize) -> Option<usize> {
        if self.is_partitioned(node) { self.nodes[node].partition.agent_on_same_side } else { None }
    }

    /// The nodes that lead a service, or that are trying to take it over.
    pub(super) fn listeners(&self, service: ServiceName) -> Vec<usize> {
        let is_listener = |id: &usize| self.nodes[*id].service.name == service && self.nodes[*id].is_listening;
        (0..self.nodes.len()).filter(is_listener).collect()
    }

    /// The nodes that an agent's request to a service gets to.
    pub(super) fn listeners_reached_by(&self, agent: usize, service: ServiceName) -> Vec<usize> {
        let mut listeners = self.listeners(service);
        let is_cut_off = listeners.iter().any(|node| self.agent_partitioned_with(*node) == Some(agent));
        let agents_side = if is_cut_off { Some(agent) } else { None };
        listeners.retain(|node| self.agent_partitioned_with(*node) == agents_side);
        listeners
    }

    /// `make_copy` is called once for each copy that arrives.
    pub(super) fn send_to_node(&mut self, node: usize, make_copy: impl Fn() -> Delivery) {
        for delay in self.draw_arrival_delays() {
            self.schedule_delivery(delay, node, make_copy());
        }
    }

    pub(super) fn send_between_nodes(&mut self, from: usize, to: usize, make_copy: impl Fn() -> Input<Infallible>) {
        if !self.is_partitioned(from) && !self.is_partitioned(to) {
            self.send_to_node(to, || Delivery::Input(make_copy()));
        }
    }

    /// Sends an operation to the broker. The node always gets exactly one result, if only a timeout. The operation may
    /// take effect before that timeout, long after it, or never.
    pub(super) fn call_broker(&mut self, node: usize, operation: Operation) {
        let incarnation = self.nodes[node].incarnation;
        let mut gets_answer = false;
        for delay in self.draw_arrival_delays() {
            if self.is_partitioned(node) {
                break;
            }
            let is_answered = !gets_answer && delay < MAX_ONE_WAY_DELAY_MS && self.draw_whether_answer_returns();
            gets_answer |= is_answered;
            let call = BrokerCall { node, incarnation, operation: operation.clone(), is_answered };
            self.schedule(delay, Event::ReachBroker(call));
        }
        if !gets_answer {
            self.schedule_delivery(BROKER_TIMEOUT_MS, node, Delivery::Input(operation.timeout_result()));
        }
    }

    fn draw_whether_answer_returns(&mut self) -> bool {
        self.draw_arrival_delays().next().is_some_and(|delay| delay < MAX_ONE_WAY_DELAY_MS)
    }

    pub(super) fn run_on_broker(&mut self, call: BrokerCall) {
        let BrokerCall { node, incarnation, operation, is_answered } = call;
        let own_service = self.nodes[node].service.name;
        let result = match operation {
            Operation::Write { id, expected, text } => {
                Input::Written { id, result: self.write_if_expected(own_service, expected, text) }
            }
            // The broker node that answers may be behind, so a page may be short. But an empty page is always true.
            Operation::Read { id, service, after } => {
                let page_size = self.rng.usize(1..40);
                let page = self.broker.records_after(service, after).iter().take(page_size).cloned().collect();
                Input::Read { id, result: Ok(page) }
            }
            Operation::ReadAnswers { id, after } => {
                let record = &self.broker.records_after(own_service, after)[0];
                Input::AnswersRead { id, result: Ok(record.answers().unwrap()) }
            }
        };
        if is_answered {
            let delay = self.draw_latency();
            self.schedule(delay, Event::Deliver { node, incarnation, delivery: Delivery::Input(result) });
        }
    }

    /// Stores a record, or with no text a barrier, if the service's last record has the sequence `expected`.
    fn write_if_expected(&mut self, service: ServiceName, expected: u64, text: Option<String>) -> WriteResult {
        if self.time < self.broker.disk_full_until {
            return WriteResult::Refused("no space left on device".to_owned());
        }
        if expected != self.broker.last_seq(service) {
            if self.broker.last_record(service).map(|record| &record.text) == text.as_ref() {
                self.count("found its own write");
            }
            return WriteResult::Conflict;
        }

        self.broker.stream_seq += 1;
        let seq = self.broker.stream_seq;
        if let Some(text) = text {
            let stored = StoredRecord { service, seq, text };
            self.log(|| format!("{service} stores {seq}: {}", stored.text));
            self.oracle.check_record(&stored, self.time);
            self.broker.records.entry(service).or_default().push(stored);
        }
        WriteResult::StoredAt(seq)
    }
}
