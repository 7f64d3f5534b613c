//! What a client with only a NATS library and a token can do, and what it cannot.

use std::{collections::BTreeMap, fs, sync::atomic::Ordering};

use async_nats::{ConnectErrorKind, HeaderMap, Request, Subscriber};
use crewbus_nats::{Client, Endpoint};
use crewbus_protocol::{delegation, verb};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::{Bare, Bus};

const ACQUIRE: &str = "cmd.lease.acquire";
const ADD_TASK: &str = "cmd.delegation.add";

async fn connect_agent(bus: &Bus, name: &str) -> Bare {
    Bare::connect(bus.url(), &bus.chief().issue(name, "agent")).await.unwrap()
}

async fn connect_chief(bus: &Bus) -> Bare {
    Bare::connect(bus.url(), &bus.chief().issue("chief", "chief")).await.unwrap()
}

/// A request that `subjects.md` gives as an example. The agent `ana` sends it on `crew.main.PATH.ana`.
struct Example {
    path: String,
    body: Value,
}

/// All the examples, in the order of the page. Each call gives them new ids.
fn examples() -> Vec<Example> {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/subjects.md")).unwrap();

    let mut examples = Vec::new();
    for text in page.split("request  crew.main.").skip(1) {
        let (path, after_subject) = text.split_once(".ana").unwrap();
        let after_subject = after_subject.replace("<uuid>", &Uuid::new_v4().to_string());
        // The body is the first JSON value. The rest of the page follows it.
        let body = serde_json::Deserializer::from_str(&after_subject).into_iter().next().unwrap().unwrap();
        examples.push(Example { path: path.to_owned(), body });
    }
    examples
}

/// The body of the example for `path`.
fn example(path: &str) -> Value {
    examples().into_iter().find(|example| example.path == path).unwrap().body
}

/// The body of the example for `path`, with the field at the JSON pointer `field` replaced.
fn example_with(path: &str, field: &str, value: Value) -> Value {
    let mut body = example(path);
    *body.pointer_mut(field).unwrap() = value;
    body
}

/// A reply's error code, or `ok`.
fn outcome(reply: &Value) -> &str {
    reply["error"]["code"].as_str().unwrap_or("ok")
}

async fn next_body(subscriber: &mut Subscriber) -> Value {
    let (_subject, body) = Bare::next(subscriber).await;
    body
}

/// The kinds of the events that this client may read in the ledger.
async fn readable_event_kinds(client: &Bare) -> Vec<String> {
    let reply = client.request("cmd.ledger.read", "{}").await;
    let events = reply["events"].as_array().unwrap();
    events.iter().map(|event| event["kind"].as_str().unwrap().to_owned()).collect()
}

async fn assert_may_not_publish(client: &mut Bare, subject: &'static str, body: &'static str) {
    client.nats.publish(subject, body.into()).await.unwrap();
    client.wait_for_event(&format!("Permissions Violation for Publish to \"{subject}\"")).await;
}

async fn assert_may_not_subscribe(client: &mut Bare, subject: &'static str) {
    let _subscriber = client.nats.subscribe(subject).await.unwrap();
    client.wait_for_event(&format!("Permissions Violation for Subscription to \"{subject}\"")).await;
}

/// Sends every example, each of which must succeed. Returns the bodies by path.
async fn send_examples(ana: &Bare) -> BTreeMap<String, Value> {
    let mut sent = BTreeMap::new();
    let mut last_fence = Value::Null;
    for Example { path, mut body } in examples() {
        // An example that has a fence needs the one that the example before it was granted.
        if let Some(fence) = body.get_mut("fence") {
            *fence = last_fence;
        }
        let reply = ana.request(&path, &body).await;
        assert_eq!(reply["ok"], true, "{path}: {reply}");
        last_fence = reply["lease"]["fence"].clone();
        sent.insert(path, body);
    }
    sent
}

