//! What an attempt records about its agent, and the marks that its prompts get.

use crewbus_protocol::service_message::ServiceMessage;
use serde_json::{Value, json};

use super::{TaskService, attempt, commit, expect, failing_verdict, service_with_tasks, show};

fn profile(fence: u64, version: u32) -> Value {
    json!({ "id": "t-1", "fence": fence, "profile": { "prompt_versions": [{ "prompt_id": "p", "version": version }] } })
}

/// Each mark that has been sent since the last call, as `id@version accepted/corrected/errors`.
fn marks(service: &mut TaskService) -> Vec<String> {
    let mut marks = Vec::new();
    for message in service.take_sent_messages() {
        if let ServiceMessage::PromptUsedOnTask { prompt, counts } = message {
            marks.push(format!("{prompt} {}/{}/{}", counts.accepted, counts.corrected, counts.errors));
        }
    }
    marks
}

#[test]
fn only_the_holder_records_a_profile_and_it_cannot_be_changed() {
    let service = &mut service_with_tasks(&[json!({})]);
    expect(service, "ana", "claim", json!({}), "t-1 claimed");
    expect(service, "bo", "profile", profile(1, 1), "stale_fence");
    expect(service, "ana", "profile", profile(1, 2), "t-1 claimed");
    expect(service, "ana", "profile", profile(1, 2), "t-1 claimed");
    expect(service, "ana", "profile", profile(1, 1), "already_decided");

    service.fail_over();
    expect(service, "ana", "release", attempt("t-1", 1), "t-1 ready");
    let task = show(service, "t-1");
    assert_eq!(task["history"][0]["profile"], profile(1, 2)["profile"]);
    assert_eq!(task.get("profile"), None);
}

#[test]
fn each_attempt_marks_its_own_version_and_one_that_was_handed_back_marks_none() {
    let service = &mut service_with_tasks(&[json!({})]);
    let submission = |fence| json!({ "id": "t-1", "fence": fence, "commit": commit(1) });
    let begin = |service: &mut TaskService, fence| {
        expect(service, "ana", "claim", json!({}), "t-1 claimed");
        expect(service, "ana", "profile", profile(fence, fence as u32), "t-1 claimed");
    };

    begin(service, 1);
    expect(service, "ana", "release", attempt("t-1", 1), "t-1 ready");
    begin(service, 2);
    expect(service, "ana", "fail", json!({ "id": "t-1", "fence": 2, "reason": "it crashed" }), "t-1 ready");
    begin(service, 3);
    expect(service, "ana", "submit", submission(3), "t-1 verifying");
    expect(service, "judy", "verify", failing_verdict("t-1", 3), "t-1 ready");
    begin(service, 4);
    expect(service, "ana", "submit", submission(4), "t-1 verifying");
    expect(service, "chief", "rework", json!({ "id": "t-1", "note": "Again." }), "t-1 ready");

    assert_eq!(marks(service), ["p@2 0/0/1", "p@3 0/1/0", "p@4 0/1/0"]);
}
