//! The `artifacts` service: logs and diffs in a real broker's object store.

use std::time::Duration;

use async_nats::jetstream::{self, stream::Config};
use crewbus_protocol::limits::{MAX_ARTIFACT_PAGE_BYTES, MAX_ARTIFACT_PAGES};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::support::{Bare, Bus, TIMEOUT, connect_as_service};

const STREAM: &str = "OBJ_CREWBUS_main";
/// It has characters that neither a subject nor an object's name can hold.
const TASK: &str = "odd.id/*é";

/// A bus on which `ana` holds [`TASK`] with fence 1.
struct Scene {
    bus: Bus,
    chief: Bare,
    ana: Bare,
}

impl Scene {
    async fn start() -> Self {
        let bus = Bus::up();
        let chief = connect(&bus, "chief", "chief").await;
        let ana = connect(&bus, "ana", "agent").await;
        let plan = json!({ "tasks": [{ "id": TASK, "task": { "title": "work" } }] });
        let added = chief.request("cmd.delegation.import", plan).await;
        assert_eq!(outcome(&added), "ok", "{added}");
        let claimed = ana.request("cmd.delegation.claim", json!({})).await;
        assert_eq!(claimed["task"]["fence"], 1, "{claimed}");
        Self { bus, chief, ana }
    }
}

async fn connect(bus: &Bus, name: &str, role: &str) -> Bare {
    Bare::connect(bus.url(), &bus.chief().issue(name, role)).await.unwrap()
}

/// `ok`, or the refusal's code.
fn outcome(reply: &Value) -> &str {
    reply["error"]["code"].as_str().unwrap_or("ok")
}

fn of_attempt(kind: &str, fence: u64) -> Value {
    json!({ "kind": kind, "fence": fence })
}

fn diff() -> Value {
    json!({ "kind": "diff", "commit": "1".repeat(40) })
}

/// One line that fills a page.
fn full_page() -> String {
    "x".repeat(MAX_ARTIFACT_PAGE_BYTES - 2) + "\n"
}

async fn append(client: &Bare, artifact: &Value, sequence: usize, text: &str) -> Value {
    let body = json!({ "id": TASK, "artifact": artifact, "writer": "w", "sequence": sequence, "text": text });
    client.request("cmd.artifacts.append", body).await
}

async fn put(client: &Bare, artifact: &Value, page: usize, pages: usize, text: &str) -> Value {
    let body = json!({ "id": TASK, "artifact": artifact, "page": page, "pages": pages, "text": text });
    client.request("cmd.artifacts.put", body).await
}

async fn read(client: &Bare, artifact: &Value, page: usize) -> Value {
    client.request("cmd.artifacts.read", json!({ "id": TASK, "artifact": artifact, "page": page })).await
}

#[tokio::test]
async fn a_log_grows_in_pages_takes_a_repeat_once_and_says_when_it_is_full() {
    let Scene { bus: _bus, chief, ana } = &Scene::start().await;
    let log = &of_attempt("transcript", 1);
    assert_eq!(outcome(&read(chief, log, 0).await), "not_found");

    append(ana, log, 1, "one\n").await;
    append(ana, log, 2, "two\n").await;
    append(ana, log, 2, "two\n").await;
    append(ana, log, 1, "one\n").await;
    assert_eq!(read(chief, log, 0).await["text"], "one\ntwo\n");
    let follow = json!({ "id": TASK, "artifact": log, "skip_lines": 1 });
    assert_eq!(chief.request("cmd.artifacts.read", follow).await["text"], "two\n");

    let page = &full_page();
    assert_eq!(outcome(&append(ana, log, 3, &format!("x{page}")).await), "too_large");
    for pages in 2..=MAX_ARTIFACT_PAGES {
        assert_eq!(append(ana, log, pages + 1, page).await["pages"], pages);
    }
    for sequence in [1_000, 1_001] {
        assert_eq!(append(ana, log, sequence, "more\n").await["pages"], MAX_ARTIFACT_PAGES);
    }

    assert_eq!(read(chief, log, 0).await["pages"], MAX_ARTIFACT_PAGES);
    let last = read(chief, log, MAX_ARTIFACT_PAGES - 1).await;
    assert_eq!(last["text"].as_str().unwrap().strip_prefix(page), Some("[the log is full]\n"));
    assert_eq!(outcome(&read(chief, log, MAX_ARTIFACT_PAGES).await), "not_found");
}

#[tokio::test]
async fn a_diff_is_readable_once_it_is_whole_and_a_shorter_version_replaces_it() {
    let Scene { bus: _bus, chief, ana } = &Scene::start().await;
    let work = &of_attempt("work", 1);

    put(ana, work, 1, 2, "second\n").await;
    assert_eq!(outcome(&read(chief, work, 0).await), "not_found");
    put(ana, work, 0, 2, "first\n").await;
    assert_eq!(read(chief, work, 0).await["pages"], 2);
    assert_eq!(read(chief, work, 1).await["text"], "second\n");

    put(ana, work, 0, 1, "only\n").await;
    let page = read(chief, work, 0).await;
    assert_eq!(page["text"], "only\n");
    assert_eq!(page["pages"], 1);

    assert_eq!(outcome(&put(ana, work, 1, 1, "").await), "invalid");
    assert_eq!(outcome(&put(ana, work, 0, MAX_ARTIFACT_PAGES + 1, "").await), "invalid");
    assert_eq!(outcome(&put(ana, work, 0, 1, &full_page().repeat(2)).await), "too_large");
    assert_eq!(outcome(&put(ana, &of_attempt("transcript", 1), 0, 1, "").await), "invalid");
    assert_eq!(outcome(&append(ana, work, 1, "").await), "invalid");
}

