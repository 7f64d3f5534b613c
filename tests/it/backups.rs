//! Backup, restore, verification and archiving.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::{Bare, Bus, Caller, Repo, until};

fn restored(file: &Path) -> Bus {
    let home = tempfile::tempdir().unwrap();
    Caller::chief(home.path()).ok(&["restore", file.to_str().unwrap()]);
    Bus::up_in(home)
}

/// Leaves something in every service, both finished and not. Gives ana.
fn populate(bus: &Bus, repo: &Repo) -> Caller {
    let (chief, ana) = (bus.chief_in(repo), bus.agent("ana").at(repo.path()));
    chief.add("Finished", &["--files", "done.txt"]);
    // With this still to do, the bus does not ask about shipping.
    chief.ok(&["assumption", "add", "api", "It pages."]);
    let id = chief.add("Waiting", &["--assumes", "api"]);
    chief.ok(&["assumption", "confirm", "api", "--docs", "The guide says so."]);
    for about in [&["--summary", "Which?"][..], &["--summary", "And this?", "--task", &id]] {
        chief.ok(&[&["escalate", "--impact", "Little.", "--option", "a", "--option", "b"], about].concat());
    }
    chief.work_until_idle("touch done.txt");
    chief.ok(&["role", "assign", "ana", "triage"]);
    chief.ok(&["policy", "set", "doc", "optimistic"]);
    ana.ok(&["entity", "write", "doc:1", "Written", "--revision", "0"]);
    chief.ok(&["decide", chief.ok(&["escalations"])["escalations"][0]["escalation_id"].as_str().unwrap(), "a"]);
    chief.ok(&["inbox", "--wait", "80s"]);
    chief.ok(&["send", "ana", "Unread"]);
    ana.ok(&["lease", "acquire", "src/**/*.rs", "port:80", "--ttl", "7d"]);
    let tool = "{tool_id: add, version: 1, description: Adds., pattern: runtime_native, runtime: sh, input_schema: {}, output_schema: {}}";
    repo.write("tools/add.yml", tool);
    repo.write("ana.yml", "{agent_id: ana, runtime: sh, tool_set: [add]}");
    chief.ok(&["tool", "publish", "tools"]);
    chief.ok(&["agent", "apply", "ana.yml"]);
    ana.ok(&["tool", "finish", ana.ok(&["tool", "call", "add"])["call_id"].as_str().unwrap(), "3"]);
    chief.ok(&["budget", "set", "--tokens", "1m", "--per", "total"]);
    chief.ok(&["price", "set", "small", "--input", "1", "--output", "2"]);
    ana.ok(&["usage", "record", "--model", "small", "--tokens-in", "1000"]);
    fs::write(bus.home.path().join("providers.toml"), "[echo]\ncommand = ['cat']").unwrap();
    repo.write("hi.md", "---\nprompt_id: hi\neval_suite: hi.yml\n---\nGreet.");
    repo.write(
        "hi.yml",
        "{provider: echo, cases: [{eval_id: a, input: Hi, assertions: [{type: contains, value: Hi}]}]}",
    );
    chief.ok(&["prompt", "deploy", "hi.md"]);
    ana.ok(&["ask", "echo", "Hello", "--prompt-id", "hi", "--session", "talk"]);
    until("the prompt is used", || chief.ok(&["prompt", "history", "hi"])["versions"][0]["results"]["decisions"] == 1);
    ana.ok(&["memory", "add", "doc:1", "It is short."]);
    chief.ok(&[
        "decisions",
        "mark",
        ana.ok(&["decisions", "record", "triage"])["decision"]["id"].as_str().unwrap(),
        "corrected",
    ]);
    let decided = chief.ok(&["decisions", "list"])["decisions"][0]["at"].clone();
    until("the registry has heard", || chief.ok(&["agent", "show", "ana"])["agent"]["last_decision_at"] == decided);
    repo.write("card.json", r#"{"name": "remote", "url": "https://far.example"}"#);
    chief.ok(&["a2a", "add", "card.json"]);
    chief.ok(&["a2a", "expose", "ana"]);
    until("the remote agent stands ready", || chief.ok(&["status"])["agents"].to_string().contains("a2a"));
    chief.ok(&["ofp", "add", "speaker", "https://bot.example", "--speaker-uri", "tag:bot"]);
    for id in ["ended", "open"] {
        chief.ok(&["ofp", "start", "--id", id]);
        chief.ok(&["ofp", "say", "Anyone?", "--in", id]);
    }
    chief.ok(&["ofp", "close", "ended"]);
    chief.ok(&["agent", "add", "old"]);
    chief.ok(&["agent", "retire", "old"]);
    chief.ok(&["agent", "pause", "judge"]);
    ana
}

fn view(bus: &Bus) -> Vec<Value> {
    let commands = [
        &["task", "list"][..],
        &["escalations", "--all"],
        &["lease", "list"],
        &["agent", "list"],
        &["inbox", "--peek", "--as", "ana"],
        &["assumption", "list"],
        &["entity", "show", "doc:1"],
        &["cost", "--since", "2026-01-01"],
        &["tool", "stats", "--since", "2026-01-01"],
        &["budget", "list"],
        &["memory", "list"],
        &["decisions", "list"],
        &["prompt", "history", "hi"],
        &["eval", "show", "1"],
        &["provider", "history", "talk"],
        &["a2a", "list"],
        &["ofp", "list"],
        &["ofp", "show", "ended"],
        &["ofp", "show", "open"],
    ];
    commands.map(|command| bus.chief().ok(command)).into()
}

#[test]
fn a_backup_of_a_running_bus_restores_whole_and_fences_keep_rising() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let (ana, token) = (populate(&bus, &repo), bus.chief().issue("bo", "agent"));
    bus.chief().ok(&["workspace", "add", "other"]);
    let other = |bus: &Bus| bus.chief().with("CREWBUS_WORKSPACE", "other");
    let beads = (0..800)
        .map(|n| format!("{}\n", json!({ "id": format!("b{n}"), "title": "t", "description": "x".repeat(1500) })));
    fs::write(bus.mark("big"), beads.collect::<String>()).unwrap();
    other(&bus).ok(&["task", "import", "big"]);
    ana.refused(&["backup", "mine"], "forbidden");
    let (before, events, saved) = (view(&bus), bus.chief().events("task"), bus.chief().ok(&["backup", "saved"]));
    let later = ana.ok(&["lease", "acquire", "port:81"])["lease"]["fence"].as_u64();
    assert!(
        bus.chief().refused(&["restore", "saved"], "invalid")["message"].as_str().unwrap().contains("already running")
    );

    let mut copy = restored(&bus.mark("saved"));
    assert_eq!((view(&copy), copy.chief().events("task")), (before, events), "even the cursors are the same");
    copy.chief().ok(&["ledger", "verify", "--head", saved["head"].as_str().unwrap()]);
    assert!(
        copy.chief().with("CREWBUS_TOKEN", &token).ok(&["lease", "acquire", "port:81"])["lease"]["fence"].as_u64()
            > later
    );
    copy.chief().refused(&["lease", "acquire", "port:80", "--as", "judge"], "agent_paused");
    copy.chief().ok(&["workspace", "add", "other"]);
    assert_eq!(other(&copy).ok(&["status"])["tasks"]["ready"], 800);
    copy.process.terminate();
    assert!(
        copy.chief().refused(&["restore", bus.mark("saved").to_str().unwrap()], "invalid")["message"]
            .as_str()
            .unwrap()
            .contains("already holds")
    );
}

