//! Tests of the `delegation` service on a real replica, and the helpers that they share.

mod alarms;
mod attempts;
mod chains;
mod claims;
mod dependencies;
mod files;
mod imports;
mod merge_queue;
mod partial_offers;
mod profiles;
mod repositories;
mod rework;
mod roles;
mod stacks;
mod steering;
mod verdicts;

use crewbus_protocol::{
    Fence, Role, ServiceName,
    service_message::{AgentChange, ServiceMessage},
};
use crewbus_replica::test_service::{TestService, outcome};
use serde_json::{Value, json};

use crate::Tasks;

type TaskService = TestService<Tasks>;

const HOUR_MS: u64 = 3_600_000;

/// A service with three agents and the judge `judy`. The Chief has added these tasks, as `t-1`, `t-2` and so on.
fn service_with_tasks(tasks: &[Value]) -> TaskService {
    let mut service =
        TaskService::new(&[("ana", Role::Agent), ("bo", Role::Agent), ("cy", Role::Agent), ("judy", Role::Judge)]);
    for task in tasks {
        let mut task = task.clone();
        task["title"] = json!("work");
        assert_eq!(service.call_outcome("chief", "add", task), "ok");
    }
    service
}

/// Sends a request, and expects the [`summary`] of its reply.
#[track_caller]
fn expect(service: &mut TaskService, agent: &str, verb: &str, body: Value, expected: &str) {
    let reply = service.call(agent, verb, body.clone());
    assert_eq!(summary(&reply), expected, "{agent} {verb} {body}: {reply}");
}

/// Expects the [`summary`] of the reply to a request that was started earlier.
#[track_caller]
fn expect_reply(service: &TaskService, subject: &str, expected: &str) {
    let reply = service.reply_at(subject);
    assert_eq!(summary(&reply), expected, "{reply}");
}

/// The task's id and state, as in `t-1 ready`. For a reply with no task, it is `ok`, `waiting` or the refusal's code.
fn summary(reply: &Value) -> String {
    let task = &reply["task"];
    match (task["id"].as_str(), task["state"].as_str()) {
        (Some(id), Some(state)) => format!("{id} {state}"),
        _ => outcome(reply).to_owned(),
    }
}

/// The task, as the Chief sees it.
fn show(service: &mut TaskService, id: &str) -> Value {
    service.call("chief", "show", json!({ "id": id }))["task"].clone()
}

/// A commit id that repeats one digit.
fn commit(digit: u8) -> String {
    digit.to_string().repeat(40)
}

/// The body of a request that names only an attempt, such as `renew` or `submit`.
fn attempt(id: &str, fence: u64) -> Value {
    json!({ "id": id, "fence": fence })
}

/// The body of a `fail` request.
fn failure(id: &str, fence: u64) -> Value {
    json!({ "id": id, "fence": fence, "reason": "no" })
}

fn passing_verdict(id: &str, fence: u64) -> Value {
    json!({ "id": id, "fence": fence, "passed": true, "evidence": "looked" })
}

fn failing_verdict(id: &str, fence: u64) -> Value {
    json!({ "id": id, "fence": fence, "passed": false, "evidence": "looked" })
}

/// A passing verdict whose merge has moved the repository `r` from one [`commit`] to another.
fn merge_verdict(id: &str, fence: u64, base_digit: u8, merge_digit: u8) -> Value {
    let mut verdict = passing_verdict(id, fence);
    verdict["merge"] = json!({ "repository": "r", "base": commit(base_digit), "commit": commit(merge_digit) });
    verdict
}

/// The id of the stack for `main` in the repository `r`.
fn stack_id() -> Value {
    json!({ "repository": "r", "base": "main" })
}

/// The body of a `replayed` request that moves that stack, as it is now, onto a [`commit`] with none of its tasks.
fn empty_replay(service: &mut TaskService, base_digit: u8) -> Value {
    let stack = &service.call("judy", "stack", json!({ "stack": stack_id() }))["stack"];
    json!({
        "stack": stack_id(),
        "revision": stack["revision"],
        "old_head": stack["head"],
        "base_commit": commit(base_digit),
        "tasks": [],
        "returned": [],
        "evidence": "it passes",
    })
}

/// Opens that stack on `commit(0)`.
fn open_stack(service: &mut TaskService) {
    expect(service, "judy", "open_stack", json!({ "stack": stack_id(), "is_primary": true }), "ok");
    let replay = empty_replay(service, 0);
    expect(service, "judy", "replayed", replay, "ok");
}

fn start_run(service: &mut TaskService, agent: &str) {
    service.announce(agent, AgentChange::RunStarted("run".parse().unwrap()));
}

/// Has the `lease` service report that it has leased an attempt's files.
fn grant_files(service: &mut TaskService, id: &str, fence: u64) {
    let message = ServiceMessage::FilesLeased { task_id: id.parse().unwrap(), attempt: Fence(fence) };
    service.deliver_message(ServiceName::Lease, message);
}

/// The recipient and type of each mail that has been sent. It discards the other service messages.
fn take_mail(service: &mut TaskService) -> Vec<String> {
    let mut sent = Vec::new();
    for message in service.take_sent_messages() {
        if let ServiceMessage::DeliverMail(mail) = message {
            sent.push(format!("{} {}", mail.to_agent, mail.message_type));
        }
    }
    sent
}
