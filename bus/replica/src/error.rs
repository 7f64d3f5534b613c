//! The ways in which a ledger can be unreadable.

use crewbus_protocol::ServiceName;

use crate::version::StateVersion;

/// Why a replica cannot read its ledger, and so cannot go on. Its process should stop and print the message.
///
/// `what` names the thing that was being read, such as "record 12". `known` is the newest that this build reads.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum LedgerError {
    #[error("{what} of the ledger has format {format}, and this crewbus reads up to {known}; upgrade crewbus")]
    NewerFormat { what: String, format: u32, known: u32 },
    #[error("{what} has version {version}, and this crewbus reads up to {known}; upgrade crewbus")]
    NewerState { what: String, version: usize, known: usize },
    /// A snapshot has an older version, so the driver should replay the records instead. A checkpoint never gives this
    /// error, since it is migrated.
    #[error("{what} has the older version {version}")]
    OlderState { what: String, version: StateVersion },
    /// A checkpoint has data in a field that this build does not know.
    #[error(
        "the checkpoint of {service} has `{path}`, which this crewbus would lose; run the release that archived it, \
         or a later one"
    )]
    UnknownField { service: ServiceName, path: String },
    #[error("{what} of the ledger is damaged: {why}")]
    Damaged { what: String, why: String },
}

impl LedgerError {
    pub(crate) fn damaged(what: impl Into<String>, why: impl ToString) -> Self {
        Self::Damaged { what: what.into(), why: why.to_string() }
    }
}