#[tokio::test]
async fn an_agent_writes_only_about_its_own_attempt_and_a_reviewer_reads_no_transcript() {
    let Scene { bus, chief, ana } = &Scene::start().await;
    let bo = &connect(bus, "bo", "agent").await;
    let eve = &connect(bus, "eve", "observer").await;
    let judy = &connect(bus, "judy", "judge").await;
    bus.chief().ok(&["agent", "add", "rita"]);
    bus.chief().ok(&["role", "assign", "rita", "judge"]);
    let reviewer = &connect(bus, "rita", "judge").await;
    let transcript = &of_attempt("transcript", 1);
    let checks = &of_attempt("checks", 1);
    let work = &of_attempt("work", 1);
    let diff = &diff();

    assert_eq!(outcome(&append(ana, transcript, 1, "a\n").await), "ok");
    assert_eq!(outcome(&put(ana, work, 0, 1, "a\n").await), "ok");
    assert_eq!(outcome(&append(judy, checks, 1, "a\n").await), "ok");
    assert_eq!(outcome(&put(reviewer, diff, 0, 1, "a\n").await), "ok");

    assert_eq!(outcome(&append(bo, transcript, 2, "b\n").await), "forbidden");
    assert_eq!(outcome(&append(eve, transcript, 2, "b\n").await), "forbidden");
    assert_eq!(outcome(&append(ana, &of_attempt("transcript", 2), 1, "b\n").await), "forbidden");
    assert_eq!(outcome(&append(ana, checks, 2, "b\n").await), "forbidden");
    assert_eq!(outcome(&put(ana, diff, 0, 1, "b\n").await), "forbidden");
    let unknown_task = json!({ "id": "t-9", "artifact": diff, "page": 0, "pages": 1, "text": "" });
    assert_eq!(outcome(&judy.request("cmd.artifacts.put", unknown_task).await), "not_found");

    for (reader, may_read) in [
        (chief, vec![transcript, checks, work, diff]),
        (eve, vec![transcript, checks, work, diff]),
        (ana, vec![transcript, checks, diff]),
        (reviewer, vec![checks, diff]),
    ] {
        for artifact in [transcript, checks, work, diff] {
            let reply = read(reader, artifact, 0).await;
            if may_read.contains(&artifact) {
                assert_eq!(reply["text"], "a\n", "{artifact}: {reply}");
            } else {
                assert_eq!(outcome(&reply), "forbidden", "{artifact}");
            }
        }
    }

    // A worker sends its last lines after the attempt has ended.
    ana.request("cmd.delegation.fail", json!({ "id": TASK, "fence": 1, "reason": "no" })).await;
    assert_eq!(outcome(&append(ana, transcript, 2, "b\n").await), "ok");
}

#[tokio::test]
async fn a_key_is_never_stored_whoever_sends_it() {
    let Scene { bus: _bus, chief, ana } = &Scene::start().await;
    let line = &format!("+KEY = 'ghp_{}'\n", "a1B2".repeat(9));
    let transcript = &of_attempt("transcript", 1);

    append(ana, transcript, 1, line).await;
    put(chief, &diff(), 0, 1, line).await;

    assert_eq!(read(chief, transcript, 0).await["text"], "+KEY = '[secret]'\n");
    assert_eq!(read(chief, &diff(), 0).await["text"], "+KEY = '[secret]'\n");
}

/// Changes the configuration of the store's stream, as an operator would.
async fn reconfigure(bus: &Bus, change: impl FnOnce(&mut Config)) {
    let jetstream = jetstream::new(connect_as_service(bus).await);
    let mut config = jetstream.get_stream(STREAM).await.unwrap().cached_info().config.clone();
    change(&mut config);
    jetstream.update_stream(config).await.unwrap();
}

#[tokio::test]
async fn artifacts_survive_a_crash_and_the_oldest_go_when_the_store_is_too_large_or_they_are_too_old() {
    let Scene { mut bus, chief, .. } = Scene::start().await;
    let work = |fence| of_attempt("work", fence);
    for fence in 1..=6 {
        put(&chief, &work(fence), 0, 1, &full_page()).await;
    }
    let max_bytes = 3 * MAX_ARTIFACT_PAGE_BYTES;
    reconfigure(&bus, |config| _ = config.metadata.insert("crewbus.max_bytes".to_owned(), max_bytes.to_string())).await;

    // A process looks at the size when it first writes.
    bus.crash_and_restart();
    let chief = &connect(&bus, "chief", "chief").await;
    assert_eq!(read(chief, &work(1), 0).await["text"], full_page());
    put(chief, &work(7), 0, 1, "new\n").await;
    assert_eq!(outcome(&read(chief, &work(1), 0).await), "not_found");
    assert_eq!(read(chief, &work(6), 0).await["text"], full_page());

    reconfigure(&bus, |config| {
        assert_eq!(config.max_age, Duration::from_secs(30 * 24 * 3_600));
        config.max_age = Duration::from_millis(100);
        config.duplicate_window = config.max_age;
    })
    .await;
    let expiry = async { while outcome(&read(chief, &work(7), 0).await) != "not_found" {} };
    assert!(timeout(TIMEOUT, expiry).await.is_ok(), "gave up waiting until it expires");
}
