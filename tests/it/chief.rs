//! The questions that reach the Chief, and what each answer does.

use std::{
    fs::{self, File},
    io::{Read, Write},
    sync::{Arc, Mutex},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use serde_json::{Value, json};

use crate::support::{Bus, Caller, Repo, until};

/// Asks the Chief a question with the options `yes` and `no`, and returns its id.
fn ask(agent: &Caller, summary: &str, flags: &[&str]) -> String {
    let question = ["escalate", "--summary", summary, "--impact", "Some.", "--option", "yes", "--option", "no"];
    escalation_id(&agent.ok(&[&question, flags].concat()))
}

/// Runs `crewbus ship`, and returns the id of the question that asks for approval.
fn ask_to_ship(chief: &Caller) -> String {
    escalation_id(&chief.ok(&["ship"]))
}

fn escalation_id(reply: &Value) -> String {
    reply["escalation"]["escalation_id"].as_str().unwrap().to_owned()
}

/// Runs a command on a terminal, and returns what it showed. Each step waits for a prompt and then types some keys.
fn run_on_terminal(chief: &Caller, command: &str, steps: &[(&str, &str)]) -> String {
    let pty = nix::pty::openpty(None, None).unwrap();
    let stdin = pty.slave.try_clone().unwrap();
    let mut process = chief.command().arg(command).stdin(stdin).stdout(pty.slave).spawn().unwrap();

    let mut terminal = File::from(pty.master);
    let mut shown = String::new();
    for (prompt, keys) in steps {
        let step_start = shown.len();
        while !shown[step_start..].contains(prompt) {
            let mut buffer = [0; 4096];
            let length = terminal.read(&mut buffer).unwrap();
            shown += &String::from_utf8_lossy(&buffer[..length]);
        }
        terminal.write_all(keys.as_bytes()).unwrap();
    }

    assert!(process.wait().unwrap().success());
    shown
}

/// A stand-in for a Slack webhook. It answers the first request with an error, and accepts the rest.
struct FlakyWebhook {
    url: String,
    received: Arc<Mutex<Vec<String>>>,
}

impl FlakyWebhook {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/secret-hook", listener.local_addr().unwrap());
        let webhook = Self { url, received: Arc::default() };

        let received = webhook.received.clone();
        let handler = post(async move |Json(body): Json<Value>| {
            let mut texts = received.lock().unwrap();
            texts.push(body["text"].as_str().unwrap().to_owned());
            if texts.len() == 1 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
        });
        tokio::spawn(axum::serve(listener, Router::new().route("/secret-hook", handler)).into_future());
        webhook
    }

    /// The text of each request so far, including the one that failed.
    fn texts(&self) -> Vec<String> {
        self.received.lock().unwrap().clone()
    }
}

#[test]
fn damaged_notice_settings_are_reported_and_not_taken_for_notices_being_off() {
    let bus = Bus::up();
    let chief = bus.chief();
    chief.ok(&["notify", "set", "--command", "true"]);
    fs::write(bus.home.path().join("notify/main.json"), "{").unwrap();

    let output = chief.command().args(["notify", "test"]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert!(error.contains("cannot read") && error.contains("notify/main.json"), "{output:?}");

    // Setting them again repairs the file.
    chief.ok(&["notify", "set", "--command", "true"]);
    chief.ok(&["notify", "test"]);
}

#[test]
fn a_table_is_not_wrapped_on_a_terminal_whose_size_was_never_set() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    bus.agent("ana").at(repo.path()).ok(&["lease", "acquire", "greeting.txt"]);

    let shown = run_on_terminal(&chief, "status", &[("greeting.txt", "")]);
    assert!(shown.contains("RESOURCES"), "{shown}");
}