#[test]
fn verify_names_the_first_altered_missing_or_reordered_record() {
    let bus = Bus::up();
    let chief = bus.chief();
    (0..4).for_each(|n| _ = chief.add(&format!("task {n}"), &[]));
    let (head, export) =
        (chief.ok(&["ledger", "verify"])["head"].as_str().unwrap().to_owned(), chief.text(&["ledger", "export"]));
    let lines: Vec<_> = export.lines().map(str::to_owned).collect();
    let at = |n: usize| lines.iter().position(|line| line.contains(&format!("task {n}"))).unwrap();
    let seq = |n| serde_json::from_str::<Value>(&lines[at(n)]).unwrap()["seq"].clone();
    let verify = |change: &dyn Fn(&mut Vec<String>)| {
        let mut lines = lines.clone();
        change(&mut lines);
        fs::write(bus.mark("copy"), lines.join("\r\n")).unwrap();
        let error = chief.call(&["ledger", "verify", "--file", "copy", "--head", &head]).json["error"].clone();
        json!([error["problem"], error["record"]])
    };
    assert_eq!(verify(&|_| ()), json!([null, null]));
    assert_eq!(verify(&|lines| lines[at(1)] = lines[at(1)].replace("task 1", "task X")), json!(["altered", seq(1)]));
    assert_eq!(verify(&|lines| lines[at(3)] = lines[at(3)].replace("task 3", "task X")), json!(["altered", seq(3)]));
    assert_eq!(verify(&|lines| _ = lines.remove(at(1))), json!(["missing", seq(2)]));
    assert_eq!(verify(&|lines| _ = lines.remove(at(3))), json!(["missing", seq(3)]));
    assert_eq!(verify(&|lines| lines.swap(at(1), at(2))), json!(["reordered", seq(2)]));
    assert_eq!(verify(&|lines| lines.truncate(at(2))), json!(["missing", null]));

    let home = tempfile::tempdir().unwrap();
    Caller::chief(home.path()).refused(&["restore", bus.mark("copy").to_str().unwrap()], "invalid");
    assert!(!home.path().join("broker").exists());
    Bus::up().chief().refused(&["ledger", "verify", "--head", &head], "invalid");
}

