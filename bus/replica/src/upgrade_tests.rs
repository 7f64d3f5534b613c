//! Tests that open snapshots and checkpoints of another version, with a service that has renamed a field.

use crewbus_protocol::{Refusal, ServiceName, Timestamp, access};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Context, Effects, LedgerError, Migration, Outcome, Reply, Service, StateVersion,
    checkpoint::replay,
    head::Head,
    json::to_raw_json,
    snapshot::{self, Snapshot},
    state::ReplicaState,
};

/// Version 1 called its field `owner`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct RenamedField {
    holder: Option<String>,
}

impl Service for RenamedField {
    const NAME: ServiceName = ServiceName::Lease;
    const MIGRATIONS: &'static [Migration] = &[|saved| saved.rename("state/owner", "holder")];
    type Request = access::Request;
    type Event = access::Event;
    type Timer = ();
    type LeaderMemory = ();

    fn decide(&self, _: &Self::Request, _: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        Reply::success(&self.holder).into()
    }

    fn apply(&mut self, _: &access::Event, _: Timestamp, _: &mut Effects<()>) {}
}

fn snapshot_of(service_version: usize, service_state: Value) -> Value {
    let version = StateVersion { service: service_version, ..StateVersion::of::<RenamedField>() };
    let mut snapshot = json!(Snapshot::new(version, Head::default(), ReplicaState::default()));
    snapshot["state"]["service"] = service_state;
    snapshot
}

fn restore_holder(snapshot: &str) -> Result<Option<String>, LedgerError> {
    let mut service = RenamedField::default();
    snapshot::restore(snapshot, &mut service)?;
    Ok(service.holder)
}

#[test]
fn a_snapshot_is_read_only_at_its_own_version() {
    let read = |version, state| restore_holder(&snapshot_of(version, state).to_string());
    assert_eq!(read(2, json!({ "holder": "ana" })), Ok(Some("ana".to_owned())));
    assert!(matches!(read(2, json!("another shape")), Err(LedgerError::Damaged { .. })));
    assert!(matches!(read(0, json!({})), Err(LedgerError::Damaged { .. })));

    // The version decides, whether or not today's types happen to accept the state.
    for state in [json!({ "owner": "ana" }), json!("another shape")] {
        assert!(matches!(read(1, state.clone()), Err(LedgerError::OlderState { .. })));
        assert!(matches!(read(3, state), Err(LedgerError::NewerState { version: 3, known: 2, .. })));
    }
}

#[test]
fn the_snapshot_in_an_older_checkpoint_is_migrated() {
    let mut checkpoint = replay::<RenamedField>(None).unwrap().into_checkpoint();
    checkpoint.snapshot = to_raw_json(&snapshot_of(1, json!({ "owner": "ana" })));

    let upgraded = checkpoint.upgrade::<RenamedField>().unwrap();
    assert_eq!(restore_holder(upgraded.snapshot.get()), Ok(Some("ana".to_owned())));
}
