//! The subjects on which the processes that host services talk to each other. Nothing sent on them is stored.

use crewbus_protocol::ServiceName;

use crate::stream::Stream;

/// Where a service's leader announces, twice a second, that it is alive.
pub(super) fn beacon(stream: &Stream, service: ServiceName) -> String {
    stream.beside("beacon", service)
}

/// Where a service's leader answers whether it leads. A standby's probe holds the id of its process.
pub(super) fn probe(stream: &Stream, service: ServiceName) -> String {
    stream.beside("probe", service)
}

/// Where a service's leader receives the messages of other services.
pub(super) fn service_messages(stream: &Stream, service: ServiceName) -> String {
    stream.beside("tell", service)
}

/// Where one process is invited, by an empty message, to take over a service.
pub(super) fn takeover(stream: &Stream, service: ServiceName, process_id: &str) -> String {
    stream.beside("summons", format!("{service}.{process_id}"))
}

/// Where a service's leader announces the sequence of each record that it has stored.
pub(super) fn stored(stream: &Stream, service: ServiceName) -> String {
    stream.beside("stored", service)
}
