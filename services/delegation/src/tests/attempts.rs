//! The ways in which an attempt ends without a pass, and what each costs the task.

use crewbus_protocol::{RunId, service_message::AgentChange};
use serde_json::json;

use super::{TaskService, attempt, expect, failing_verdict, failure, service_with_tasks, summary};

#[test]
fn the_fourth_bad_attempt_fails_the_task_and_only_the_chief_reopens_it() {
    let service = &mut service_with_tasks(&[json!({})]);

    // Handing the task back does not count.
    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "ana", "release", attempt("t-1", 1), "t-1 ready");

    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "ana", "fail", failure("t-1", 2), "t-1 ready");

    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "ana", "submit", attempt("t-1", 3), "t-1 verifying");
    expect(service, "judy", "verify", failing_verdict("t-1", 3), "t-1 ready");

    expect(service, "ana", "claim", json!({ "ttl_ms": 500 }), "t-1 claimed");
    service.advance_ms(500);
    expect(service, "ana", "renew", attempt("t-1", 4), "stale_fence");

    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "ana", "fail", failure("t-1", 5), "t-1 failed");

    expect(service, "ana", "claim", json!({}), "nothing_ready");
    expect(service, "ana", "reopen", json!({ "id": "t-1" }), "forbidden");
    expect(service, "chief", "reopen", json!({ "id": "t-1" }), "t-1 ready");
}

#[test]
fn a_task_is_abandoned_when_its_time_passes_with_no_result() {
    let service = &mut service_with_tasks(&[json!({ "ttl_ms": 1000 }), json!({ "ttl_ms": 1000 })]);
    service.call("ana", "claim", json!({}));
    service.call("bo", "claim", json!({}));
    service.call("bo", "submit", attempt("t-2", 2));

    service.fail_over();
    service.advance_ms(1000);
    expect(service, "ana", "show", json!({ "id": "t-1" }), "t-1 abandoned");
    expect(service, "ana", "show", json!({ "id": "t-2" }), "t-2 verifying");

    service.call("chief", "reopen", json!({ "id": "t-1" }));
    service.advance_ms(1000);
    expect(service, "ana", "show", json!({ "id": "t-1" }), "t-1 ready");
}

#[test]
fn a_dead_run_loses_its_claim_but_not_its_submission() {
    let service = &mut service_with_tasks(&[json!({}), json!({})]);
    let run: RunId = "run".parse().unwrap();
    service.announce("ana", AgentChange::RunStarted(run.clone()));
    service.call("ana", "claim", json!({}));
    service.call("ana", "claim", json!({}));
    service.call("ana", "submit", attempt("t-1", 1));

    service.announce("ana", AgentChange::RunLost(run.clone()));
    expect(service, "ana", "renew", attempt("t-2", 2), "stale_fence");
    expect(service, "bo", "claim", json!({}), "nothing_ready");

    service.announce("ana", AgentChange::RunEnded(run));
    expect(service, "bo", "claim", json!({}), "t-2 claimed");
    expect(service, "bo", "show", json!({ "id": "t-1" }), "t-1 verifying");
}

/// Has a new run of `ana` claim `t-1` and then die, with or without a supervisor that sees it.
fn lose_worker(service: &mut TaskService, number: usize, is_seen: bool) {
    let run: RunId = format!("run-{number}").parse().unwrap();
    service.announce("ana", AgentChange::RunStarted(run.clone()));
    expect(service, "ana", "claim", json!({ "ttl_ms": 500 }), "t-1 claimed");
    service.announce("ana", if is_seen { AgentChange::RunEnded(run) } else { AgentChange::RunLost(run) });
    service.advance_ms(500);
}

#[test]
fn a_dead_worker_uses_none_of_the_four_attempts() {
    for is_seen in [true, false] {
        let service = &mut service_with_tasks(&[json!({})]);
        for (number, expected) in ["t-1 ready", "t-1 ready", "t-1 ready", "t-1 failed"].into_iter().enumerate() {
            if number > 0 {
                lose_worker(service, number, is_seen);
            }
            let fence = service.call("bo", "claim", json!({}))["task"]["fence"].as_u64().unwrap();
            expect(service, "bo", "fail", failure("t-1", fence), expected);
        }
    }
}

#[test]
fn a_task_that_keeps_killing_its_workers_fails() {
    for is_seen in [true, false] {
        let service = &mut service_with_tasks(&[json!({})]);
        for (number, expected) in ["t-1 ready", "t-1 ready", "t-1 ready", "t-1 failed"].into_iter().enumerate() {
            lose_worker(service, number, is_seen);
            expect(service, "bo", "show", json!({ "id": "t-1" }), expected);
        }

        let why = service.call("chief", "why", json!({ "id": "t-1" }));
        assert!(why.to_string().contains("lost its worker 4 times"), "{why}");

        service.call("chief", "reopen", json!({ "id": "t-1" }));
        lose_worker(service, 4, is_seen);
        expect(service, "bo", "show", json!({ "id": "t-1" }), "t-1 ready");
    }
}

#[test]
fn a_former_holder_cannot_block_its_successors_attempt() {
    let service = &mut service_with_tasks(&[json!({}), json!({})]);
    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "ana", "fail", failure("t-1", 1), "t-1 ready");
    expect(service, "bo", "claim", json!({}), "t-1 claimed");
    expect(service, "ana", "block", json!({ "id": "t-1", "blocked_by": ["t-2"] }), "forbidden");
    expect(service, "bo", "block", json!({ "id": "t-1", "blocked_by": ["t-2"] }), "t-1 blocked");
}

#[test]
fn only_a_failure_that_repeats_on_three_tasks_is_blamed_on_the_worker() {
    let same_reasons = ["no credit, 1", "no credit, 2", "no credit, 3"];
    let mixed_reasons = ["no credit", "a bug", "no credit"];
    let ids = ["t-1", "t-2", "t-3"];

    for (reasons, expected_attempts) in [(same_reasons, 0), (mixed_reasons, 1)] {
        let service = &mut service_with_tasks(&[json!({}), json!({}), json!({})]);
        for (index, id) in ids.into_iter().enumerate() {
            service.call("ana", "claim", json!({ "id": id }));
            service.call("ana", "fail", json!({ "id": id, "fence": index + 1, "reason": reasons[index] }));
        }
        for id in ids {
            let shown = service.call("chief", "show", json!({ "id": id }));
            assert_eq!(shown["task"]["attempts"], expected_attempts, "{id} after {reasons:?}");
        }
    }
}

#[test]
fn a_task_still_fits_in_a_reply_after_many_long_reasons() {
    let service = &mut service_with_tasks(&[json!({ "context": "x".repeat(130_000) })]);
    // Each of these control characters takes six bytes in JSON.
    let long_reason = "\u{1b}".repeat(16_000);
    for fence in 1..=11 {
        service.call("ana", "claim", json!({}));
        service.call("ana", "release", json!({ "id": "t-1", "fence": fence, "reason": long_reason }));
    }

    let reply = service.call("ana", "claim", json!({}));
    assert_eq!(summary(&reply), "t-1 claimed");
    assert!(reply.to_string().len() < 300_000);
}
