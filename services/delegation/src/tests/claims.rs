//! Which task an agent gets when it claims.

use crewbus_protocol::service_message::AgentChange;
use serde_json::{Value, json};

use super::{HOUR_MS, TaskService, expect, expect_reply, service_with_tasks};

fn set_availability(service: &mut TaskService, agent: &str, availability: Value) {
    let availability = serde_json::from_value(availability).unwrap();
    service.announce(agent, AgentChange::AvailabilityChanged(availability));
}

#[test]
fn the_most_urgent_task_that_an_agent_can_start_comes_first() {
    let service = &mut service_with_tasks(&[
        json!({ "priority": "low" }),
        json!({ "priority": "critical", "after": ["t-1"] }),
        json!({ "priority": "high", "to": "bo" }),
        json!({}),
        json!({ "priority": "high", "repository": "other" }),
    ]);
    expect(service, "ana", "claim", json!({ "id": "t-2" }), "task_blocked");
    expect(service, "ana", "claim", json!({ "id": "t-3" }), "forbidden");
    expect(service, "ana", "claim", json!({ "repository": "r" }), "t-4 claimed");
    expect(service, "bo", "claim", json!({ "id": "t-4" }), "task_claimed");
    expect(service, "bo", "claim", json!({}), "t-3 claimed");
    expect(service, "ana", "claim", json!({ "repository": "r" }), "t-1 claimed");
    expect(service, "ana", "claim", json!({ "repository": "r" }), "nothing_ready");
    expect(service, "judy", "claim", json!({}), "forbidden");
}

#[test]
fn within_a_priority_the_longest_chain_starts_first() {
    let service = &mut service_with_tasks(&[
        json!({}),
        json!({}),
        json!({ "after": ["t-2"] }),
        json!({ "estimate_ms": 4 * HOUR_MS }),
        json!({ "priority": "high" }),
    ]);
    for id in ["t-5", "t-4", "t-2", "t-1"] {
        expect(service, "ana", "claim", json!({}), &format!("{id} claimed"));
    }
}

#[test]
fn work_goes_only_to_an_agent_that_is_able_and_has_room() {
    let service = &mut service_with_tasks(&[json!({ "needs": ["sql"] }), json!({ "needs": ["sql"] })]);
    set_availability(service, "bo", json!({ "capabilities": ["sql"], "unavailable": "rate-limited" }));
    expect(service, "ana", "claim", json!({}), "nothing_ready");
    expect(service, "ana", "claim", json!({ "id": "t-1" }), "forbidden");
    expect(service, "bo", "claim", json!({ "id": "t-1" }), "nothing_ready");

    let first_claim = service.start_call("bo", "claim", json!({ "wait_ms": 1000 }));
    let second_claim = service.start_call("bo", "claim", json!({ "wait_ms": 1000 }));
    set_availability(service, "bo", json!({ "capabilities": ["sql"], "capacity": 1 }));
    expect_reply(service, &first_claim, "t-1 claimed");
    expect_reply(service, &second_claim, "waiting");

    // A blocked task frees its agent.
    service.call("bo", "block", json!({ "id": "t-1", "blocked_by": ["t-2"] }));
    expect_reply(service, &second_claim, "t-2 claimed");
}
