//! Tasks that name files, which the `lease` service must lease before a claim is granted.

use crewbus_protocol::{Fence, Resource, ServiceName, delegation::Board, service_message::ServiceMessage};
use fastrand::Rng;
use serde_json::json;

use super::{
    TaskService, attempt, expect, expect_reply, failing_verdict, grant_files, passing_verdict, service_with_tasks,
    summary,
};

/// Has the `lease` service report that it cannot lease an attempt's files, because `bo` holds `resource`.
fn refuse_files(service: &mut TaskService, id: &str, fence: u64, resource: &str) {
    let message = ServiceMessage::FilesUnavailable {
        task_id: id.parse().unwrap(),
        attempt: Fence(fence),
        resource: resource.parse().unwrap(),
        holder: "bo".parse().unwrap(),
    };
    service.deliver_message(ServiceName::Lease, message);
}

fn is_board_idle(service: &mut TaskService) -> bool {
    let reply = service.call("chief", "board", json!({}));
    let board: Board = serde_json::from_value(reply).unwrap();
    board.is_idle()
}

/// Whether the message is for a service that keeps account of the work, rather than for `lease`.
fn is_accounting(message: &ServiceMessage) -> bool {
    use ServiceMessage::{AttemptEnded, AttemptStateChanged, TaskWorkerChanged};
    matches!(message, TaskWorkerChanged { .. } | AttemptEnded { .. } | AttemptStateChanged { .. })
}

#[test]
fn a_claim_is_answered_after_its_files_are_leased_even_by_another_leader() {
    let service =
        &mut service_with_tasks(&[json!({ "files": ["file:r/src"] }), json!({ "files": ["file:r/src/a.rs"] })]);
    expect(service, "ana", "claim", json!({ "request_id": "1" }), "waiting");
    expect(service, "bo", "claim", json!({}), "nothing_ready");

    service.fail_over();
    grant_files(service, "t-1", 1);
    expect(service, "ana", "claim", json!({ "request_id": "1" }), "t-1 claimed");
    expect(service, "ana", "claim", json!({ "id": "t-2" }), "lease_held");
    expect(service, "ana", "submit", json!({ "id": "t-1", "fence": 1, "commit": "a".repeat(40) }), "t-1 verifying");
    expect(service, "bo", "claim", json!({ "wait_ms": 1000 }), "waiting");

    service.take_sent_messages();
    service.call("chief", "verify", failing_verdict("t-1", 1));
    let (accounting, to_lease): (Vec<_>, Vec<_>) = service.take_sent_messages().into_iter().partition(is_accounting);
    assert!(matches!(to_lease[..], [ServiceMessage::ReleaseFiles { .. }, ServiceMessage::LeaseFiles { .. }]));
    assert!(matches!(
        accounting[..],
        [ServiceMessage::AttemptEnded { verdict: Some(_), .. }, ServiceMessage::AttemptStateChanged { .. }]
    ));
}

#[test]
fn a_submission_that_waits_for_a_person_does_not_keep_other_tasks_from_its_files() {
    let service =
        &mut service_with_tasks(&[json!({ "files": ["file:r/src"] }), json!({ "files": ["file:r/src/a.rs"] })]);
    service.start_call("ana", "claim", json!({}));
    grant_files(service, "t-1", 1);
    let claim = service.start_call("bo", "claim", json!({ "wait_ms": 1000 }));

    service.take_sent_messages();
    expect(service, "ana", "submit", attempt("t-1", 1), "t-1 verifying");
    let sent = service.take_sent_messages();
    assert!(sent.iter().any(|message| matches!(message, ServiceMessage::ReleaseFiles { .. })));
    grant_files(service, "t-2", 2);
    expect_reply(service, &claim, "t-2 claimed");

    expect(service, "chief", "verify", passing_verdict("t-1", 1), "t-1 done");
    let sent = service.take_sent_messages();
    assert!(!sent.iter().any(|message| matches!(message, ServiceMessage::LeaseFiles { .. })));
}

#[test]
fn a_claim_whose_files_are_held_moves_on_to_other_work() {
    let service = &mut service_with_tasks(&[json!({ "files": ["file:r/a"] }), json!({})]);
    let first_claim = service.start_call("ana", "claim", json!({}));
    refuse_files(service, "t-1", 1, "file:r/a");
    expect_reply(service, &first_claim, "t-2 claimed");
    let why = service.call("ana", "why", json!({ "id": "t-1" }));
    assert_eq!(why["reasons"], json!(["it needs a, which is leased to bo"]));

    let second_claim = service.start_call("ana", "claim", json!({ "wait_ms": 1000 }));
    service.deliver_message(ServiceName::Lease, ServiceMessage::FilesFreed { task_id: "t-1".parse().unwrap() });
    grant_files(service, "t-1", 3);
    expect_reply(service, &second_claim, "t-1 claimed");
    assert_eq!(service.reply_at(&second_claim)["task"]["attempts"], 1);
}

