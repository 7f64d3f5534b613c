//! Claims, attempts, verdicts and the graph.

use super::*;

#[test]
fn the_most_urgent_task_that_an_agent_can_start_comes_first() {
    let mut bus = bus(&[
        json!({ "priority": "low" }),
        json!({ "priority": "critical", "after": ["t-1"] }),
        json!({ "priority": "high", "to": "bo" }),
        json!({}),
        json!({ "priority": "high", "repository": "other" }),
    ]);
    check(
        &mut bus,
        &[
            ("ana", "claim", json!({ "id": "t-2" }), "task_blocked"),
            ("ana", "claim", json!({ "id": "t-3" }), "forbidden"),
            ("ana", "claim", json!({ "repository": "r" }), "t-4 claimed"),
            ("bo", "claim", json!({ "id": "t-4" }), "task_claimed"),
            ("bo", "claim", json!({}), "t-3 claimed"),
            ("ana", "claim", json!({ "repository": "r" }), "t-1 claimed"),
            ("ana", "claim", json!({ "repository": "r" }), "nothing_ready"),
            ("judy", "claim", json!({}), "forbidden"),
        ],
    );
}

#[test]
fn nobody_who_held_an_attempt_may_verify_and_done_releases_the_dependents() {
    let mut bus = bus(&[json!({}), json!({ "after": ["t-1"] })]);
    check(
        &mut bus,
        &[
            ("chief", "claim", json!({}), "t-1 claimed"),
            ("chief", "fail", json!({ "id": "t-1", "fence": 1, "reason": "no" }), "t-1 ready"),
            ("ana", "claim", json!({}), "t-1 claimed"),
            ("judy", "verify", verdict("t-1", 2, true), "stale_fence"),
            ("ana", "submit", json!({ "id": "t-1", "fence": 1 }), "stale_fence"),
            ("ana", "submit", json!({ "id": "t-1", "fence": 2 }), "t-1 verifying"),
            ("ana", "verify", verdict("t-1", 2, true), "self_verification"),
            ("chief", "verify", verdict("t-1", 2, true), "self_verification"),
            ("bo", "verify", verdict("t-1", 2, true), "forbidden"),
        ],
    );
    let waiting = bus.start_call("bo", "claim", json!({ "wait_ms": 1000 }));
    check(
        &mut bus,
        &[
            ("judy", "verify", verdict("t-1", 2, true), "t-1 done"),
            ("ana", "claim", json!({ "id": "t-1" }), "task_finished"),
        ],
    );
    assert_eq!(summary(&bus.reply_at(&waiting)), "t-2 claimed");
}

#[test]
fn a_commit_is_done_only_when_a_judge_merges_it_onto_the_ledgers_head() {
    let mut bus = bus(&[json!({}), json!({})]);
    for (id, fence) in [("t-1", 1), ("t-2", 2)] {
        bus.call("ana", "claim", json!({}));
        bus.call("ana", "submit", json!({ "id": id, "fence": fence, "commit": commit(9) }));
    }
    check(
        &mut bus,
        &[
            ("chief", "verify", verdict("t-1", 1, true), "t-1 verifying"),
            ("chief", "verify", merged("t-1", 1, 0, 1), "forbidden"),
            ("judy", "verify", merged("t-1", 1, 0, 1), "t-1 done"),
            ("judy", "verify", merged("t-2", 2, 0, 2), "stale_fence"),
            ("judy", "verify", merged("t-2", 2, 1, 2), "t-2 done"),
        ],
    );
    assert_eq!(bus.call("ana", "board", json!({ "repository": "r" }))["head"], commit(2));
}

