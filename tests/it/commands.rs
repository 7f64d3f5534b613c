//! The commands, as a person or a script uses them.

use std::fs;

use serde_json::json;

use crate::support::{Bus, Repo, until};

#[test]
fn a_task_can_be_worked_by_hand() {
    let bus = Bus::up();
    let repo = Repo::with_check("test -e by-hand");
    let chief = bus.chief_in(&repo);
    let ana = bus.agent("ana").at(repo.path());
    let id = chief.add("By hand", &["--files", "by-hand", "--priority", "HIGH"]);

    // Claiming the task leases its files.
    let fence = ana.ok(&["task", "claim", "--ttl", "2h"])["task"]["fence"].to_string();
    ana.ok(&["lease", "check", "by-hand"]);
    ana.refused(&["lease", "acquire", "by-hand"], "lease_held");

    // A renewal takes its fence from the environment, unless the flag gives one.
    let ana_with_wrong_fence = ana.with("CREWBUS_FENCE", "99");
    ana_with_wrong_fence.refused(&["task", "renew", &id], "stale_fence");
    ana_with_wrong_fence.ok(&["task", "renew", &id, "--fence", &fence]);

    // Ana commits on a branch and submits it, but may not pass her own work.
    repo.git(&["switch", "-qc", "mine"]);
    repo.commit(&[("by-hand", "")]);
    repo.git(&["switch", "-q", "main"]);
    ana.refused(&["task", "submit", &id, "--commit", "nothing"], "invalid");
    ana.ok(&["task", "submit", &id, "--commit", "mine"]);
    ana.refused(&["task", "verify", &id, "--pass", "--evidence", "Trust me."], "self_verification");

    // The judge passes it.
    chief.ok(&["judge", "--until-idle"]);
    let done = chief.ok(&["task", "list", "--state", "done"]);
    assert_eq!(done["tasks"][0]["history"][0]["verified_by"], "judge");
    until("its files are free", || chief.ok(&["lease", "list"])["leases"] == json!([]));
}

#[test]
fn mail_waits_until_it_is_printed() {
    let bus = Bus::up();
    let ana = bus.agent("ana");
    let bo = bus.agent("bo");

    // Bo peeks at the first message, which leaves it unread.
    let mut peek = bo.spawn(&["inbox", "--wait", "80s", "--peek"]);
    ana.ok(&["send", "bo", "One", "--type", "conflict_alert"]);
    assert_eq!(peek.ready()["messages"][0]["payload"]["summary"], "One");

    // The second comes from a file as Windows saves it, with a byte order mark and CRLF.
    let message = "\u{feff}{\r\n \"to_agent\": \"bo\", \"message_type\": \"status_update\",\r\n \"payload\": { \
                   \"summary\": \"Two\" }\r\n}\r\n";
    fs::write(bus.mark("message.json"), message).unwrap();
    ana.ok(&["send", "--file", "message.json"]);

    // A file that lacks a comma is refused, with the line.
    let broken_message = message.replace("\"bo\",", "\"bo\"");
    fs::write(bus.mark("message.json"), broken_message).unwrap();
    assert_eq!(ana.refused(&["send", "--file", "message.json"], "invalid")["line"], 2);

    // Both messages are printed once.
    assert_eq!(bus.chief().ok(&["status"])["unread"], json!({ "bo": 2 }));
    assert_eq!(bo.ok(&["inbox"])["messages"].as_array().unwrap().len(), 2);
    assert_eq!(bo.ok(&["inbox"])["messages"].as_array().unwrap().len(), 0);
}

#[test]
fn the_chief_can_act_for_an_agent_and_the_ledger_has_both_names() {
    let bus = Bus::up();
    let chief = bus.chief();
    chief.ok(&["agent", "add", "ana"]);

    assert_eq!(chief.ok(&["lease", "acquire", "port:80", "--as", "ana"])["lease"]["holder"], "ana");
    let grant = &chief.events("lease_granted")[0];
    assert_eq!(grant["agent_id"], "ana");
    assert_eq!(grant["acted_by"], "chief");

    // The name must be exact.
    chief.refused(&["lease", "acquire", "port:81", "--as", "anna"], "unknown_agent");
    chief.refused(&["token", "issue", "ANA"], "invalid");

    // A pause holds even when the Chief acts for the agent.
    chief.ok(&["agent", "pause", "ana", "--reason", "Too eager"]);
    chief.refused(&["lease", "acquire", "port:81", "--as", "ana"], "agent_paused");
    assert!(chief.text(&["why", "ana"]).contains("it is paused (Too eager)"));
}

/// A line of a Beads file: an issue that another issue blocks.
fn blocked_issue(id: &str, blocker: &str) -> String {
    json!({ "id": id, "title": id, "dependencies": [{ "depends_on_id": blocker, "type": "blocks" }] }).to_string()
}

