//! Injects faults into nodes and the broker. The faults of single messages are in `network.rs`.

use crewbus_protocol::ServiceName;
use crewbus_replica::Input;

use super::{Event, World};
use crate::{
    node::{NodeIndex, Partition},
    scenario::{Millis, one_in, pick},
    services::Delivery,
};

const MAX_CLOCK_JUMP_MS: i64 = 3_600_000;

impl World {
    /// Injects one random fault, and schedules the next.
    pub(super) fn inject_fault(&mut self) {
        let length = self.rng.u64(100..7_000);
        let time_to_next = self.rng.u64(1..self.fault_profile.max_time_between_faults);
        self.schedule(time_to_next, Event::InjectFault);

        let Some(node) = self.draw_target() else { return };
        let fault = self.inject_random_kind(node, length);
        self.count(&format!("fault: {fault}"));
        self.log(|| format!("  of node {node} ({}) for up to {length} ms", self.nodes[node].service.name));
    }

    /// The target is usually a leader, and usually of a service that grants leases or claims.
    fn draw_target(&mut self) -> Option<usize> {
        let wanted_service = pick(&mut self.rng, &[Some(ServiceName::Lease), Some(ServiceName::Delegation), None]);
        let includes_standbys = one_in(&mut self.rng, 4);

        let mut candidates = Vec::new();
        for (id, node) in self.nodes.iter().enumerate() {
            let is_wanted_service = wanted_service.is_none_or(|service| service == node.service.name);
            if is_wanted_service && (includes_standbys || node.is_leading()) {
                candidates.push(id);
            }
        }
        self.rng.choice(candidates)
    }

    /// Returns the name of the kind that it drew. Some kinds affect more than `node`.
    fn inject_random_kind(&mut self, node: usize, length: Millis) -> &'static str {
        let all_nodes = 0..self.nodes.len();
        match self.rng.u8(..20) {
            0..5 => {
                self.crash(node, length / 4);
                "crash"
            }
            5..9 => {
                self.pause(node, length, 0);
                "pause"
            }
            9..13 => {
                self.partition(node, length);
                "silent partition"
            }
            13 => {
                self.nodes[node].wall_clock_skew_ms += self.rng.i64(-MAX_CLOCK_JUMP_MS..MAX_CLOCK_JUMP_MS);
                "clock jump"
            }
            14 | 15 => {
                self.suspend(node, length);
                "suspend"
            }
            16 => {
                for node in all_nodes {
                    self.suspend(node, length);
                }
                for agent in &mut self.agents {
                    agent.asleep_until = self.time + length;
                }
                "suspend of the whole machine"
            }
            17 => {
                let outage = length / 2;
                self.broker.down_until = self.time + outage;
                for node in all_nodes {
                    self.schedule_delivery(outage, node, Delivery::Input(Input::Interrupted));
                }
                "broker outage"
            }
            18 => {
                for node in all_nodes {
                    self.crash(node, length / 4);
                }
                "crash of every process"
            }
            _ => {
                self.broker.disk_full_until = self.time + length / 2;
                "full disk"
            }
        }
    }

    /// A crash loses what the node's index had not made durable, and now and then the whole index.
    fn crash(&mut self, id: usize, down_for: Millis) {
        let node = &mut self.nodes[id];
        node.replica = None;
        node.is_listening = false;
        node.incarnation += 1;
        if let Some(backlog) = &mut node.paused_backlog {
            backlog.clear();
        }

        if one_in(&mut self.rng, 8) {
            node.durable_index = NodeIndex::default();
        }
        node.index = node.durable_index.clone();
        self.schedule(down_for, Event::StartNode(id));
    }

    /// Stops a node for `length`. For `suspended_for` of that time, its monotonic clock stands still too.
    fn pause(&mut self, node: usize, length: Millis, suspended_for: Millis) {
        if self.nodes[node].paused_backlog.is_none() {
            self.nodes[node].paused_backlog = Some(Vec::new());
            self.schedule(length, Event::ResumeNode { node, suspended_for });
        }
    }

    fn suspend(&mut self, node: usize, length: Millis) {
        self.pause(node, length, length);
    }

    /// An agent that only renews is sometimes cut off with the node, and then keeps renewing with a deposed leader.
    fn partition(&mut self, node: usize, length: Millis) {
        let renewer = self.agents.iter().position(|agent| agent.only_renews && agent.holds_something());
        let agent_on_same_side = if renewer.is_some() && self.rng.bool() { renewer } else { None };
        self.nodes[node].partition = Partition { until: self.time + length, agent_on_same_side };
    }
}