#[test]
fn the_fourth_bad_attempt_fails_the_task_and_only_the_chief_reopens_it() {
    let mut bus = bus(&[json!({})]);
    check(
        &mut bus,
        &[
            ("ana", "claim", json!({}), "t-1 claimed"),
            ("ana", "release", json!({ "id": "t-1", "fence": 1 }), "t-1 ready"),
            ("ana", "claim", json!({}), "t-1 claimed"),
            ("ana", "fail", json!({ "id": "t-1", "fence": 2, "reason": "no" }), "t-1 ready"),
            ("ana", "claim", json!({}), "t-1 claimed"),
            ("ana", "submit", json!({ "id": "t-1", "fence": 3 }), "t-1 verifying"),
            ("judy", "verify", verdict("t-1", 3, false), "t-1 ready"),
            ("ana", "claim", json!({ "ttl_ms": 500 }), "t-1 claimed"),
        ],
    );
    bus.advance_ms(500);
    check(
        &mut bus,
        &[
            ("ana", "renew", json!({ "id": "t-1", "fence": 4 }), "stale_fence"),
            ("ana", "claim", json!({}), "t-1 claimed"),
            ("ana", "fail", json!({ "id": "t-1", "fence": 5, "reason": "no" }), "t-1 failed"),
            ("ana", "claim", json!({}), "nothing_ready"),
            ("ana", "reopen", json!({ "id": "t-1" }), "forbidden"),
            ("chief", "reopen", json!({ "id": "t-1" }), "t-1 ready"),
        ],
    );
}

#[test]
fn a_task_is_abandoned_when_its_time_passes_with_no_result() {
    let mut bus = bus(&[json!({ "ttl_ms": 1000 }), json!({ "ttl_ms": 1000 })]);
    bus.call("ana", "claim", json!({}));
    bus.call("bo", "claim", json!({}));
    bus.call("bo", "submit", json!({ "id": "t-2", "fence": 2 }));
    bus.fail_over();
    bus.advance_ms(1000);
    check(
        &mut bus,
        &[
            ("ana", "show", json!({ "id": "t-1" }), "t-1 abandoned"),
            ("ana", "show", json!({ "id": "t-2" }), "t-2 verifying"),
        ],
    );
    bus.call("chief", "reopen", json!({ "id": "t-1" }));
    bus.advance_ms(1000);
    check(&mut bus, &[("ana", "show", json!({ "id": "t-1" }), "t-1 ready")]);
}

#[test]
fn a_parent_waits_for_its_children_and_cycles_are_refused() {
    let mut bus = bus(&[json!({}), json!({ "after": ["t-1"] })]);
    check(
        &mut bus,
        &[
            ("ana", "add", json!({ "title": "part", "parent": "t-1" }), "forbidden"),
            ("ana", "claim", json!({}), "t-1 claimed"),
            ("ana", "add", json!({ "title": "part", "parent": "t-1", "after": ["t-2"] }), "delegation_cycle"),
            ("ana", "add", json!({ "title": "part", "after": ["t-3"] }), "not_found"),
            ("ana", "block", json!({ "id": "t-1", "blocked_by": ["t-2"] }), "delegation_cycle"),
            ("ana", "add", json!({ "title": "part", "check_command": "true" }), "forbidden"),
            ("ana", "add", json!({ "title": "part", "check": "None" }), "forbidden"),
            ("ana", "add", json!({ "title": "part", "parent": "t-1", "to": "bo" }), "t-3 ready"),
            ("ana", "submit", json!({ "id": "t-1", "fence": 1 }), "task_blocked"),
            ("ana", "release", json!({ "id": "t-1", "fence": 1 }), "t-1 blocked"),
            ("bo", "cancel", json!({ "id": "t-3" }), "forbidden"),
            ("ana", "cancel", json!({ "id": "t-3" }), "t-3 canceled"),
            ("ana", "show", json!({ "id": "t-1" }), "t-1 ready"),
        ],
    );
    assert_eq!(bus.call("bo", "show", json!({ "id": "t-3" }))["task"]["chain"], json!(["chief", "ana", "bo"]));
}