#[test]
fn a_broken_import_names_its_line_and_adds_nothing() {
    let bus = Bus::up();
    let chief = bus.chief();

    let truncated_issue = r#"{"id": "b", "title": "#;
    fs::write(bus.mark("broken"), format!("{}\n\n{truncated_issue}", blocked_issue("a", "b"))).unwrap();
    assert_eq!(chief.refused(&["task", "import", "broken"], "invalid")["line"], 3);

    fs::write(bus.mark("circular"), [blocked_issue("a", "b"), blocked_issue("b", "a")].join("\n")).unwrap();
    assert_eq!(chief.refused(&["task", "import", "circular"], "delegation_cycle")["cycle"], json!(["a", "b", "a"]));

    assert_eq!(chief.ok(&["task", "list"])["tasks"], json!([]));
}

#[test]
fn the_log_filters_resumes_and_follows() {
    let mut bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");
    chief.add("first", &[]);
    ana.add("second", &[]);
    let count_task_events = |flags: &[&str]| {
        let args = [&["log", "--json", "--kind", "task"], flags].concat();
        chief.text(&args).lines().count()
    };

    // `--since` takes a cursor, a timestamp, an age, a date, or a date with a time.
    let first_event = &chief.events("task_added")[0];
    for (since, expected) in [
        (first_event["cursor"].as_str().unwrap(), 1),
        (first_event["ts"].as_str().unwrap(), 2),
        ("1h", 2),
        ("2001-01-01", 2),
        ("2999-01-01 10:00", 0),
    ] {
        assert_eq!(count_task_events(&["--since", since]), expected, "--since {since}");
    }
    assert_eq!(count_task_events(&["--agent", "ana"]), 1);

    // `--follow` goes on through a crash of the bus, and prints each event once.
    let follower = chief.spawn(&["log", "--kind", "task_added", "--follow"]);
    until("it has caught up", || follower.stdout().lines().count() == 2);
    bus.crash_and_restart();
    chief.add("third", &[]);
    until("it has followed", || follower.stdout().contains("third"));
    assert_eq!(follower.stdout().lines().count(), 3);
}

#[test]
fn an_agents_text_stays_text_in_the_terminal() {
    let bus = Bus::up();
    let chief = bus.chief().with("CLICOLOR_FORCE", "1");
    let ana = bus.agent("ana");

    // Printed as it is, this would clear the screen, reverse the writing direction and overwrite the line.
    let control_text = "a\u{1b}[2Jb\u{202e}c\rd";
    let id = ana.add(control_text, &["--context", control_text]);
    ana.ok(&["task", "claim"]);
    ana.ok(&["send", "chief", control_text, "--task", &id]);
    let escalate = ["escalate", "--summary", control_text, "--impact", control_text];
    ana.ok(&[&escalate[..], &["--option", control_text, "--option", "other"]].concat());

    for args in [
        &["status"][..],
        &["log"],
        &["task", "list"],
        &["task", "show", &id],
        &["escalations"],
        &["inbox"],
        &["why", "ana"],
    ] {
        let text = chief.text(args);
        assert!(text.contains(r"a\u{1b}[2Jb\u{202e}c\rd"), "{args:?}: {text}");
        assert!(!text.contains(['\r', '\u{202e}']), "{args:?}: {text}");
        assert!(!text.contains("\u{1b}[2J"), "{args:?}: {text}");
    }
}

#[test]
fn why_says_what_each_thing_waits_for() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let ana = bus.agent("ana");
    let bo = bus.agent("bo").at(repo.path());

    // Ana claims a task, for which two other tasks and bo all have to wait.
    let claimed_task = chief.add("first", &["--files", "src"]);
    let overlapping_task = chief.add("same files", &["--files", "src/a.rs"]);
    let dependent_task = chief.add("later", &["--after", "t-1"]);
    ana.ok(&["task", "claim"]);
    let _waiter = bo.spawn(&["lease", "acquire", "src/b.rs", "--wait", "80s"]);
    until("bo is in line", || chief.ok(&["status"])["waiters"] != json!([]));

    for (subject, reason) in [
        (claimed_task.as_str(), "ana is working on it (attempt 1)"),
        (&overlapping_task, "it needs src, which t-1 has until its verdict"),
        (&dependent_task, "it waits for t-1 (claimed, with ana): first"),
        ("bo", "ana holds src for task t-1"),
        ("src/b.rs", "bo is in line for src/b.rs"),
    ] {
        let reasons = chief.ok(&["why", subject])["reasons"].to_string();
        assert!(reasons.contains(reason), "{subject}: {reasons}");
    }
    chief.refused(&["why", "t-9"], "not_found");
}

mod needs_shared_files {
    use serde_json::Value;

    use crate::support::{Bus, shared};

    #[test]
    #[ignore = "needs ../shared"]
    fn real_beads_files_import_and_a_second_import_adds_nothing() {
        let folder = shared("data/beads");
        let bus = Bus::up();
        let chief = bus.chief();

        for (project, issues, unclosed_issues) in [("beads", 859, 47), ("gastown", 838, 329)] {
            let file = folder.join(format!("{project}.issues.jsonl"));
            let import = ["task", "import", file.to_str().unwrap()];

            let report = chief.ok(&import);
            let count = |pointer: &str| report.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
            assert_eq!(count("/imported") + count("/skipped"), issues);
            assert_eq!(count("/imported") + count("/skipped_because/not work"), unclosed_issues);

            assert_eq!(chief.ok(&import)["imported"], 0);
            assert_eq!(chief.ok(&import)["skipped"], issues);
        }
    }
}
