//! What goes wrong. Each seed draws its own rates, so that some are gentle enough for deep work and some are wild.

use crewbus_protocol::ServiceName;
use crewbus_replica::Input;
use fastrand::Rng;

use crate::{
    node::{Delivery, Time},
    world::{Event, World},
};

pub struct Weather {
    /// The chances for each message.
    pub lost: f32,
    pub late: f32,
    pub repeated: f32,
    pub latency: Time,
    /// The longest time between two faults.
    lull: Time,
    /// How much later each service's second process starts.
    pub head_start: Time,
}

impl Weather {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut chance = || [0.0, 0.0, 0.003, 0.02, 0.08][rng.usize(..5)];
        let (lost, late, repeated) = (chance(), chance(), chance());
        Self {
            lost,
            late,
            repeated,
            latency: [2, 10, 40][rng.usize(..3)],
            lull: [600, 2_000, 5_000][rng.usize(..3)],
            head_start: rng.u64(0..200),
        }
    }
}

impl World {
    pub fn strike(&mut self) {
        let (length, lull) = (self.rng.u64(100..7_000), self.rng.u64(1..self.weather.lull));
        self.after(lull, Event::Fault);
        // Mostly a leader, and mostly of a service that grants rights.
        let wanted = [Some(ServiceName::Lease), Some(ServiceName::Delegation), None][self.rng.usize(..3)];
        let spare_standbys = self.rng.u8(..4) > 0;
        let targets =
            (0..self.nodes.len()).filter(|id| wanted.is_none_or(|service| self.nodes[*id].service == service));
        let targets: Vec<_> = targets.filter(|id| !spare_standbys || self.nodes[*id].is_leading()).collect();
        let Some(node) = self.rng.choice(targets) else { return };
        let everyone = 0..self.nodes.len();
        let fault = match self.rng.u8(..20) {
            0..5 => {
                self.crash(node, length / 4);
                "crash"
            }
            5..9 => {
                self.pause(node, length, 0);
                "pause"
            }
            9..13 => {
                let holder = self.agents.iter().position(|agent| agent.is_steady && agent.holds_something());
                (self.nodes[node].cut_until, self.nodes[node].cut_with) =
                    (self.time + length, holder.filter(|_| self.rng.bool()));
                "silent partition"
            }
            13 => {
                self.nodes[node].skew += self.rng.i64(-3_600_000..3_600_000);
                "clock jump"
            }
            14 | 15 => {
                self.pause(node, length, length);
                "suspend"
            }
            16 => {
                everyone.for_each(|node| self.pause(node, length, length));
                self.agents.iter_mut().for_each(|agent| agent.asleep_until = self.time + length);
                "suspend of the whole machine"
            }
            17 => {
                self.broker.down_until = self.time + length / 2;
                everyone.for_each(|node| {
                    self.after(
                        length / 2,
                        Event::Deliver(node, self.nodes[node].life, Delivery::Input(Input::Disturbed)),
                    )
                });
                "broker outage"
            }
            18 => {
                everyone.for_each(|node| self.crash(node, length / 4));
                "crash of every process"
            }
            _ => {
                self.broker.full_until = self.time + length / 2;
                "full disk"
            }
        };
        self.count(&format!("fault: {fault}"));
        self.say(|| format!("  of node {node} ({}) for up to {length} ms", self.nodes[node].service));
    }

    fn crash(&mut self, id: usize, down: Time) {
        let node = &mut self.nodes[id];
        (node.replica, node.listening, node.life) = (None, false, node.life + 1);
        node.backlog.iter_mut().for_each(Vec::clear);
        if self.rng.u8(..8) == 0 {
            node.flushed = Default::default();
        }
        node.index = node.flushed.clone();
        self.after(down, Event::Boot(id));
    }

    /// In a suspend, the steady clock stands still as well.
    fn pause(&mut self, node: usize, length: Time, slept: Time) {
        if self.nodes[node].backlog.is_none() {
            self.nodes[node].backlog = Some(Vec::new());
            self.after(length, Event::Resume { node, slept });
        }
    }
}
