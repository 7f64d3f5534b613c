//! What waits for the evals of an agent that has any.

use crewbus_protocol::{ServiceName, Timestamp, service_message::ServiceMessage};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use super::{DAY_MS, apply_request, service_with_definition, show_agent};
use crate::Registry;

fn report_run(service: &mut TestService<Registry>, revision: u32, started_at: Timestamp, failed: bool) {
    let name = "ana".parse().unwrap();
    let message = ServiceMessage::AgentGated { name, revision, failed, started_at: Some(started_at) };
    service.deliver_message(ServiceName::Eval, message);
}

fn enable(service: &mut TestService<Registry>) -> String {
    service.call_outcome("chief", "enable", json!({ "name": "ana" }))
}

#[test]
fn a_run_that_began_before_a_version_was_published_does_not_let_it_through() {
    let service = &mut service_with_definition(json!({ "tool_set": ["sum", "pinned@1"], "eval_suite": "a.yml" }));
    let before = service.now();
    service.suspend_ms(1_000);
    for tool in ["sum@2", "pinned@2"] {
        let update = ServiceMessage::ToolUpdated { tool: tool.parse().unwrap(), published_at: service.now() };
        service.deliver_message(ServiceName::Tools, update);
    }

    report_run(service, 1, before, false);
    service.fail_over();
    assert_eq!(show_agent(service, "ana")["staged_tools"], json!(["sum@2"]));

    let after = service.now();
    report_run(service, 1, after, false);
    assert_eq!(show_agent(service, "ana")["staged_tools"], Value::Null);
}

#[test]
fn enabling_needs_a_pass_that_is_the_latest_run_of_the_latest_revision_since_the_agent_was_disabled() {
    let service = &mut service_with_definition(json!({ "eval_suite": "a.yml" }));
    let while_active = service.now();
    service.suspend_ms(15 * DAY_MS);
    service.suspend_ms(31 * DAY_MS);
    let while_disabled = service.now();

    report_run(service, 1, while_active, false);
    assert_eq!(enable(service), "gate_failed");

    report_run(service, 1, while_disabled, false);
    report_run(service, 1, while_disabled, true);
    assert_eq!(enable(service), "gate_failed");

    report_run(service, 1, while_disabled, false);
    service.call("chief", "apply", apply_request([&json!({ "agent_id": "ana", "eval_suite": "b.yml" })]));
    assert_eq!(enable(service), "gate_failed");

    report_run(service, 2, while_disabled, false);
    service.fail_over();
    assert_eq!(enable(service), "ok");
}
