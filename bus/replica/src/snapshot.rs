//! The stored form of a replica's state: a snapshot, which is also part of each base.

use serde::{Deserialize, Serialize};

use crate::{
    Fault, Service, Version,
    migration::{REPLICA_MIGRATIONS, steps_after},
    state::{Head, State},
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Snapshot<State> {
    /// Releases that know no `version` stop at a `format` over 1. That keeps them from misreading later versions.
    format: usize,
    #[serde(default)]
    pub version: Version,
    pub head: Head,
    pub state: State,
}

/// The part of a snapshot that every version has.
#[derive(Deserialize)]
pub(crate) struct SnapshotHeader {
    #[serde(default)]
    pub version: Version,
}

impl<State> Snapshot<State> {
    pub fn new(version: Version, head: Head, state: State) -> Self {
        Self { format: version.replica.max(version.service), version, head, state }
    }
}

impl<S: Service> Snapshot<State<S>> {
    /// Reads a snapshot of this build's version, and refuses any other.
    pub fn read(text: &str) -> Result<Self, Fault> {
        let what = format!("the saved state of {}", S::NAME);
        let damaged = |error: serde_json::Error| Fault::Damaged { what: what.clone(), why: error.to_string() };
        let parsed = serde_json::from_str::<Self>(text);
        let version = match &parsed {
            Ok(snapshot) => snapshot.version,
            Err(_) => serde_json::from_str::<SnapshotHeader>(text).map_err(damaged)?.version,
        };
        let replica_steps = steps_after(version.replica, REPLICA_MIGRATIONS, &what)?;
        let service_steps = steps_after(version.service, S::MIGRATIONS, &what)?;
        if !replica_steps.is_empty() || !service_steps.is_empty() {
            return Err(Fault::OlderState { what, version });
        }
        parsed.map_err(damaged)
    }
}

#[cfg(test)]
mod tests {
    use crewbus_protocol::{Refusal, ServiceName, Timestamp, access};
    use serde_json::{Value, json};

    use super::*;
    use crate::{Context, Effects, Migration, Outcome, Reply, base::replay};

    /// Version 1 called its field `owner`.
    #[derive(Default, PartialEq, Serialize, Deserialize)]
    struct Renamed {
        holder: Option<String>,
    }

    impl Service for Renamed {
        const NAME: ServiceName = ServiceName::Lease;
        const MIGRATIONS: &'static [Migration] = &[|saved| saved.rename("state/owner", "holder")];
        type Request = access::Request;
        type Event = ();
        type Timer = ();
        type Memory = ();

        fn decide(&self, _: &Self::Request, _: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
            Reply::of(&self.holder).into()
        }

        fn apply(&mut self, (): &(), _: Timestamp, _: &mut Effects<()>) {}
    }

    fn snapshot(service_version: usize, service: Value) -> Value {
        let version = Version { service: service_version, ..Version::of::<Renamed>() };
        let mut snapshot = json!(Snapshot::new(version, Head::default(), State::<Renamed>::default()));
        snapshot["state"]["service"] = service;
        snapshot
    }

    fn holder(snapshot: &str) -> Result<Option<String>, Fault> {
        Ok(State::<Renamed>::restore(snapshot)?.0.service.holder)
    }

    #[test]
    fn a_snapshot_is_read_only_at_its_own_version() {
        let read = |version, service| holder(&snapshot(version, service).to_string());
        assert_eq!(read(2, json!({ "holder": "ana" })), Ok(Some("ana".to_owned())));
        assert!(matches!(read(0, json!({})), Err(Fault::Damaged { .. })));
        // The version decides, whether or not today's types happen to accept the state.
        for service in [json!({ "owner": "ana" }), json!("another shape")] {
            assert!(matches!(read(1, service.clone()), Err(Fault::OlderState { .. })));
            assert!(matches!(read(3, service), Err(Fault::NewerState { version: 3, known: 2, .. })));
        }
    }

    #[test]
    fn the_snapshot_in_an_older_base_is_migrated() {
        let mut base = replay::<Renamed>(None).unwrap().into_base();
        base.snapshot = serde_json::value::to_raw_value(&snapshot(1, json!({ "owner": "ana" }))).unwrap();
        assert_eq!(holder(base.upgrade::<Renamed>().unwrap().snapshot.get()), Ok(Some("ana".to_owned())));
    }
}
