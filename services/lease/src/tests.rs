use crewbus_protocol::{
    Fence, Role, ServiceName,
    limits::Quotas,
    service_message::{AgentChange, Caller, ServiceMessage},
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use crate::Leases;

fn bus() -> TestService<Leases> {
    let mut bus =
        TestService::new(&[("ana", Role::Agent), ("bo", Role::Agent), ("cy", Role::Agent), ("eve", Role::Observer)]);
    bus.advance_ms(3_000);
    bus
}

/// A request for the paths in `paths`, with more fields.
fn on(paths: &str, mut fields: Value) -> Value {
    fields["resources"] = paths.split(' ').map(|path| format!("file:r/{path}")).collect();
    fields
}

fn check(bus: &mut TestService<Leases>, steps: &[(&str, &str, &str, Value, &str)]) {
    for (agent, verb, paths, fields, expected) in steps {
        assert_eq!(
            bus.call_outcome(agent, verb, on(paths, fields.clone())),
            *expected,
            "{agent} {verb} {paths} {fields}"
        );
    }
}

fn wait(bus: &mut TestService<Leases>, agent: &str, paths: &str) -> String {
    bus.start_call(agent, "acquire", on(paths, json!({ "wait_ms": 20_000, "request_id": format!("wait for {paths}") })))
}

fn run(id: &str) -> crewbus_protocol::RunId {
    id.parse().unwrap()
}

#[test]
fn a_former_holder_cannot_disturb_the_next_one() {
    let mut bus = bus();
    check(&mut bus, &[("ana", "acquire", "src/db", json!({ "ttl_ms": 1000 }), "ok")]);
    bus.advance_ms(999);
    check(&mut bus, &[("bo", "acquire", "src/db/a.rs", json!({}), "lease_held")]);
    bus.advance_ms(1);
    check(
        &mut bus,
        &[
            ("bo", "acquire", "src/db", json!({}), "ok"),
            ("ana", "release", "src/db", json!({ "fence": 1 }), "stale_fence"),
            ("ana", "renew", "src/db", json!({ "fence": 2 }), "stale_fence"),
            ("ana", "check", "src/db", json!({}), "lease_held"),
            ("bo", "check", "src/db/a.rs", json!({}), "ok"),
            ("bo", "check", "src", json!({ "fence": 2 }), "stale_fence"),
            ("bo", "release", "src/db", json!({ "fence": 2 }), "ok"),
            ("eve", "acquire", "src/db", json!({}), "forbidden"),
        ],
    );
}

#[test]
fn it_is_all_or_none_and_shared_leases_exclude_only_exclusive_ones() {
    check(
        &mut bus(),
        &[
            ("ana", "acquire", "a b", json!({ "shared": true }), "ok"),
            ("bo", "acquire", "b", json!({ "shared": true }), "ok"),
            ("cy", "acquire", "c a", json!({}), "lease_held"),
            ("bo", "acquire", "c", json!({}), "ok"),
            ("ana", "acquire", "c", json!({ "shared": true }), "lease_held"),
            ("ana", "release", "a", json!({ "fence": 1 }), "ok"),
            ("cy", "acquire", "a", json!({}), "ok"),
            ("ana", "check", "b", json!({ "fence": 1 }), "ok"),
            ("cy", "force", "b", json!({}), "forbidden"),
            ("chief", "force", "b", json!({}), "ok"),
            ("cy", "acquire", "b", json!({}), "ok"),
        ],
    );
}

#[test]
fn waiters_are_served_in_order_and_nobody_slips_past_them() {
    let mut bus = bus();
    check(&mut bus, &[("ana", "acquire", "a", json!({ "shared": true }), "ok")]);
    let (bo, cy) = (wait(&mut bus, "bo", "a b"), wait(&mut bus, "cy", "b"));
    check(
        &mut bus,
        &[
            ("chief", "acquire", "a", json!({ "shared": true }), "lease_held"),
            ("ana", "release", "a", json!({ "fence": 1 }), "ok"),
        ],
    );
    assert_eq!((outcome(&bus.reply_at(&bo)), outcome(&bus.reply_at(&cy))), ("ok", "waiting"));
    check(&mut bus, &[("bo", "release", "a b", json!({ "fence": 2 }), "ok")]);
    assert_eq!(bus.reply_at(&cy)["lease"]["fence"], 3);
}

#[test]
fn a_waiter_that_gives_up_lets_the_next_one_through() {
    let mut bus = bus();
    check(&mut bus, &[("ana", "acquire", "a", json!({}), "ok")]);
    let bo = bus.start_call("bo", "acquire", on("a b", json!({ "wait_ms": 1000 })));
    let cy = wait(&mut bus, "cy", "b");
    bus.advance_ms(1000);
    assert_eq!((outcome(&bus.reply_at(&bo)), outcome(&bus.reply_at(&cy))), ("lease_held", "ok"));
}

#[test]
fn a_place_in_the_queue_outlives_the_leader_but_not_its_waiter() {
    let mut bus = bus();
    check(&mut bus, &[("ana", "acquire", "a", json!({}), "ok")]);
    for agent in ["chief", "bo", "cy"] {
        wait(&mut bus, agent, "a");
    }
    bus.fail_over();
    let (cy, bo) = (wait(&mut bus, "cy", "a"), wait(&mut bus, "bo", "a"));
    check(&mut bus, &[("ana", "release", "a", json!({ "fence": 1 }), "ok")]);
    assert_eq!(outcome(&bus.reply_at(&bo)), "waiting");
    bus.advance_ms(7_000);
    assert_eq!((outcome(&bus.reply_at(&bo)), outcome(&bus.reply_at(&cy))), ("ok", "waiting"));
}

#[test]
fn a_wait_that_would_deadlock_is_refused_with_the_cycle() {
    let mut bus = bus();
    for (agent, path) in [("ana", "a"), ("bo", "b"), ("cy", "c")] {
        check(&mut bus, &[(agent, "acquire", path, json!({}), "ok")]);
    }
    let waits = [("ana", "b"), ("bo", "c"), ("cy", "a")].map(|(agent, path)| wait(&mut bus, agent, path));
    assert_eq!(
        waits.each_ref().map(|wait| outcome(&bus.reply_at(wait)).to_owned()),
        ["waiting", "waiting", "deadlock"]
    );
    let error = &bus.reply_at(&waits[2])["error"];
    assert_eq!(error["cycle"], json!(["cy", "ana", "bo", "cy"]));
    assert!(error["message"].as_str().unwrap().contains("ana waits for b held by bo"), "{error}");
}

#[test]
fn a_repeat_gets_the_first_answer_until_the_grant_has_ended() {
    let mut bus = bus();
    let first = bus.call("ana", "acquire", on("a", json!({ "request_id": "1" })));
    check(&mut bus, &[("bo", "acquire", "a", json!({ "request_id": "1" }), "lease_held")]);
    bus.fail_over();
    assert_eq!(bus.call("ana", "acquire", on("a", json!({ "request_id": "1" }))), first);
    check(
        &mut bus,
        &[
            ("ana", "acquire", "b", json!({ "request_id": "1" }), "invalid"),
            ("ana", "release", "a", json!({ "fence": 1, "request_id": "2" }), "ok"),
            ("ana", "release", "a", json!({ "fence": 1, "request_id": "2" }), "ok"),
            ("ana", "acquire", "a", json!({ "request_id": "1" }), "stale_fence"),
            ("bo", "acquire", "a", json!({ "request_id": "1" }), "lease_held"),
        ],
    );
}

#[test]
fn a_takeover_or_a_suspend_restarts_the_countdown_in_full() {
    for disturb in [TestService::fail_over, |bus: &mut TestService<Leases>| bus.suspend_ms(3_600_000)] {
        let mut bus = bus();
        check(
            &mut bus,
            &[
                ("ana", "acquire", "a", json!({ "ttl_ms": 1000 }), "ok"),
                ("ana", "renew", "a", json!({ "fence": 1, "ttl_ms": 10_000 }), "ok"),
            ],
        );
        bus.advance_ms(9_000);
        disturb(&mut bus);
        bus.advance_ms(10_000);
        check(&mut bus, &[("bo", "acquire", "a", json!({}), "lease_held")]);
        bus.advance_ms(2_000);
        check(&mut bus, &[("bo", "acquire", "a", json!({}), "ok")]);
    }
}

#[test]
fn a_run_that_ends_is_freed_at_once_and_one_that_goes_silent_is_waited_out() {
    let mut bus = bus();
    bus.announce("ana", AgentChange::RunStarted(run("1")));
    check(&mut bus, &[("ana", "acquire", "a", json!({ "ttl_ms": 5000 }), "ok")]);
    bus.announce("ana", AgentChange::RunStarted(run("2")));
    let old_run = Caller { run: Some(run("1")), ..Caller::new("ana".parse().unwrap()) };
    let late = bus.start_call_as(old_run, "acquire", on("c", json!({})));
    assert_eq!(outcome(&bus.reply_at(&late)), "stale_fence");
    check(
        &mut bus,
        &[
            ("ana", "acquire", "b", json!({ "ttl_ms": 5000 }), "ok"),
            ("ana", "renew", "a", json!({ "fence": 1 }), "stale_fence"),
            ("bo", "acquire", "a", json!({}), "lease_held"),
        ],
    );
    bus.announce("ana", AgentChange::RunEnded(run("1")));
    check(&mut bus, &[("bo", "acquire", "a", json!({}), "ok"), ("ana", "renew", "b", json!({ "fence": 2 }), "ok")]);
    bus.announce("ana", AgentChange::RunLost(run("2")));
    check(
        &mut bus,
        &[("ana", "renew", "b", json!({ "fence": 2 }), "stale_fence"), ("bo", "acquire", "b", json!({}), "lease_held")],
    );
    bus.advance_ms(5000);
    check(&mut bus, &[("bo", "acquire", "b", json!({}), "ok")]);
}

#[test]
fn an_agent_that_has_written_its_share_can_still_renew_and_can_write_again_later() {
    let mut bus = TestService::with_quotas(
        &[("ana", Role::Agent), ("bo", Role::Agent)],
        Quotas { ledger_bytes_per_second: 1, ..Quotas::default() },
    );
    let granted = (0..100)
        .take_while(|n| {
            bus.call_outcome("ana", "acquire", on(&format!("p{n}"), json!({ "ttl_ms": 3_600_000 }))) == "ok"
        })
        .count();
    assert!((5..30).contains(&granted), "{granted}");
    check(
        &mut bus,
        &[
            ("ana", "acquire", "a", json!({}), "rate_limited"),
            ("ana", "renew", "p0", json!({ "fence": 1 }), "ok"),
            ("bo", "acquire", "b", json!({}), "ok"),
        ],
    );
    bus.advance_ms(600_000);
    check(&mut bus, &[("ana", "acquire", "a", json!({}), "ok")]);
}

#[test]
fn a_paused_agent_keeps_what_it_has_and_gets_nothing_new() {
    let mut bus = bus();
    check(&mut bus, &[("ana", "acquire", "a", json!({}), "ok")]);
    bus.announce("ana", AgentChange::Paused);
    check(
        &mut bus,
        &[("ana", "acquire", "b", json!({}), "agent_paused"), ("ana", "renew", "a", json!({ "fence": 1 }), "ok")],
    );
}

#[test]
fn a_tasks_files_conflict_with_its_own_agent_and_never_expire() {
    let mut bus = bus();
    let (task_id, attempt) = ("t-1".parse::<crewbus_protocol::TaskId>().unwrap(), Fence(9));
    let (holder, files) = ("ana".parse().unwrap(), vec!["file:r/a".parse().unwrap()]);
    let ask = ServiceMessage::LeaseFiles { task_id: task_id.clone(), attempt, holder, files };
    check(&mut bus, &[("ana", "acquire", "a/b", json!({}), "ok")]);
    bus.deliver_message(ServiceName::Delegation, ask.clone());
    check(&mut bus, &[("ana", "release", "a/b", json!({ "fence": 1 }), "ok")]);
    bus.deliver_message(ServiceName::Delegation, ask);
    assert!(matches!(
        bus.take_sent_messages()[..],
        [
            ServiceMessage::FilesUnavailable { .. },
            ServiceMessage::FilesFreed { .. },
            ServiceMessage::FilesLeased { .. }
        ]
    ));
    bus.advance_ms(100_000);
    check(
        &mut bus,
        &[
            ("ana", "acquire", "a", json!({}), "lease_held"),
            ("ana", "release", "a", json!({ "fence": 2 }), "forbidden"),
        ],
    );
    bus.deliver_message(ServiceName::Delegation, ServiceMessage::ReleaseFiles { task_id });
    check(&mut bus, &[("bo", "acquire", "a", json!({}), "ok")]);
}

/// Each step is about the entity `doc:1`.
fn check_entity(bus: &mut TestService<Leases>, steps: &[(&str, &str, Value, &str)]) {
    for (agent, verb, fields, expected) in steps {
        let mut body = fields.clone();
        match *verb {
            "acquire" => body["resources"] = json!(["doc:1"]),
            "write" | "propose" => (body["entity"], body["value"]) = (json!("doc:1"), json!(agent)),
            "policy" => body["entity_class"] = json!("doc"),
            _ => {}
        }
        assert_eq!(bus.call_outcome(agent, verb, body), *expected, "{agent} {verb} {fields}");
    }
}

#[test]
fn an_exclusive_lock_is_written_only_under_a_live_lease() {
    let mut bus = bus();
    check_entity(
        &mut bus,
        &[
            ("ana", "policy", json!({ "policy": "exclusive_lock" }), "forbidden"),
            ("chief", "policy", json!({ "policy": "exclusive_lock" }), "ok"),
            ("ana", "write", json!({}), "stale_fence"),
            ("ana", "acquire", json!({ "ttl_ms": 1000 }), "ok"),
            ("bo", "write", json!({ "fence": 1 }), "lease_held"),
            ("ana", "write", json!({ "fence": 1 }), "ok"),
        ],
    );
    bus.advance_ms(1000);
    check_entity(&mut bus, &[("ana", "write", json!({ "fence": 1 }), "stale_fence")]);
    assert_eq!(bus.call("eve", "entity", json!({ "entity": "doc:1" }))["revision"], 1);
}

#[test]
fn optimistic_refuses_an_old_revision_and_single_writer_anyone_else() {
    let mut bus = bus();
    check_entity(&mut bus, &[("ana", "write", json!({}), "ok"), ("bo", "write", json!({}), "ok")]);
    assert_eq!(bus.call("chief", "policies", json!({}))["unprotected"][0]["writers"], json!(["ana", "bo"]));
    check_entity(
        &mut bus,
        &[
            ("chief", "policy", json!({ "policy": "optimistic" }), "ok"),
            ("ana", "write", json!({}), "invalid"),
            ("ana", "write", json!({ "revision": 2 }), "ok"),
            ("bo", "write", json!({ "revision": 2 }), "stale_revision"),
            ("chief", "policy", json!({ "policy": "single_writer" }), "invalid"),
            ("chief", "policy", json!({ "policy": "single_writer", "writers": ["bo"] }), "ok"),
            ("ana", "write", json!({}), "forbidden"),
            ("ana", "acquire", json!({}), "forbidden"),
            ("bo", "write", json!({}), "ok"),
        ],
    );
    let entity = bus.call("eve", "entity", json!({ "entity": "doc:1" }));
    assert_eq!((&entity["revision"], &entity["history"][3]["deed"]), (&json!(4), &json!("was_refused")));
    assert_eq!(bus.call("chief", "policies", json!({}))["unprotected"], json!([]));
}

#[test]
fn accepting_a_proposal_writes_it_and_turns_its_rivals_down() {
    let mut bus = bus();
    check_entity(
        &mut bus,
        &[
            ("chief", "policy", json!({ "policy": "proposal_only", "arbiters": ["cy"] }), "ok"),
            ("ana", "write", json!({}), "forbidden"),
            ("ana", "propose", json!({}), "ok"),
            ("cy", "propose", json!({}), "ok"),
            ("bo", "resolve", json!({ "proposal": 1, "accept": true }), "forbidden"),
            ("cy", "resolve", json!({ "proposal": 2, "accept": true }), "self_verification"),
        ],
    );
    assert_eq!(bus.call("eve", "entity", json!({ "entity": "doc:1" }))["competing"], true);
    let entity = bus.call("cy", "resolve", json!({ "proposal": 1, "accept": true }));
    assert_eq!((&entity["value"], &entity["proposals"]), (&json!("ana"), &json!([])));
    assert!(
        matches!(&bus.take_sent_messages()[..], [ServiceMessage::DeliverMail(message)] if message.to_agent.as_str() == "ana")
    );
}

#[test]
fn a_change_that_outlives_its_lease_is_remembered() {
    let mut bus = bus();
    let edit = |bus: &mut TestService<Leases>, agent: &str| {
        let place = json!({ "host": "h", "worktree": format!("/{agent}") });
        bus.call_outcome(agent, "edit", json!({ "file": "file:r/a.rs", "place": place, "ttl_ms": 1000 }))
    };
    let left_in = |bus: &mut TestService<Leases>| {
        bus.call("eve", "unmerged", json!({ "file": "file:r/A.rs" }))["unmerged"]["place"]["worktree"].clone()
    };
    assert_eq!([edit(&mut bus, "ana"), edit(&mut bus, "bo")], ["ok", "lease_held"]);
    assert_eq!(bus.call_outcome("bo", "leave", json!({ "fence": 1 })), "stale_fence");
    assert_eq!(bus.call_outcome("ana", "leave", json!({ "fence": 1 })), "ok");
    assert_eq!(left_in(&mut bus), "/ana");
    assert_eq!(edit(&mut bus, "bo"), "ok");
    assert_eq!(left_in(&mut bus), "/ana", "bo may yet write nothing");
    bus.advance_ms(1_000);
    assert_eq!(left_in(&mut bus), "/bo");
    assert_eq!(edit(&mut bus, "bo"), "ok");
    check(&mut bus, &[("bo", "release", "a.rs", json!({ "fence": 3 }), "ok")]);
    assert_eq!(left_in(&mut bus), Value::Null);
}
