//! Messages to a running task, stopping it, and requests that name the attempt which their sender saw.

use crewbus_protocol::{Priority, limits::MAX_TASK_MESSAGE_BYTES, service_message::ServiceMessage};
use serde_json::{Value, json};

use super::{TaskService, attempt, commit, expect, failure, service_with_tasks, show};

/// A service in which `ana` holds `t-1` with fence 1.
fn service_with_running_task() -> TaskService {
    let mut service = service_with_tasks(&[json!({})]);
    expect(&mut service, "ana", "claim", json!({}), "t-1 claimed");
    service
}

fn message(text: &str) -> Value {
    json!({ "id": "t-1", "text": text })
}

#[test]
fn a_message_is_mailed_to_the_attempt_once_and_kept_for_later_ones() {
    let service = &mut service_with_running_task();
    service.take_sent_messages();

    let request = json!({ "id": "t-1", "text": "Use tabs.", "request_id": "1" });
    expect(service, "chief", "tell", request.clone(), "t-1 claimed");
    expect(service, "chief", "tell", request, "t-1 claimed");

    let [ServiceMessage::ForwardedRequest { body, .. }] = &service.take_sent_messages()[..] else {
        panic!("one request goes to `mail`")
    };
    assert_eq!(body["to_agent"], "ana");
    assert_eq!(body["priority"], json!(Priority::High));
    assert_eq!(body["payload"], json!({ "summary": "Use tabs.", "to_fence": 1, "about_task": "t-1" }));

    service.call("ana", "fail", failure("t-1", 1));
    service.call("chief", "update", json!({ "id": "t-1", "title": "other" }));
    let notes = &service.call("bo", "claim", json!({ "id": "t-1" }))["task"]["notes"];
    assert_eq!(notes.as_array().unwrap().len(), 1);
    assert_eq!(notes[0]["kind"], "message");
    assert_eq!(notes[0]["text"], "Use tabs.");
}

#[test]
fn a_message_needs_the_chief_some_text_and_an_agent_at_work() {
    let service = &mut service_with_running_task();
    expect(service, "bo", "tell", message("Hello."), "forbidden");
    expect(service, "judy", "tell", message("Hello."), "forbidden");
    expect(service, "chief", "tell", message(" "), "invalid");
    expect(service, "chief", "tell", message(&"é".repeat(MAX_TASK_MESSAGE_BYTES)), "invalid");
    expect(service, "chief", "tell", message(&"x".repeat(MAX_TASK_MESSAGE_BYTES)), "t-1 claimed");

    service.call("ana", "submit", attempt("t-1", 1));
    expect(service, "chief", "tell", message("Hello."), "stale_fence");
    service.call("chief", "cancel", json!({ "id": "t-1" }));
    expect(service, "chief", "tell", message("Hello."), "task_finished");
}

#[test]
fn a_stopped_task_uses_no_attempt_and_waits_until_the_chief_reopens_it() {
    let service = &mut service_with_running_task();
    let stop = json!({ "id": "t-1", "reason": "Wrong approach." });
    expect(service, "ana", "stop", stop.clone(), "forbidden");
    expect(service, "judy", "stop", stop.clone(), "forbidden");

    expect(service, "chief", "stop", stop.clone(), "t-1 blocked");
    expect(service, "chief", "stop", stop, "already_decided");
    expect(service, "ana", "renew", attempt("t-1", 1), "stale_fence");
    expect(service, "bo", "claim", json!({}), "nothing_ready");
    let task = show(service, "t-1");
    assert_eq!(task["attempts"], 0);
    assert_eq!(task["notes"][0]["text"], "Wrong approach.");
    assert!(service.call("chief", "why", json!({ "id": "t-1" })).to_string().contains("the Chief has stopped it"));

    expect(service, "chief", "update", json!({ "id": "t-1", "title": "other" }), "t-1 blocked");
    expect(service, "ana", "reopen", json!({ "id": "t-1" }), "forbidden");
    expect(service, "chief", "reopen", json!({ "id": "t-1" }), "t-1 ready");
}

#[test]
fn stopping_a_submitted_task_keeps_its_commit_for_the_next_attempt() {
    let service = &mut service_with_running_task();
    service.call("ana", "submit", json!({ "id": "t-1", "fence": 1, "commit": commit(1) }));

    expect(service, "chief", "stop", json!({ "id": "t-1" }), "t-1 blocked");

    assert_eq!(show(service, "t-1")["history"][0]["commit"], commit(1));
}

#[test]
fn a_request_meant_for_an_earlier_attempt_leaves_the_next_one_alone() {
    for (verb, mut body, expected) in [
        ("cancel", json!({}), "t-1 canceled"),
        ("stop", json!({}), "t-1 blocked"),
        ("reopen", json!({ "restart": true }), "t-1 ready"),
        ("tell", json!({ "text": "Hello." }), "t-1 claimed"),
        ("update", json!({ "priority": "high" }), "t-1 claimed"),
    ] {
        let service = &mut service_with_running_task();
        service.call("ana", "fail", failure("t-1", 1));
        expect(service, "bo", "claim", json!({ "id": "t-1" }), "t-1 claimed");
        body["id"] = json!("t-1");

        for stale_fence in [0, 1] {
            body["fence"] = json!(stale_fence);
            expect(service, "chief", verb, body.clone(), "stale_fence");
        }
        body["fence"] = json!(2);
        expect(service, "chief", verb, body, expected);
    }
}

#[test]
fn fence_zero_names_a_task_that_nobody_has_tried_and_a_canceled_one_keeps_the_reason() {
    let service = &mut service_with_tasks(&[json!({})]);

    expect(service, "chief", "cancel", json!({ "id": "t-1", "fence": 0, "reason": "Not needed." }), "t-1 canceled");

    assert_eq!(show(service, "t-1")["notes"][0]["text"], "Not needed.");
}

#[test]
fn an_answer_has_words_and_goes_only_to_the_question_that_was_read() {
    let service = &mut service_with_running_task();
    let question = |fence: u64| json!({ "id": "t-1", "fence": fence, "question": "Which database?" });
    let answer = |fence: u64, text: &str| json!({ "id": "t-1", "fence": fence, "answer": text });
    service.call("ana", "ask", question(1));

    expect(service, "chief", "reply", answer(1, ""), "invalid");
    expect(service, "chief", "reply", answer(1, " \n"), "invalid");
    expect(service, "chief", "reply", answer(1, "Postgres."), "t-1 ready");

    service.call("ana", "claim", json!({}));
    service.call("ana", "ask", question(2));
    expect(service, "chief", "reply", answer(1, "Postgres."), "stale_fence");
    expect(service, "chief", "reply", answer(2, "SQLite."), "t-1 ready");
}