#[tokio::test]
async fn a_bare_client_can_follow_subjects_md() {
    let bus = Bus::up();
    let ana = connect_agent(&bus, "ana").await;
    let bo = connect_agent(&bus, "bo").await;
    let chief = connect_chief(&bus).await;
    let mut bo_inbox = bo.subscribe("crew.main.inbox.bo").await;
    let mut statuses = bo.subscribe("crew.main.status.>").await;
    let mut grants = bo.subscribe("crew.main.event.lease_granted").await;
    let mut questions = chief.subscribe("crew.main.chief").await;

    let sent = send_examples(&ana).await;
    assert_eq!(sent.len(), 5);

    // Each subscriber gets what the page says. The bus adds one field to a status.
    assert_eq!(next_body(&mut bo_inbox).await, sent["send"]);
    let mut expected_status = sent["asp"].clone();
    expected_status["crewbus"] = json!({ "position": 1, "recorded": true });
    let (subject, status) = Bare::next(&mut statuses).await;
    assert_eq!(subject, "crew.main.status.ana");
    assert_eq!(status, expected_status);
    assert_eq!(next_body(&mut questions).await, sent["escalate"]);
    assert_eq!(next_body(&mut grants).await, bus.chief().events("lease_granted")[0]);

    // A subagent's id may hold characters that a subject cannot, so they are percent-encoded.
    let subagent_status = example_with("asp", "/agentId", json!("ana:sub.1 >"));
    assert_eq!(outcome(&ana.request("asp", subagent_status).await), "ok");
    let (subject, _status) = Bare::next(&mut statuses).await;
    assert_eq!(subject, "crew.main.status.ana%3Asub%2E1%20%3E");

    // The Chief's decision comes to the asker's inbox.
    let mut ana_inbox = ana.subscribe("crew.main.inbox.ana").await;
    let escalation_id = &sent["escalate"]["escalation_id"];
    chief.request("cmd.escalation.decide", json!({ "id": escalation_id, "label": "keep" })).await;
    let answer = next_body(&mut ana_inbox).await;
    assert_eq!(&answer["payload"]["escalation_id"], escalation_id);
    assert_eq!(answer["payload"]["decision"]["label"], "keep");
}

#[tokio::test]
async fn an_agent_cannot_speak_for_another_or_listen_in() {
    let bus = Bus::up();
    let ana = connect_agent(&bus, "ana").await;
    let mut bo = connect_agent(&bus, "bo").await;

    // The broker keeps bo off the subjects of others.
    for subject in [
        "crew.main.send.ana",
        "crew.main.cmd.lease.acquire.chief",
        "crew.main.cmd.access.issue.bus-access",
        "crew.main.inbox.ana",
        "crew.main.chief",
        "crew.other.asp.bo",
        "_INBOX.main.ana.x",
    ] {
        assert_may_not_publish(&mut bo, subject, "{}").await;
    }
    for subject in [
        "crew.main.inbox.ana",
        "crew.main.inbox.*",
        "crew.main.chief",
        "crew.main.cmd.>",
        "_INBOX.main.ana.>",
        "crew.other.event.>",
        ">",
    ] {
        assert_may_not_subscribe(&mut bo, subject).await;
    }

    // On his own subjects, the services refuse a body or a header that names ana as the sender.
    for path in ["send", "asp", "escalate"] {
        assert_eq!(outcome(&bo.request(path, example(path)).await), "forbidden", "{path}");
    }
    for path in ["cmd.mail.inbox", "cmd.ledger.read"] {
        let mut headers = HeaderMap::new();
        headers.insert("Crewbus-As", "ana");
        let request = Request::new().payload("{}".into()).headers(headers);
        assert_eq!(outcome(&bo.send(path, request).await), "forbidden", "{path}");
    }

    // What ana tells the Chief is in the ledger for her, but not for bo.
    let private_message = example_with("send", "/to_agent", json!("chief"));
    assert_eq!(outcome(&ana.request("send", private_message).await), "ok");
    assert_eq!(outcome(&ana.request("escalate", example("escalate")).await), "ok");
    assert_eq!(readable_event_kinds(&bo).await, ["agent_added", "agent_added"]);
    assert_eq!(readable_event_kinds(&ana).await[2..], ["message_delivered", "escalation_raised"]);
}

