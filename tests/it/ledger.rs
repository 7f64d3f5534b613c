//! What is stored: chunks, snapshots, the index, the hash chain, and versions of records and of saved state.

use std::{fs, path::Path};

use async_nats::{Client, ConnectOptions};
use crewbus_nats::LedgerStream;
use crewbus_protocol::ServiceName;
use serde_json::{Value, json};

use crate::support::{Bus, Caller, until};

/// A connection with the services' own credentials.
async fn as_service(bus: &Bus) -> Client {
    let credentials: Value =
        serde_json::from_slice(&fs::read(bus.home.path().join("broker/service-creds.json")).unwrap()).unwrap();
    ConnectOptions::with_user_and_password(
        "crewbus-ledger".to_owned(),
        credentials["password"].as_str().unwrap().to_owned(),
    )
    .connect(bus.url())
    .await
    .unwrap()
}

async fn stored(nats: &Client, filter: &str) -> usize {
    let query = json!({ "subjects_filter": format!("ledger.main.{filter}") }).to_string();
    let info: Value =
        serde_json::from_slice(&nats.request("$JS.API.STREAM.INFO.CREWBUS_main", query.into()).await.unwrap().payload)
            .unwrap();
    info["state"]["subjects"]
        .as_object()
        .map_or(0, |subjects| subjects.values().map(|count| count.as_u64().unwrap() as usize).sum())
}

fn tasks(bus: &Bus) -> Value {
    bus.chief().ok(&["task", "list"])["tasks"].clone()
}

#[tokio::test]
async fn a_large_import_and_finished_work_come_back_from_a_snapshot_or_without_one() {
    let mut bus = Bus::up();
    let (chief, nats) = (bus.chief(), as_service(&bus).await);
    let finished = chief.add("finished early", &[]);
    chief.ok(&["task", "cancel", &finished]);
    let beads = (0..1500)
        .map(|n| format!("{}\n", json!({ "id": format!("big.{n}"), "title": "t", "description": "x".repeat(1500) })));
    fs::write(bus.mark("big.jsonl"), beads.collect::<String>()).unwrap();
    assert_eq!(chief.ok(&["task", "import", "big.jsonl"])["imported"], 1500);
    assert!(stored(&nats, "delegation.chunk.>").await > 1);
    let saved = async { while stored(&nats, "delegation.snapshot").await == 0 {} };
    tokio::time::timeout(crate::support::PATIENCE, saved).await.unwrap();
    chief.ok(&["task", "cancel", "big.7"]);
    let before = tasks(&bus);
    assert_eq!((before.as_array().unwrap().len(), chief.events("task_added").len()), (1501, 1501));

    bus.crash_and_restart();
    assert_eq!(tasks(&bus), before);
    bus.process.kill();
    fs::remove_dir_all(bus.home.path().join("index")).unwrap();
    bus.restart();
    assert_eq!(tasks(&bus), before, "the index is rebuilt");
    let purge = json!({ "filter": "ledger.main.delegation.snapshot.*.1" }).to_string();
    as_service(&bus).await.request("$JS.API.STREAM.PURGE.CREWBUS_main", purge.into()).await.unwrap();
    bus.crash_and_restart();
    assert_eq!(tasks(&bus), before, "a damaged snapshot is passed over");
}

#[tokio::test]
async fn a_quiet_service_does_not_read_past_the_same_work_of_others_at_every_start() {
    let mut bus = Bus::up();
    let nats = as_service(&bus).await;
    for _ in 0..5_000 {
        nats.publish("ledger.main.other.work", "".into()).await.unwrap();
    }
    nats.request("ledger.main.other.work", "".into()).await.unwrap();
    assert_eq!(stored(&nats, "lease.snapshot").await, 0);
    // The second start is sure to find the records that the first wrote.
    bus.crash_and_restart();
    bus.crash_and_restart();

    let nats = as_service(&bus).await;
    let stream = LedgerStream::find(&nats, &"main".parse().unwrap()).await.unwrap().unwrap();
    let has_moved_on = async || {
        let records = stream.read_records("lease", 5_000).await.unwrap();
        records.iter().any(|record| record.text.contains(r#"{"followed":{"from":"access""#))
            && stored(&nats, "lease.snapshot").await == 1
    };
    tokio::time::timeout(crate::support::PATIENCE, async { while !has_moved_on().await {} }).await.unwrap();
    let info = nats.request("$JS.API.STREAM.INFO.CREWBUS_main", "".into()).await.unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&info.payload).unwrap()["config"]["duplicate_window"], 100_000_000);
}

