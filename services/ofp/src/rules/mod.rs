//! Invariants: a conversation's events are handled in one order, a whisper reaches its addressee alone, nobody speaks
//! under another's name, each line that an outsider answers is answered once, and every conversation ends.

mod conversants;
mod entering;
mod reading;
mod room;
mod routing;
mod sitting;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use crewbus_protocol::{
    Name, Refusal, ServiceName, Timestamp,
    liveness::Liveness,
    ofp::{ConversationId, Event, ExternalAgent, FloorEventType, Request, Start},
    service_message::{AgentChange, AgentUpdate, ServiceMessage},
};
use crewbus_replica::{Cause, Context, Deadline, Effects, Outcome, Service};
use serde::{Deserialize, Serialize};

use self::{room::Room, sitting::Sitting};

/// Woken by every change. A conversation's own key is its id, which has no tab.
const DUE: &str = "\tdue";
const RULING_MINUTES: u64 = 10;
const IDLE_DAYS: i64 = 7;

type Cx<'a, 'b> = &'a mut Context<'b, Hall>;
type Decided = Result<Outcome<Hall>, Refusal>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hall {
    version: u64,
    outsiders: BTreeMap<Name, ExternalAgent>,
    /// Until they have closed, and the outsiders have been told.
    rooms: BTreeMap<ConversationId, Room>,
    pending: BTreeMap<String, (Name, Start)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Ruling(ConversationId),
    Idle(ConversationId),
}

fn line_key(id: &ConversationId, number: u64) -> String {
    format!("line {id}\t{number:010}")
}

fn floor_key(id: &ConversationId) -> String {
    format!("floor {id}")
}

fn timers_of(Room { floor, .. }: &Room) -> [(Timer, Option<Deadline>); 2] {
    let idle = Deadline::At(floor.last_at + chrono::Duration::days(IDLE_DAYS));
    [
        (Timer::Idle(floor.id.clone()), floor.closed.is_none().then_some(idle)),
        (Timer::Ruling(floor.id.clone()), floor.delegated.map(|_| Deadline::after_ms(RULING_MINUTES * 60_000))),
    ]
}

impl Hall {
    /// Has the floor manager address an event to someone, wherever that one is seated.
    fn tell_everywhere(&self, name: &Name, event_type: FloorEventType, reason: &str, cx: Cx) {
        for room in self.rooms.values().filter(|room| room.floor.has_participant(name)) {
            let mut sitting = Sitting::new(self, room, cx);
            sitting.decree(event_type, name, reason);
            sitting.proceed();
        }
    }

    fn on_timer(&self, timer: &Timer, cx: Cx) {
        let (Timer::Ruling(id) | Timer::Idle(id)) = timer;
        let Some(room) = self.rooms.get(id) else { return };
        let mut sitting = Sitting::new(self, room, cx);
        match timer {
            Timer::Ruling(_) => {
                sitting.rule(false, &format!("@timedOut the convener was silent for {RULING_MINUTES} minutes"))
            }
            Timer::Idle(_) => sitting.close(&format!("nothing happened in it for {IDLE_DAYS} days")),
        }
    }

    fn apply_in(&mut self, id: &ConversationId, event: &Event, at: Timestamp, fx: &mut Effects<Timer>) {
        let room = self.rooms.get_mut(id).expect("only an open room has events");
        if let Some(line) = room.apply(event, at, &self.outsiders) {
            fx.archive(line_key(id, line.number), &line);
        }
        for (timer, when) in timers_of(room) {
            match (when, &timer) {
                (None, _) => fx.cancel_timer(timer),
                (Some(when), Timer::Ruling(_)) => fx.start_timer_unless_running(timer, when),
                (Some(when), Timer::Idle(_)) => fx.start_timer(timer, when),
            }
        }
        fx.wake_waiters(id.to_string());
        if room.is_over() {
            fx.archive(floor_key(id), &room.floor);
            self.rooms.remove(id);
        }
    }
}

