//! What a client with only a NATS library and a token can do, and what it cannot.

use async_nats::{ConnectErrorKind, Request};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::{Bare, Bus};

async fn join(bus: &Bus, name: &str) -> Bare {
    Bare::connect(bus.url(), &bus.chief().issue(name, if name == "chief" { "chief" } else { "agent" })).await.unwrap()
}

/// The requests that `subjects.md` gives as examples, by their subject's middle.
fn examples() -> Vec<(String, Value)> {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/subjects.md")).unwrap();
    let read = |example: &str| {
        let (path, rest) = example.split_once(".ana").unwrap();
        let body = serde_json::Deserializer::from_str(&rest.replace("<uuid>", &Uuid::new_v4().to_string()))
            .into_iter()
            .next()
            .unwrap()
            .unwrap();
        (path.to_owned(), body)
    };
    page.split("request  crew.main.").skip(1).map(read).collect()
}

fn example(path: &str) -> Value {
    examples().into_iter().find(|(own, _)| own == path).unwrap().1
}

fn code(reply: &Value) -> &str {
    reply["error"]["code"].as_str().unwrap_or("ok")
}

#[tokio::test]
async fn a_bare_client_can_follow_subjects_md() {
    let bus = Bus::up();
    let (ana, bo, chief) = (join(&bus, "ana").await, join(&bus, "bo").await, join(&bus, "chief").await);
    let (mut inbox, mut status) = (bo.subscribe("crew.main.inbox.bo").await, bo.subscribe("crew.main.status.>").await);
    let (mut grants, mut questions) =
        (bo.subscribe("crew.main.event.lease_granted").await, chief.subscribe("crew.main.chief").await);
    let (mut fence, mut sent) = (Value::Null, serde_json::Map::new());
    for (path, mut body) in examples() {
        body.get_mut("fence").into_iter().for_each(|own| *own = fence.clone());
        let reply = ana.request(&path, &body).await;
        assert_eq!(reply["ok"], true, "{path}: {reply}");
        fence = reply["lease"]["fence"].clone();
        sent.insert(path, body);
    }
    assert_eq!(sent.len(), 5);
    assert_eq!(Bare::next(&mut inbox).await.1, sent["send"]);
    let mut streamed = sent["asp"].clone();
    streamed["crewbus"] = json!({ "position": 1, "recorded": true });
    assert_eq!(Bare::next(&mut status).await, ("crew.main.status.ana".to_owned(), streamed));
    assert_eq!(Bare::next(&mut questions).await.1, sent["escalate"]);
    assert_eq!(Bare::next(&mut grants).await.1, bus.chief().events("lease_granted")[0]);

    let mut helper = example("asp");
    helper["agentId"] = json!("ana:sub.1 >");
    assert_eq!(code(&ana.request("asp", helper).await), "ok");
    assert_eq!(Bare::next(&mut status).await.0, "crew.main.status.ana%3Asub%2E1%20%3E");

    let mut answers = ana.subscribe("crew.main.inbox.ana").await;
    let id = &sent["escalate"]["escalation_id"];
    chief.request("cmd.escalation.decide", json!({ "id": id, "label": "keep" })).await;
    let (_, answer) = Bare::next(&mut answers).await;
    assert_eq!((&answer["payload"]["escalation_id"], &answer["payload"]["decision"]["label"]), (id, &json!("keep")));
}

