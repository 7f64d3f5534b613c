//! The subjects on which the processes that host services talk to each other. Nothing sent on them is stored.

use crewbus_protocol::ServiceName;

use crate::stream::LedgerStream;

/// Where a service's leader announces, twice a second, that it is alive.
pub(super) fn beacon(stream: &LedgerStream, service: ServiceName) -> String {
    stream.internal_subject("beacon", service)
}

/// Where a service's leader answers whether it leads. A standby's probe holds the id of its process.
pub(super) fn probe(stream: &LedgerStream, service: ServiceName) -> String {
    stream.internal_subject("probe", service)
}

/// Where a service's leader receives the messages of other services.
pub(super) fn service_messages(stream: &LedgerStream, service: ServiceName) -> String {
    stream.internal_subject("tell", service)
}

/// Where one process is invited, by an empty message, to take over a service.
pub(super) fn takeover(stream: &LedgerStream, service: ServiceName, process_id: &str) -> String {
    stream.internal_subject("summons", format!("{service}.{process_id}"))
}

/// Where a service's leader announces the sequence of each record that it has stored.
pub(super) fn stored(stream: &LedgerStream, service: ServiceName) -> String {
    stream.internal_subject("stored", service)
}
