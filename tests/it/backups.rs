//! Backing up, restoring, verifying and archiving the ledger.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::{Bare, Bus, Caller, Repo, until};

/// Leaves both finished and unfinished items in every service. Returns the agent `ana`, who holds a lease on `port:80`.
fn populate(bus: &Bus, repo: &Repo) -> Caller {
    let chief = bus.chief_in(repo);
    let ana = bus.agent("ana").at(repo.path());

    add_tasks_and_questions(&chief);
    add_role_and_entity(&chief, &ana);
    decide_first_question(&chief);
    chief.ok(&["send", "ana", "Unread"]);
    ana.ok(&["lease", "acquire", "src/**/*.rs", "port:80", "--ttl", "7d"]);
    call_a_tool(&chief, &ana, repo);
    spend_from_a_budget(&chief, &ana);
    fs::write(bus.home.path().join("providers.toml"), "[echo]\ncommand = ['cat']").unwrap();
    deploy_and_use_a_prompt(&chief, &ana, repo);
    add_observation_and_marked_decision(&chief, &ana);
    add_a2a_agents(&chief, repo);
    add_open_floor_conversations(&chief);
    chief.ok(&["agent", "add", "old"]);
    chief.ok(&["agent", "retire", "old"]);
    chief.ok(&["agent", "pause", "judge"]);

    ana
}

/// Finishes one task, blocks another on a question, and asks a question about no task.
fn add_tasks_and_questions(chief: &Caller) {
    chief.add("Finished", &["--files", "done.txt"]);

    // While this task is unfinished, the bus does not ask about shipping.
    chief.ok(&["assumption", "add", "api", "It pages."]);
    let waiting_task = chief.add("Waiting", &["--assumes", "api"]);
    chief.ok(&["assumption", "confirm", "api", "--docs", "The guide says so."]);

    let escalate = ["escalate", "--impact", "Little.", "--option", "a", "--option", "b"];
    chief.ok(&[&escalate[..], &["--summary", "Which?"]].concat());
    chief.ok(&[&escalate[..], &["--summary", "And this?", "--task", &waiting_task]].concat());

    chief.work_until_idle("touch done.txt");
}

fn add_role_and_entity(chief: &Caller, ana: &Caller) {
    chief.ok(&["role", "assign", "ana", "triage"]);
    chief.ok(&["policy", "set", "doc", "optimistic"]);
    ana.ok(&["entity", "write", "doc:1", "Written", "--revision", "0"]);
}

/// The Chief asked the question, so the Chief also gets the answer, and reads it.
fn decide_first_question(chief: &Caller) {
    let questions = chief.questions();
    chief.ok(&["decide", questions[0]["escalation_id"].as_str().unwrap(), "a"]);
    chief.ok(&["inbox", "--wait", "80s"]);
}

fn call_a_tool(chief: &Caller, ana: &Caller, repo: &Repo) {
    let tool = "{tool_id: add, version: 1, description: Adds., pattern: runtime_native, runtime: sh, \
                input_schema: {}, output_schema: {}}";
    repo.write("tools/add.yml", tool);
    repo.write("ana.yml", "{agent_id: ana, runtime: sh, tool_set: [add]}");
    chief.ok(&["tool", "publish", "tools"]);
    chief.ok(&["agent", "apply", "ana.yml"]);

    let call = ana.ok(&["tool", "call", "add"]);
    ana.ok(&["tool", "finish", call["call_id"].as_str().unwrap(), "3"]);
}

fn spend_from_a_budget(chief: &Caller, ana: &Caller) {
    chief.ok(&["budget", "set", "--tokens", "1m", "--per", "total"]);
    chief.ok(&["price", "set", "small", "--input", "1", "--output", "2"]);
    ana.ok(&["usage", "record", "--model", "small", "--tokens-in", "1000"]);
}

/// Needs a provider named `echo`.
fn deploy_and_use_a_prompt(chief: &Caller, ana: &Caller, repo: &Repo) {
    let suite = "{provider: echo, cases: [{eval_id: a, input: Hi, assertions: [{type: contains, value: Hi}]}]}";
    repo.write("hi.md", "---\nprompt_id: hi\neval_suite: hi.yml\n---\nGreet.");
    repo.write("hi.yml", suite);
    chief.ok(&["prompt", "deploy", "hi.md"]);

    ana.ok(&["ask", "echo", "Hello", "--prompt-id", "hi", "--session", "talk"]);
    until("the prompt is used", || chief.ok(&["prompt", "history", "hi"])["versions"][0]["results"]["decisions"] == 1);
}

