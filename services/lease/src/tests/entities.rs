//! Writing an entity under each policy.

use crewbus_protocol::service_message::ServiceMessage;
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use super::{Call, expect, new_service};
use crate::Leases;

const ENTITY: &str = "doc:1";

fn set_policy(agent: &'static str, policy: &str) -> Call {
    Call::new(agent, "policy", json!({ "entity_class": "doc", "policy": policy }))
}

fn lock(agent: &'static str) -> Call {
    Call::new(agent, "acquire", json!({ "resources": [ENTITY] }))
}

/// The value is the agent's name.
fn write(agent: &'static str) -> Call {
    Call::new(agent, "write", json!({ "entity": ENTITY, "value": agent }))
}

/// The value is the agent's name.
fn propose(agent: &'static str) -> Call {
    Call::new(agent, "propose", json!({ "entity": ENTITY, "value": agent }))
}

fn accept(agent: &'static str, proposal_id: u64) -> Call {
    Call::new(agent, "resolve", json!({ "proposal": proposal_id, "accept": true }))
}

fn show_entity(service: &mut TestService<Leases>) -> Value {
    service.call("eve", "entity", json!({ "entity": ENTITY }))
}

fn unprotected_classes(service: &mut TestService<Leases>) -> Value {
    service.call("chief", "policies", json!({}))["unprotected"].clone()
}

#[test]
fn an_exclusive_lock_is_written_only_under_a_live_lease() {
    let service = &mut new_service();
    expect(service, set_policy("ana", "exclusive_lock"), "forbidden");
    expect(service, set_policy("chief", "exclusive_lock"), "ok");
    expect(service, write("ana"), "stale_fence");

    expect(service, lock("ana").with("ttl_ms", 1000), "ok");
    expect(service, write("bo").with("fence", 1), "lease_held");
    expect(service, write("ana").with("fence", 1), "ok");

    service.advance_ms(1000);
    expect(service, write("ana").with("fence", 1), "stale_fence");
    assert_eq!(show_entity(service)["revision"], 1);
}

#[test]
fn optimistic_refuses_an_old_revision_and_single_writer_anyone_else() {
    let service = &mut new_service();
    expect(service, write("ana"), "ok");
    expect(service, write("bo"), "ok");
    assert_eq!(unprotected_classes(service)[0]["writers"], json!(["ana", "bo"]));

    expect(service, set_policy("chief", "optimistic"), "ok");
    expect(service, write("ana"), "invalid");
    expect(service, write("ana").with("revision", 2), "ok");
    expect(service, write("bo").with("revision", 2), "stale_revision");

    expect(service, set_policy("chief", "single_writer"), "invalid");
    expect(service, set_policy("chief", "single_writer").with("writers", ["bo"]), "ok");
    expect(service, write("ana"), "forbidden");
    expect(service, lock("ana"), "forbidden");
    expect(service, write("bo"), "ok");

    let entity = show_entity(service);
    assert_eq!(entity["revision"], 4);
    assert_eq!(entity["history"][3]["deed"], "was_refused");
    assert_eq!(unprotected_classes(service), json!([]));
}

#[test]
fn accepting_a_proposal_writes_it_and_rejects_the_others() {
    let service = &mut new_service();
    expect(service, set_policy("chief", "proposal_only").with("arbiters", ["cy"]), "ok");
    expect(service, write("ana"), "forbidden");
    expect(service, propose("ana"), "ok");
    expect(service, propose("cy"), "ok");
    expect(service, accept("bo", 1), "forbidden");
    expect(service, accept("cy", 2), "self_verification");
    assert_eq!(show_entity(service)["competing"], true);

    let entity = accept("cy", 1).send(service);
    assert_eq!(entity["value"], "ana");
    assert_eq!(entity["proposals"], json!([]));

    let [ServiceMessage::DeliverMail(mail)] = &service.take_sent_messages()[..] else {
        panic!("only the author that did not resolve it gets mail")
    };
    assert_eq!(mail.to_agent.as_str(), "ana");
}
