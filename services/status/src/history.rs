//! Records ASP events, streams them to observers, and reads them back.
//!
//! Each recorded event has a *position*, which counts from 1. The archive index keeps the event under its position, so
//! an observer that has missed some events can ask for them.

use crewbus_protocol::{
    Code, Name, Refusal, ServiceName,
    asp::{AspEvent, EventType, Source},
    status::{Event, EventHistory, EventPosition, History, POSITION_FIELD},
    subject::OutboundSubject,
};
use crewbus_replica::{Context, Outcome, Reply, paginate};
use serde_json::{Value, json};

use crate::{asp::BUS_EVENT_ID_PREFIX, state::Status};

/// The field by which the bus marks an event that arrived out of order.
const OUT_OF_ORDER_FIELD: &str = "outOfOrder";

/// Whether an event arrived before or after a later one from the same sender.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    InOrder,
    OutOfOrder,
}

/// The archive key of the event at a position.
pub fn event_key(position: u64) -> String {
    format!("event {position}")
}

/// The event as observers get it. The fields that only the bus may set are removed, so that a sender cannot forge them.
pub fn for_observers(event: &AspEvent, arrival: Arrival) -> AspEvent {
    let mut event = event.clone();
    event.fields.retain(|field, _| field != POSITION_FIELD && field != OUT_OF_ORDER_FIELD);
    if arrival == Arrival::OutOfOrder {
        event.fields.insert(OUT_OF_ORDER_FIELD.to_owned(), json!(true));
    }
    event
}

fn publish(mut event: AspEvent, position: EventPosition, cx: &mut Context<Status>) {
    event.fields.insert(POSITION_FIELD.to_owned(), json!(position));
    cx.publish(OutboundSubject::Status(event.agent_id.clone()), &event);
}

impl Status {
    /// The position of the newest recorded event, counting those that the current decision has recorded.
    fn newest_position(&self, cx: &Context<Self>) -> u64 {
        let is_asp_event =
            |event: &&Event| matches!(event, Event::StatusChanged { .. } | Event::StatusOutOfOrder { .. });
        self.position + cx.recorded_events().filter(is_asp_event).count() as u64
    }

    /// Streams a heartbeat that changes nothing, and so is not recorded.
    pub(crate) fn publish_unrecorded(&self, event: &AspEvent, cx: &mut Context<Self>) {
        let position = EventPosition { position: self.newest_position(cx), recorded: false };
        publish(for_observers(event, Arrival::InOrder), position, cx);
    }

    fn publish_recorded(&self, event: &AspEvent, arrival: Arrival, cx: &mut Context<Self>) {
        let position = EventPosition { position: self.newest_position(cx), recorded: true };
        publish(for_observers(event, arrival), position, cx);
    }

    fn record_as(&self, reporter: Name, event: &AspEvent, cx: &mut Context<Self>) {
        cx.record_for(&event.agent_id, Event::StatusChanged { reporter, event: event.clone() });
        self.publish_recorded(event, Arrival::InOrder, cx);
    }

    /// Records and streams an event under the caller's name.
    pub(crate) fn record_from_caller(&self, event: &AspEvent, cx: &mut Context<Self>) {
        self.record_as(cx.caller_name().clone(), event, cx);
    }

    /// Records and streams an event under the bus's own name.
    pub(crate) fn record_from_bus(&self, event: &AspEvent, cx: &mut Context<Self>) {
        self.record_as(ServiceName::Status.sender_name(), event, cx);
    }

    /// Records and streams an event that came too late to change anything.
    pub(crate) fn record_out_of_order(&self, event: &AspEvent, cx: &mut Context<Self>) {
        let reporter = cx.caller_name().clone();
        cx.record_for(&event.agent_id, Event::StatusOutOfOrder { reporter, event: event.clone() });
        self.publish_recorded(event, Arrival::OutOfOrder, cx);
    }

    /// Makes a `state_change` event, and records it under the bus's own name.
    pub(crate) fn record_state_change(&self, agent_id: &str, source: Source, fields: Value, cx: &mut Context<Self>) {
        let event = self.new_event(EventType::StateChange, agent_id, source, fields, cx);
        self.record_from_bus(&event, cx);
    }

    /// Makes an event from an object of fields, leaving out those that are `null`.
    ///
    /// Its id and its `seq` are the next position, so it must be the next event to be recorded.
    pub(crate) fn new_event(
        &self,
        event_type: EventType,
        agent_id: &str,
        source: Source,
        fields: Value,
        cx: &Context<Self>,
    ) -> AspEvent {
        let position = self.newest_position(cx) + 1;
        let event_id = format!("{BUS_EVENT_ID_PREFIX}{position}");

        let mut event = AspEvent::new(event_type, agent_id, event_id, position, cx.now.wall, fields);
        event.source = Some(source);
        if let Some(Value::String(reason)) = event.fields.shift_remove("reason") {
            event.reason = Some(reason);
        }
        event.fields.retain(|_, value| !value.is_null());
        event
    }

    pub(crate) fn history(&self, request: &History, cx: &Context<Self>) -> Result<Outcome<Self>, Refusal> {
        if cx.crew.is_isolated(cx.caller_name()) {
            return Err(Code::Forbidden.because("a judge sees only a submission and its criteria"));
        }

        // Events are read one at a time, and only until the page is full.
        let first = request.after.unwrap_or(self.position).saturating_add(1);
        let mut read_error = None;
        let events =
            (first..=self.position).map_while(|position| match cx.archive.get::<AspEvent>(&event_key(position)) {
                Ok(event) => Some((position, event?)),
                Err(refusal) => {
                    read_error = Some(refusal);
                    None
                }
            });
        let page = paginate(events);

        if let Some(refusal) = read_error {
            return Err(refusal);
        }
        Reply::success(&EventHistory { events: page.items, position: self.position }).into()
    }
}
