//! Applying definitions, and the skills, schedules and tools that they name.

use crewbus_protocol::{ServiceName, service_message::ServiceMessage};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use super::{DAY_MS, HOUR_MS, apply_request, count_listed_agents, service_with_definition, show_agent, take_events};
use crate::Registry;

/// How many scheduled runs the service has asked `delegation` for since the last call.
fn count_scheduled_runs(service: &mut TestService<Registry>) -> usize {
    let messages = service.take_sent_messages().into_iter();
    messages
        .filter(|message| matches!(message, ServiceMessage::ForwardedRequest { verb, .. } if verb == "beat"))
        .count()
}

fn report_evals_passed(service: &mut TestService<Registry>, revision: u32) {
    // An earlier release may have left the message in an outbox in this form.
    let message = serde_json::from_value(json!({ "tools_passed": { "name": "ana", "revision": revision } })).unwrap();
    service.deliver_message(ServiceName::Eval, message);
}

#[test]
fn applying_is_all_or_nothing_and_keeps_revisions() {
    let service = &mut service_with_definition(json!({ "title": "First" }));
    let second = json!({ "agent_id": "ana", "title": "Second" });
    let with_secret = json!({ "agent_id": "bo", "description": format!("Use ghp_{}", "a1".repeat(18)) });
    assert_eq!(service.call_outcome("chief", "apply", apply_request([&second, &with_secret])), "invalid");
    assert_eq!(count_listed_agents(service), 1);

    // Applying the same definition again changes nothing.
    for expected_changed in [json!(["ana"]), json!([])] {
        let reply = service.call("chief", "apply", apply_request([&second]));
        assert_eq!(reply["changed"], expected_changed);
        assert_eq!(reply["agents"][0]["revision"], 2);
    }

    let first = service.call("ana", "definition", json!({ "name": "ana", "revision": 1 }));
    assert_eq!(first["definition"]["title"], "First");
}

#[test]
fn an_agent_writes_no_definition_that_gives_more_than_it_has() {
    let own = json!({ "canCreateAgents": true, "canEditAgentFiles": true });
    let service = &mut service_with_definition(json!({ "permissions": own, "tool_set": ["read"] }));
    let skills = json!([{ "slug": "x" }]);
    for (definition, expected) in [
        (json!({ "agent_id": "bo" }), "forbidden"),
        (json!({ "agent_id": "bo", "permissions": {}, "tool_set": ["write"] }), "forbidden"),
        (json!({ "agent_id": "bo", "permissions": {}, "tool_set": ["read"] }), "ok"),
        (json!({ "agent_id": "bo", "permissions": {} }), "forbidden"),
        (json!({ "agent_id": "ana", "permissions": own, "tool_set": ["read"], "title": "New" }), "ok"),
        (json!({ "agent_id": "ana", "permissions": own, "tool_set": ["read", "write"] }), "forbidden"),
        (json!({ "agent_id": "ana", "permissions": own, "tool_set": ["read"], "skills": skills }), "forbidden"),
    ] {
        assert_eq!(service.call_outcome("ana", "apply", apply_request([&definition])), expected, "{definition}");
    }

    assert_eq!(service.call_outcome("ana", "add", json!({ "name": "cy" })), "ok");
    let created = &service.call("ana", "definition", json!({ "name": "cy" }))["definition"];
    assert_eq!(created["permissions"]["canCommitToRepo"], false);

    assert_eq!(service.call_outcome("ops", "add", json!({ "name": "di" })), "forbidden");
    assert_eq!(service.call_outcome("ana", "teach", json!({ "slug": "x", "text": "y" })), "forbidden");
}

#[test]
fn skills_are_bound_by_priority_within_the_limit() {
    let skills = json!([
        { "slug": "small" },
        { "slug": "large", "priority": 60 },
        { "slug": "first", "priority": 50 },
        { "slug": "off", "injectIntoAgent": false, "priority": 0 },
        { "slug": "missing" },
    ]);
    let service = &mut service_with_definition(json!({ "skills": skills, "max_skill_context_tokens": 100 }));
    for (slug, tokens) in [("small", 40), ("large", 41), ("first", 60), ("off", 1)] {
        service.call("chief", "teach", json!({ "slug": slug, "text": "abc".repeat(tokens) }));
    }

    let reply = service.call("ana", "definition", json!({ "name": "ana" }));
    let bound_slugs: Vec<_> = reply["skills"].as_array().unwrap().iter().map(|skill| &skill["slug"]).collect();
    assert_eq!(bound_slugs, ["first", "small"]);
    assert_eq!(reply["unbound"].as_array().unwrap().len(), 3);
}

#[test]
fn a_schedule_fires_once_whatever_was_missed_and_whoever_leads_and_not_for_a_paused_agent() {
    let service = &mut service_with_definition(json!({ "schedule": "0 * * * *", "idle_behavior": "observe" }));
    service.suspend_ms(HOUR_MS - 100_000);
    assert_eq!(count_scheduled_runs(service), 0);

    service.suspend_ms(DAY_MS);
    service.fail_over();
    assert_eq!(count_scheduled_runs(service), 1);
    assert_eq!(take_events(service, "agent_scheduled").len(), 1);

    service.call("ops", "pause", json!({ "name": "ana" }));
    service.suspend_ms(HOUR_MS);
    service.call("ops", "resume", json!({ "name": "ana" }));
    service.fail_over();
    assert_eq!(count_scheduled_runs(service), 0);

    service.suspend_ms(HOUR_MS);
    assert_eq!(count_scheduled_runs(service), 1);

    let on_february_30 = json!({ "agent_id": "bo", "schedule": "0 0 30 2 *" });
    assert_eq!(service.call_outcome("chief", "apply", apply_request([&on_february_30])), "invalid");
}

#[test]
fn a_new_tool_waits_for_the_evals_of_its_own_revision() {
    let service = &mut service_with_definition(json!({ "tool_set": ["old"] }));
    let with_new_tool = json!({ "agent_id": "ana", "tool_set": ["old", "new"], "eval_suite": "a.yml" });
    service.call("chief", "apply", apply_request([&with_new_tool]));

    report_evals_passed(service, 1);
    assert_eq!(show_agent(service, "ana")["staged_tools"], json!(["new"]));

    report_evals_passed(service, 2);
    assert_eq!(show_agent(service, "ana")["staged_tools"], Value::Null);
}
