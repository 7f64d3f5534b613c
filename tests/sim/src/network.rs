//! The broker and the wires to it: all that the real driver does with a replica's outputs, and all that can go wrong.

use std::collections::BTreeMap;

use crewbus_protocol::ServiceName;
use crewbus_replica::{Input, Output, Stored, Written};

use crate::{
    node::{Delivery, Time},
    world::{Event, World},
};

const TIMEOUT: Time = 750;

#[derive(Clone)]
pub enum Operation {
    /// An append, or with no text a barrier.
    Write {
        id: u64,
        expected: u64,
        text: Option<String>,
    },
    Read {
        id: u64,
        service: ServiceName,
        after: u64,
    },
    Recall {
        id: u64,
        after: u64,
    },
}

impl Operation {
    fn timed_out(&self) -> Delivery {
        Delivery::Input(match *self {
            Self::Write { id, .. } => Input::Written { id, result: Written::Unknown },
            Self::Read { id, .. } => Input::Read { id, result: Err("timed out".to_owned()) },
            Self::Recall { id, .. } => Input::Recalled { id, result: Err("timed out".to_owned()) },
        })
    }
}

#[derive(Default)]
pub struct Broker {
    pub records: BTreeMap<ServiceName, Vec<Stored>>,
    pub snapshots: BTreeMap<ServiceName, (u64, String)>,
    seq: u64,
    pub down_until: Time,
    pub full_until: Time,
}

impl Broker {
    fn after(&self, service: ServiceName, seq: u64) -> &[Stored] {
        let records = self.records.get(&service).map_or(&[][..], Vec::as_slice);
        &records[records.partition_point(|record| record.seq <= seq)..]
    }
}

impl Broker {
    pub fn last_seq(&self, service: ServiceName) -> u64 {
        self.records.get(&service).and_then(|records| records.last()).map_or(0, |last| last.seq)
    }
}

impl World {
    /// When each copy of a message arrives. There may be none, or two.
    pub fn arrivals(&mut self) -> impl Iterator<Item = Time> + use<> {
        let stormy = !self.is_calm();
        let (rng, weather) = (&mut self.rng, &self.weather);
        let mut delay =
            || if stormy && rng.f32() < weather.late { rng.u64(200..4_000) } else { rng.u64(1..=weather.latency) };
        let delays = [delay(), delay()];
        let copies = match self.rng.f32() {
            _ if self.time < self.broker.down_until => 0,
            roll if stormy && roll < weather.lost => 0,
            roll if stormy && roll > 1.0 - weather.repeated => 2,
            _ => 1,
        };
        delays.into_iter().take(copies)
    }

    fn is_cut(&self, node: usize) -> bool {
        self.time < self.nodes[node].cut_until
    }

    fn listeners(&self, service: ServiceName) -> Vec<usize> {
        (0..self.nodes.len()).filter(|id| self.nodes[*id].service == service && self.nodes[*id].listening).collect()
    }

    /// The processes that an agent's request gets to.
    pub fn reached_by(&self, agent: usize, service: ServiceName) -> Vec<usize> {
        let (listeners, side) =
            (self.listeners(service), |node: usize| self.nodes[node].cut_with.filter(|_| self.is_cut(node)));
        let own_side = listeners.iter().find_map(|node| side(*node).filter(|with| *with == agent));
        listeners.into_iter().filter(|node| side(*node) == own_side).collect()
    }

    pub fn send(&mut self, to: usize, delivery: impl Fn() -> Delivery) {
        self.arrivals().for_each(|delay| self.after(delay, Event::Deliver(to, self.nodes[to].life, delivery())));
    }

    fn send_between(&mut self, from: usize, to: usize, input: impl Fn() -> Input<std::convert::Infallible>) {
        if !self.is_cut(from) && !self.is_cut(to) {
            self.send(to, || Delivery::Input(input()));
        }
    }