#[test]
fn the_chief_answers_a_worker_on_a_terminal_reviews_the_work_and_ships_it() {
    let bus = Bus::up();
    let repo = Repo::with_check("false");
    let chief = bus.chief_in(&repo);
    let ana = bus.agent("ana").at(repo.path());
    let id = chief.add("Paint", &["--check", "none"]);

    // ana asks, and the Chief types the answer.
    ana.ok(&["task", "claim", &id]);
    ana.ok(&["task", "ask", &id, "Which colour?"]);
    assert_eq!(chief.ok(&["status"])["needs_you"][0]["next"], "crewbus task reply t-1 TEXT");
    let shown = run_on_terminal(&chief, "chief", &[("and then Enter", "Blue\n")]);
    assert!(shown.contains("Which colour?"));

    // The next attempt finds the answer in its brief. The task has no check, so the Chief gives the verdict.
    chief.work_until_idle("grep -o Blue > colour");
    chief.ok(&["task", "verify", &id, "--pass", "--evidence", "It is blue"]);
    chief.ok(&["judge", "--until-idle"]);

    run_on_terminal(&chief, "ship", &[("1 to go", "1")]);
    assert_eq!(fs::read_to_string(repo.path().join("colour")).unwrap(), "Blue\n");
}

#[test]
fn one_option_an_unknown_label_and_a_second_decision_are_each_refused_clearly() {
    let bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");

    let error = ana.refused(&["escalate", "--summary", "May I?", "--impact", "Some.", "--option", "yes"], "invalid");
    assert!(error["message"].as_str().unwrap().contains("two or more"), "{error}");

    let id = ask(&ana, "May I?", &[]);
    let error = chief.refused(&["decide", &id, "maybe"], "invalid");
    assert!(error["message"].as_str().unwrap().contains("choose one of yes, no"), "{error}");

    chief.answer("no");
    let error = chief.refused(&["decide", &id, "yes"], "already_decided");
    assert!(error["message"].as_str().unwrap().contains(r#"already decided as "no""#), "{error}");
}

#[test]
fn one_answer_resumes_the_task_of_everyone_who_asked() {
    let bus = Bus::up();
    let chief = bus.chief();
    let agents = ["ana", "bo", "cy"].map(|name| bus.agent(name));

    // Each agent uses different words, and the same topic.
    for (agent, summary) in agents.iter().zip(["Tabs?", "Do we indent with tabs?", "Tabs, then?"]) {
        let id = chief.add("work", &[]);
        agent.ok(&["task", "claim", &id]);
        ask(agent, summary, &["--task", &id, "--topic", "indentation"]);
    }

    chief.answer("yes");

    for (agent, id) in agents.iter().zip(["t-1", "t-2", "t-3"]) {
        assert_eq!(agent.ok(&["task", "claim", id])["task"]["decisions"][0]["label"], "yes");
        assert_eq!(agent.ok(&["inbox", "--wait", "80s"])["messages"][0]["payload"]["decision"]["label"], "yes");
    }
}

#[test]
fn the_terminal_inbox_shows_the_most_blocking_question_first_and_one_key_answers_it() {
    let bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");

    // The older question blocks nothing, and holds the escape sequence that clears a screen. The newer blocks a task.
    let idle_question = ask(&ana, "An idle \u{1b}[2J question?", &[]);
    let id = chief.add("work", &[]);
    ana.ok(&["task", "claim", &id]);
    let blocking_question = ask(&ana, "A pressing question?", &["--task", &id]);

    // The Chief adds a note to the first question shown, picks its second option, and quits.
    let steps = [("2 to go", "n"), ("and then Enter", "Be quick.\n"), ("2 to go", "2"), ("1 to go", "q")];
    let shown = run_on_terminal(&chief, "chief", &steps);
    assert!(!shown.contains("\u{1b}[2J"));

    let decision = &ana.ok(&["decision", &blocking_question])["escalation"]["decision"];
    assert_eq!(decision["label"], "no");
    assert_eq!(decision["note"], "Be quick.");
    assert_eq!(chief.only_question()["escalation_id"], idle_question);
}

#[test]
fn an_approval_ships_only_the_approved_commit_and_never_overwrites_the_users_edit() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let script = r#"echo crew > "$CREWBUS_TASK_TITLE""#;

    // While this task is unfinished, the bus does not offer to ship by itself.
    let unfinished = chief.add("kept back", &[]);
    chief.ok(&["task", "claim", &unfinished]);
    chief.ok(&["escalate", "--task", "t-1", "--summary", "?", "--impact", "", "--option", "a", "--option", "b"]);

    // Asking twice about the same work makes one question.
    chief.add("first", &[]);
    chief.work_until_idle(script);
    let first_question = ask_to_ship(&chief);
    assert_eq!(ask_to_ship(&chief), first_question);

    // Only the Chief may approve, and the approval does not cover work that was merged after the question.
    chief.add("second", &[]);
    chief.work_until_idle(script);
    bus.agent("bo").at(repo.path()).refused(&["decide", &first_question, "merge"], "forbidden");
    chief.ok(&["decide", &first_question, "merge"]);
    assert!(repo.path().join("first").exists());
    assert!(!repo.path().join("second").exists());

    // A file of the user's is in the way. It is left alone, and the merge is not tried again later.
    let users_file = repo.write("second", "mine");
    let second_question = ask_to_ship(&chief);
    let reply = chief.ok(&["decide", &second_question, "merge"]);
    assert_eq!(reply["problems"].as_array().unwrap().len(), 1);
    assert_eq!(fs::read_to_string(&users_file).unwrap(), "mine");
    fs::remove_file(&users_file).unwrap();
    chief.ok(&["judge", "--until-idle"]);
    assert!(!users_file.exists(), "the approval was spent");

    // Once no task is unfinished, the bus asks by itself, and the merge keeps the user's newer commit.
    repo.commit(&[("users", "")]);
    chief.ok(&["task", "cancel", "t-1"]);
    until("the bus offers to ship", || {
        chief.questions().iter().any(|question| question["escalation_type"] == "shippability_assessment")
    });
    chief.answer("merge");
    assert_eq!(repo.git(&["ls-files", "first", "second", "users"]), "first\nsecond\nusers");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notice_is_retried_and_throttled_and_a_restart_loses_none() {
    let mut bus = Bus::up();
    let webhook = FlakyWebhook::start().await;
    let chief = bus.chief();
    let ana = bus.agent("ana");
    ana.refused(&["notify", "set", "--slack", &webhook.url], "forbidden");
    chief.ok(&["notify", "set", "--slack", &webhook.url, "--throttle", "1h"]);

    // The first notice arrives at the second try. Its markup is escaped, and the webhook's URL is not logged.
    ask(&ana, "First, <!channel>?", &[]);
    until("the notice has been sent", || chief.events("escalation_noticed").len() == 1);
    assert!(webhook.texts()[1].contains("First, &lt;!channel&gt;?"));
    assert!(!bus.process.stderr().contains("secret-hook"));

    // The throttle holds back the next two questions.
    ask(&ana, "Second?", &[]);
    ask(&ana, "Third?", &[]);
    assert_eq!(webhook.texts().len(), 2);

    // A command replaces the webhook, and gets both questions although the bus crashes.
    let notice_file = bus.mark("notice");
    let command = format!("cat > '{0}.new'; mv '{0}.new' '{0}'", notice_file.display());
    chief.ok(&["notify", "set", "--command", &command]);
    bus.crash_and_restart();
    until("the command has run", || notice_file.exists());
    let notice: Value = serde_json::from_slice(&fs::read(&notice_file).unwrap()).unwrap();
    assert_eq!(notice["escalations"].as_array().unwrap().len(), 2);
    assert_eq!(webhook.texts().len(), 2);
}

#[test]
fn canceling_a_blocker_raises_one_question_for_all_the_tasks_that_wait_for_it() {
    let bus = Bus::up();
    let chief = bus.chief();

    for (answer, expected_state) in [("proceed", "ready"), ("cancel", "canceled")] {
        let blocker = chief.add("blocker", &[]);
        let dependents = ["dependent"; 2].map(|title| chief.add(title, &["--after", &blocker]));
        let dependent_states = || dependents.each_ref().map(|id| chief.task(id)["state"].clone());

        chief.ok(&["task", "cancel", &blocker]);
        assert_eq!(chief.only_question()["affects"], json!(dependents));
        assert_eq!(dependent_states(), ["blocked"; 2]);

        chief.answer(answer);
        assert_eq!(dependent_states(), [expected_state; 2]);
    }
}

#[test]
fn the_chief_can_postpone_a_due_date_that_cannot_be_met() {
    let bus = Bus::up();
    let chief = bus.chief();
    let in_one_hour = (chrono::Utc::now() + chrono::TimeDelta::hours(1)).to_rfc3339();
    let id = chief.add("Long", &["--estimate", "3h", "--due", &in_one_hour]);
    let original_due = chief.task(&id)["due"].clone();

    chief.answer("postpone");

    assert!(chief.task(&id)["due"].as_str() > original_due.as_str());
}
