use crewbus_protocol::service_message::ServiceMessage;

use super::*;

#[test]
fn applying_is_all_or_nothing_and_keeps_revisions() {
    let mut bus = bus(json!({ "title": "First" }));
    let second = json!({ "agent_id": "ana", "title": "Second" });
    let leaky = json!({ "agent_id": "bo", "description": format!("Use ghp_{}", "a1".repeat(18)) });
    assert_eq!(bus.call_outcome("chief", "apply", applying(&[second.clone(), leaky])), "invalid");
    assert_eq!(bus.call("chief", "list", json!({}))["agents"].as_array().unwrap().len(), 1);
    for changed in [json!(["ana"]), json!([])] {
        let reply = bus.call("chief", "apply", applying(std::slice::from_ref(&second)));
        assert_eq!((&reply["changed"], &reply["agents"][0]["revision"]), (&changed, &json!(2)));
    }
    assert_eq!(bus.call("ana", "definition", json!({ "name": "ana", "revision": 1 }))["definition"]["title"], "First");
}

#[test]
fn an_agent_writes_no_definition_that_gives_more_than_it_has() {
    let own = json!({ "canCreateAgents": true, "canEditAgentFiles": true });
    let mut bus = bus(json!({ "permissions": own, "tool_set": ["read"] }));
    for (definition, expected) in [
        (json!({ "agent_id": "bo" }), "forbidden"),
        (json!({ "agent_id": "bo", "permissions": {}, "tool_set": ["write"] }), "forbidden"),
        (json!({ "agent_id": "bo", "permissions": {}, "tool_set": ["read"] }), "ok"),
        (json!({ "agent_id": "bo", "permissions": {} }), "forbidden"),
        (json!({ "agent_id": "ana", "permissions": own, "tool_set": ["read"], "title": "New" }), "ok"),
        (json!({ "agent_id": "ana", "permissions": own, "tool_set": ["read", "write"] }), "forbidden"),
        (
            json!({ "agent_id": "ana", "permissions": own, "tool_set": ["read"], "skills": [{ "slug": "x" }] }),
            "forbidden",
        ),
    ] {
        assert_eq!(
            bus.call_outcome("ana", "apply", applying(std::slice::from_ref(&definition))),
            expected,
            "{definition}"
        );
    }
    assert_eq!(bus.call_outcome("ana", "add", json!({ "name": "cy" })), "ok");
    assert_eq!(
        bus.call("ana", "definition", json!({ "name": "cy" }))["definition"]["permissions"]["canCommitToRepo"],
        false
    );
    assert_eq!(bus.call_outcome("ops", "add", json!({ "name": "di" })), "forbidden");
    assert_eq!(bus.call_outcome("ana", "teach", json!({ "slug": "x", "text": "y" })), "forbidden");
}

#[test]
fn skills_are_bound_by_priority_within_the_limit() {
    let skills = json!([
        { "slug": "small" }, { "slug": "large", "priority": 60 }, { "slug": "first", "priority": 50 },
        { "slug": "off", "injectIntoAgent": false, "priority": 0 }, { "slug": "missing" },
    ]);
    let mut bus = bus(json!({ "skills": skills, "max_skill_context_tokens": 100 }));
    for (slug, tokens) in [("small", 40), ("large", 41), ("first", 60), ("off", 1)] {
        bus.call("chief", "teach", json!({ "slug": slug, "text": "abc".repeat(tokens) }));
    }
    let shown = bus.call("ana", "definition", json!({ "name": "ana" }));
    assert_eq!(
        Vec::from_iter(shown["skills"].as_array().unwrap().iter().map(|skill| &skill["slug"])),
        ["first", "small"]
    );
    assert_eq!(shown["unbound"].as_array().unwrap().len(), 3);
}

#[test]
fn a_schedule_fires_once_whatever_was_missed_and_whoever_leads_and_not_for_a_paused_agent() {
    let mut bus = bus(json!({ "schedule": "0 * * * *", "idle_behavior": "observe" }));
    let beats = |bus: &mut TestService<Registry>| {
        bus.take_sent_messages()
            .iter()
            .filter(|tell| matches!(tell, ServiceMessage::ForwardedRequest { verb, .. } if verb == "beat"))
            .count()
    };
    bus.suspend_ms(3_500_000);
    assert_eq!(beats(&mut bus), 0);
    bus.suspend_ms(DAY_MS);
    bus.fail_over();
    assert_eq!((beats(&mut bus), events(&mut bus, "agent_scheduled").len()), (1, 1));
    bus.call("ops", "pause", json!({ "name": "ana" }));
    bus.suspend_ms(3_600_000);
    bus.call("ops", "resume", json!({ "name": "ana" }));
    bus.fail_over();
    assert_eq!(beats(&mut bus), 0);
    bus.suspend_ms(3_600_000);
    assert_eq!(beats(&mut bus), 1);
    assert_eq!(
        bus.call_outcome("chief", "apply", applying(&[json!({ "agent_id": "bo", "schedule": "0 0 30 2 *" })])),
        "invalid"
    );
}

#[test]
fn a_new_tool_waits_for_the_evals_of_its_own_revision() {
    let mut bus = bus(json!({ "tool_set": ["old"] }));
    bus.call(
        "chief",
        "apply",
        applying(&[json!({ "agent_id": "ana", "tool_set": ["old", "new"], "eval_suite": "a.yml" })]),
    );
    for (revision, staged) in [(1, json!(["new"])), (2, Value::Null)] {
        bus.deliver_message(
            crewbus_protocol::ServiceName::Eval,
            ServiceMessage::ToolEvalsPassed { name: "ana".parse().unwrap(), revision },
        );
        assert_eq!(bus.call("ana", "show", json!({ "name": "ana" }))["agent"]["staged_tools"], staged);
    }
}
