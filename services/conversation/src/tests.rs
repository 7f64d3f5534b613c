use crewbus_protocol::{
    Role, ServiceName,
    service_message::{AgentChange, Caller},
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use crate::Conversations;

fn runner(bus: &mut TestService<Conversations>, agent: &str, verb: &str, body: Value) -> Value {
    let subject = bus.start_call_as(
        Caller { acted_by: Some(ServiceName::Runner.sender_name()), ..Caller::new(agent.parse().unwrap()) },
        verb,
        body,
    );
    bus.reply_at(&subject)
}

fn begin(bus: &mut TestService<Conversations>, agent: &str, call_id: &str) -> Value {
    runner(bus, agent, "begin", json!({ "call_id": call_id, "session_id": "talk", "timeout_ms": 1_000 }))
}

#[test]
fn a_conversation_gives_its_last_fifty_messages_to_its_agent_alone() {
    let mut bus = TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent)]);
    for n in 0..26 {
        begin(&mut bus, "ana", &n.to_string());
        let messages = ["user", "assistant"].map(|role| json!({ "role": role, "content": format!("{role} {n}") }));
        runner(&mut bus, "ana", "end", json!({ "call_id": n.to_string(), "messages": messages }));
    }
    let messages = bus.call("ana", "history", json!({ "session_id": "talk" }))["messages"].clone();
    assert_eq!((messages.as_array().unwrap().len(), &messages[0]["content"]), (50, &json!("user 1")));
    assert_eq!(begin(&mut bus, "ana", "3")["content"], "assistant 3", "a repeat gets the first answer");
    assert_eq!(
        [outcome(&begin(&mut bus, "bo", "x")), &bus.call_outcome("bo", "history", json!({ "session_id": "talk" }))],
        ["forbidden"; 2]
    );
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
fn a_call_is_not_given_up_because_the_calendar_was_set_back() {
    let mut bus = TestService::new(&[("ana", Role::Agent)]);
    bus.set_clock_back_ms(3_600_000);
    begin(&mut bus, "ana", "fresh");
    assert_eq!(begin(&mut bus, "ana", "fresh")["call"]["ended_at"], Value::Null);
}