#[tokio::test]
async fn jetstream_is_out_of_reach_directly_and_through_a_reply_subject() {
    let bus = Bus::up();
    let mut ana = connect_agent(&bus, "ana").await;
    let bo = connect_agent(&bus, "bo").await;
    let id = bus.chief().add("keep me", &[]);

    let internal_subjects = [
        "$JS.API.STREAM.DELETE.CREWBUS_main",
        "$JS.API.STREAM.PURGE.CREWBUS_main",
        "ledger.main.lease",
        "bus.main.tell.lease",
        "$SYS.REQ.USER.AUTH",
    ];
    for subject in internal_subjects {
        assert_may_not_publish(&mut ana, subject, "").await;
    }

    // Ana sends requests, good and bad, whose replies would go to subjects on which she may not publish.
    let mut bo_inbox = bo.subscribe("crew.main.inbox.bo").await;
    let subjects_of_others = ["crew.main.inbox.bo", "_INBOX.main.anatole.x", "crew.main.cmd.lease.force.chief"];
    let requests = [(ACQUIRE, r#"{"resources":["port:1"]}"#), (ACQUIRE, "{"), ("cmd.ledger.read", "{}")];
    for reply_subject in internal_subjects.into_iter().chain(subjects_of_others) {
        for (path, body) in requests {
            ana.nats.publish_with_reply(format!("crew.main.{path}.ana"), reply_subject, body.into()).await.unwrap();
        }
    }

    // None had any effect. Each check here goes through the same subscriptions, so it comes after all of them.
    assert_eq!(ana.request("cmd.lease.list", "{}").await["leases"], json!([]));
    assert_eq!(outcome(&ana.request("cmd.ledger.read", "{}").await), "ok");
    let message = example("send");
    ana.request("send", &message).await;
    assert_eq!(next_body(&mut bo_inbox).await, message);
    assert_eq!(bus.chief().events("task_added")[0]["task_id"], id);
}

#[tokio::test]
async fn only_a_good_token_gets_in_and_revoking_it_closes_its_connections() {
    let bus = Bus::up();
    let chief = bus.chief();
    let ana_token = chief.issue("ana", "agent");
    let mut ana = Bare::connect(bus.url(), &ana_token).await.unwrap();
    let bo = connect_agent(&bus, "bo").await;

    chief.ok(&["token", "revoke", "ana"]);
    ana.wait_for_event("disconnected").await;

    let cy_token = chief.issue("cy", "agent");
    let with_other_name = cy_token.replace(".cy.", ".chief.");
    let with_other_workspace = cy_token.replace(".main.", ".other.");
    for bad_token in ["", "guess", &ana_token, &with_other_name, &with_other_workspace] {
        let error = Bare::connect(bus.url(), bad_token).await.err();
        assert_eq!(error.map(|error| error.kind()), Some(ConnectErrorKind::AuthorizationViolation), "{bad_token}");
    }
    chief.with("CREWBUS_TOKEN", &ana_token).refused(&["status"], "unauthenticated");

    // Bo has never had to reconnect.
    assert_eq!(bo.nats.statistics().connects.load(Ordering::Relaxed), 1);
}

/// A request that the bus must refuse with `code`, and with a message that contains `cause`.
struct BadRequest {
    path: &'static str,
    body: String,
    code: &'static str,
    cause: &'static str,
}

fn invalid(path: &'static str, body: impl ToString, cause: &'static str) -> BadRequest {
    BadRequest { path, body: body.to_string(), code: "invalid", cause }
}

fn too_large(path: &'static str, body: impl ToString, cause: &'static str) -> BadRequest {
    BadRequest { path, body: body.to_string(), code: "too_large", cause }
}

fn bad_requests() -> Vec<BadRequest> {
    let mut deeply_nested = json!(1);
    for _ in 0..40 {
        deeply_nested = json!({ "x": deeply_nested });
    }
    let huge_glob = format!("file:r/{}{}", "*a".repeat(100), "{a,b}".repeat(5));

    vec![
        invalid(ACQUIRE, r#"{"resources":["port:1""#, "not valid JSON: EOF while parsing a list at line 1"),
        invalid(ACQUIRE, "[".repeat(10_000), "recursion limit"),
        too_large("send", example_with("send", "/payload", deeply_nested), "nested over 32 deep"),
        invalid(ACQUIRE, json!({ "resources": [huge_glob] }), "globs expand to over"),
        invalid(ACQUIRE, "[]", "body: [] is not of type \"object\""),
        invalid(ACQUIRE, "{}", "resources: this field is required"),
        invalid(ACQUIRE, r#"{"resources":["port:1"],"ttl":5}"#, "ttl: there is no such field"),
        invalid(ACQUIRE, r#"{"resources":["port:1"],"ttl_ms":5}"#, "ttl_ms: 5 is less than the minimum of 100"),
        invalid(ACQUIRE, r#"{"resources":["port:1","src/a.rs"]}"#, "resources[1]: \"src/a.rs\" is not a resource"),
        too_large(ACQUIRE, json!({ "resources": vec!["port:1"; 257] }), "more than 256 items"),
        BadRequest { path: "cmd.lease.steal", body: "{}".into(), code: "not_found", cause: "it has acquire, renew" },
        invalid(
            ADD_TASK,
            r#"{"title":"t","priority":"urgent"}"#,
            "priority: \"urgent\" is not one of low, normal, high, critical",
        ),
        too_large(ADD_TASK, json!({ "title": "t", "context": "x".repeat(300_000) }), "at most 262144"),
        invalid(
            "send",
            example_with("send", "/message_type", json!("gossip")),
            "message_type: \"gossip\" is not one of status_update",
        ),
        invalid("send", example_with("send", "/message_id", json!("1")), "message_id: \"1\" is not a \"uuid\""),
        too_large("send", example_with("send", "/payload/summary", json!("x".repeat(70_000))), "at most 65536"),
        invalid(
            "asp",
            example_with("asp", "/heartbeatIntervalSec", json!(301)),
            "heartbeatIntervalSec: 301 is greater",
        ),
        too_large("asp", example_with("asp", "/eventId", json!("x".repeat(17_000))), "at most 16384"),
        invalid("escalate", example_with("escalate", "/options", json!([])), "options: [] has less than 2 items"),
    ]
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_the_service_goes_on() {
    let bus = Bus::up();
    let ana = connect_agent(&bus, "ana").await;
    let _recipient = connect_agent(&bus, "bo").await;

    for BadRequest { path, body, code, cause } in bad_requests() {
        let reply = ana.request(path, body).await;
        assert_eq!(outcome(&reply), code, "expected {cause}, got {reply}");
        assert!(reply["error"]["message"].as_str().unwrap().contains(cause), "expected {cause}, got {reply}");
    }

    // Nothing was recorded, and good requests still succeed.
    let kinds = readable_event_kinds(&ana).await;
    assert!(kinds.iter().all(|kind| kind == "agent_added"), "{kinds:?}");
    for path in [ACQUIRE, "send", "asp", "escalate"] {
        assert_eq!(outcome(&ana.request(path, example(path)).await), "ok");
    }
}

/// Sends the Chief a message from `sender`, who is the client. Returns the reply's error code, or `ok`.
async fn send_to_chief(client: &Bare, sender: &str, message_type: &str, payload: &Value) -> String {
    let mut message = example("send");
    message["from_agent"] = json!(sender);
    message["to_agent"] = json!("chief");
    message["message_type"] = json!(message_type);
    message["payload"] = payload.clone();

    let reply = client.request("send", message).await;
    outcome(&reply).to_owned()
}

#[tokio::test]
async fn messages_carry_a_task_from_claim_to_done() {
    let bus = Bus::up();
    let chief = bus.chief();
    let ana = connect_agent(&bus, "ana").await;
    let chief_client = connect_chief(&bus).await;
    let id = chief.add("by message", &["--files", "db:schema"]);
    let task_state = || chief.task(&id)["state"].clone();

    // An `escalation` message blocks the task.
    ana.request("cmd.delegation.claim", "{}").await;
    let question = json!({
        "task_id": id,
        "escalation_type": "scope_change",
        "summary": "Which?",
        "details": "It matters.",
        "options": [{ "description": "This" }, { "description": "That" }],
    });
    assert_eq!(send_to_chief(&ana, "ana", "escalation", &question).await, "ok");
    assert_eq!(task_state(), "blocked");

    // The next claim brings the decision, and the question has not used an attempt.
    let questions = chief.questions();
    chief.ok(&["decide", questions[0]["escalation_id"].as_str().unwrap(), "2"]);
    let task = &ana.request("cmd.delegation.claim", "{}").await["task"];
    assert_eq!(task["decisions"][0]["description"], "That");
    assert_eq!(task["attempts"], 1);

    // A `task_complete` message submits the task, but only with the current fence.
    let stale_completion = json!({ "task_id": id, "commit": null, "fence": 1 });
    assert_eq!(send_to_chief(&ana, "ana", "task_complete", &stale_completion).await, "stale_fence");
    assert_eq!(task_state(), "claimed");
    let completion = json!({ "task_id": id, "commit": null, "fence": task["fence"] });
    assert_eq!(send_to_chief(&ana, "ana", "task_complete", &completion).await, "ok");
    assert_eq!(task_state(), "verifying");

    // A `verification_result` message is a verdict, but not from the agent that did the work.
    let verdict = json!({ "task_id": id, "fence": task["fence"], "passed": true, "details": "I ran it." });
    assert_eq!(send_to_chief(&ana, "ana", "verification_result", &verdict).await, "self_verification");
    assert_eq!(task_state(), "verifying");
    assert_eq!(send_to_chief(&chief_client, "chief", "verification_result", &verdict).await, "ok");
    assert_eq!(task_state(), "done");

    let inbox = chief.ok(&["inbox"]);
    assert_eq!(inbox["messages"].as_array().unwrap().len(), 3, "a refused message is not delivered");
}

#[tokio::test]
async fn a_repeat_gets_the_first_answer_though_its_record_is_archived() {
    let mut bus = Bus::up();
    let token = bus.chief().issue("ana", "agent");
    let add_task = async |bus: &Bus, request_id: &str, title: &str| {
        let ana = Bare::connect(bus.url(), &token).await.unwrap();
        ana.request(ADD_TASK, json!({ "title": title, "request_id": request_id })).await
    };
    let first_reply = add_task(&bus, "one", "First").await;
    add_task(&bus, "two", "Second").await;

    bus.chief().ok(&["ledger", "archive", "old"]);
    assert_eq!(add_task(&bus, "one", "First").await, first_reply);

    bus.crash_and_restart();
    assert_eq!(add_task(&bus, "one", "First").await, first_reply);

    // The same id with another body is refused, and no repeat has added a task.
    assert_eq!(outcome(&add_task(&bus, "one", "Another").await), "invalid");
    assert_eq!(bus.chief().ok(&["task", "list"])["tasks"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_relayed_request_that_is_repeated_under_its_own_id_acts_once() {
    let bus = Bus::up();
    let endpoint = Endpoint { url: bus.url().to_owned(), ca: None };
    let token = bus.chief().issue("chief", "chief").parse().unwrap();
    let add = verb::find::<delegation::Request>("add").unwrap();

    for (body, expected_id) in [
        (json!({ "title": "work", "request_id": "first" }), "t-1"),
        (json!({ "title": "work", "request_id": "first" }), "t-1"),
        (json!({ "title": "work", "request_id": "second" }), "t-2"),
        (json!({ "title": "work" }), "t-3"),
        (json!({ "title": "work" }), "t-4"),
    ] {
        // A repeat may come through another connection.
        let relay = Client::connect(&endpoint, &token).await.unwrap();
        assert_eq!(relay.call_untyped(add, &body).await.unwrap()["task"]["id"], expected_id, "{body}");
    }
}
