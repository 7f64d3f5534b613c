//! Waiting for a lease.

use crewbus_replica::test_service::{TestService, outcome};
use serde_json::json;

use super::{acquire, expect, new_service, release};
use crate::Leases;

/// Starts a wait, and returns the subject of its reply. Calling it again repeats the same request.
fn start_wait(service: &mut TestService<Leases>, agent: &'static str, paths: &str) -> String {
    acquire(agent, paths).with("wait_ms", 20_000).with("request_id", format!("wait for {paths}")).start(service)
}

#[test]
fn waiters_are_served_in_order_and_nobody_overtakes_them() {
    let service = &mut new_service();
    expect(service, acquire("ana", "a").with("shared", true), "ok");
    let first_wait = start_wait(service, "bo", "a b");
    let second_wait = start_wait(service, "cy", "b");
    expect(service, acquire("chief", "a").with("shared", true), "lease_held");

    expect(service, release("ana", "a", 1), "ok");
    assert_eq!(outcome(&service.reply_at(&first_wait)), "ok");
    assert_eq!(outcome(&service.reply_at(&second_wait)), "waiting");

    expect(service, release("bo", "a b", 2), "ok");
    assert_eq!(service.reply_at(&second_wait)["lease"]["fence"], 3);
}

#[test]
fn a_waiter_that_gives_up_lets_the_next_one_through() {
    let service = &mut new_service();
    expect(service, acquire("ana", "a"), "ok");
    let short_wait = acquire("bo", "a b").with("wait_ms", 1000).start(service);
    let long_wait = start_wait(service, "cy", "b");

    service.advance_ms(1000);
    assert_eq!(outcome(&service.reply_at(&short_wait)), "lease_held");
    assert_eq!(outcome(&service.reply_at(&long_wait)), "ok");
}

#[test]
fn a_waiter_keeps_its_position_after_a_takeover_only_if_it_returns() {
    let service = &mut new_service();
    expect(service, acquire("ana", "a"), "ok");
    for agent in ["chief", "bo", "cy"] {
        start_wait(service, agent, "a");
    }

    // The Chief does not return, and the others return in the opposite order.
    service.fail_over();
    let cy_wait = start_wait(service, "cy", "a");
    let bo_wait = start_wait(service, "bo", "a");
    expect(service, release("ana", "a", 1), "ok");
    assert_eq!(outcome(&service.reply_at(&bo_wait)), "waiting");

    service.advance_ms(7_000);
    assert_eq!(outcome(&service.reply_at(&bo_wait)), "ok");
    assert_eq!(outcome(&service.reply_at(&cy_wait)), "waiting");
}

#[test]
fn a_wait_that_would_deadlock_is_refused_with_the_cycle() {
    let service = &mut new_service();
    expect(service, acquire("ana", "a"), "ok");
    expect(service, acquire("bo", "b"), "ok");
    expect(service, acquire("cy", "c"), "ok");

    let ana_wait = start_wait(service, "ana", "b");
    let bo_wait = start_wait(service, "bo", "c");
    let cy_wait = start_wait(service, "cy", "a");
    assert_eq!(outcome(&service.reply_at(&ana_wait)), "waiting");
    assert_eq!(outcome(&service.reply_at(&bo_wait)), "waiting");
    assert_eq!(outcome(&service.reply_at(&cy_wait)), "deadlock");

    let error = &service.reply_at(&cy_wait)["error"];
    assert_eq!(error["cycle"], json!(["cy", "ana", "bo", "cy"]));
    assert!(error["message"].as_str().unwrap().contains("ana waits for b held by bo"), "{error}");
}
