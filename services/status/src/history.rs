//! Recording and streaming events. Each recorded one has a position, under which the index keeps it for observers.

use crewbus_protocol::{
    Code, Name, ServiceName,
    asp::{AspEvent, EventType, Source},
    status::{Event, EventHistory, EventPosition, POSITION_FIELD},
    subject::OutboundSubject,
};
use crewbus_replica::{Reply, paginate};
use serde_json::{Value, json};

use crate::{Cx, Decided, Status};

/// How the ids of the events that the bus makes begin.
const OURS: &str = "bus-status-";

pub fn key(position: u64) -> String {
    format!("event {position}")
}

/// Its `seq` is a position, and so says nothing about its reporter's own count.
pub fn is_ours(event: &AspEvent) -> bool {
    event.event_id.starts_with(OURS)
}

pub fn as_streamed(event: &AspEvent, is_late: bool) -> AspEvent {
    let mut event = event.clone();
    event.fields.retain(|field, _| field != POSITION_FIELD && field != "outOfOrder");
    event.fields.extend(is_late.then(|| ("outOfOrder".to_owned(), json!(true))));
    event
}

impl Status {
    /// That of the newest event, counting this decision's.
    fn newest(&self, cx: &Cx) -> u64 {
        let is_asp = |event: &&Event| matches!(event, Event::StatusChanged { .. } | Event::StatusOutOfOrder { .. });
        self.position + cx.recorded_events().filter(is_asp).count() as u64
    }

    fn publish(&self, mut event: AspEvent, recorded: bool, cx: Cx) {
        event.fields.insert(POSITION_FIELD.to_owned(), json!(EventPosition { position: self.newest(&cx), recorded }));
        cx.publish(OutboundSubject::Status(event.agent_id.clone()), &event);
    }

    pub(crate) fn pass_on(&self, event: &AspEvent, cx: Cx) {
        self.publish(as_streamed(event, false), false, cx);
    }

    pub(crate) fn record(&self, reporter: Name, event: &AspEvent, cx: Cx) {
        cx.record_for(&event.agent_id, Event::StatusChanged { reporter, event: event.clone() });
        self.publish(as_streamed(event, false), true, cx);
    }

    pub(crate) fn record_late(&self, event: &AspEvent, cx: Cx) {
        cx.record_for(
            &event.agent_id,
            Event::StatusOutOfOrder { reporter: cx.caller_name().clone(), event: event.clone() },
        );
        self.publish(as_streamed(event, true), true, cx);
    }

    /// An event of the bus's making, to be recorded next.
    pub(crate) fn make(
        &self,
        event_type: EventType,
        agent_id: &str,
        source: Source,
        mut fields: Value,
        cx: &Cx,
    ) -> AspEvent {
        let (seq, all) = (self.newest(cx) + 1, fields.as_object_mut().expect("callers pass an object"));
        let reason = all.shift_remove("reason").and_then(|reason| Some(reason.as_str()?.to_owned()));
        all.retain(|_, value| !value.is_null());
        let event = AspEvent::new(event_type, agent_id, format!("{OURS}{seq}"), seq, cx.now.wall, fields);
        AspEvent { source: Some(source), reason, ..event }
    }

    /// Records a `state_change` under the bus's own name.
    pub(crate) fn derive(&self, agent_id: &str, source: Source, fields: Value, cx: Cx) {
        self.record(
            ServiceName::Status.sender_name(),
            &self.make(EventType::StateChange, agent_id, source, fields, &cx),
            cx,
        );
    }

    pub(crate) fn history(&self, after: Option<u64>, cx: Cx) -> Decided {
        if cx.crew.is_isolated(cx.caller_name()) {
            return Err(Code::Forbidden.because("a judge sees only a submission and its criteria"));
        }
        let (first, mut failure) = (after.unwrap_or(self.position).saturating_add(1), None);
        let read =
            |position| cx.archive.get(&key(position)).unwrap_or_else(|refusal| failure.replace(refusal).and(None));
        let crewbus_replica::Page { items: events, .. } =
            paginate((first..=self.position).map_while(read).map(|event: AspEvent| (0, event)));
        failure.map_or_else(|| Reply::success(&EventHistory { events, position: self.position }).into(), Err)
    }
}
