//! Snapshots: the stored form of all of a replica's state. Each checkpoint also contains one.

use std::collections::BTreeMap;

use crewbus_protocol::ServiceName;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    crew::Crew,
    dedup::Dedup,
    dyn_service::DynState,
    error::LedgerError,
    head::Head,
    json::to_raw_json,
    migration::{REPLICA_MIGRATIONS, remaining_steps},
    outbox::Outbox,
    state::ReplicaState,
    version::StateVersion,
};

/// The state as of the record `head`. `State` is the form in which the reader or writer wants it, such as JSON text.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Snapshot<State> {
    /// The higher part of `version`. Releases that know no `version` stop at a `format` over 1, which keeps them from
    /// misreading later versions.
    format: usize,
    #[serde(default)]
    pub version: StateVersion,
    pub head: Head,
    pub state: State,
}

impl<State> Snapshot<State> {
    pub fn new(version: StateVersion, head: Head, state: State) -> Self {
        Self { format: version.replica.max(version.service), version, head, state }
    }
}

/// The part of a snapshot that every version has.
#[derive(Deserialize)]
pub(crate) struct SnapshotHeader {
    #[serde(default)]
    pub version: StateVersion,
}

/// The `state` of a snapshot, for writing.
#[derive(Serialize)]
struct StateToSave<'a> {
    service: Box<RawValue>,
    #[serde(flatten)]
    replica: &'a ReplicaState,
}

/// The `state` of a snapshot, for reading. It repeats the fields of [`ReplicaState`], since `serde(flatten)` would read
/// them through a slow buffer.
#[derive(Deserialize)]
struct StateToLoad<'a> {
    #[serde(borrow)]
    service: &'a RawValue,
    crew: Crew,
    dedup: Dedup,
    outboxes: BTreeMap<ServiceName, Outbox>,
    #[serde(rename = "heard")]
    applied_messages: BTreeMap<ServiceName, u64>,
    cursors: BTreeMap<ServiceName, u64>,
}

/// What a snapshot holds besides the service's own state.
#[derive(Default)]
pub(crate) struct Restored {
    pub state: ReplicaState,
    pub head: Head,
}

/// Names a service's saved state in an error.
pub(crate) fn describe_saved_state(service: ServiceName) -> String {
    format!("the saved state of {service}")
}

/// The JSON for the `state` of a snapshot.
pub(crate) fn state_json(service: &dyn DynState, replica: &ReplicaState) -> Box<RawValue> {
    to_raw_json(&StateToSave { service: service.save_json(), replica })
}

/// Loads the service's part of a snapshot into `service`, and returns the rest. Both are ready for use.
pub(crate) fn restore(text: &str, service: &mut dyn DynState) -> Result<Restored, LedgerError> {
    let mut restored = load_without_indexes(text, service)?;
    service.finish_loading();
    restored.state.dedup.rebuild_index();
    restored.head.last_snapshot_bytes = text.len();
    Ok(restored)
}

/// Like [`restore`], but it fills only the fields that are saved. It refuses any version other than this build's.
pub(crate) fn load_without_indexes(text: &str, service: &mut dyn DynState) -> Result<Restored, LedgerError> {
    let info = service.info();
    let what = describe_saved_state(info.name);
    let damaged = |error: serde_json::Error| LedgerError::damaged(&what, error);

    // The version decides first, whether or not today's types happen to accept the state.
    let parsed = serde_json::from_str::<Snapshot<StateToLoad>>(text);
    let version = match &parsed {
        Ok(snapshot) => snapshot.version,
        Err(_) => serde_json::from_str::<SnapshotHeader>(text).map_err(damaged)?.version,
    };
    let replica_steps = remaining_steps(version.replica, REPLICA_MIGRATIONS, &what)?;
    let service_steps = remaining_steps(version.service, info.migrations, &what)?;
    if !replica_steps.is_empty() || !service_steps.is_empty() {
        return Err(LedgerError::OlderState { what, version });
    }

    let Snapshot { head, state, .. } = parsed.map_err(damaged)?;
    let StateToLoad { service: service_json, crew, dedup, outboxes, applied_messages, cursors } = state;
    service.load_json(service_json).map_err(damaged)?;
    Ok(Restored { state: ReplicaState { crew, dedup, outboxes, applied_messages, cursors }, head })
}