fn add_observation_and_marked_decision(chief: &Caller, ana: &Caller) {
    ana.ok(&["memory", "add", "doc:1", "It is short."]);

    let recorded = ana.ok(&["decisions", "record", "triage"]);
    chief.ok(&["decisions", "mark", recorded["decision"]["id"].as_str().unwrap(), "corrected"]);
    let decided_at = chief.ok(&["decisions", "list"])["decisions"][0]["at"].clone();
    until("the registry knows of the decision", || {
        chief.ok(&["agent", "show", "ana"])["agent"]["last_decision_at"] == decided_at
    });
}

fn add_a2a_agents(chief: &Caller, repo: &Repo) {
    repo.write("card.json", r#"{"name": "remote", "url": "https://far.example"}"#);
    chief.ok(&["a2a", "add", "card.json"]);
    chief.ok(&["a2a", "expose", "ana"]);
    until("the remote agent is listed", || chief.ok(&["status"])["agents"].to_string().contains("a2a"));
}

fn add_open_floor_conversations(chief: &Caller) {
    chief.ok(&["ofp", "add", "speaker", "https://bot.example", "--speaker-uri", "tag:bot"]);
    for id in ["ended", "open"] {
        chief.ok(&["ofp", "start", "--id", id]);
        chief.ok(&["ofp", "say", "Anyone?", "--in", id]);
    }
    chief.ok(&["ofp", "close", "ended"]);
}

/// The replies to commands that together show all that `populate` has left, by command.
fn visible_state(bus: &Bus) -> Value {
    let commands = [
        "task list",
        "escalations --all",
        "lease list",
        "agent list",
        "inbox --peek --as ana",
        "assumption list",
        "entity show doc:1",
        "cost --since 2026-01-01",
        "tool stats --since 2026-01-01",
        "budget list",
        "memory list",
        "decisions list",
        "prompt history hi",
        "eval show 1",
        "provider history talk",
        "a2a list",
        "ofp list",
        "ofp show ended",
        "ofp show open",
    ];

    let mut replies = json!({});
    for command in commands {
        let args: Vec<_> = command.split(' ').collect();
        replies[command] = bus.chief().ok(&args);
    }
    replies
}

/// Adds a workspace, or starts serving one that was restored. Returns its Chief.
fn add_workspace(bus: &Bus, name: &str) -> Caller {
    bus.chief().ok(&["workspace", "add", name]);
    bus.chief().with("CREWBUS_WORKSPACE", name)
}

fn acquire_fence(caller: &Caller, resource: &str) -> u64 {
    caller.ok(&["lease", "acquire", resource])["lease"]["fence"].as_u64().unwrap()
}

#[test]
fn a_backup_of_a_running_bus_restores_whole_and_fences_keep_rising() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief();
    let ana = populate(&bus, &repo);
    let bo_token = chief.issue("bo", "agent");

    // A second workspace holds a large import.
    let other_chief = add_workspace(&bus, "other");
    let mut issues = String::new();
    for number in 0..800 {
        let issue = json!({ "id": format!("b{number}"), "title": "t", "description": "x".repeat(1500) });
        issues.push_str(&format!("{issue}\n"));
    }
    fs::write(bus.mark("big"), issues).unwrap();
    other_chief.ok(&["task", "import", "big"]);

    // Only the Chief can make a backup. The bus goes on after it, and cannot be restored over while it runs.
    ana.refused(&["backup", "mine"], "forbidden");
    let state_before = visible_state(&bus);
    let events_before = chief.events("task");
    let backup = chief.ok(&["backup", "saved"]);
    let fence_after_backup = acquire_fence(&ana, "port:81");
    assert!(chief.refusal_message(&["restore", "saved"], "invalid").contains("already running"));

    // The restored bus has the same state and the same history.
    let backup_file = bus.mark("saved");
    let mut restored = Bus::restored_from(&backup_file);
    let restored_chief = restored.chief();
    assert_eq!(visible_state(&restored), state_before);
    assert_eq!(restored_chief.events("task"), events_before, "even the cursors are the same");
    restored_chief.ok(&["ledger", "verify", "--head", backup["head"].as_str().unwrap()]);

    // Tokens and pauses still hold, and a new fence is higher even than one that the backup does not know of.
    let bo = restored_chief.with("CREWBUS_TOKEN", &bo_token);
    assert!(acquire_fence(&bo, "port:81") > fence_after_backup);
    restored_chief.refused(&["lease", "acquire", "port:80", "--as", "judge"], "agent_paused");

    // The second workspace is there too.
    let restored_other_chief = add_workspace(&restored, "other");
    assert_eq!(restored_other_chief.ok(&["status"])["tasks"]["ready"], 800);

    // A stopped bus that has a ledger cannot be restored over either.
    restored.process.terminate();
    let message = restored_chief.refusal_message(&["restore", backup_file.to_str().unwrap()], "invalid");
    assert!(message.contains("already holds"));
}

