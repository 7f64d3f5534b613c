//! Ways in which comparable tools have failed their users.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Bus, Caller, Process, Repo, children, is_alive, pids_outside, signal, state, until};

/// A command that starts a child, notes both process ids, and then works until the mark `go` appears.
pub const BUSY: &str = r#"sleep 600 & echo $(readlink /proc/self/ns/pid) $$ $! > "$MARKS/pid.new"; mv "$MARKS/pid.new" "$MARKS/pid"
    until [ -e "$MARKS/go" ]; do sleep 0.05; done; echo done > result"#;

/// The command's and its child's. Only the child shows reliably that it is frozen: the shell may be in mid-fork.
pub fn busy_pids(bus: &Bus) -> [u32; 2] {
    until("the command has started", || bus.mark("pid").exists());
    let text = fs::read_to_string(bus.mark("pid")).unwrap();
    pids_outside(&text).try_into().unwrap()
}

/// Returns once the bus itself has counted `ttl` down.
pub fn outlast(chief: &Caller, ttl: &str) {
    let before = chief.events("lease_expired").len();
    chief.ok(&["lease", "acquire", "clock:test", "--ttl", ttl]);
    until("a lease has expired", || chief.events("lease_expired").len() > before);
}

fn lifecycles(chief: &Caller) -> Vec<Value> {
    let changes = chief.events("status_changed").into_iter().filter(|event| event["event"]["dimension"] != "task");
    changes.map(|event| event["event"]["to"].clone()).filter(|to| !to.is_null()).collect()
}

#[test]
fn row_1_a_misspelt_recipient_is_refused_and_the_right_one_named() {
    let bus = Bus::up();
    let (ana, reviewer) = (bus.agent("ana"), bus.agent("reviewer"));
    for args in [
        &["send", "reviewr", "Please look."][..],
        &["task", "add", "Look", "--to", "reviewr"],
        &["agent", "show", "Reviewer"],
    ] {
        assert!(ana.refused(args, "unknown_agent")["message"].as_str().unwrap().contains("the closest is reviewer"));
    }
    assert_eq!(reviewer.ok(&["inbox"])["messages"], json!([]));
}

#[test]
fn row_2_unread_mail_is_shown_and_the_sender_of_an_urgent_message_is_told() {
    let bus = Bus::up();
    let (ana, _deaf) = (bus.agent("ana"), bus.agent("deaf"));
    ana.ok(&["send", "deaf", "Stop the migration", "--priority", "critical", "--read-within", "200ms"]);
    let told = &ana.ok(&["inbox", "--wait", "80s"])["messages"][0]["payload"]["summary"];
    assert_eq!(told, "deaf has not read your urgent message: Stop the migration");
    assert!(bus.chief().text(&["status"]).contains("Unread mail: deaf 1"));
}

/// A worker holds a task, its file and a lease of its own. After `end`, the next in line gets all of them.
fn the_next_in_line_gets_everything(end: impl Fn(&Caller, &mut Process)) -> Bus {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let (chief, bo) = (bus.chief_in(&repo), bus.agent("bo").at(repo.path()));
    chief.add("first", &["--files", "src"]);
    let mut ana =
        chief.work("ana", &["--heartbeat", "500ms"], &format!("crewbus lease acquire port:80 --ttl 3s; {BUSY}"));
    let [_, command] = busy_pids(&bus);
    chief.ok(&["agent", "pause", "ana"]);
    let mut waiter = bo.spawn(&["lease", "acquire", "src/a.rs", "port:80", "--wait", "80s"]);
    until("bo is in line", || chief.ok(&["lease", "list"])["waiters"][0]["agent"] == "bo");
    end(&chief, &mut ana);
    assert_eq!(waiter.exit_code(), 0);
    until("the command is gone", || !is_alive(command));
    assert_eq!(chief.task("t-1")["holder"], Value::Null);
    bus
}

#[test]
fn row_3_a_canceled_worker_frees_its_claim_and_leases() {
    the_next_in_line_gets_everything(|chief, _| _ = chief.ok(&["task", "cancel", "t-1"]));
}

#[test]
fn row_3_a_killed_worker_frees_its_claim_and_leases() {
    let bus = the_next_in_line_gets_everything(|_, ana| ana.kill());
    assert_eq!(bus.chief().task("t-1")["history"][0]["output"], "its worker ended before the task did");
}

