//! The commands, as a person or a script uses them.

use std::fs;

use serde_json::json;

use crate::support::{Bus, Repo, until};

#[test]
fn a_task_can_be_worked_by_hand() {
    let (bus, repo) = (Bus::up(), Repo::with_check("test -e by-hand"));
    let (chief, ana) = (bus.chief_in(&repo), bus.agent("ana").at(repo.path()));
    let id = chief.add("By hand", &["--files", "by-hand", "--priority", "HIGH"]);
    let fence = ana.ok(&["task", "claim", "--ttl", "2h"])["task"]["fence"].to_string();
    ana.ok(&["lease", "check", "by-hand"]);
    ana.refused(&["lease", "acquire", "by-hand"], "lease_held");
    ana.with("CREWBUS_FENCE", "99").refused(&["task", "renew", &id], "stale_fence");
    ana.with("CREWBUS_FENCE", "99").ok(&["task", "renew", &id, "--fence", &fence]);
    repo.git(&["switch", "-qc", "mine"]);
    repo.commit(&[("by-hand", "")]);
    repo.git(&["switch", "-q", "main"]);
    ana.refused(&["task", "submit", &id, "--commit", "nothing"], "invalid");
    ana.ok(&["task", "submit", &id, "--commit", "mine"]);
    ana.refused(&["task", "verify", &id, "--pass", "--evidence", "Trust me."], "self_verification");
    chief.ok(&["judge", "--until-idle"]);
    assert_eq!(chief.ok(&["task", "list", "--state", "done"])["tasks"][0]["history"][0]["verified_by"], "judge");
    until("its files are free", || chief.ok(&["lease", "list"])["leases"] == json!([]));
}

#[test]
fn mail_waits_until_it_is_printed() {
    let bus = Bus::up();
    let (ana, bo) = (bus.agent("ana"), bus.agent("bo"));
    let mut waiting = bo.spawn(&["inbox", "--wait", "80s", "--peek"]);
    ana.ok(&["send", "bo", "One", "--type", "conflict_alert"]);
    assert_eq!(waiting.ready()["messages"][0]["payload"]["summary"], "One");
    let message = "\u{feff}{\r\n \"to_agent\": \"bo\", \"message_type\": \"status_update\",\r\n \"payload\": { \
                   \"summary\": \"Two\" }\r\n}\r\n";
    fs::write(bus.mark("message.json"), message).unwrap();
    ana.ok(&["send", "--file", "message.json"]);
    fs::write(bus.mark("message.json"), message.replace("},", "}").replace("\"bo\",", "\"bo\"")).unwrap();
    assert_eq!(ana.refused(&["send", "--file", "message.json"], "invalid")["line"], 2);
    assert_eq!(bus.chief().ok(&["status"])["unread"], json!({ "bo": 2 }));
    assert_eq!([(); 2].map(|()| bo.ok(&["inbox"])["messages"].as_array().unwrap().len()), [2, 0]);
}

#[test]
fn the_chief_can_act_for_an_agent_and_the_ledger_has_both_names() {
    let bus = Bus::up();
    let chief = bus.chief();
    chief.ok(&["agent", "add", "ana"]);
    assert_eq!(chief.ok(&["lease", "acquire", "port:80", "--as", "ana"])["lease"]["holder"], "ana");
    let event = &chief.events("lease_granted")[0];
    assert_eq!((&event["agent_id"], &event["acted_by"]), (&json!("ana"), &json!("chief")));
    chief.refused(&["lease", "acquire", "port:81", "--as", "anna"], "unknown_agent");
    chief.refused(&["token", "issue", "ANA"], "invalid");
    chief.ok(&["agent", "pause", "ana", "--reason", "Too eager"]);
    chief.refused(&["lease", "acquire", "port:81", "--as", "ana"], "agent_paused");
    assert!(chief.text(&["why", "ana"]).contains("it is paused (Too eager)"));
}

