mod defining;
mod liveness;
mod naming;

use crewbus_protocol::Role;
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Registry;

const DAY_MS: u64 = 86_400_000;

fn applying(definitions: &[Value]) -> Value {
    let filed = definitions.iter().map(|definition| json!({ "definition": definition, "format": "definition" }));
    json!({ "definitions": Vec::from_iter(filed) })
}

/// A bus on which `ana` has this definition.
fn bus(mut definition: Value) -> TestService<Registry> {
    let mut bus = TestService::new(&[("ana", Role::Agent), ("ops", Role::Operator)]);
    definition["agent_id"] = json!("ana");
    assert_eq!(bus.call_outcome("chief", "apply", applying(&[definition])), "ok");
    bus
}

/// Its events of a kind since the last look.
fn events(bus: &mut TestService<Registry>, kind: &str) -> Vec<Value> {
    bus.take_published().into_iter().map(|(_, event)| event).filter(|event| event["kind"] == kind).collect()
}
