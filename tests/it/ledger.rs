//! What is stored: chunks, snapshots, the archive index, the hash chain, and versions of records and of saved state.

use std::{fs, path::Path, process::Command};

use async_nats::Client;
use crewbus_nats::LedgerStream;
use crewbus_protocol::{ServiceName, sha256};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::support::{Bus, Caller, TIMEOUT, UP_ON_FREE_PORTS, connect_as_service, until};

async fn main_stream(nats: &Client) -> LedgerStream {
    LedgerStream::find(nats, &"main".parse().unwrap()).await.unwrap().unwrap()
}

/// Sends a request to JetStream, and returns its reply.
async fn request(nats: &Client, subject: &'static str, body: impl ToString) -> Value {
    let reply = nats.request(subject, body.to_string().into()).await.unwrap();
    serde_json::from_slice(&reply.payload).unwrap()
}

/// How many messages the stream holds on the subjects `ledger.main.FILTER`.
async fn count_stored(nats: &Client, filter: &str) -> u64 {
    let query = json!({ "subjects_filter": format!("ledger.main.{filter}") });
    let info = request(nats, "$JS.API.STREAM.INFO.CREWBUS_main", query).await;
    let Some(counts_by_subject) = info["state"]["subjects"].as_object() else { return 0 };
    counts_by_subject.values().map(|count| count.as_u64().unwrap()).sum()
}

/// Asks again and again until `condition` holds. Each try waits for the broker, so there is no pause between them.
async fn poll_until(what: &str, condition: impl AsyncFn() -> bool) {
    let poll = async { while !condition().await {} };
    assert!(timeout(TIMEOUT, poll).await.is_ok(), "gave up waiting until {what}");
}