#[test]
fn archiving_moves_the_history_out_and_leaves_the_state_whole() {
    let (mut bus, repo) = (Bus::up(), Repo::with_check("true"));
    let (ana, chief) = (populate(&bus, &repo), bus.chief());
    let (before, early) = (view(&bus), chief.ok(&["ledger", "verify"]));
    let archived = chief.ok(&["ledger", "archive", "first"]);
    chief.refused(&["ledger", "archive", "first"], "invalid");
    chief.ok(&["ledger", "verify", "--file", "first", "--head", early["head"].as_str().unwrap()]);
    let left = chief.ok(&["ledger", "verify", "--head", archived["head"].as_str().unwrap()]);
    assert!(
        left["records"].as_u64().unwrap() < archived["records"].as_u64().unwrap()
            && chief.events("task_done").is_empty()
    );

    ana.ok(&["lease", "check", "port:80"]);
    bus.process.kill();
    fs::remove_dir_all(bus.home.path().join("index")).unwrap();
    bus.restart();
    assert_eq!(view(&bus), before);
    chief.ok(&["ledger", "archive", "second"]);
    chief.ok(&["backup", "saved"]);
    fs::write(bus.mark("altered"), fs::read_to_string(bus.mark("saved")).unwrap().replacen("Finished", "Forged", 1))
        .unwrap();
    assert!(
        chief.refused(&["ledger", "verify", "--file", "altered"], "invalid")["message"]
            .as_str()
            .unwrap()
            .contains("checksum")
    );
    let copy = restored(&bus.mark("saved"));
    assert_eq!(view(&copy), before);
    copy.chief().ok(&["ledger", "verify"]);
}

