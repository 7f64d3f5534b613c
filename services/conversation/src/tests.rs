//! Tests of the rules, on a real replica with a clock that the test moves. The tests stand in for the runner.

use crewbus_protocol::{
    Role, ServiceName,
    service_message::{AgentChange, Caller},
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use crate::Conversations;

type Bus = TestService<Conversations>;

/// Sends a request as the runner does for an agent.
fn call_as_runner(bus: &mut Bus, agent: &str, verb: &str, body: Value) -> Value {
    let caller = Caller { acted_by: Some(ServiceName::Runner.sender_name()), ..Caller::new(agent.parse().unwrap()) };
    let subject = bus.start_call_as(caller, verb, body);
    bus.reply_at(&subject)
}

/// Begins a call in the conversation `talk`, with a timeout of 1 s.
fn begin(bus: &mut Bus, agent: &str, call_id: &str) -> Value {
    call_as_runner(bus, agent, "begin", json!({ "call_id": call_id, "session_id": "talk", "timeout_ms": 1_000 }))
}

#[test]
fn a_conversation_gives_its_last_fifty_messages_to_its_agent_alone() {
    let mut bus = TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent)]);
    for number in 0..26 {
        let call_id = number.to_string();
        let messages = json!([
            { "role": "user", "content": format!("user {number}") },
            { "role": "assistant", "content": format!("assistant {number}") },
        ]);
        begin(&mut bus, "ana", &call_id);
        call_as_runner(&mut bus, "ana", "end", json!({ "call_id": call_id, "messages": messages }));
    }

    let history = bus.call("ana", "history", json!({ "session_id": "talk" }));
    assert_eq!(history["messages"].as_array().unwrap().len(), 50);
    assert_eq!(history["messages"][0]["content"], "user 1");
    assert_eq!(begin(&mut bus, "ana", "3")["content"], "assistant 3", "a repeat gets the first answer");

    assert_eq!(outcome(&begin(&mut bus, "bo", "x")), "forbidden");
    assert_eq!(bus.call_outcome("bo", "history", json!({ "session_id": "talk" })), "forbidden");
}

#[test]
fn a_spent_budget_admits_no_call_and_a_lost_one_is_answered() {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    begin(&mut bus, "ana", "lost");
    bus.announce("ana", AgentChange::OverBudget(Some("it is spent".to_owned())));
    assert_eq!(outcome(&begin(&mut bus, "ana", "next")), "budget_exceeded");

    bus.fail_over();
    bus.suspend_ms(11_000);
    assert_eq!(begin(&mut bus, "ana", "lost")["call"]["error"]["error_code"], "lost");
}

#[test]
fn a_call_is_not_recorded_as_lost_because_the_clock_was_set_back() {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    bus.set_clock_back_ms(3_600_000);
    begin(&mut bus, "ana", "fresh");
    assert_eq!(begin(&mut bus, "ana", "fresh")["call"]["ended_at"], Value::Null);
}
