use crewbus_protocol::{
    Role, ServiceName,
    definition::Definition,
    liveness::Liveness,
    service_message::{AgentChange, Caller, ServiceMessage},
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use crate::Catalog;

const DAY_MS: u64 = 86_400_000;

fn tool(id: &str, version: &str, more: Value) -> Value {
    let mut tool = json!({
        "tool_id": id, "version": version, "description": "Does it.", "pattern": "api", "url": "https://tools.example/x",
        "method": "POST", "input_schema": {}, "output_schema": {},
    });
    tool.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!({ "tools": [tool] })
}

fn bus(mut definition: Value) -> TestService<Catalog> {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    definition["agent_id"] = json!("ana");
    bus.announce(
        "ana",
        AgentChange::RightsChanged(Box::new(serde_json::from_value::<Definition>(definition).unwrap().rights())),
    );
    bus
}

fn invoke(bus: &mut TestService<Catalog>, verb: &str, body: Value) -> Value {
    let caller = Caller { acted_by: Some(ServiceName::Invoker.sender_name()), ..Caller::new("ana".parse().unwrap()) };
    let subject = bus.start_call_as(caller, verb, body);
    bus.reply_at(&subject)
}

fn begin(bus: &mut TestService<Catalog>, tool: &str) -> Value {
    bus.suspend_ms(1);
    let call_id = bus.now().to_string();
    invoke(bus, "begin", json!({ "call_id": call_id, "tool": tool, "input": {} }))
}

#[test]
fn a_version_never_changes_and_one_that_is_replaced_lasts_for_its_window() {
    let mut bus = bus(json!({ "tool_set": ["old", "held@1"] }));
    for (id, version) in [("old", "1"), ("old", "1"), ("old", "2"), ("held", "1"), ("held", "2"), ("new", "1")] {
        assert_eq!(bus.call_outcome("chief", "publish", tool(id, version, json!({}))), "ok");
    }
    assert_eq!(bus.call_outcome("chief", "publish", tool("old", "1", json!({ "method": "PUT" }))), "invalid");
    assert_eq!(["old", "old@1", "held"].map(|name| begin(&mut bus, name)["call"]["version"].clone()), ["2", "1", "1"]);
    assert_eq!(["held@2", "new"].map(|name| outcome(&begin(&mut bus, name)).to_owned()), ["forbidden"; 2]);
    assert_eq!(bus.call("ana", "list", json!({}))["tools"].as_array().unwrap().len(), 2);

    let deprecate = |days: u64| json!({ "tool_id": "old", "replaced_by": "new", "window_ms": days * DAY_MS });
    assert_eq!([6, 7].map(|days| bus.call_outcome("chief", "deprecate", deprecate(days))), ["invalid", "ok"]);
    assert!(begin(&mut bus, "old")["warning"].as_str().unwrap().ends_with("move to new"));
    bus.suspend_ms(7 * DAY_MS);
    assert_eq!(
        (&begin(&mut bus, "old")["error"]["replaced_by"], outcome(&begin(&mut bus, "held"))),
        (&json!("new"), "ok")
    );
    bus.suspend_ms(23 * DAY_MS);
    assert_eq!(begin(&mut bus, "held")["error"]["replaced_by"], "held@2");
}

#[test]
fn a_call_needs_its_permissions_its_autonomy_its_runtime_and_a_working_agent() {
    let mut bus = bus(json!({ "tool_set": ["read", "write", "paid", "native"], "runtime": "codex" }));
    let native = json!({ "pattern": "runtime_native", "runtime": "worker", "url": null, "method": null });
    for (id, more) in [
        ("read", json!({ "tier": "observable" })),
        ("write", json!({})),
        ("paid", json!({ "cost_usd": 1 })),
        ("native", native),
    ] {
        assert_eq!(bus.call_outcome("chief", "publish", tool(id, "1", more)), "ok");
    }
    assert_eq!(begin(&mut bus, "paid")["error"]["permission"], "canSpend");
    assert_eq!(begin(&mut bus, "native")["error"]["runtime"], "worker");
    for (state, expected) in [
        (Liveness::Active, ["ok", "ok"]),
        (Liveness::Degraded, ["ok", "forbidden"]),
        (Liveness::Disabled, ["agent_disabled"; 2]),
    ] {
        bus.announce("ana", AgentChange::LivenessChanged(state));
        assert_eq!(["read", "write"].map(|name| outcome(&begin(&mut bus, name)).to_owned()), expected);
    }
    assert_eq!(bus.call_outcome("ana", "begin", json!({ "call_id": "x", "tool": "read", "input": {} })), "forbidden");
}

#[test]
fn a_rate_limit_outlasts_its_leader_a_repeat_is_no_second_call_and_a_lost_call_is_recorded_and_charged() {
    let mut bus =
        bus(json!({ "tool_set": ["slow"], "permissions": { "canSpend": true, "canCallExternalTools": true } }));
    bus.call(
        "chief",
        "publish",
        tool("slow", "1", json!({ "rate_limit": { "calls": 1, "per_ms": 60_000 }, "cost_usd": 0.5 })),
    );
    let same = json!({ "call_id": "a", "tool": "slow", "input": {} });
    assert_eq!([(); 2].map(|()| invoke(&mut bus, "begin", same.clone())["is_repeat"].clone()), [false, true]);
    bus.fail_over();
    assert_eq!(begin(&mut bus, "slow")["error"]["retry_after_ms"], 59_999);
    bus.suspend_ms(60_000);
    assert_eq!(invoke(&mut bus, "begin", same)["call"]["error"]["code"], "lost");
    assert!(
        matches!(&bus.take_sent_messages()[..], [ServiceMessage::UsageReported { samples, .. }] if samples[0].usage.cost_usd == Some(0.5))
    );
    assert_eq!(outcome(&begin(&mut bus, "slow")), "ok");
    assert_eq!(bus.call("ana", "stats", json!({ "by": ["tool", "agent"] }))["rows"][0]["error_rate"], 1.0);
}

#[test]
fn a_tool_needs_the_fields_of_its_pattern_and_an_api_call_needs_its_permission() {
    let mut bus = bus(json!({ "tool_set": ["t"], "permissions": {} }));
    for (more, field) in [
        (json!({ "url": null }), "url"),
        (json!({ "language": "python" }), "language"),
        (json!({ "pattern": "library", "url": null, "method": null }), "import_path"),
        (json!({ "pattern": "runtime_native", "url": null, "method": null }), "runtime"),
    ] {
        assert_eq!(bus.call("chief", "publish", tool("t", "1", more))["error"]["field"], field);
    }
    bus.call("chief", "publish", tool("t", "1", json!({})));
    assert_eq!(begin(&mut bus, "t")["error"]["permission"], "canCallExternalTools");
}

#[test]
fn statistics_set_two_versions_side_by_side() {
    let mut bus = bus(json!({ "tool_set": ["t"] }));
    ["1", "2"].iter().for_each(|version| _ = bus.call("chief", "publish", tool("t", version, json!({}))));
    begin(&mut bus, "t@1");
    bus.suspend_ms(60_000);
    let call_id = begin(&mut bus, "t@2")["call"]["call_id"].clone();
    assert_eq!(outcome(&invoke(&mut bus, "end", json!({ "call_id": call_id, "output": {} }))), "ok");
    let stats = bus.call("ana", "stats", json!({ "by": ["version"] }));
    let rows = stats["rows"].as_array().unwrap().iter().map(|row| json!([row["version"], row["error_rate"]]));
    assert_eq!(Value::from_iter(rows), json!([["1", 1.0], ["2", 0.0]]));
}