impl Service for Hall {
    const NAME: ServiceName = ServiceName::Ofp;
    const FOLLOWS: &'static [ServiceName] = &[ServiceName::Access, ServiceName::Registry, ServiceName::Status];
    const ARCHIVES: bool = true;

    type Request = Request;
    type Event = Event;
    type Timer = Timer;
    type LeaderMemory = ();

    fn decide(&self, request: &Request, cx: Cx) -> Decided {
        use Request::*;
        if matches!(request, ListPendingDeliveries(_) | ShowDelivery(_) | ReportDelivery(_)) {
            cx.require_own_service()?;
        }
        match request {
            ExternalAgent(outsider) => self.add(outsider, cx),
            Remove(remove) => self.remove(&remove.name, cx),
            ListExternalAgents(_) => conversants::outsiders(),
            Start(start) => self.start(start, cx),
            SendEvent(act) => self.act(act, cx),
            Post(post) => self.post(&post.envelope, cx),
            DecideDelegated(rule) => self.rule(rule, cx),
            Close(close) => self.close(&close.id, cx),
            ReportDelivery(delivered) => self.delivered(delivered, cx),
            Show(show) => self.show(show, cx),
            List(list) => self.list(list, cx),
            ListPendingDeliveries(due) => self.due(due, cx),
            ShowDelivery(parcel) => self.parcel(parcel, cx),
        }
    }

    fn react(&self, cause: Cause<Timer>, cx: Cx) {
        match cause {
            Cause::Timer(timer) => self.on_timer(&timer, cx),
            Cause::Message(ServiceMessage::ForwardedReply { request_key: ticket, reply }) => {
                self.settle(ticket, &reply, cx)
            }
            Cause::AgentUpdate(AgentUpdate { name, change: AgentChange::Quarantined(_) }) => {
                self.tell_everywhere(&name, FloorEventType::RevokeFloor, "@brokenPolicy it is quarantined", cx);
            }
            Cause::AgentUpdate(AgentUpdate { name, change: AgentChange::LivenessChanged(Liveness::Retired) }) => {
                self.tell_everywhere(&name, FloorEventType::Uninvite, "it is retired", cx);
            }
            _ => {}
        }
    }

    fn apply(&mut self, event: &Event, at: Timestamp, fx: &mut Effects<Timer>) {
        self.version += 1;
        fx.wake_waiters(DUE);
        match event {
            Event::ExternalAgentAdded { agent: outsider } => {
                _ = self.outsiders.insert(outsider.name.clone(), (**outsider).clone())
            }
            Event::ExternalAgentRemoved { name } => _ = self.outsiders.remove(name),
            Event::FloorPending { request_key: ticket, by, start } => {
                _ = self.pending.insert(ticket.clone(), (by.clone(), start.clone()))
            }
            Event::FloorSettled { request_key: ticket } => _ = self.pending.remove(ticket),
            Event::FloorOpened { conversation } => {
                self.rooms.insert(conversation.id.clone(), Room::new((**conversation).clone()));
                self.apply_in(&conversation.id, event, at, fx);
            }
            Event::FloorEventsQueued { id, .. }
            | Event::FloorDelegationEnded { id }
            | Event::FloorLineAdded { id, .. }
            | Event::FloorDelivered { id, .. }
            | Event::FloorClosed { id, .. } => self.apply_in(id, event, at, fx),
        }
    }

    fn timers_at_takeover(&self) -> Vec<(Timer, Deadline)> {
        self.rooms.values().flat_map(timers_of).filter_map(|(timer, when)| Some((timer, when?))).collect()
    }

    fn trace_of(&self, event: &Event) -> Option<&String> {
        let (Event::FloorEventsQueued { id, .. } | Event::FloorLineAdded { id, .. }) = event else { return None };
        self.rooms.get(id)?.floor.source.as_ref()?.trace.as_ref()
    }
}
