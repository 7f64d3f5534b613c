//! Tests of the `access` service's rules on a real replica. The integration tests cover the callout and the eviction,
//! which need a broker.

use crewbus_protocol::{service_message::AgentChange, sha256};
use crewbus_replica::test_service::TestService;
use serde_json::{Value, json};

use crate::Access;

/// A service that knows `ana`, who has no token yet.
fn new_service() -> TestService<Access> {
    let mut service = TestService::new(&[]);
    service.announce("ana", AgentChange::Added);
    service
}

/// The body of a request about one token.
fn token(name: &str, secret: &str) -> Value {
    json!({ "name": name, "token_hash": sha256(secret) })
}

#[test]
fn revoking_ends_every_token_of_a_name_and_a_new_one_does_not_revive_them() {
    let mut service = new_service();
    for (caller, verb, body, expected) in [
        ("chief", "issue", token("ana", "1"), "ok"),
        ("chief", "issue", token("ana", "2"), "ok"),
        ("chief", "issue", token("bo", "3"), "unknown_agent"),
        ("ana", "issue", token("ana", "3"), "forbidden"),
        ("bus-access", "authenticate", token("ana", "1"), "ok"),
        ("bus-access", "authenticate", token("chief", "1"), "not_found"),
        ("chief", "revoke", json!({ "name": "ana" }), "ok"),
        ("ana", "whoami", json!({}), "unauthenticated"),
        ("chief", "issue", token("ana", "4"), "ok"),
        ("bus-access", "authenticate", token("ana", "2"), "not_found"),
        ("bus-access", "authenticate", token("ana", "4"), "ok"),
    ] {
        assert_eq!(service.call_outcome(caller, verb, body.clone()), expected, "{caller} {verb} {body}");
    }
    assert!(service.take_published().is_empty(), "token events are private");
}

#[test]
fn the_enroller_gives_a_first_token_to_a_numbered_name_and_can_do_nothing_else() {
    let mut service = new_service();
    service.announce("claude-1", AgentChange::Added);
    service.announce("claude-2", AgentChange::Added);
    for (caller, verb, body, expected) in [
        ("chief", "issue", token("bus-enroller", "0"), "ok"),
        ("chief", "issue", token("claude-2", "1"), "ok"),
        ("bus-enroller", "enrol", token("claude-1", "2"), "ok"),
        ("bus-enroller", "enrol", token("claude-1", "3"), "forbidden"),
        ("bus-enroller", "enrol", token("claude-2", "3"), "forbidden"),
        ("bus-enroller", "enrol", token("ana", "3"), "forbidden"),
        ("bus-enroller", "enrol", token("chief", "3"), "forbidden"),
        ("bus-enroller", "issue", token("ana", "3"), "forbidden"),
        ("bus-enroller", "whoami", json!({}), "forbidden"),
        ("claude-1", "enrol", token("claude-3", "3"), "forbidden"),
        ("chief", "revoke", json!({ "name": "claude-1" }), "ok"),
        ("bus-enroller", "enrol", token("claude-1", "4"), "forbidden"),
        ("chief", "revoke", json!({ "name": "bus-enroller" }), "ok"),
        ("bus-enroller", "enrol", token("claude-3", "5"), "unauthenticated"),
    ] {
        assert_eq!(service.call_outcome(caller, verb, body.clone()), expected, "{caller} {verb} {body}");
    }
}

#[test]
fn roles_belong_to_the_name() {
    let mut service = new_service();
    for (requested_roles, expected_roles, expected_generation) in [
        (json!([]), json!(["agent"]), 0),
        (json!(["chief", "judge"]), json!(["judge", "chief"]), 0),
        (json!([]), json!(["judge", "chief"]), 0),
        (json!(["observer"]), json!(["observer"]), 1),
    ] {
        let mut request = token("ana", &requested_roles.to_string());
        request["roles"] = requested_roles;

        let member = &service.call("chief", "issue", request)["member"];
        assert_eq!(member["roles"], expected_roles);
        assert_eq!(member["generation"], expected_generation);
    }
}