#[test]
fn row_3_a_worker_that_dies_unseen_is_found_unreachable_and_waited_out() {
    let bus = the_next_in_line_gets_everything(|_, ana| {
        signal(children(ana.id(), " guard")[0], Signal::SIGKILL);
        ana.kill();
    });
    assert_eq!(bus.chief().task("t-1")["history"][0]["output"], "the claim was not renewed in time");
    until("ana is unreachable", || bus.chief().ok(&["status"])["agents"][0]["lifecycle"] == "unreachable");
}

#[test]
fn row_4_of_eight_claims_one_wins_and_the_rest_are_told_who() {
    let bus = Bus::up();
    let agents: Vec<_> = (0..8).map(|n| bus.agent(&format!("w{n}"))).collect();
    for flags in [&[][..], &["--files", "db:schema"]] {
        let id = bus.chief().add("prize", flags);
        let mut claims: Vec<_> = agents.iter().map(|agent| agent.spawn(&["task", "claim", &id])).collect();
        let (won, lost): (Vec<_>, Vec<_>) =
            claims.iter_mut().map(Process::ready).partition(|reply| reply["ok"] == true);
        assert_eq!(won.len(), 1);
        for reply in lost {
            assert_eq!(
                (&reply["error"]["code"], &reply["error"]["holder"]),
                (&json!("task_claimed"), &won[0]["task"]["holder"])
            );
        }
    }
}