#[tokio::test]
async fn an_agent_cannot_speak_for_another_or_listen_in() {
    let bus = Bus::up();
    let (ana, mut bo) = (join(&bus, "ana").await, join(&bus, "bo").await);
    for subject in [
        "crew.main.send.ana",
        "crew.main.cmd.lease.acquire.chief",
        "crew.main.cmd.access.issue.bus-access",
        "crew.main.inbox.ana",
        "crew.main.chief",
        "crew.other.asp.bo",
        "_INBOX.main.ana.x",
    ] {
        bo.nats.publish(subject, "{}".into()).await.unwrap();
        bo.hears(&format!("Permissions Violation for Publish to \"{subject}\"")).await;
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
        let _subscriber = bo.nats.subscribe(subject).await.unwrap();
        bo.hears(&format!("Permissions Violation for Subscription to \"{subject}\"")).await;
    }
    for path in ["send", "asp", "escalate"] {
        assert_eq!(code(&bo.request(path, example(path)).await), "forbidden", "{path}");
    }
    let as_ana = || {
        Request::new()
            .payload("{}".into())
            .headers([("Crewbus-As".parse().unwrap(), "ana".parse().unwrap())].into_iter().collect())
    };
    for path in ["cmd.mail.inbox", "cmd.ledger.read"] {
        assert_eq!(code(&bo.send(path, as_ana()).await), "forbidden", "{path}");
    }

    let mut secret = example("send");
    secret["to_agent"] = json!("chief");
    for (path, body) in [("send", secret), ("escalate", example("escalate"))] {
        assert_eq!(code(&ana.request(path, body).await), "ok");
    }
    let kinds = |reply: Value| {
        reply["events"]
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["kind"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(kinds(bo.request("cmd.ledger.read", "{}").await), ["agent_added", "agent_added"]);
    assert_eq!(kinds(ana.request("cmd.ledger.read", "{}").await)[2..], ["message_delivered", "escalation_raised"]);
}

#[tokio::test]
async fn jetstream_is_out_of_reach_directly_and_through_a_reply_subject() {
    let bus = Bus::up();
    let (mut ana, bo) = (join(&bus, "ana").await, join(&bus, "bo").await);
    let id = bus.chief().add("keep me", &[]);
    let targets = [
        "$JS.API.STREAM.DELETE.CREWBUS_main",
        "$JS.API.STREAM.PURGE.CREWBUS_main",
        "ledger.main.lease",
        "bus.main.tell.lease",
        "$SYS.REQ.USER.AUTH",
    ];
    for subject in targets {
        ana.nats.publish(subject, "".into()).await.unwrap();
        ana.hears(&format!("Permissions Violation for Publish to \"{subject}\"")).await;
    }
    let mut inbox = bo.subscribe("crew.main.inbox.bo").await;
    for reply_to in
        targets.into_iter().chain(["crew.main.inbox.bo", "_INBOX.main.anatole.x", "crew.main.cmd.lease.force.chief"])
    {
        for (path, body) in
            [("lease.acquire", r#"{"resources":["port:1"]}"#), ("lease.acquire", "{"), ("ledger.read", "{}")]
        {
            ana.nats.publish_with_reply(format!("crew.main.cmd.{path}.ana"), reply_to, body.into()).await.unwrap();
        }
    }
    // Each of these follows all of the above through the same subscriptions.
    assert_eq!(ana.request("cmd.lease.list", "{}").await["leases"], json!([]));
    assert_eq!(code(&ana.request("cmd.ledger.read", "{}").await), "ok");
    let hello = example("send");
    ana.request("send", &hello).await;
    assert_eq!(Bare::next(&mut inbox).await.1, hello);
    assert_eq!(bus.chief().events("task_added")[0]["task_id"], id);
}

#[tokio::test]
async fn only_a_good_token_gets_in_and_revoking_it_closes_its_connections() {
    let bus = Bus::up();
    let token = bus.chief().issue("ana", "agent");
    let (mut ana, bo) = (Bare::connect(bus.url(), &token).await.unwrap(), join(&bus, "bo").await);
    bus.chief().ok(&["token", "revoke", "ana"]);
    ana.hears("disconnected").await;
    let other = bus.chief().issue("cy", "agent");
    for bad in ["", "guess", &token, &other.replace(".cy.", ".chief."), &other.replace(".main.", ".other.")] {
        assert_eq!(
            Bare::connect(bus.url(), bad).await.err().map(|error| error.kind()),
            Some(ConnectErrorKind::AuthorizationViolation),
            "{bad}"
        );
    }
    assert_eq!(bo.nats.statistics().connects.load(std::sync::atomic::Ordering::Relaxed), 1);
    bus.chief().with("CREWBUS_TOKEN", &token).refused(&["status"], "unauthenticated");
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_the_service_goes_on() {
    let bus = Bus::up();
    let (ana, _bo) = (join(&bus, "ana").await, join(&bus, "bo").await);
    let with = |path: &str, pointer: &str, value: Value| {
        let mut body = example(path);
        *body.pointer_mut(pointer).unwrap() = value;
        body.to_string()
    };
    let acquire = "cmd.lease.acquire";
    for (path, body, expected, cause) in [
        (
            acquire,
            r#"{"resources":["port:1""#.to_owned(),
            "invalid",
            "not valid JSON: EOF while parsing a list at line 1",
        ),
        (acquire, "[".repeat(10_000), "invalid", "recursion limit"),
        (
            "send",
            with("send", "/payload", (0..40).fold(json!(1), |inner, _| json!({ "x": inner }))),
            "too_large",
            "nested over 32 deep",
        ),
        (
            acquire,
            json!({ "resources": [format!("file:r/{}{}", "*a".repeat(100), "{a,b}".repeat(5))] }).to_string(),
            "invalid",
            "globs expand to over",
        ),
        (acquire, "[]".to_owned(), "invalid", "body: [] is not of type \"object\""),
        (acquire, "{}".to_owned(), "invalid", "resources: this field is required"),
        (acquire, r#"{"resources":["port:1"],"ttl":5}"#.to_owned(), "invalid", "ttl: there is no such field"),
        (
            acquire,
            r#"{"resources":["port:1"],"ttl_ms":5}"#.to_owned(),
            "invalid",
            "ttl_ms: 5 is less than the minimum of 100",
        ),
        (
            acquire,
            r#"{"resources":["port:1","src/a.rs"]}"#.to_owned(),
            "invalid",
            "resources[1]: \"src/a.rs\" is not a resource",
        ),
        (acquire, json!({ "resources": vec!["port:1"; 257] }).to_string(), "too_large", "more than 256 items"),
        ("cmd.lease.steal", "{}".to_owned(), "not_found", "it has acquire, renew"),
        (
            "cmd.delegation.add",
            r#"{"title":"t","priority":"urgent"}"#.to_owned(),
            "invalid",
            "priority: \"urgent\" is not one of low, normal, high, critical",
        ),
        (
            "cmd.delegation.add",
            json!({ "title": "t", "context": "x".repeat(300_000) }).to_string(),
            "too_large",
            "at most 262144",
        ),
        (
            "send",
            with("send", "/message_type", json!("gossip")),
            "invalid",
            "message_type: \"gossip\" is not one of status_update",
        ),
        ("send", with("send", "/message_id", json!("1")), "invalid", "message_id: \"1\" is not a \"uuid\""),
        ("send", with("send", "/payload/summary", json!("x".repeat(70_000))), "too_large", "at most 65536"),
        ("asp", with("asp", "/heartbeatIntervalSec", json!(301)), "invalid", "heartbeatIntervalSec: 301 is greater"),
        ("asp", with("asp", "/eventId", json!("x".repeat(17_000))), "too_large", "at most 16384"),
        ("escalate", with("escalate", "/options", json!([])), "invalid", "options: [] has less than 2 items"),
    ] {
        let reply = ana.request(path, body).await;
        assert!(
            code(&reply) == expected && reply["error"]["message"].as_str().unwrap().contains(cause),
            "expected {cause}, got {reply}"
        );
    }
    let events = ana.request("cmd.ledger.read", "{}").await;
    assert!(events["events"].as_array().unwrap().iter().all(|event| event["kind"] == "agent_added"), "{events}");
    for path in [acquire, "send", "asp", "escalate"] {
        assert_eq!(code(&ana.request(path, example(path)).await), "ok");
    }
}

#[tokio::test]
async fn messages_carry_a_task_from_claim_to_done() {
    let bus = Bus::up();
    let (ana, chief) = (join(&bus, "ana").await, join(&bus, "chief").await);
    let id = bus.chief().add("by message", &["--files", "db:schema"]);
    let send = async |client: &Bare, from: &str, message_type: &str, payload: Value| {
        let mut message = example("send");
        (message["from_agent"], message["to_agent"], message["message_type"], message["payload"]) =
            (json!(from), json!("chief"), json!(message_type), payload);
        let reply = client.request("send", message).await;
        (code(&reply).to_owned(), bus.chief().task(&id)["state"].as_str().unwrap().to_owned())
    };
    let is = |code: &str, state: &str| (code.to_owned(), state.to_owned());
    ana.request("cmd.delegation.claim", "{}").await;
    let question = json!({
        "task_id": id, "escalation_type": "scope_change", "summary": "Which?", "details": "It matters.",
        "options": [{ "description": "This" }, { "description": "That" }],
    });
    assert_eq!(send(&ana, "ana", "escalation", question).await, is("ok", "blocked"));
    let open = bus.chief().ok(&["escalations"])["escalations"][0]["escalation_id"].clone();
    bus.chief().ok(&["decide", open.as_str().unwrap(), "2"]);
    let task = &ana.request("cmd.delegation.claim", "{}").await["task"];
    assert_eq!((&task["decisions"][0]["description"], &task["attempts"]), (&json!("That"), &json!(1)));
    assert_eq!(
        send(&ana, "ana", "task_complete", json!({ "task_id": id, "commit": null, "fence": 1 })).await,
        is("stale_fence", "claimed")
    );
    assert_eq!(
        send(&ana, "ana", "task_complete", json!({ "task_id": id, "commit": null, "fence": task["fence"] })).await,
        is("ok", "verifying")
    );
    let verdict = json!({ "task_id": id, "fence": task["fence"], "passed": true, "details": "I ran it." });
    assert_eq!(send(&ana, "ana", "verification_result", verdict.clone()).await, is("self_verification", "verifying"));
    assert_eq!(send(&chief, "chief", "verification_result", verdict).await, is("ok", "done"));
    assert_eq!(
        bus.chief().ok(&["inbox"])["messages"].as_array().unwrap().len(),
        3,
        "a refused message is not delivered"
    );
}

#[tokio::test]
async fn a_repeat_gets_the_first_answer_though_its_record_is_archived() {
    let mut bus = Bus::up();
    let token = bus.chief().issue("ana", "agent");
    let add = async |bus: &Bus, id: &str, title: &str| {
        let ana = Bare::connect(bus.url(), &token).await.unwrap();
        ana.request("cmd.delegation.add", json!({ "title": title, "request_id": id })).await
    };
    let first = add(&bus, "one", "First").await;
    add(&bus, "two", "Second").await;
    bus.chief().ok(&["ledger", "archive", "old"]);
    assert_eq!(add(&bus, "one", "First").await, first);
    bus.crash_and_restart();
    assert_eq!(add(&bus, "one", "First").await, first);
    assert_eq!(code(&add(&bus, "one", "Another").await), "invalid");
    assert_eq!(bus.chief().ok(&["task", "list"])["tasks"].as_array().unwrap().len(), 2);
}