#[test]
fn a_canceled_blocker_leaves_its_dependent_for_the_chief() {
    let mut bus = bus(&[json!({}), json!({ "after": ["t-1"] })]);
    check(
        &mut bus,
        &[("chief", "cancel", json!({ "id": "t-1" }), "t-1 canceled"), ("ana", "claim", json!({}), "nothing_ready")],
    );
    assert_eq!(bus.call("chief", "board", json!({}))["stuck"][0]["note"], "it waits for t-1, which was canceled");
    check(&mut bus, &[("chief", "reopen", json!({ "id": "t-2" }), "t-2 ready")]);
}

#[test]
fn a_claim_is_answered_after_its_files_are_leased_even_by_another_leader() {
    let mut bus = bus(&[json!({ "files": ["file:r/src"] }), json!({ "files": ["file:r/src/a.rs"] })]);
    check(
        &mut bus,
        &[("ana", "claim", json!({ "request_id": "1" }), "waiting"), ("bo", "claim", json!({}), "nothing_ready")],
    );
    bus.fail_over();
    leased(&mut bus, "t-1", 1);
    check(
        &mut bus,
        &[
            ("ana", "claim", json!({ "request_id": "1" }), "t-1 claimed"),
            ("ana", "claim", json!({ "id": "t-2" }), "lease_held"),
            ("ana", "submit", json!({ "id": "t-1", "fence": 1 }), "t-1 verifying"),
            ("bo", "claim", json!({ "wait_ms": 1000 }), "waiting"),
        ],
    );
    assert!(is_idle(&mut bus), "the files wait for a verdict that only a person can give");
    bus.take_sent_messages();
    bus.call("chief", "verify", verdict("t-1", 1, true));
    let (accounts, to_lease): (Vec<_>, Vec<_>) = bus.take_sent_messages().into_iter().partition(|tell| {
        matches!(tell, ServiceMessage::TaskWorkerChanged { .. } | ServiceMessage::AttemptEnded { .. })
    });
    assert!(matches!(to_lease[..], [ServiceMessage::ReleaseFiles { .. }, ServiceMessage::LeaseFiles { .. }]));
    assert!(matches!(accounts[..], [ServiceMessage::AttemptEnded { verdict: Some(_), .. }]));
}

#[test]
fn a_claim_whose_files_are_held_moves_on_to_other_work() {
    let mut bus = bus(&[json!({ "files": ["file:r/a"] }), json!({})]);
    let claim = bus.start_call("ana", "claim", json!({}));
    let task_id: crewbus_protocol::TaskId = "t-1".parse().unwrap();
    let (resource, holder) = ("file:r/a".parse().unwrap(), "bo".parse().unwrap());
    bus.deliver_message(
        ServiceName::Lease,
        ServiceMessage::FilesUnavailable { task_id: task_id.clone(), attempt: Fence(1), resource, holder },
    );
    assert_eq!(summary(&bus.reply_at(&claim)), "t-2 claimed");
    assert_eq!(bus.call("ana", "why", json!({ "id": "t-1" }))["reasons"], json!(["it needs a, which is leased to bo"]));
    let claim = bus.start_call("ana", "claim", json!({ "wait_ms": 1000 }));
    bus.deliver_message(ServiceName::Lease, ServiceMessage::FilesFreed { task_id });
    leased(&mut bus, "t-1", 3);
    assert_eq!(
        (summary(&bus.reply_at(&claim)).as_str(), &bus.reply_at(&claim)["task"]["attempts"]),
        ("t-1 claimed", &json!(1))
    );
}

#[test]
fn with_lease_down_a_claim_is_unavailable_and_tasks_without_files_go_on() {
    let mut bus = bus(&[json!({ "files": ["file:r/a"] })]);
    let claim = bus.start_call("ana", "claim", json!({ "request_id": "1" }));
    bus.advance_ms(3000);
    assert_eq!(summary(&bus.reply_at(&claim)), "unavailable");
    check(
        &mut bus,
        &[("chief", "add", json!({ "title": "no files" }), "t-2 ready"), ("bo", "claim", json!({}), "t-2 claimed")],
    );
    leased(&mut bus, "t-1", 1);
    let claim = bus.start_call("ana", "claim", json!({ "request_id": "1" }));
    leased(&mut bus, "t-1", 3);
    assert_eq!(summary(&bus.reply_at(&claim)), "t-1 claimed");
}

