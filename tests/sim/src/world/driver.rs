//! The simulated driver. It starts replicas, feeds them their inputs and carries out their outputs, as `crewbus-nats`
//! does on a real broker.

use crewbus_replica::{Beacon, Input, Output};

use super::{Event, World};
use crate::{
    broker::{Operation, SavedSnapshot},
    scenario::Millis,
    services::Delivery,
};

/// A node that is due to start while it is paused tries again after this long.
const START_RETRY_DELAY_MS: Millis = 100;

impl World {
    /// Starts a replica from the newest snapshot if the node's index has caught up with that, and else from nothing.
    pub(super) fn start_node(&mut self, id: usize) {
        let node = &mut self.nodes[id];
        if node.paused_backlog.is_some() {
            self.schedule(START_RETRY_DELAY_MS, Event::StartNode(id));
            return;
        }
        node.incarnation += 1;
        node.is_listening = false;

        let newest = self.broker.snapshots.get(&node.service.name);
        let usable = newest.filter(|snapshot| !node.service.archives || snapshot.seq <= node.index.complete_to_seq);
        let snapshot = usable.map(|snapshot| snapshot.text.as_str());
        let name = format!("{id}.{}", node.incarnation);
        node.replica =
            Some((node.service.start_replica)(name, self.settings.clone(), snapshot, node.clocks(self.time)));
        if snapshot.is_some() {
            self.count("restored a snapshot");
        }
        self.run_node(id, []);
    }

    pub(super) fn resume_node(&mut self, id: usize, suspended_for: Millis) {
        let node = &mut self.nodes[id];
        node.suspended_for += suspended_for;
        let backlog = node.paused_backlog.take().unwrap_or_default();
        self.run_node(id, backlog);
    }

    /// Runs one round of the driver's loop. A paused node only keeps the deliveries, and one that is down loses them.
    pub(super) fn run_node(&mut self, id: usize, deliveries: impl IntoIterator<Item = Delivery>) {
        let node = &mut self.nodes[id];
        if let Some(backlog) = &mut node.paused_backlog {
            backlog.extend(deliveries);
            return;
        }
        let now = node.clocks(self.time);
        let Some(replica) = &mut node.replica else { return };
        for delivery in deliveries {
            replica.deliver(delivery, now, &node.index.items);
        }
        let outputs = replica.advance(now, &node.index.items);

        let sleep = (replica.idle_time(now).as_millis() as Millis).max(1);
        if node.wake_at != self.time + sleep {
            node.wake_at = self.time + sleep;
            self.schedule(sleep, Event::WakeNode(id));
        }
        for output in outputs {
            self.carry_out(id, output);
        }
    }

    fn carry_out(&mut self, from: usize, output: Output) {
        let node = &mut self.nodes[from];
        let own_service = node.service.name;
        match output {
            Output::Append { id, expected, text } => {
                self.call_broker(from, Operation::Write { id, expected, text: Some(text) });
            }
            Output::Barrier { id, expected } => self.call_broker(from, Operation::Write { id, expected, text: None }),
            Output::Read { id, service, after } => self.call_broker(from, Operation::Read { id, service, after }),
            Output::ReadAnswers { id, after } => self.call_broker(from, Operation::ReadAnswers { id, after }),
            Output::Probe => {
                if self.listeners(own_service).is_empty() {
                    self.send_between_nodes(from, from, || Input::NoLeader);
                }
            }
            Output::Listen(is_listening) => node.is_listening = is_listening,
            Output::Reply { to, body } => {
                for delay in self.draw_arrival_delays() {
                    self.schedule(delay, Event::Reply { subject: to.clone(), body: body.clone() });
                }
            }
            Output::Peer { to, message } => {
                for listener in self.listeners(to) {
                    self.send_between_nodes(from, listener, || Input::Peer(message.clone()));
                }
            }
            Output::Beacon(beacon) => self.broadcast_beacon(from, beacon),
            Output::Archive { seq, items } => {
                // A replica that replays records archives their items again.
                if seq > node.index.complete_to_seq {
                    node.index.items.extend(items);
                    node.index.complete_to_seq = seq;
                }
            }
            Output::Snapshot { seq, text } => {
                node.durable_index = node.index.clone();
                self.broker.snapshots.insert(own_service, SavedSnapshot { seq, text });
            }
            Output::Deposed => {
                node.replica = None;
                self.count("deposed");
                self.schedule(1, Event::StartNode(from));
            }
            // No simulated agent subscribes to anything.
            Output::RecordStored(_) | Output::Publish { .. } | Output::Event { .. } => {}
        }
    }

    /// Sends a beacon to the service's other processes, and to the leaders of the services that follow it.
    fn broadcast_beacon(&mut self, from: usize, beacon: Beacon) {
        for to in 0..self.nodes.len() {
            let receiver = &self.nodes[to];
            let is_same_service = receiver.service.name == beacon.service;
            let is_follower = receiver.is_listening && receiver.service.follows.contains(&beacon.service);
            if to != from && (is_same_service || is_follower) {
                self.send_between_nodes(from, to, || Input::Beacon(beacon));
            }
        }
    }
}