    pub fn carry_out(&mut self, from: usize, output: Output) {
        let service = self.nodes[from].service;
        match output {
            Output::Append { id, expected, text } => {
                self.call_broker(from, Operation::Write { id, expected, text: Some(text) })
            }
            Output::Barrier { id, expected } => self.call_broker(from, Operation::Write { id, expected, text: None }),
            Output::Read { id, service, after } => self.call_broker(from, Operation::Read { id, service, after }),
            Output::Recall { id, after } => self.call_broker(from, Operation::Recall { id, after }),
            Output::Probe if self.listeners(service).is_empty() => self.send_between(from, from, || Input::NoLeader),
            Output::Listen(listening) => self.nodes[from].listening = listening,
            Output::Reply { to, body } => {
                self.arrivals()
                    .for_each(|delay| self.after(delay, Event::Reply { to: to.clone(), body: body.clone() }));
            }
            Output::Peer { to, message } => self
                .listeners(to)
                .into_iter()
                .for_each(|node| self.send_between(from, node, || Input::Peer(message.clone()))),
            Output::Beacon(beacon) => {
                for to in 0..self.nodes.len() {
                    if to != from
                        && (self.nodes[to].service == service
                            || self.nodes[to].listening && self.nodes[to].follows.contains(&service))
                    {
                        self.send_between(from, to, || Input::Beacon(beacon));
                    }
                }
            }
            Output::Finished { seq, items } if seq > self.nodes[from].index.1 => {
                let (index, complete_to) = &mut self.nodes[from].index;
                index.extend(items);
                *complete_to = seq;
            }
            Output::Snapshot { seq, text } => {
                self.nodes[from].flushed = self.nodes[from].index.clone();
                self.broker.snapshots.insert(service, (seq, text));
            }
            Output::Deposed => {
                self.count("deposed");
                self.nodes[from].replica = None;
                self.after(1, Event::Boot(from));
            }
            Output::Probe
            | Output::Stored(_)
            | Output::Finished { .. }
            | Output::Publish { .. }
            | Output::Event { .. } => {}
        }
    }

    /// The driver always gives an answer, if only a time-out. The operation may take effect before that, or long after.
    fn call_broker(&mut self, node: usize, operation: Operation) {
        let (life, mut answered) = (self.nodes[node].life, false);
        let delays: Vec<_> = self.arrivals().filter(|_| !self.is_cut(node)).collect();
        for delay in delays {
            let awaited =
                !answered && delay < TIMEOUT / 2 && self.arrivals().next().is_some_and(|back| back < TIMEOUT / 2);
            answered |= awaited;
            self.after(delay, Event::Broker { node, life, operation: operation.clone(), awaited });
        }
        if !answered {
            self.after(TIMEOUT, Event::Deliver(node, life, operation.timed_out()));
        }
    }

    pub fn serve(&mut self, node: usize, life: u64, operation: Operation, awaited: bool) {
        let own = self.nodes[node].service;
        let answer = match operation {
            Operation::Write { id, expected, text } => Input::Written { id, result: self.write(own, expected, text) },
            // A replica that answers may be behind, so a page may be short. An empty one is the truth.
            Operation::Read { id, service, after } => {
                let rest = self.broker.after(service, after);
                Input::Read { id, result: Ok(rest.iter().take(self.rng.usize(1..40)).cloned().collect()) }
            }
            Operation::Recall { id, after } => {
                Input::Recalled { id, result: Ok(self.broker.after(own, after)[0].answers().unwrap()) }
            }
        };
        if awaited {
            let delay = self.rng.u64(1..=self.weather.latency);
            self.after(delay, Event::Deliver(node, life, Delivery::Input(answer)));
        }
    }

    fn write(&mut self, service: ServiceName, expected: u64, text: Option<String>) -> Written {
        if self.time < self.broker.full_until {
            return Written::Refused("no space left on device".to_owned());
        }
        if expected != self.broker.last_seq(service) {
            if self.broker.records[&service].last().map(|last| &last.text) == text.as_ref() {
                self.count("found its own write");
            }
            return Written::Conflict;
        }
        self.broker.seq += 1;
        if let Some(text) = text {
            let stored = Stored { service, seq: self.broker.seq, text };
            self.say(|| format!("{service} stores {}: {}", stored.seq, stored.text));
            self.oracle.stored(&stored, self.time);
            self.broker.records.entry(service).or_default().push(stored);
        }
        Written::At(self.broker.seq)
    }
}