#[test]
fn verify_names_the_first_altered_missing_or_reordered_record() {
    let bus = Bus::up();
    let chief = bus.chief();
    for number in 0..4 {
        chief.add(&format!("task {number}"), &[]);
    }
    let head = chief.ok(&["ledger", "verify"])["head"].as_str().unwrap().to_owned();
    let export: Vec<_> = chief.text(&["ledger", "export"]).lines().map(str::to_owned).collect();

    // Where the record that added a task is: its line in the export, and its sequence number in the ledger.
    let line_of = |task: usize| export.iter().position(|line| line.contains(&format!("task {task}"))).unwrap();
    let seq_of = |task: usize| serde_json::from_str::<Value>(&export[line_of(task)]).unwrap()["seq"].clone();
    let alter = |lines: &mut Vec<String>, task: usize| {
        let line = &mut lines[line_of(task)];
        *line = line.replace(&format!("task {task}"), "task X");
    };
    let remove = |lines: &mut Vec<String>, task: usize| {
        lines.remove(line_of(task));
    };
    // Verifies an edited copy of the export, and returns the problem and the record that the error names.
    let verify_after = |edit: &dyn Fn(&mut Vec<String>)| {
        let mut lines = export.clone();
        edit(&mut lines);
        fs::write(bus.mark("copy"), lines.join("\r\n")).unwrap();
        let reply = chief.call(&["ledger", "verify", "--file", "copy", "--head", &head]).json;
        json!([reply["error"]["problem"], reply["error"]["record"]])
    };

    assert_eq!(verify_after(&|_| ()), json!([null, null]));
    assert_eq!(verify_after(&|lines| alter(lines, 1)), json!(["altered", seq_of(1)]));
    assert_eq!(verify_after(&|lines| alter(lines, 3)), json!(["altered", seq_of(3)]));
    assert_eq!(verify_after(&|lines| remove(lines, 1)), json!(["missing", seq_of(2)]));
    assert_eq!(verify_after(&|lines| remove(lines, 3)), json!(["missing", seq_of(3)]));
    assert_eq!(verify_after(&|lines| lines.swap(line_of(1), line_of(2))), json!(["reordered", seq_of(2)]));
    assert_eq!(verify_after(&|lines| lines.truncate(line_of(2))), json!(["missing", null]));

    // The last copy, which is truncated, is not restored even in part.
    let home = tempfile::tempdir().unwrap();
    Caller::chief(home.path()).refused(&["restore", bus.mark("copy").to_str().unwrap()], "invalid");
    assert!(!home.path().join("broker").exists());

    // Another bus's ledger does not have this head.
    let other_bus = Bus::up();
    other_bus.chief().refused(&["ledger", "verify", "--head", &head], "invalid");
}

#[test]
fn archiving_moves_the_history_out_and_leaves_the_state_whole() {
    let mut bus = Bus::up();
    let repo = Repo::with_check("true");
    let ana = populate(&bus, &repo);
    let chief = bus.chief();
    let state_before = visible_state(&bus);
    let ledger_before = chief.ok(&["ledger", "verify"]);

    // The history moves to a file, which a second archive may not overwrite. Both parts verify.
    let archive = chief.ok(&["ledger", "archive", "first"]);
    chief.refused(&["ledger", "archive", "first"], "invalid");
    chief.ok(&["ledger", "verify", "--file", "first", "--head", ledger_before["head"].as_str().unwrap()]);
    let ledger_after = chief.ok(&["ledger", "verify", "--head", archive["head"].as_str().unwrap()]);
    assert!(ledger_after["records"].as_u64().unwrap() < archive["records"].as_u64().unwrap());
    assert!(chief.events("task_done").is_empty());

    // The state is whole, even when the bus has only the ledger to rebuild it from.
    ana.ok(&["lease", "check", "port:80"]);
    bus.crash_and_restart_without_index();
    assert_eq!(visible_state(&bus), state_before);

    // A backup of an archived ledger holds checkpoints, and a change to one is noticed.
    chief.ok(&["ledger", "archive", "second"]);
    chief.ok(&["backup", "saved"]);
    let backup = fs::read_to_string(bus.mark("saved")).unwrap();
    fs::write(bus.mark("altered"), backup.replacen("Finished", "Forged", 1)).unwrap();
    assert!(chief.refusal_message(&["ledger", "verify", "--file", "altered"], "invalid").contains("checksum"));

    // The unchanged backup restores whole.
    let restored = Bus::restored_from(&bus.mark("saved"));
    assert_eq!(visible_state(&restored), state_before);
    restored.chief().ok(&["ledger", "verify"]);
}

/// Sends a request as `zed`, an outside caller with the role `guest`.
async fn request_as_guest(bus: &Bus, path: &str, body: Value) -> Value {
    let token = bus.chief().issue("zed", "guest");
    let guest = Bare::connect(bus.url(), &token).await.unwrap();
    guest.request(path, body).await
}