/// Never make the sample again: add one for each new format. `SAMPLE=path` writes one with today's code.
#[tokio::test]
async fn the_sample_ledger_of_format_1_opens_whole() {
    let as_guest = async |bus: &Bus, path: &str, body: Value| {
        Bare::connect(bus.url(), &bus.chief().issue("zed", "guest")).await.unwrap().request(path, body).await
    };
    if let Some(path) = std::env::var_os("SAMPLE") {
        let (bus, repo) = (Bus::up(), Repo::with_check("true"));
        populate(&bus, &repo);
        for text in ["Open", "Canceled"] {
            as_guest(&bus, "cmd.a2a.send", json!({ "message_id": text, "text": text })).await;
        }
        as_guest(&bus, "cmd.a2a.cancel", json!({ "id": "t-4" })).await;
        bus.chief().ok(&["workspace", "add", "archived"]);
        let archived = bus.chief().with("CREWBUS_WORKSPACE", "archived");
        archived.ok(&["task", "cancel", &archived.add("Canceled", &[])]);
        archived.add("Kept", &[]);
        archived.ok(&["ledger", "archive", "archive"]);
        bus.chief().ok(&["backup", path.to_str().unwrap()]);
    }
    let bus = restored(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/ledger-format-1.jsonl"));
    let (chief, view) = (bus.chief(), Value::from(view(&bus)));
    for (pointer, expected) in [
        ("/0/tasks/0/history/0/verified_by", json!("judge")),
        ("/0/tasks/1/state", json!("blocked")),
        ("/1/escalations/0/decision/label", json!("a")),
        ("/2/leases/0/resources/1", json!("port:80")),
        ("/3/agents/1/paused", json!(true)),
        ("/4/messages/0/payload/summary", json!("Unread")),
        ("/3/agents/0/agent_task/agent_id", json!("triage")),
        ("/5/assumptions/0/state", json!("documented")),
        ("/5/assumptions/0/tasks", json!(["t-2"])),
        ("/6/policy/policy", json!("optimistic")),
        ("/6/value", json!("Written")),
        ("/3/agents/0/definition_path", json!("ana.yml")),
        ("/7/rows/0/cost_usd", json!(0.001)),
        ("/8/rows/0/calls", json!(1)),
        ("/9/budgets/0/spent", json!(1000.0)),
        ("/10/observations/0/confidence", json!(1.0)),
        ("/11/decisions/0/mark/verdict", json!("corrected")),
        ("/12/versions/0/stage", json!("live")),
        ("/13/results/0/state", json!("passed")),
        ("/14/messages/0/content", json!("Hello")),
        ("/15/remotes/0/address/url", json!("https://far.example")),
        ("/15/exposed", json!(["ana"])),
        ("/16/outsiders/0/speaker_uri", json!("tag:bot")),
        ("/17/conversation/closed", json!("chief ended it")),
        ("/18/lines/0/event/parameters/dialogEvent/features/text/tokens/0/value", json!("Anyone?")),
    ] {
        assert_eq!(view.pointer(pointer), Some(&expected), "{pointer}");
    }
    for (id, text, stage) in [("t-3", "Open", "submitted"), ("t-4", "Canceled", "canceled")] {
        let hire = &as_guest(&bus, "cmd.a2a.show", json!({ "id": id })).await["hire"];
        let latest = hire["changes"].as_array().unwrap().last().unwrap();
        assert_eq!([&hire["turns"][0]["text"], &latest["standing"]["stage"]], [text, stage]);
    }
    let agents = chief.ok(&["status"])["agents"].clone();
    let judge = agents.as_array().unwrap().iter().find(|agent| agent["agentId"] == "judge").unwrap();
    assert_eq!(
        (&judge["lifecycle"], &chief.ok(&["token", "list"])["members"][3]["roles"]),
        (&json!("offline"), &json!(["judge"]))
    );
    chief.ok(&["decide", view[1]["escalations"][1]["escalation_id"].as_str().unwrap(), "b"]);
    until("the old task goes on", || chief.task("t-2")["state"] == "ready");
    chief.ok(&["workspace", "add", "archived"]);
    assert_eq!(
        ["t-1", "t-2"].map(|id| chief.with("CREWBUS_WORKSPACE", "archived").task(id)["state"].clone()),
        ["canceled", "ready"]
    );
}