#[test]
fn a_dead_run_loses_its_claim_but_not_its_submission() {
    let mut bus = bus(&[json!({}), json!({})]);
    let run: crewbus_protocol::RunId = "run".parse().unwrap();
    bus.announce("ana", AgentChange::RunStarted(run.clone()));
    bus.call("ana", "claim", json!({}));
    bus.call("ana", "claim", json!({}));
    bus.call("ana", "submit", json!({ "id": "t-1", "fence": 1 }));
    bus.announce("ana", AgentChange::RunLost(run.clone()));
    check(
        &mut bus,
        &[
            ("ana", "renew", json!({ "id": "t-2", "fence": 2 }), "stale_fence"),
            ("bo", "claim", json!({}), "nothing_ready"),
        ],
    );
    bus.announce("ana", AgentChange::RunEnded(run));
    check(
        &mut bus,
        &[("bo", "claim", json!({}), "t-2 claimed"), ("bo", "show", json!({ "id": "t-1" }), "t-1 verifying")],
    );
}

#[test]
fn an_import_is_whole_or_not_at_all_and_can_be_repeated() {
    let mut bus = bus(&[]);
    let task = |id: &str, after: &[&str], parents: &[&str]| json!({ "id": id, "task": { "title": id, "after": after }, "parents": parents });
    check(
        &mut bus,
        &[
            ("chief", "import", json!({ "tasks": [task("a", &[], &[]), task("b", &["c"], &[])] }), "not_found"),
            ("chief", "import", json!({ "tasks": [task("a", &[], &[]), task("a", &[], &[])] }), "invalid"),
            (
                "chief",
                "import",
                json!({ "tasks": [task("a", &["b"], &["b"]), task("b", &[], &[])] }),
                "delegation_cycle",
            ),
            ("chief", "show", json!({ "id": "a" }), "not_found"),
        ],
    );
    let graph = json!({ "tasks": [task("e.1", &["t-7"], &["e"]), task("e", &[], &[]), task("t-7", &[], &[])] });
    assert_eq!(
        bus.call("chief", "import", graph.clone()),
        json!({ "ok": true, "imported": 3, "skipped": 0, "updated": 0, "busy": [] })
    );
    for (id, fence) in [("t-7", 1), ("e.1", 2), ("e", 3)] {
        check(
            &mut bus,
            &[("ana", "claim", json!({}), &format!("{id} claimed")), ("bo", "claim", json!({}), "nothing_ready")],
        );
        bus.call("ana", "submit", json!({ "id": id, "fence": fence }));
        bus.call("chief", "verify", verdict(id, fence, true));
    }
    assert_eq!(
        bus.call("chief", "import", graph),
        json!({ "ok": true, "imported": 0, "skipped": 3, "updated": 0, "busy": [] })
    );
    check(&mut bus, &[("chief", "add", json!({ "title": "next" }), "t-8 ready")]);
    assert_eq!(bus.call("ana", "list", json!({ "state": "done" }))["tasks"].as_array().unwrap().len(), 3);
}

#[test]
fn a_former_holder_cannot_block_its_successors_attempt() {
    let mut bus = bus(&[json!({}), json!({})]);
    check(
        &mut bus,
        &[
            ("ana", "claim", json!({}), "t-1 claimed"),
            ("ana", "fail", json!({ "id": "t-1", "fence": 1, "reason": "no" }), "t-1 ready"),
            ("bo", "claim", json!({}), "t-1 claimed"),
            ("ana", "block", json!({ "id": "t-1", "blocked_by": ["t-2"] }), "forbidden"),
            ("bo", "block", json!({ "id": "t-1", "blocked_by": ["t-2"] }), "t-1 blocked"),
        ],
    );
}