/// Writes a sample backup in the current format.
async fn write_sample(path: &str) {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    populate(&bus, &repo);

    for text in ["Open", "Canceled"] {
        request_as_guest(&bus, "cmd.a2a.send", json!({ "message_id": text, "text": text })).await;
    }
    request_as_guest(&bus, "cmd.a2a.cancel", json!({ "id": "t-4" })).await;

    let archived_chief = add_workspace(&bus, "archived");
    let canceled_task = archived_chief.add("Canceled", &[]);
    archived_chief.ok(&["task", "cancel", &canceled_task]);
    archived_chief.add("Kept", &[]);
    archived_chief.ok(&["ledger", "archive", "archive"]);

    bus.chief().ok(&["backup", path]);
}

fn assert_is_state_of_sample(state: &Value) {
    let first_utterance = "/lines/0/event/parameters/dialogEvent/features/text/tokens/0/value";
    for (command, pointer, expected) in [
        ("task list", "/tasks/0/history/0/verified_by", json!("judge")),
        ("task list", "/tasks/1/state", json!("blocked")),
        ("escalations --all", "/escalations/0/decision/label", json!("a")),
        ("lease list", "/leases/0/resources/1", json!("port:80")),
        ("agent list", "/agents/1/paused", json!(true)),
        ("agent list", "/agents/0/agent_task/agent_id", json!("triage")),
        ("agent list", "/agents/0/definition_path", json!("ana.yml")),
        ("inbox --peek --as ana", "/messages/0/payload/summary", json!("Unread")),
        ("assumption list", "/assumptions/0/state", json!("documented")),
        ("assumption list", "/assumptions/0/tasks", json!(["t-2"])),
        ("entity show doc:1", "/policy/policy", json!("optimistic")),
        ("entity show doc:1", "/value", json!("Written")),
        ("cost --since 2026-01-01", "/rows/0/cost_usd", json!(0.001)),
        ("tool stats --since 2026-01-01", "/rows/0/calls", json!(1)),
        ("budget list", "/budgets/0/spent", json!(1000.0)),
        ("memory list", "/observations/0/confidence", json!(1.0)),
        ("decisions list", "/decisions/0/mark/verdict", json!("corrected")),
        ("prompt history hi", "/versions/0/stage", json!("live")),
        ("eval show 1", "/results/0/state", json!("passed")),
        ("provider history talk", "/messages/0/content", json!("Hello")),
        ("a2a list", "/remotes/0/address/url", json!("https://far.example")),
        ("a2a list", "/exposed", json!(["ana"])),
        ("ofp list", "/outsiders/0/speaker_uri", json!("tag:bot")),
        ("ofp show ended", "/conversation/closed", json!("chief ended it")),
        ("ofp show open", first_utterance, json!("Anyone?")),
    ] {
        assert_eq!(state[command].pointer(pointer), Some(&expected), "{command}: {pointer}");
    }
}

/// Never regenerate this sample: add another for each new format. With `SAMPLE=path`, the test first writes one there.
#[tokio::test]
async fn the_sample_ledger_of_format_1_opens_whole() {
    if let Some(path) = std::env::var_os("SAMPLE") {
        write_sample(path.to_str().unwrap()).await;
    }

    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/ledger-format-1.jsonl");
    let bus = Bus::restored_from(&sample);
    let chief = bus.chief();
    let state = visible_state(&bus);
    assert_is_state_of_sample(&state);

    // The outside caller still sees its tasks.
    for (id, text, stage) in [("t-3", "Open", "submitted"), ("t-4", "Canceled", "canceled")] {
        let reply = request_as_guest(&bus, "cmd.a2a.show", json!({ "id": id })).await;
        let inbound_task = &reply["hire"];
        let last_change = inbound_task["changes"].as_array().unwrap().last().unwrap();
        assert_eq!(inbound_task["turns"][0]["text"], text);
        assert_eq!(last_change["standing"]["stage"], stage);
    }

    // The judge's status and token role are kept.
    let status = chief.ok(&["status"]);
    let judge = status["agents"].as_array().unwrap().iter().find(|agent| agent["agentId"] == "judge").unwrap();
    assert_eq!(judge["lifecycle"], "offline");
    assert_eq!(chief.ok(&["token", "list"])["members"][3]["roles"], json!(["judge"]));

    // The open question can be answered, and that unblocks its task.
    let open_question = &state["escalations --all"]["escalations"][1];
    chief.ok(&["decide", open_question["escalation_id"].as_str().unwrap(), "b"]);
    chief.until_task("t-2", "ready");

    // The workspace that was archived opens from its checkpoints.
    let archived_chief = add_workspace(&bus, "archived");
    assert_eq!(archived_chief.task("t-1")["state"], "canceled");
    assert_eq!(archived_chief.task("t-2")["state"], "ready");
}
