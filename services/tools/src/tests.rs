//! Tests of the rules, on a real replica with a clock that the test moves. The tests stand in for the invoker.

use crewbus_protocol::{
    Role, ServiceName,
    definition::Definition,
    liveness::Liveness,
    service_message::{AgentChange, Caller, ServiceMessage},
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use crate::Catalog;

type Bus = TestService<Catalog>;

const DAY_MS: u64 = 86_400_000;

/// Starts the service, with one agent, `ana`, that has this definition.
fn start(mut definition: Value) -> Bus {
    definition["agent_id"] = json!("ana");
    let definition: Definition = serde_json::from_value(definition).unwrap();

    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    bus.announce("ana", AgentChange::RightsChanged(Box::new(definition.rights())));
    bus
}

/// Publishes an API tool. `fields` adds to its fields, or replaces them.
fn publish(bus: &mut Bus, tool_id: &str, version: &str, fields: Value) -> Value {
    let mut tool = json!({
        "tool_id": tool_id,
        "version": version,
        "description": "Does it.",
        "pattern": "api",
        "url": "https://tools.example/x",
        "method": "POST",
        "input_schema": {},
        "output_schema": {},
    });
    tool.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    bus.call("chief", "publish", json!({ "tools": [tool] }))
}

/// Sends a request as the invoker does for `ana`.
fn call_as_invoker(bus: &mut Bus, verb: &str, body: Value) -> Value {
    let caller = Caller { acted_by: Some(ServiceName::Invoker.sender_name()), ..Caller::new("ana".parse().unwrap()) };
    let subject = bus.start_call_as(caller, verb, body);
    bus.reply_at(&subject)
}

/// Begins a call with a new id. It moves the clock by 1 ms to make that id.
fn begin(bus: &mut Bus, tool: &str) -> Value {
    bus.suspend_ms(1);
    let call_id = bus.now().to_string();
    call_as_invoker(bus, "begin", json!({ "call_id": call_id, "tool": tool, "input": {} }))
}

#[test]
fn a_version_never_changes_and_one_that_is_replaced_lasts_for_its_window() {
    let mut bus = start(json!({ "tool_set": ["old", "pinned@1"] }));
    for (id, version) in [("old", "1"), ("old", "1"), ("old", "2"), ("pinned", "1"), ("pinned", "2"), ("new", "1")] {
        assert_eq!(outcome(&publish(&mut bus, id, version, json!({}))), "ok");
    }
    assert_eq!(outcome(&publish(&mut bus, "old", "1", json!({ "method": "PUT" }))), "invalid");

    for (wanted, version) in [("old", "2"), ("old@1", "1"), ("pinned", "1")] {
        assert_eq!(begin(&mut bus, wanted)["call"]["version"], version, "{wanted}");
    }
    assert_eq!(outcome(&begin(&mut bus, "pinned@2")), "forbidden");
    assert_eq!(outcome(&begin(&mut bus, "new")), "forbidden");
    assert_eq!(bus.call("ana", "list", json!({}))["tools"].as_array().unwrap().len(), 2);

    let deprecation = |days: u64| json!({ "tool_id": "old", "replaced_by": "new", "window_ms": days * DAY_MS });
    assert_eq!(bus.call_outcome("chief", "deprecate", deprecation(6)), "invalid");
    assert_eq!(bus.call_outcome("chief", "deprecate", deprecation(7)), "ok");
    assert!(begin(&mut bus, "old")["warning"].as_str().unwrap().ends_with("move to new"));

    bus.suspend_ms(7 * DAY_MS);
    assert_eq!(begin(&mut bus, "old")["error"]["replaced_by"], "new");
    assert_eq!(outcome(&begin(&mut bus, "pinned")), "ok");

    bus.suspend_ms(23 * DAY_MS);
    assert_eq!(begin(&mut bus, "pinned")["error"]["replaced_by"], "pinned@2");
}

#[test]
fn a_call_needs_its_permissions_its_autonomy_its_runtime_and_a_working_agent() {
    let mut bus = start(json!({ "tool_set": ["read", "write", "paid", "native"], "runtime": "codex" }));
    for (id, fields) in [
        ("read", json!({ "tier": "observable" })),
        ("write", json!({})),
        ("paid", json!({ "cost_usd": 1 })),
        ("native", json!({ "pattern": "runtime_native", "runtime": "worker", "url": null, "method": null })),
    ] {
        assert_eq!(outcome(&publish(&mut bus, id, "1", fields)), "ok");
    }
    assert_eq!(begin(&mut bus, "paid")["error"]["permission"], "canSpend");
    assert_eq!(begin(&mut bus, "native")["error"]["runtime"], "worker");

    for (liveness, read_outcome, write_outcome) in [
        (Liveness::Active, "ok", "ok"),
        (Liveness::Degraded, "ok", "forbidden"),
        (Liveness::Disabled, "agent_disabled", "agent_disabled"),
    ] {
        bus.announce("ana", AgentChange::LivenessChanged(liveness));
        assert_eq!(outcome(&begin(&mut bus, "read")), read_outcome, "{liveness}");
        assert_eq!(outcome(&begin(&mut bus, "write")), write_outcome, "{liveness}");
    }

    let not_through_invoker = json!({ "call_id": "x", "tool": "read", "input": {} });
    assert_eq!(bus.call_outcome("ana", "begin", not_through_invoker), "forbidden");
}

#[test]
fn a_rate_limit_outlasts_its_leader_a_repeat_is_no_second_call_and_a_lost_call_is_recorded_and_charged() {
    let permissions = json!({ "canSpend": true, "canCallExternalTools": true });
    let mut bus = start(json!({ "tool_set": ["slow"], "permissions": permissions }));
    publish(&mut bus, "slow", "1", json!({ "rate_limit": { "calls": 1, "per_ms": 60_000 }, "cost_usd": 0.5 }));

    let request = json!({ "call_id": "a", "tool": "slow", "input": {} });
    assert_eq!(call_as_invoker(&mut bus, "begin", request.clone())["is_repeat"], false);
    assert_eq!(call_as_invoker(&mut bus, "begin", request.clone())["is_repeat"], true);

    bus.fail_over();
    assert_eq!(begin(&mut bus, "slow")["error"]["retry_after_ms"], 59_999);

    bus.suspend_ms(60_000);
    assert_eq!(call_as_invoker(&mut bus, "begin", request)["call"]["error"]["code"], "lost");
    let [ServiceMessage::UsageReported { samples, .. }] = &bus.take_sent_messages()[..] else {
        panic!("the call is charged once")
    };
    assert_eq!(samples[0].usage.cost_usd, Some(0.5));

    assert_eq!(outcome(&begin(&mut bus, "slow")), "ok");
    assert_eq!(bus.call("ana", "stats", json!({ "by": ["tool", "agent"] }))["rows"][0]["error_rate"], 1.0);
}

#[test]
fn a_tool_needs_the_fields_of_its_pattern_and_an_api_call_needs_its_permission() {
    let mut bus = start(json!({ "tool_set": ["t"], "permissions": {} }));
    for (fields, refused_field) in [
        (json!({ "url": null }), "url"),
        (json!({ "language": "python" }), "language"),
        (json!({ "pattern": "library", "url": null, "method": null }), "import_path"),
        (json!({ "pattern": "runtime_native", "url": null, "method": null }), "runtime"),
    ] {
        assert_eq!(publish(&mut bus, "t", "1", fields)["error"]["field"], refused_field);
    }

    publish(&mut bus, "t", "1", json!({}));
    assert_eq!(begin(&mut bus, "t")["error"]["permission"], "canCallExternalTools");
}

#[test]
fn statistics_set_two_versions_side_by_side() {
    let mut bus = start(json!({ "tool_set": ["t"] }));
    publish(&mut bus, "t", "1", json!({}));
    publish(&mut bus, "t", "2", json!({}));

    // The call to version 1 is lost, and the call to version 2 succeeds.
    begin(&mut bus, "t@1");
    bus.suspend_ms(60_000);
    let call_id = begin(&mut bus, "t@2")["call"]["call_id"].clone();
    assert_eq!(outcome(&call_as_invoker(&mut bus, "end", json!({ "call_id": call_id, "output": {} }))), "ok");

    let stats = bus.call("ana", "stats", json!({ "by": ["version"] }));
    let rows = stats["rows"].as_array().unwrap().iter().map(|row| json!([row["version"], row["error_rate"]]));
    assert_eq!(Value::from_iter(rows), json!([["1", 1.0], ["2", 0.0]]));
}
