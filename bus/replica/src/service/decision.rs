//! All that one call of a service's rules asks the leader to do, in a form that is the same for every service.

use std::{borrow::Cow, ops::Range};

use crewbus_protocol::{
    Name, ServiceName,
    service_message::{Caller, ServiceMessage},
    subject::OutboundSubject,
};
use serde::Serialize;

use super::reply::DynReply;
use crate::{
    archive::ArchivedItem,
    json::append_json,
    record::{Entry, RecordedEvent},
};

/// Room for a typical event, so that the buffer seldom has to grow.
const TYPICAL_EVENT_BYTES: usize = 512;

/// An entry that has yet to join a batch. An event in it is a range of [`Decision::event_json`].
pub(crate) type NewEntry = Entry<Range<usize>>;

/// The result of one call of `decide` or `react`.
#[derive(Default)]
pub(crate) struct Decision {
    pub entries: Vec<NewEntry>,
    /// The JSON of the events, one after another.
    pub event_json: Vec<u8>,
    pub archived: Vec<ArchivedItem>,
    pub wake_keys: Vec<Cow<'static, str>>,
    /// Subjects, each with a body to publish there.
    pub publications: Vec<(OutboundSubject, String)>,
    /// The keys of pending requests, each with how it ends.
    pub resolutions: Vec<(String, Resolution)>,
}

/// How a pending request ends.
pub(crate) enum Resolution {
    Answer(DynReply),
    DecideAgain,
}

impl Decision {
    /// Adds an event's JSON to `event_json`, and returns where it is.
    pub fn write_event(&mut self, event: &impl Serialize) -> Range<usize> {
        let start = self.event_json.len();
        self.event_json.reserve(TYPICAL_EVENT_BYTES);
        append_json(&mut self.event_json, event);
        start..self.event_json.len()
    }

    pub fn add_effects(&mut self, archived: Vec<ArchivedItem>, wake_keys: Vec<Cow<'static, str>>) {
        append(&mut self.archived, archived);
        append(&mut self.wake_keys, wake_keys);
    }

    pub fn send_message(&mut self, to: ServiceName, message: ServiceMessage) {
        self.entries.push(Entry::MessageQueued { to, message });
    }

    /// Gives the caller's trace to each event that has none of its own. Then gives the first event's trace to each
    /// service message, so that the trace goes on in the receiving service.
    pub fn add_traces(&mut self, caller: &Caller) {
        let mut first_trace = None;
        for entry in &mut self.entries {
            let Entry::Event(RecordedEvent { trace, .. }) = entry else { continue };
            if trace.is_none() {
                trace.clone_from(&caller.trace);
            }
            if first_trace.is_none() {
                first_trace.clone_from(trace);
            }
        }

        let Some(trace) = first_trace else { return };
        for entry in &mut self.entries {
            if let Entry::MessageQueued { message, .. } = entry {
                *message = ServiceMessage::Traced { trace: trace.clone(), message: Box::new(message.clone()) };
            }
        }
    }
}

/// Like `extend`, but it does not allocate when `list` is empty, as it usually is.
fn append<T>(list: &mut Vec<T>, more: Vec<T>) {
    if list.is_empty() {
        *list = more;
    } else {
        list.extend(more);
    }
}

/// Who is recorded as having acted in an event about `agent_id`, if it was not that agent itself or a service.
pub(super) fn acting_name(caller: &Caller, agent_id: &str) -> Option<Name> {
    if caller.acted_by.is_some() {
        return caller.acted_by.clone();
    }
    if caller.name.as_str() == agent_id || caller.name.is_service() {
        return None;
    }
    Some(caller.name.clone())
}