#[test]
fn no_imported_id_is_given_out_again() {
    let mut bus = bus(&[]);
    let tasks = ["t-9223372036854775806", "t-4294967296", "t-4294967295"]
        .map(|id| json!({ "id": id, "task": { "title": id } }));
    bus.call("chief", "import", json!({ "tasks": tasks }));
    check(
        &mut bus,
        &[
            ("ana", "add", json!({ "title": "a" }), "t-4294967297 ready"),
            ("ana", "add", json!({ "title": "b" }), "t-4294967298 ready"),
        ],
    );
}

#[test]
fn a_task_still_fits_in_a_reply_after_many_long_reasons() {
    let mut bus = bus(&[json!({ "context": "x".repeat(130_000) })]);
    for fence in 1..=11 {
        bus.call("ana", "claim", json!({}));
        bus.call("ana", "release", json!({ "id": "t-1", "fence": fence, "reason": "\u{1b}".repeat(16_000) }));
    }
    let claimed = bus.call("ana", "claim", json!({}));
    assert_eq!((summary(&claimed).as_str(), claimed.to_string().len() < 300_000), ("t-1 claimed", true));
}

#[test]
fn a_claim_gets_the_task_that_a_plain_scan_would_pick() {
    let paths = ["a", "a/x.rs", "a/y.rs", "a/*.rs", "b/x.rs", "**/x.rs", "lock.txt", "c.md"];
    let resource = |path: &str| format!("file:r/{path}").parse::<crewbus_protocol::Resource>().unwrap();
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let files: Vec<Vec<_>> =
            (0..16).map(|_| (0..rng.usize(1..=2)).map(|_| resource(rng.choice(paths).unwrap())).collect()).collect();
        let mut bus = bus(&files.iter().map(|files| json!({ "files": files })).collect::<Vec<_>>());
        let (mut ready, mut held, mut fence) = (Vec::from_iter(0..files.len()), Vec::<usize>::new(), 0);
        while !ready.is_empty() {
            let meet = |a: usize, b: usize| files[a].iter().any(|own| files[b].iter().any(|other| own.overlaps(other)));
            let expected = ready.iter().position(|task| !held.iter().any(|other| meet(*task, *other)));
            let claim = bus.start_call("ana", "claim", json!({}));
            if let Some(place) = expected {
                let id = format!("t-{}", ready[place] + 1);
                fence += 1;
                leased(&mut bus, &id, fence);
                assert_eq!(summary(&bus.reply_at(&claim)), format!("{id} claimed"), "seed {seed}");
                held.push(ready.remove(place));
            } else {
                assert_eq!(summary(&bus.reply_at(&claim)), "nothing_ready", "seed {seed}");
                let id = format!("t-{}", held.swap_remove(rng.usize(..held.len())) + 1);
                assert_eq!(bus.call_outcome("chief", "cancel", json!({ "id": id })), "ok");
            }
        }
    }
}

#[test]
fn tasks_behind_one_lease_ask_about_it_once_and_all_go_on_when_it_ends() {
    let mut bus = bus(&vec![json!({ "files": ["file:r/a.rs"] }); 3]);
    let claim = bus.start_call("ana", "claim", json!({ "wait_ms": 2000 }));
    let (resource, holder) = ("file:r/a.rs".parse().unwrap(), "bo".parse().unwrap());
    let task_id = "t-1".parse::<crewbus_protocol::TaskId>().unwrap();
    bus.deliver_message(
        ServiceName::Lease,
        ServiceMessage::FilesUnavailable { task_id: task_id.clone(), attempt: Fence(1), resource, holder },
    );
    assert_eq!(bus.take_sent_messages().len(), 1);
    assert_eq!(
        bus.call("ana", "why", json!({ "id": "t-3" }))["reasons"],
        json!(["it needs a.rs, which is leased to bo"])
    );
    assert!(!is_idle(&mut bus));
    bus.call("chief", "cancel", json!({ "id": task_id }));
    leased(&mut bus, "t-2", 2);
    assert_eq!(summary(&bus.reply_at(&claim)), "t-2 claimed");
}