fn list_tasks(bus: &Bus) -> Vec<Value> {
    bus.chief().ok(&["task", "list"])["tasks"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_large_import_and_finished_work_come_back_from_a_snapshot_or_without_one() {
    let mut bus = Bus::up();
    let chief = bus.chief();
    let nats = connect_as_service(&bus).await;
    let finished_task = chief.add("finished early", &[]);
    chief.ok(&["task", "cancel", &finished_task]);

    // The import is too large for one message, and large enough to cause a snapshot.
    let mut issues = String::new();
    for number in 0..1500 {
        let issue = json!({ "id": format!("big.{number}"), "title": "t", "description": "x".repeat(1500) });
        issues.push_str(&format!("{issue}\n"));
    }
    fs::write(bus.mark("big.jsonl"), issues).unwrap();
    assert_eq!(chief.ok(&["task", "import", "big.jsonl"])["imported"], 1500);
    assert!(count_stored(&nats, "delegation.chunk.>").await > 1);
    poll_until("a snapshot is stored", async || count_stored(&nats, "delegation.snapshot").await > 0).await;

    // One more change comes after the snapshot.
    chief.ok(&["task", "cancel", "big.7"]);
    let tasks_before = list_tasks(&bus);
    assert_eq!(tasks_before.len(), 1501);
    assert_eq!(chief.events("task_added").len(), 1501);

    bus.crash_and_restart();
    assert_eq!(list_tasks(&bus), tasks_before);

    bus.crash_and_restart_without_index();
    assert_eq!(list_tasks(&bus), tasks_before, "the index is rebuilt");

    // One part of the snapshot is lost.
    let nats = connect_as_service(&bus).await;
    let purge = json!({ "filter": "ledger.main.delegation.snapshot.*.1" });
    request(&nats, "$JS.API.STREAM.PURGE.CREWBUS_main", purge).await;
    bus.crash_and_restart();
    assert_eq!(list_tasks(&bus), tasks_before, "a damaged snapshot is passed over");
}

#[tokio::test]
async fn a_quiet_service_does_not_read_past_the_same_work_of_others_at_every_start() {
    const UNRELATED_MESSAGES: u64 = 5_000;
    let mut bus = Bus::up();

    // The stream fills with messages that are not for `lease`. The reply to the last shows that all are stored.
    let nats = connect_as_service(&bus).await;
    for _ in 0..UNRELATED_MESSAGES {
        nats.publish("ledger.main.other.work", "".into()).await.unwrap();
    }
    request(&nats, "ledger.main.other.work", "").await;
    assert_eq!(count_stored(&nats, "lease.snapshot").await, 0);

    // The second start is sure to find the records that the first wrote.
    bus.crash_and_restart();
    bus.crash_and_restart();

    // `lease` records how far it has followed `access`, and stores a snapshot, so its next start skips those messages.
    let nats = connect_as_service(&bus).await;
    let stream = main_stream(&nats).await;
    poll_until("lease has saved its position", async || {
        let records = stream.read_records("lease", UNRELATED_MESSAGES).await.unwrap();
        let has_followed = records.iter().any(|record| record.text.contains(r#"{"followed":{"from":"access""#));
        has_followed && count_stored(&nats, "lease.snapshot").await == 1
    })
    .await;

    // The broker rereads the messages in its duplicate window when it starts, so that is short: 100 ms, in nanoseconds.
    let info = request(&nats, "$JS.API.STREAM.INFO.CREWBUS_main", "").await;
    assert_eq!(info["config"]["duplicate_window"], 100_000_000);
}

fn any_file_contains(folder: &Path, text: &str) -> bool {
    Command::new("grep").args(["-rqF", "--", text]).arg(folder).status().unwrap().success()
}

#[tokio::test]
async fn renewals_take_no_room_and_no_token_is_stored() {
    let bus = Bus::up();
    let token = bus.chief().issue("ana", "agent");
    let ana = bus.chief().with("CREWBUS_TOKEN", &token);
    let nats = connect_as_service(&bus).await;
    let count_lease_messages = async || count_stored(&nats, "lease.>").await + count_stored(&nats, "lease").await;

    // After the first renewal, more of them add nothing to the stream.
    ana.ok(&["lease", "acquire", "port:80", "--ttl", "10m"]);
    ana.ok(&["lease", "renew", "port:80"]);
    let count_before = count_lease_messages().await;
    for _ in 0..5 {
        ana.ok(&["lease", "renew", "port:80"]);
    }
    assert_eq!(count_lease_messages().await, count_before);

    // The bus's files hold the token's hash, but not its secret.
    let secret = token.rsplit('.').next().unwrap();
    assert!(any_file_contains(bus.home.path(), &sha256(&token)));
    assert!(!any_file_contains(bus.home.path(), secret));
}

#[tokio::test]
async fn a_record_from_the_future_or_out_of_the_chain_stops_the_bus_and_is_named() {
    let newer_format = json!({ "format": 2, "shape": "unknown" });
    let out_of_chain = json!({ "format": 1, "epoch": 9, "batch": 0, "leader": "x", "prev": "0", "entries": [] });

    for (record, cause) in [
        (newer_format, "has format 2, and this crewbus reads up to 1"),
        (out_of_chain, "is damaged: it does not follow record"),
    ] {
        let mut bus = Bus::up();
        let nats = connect_as_service(&bus).await;
        let acknowledgement = request(&nats, "ledger.main.lease", record).await;
        let seq = &acknowledgement["seq"];

        // The service meets the record at its next write.
        let _writer = bus.chief().spawn(&["lease", "acquire", "port:80"]);
        until("the bus has stopped", || !bus.process.is_running());

        let output = bus.process.stdout();
        assert!(output.contains(&format!("record {seq} of the ledger {cause}")), "{output}");
        assert_eq!(bus.process.exit_code(), 1);
    }
}

/// Checks something from each service, live or finished, that does not change as the sample ages.
fn assert_shows_the_sample(bus: &Bus) {
    for (command, pointer, expected) in [
        ("token list", "/members/1/agent_ids", json!(["ana-*"])),
        ("agent show ana", "/agent/staged_tools", json!(["sum"])),
        ("lease list", "/leases/0/resources", json!(["port:80", "file:r/held"])),
        ("entity show doc:1", "/value", json!("Written")),
        ("task show t-1", "/task/history/0/verified_by", json!("judy")),
        ("task show t-6", "/task/state", json!("verifying")),
        ("inbox --peek --as bo", "/messages/0/payload/summary", json!("Unread")),
        ("escalations --all", "/escalations/0/decision/label", json!("a")),
        ("agent show rogue", "/agent/governance", json!("quarantined")),
        ("assumption list", "/assumptions/0/tasks", json!(["t-5"])),
        ("memory list", "/observations/0/text", json!("It is short.")),
        ("budget list", "/budgets/0/spent", json!(1000.0)),
        ("tool stats --since 2026-01-01", "/rows/0/tool_id", json!("add")),
        ("prompt history hi", "/versions/1/stage", json!("live")),
        ("eval show 1", "/results/1/state", json!("passed")),
        ("provider history talk", "/messages/0/content", json!("Hello")),
        ("a2a list", "/remotes/0/skills", json!(["translate"])),
        ("ofp show ended", "/lines/0/event/eventType", json!("utterance")),
    ] {
        let args: Vec<_> = command.split(' ').collect();
        let reply = bus.chief().ok(&args);
        assert_eq!(reply.pointer(pointer), Some(&expected), "{command}: {reply}");
    }
}

/// `file` is one of the samples that `docs/ledger.md` describes.
fn open_sample_and_archive_it_again(file: &str) {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/ledgers/8bedb38").join(file);
    let mut bus = Bus::restored_from(&sample);
    let chief = bus.chief();
    assert_shows_the_sample(&bus);

    // Two requests were in outboxes: a claim that waited for its files, and an outside caller's new task.
    chief.until_task("t-14", "claimed");
    until("the outside caller's task is added", || list_tasks(&bus).len() == 15);

    // An old question can still be answered.
    chief.ok(&["decide", "00000008", "b"]);
    assert_eq!(chief.task("t-5")["decisions"][1]["label"], "b");

    // Checkpoints that this release writes hold the same state.
    chief.ok(&["ledger", "archive", "again"]);
    bus.crash_and_restart_without_index();
    assert_shows_the_sample(&bus);
    assert_eq!(chief.add("New", &[]), "t-16");
    chief.ok(&["ledger", "verify"]);
}

#[test]
fn a_plain_ledger_of_an_earlier_release_opens_and_goes_on() {
    open_sample_and_archive_it_again("plain.jsonl");
}

#[test]
fn an_archived_ledger_of_an_earlier_release_opens_and_goes_on() {
    open_sample_and_archive_it_again("archived.jsonl");
}

/// Changes the saved state in the stored checkpoint of the `lease` service.
async fn edit_lease_checkpoint(bus: &Bus, edit: impl FnOnce(&mut Value)) {
    let nats = connect_as_service(bus).await;
    let stream = main_stream(&nats).await;
    let mut checkpoint = stream.load_checkpoint(ServiceName::Lease).await.unwrap().unwrap();

    let mut saved_state = serde_json::from_str(checkpoint.snapshot.get()).unwrap();
    edit(&mut saved_state);
    checkpoint.snapshot = serde_json::value::to_raw_value(&saved_state).unwrap();

    stream.save_checkpoint(ServiceName::Lease, &checkpoint).await.unwrap();
}

/// Checks that a checkpoint with this edit is refused, both by `restore` and by `up`, with `cause` in the error.
async fn assert_edited_checkpoint_is_refused(edit: impl FnOnce(&mut Value), cause: &str) {
    let mut bus = Bus::up();
    let chief = bus.chief();
    chief.ok(&["ledger", "archive", "archive"]);
    edit_lease_checkpoint(&bus, edit).await;
    chief.ok(&["backup", "saved"]);

    let home = tempfile::tempdir().unwrap();
    let backup = bus.mark("saved");
    let message = Caller::chief(home.path()).refusal_message(&["restore", backup.to_str().unwrap()], "invalid");
    assert!(message.contains(cause), "{message}");
    assert!(!home.path().join("broker").exists());

    bus.process.kill();
    let mut restarted = chief.spawn(&UP_ON_FREE_PORTS);
    assert_eq!(restarted.exit_code(), 1);
    assert!(restarted.stdout().contains(cause), "{}", restarted.stdout());
}

#[tokio::test]
async fn a_checkpoint_that_would_not_open_whole_stops_the_bus_and_is_not_restored() {
    assert_edited_checkpoint_is_refused(
        |saved_state| saved_state["version"]["service"] = json!(999),
        "the saved state of lease has version 999, and this crewbus reads up to",
    )
    .await;

    assert_edited_checkpoint_is_refused(
        |saved_state| saved_state["state"]["service"]["unheard_of"] = json!([1]),
        "the checkpoint of lease has `service/unheard_of`, which this crewbus would lose",
    )
    .await;
}