#[test]
fn with_lease_down_a_claim_is_unavailable_and_tasks_without_files_go_on() {
    let service = &mut service_with_tasks(&[json!({ "files": ["file:r/a"] })]);
    let claim = service.start_call("ana", "claim", json!({ "request_id": "1" }));
    service.advance_ms(3000);
    expect_reply(service, &claim, "unavailable");
    expect(service, "chief", "add", json!({ "title": "no files" }), "t-2 ready");
    expect(service, "bo", "claim", json!({}), "t-2 claimed");

    // The late answer is for a claim that has been given up, so the retry needs a new fence.
    grant_files(service, "t-1", 1);
    let retry = service.start_call("ana", "claim", json!({ "request_id": "1" }));
    grant_files(service, "t-1", 3);
    expect_reply(service, &retry, "t-1 claimed");
}

#[test]
fn tasks_behind_one_lease_ask_about_it_once_and_all_go_on_when_it_ends() {
    let service = &mut service_with_tasks(&vec![json!({ "files": ["file:r/a.rs"] }); 3]);
    let claim = service.start_call("ana", "claim", json!({ "wait_ms": 2000 }));
    refuse_files(service, "t-1", 1, "file:r/a.rs");
    assert_eq!(service.take_sent_messages().len(), 1);
    let why = service.call("ana", "why", json!({ "id": "t-3" }));
    assert_eq!(why["reasons"], json!(["it needs a.rs, which is leased to bo"]));
    assert!(!is_board_idle(service));

    service.call("chief", "cancel", json!({ "id": "t-1" }));
    grant_files(service, "t-2", 2);
    expect_reply(service, &claim, "t-2 claimed");
}

#[test]
fn a_task_gains_only_free_files_and_a_takeover_ends_its_workers_claim() {
    let service = &mut service_with_tasks(&[json!({ "files": ["file:r/a"] }), json!({})]);
    service.call("ana", "claim", json!({ "id": "t-1" }));
    grant_files(service, "t-1", 1);
    service.call("bo", "claim", json!({ "id": "t-2" }));

    let add_files = json!({ "id": "t-2", "fence": 2, "files": ["file:r/a", "file:r/b"] });
    let reply = service.call("bo", "grow", add_files.clone());
    assert_eq!(reply["task"]["files"], json!(["file:r/b"]));

    expect(service, "ana", "take", json!({ "id": "t-2" }), "forbidden");
    expect(service, "chief", "take", json!({ "id": "t-2" }), "t-2 claimed");
    expect(service, "bo", "grow", add_files, "stale_fence");
}

/// What a plain scan needs to know about a task.
struct ScannedTask {
    id: String,
    files: Vec<Resource>,
}

impl ScannedTask {
    /// A task with one or two files, from a list in which many overlap.
    fn random(number: usize, rng: &mut Rng) -> Self {
        const PATHS: [&str; 8] = ["a", "a/x.rs", "a/y.rs", "a/*.rs", "b/x.rs", "**/x.rs", "lock.txt", "c.md"];
        let mut files = Vec::new();
        for _ in 0..rng.usize(1..=2) {
            let path = rng.choice(PATHS).unwrap();
            files.push(format!("file:r/{path}").parse().unwrap());
        }
        Self { id: format!("t-{number}"), files }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.files.iter().any(|file| other.files.iter().any(|other_file| file.overlaps(other_file)))
    }
}

/// Claims random tasks until none is left, and cancels a claimed one whenever none can start.
fn compare_claims_with_plain_scan(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut ready: Vec<_> = (1..=16).map(|number| ScannedTask::random(number, &mut rng)).collect();
    let tasks: Vec<_> = ready.iter().map(|task| json!({ "files": task.files })).collect();
    let service = &mut service_with_tasks(&tasks);

    let mut claimed: Vec<ScannedTask> = Vec::new();
    let mut fence = 0;
    while !ready.is_empty() {
        let first_free = ready.iter().position(|task| !claimed.iter().any(|other| task.overlaps(other)));
        let claim = service.start_call("ana", "claim", json!({}));
        if let Some(position) = first_free {
            let task = ready.remove(position);
            fence += 1;
            grant_files(service, &task.id, fence);
            assert_eq!(summary(&service.reply_at(&claim)), format!("{} claimed", task.id), "seed {seed}");
            claimed.push(task);
        } else {
            assert_eq!(summary(&service.reply_at(&claim)), "nothing_ready", "seed {seed}");
            let task = claimed.swap_remove(rng.usize(..claimed.len()));
            assert_eq!(service.call_outcome("chief", "cancel", json!({ "id": task.id })), "ok");
        }
    }
}

#[test]
fn a_claim_gets_the_task_that_a_plain_scan_would_pick() {
    for seed in 0..8 {
        compare_claims_with_plain_scan(seed);
    }
}
