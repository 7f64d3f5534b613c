//! What reaches the Chief, and what an answer does.

use std::{
    fs::{self, File},
    io::{Read, Write},
    sync::{Arc, Mutex},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use serde_json::{Value, json};

use crate::support::{Bus, Caller, Repo, until};

fn ask(agent: &Caller, summary: &str, flags: &[&str]) -> String {
    let question = ["escalate", "--summary", summary, "--impact", "Some.", "--option", "yes", "--option", "no"];
    agent.ok(&[&question, flags].concat())["escalation"]["escalation_id"].as_str().unwrap().to_owned()
}

/// Types each of the keys once its prompt has been shown. Gives what was shown.
fn on_a_terminal(chief: &Caller, command: &str, steps: &[(&str, &str)]) -> String {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let screen = || terminal.slave.try_clone().unwrap();
    let mut process = chief.command().arg(command).stdin(screen()).stdout(screen()).spawn().unwrap();
    drop(terminal.slave);
    let (mut keyboard, mut shown) = (File::from(terminal.master), String::new());
    for (prompt, keys) in steps {
        let from = shown.len();
        while !shown[from..].contains(prompt) {
            let mut bytes = [0; 4096];
            let read = keyboard.read(&mut bytes).unwrap();
            shown += &String::from_utf8_lossy(&bytes[..read]);
        }
        keyboard.write_all(keys.as_bytes()).unwrap();
    }
    assert!(process.wait().unwrap().success());
    shown
}

#[test]
fn a_terminal_takes_a_workers_question_through_a_review_by_hand_to_shipping() {
    let (bus, repo) = (Bus::up(), Repo::with_check("false"));
    let (chief, ana) = (bus.chief_in(&repo), bus.agent("ana").at(repo.path()));
    let id = chief.add("Paint", &["--check", "none"]);
    ana.ok(&["task", "claim", &id]);
    ana.ok(&["task", "ask", &id, "Which colour?"]);
    assert_eq!(chief.ok(&["status"])["needs_you"][0]["next"], "crewbus task reply t-1 TEXT");
    assert!(on_a_terminal(&chief, "chief", &[("and then Enter", "Blue\n")]).contains("Which colour?"));
    chief.work_until_idle("grep -o Blue > colour");
    chief.ok(&["task", "verify", &id, "--pass", "--evidence", "It is blue"]);
    chief.ok(&["judge", "--until-idle"]);
    on_a_terminal(&chief, "ship", &[("1 to go", "1")]);
    assert_eq!(fs::read_to_string(repo.path().join("colour")).unwrap(), "Blue\n");
}

#[test]
fn one_option_an_unknown_label_and_a_second_decision_are_each_refused_clearly() {
    let bus = Bus::up();
    let (chief, ana) = (bus.chief(), bus.agent("ana"));
    let said =
        |caller: &Caller, args: &[&str], code| caller.refused(args, code)["message"].as_str().unwrap().to_owned();
    let one = ["escalate", "--summary", "May I?", "--impact", "Some.", "--option", "yes"];
    assert!(said(&ana, &one, "invalid").contains("two or more"));
    let id = ask(&ana, "May I?", &[]);
    assert!(said(&chief, &["decide", &id, "maybe"], "invalid").contains("choose one of yes, no"));
    chief.answer("no");
    assert!(said(&chief, &["decide", &id, "yes"], "already_decided").contains(r#"already decided as "no""#));
}

#[test]
fn one_answer_resumes_the_task_of_everyone_who_asked() {
    let bus = Bus::up();
    let (chief, agents) = (bus.chief(), ["ana", "bo", "cy"].map(|name| bus.agent(name)));
    for (agent, words) in agents.iter().zip(["Tabs?", "Do we indent with tabs?", "Tabs, then?"]) {
        let id = chief.add("work", &[]);
        agent.ok(&["task", "claim", &id]);
        ask(agent, words, &["--task", &id, "--topic", "indentation"]);
    }
    chief.answer("yes");
    for (agent, id) in agents.iter().zip(["t-1", "t-2", "t-3"]) {
        assert_eq!(agent.ok(&["task", "claim", id])["task"]["decisions"][0]["label"], "yes");
        assert_eq!(agent.ok(&["inbox", "--wait", "80s"])["messages"][0]["payload"]["decision"]["label"], "yes");
    }
}

#[test]
fn the_terminal_inbox_puts_the_most_blocking_first_and_takes_a_key() {
    let bus = Bus::up();
    let (chief, ana) = (bus.chief(), bus.agent("ana"));
    let (idle, id) = (ask(&ana, "An idle \u{1b}[2J question?", &[]), chief.add("work", &[]));
    ana.ok(&["task", "claim", &id]);
    let pressing = ask(&ana, "A pressing question?", &["--task", &id]);

    let keys = [("2 to go", "n"), ("and then Enter", "Be quick.\n"), ("2 to go", "2"), ("1 to go", "q")];
    assert!(!on_a_terminal(&chief, "chief", &keys).contains("\u{1b}[2J"));
    let decision = &ana.ok(&["decision", &pressing])["escalation"]["decision"];
    assert_eq!((&decision["label"], &decision["note"]), (&json!("no"), &json!("Be quick.")));
    assert_eq!(chief.only_question()["escalation_id"], idle);
}

#[test]
fn an_approval_ships_its_one_commit_and_never_touches_an_edit_in_the_way() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let (chief, script) = (bus.chief_in(&repo), r#"echo crew > "$CREWBUS_TASK_TITLE""#);
    // While this is unfinished, the bus does not ask by itself.
    chief.ok(&["task", "claim", &chief.add("kept back", &[])]);
    chief.ok(&["escalate", "--task", "t-1", "--summary", "?", "--impact", "", "--option", "a", "--option", "b"]);
    let ship = || chief.ok(&["ship"])["escalation"]["escalation_id"].as_str().unwrap().to_owned();
    chief.add("first", &[]);
    chief.work_until_idle(script);
    let first = ship();
    assert_eq!(ship(), first);
    chief.add("second", &[]);
    chief.work_until_idle(script);
    bus.agent("bo").at(repo.path()).refused(&["decide", &first, "merge"], "forbidden");
    chief.ok(&["decide", &first, "merge"]);
    assert_eq!(["first", "second"].map(|file| repo.path().join(file).exists()), [true, false]);

    let mine = repo.write("second", "mine");
    assert_eq!(chief.ok(&["decide", &ship(), "merge"])["problems"].as_array().unwrap().len(), 1);
    assert_eq!(fs::read_to_string(&mine).unwrap(), "mine");
    fs::remove_file(&mine).unwrap();
    chief.ok(&["judge", "--until-idle"]);
    assert!(!mine.exists(), "the approval was spent");

    repo.commit(&[("users", "")]);
    chief.ok(&["task", "cancel", "t-1"]);
    until("the bus asks", || chief.questions().iter().any(|item| item["escalation_type"] == "shippability_assessment"));
    chief.answer("merge");
    assert_eq!(repo.git(&["ls-files", "first", "second", "users"]), "first\nsecond\nusers");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notice_is_retried_and_throttled_and_a_restart_loses_none() {
    let (mut bus, received) = (Bus::up(), Arc::new(Mutex::new(Vec::new())));
    let (listener, record) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), received.clone());
    let url = format!("http://{}/secret-hook", listener.local_addr().unwrap());
    let hook = post(async move |Json(body): Json<Value>| {
        let mut all = record.lock().unwrap();
        all.push(body["text"].as_str().unwrap().to_owned());
        if all.len() == 1 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
    });
    tokio::spawn(axum::serve(listener, Router::new().route("/secret-hook", hook)).into_future());
    let (chief, ana, notices) = (bus.chief(), bus.agent("ana"), || received.lock().unwrap().clone());
    ana.refused(&["notify", "set", "--slack", &url], "forbidden");
    chief.ok(&["notify", "set", "--slack", &url, "--throttle", "1h"]);
    ask(&ana, "First, <!channel>?", &[]);
    until("it has gone out", || chief.events("escalation_noticed").len() == 1);
    assert!(notices()[1].contains("First, &lt;!channel&gt;?") && !bus.process.stderr().contains("secret-hook"));
    ["Second?", "Third?"].iter().for_each(|summary| _ = ask(&ana, summary, &[]));
    assert_eq!(notices().len(), 2);

    let command = format!("cat > '{0}.new'; mv '{0}.new' '{0}'", bus.mark("notice").display());
    chief.ok(&["notify", "set", "--command", &command]);
    bus.crash_and_restart();
    until("the command has run", || bus.mark("notice").exists());
    let notice: Value = serde_json::from_slice(&fs::read(bus.mark("notice")).unwrap()).unwrap();
    assert_eq!((notice["escalations"].as_array().unwrap().len(), notices().len()), (2, 2));
}

#[test]
fn row_18_a_canceled_blocker_gives_the_owner_one_choice() {
    let bus = Bus::up();
    let chief = bus.chief();
    for (label, expected) in [("proceed", "ready"), ("cancel", "canceled")] {
        let blocker = chief.add("blocker", &[]);
        let dependents = [(); 2].map(|()| chief.add("dependent", &["--after", &blocker]));
        chief.ok(&["task", "cancel", &blocker]);
        let states = || dependents.each_ref().map(|id| chief.task(id)["state"].clone());
        assert_eq!(
            (&chief.only_question()["affects"], states()),
            (&json!(dependents), ["blocked"; 2].map(Value::from))
        );
        chief.answer(label);
        assert_eq!(states(), [expected; 2]);
    }
}

#[test]
fn a_date_that_cannot_hold_is_moved_by_the_answer() {
    let bus = Bus::up();
    let (chief, soon) = (bus.chief(), (chrono::Utc::now() + chrono::TimeDelta::hours(1)).to_rfc3339());
    let id = chief.add("Long", &["--estimate", "3h", "--due", &soon]);
    let before = chief.task(&id)["due"].clone();
    chief.answer("postpone");
    assert!(chief.task(&id)["due"].as_str() > before.as_str());
}
