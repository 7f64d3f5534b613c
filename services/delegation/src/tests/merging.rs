//! Who is charged for a submission that is not merged.

use super::*;

fn submit(bus: &mut Bus, agent: &str, id: &str, digit: u8) -> Value {
    let fence = bus.call(agent, "claim", json!({ "id": id }))["task"]["fence"].clone();
    let reply = bus.call(agent, "submit", json!({ "id": id, "fence": fence, "commit": commit(digit) }));
    assert_eq!(summary(&reply), format!("{id} verifying"));
    fence
}

fn attempts(bus: &mut Bus, id: &str) -> Value {
    bus.call("chief", "show", json!({ "id": id }))["task"]["attempts"].clone()
}

#[test]
fn a_returned_submission_is_free_unless_it_is_the_same_commit_again() {
    let mut bus = bus(&[json!({})]);
    for (digit, charged) in [(1, 0), (2, 0), (2, 1)] {
        let back = json!({ "id": "t-1", "fence": submit(&mut bus, "ana", "t-1", digit), "reason": "it conflicts" });
        check(&mut bus, &[("bo", "return", back.clone(), "forbidden"), ("judy", "return", back, "t-1 ready")]);
        assert_eq!(attempts(&mut bus, "t-1"), charged);
    }
}

#[test]
fn a_returned_task_is_kept_for_its_author_for_a_time() {
    let mut bus = bus(&[json!({})]);
    bus.announce("ana", AgentChange::RunStarted("run".parse().unwrap()));
    let fence = submit(&mut bus, "ana", "t-1", 1);
    bus.call("judy", "return", json!({ "id": "t-1", "fence": fence, "reason": "it conflicts" }));
    check(&mut bus, &[("bo", "claim", json!({}), "nothing_ready")]);
    bus.advance_ms(crate::state::KEEP_FOR_AUTHOR_TIMEOUT.as_millis() as u64 + 1_000);
    check(&mut bus, &[("bo", "claim", json!({}), "t-1 claimed")]);
}

#[test]
fn only_a_failure_that_repeats_on_three_tasks_is_the_workers() {
    for (reasons, charged) in
        [(["no credit, 1", "no credit, 2", "no credit, 3"], 0), (["no credit", "a bug", "no credit"], 1)]
    {
        let mut bus = bus(&[json!({}), json!({}), json!({})]);
        for (reason, n) in reasons.into_iter().zip(1..) {
            bus.call("ana", "claim", json!({ "id": format!("t-{n}") }));
            bus.call("ana", "fail", json!({ "id": format!("t-{n}"), "fence": n, "reason": reason }));
        }
        assert_eq!(["t-1", "t-2", "t-3"].map(|id| attempts(&mut bus, id)), [charged; 3]);
    }
}

#[test]
fn a_red_base_has_one_triage_task_and_canceling_it_waives_that_commit() {
    let mut bus = bus(&[json!({ "repository": "r" })]);
    submit(&mut bus, "ana", "t-1", 9);
    let red =
        |digit| json!({ "repository": "r", "cause": "red_base", "commit": commit(digit), "evidence": "it fails" });
    let held =
        |bus: &mut Bus| bus.call("judy", "board", json!({ "repository": "r" }))["held"].as_array().unwrap().len();
    check(
        &mut bus,
        &[
            ("ana", "triage", red(1), "forbidden"),
            ("judy", "triage", red(1), "t-2 ready"),
            ("judy", "triage", red(2), "t-2 ready"),
        ],
    );
    assert_eq!(held(&mut bus), 1);
    bus.call("chief", "cancel", json!({ "id": "t-2" }));
    assert_eq!(held(&mut bus), 0);
    check(&mut bus, &[("judy", "triage", red(1), "already_decided"), ("judy", "triage", red(2), "t-3 ready")]);
    // A base that mends itself waives nothing.
    let merge = json!({ "repository": "r", "base": commit(2), "commit": commit(2) });
    let sound = json!({ "merge": merge, "evidence": "it passes" });
    check(&mut bus, &[("judy", "follow", sound, "ok"), ("judy", "triage", red(2), "t-4 ready")]);
}

#[test]
fn a_task_grows_only_by_files_that_no_other_has_and_a_taken_one_fences_its_worker_out() {
    let mut bus = bus(&[json!({ "files": ["file:r/a"] }), json!({})]);
    bus.call("ana", "claim", json!({ "id": "t-1" }));
    leased(&mut bus, "t-1", 1);
    bus.call("bo", "claim", json!({ "id": "t-2" }));
    let grow = json!({ "id": "t-2", "fence": 2, "files": ["file:r/a", "file:r/b"] });
    assert_eq!(bus.call("bo", "grow", grow.clone())["task"]["files"], json!(["file:r/b"]));
    check(
        &mut bus,
        &[
            ("ana", "take", json!({ "id": "t-2" }), "forbidden"),
            ("chief", "take", json!({ "id": "t-2" }), "t-2 claimed"),
            ("bo", "grow", grow, "stale_fence"),
        ],
    );
}
