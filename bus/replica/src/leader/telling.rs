//! Sending the outbox, and applying what other services send.

use std::collections::BTreeMap;

use crewbus_protocol::{ServiceName, between::Tell, limits, verb};

use super::{Turn, following::Held};
use crate::{
    Cause, Output, Peer, Request, Service,
    record::{Entry, to_json},
    state::State,
};

/// At most this many tells are sent and unacknowledged.
const WINDOW: u64 = 4_096;

/// The progress of one outbox, as tell numbers: `acked <= sent <= stored`.
#[derive(Default)]
struct Courier {
    acked: u64,
    sent: u64,
    stored: u64,
    /// What `sent` was at the last tick.
    sent_by_tick: u64,
}

pub(super) struct Couriers(BTreeMap<ServiceName, Courier>);

impl Couriers {
    pub fn new<S>(state: &State<S>) -> Self {
        let couriers = state.outboxes.iter().map(|(to, outbox)| {
            (*to, Courier { acked: outbox.acked(), sent: outbox.acked(), stored: outbox.last(), sent_by_tick: 0 })
        });
        Self(couriers.collect())
    }

    pub fn stored_one(&mut self, to: ServiceName) {
        self.0.entry(to).or_default().stored += 1;
    }
}

impl<S: Service> Turn<'_, S> {
    pub(super) fn send_tells(&mut self, tick: bool) {
        for (to, courier) in &mut self.leader.couriers.0 {
            if tick {
                if courier.acked < courier.sent_by_tick {
                    courier.sent = courier.acked;
                }
                courier.sent_by_tick = courier.sent;
            }
            let until = courier.stored.min(courier.acked + WINDOW);
            while courier.sent < until {
                let (mut tells, mut bytes) = (Vec::new(), 0);
                for tell in self.core.state.outboxes[to].between(courier.sent, until) {
                    bytes += to_json(tell).len();
                    if bytes > limits::PART_BYTES && !tells.is_empty() {
                        break;
                    }
                    tells.push(tell.clone());
                }
                let first = courier.sent + 1;
                courier.sent += tells.len() as u64;
                self.core.outputs.push(Output::Peer { to: *to, message: Peer::Tells { from: S::NAME, first, tells } });
            }
        }
    }

    pub(super) fn receive_ack(&mut self, from: ServiceName, n: u64) {
        if let Some(courier) = self.leader.couriers.0.get_mut(&from) {
            courier.acked = courier.acked.max(n.min(courier.stored));
            courier.sent = courier.sent.max(courier.acked);
        }
    }

    /// Acknowledgements ride along with other entries. Losing one only causes a repeat.
    pub(super) fn record_acks(&mut self) {
        let couriers = self.leader.couriers.0.iter();
        let fresh = couriers.filter(|(to, courier)| courier.acked > self.core.state.outboxes[to].acked());
        let entries: Vec<_> = fresh.map(|(to, courier)| Entry::Acked { to: *to, n: courier.acked }).collect();
        entries.into_iter().for_each(|entry| self.enter(entry));
    }

    pub(super) fn receive_tells(&mut self, from: ServiceName, first: u64, tells: Vec<Tell>) {
        if self.leader.writer.has_room(self.now).is_err() {
            return;
        }
        match self.leader.following.must_hold(&from.speaker()) {
            true => self.hold(Held::Tells { from, first, tells }),
            false => self.apply_tells(from, first, tells, false),
        }
    }

    /// Applies those that come next in order. The sender repeats any that arrive after a gap.
    pub(super) fn apply_tells(&mut self, from: ServiceName, first: u64, tells: Vec<Tell>, synced: bool) {
        let mut heard = self.core.state.heard.get(&from).copied().unwrap_or(0);
        for (place, (n, tell)) in (first..).zip(&tells).enumerate() {
            if n != heard + 1 {
                continue;
            }
            if !self.apply_tell(from, tell, synced) {
                self.hold(Held::Tells { from, first: n, tells: tells[place..].to_vec() });
                break;
            }
            heard = n;
            self.enter(Entry::Heard { from, n });
            self.finish_step();
        }
        self.emit(Output::Peer { to: from, message: Peer::Ack { from: S::NAME, n: heard } });
    }

    /// Gives false, having done nothing, if the crew's standing must be read first.
    fn apply_tell(&mut self, from: ServiceName, tell: &Tell, synced: bool) -> bool {
        let (trace, tell) = match tell {
            Tell::Traced { trace, tell } => (Some(trace.clone()), &**tell),
            tell => (None, tell),
        };
        let Tell::Ask { ticket, caller, verb, body } = tell else {
            self.react_in(trace, Cause::Told(tell.clone()));
            return true;
        };
        match verb::parse(verb, to_json(body).as_bytes()) {
            Ok(parsed) => {
                let request = Request { caller: caller.clone(), parsed, reply_to: None };
                let mut job = self.job(request, Some((from, ticket.clone())));
                job.synced = synced;
                self.decide(job).is_none()
            }
            Err(refusal) => {
                self.enter(Entry::Told {
                    to: from,
                    tell: Tell::Answer { ticket: ticket.clone(), reply: refusal.to_json() },
                });
                true
            }
        }
    }
}
