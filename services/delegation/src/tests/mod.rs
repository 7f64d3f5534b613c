mod alarms;
mod claims;
mod delegating;
mod merging;
mod roles;

use crewbus_protocol::{
    Fence, Role, ServiceName,
    service_message::{AgentChange, Availability, ServiceMessage},
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use crate::Tasks;

type Bus = TestService<Tasks>;

fn bus(tasks: &[Value]) -> Bus {
    let mut bus =
        TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent), ("cy", Role::Agent), ("judy", Role::Judge)]);
    for task in tasks {
        let mut task = task.clone();
        task["title"] = json!("work");
        assert_eq!(bus.call_outcome("chief", "add", task), "ok");
    }
    bus
}

/// Each step expects a refusal's code, or the task's id and state.
fn check(bus: &mut Bus, steps: &[(&str, &str, Value, &str)]) {
    for (agent, verb, body, expected) in steps {
        let reply = bus.call(agent, verb, body.clone());
        assert_eq!(summary(&reply), *expected, "{agent} {verb} {body}: {reply}");
    }
}

fn summary(reply: &Value) -> String {
    match (reply["task"]["id"].as_str(), reply["task"]["state"].as_str()) {
        (Some(id), Some(state)) => format!("{id} {state}"),
        _ => outcome(reply).to_owned(),
    }
}

fn commit(digit: u8) -> String {
    digit.to_string().repeat(40)
}

fn verdict(id: &str, fence: u64, passed: bool) -> Value {
    json!({ "id": id, "fence": fence, "passed": passed, "evidence": "looked" })
}

fn merged(id: &str, fence: u64, base: u8, merge: u8) -> Value {
    let mut verdict = verdict(id, fence, true);
    verdict["merge"] = json!({ "repository": "r", "base": commit(base), "commit": commit(merge) });
    verdict
}

fn leased(bus: &mut Bus, id: &str, fence: u64) {
    bus.deliver_message(
        ServiceName::Lease,
        ServiceMessage::FilesLeased { task_id: id.parse().unwrap(), attempt: Fence(fence) },
    );
}

fn is_idle(bus: &mut Bus) -> bool {
    serde_json::from_value::<crewbus_protocol::delegation::Board>(bus.call("chief", "board", json!({})))
        .unwrap()
        .is_idle()
}

/// Who was written to since the last look, and with which type of message.
fn mail(bus: &mut Bus) -> Vec<String> {
    let letter = |tell| match tell {
        ServiceMessage::DeliverMail(message) => Some(format!("{} {}", message.to_agent, message.message_type)),
        _ => None,
    };
    bus.take_sent_messages().into_iter().filter_map(letter).collect()
}