#[tokio::test]
async fn renewals_take_no_room_and_no_token_is_stored() {
    let bus = Bus::up();
    let (token, nats) = (bus.chief().issue("ana", "agent"), as_service(&bus).await);
    let ana = bus.chief().with("CREWBUS_TOKEN", &token);
    ana.ok(&["lease", "acquire", "port:80", "--ttl", "10m"]);
    ana.ok(&["lease", "renew", "port:80"]);
    let before = stored(&nats, "lease.>").await + stored(&nats, "lease").await;
    (0..5).for_each(|_| _ = ana.ok(&["lease", "renew", "port:80"]));
    assert_eq!(stored(&nats, "lease.>").await + stored(&nats, "lease").await, before);

    let holds = |text: &str| {
        std::process::Command::new("grep").args(["-rqF", "--", text]).arg(bus.home.path()).status().unwrap().success()
    };
    assert!(holds(&crewbus_protocol::sha256(&token)) && !holds(token.rsplit('.').next().unwrap()));
}

#[tokio::test]
async fn a_record_from_the_future_or_out_of_the_chain_stops_the_bus_and_is_named() {
    let forged = json!({ "format": 1, "epoch": 9, "batch": 0, "leader": "x", "prev": "0", "entries": [] });
    for (record, cause) in [
        (json!({ "format": 2, "shape": "unknown" }), "has format 2, and this crewbus reads up to 1"),
        (forged, "is damaged: it does not follow record"),
    ] {
        let mut bus = Bus::up();
        let ack = as_service(&bus).await.request("ledger.main.lease", record.to_string().into()).await.unwrap();
        let seq = serde_json::from_slice::<Value>(&ack.payload).unwrap()["seq"].clone();
        let _write = bus.chief().spawn(&["lease", "acquire", "port:80"]);
        until("the bus has stopped", || !bus.process.is_running());
        assert!(
            bus.process.stdout().contains(&format!("record {seq} of the ledger {cause}")),
            "{}",
            bus.process.stdout()
        );
        assert_eq!(bus.process.exit_code(), 1);
    }
}

/// A bus on a file of the sample that `docs/ledger.md` describes.
fn bus_on_sample(file: &str) -> Bus {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/ledgers/8bedb38").join(file);
    let home = tempfile::tempdir().unwrap();
    Caller::chief(home.path()).ok(&["restore", sample.to_str().unwrap()]);
    Bus::up_in(home)
}

/// Something from each service, live or finished, that the time since the sample was made does not change.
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
        let reply = bus.chief().ok(&command.split(' ').collect::<Vec<_>>());
        assert_eq!(reply.pointer(pointer), Some(&expected), "{command}: {reply}");
    }
}

fn open_sample_and_archive_it_again(file: &str) {
    let mut bus = bus_on_sample(file);
    let chief = bus.chief();
    assert_shows_the_sample(&bus);
    // These requests were in outboxes: a claim that waited for its files, and an outside caller's new task.
    chief.until_task("t-14", "claimed");
    until("the outside caller's task is added", || tasks(&bus).as_array().unwrap().len() == 15);
    chief.ok(&["decide", "00000008", "b"]);
    assert_eq!(chief.task("t-5")["decisions"][1]["label"], "b");

    chief.ok(&["ledger", "archive", "again"]);
    bus.process.kill();
    fs::remove_dir_all(bus.home.path().join("index")).unwrap();
    bus.restart();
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

#[tokio::test]
async fn a_base_that_would_not_open_whole_stops_the_bus_and_is_not_restored() {
    let newer: fn(&mut Value) = |snapshot| snapshot["version"]["service"] = json!(999);
    let unknown: fn(&mut Value) = |snapshot| snapshot["state"]["service"]["unheard_of"] = json!([1]);
    for (change, cause) in [
        (newer, "the saved state of lease has version 999, and this crewbus reads up to"),
        (unknown, "the checkpoint of lease has `service/unheard_of`, which this crewbus would lose"),
    ] {
        let mut bus = Bus::up();
        bus.chief().ok(&["ledger", "archive", "archive"]);
        let stream = LedgerStream::find(&as_service(&bus).await, &"main".parse().unwrap()).await.unwrap().unwrap();
        let mut base = stream.load_checkpoint(ServiceName::Lease).await.unwrap().unwrap();
        let mut snapshot = serde_json::from_str(base.snapshot.get()).unwrap();
        change(&mut snapshot);
        base.snapshot = serde_json::value::to_raw_value(&snapshot).unwrap();
        stream.save_checkpoint(ServiceName::Lease, &base).await.unwrap();
        bus.chief().ok(&["backup", "saved"]);

        let home = tempfile::tempdir().unwrap();
        let error = Caller::chief(home.path()).refused(&["restore", bus.mark("saved").to_str().unwrap()], "invalid");
        assert!(error["message"].as_str().unwrap().contains(cause), "{error}");
        assert!(!home.path().join("broker").exists());

        bus.process.kill();
        let mut restarted = bus.chief().spawn(&["up", "--port", "0", "--http-port", "0"]);
        assert_eq!(restarted.exit_code(), 1);
        assert!(restarted.stdout().contains(cause), "{}", restarted.stdout());
    }
}