#[test]
fn row_5_a_message_for_one_run_or_attempt_does_not_reach_a_later_one() {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let chief = bus.chief_in(&repo);
    let id = chief.add("work", &[]);
    let script = format!(
        r#"{BUSY}; rm "$MARKS/go" "$MARKS/pid"; crewbus --json inbox --peek > "$MARKS/mail$CREWBUS_FENCE"; exit 1"#
    );
    let mail_of_attempt = |fence: u64| {
        fs::write(bus.mark("go"), "").unwrap();
        until("the attempt is over", || chief.task(&id)["fence"].as_u64() > Some(fence));
        busy_pids(&bus);
        let inbox: Value = serde_json::from_slice(&fs::read(bus.mark(&format!("mail{fence}"))).unwrap()).unwrap();
        inbox["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|message| message["payload"]["summary"].clone())
            .collect::<Vec<_>>()
    };
    let mut first = chief.work("ana", &[], &script);
    busy_pids(&bus);
    for message in [&["for the attempt", "--this-attempt", &id][..], &["for the run", "--this-run"], &["for ana"]] {
        chief.ok(&[&["send", "ana"], message].concat());
    }
    assert_eq!(mail_of_attempt(1), ["for the attempt", "for the run", "for ana"]);
    assert_eq!(mail_of_attempt(2), ["for the run", "for ana"]);
    first.terminate();
    chief.refused(&["send", "ana", "too late", "--this-run"], "stale_fence");
    fs::remove_file(bus.mark("pid")).unwrap();
    let _second = chief.work("ana", &[], &script);
    busy_pids(&bus);
    assert_eq!((mail_of_attempt(4), &chief.ok(&["status"])["unread"]), (vec![json!("for ana")], &json!({ "ana": 1 })));
}

#[test]
fn row_6_a_long_silent_build_loses_nothing() {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let chief = bus.chief_in(&repo);
    let id = chief.add("build", &["--files", "result"]);
    let _ana = chief.work("ana", &["--heartbeat", "1s"], &format!("crewbus lease acquire port:80 --ttl 4s; {BUSY}"));
    busy_pids(&bus);
    outlast(&chief, "9s");
    assert_eq!(chief.refused(&["lease", "acquire", "port:80"], "lease_held")["holder"], "ana");
    fs::write(bus.mark("go"), "").unwrap();
    chief.until_task(&id, "verifying");
    assert_eq!((&chief.task(&id)["attempts"], lifecycles(&chief)), (&json!(1), vec![]));
}

/// Stopping every process stands in for the sleep. The simulator also holds the steady clocks still, as a sleep does.
#[test]
fn row_7_after_the_machine_sleeps_every_agent_gets_a_full_time_out() {
    let (bus, repo, clock) = (Bus::up(), Repo::new(&[]), Bus::up());
    let chief = bus.chief_in(&repo);
    let id = chief.add("build", &["--files", "result"]);
    let ana = chief.work("ana", &["--heartbeat", "1s"], BUSY);
    busy_pids(&bus);
    let (the_bus, the_agent) = ([children(bus.process.id(), "nats.conf")[0], bus.process.id()], ana.id());
    the_bus.into_iter().chain([the_agent]).for_each(|pid| signal(pid, Signal::SIGSTOP));
    outlast(&clock.chief(), "5s");
    the_bus.into_iter().for_each(|pid| signal(pid, Signal::SIGCONT));
    chief.ok(&["status"]);
    signal(the_agent, Signal::SIGCONT);
    outlast(&chief, "7s");
    fs::write(bus.mark("go"), "").unwrap();
    chief.until_task(&id, "verifying");
    assert_eq!((&chief.task(&id)["attempts"], lifecycles(&chief)), (&json!(1), vec![]));
}

#[test]
fn row_8_a_restart_of_the_bus_freezes_work_and_blames_nobody() {
    let (mut bus, repo) = (Bus::up(), Repo::new(&[]));
    let chief = bus.chief_in(&repo);
    let id = chief.add("build", &["--files", "result"]);
    let _ana = chief.work("ana", &["--heartbeat", "1s"], BUSY);
    let [_, command] = busy_pids(&bus);
    bus.process.kill();
    until("the claim has run out on the worker's clock", || state(command) == Some('T'));
    bus.restart();
    until("the command goes on", || state(command) != Some('T'));
    outlast(&chief, "7s");
    fs::write(bus.mark("go"), "").unwrap();
    chief.until_task(&id, "verifying");
    assert_eq!((&chief.task(&id)["attempts"], lifecycles(&chief)), (&json!(1), vec![]));
}

#[test]
fn row_9_a_question_outlives_everything_and_its_answer_resumes_the_task_once() {
    let (mut bus, repo) = (Bus::up(), Repo::with_check("test -e answer"));
    let chief = bus.chief_in(&repo);
    let id = chief.add("ask first", &[]);
    let script = r#"
        if grep 'Decision: tabs' > answer; then echo again >> before; exit 0; fi
        rm answer; echo once > before
        crewbus escalate --task "$CREWBUS_TASK_ID" --summary 'Tabs?' --impact None --option tabs --option spaces"#;
    let mut ana = chief.work("ana", &[], script);
    until("the attempt is over", || ana.stderr().contains("the attempt is over (blocked)"));
    ana.kill();
    bus.crash_and_restart();

    let needs = &chief.ok(&["status"])["needs_you"];
    assert_eq!((needs.as_array().unwrap().len(), &chief.task(&id)["state"]), (1, &json!("blocked")));
    let question = needs[0]["id"].as_str().unwrap();
    chief.refused(&["decision", question], "undecided");
    chief.ok(&["decide", question, "tabs"]);
    bus.crash_and_restart();
    chief.refused(&["decide", question, "spaces"], "already_decided");
    chief.work_until_idle(script);
    assert_eq!((repo.merged("before").as_str(), &chief.task(&id)["attempts"]), ("once\nagain", &json!(1)));
    assert_eq!(
        [
            chief.events("task_answered").len(),
            chief.events("task_claimed").len(),
            chief.events("message_delivered").len()
        ],
        [1, 2, 1]
    );
}

#[test]
fn row_11_only_the_chief_decides_on_loopback_too() {
    let bus = Bus::up();
    let (ana, elsewhere) = (bus.agent("ana"), tempfile::tempdir().unwrap());
    let asked = ana.ok(&["escalate", "--summary", "May I?", "--impact", "Much.", "--option", "yes", "--option", "no"]);
    let id = asked["escalation"]["escalation_id"].as_str().unwrap();
    let tokenless = Caller::chief(elsewhere.path()).with("CREWBUS_URL", bus.url());
    for (caller, flags, expected) in [
        (tokenless.clone(), &[][..], "unauthenticated"),
        (tokenless.with("CREWBUS_TOKEN", "crewbus.main.chief.guess"), &[], "unauthenticated"),
        (bus.chief().anonymous(), &[], "forbidden"),
        (ana.clone(), &[], "forbidden"),
        (ana.clone(), &["--chief"], "forbidden"),
        (ana.clone(), &["--as", "chief"], "forbidden"),
        (bus.chief().enrol("bridge", "adapter"), &["--as", "chief"], "forbidden"),
    ] {
        caller.refused(&[&["decide", id, "yes"], flags].concat(), expected);
    }
    assert_eq!(bus.chief().anonymous().ok(&["escalations"])["escalations"][0]["state"], "open");
    bus.chief().ok(&["decide", id, "no"]);
    assert_eq!(ana.ok(&["decision", id])["escalation"]["decision"]["label"], "no");
}

#[test]
fn row_13_own_events_wake_nobody_and_an_endless_exchange_is_capped_and_shown() {
    let bus = Bus::up();
    let (ana, bo) = (bus.agent("ana"), bus.agent("bo"));
    let mut waiting = ana.spawn(&["inbox", "--wait", "80s"]);
    ["crew", "ana"].iter().for_each(|to| _ = ana.ok(&["send", to, "My own words"]));
    ana.ok(&["task", "cancel", &ana.add("Mine", &["--to", "bo"])]);
    bo.ok(&["send", "ana", "Thanks"]);
    let messages = waiting.ready()["messages"].as_array().unwrap().clone();
    assert_eq!(messages.iter().map(|message| &message["from_agent"]).collect::<Vec<_>>(), ["ana", "bo"]);

    let turns = [(&ana, "bo"), (&bo, "ana")].into_iter().cycle().take(19);
    turns.for_each(|(agent, to)| _ = agent.ok(&["send", to, "No, thank you"]));
    assert!(bo.refused(&["send", "ana", "I insist"], "forbidden")["message"].as_str().unwrap().contains("20 turns"));
    assert!(bus.chief().text(&["status"]).contains("ana and bo kept answering each other"));
}

#[test]
fn row_17_worktrees_and_clones_conflict_and_other_repositories_do_not() {
    let (bus, repo, other) = (Bus::up(), Repo::new(&[("src/db.rs", "")]), Repo::new(&[("src/db.rs", "")]));
    let (ana, bo, outside) = (bus.agent("ana"), bus.agent("bo"), tempfile::tempdir().unwrap());
    let [worktree, clone, shallow] = ["worktree", "clone", "shallow"].map(|name| outside.path().join(name));
    repo.commit(&[("later", "")]);
    repo.git(&["worktree", "add", "-q", worktree.to_str().unwrap()]);
    repo.git(&["clone", "-q", ".", clone.to_str().unwrap()]);
    repo.git(&["clone", "-q", "--depth=1", &format!("file://{}", repo.path().display()), shallow.to_str().unwrap()]);
    std::os::unix::fs::symlink("src", clone.join("link")).unwrap();

    ana.at(repo.path()).ok(&["lease", "acquire", "src/db.rs", "--ttl", "10m"]);
    let absolute = clone.join("src/db.rs");
    for (directory, path) in [
        (worktree.as_path(), "src/db.rs"),
        (&worktree.join("src"), "./DB.rs"),
        (&clone, "src/../src/*.rs"),
        (&clone, "link/db.rs"),
        (&clone.join("src"), ".."),
        (other.path(), absolute.to_str().unwrap()),
    ] {
        assert_eq!(bo.at(directory).refused(&["lease", "acquire", path], "lease_held")["holder"], "ana", "{path}");
    }
    bo.at(other.path()).ok(&["lease", "acquire", "src/db.rs"]);
    assert!(
        bo.at(&shallow).refused(&["lease", "acquire", "src/db.rs"], "invalid")["message"]
            .as_str()
            .unwrap()
            .contains("shallow clone")
    );
}

#[test]
fn row_19_one_short_brief_restores_all_that_an_agent_holds() {
    let bus = Bus::up();
    let (chief, ana, long) = (bus.chief(), bus.agent("ana"), "and so on ".repeat(45));
    for n in 0..5 {
        ana.ok(&["task", "claim", &chief.add(&format!("Job {n} {long}"), &["--criteria", &long])]);
        ana.ok(&["lease", "acquire", &format!("port:800{n}"), "--ttl", "10m"]);
        chief.ok(&["send", "ana", &format!("Letter {n} {long}")]);
        ana.ok(&[
            "escalate",
            "--summary",
            &format!("Question {n} {long}"),
            "--impact",
            "",
            "--option",
            "a",
            "--option",
            "b",
        ]);
    }
    let brief = ana.text(&["brief"]);
    assert!(
        ["t-1, fence 1: Job 0", "port:8000", "chief: Letter 0", ": Question "].iter().all(|part| brief.contains(part)),
        "{brief}"
    );
    // A token of English is about four bytes.
    assert!(brief.matches("(5):").count() == 4 && brief.len() <= 1_400, "{brief}");
}
