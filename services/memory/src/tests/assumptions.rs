//! Evidence for and against an assumption.

use crewbus_protocol::{Role, ServiceName, error::success_reply, service_message::ServiceMessage};
use crewbus_replica::test_service::outcome;
use serde_json::{Value, json};

use super::MemoryService;

const FRESH_MS: u64 = 60_000;

/// A service in which `ana` has added the assumption `api`.
fn service_with_assumption() -> MemoryService {
    let mut service = MemoryService::new(&[("ana", Role::Agent)]);
    service.call("ana", "assume", json!({ "id": "api", "claim": "It pages.", "fresh_ms": FRESH_MS }));
    service
}

/// Gives evidence that `api` holds, and returns its state afterwards.
fn confirm(service: &mut MemoryService, basis: &str) -> Value {
    let reply = service.call("ana", "confirm", json!({ "id": "api", "basis": basis, "evidence": "seen" }));
    reply["assumption"]["state"].clone()
}

struct ForwardedRequest {
    request_key: String,
    verb: String,
    body: Value,
}

/// Expects that the service has sent one message, which is a request to another service.
fn take_forwarded_request(service: &mut MemoryService) -> ForwardedRequest {
    let sent = service.take_sent_messages();
    let [ServiceMessage::ForwardedRequest { request_key, verb, body, .. }] = &sent[..] else {
        panic!("expected one forwarded request, but got {sent:?}")
    };
    ForwardedRequest { request_key: request_key.clone(), verb: verb.clone(), body: body.clone() }
}

fn reply_from_delegation(service: &mut MemoryService, request: ForwardedRequest, result: Value) {
    let message = ServiceMessage::ForwardedReply { request_key: request.request_key, reply: success_reply(&result) };
    service.deliver_message(ServiceName::Delegation, message);
}

#[test]
fn only_a_run_verifies_and_that_goes_stale() {
    let service = &mut service_with_assumption();
    assert_eq!(confirm(service, "docs"), "documented");
    assert_eq!(confirm(service, "run"), "verified");
    assert_eq!(confirm(service, "docs"), "verified");

    let other_claim = json!({ "id": "api", "claim": "It streams." });
    assert_eq!(service.call_outcome("ana", "assume", other_claim), "invalid");
    let fresh_for_longer = json!({ "id": "api", "claim": "It pages.", "fresh_ms": 90_000 });
    assert_eq!(service.call_outcome("ana", "assume", fresh_for_longer), "forbidden");

    service.fail_over();
    service.suspend_ms(FRESH_MS);
    assert_eq!(confirm(service, "docs"), "stale");
    assert_eq!(confirm(service, "run"), "verified");
}

#[test]
fn a_failure_holds_its_tasks_before_the_chief_is_asked_and_only_a_run_clears_it() {
    let service = &mut service_with_assumption();
    let report = service.start_call("ana", "refute", json!({ "id": "api", "evidence": "404" }));
    let hold = take_forwarded_request(service);
    assert_eq!(hold.verb, "hold");
    assert_eq!(outcome(&service.reply_at(&report)), "waiting");

    service.fail_over();
    reply_from_delegation(service, hold, json!({ "is_holding": true, "count": 1, "tasks": ["t-1"] }));
    let question = take_forwarded_request(service);
    assert_eq!(question.verb, "raise");
    assert_eq!(question.body["affects"], json!(["t-1"]));
    let options = question.body["options"].as_array().unwrap();
    let labels: Vec<_> = options.iter().map(|option| &option["label"]).collect();
    assert_eq!(labels, ["workaround", "build", "wait", "drop"]);

    assert_eq!(confirm(service, "docs"), "failed");
    assert!(service.take_sent_messages().is_empty());

    assert_eq!(confirm(service, "run"), "verified");
    let sent = service.take_sent_messages();
    let [ServiceMessage::ForwardedRequest { verb, .. }, ServiceMessage::ClearAlarm { .. }] = &sent[..] else {
        panic!("expected a request and then the question's withdrawal, but got {sent:?}")
    };
    assert_eq!(verb, "resume");
}

#[test]
fn a_failure_that_the_chief_has_settled_is_not_asked_again() {
    let service = &mut service_with_assumption();
    let report = service.start_call("ana", "refute", json!({ "id": "api" }));
    let hold = take_forwarded_request(service);

    reply_from_delegation(service, hold, json!({ "is_holding": false, "count": 0, "tasks": [] }));
    assert_eq!(service.reply_at(&report)["assumption"]["state"], "failed");
    assert!(service.take_sent_messages().is_empty());
}