#[test]
fn a_broken_import_names_its_line_and_adds_nothing() {
    let bus = Bus::up();
    let chief = bus.chief();
    let blocked = |id: &str, by: &str| {
        json!({ "id": id, "title": id, "dependencies": [{ "depends_on_id": by, "type": "blocks" }] }).to_string()
    };
    fs::write(bus.mark("broken"), format!("{}\n\n{{\"id\": \"b\", \"title\": ", blocked("a", "b"))).unwrap();
    assert_eq!(chief.refused(&["task", "import", "broken"], "invalid")["line"], 3);
    fs::write(bus.mark("circular"), [blocked("a", "b"), blocked("b", "a")].join("\n")).unwrap();
    assert_eq!(chief.refused(&["task", "import", "circular"], "delegation_cycle")["cycle"], json!(["a", "b", "a"]));
    assert_eq!(chief.ok(&["task", "list"])["tasks"], json!([]));
}

#[test]
fn real_beads_files_import_and_a_second_import_adds_nothing() {
    let Some(folder) = crate::support::shared("data/beads") else { return };
    let bus = Bus::up();
    for (name, lines, not_closed) in [("beads", 859, 47), ("gastown", 838, 329)] {
        let import =
            || bus.chief().ok(&["task", "import", folder.join(format!("{name}.issues.jsonl")).to_str().unwrap()]);
        let first = import();
        let count = |pointer: &str| first.pointer(pointer).and_then(|count| count.as_u64()).unwrap_or(0);
        assert_eq!(
            (count("/imported") + count("/skipped"), count("/imported") + count("/skipped_because/not work")),
            (lines, not_closed)
        );
        assert_eq!((&import()["imported"], &import()["skipped"]), (&json!(0), &json!(lines)));
    }
}

#[test]
fn the_log_filters_resumes_and_follows() {
    let mut bus = Bus::up();
    let (chief, ana) = (bus.chief(), bus.agent("ana"));
    chief.add("first", &[]);
    ana.add("second", &[]);
    let count = |flags: &[&str]| chief.text(&[&["log", "--json", "--kind", "task"], flags].concat()).lines().count();
    let first = &chief.events("task_added")[0];
    let since =
        [first["cursor"].as_str().unwrap(), first["ts"].as_str().unwrap(), "1h", "2001-01-01", "2999-01-01 10:00"];
    assert_eq!(since.map(|since| count(&["--since", since])), [1, 2, 2, 2, 0]);
    assert_eq!(count(&["--agent", "ana"]), 1);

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
    let (chief, ana, evil) = (bus.chief().with("CLICOLOR_FORCE", "1"), bus.agent("ana"), "a\u{1b}[2Jb\u{202e}c\rd");
    let id = ana.add(evil, &["--context", evil]);
    ana.ok(&["task", "claim"]);
    ana.ok(&["send", "chief", evil, "--task", &id]);
    ana.ok(&["escalate", "--summary", evil, "--impact", evil, "--option", evil, "--option", "other"]);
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
        assert!(
            text.contains(r"a\u{1b}[2Jb\u{202e}c\rd")
                && !text.contains(['\r', '\u{202e}'])
                && !text.contains("\u{1b}[2J"),
            "{args:?}: {text}"
        );
    }
}

#[test]
fn why_says_what_each_thing_waits_for() {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let (chief, ana, bo) = (bus.chief_in(&repo), bus.agent("ana"), bus.agent("bo").at(repo.path()));
    let ids = [
        chief.add("first", &["--files", "src"]),
        chief.add("same files", &["--files", "src/a.rs"]),
        chief.add("later", &["--after", "t-1"]),
    ];
    ana.ok(&["task", "claim"]);
    let _waiting = bo.spawn(&["lease", "acquire", "src/b.rs", "--wait", "80s"]);
    until("bo is in line", || chief.ok(&["status"])["waiters"] != json!([]));
    for (word, reason) in [
        (ids[0].as_str(), "ana is working on it (attempt 1)"),
        (&ids[1], "it needs src, which t-1 has until its verdict"),
        (&ids[2], "it waits for t-1 (claimed, with ana): first"),
        ("bo", "ana holds src for task t-1"),
        ("src/b.rs", "bo is in line for src/b.rs"),
    ] {
        let reasons = chief.ok(&["why", word])["reasons"].to_string();
        assert!(reasons.contains(reason), "{word}: {reasons}");
    }
    chief.refused(&["why", "t-9"], "not_found");
}
