//! Tests of the `registry` service on a real replica, and the helpers that they share.

mod definitions;
mod gate;
mod histories;
mod liveness;
mod names;

use crewbus_protocol::{
    Role, ServiceName,
    liveness::{Calibration, DecisionCounts},
    service_message::ServiceMessage,
};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Registry;

const HOUR_MS: u64 = 3_600_000;
const DAY_MS: u64 = 24 * HOUR_MS;

/// A service in which `ana` has this definition, and `ops` is an operator.
fn service_with_definition(mut definition: Value) -> TestService<Registry> {
    let mut service = TestService::new(&[("ana", Role::Agent), ("ops", Role::Operator)]);
    definition["agent_id"] = json!("ana");
    assert_eq!(service.call_outcome("chief", "apply", apply_request([&definition])), "ok");
    service
}

fn apply_request<const N: usize>(definitions: [&Value; N]) -> Value {
    let sourced = definitions.map(|definition| json!({ "definition": definition, "format": "definition" }));
    json!({ "definitions": sourced.as_slice() })
}

fn show_agent(service: &mut TestService<Registry>, name: &str) -> Value {
    service.call("chief", "show", json!({ "name": name }))["agent"].clone()
}

fn count_listed_agents(service: &mut TestService<Registry>) -> usize {
    service.call("chief", "list", json!({}))["agents"].as_array().unwrap().len()
}

/// The public events of this kind since the last call. It discards those of other kinds.
fn take_events(service: &mut TestService<Registry>, kind: &str) -> Vec<Value> {
    let events = service.take_published().into_iter().map(|(_, event)| event);
    events.filter(|event| event["kind"] == kind).collect()
}

/// How some decisions turned out.
#[derive(Clone, Copy, Debug)]
struct Decisions {
    accepted: i64,
    corrected: i64,
    errors: i64,
}

/// Reports, as `memory` would, that `ana` has just made these decisions of the kind `triage`.
fn report_decisions(service: &mut TestService<Registry>, decisions: Decisions) {
    let Decisions { accepted, corrected, errors } = decisions;
    let counts = DecisionCounts { decisions: accepted + corrected + errors, errors, accepted, corrected };
    let mut added = Calibration { last_decision_at: Some(service.now()), ..Calibration::default() };
    added.add_counts(service.now().date_naive(), &"triage".parse().unwrap(), &counts);

    let message = ServiceMessage::CalibrationAdded { name: "ana".parse().unwrap(), added };
    service.deliver_message(ServiceName::Memory, message);
}
