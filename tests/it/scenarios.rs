//! Situations in which comparable tools have failed their users: lost messages, dead workers, races and restarts.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Bus, Caller, Process, Repo, children, is_alive, pids_outside, signal, state, until};

/// A command that starts a child, records both process ids in the mark `pid`, and waits for [`let_command_finish`].
pub const BUSY_SCRIPT: &str = r#"sleep 600 & echo $(readlink /proc/self/ns/pid) $$ $! > "$MARKS/pid.new"; mv "$MARKS/pid.new" "$MARKS/pid"
    until [ -e "$MARKS/go" ]; do sleep 0.05; done; echo done > result"#;

/// The processes of a running [`BUSY_SCRIPT`].
pub struct BusyCommand {
    pub shell_pid: u32,
    pub child_pid: u32,
}

impl BusyCommand {
    pub fn wait_for_start(bus: &Bus) -> Self {
        until("the command has started", || bus.mark("pid").exists());
        let recorded = fs::read_to_string(bus.mark("pid")).unwrap();
        let [shell_pid, child_pid] = pids_outside(&recorded).try_into().unwrap();
        Self { shell_pid, child_pid }
    }

    /// Whether a signal has stopped the command. Only the child shows this reliably: the shell may be in mid-fork.
    pub fn is_frozen(&self) -> bool {
        state(self.child_pid) == Some('T')
    }
}

pub fn let_command_finish(bus: &Bus) {
    fs::write(bus.mark("go"), "").unwrap();
}

/// Returns once this much time has passed on the bus's own clock, which it measures by letting a lease expire.
fn wait_on_bus_clock(chief: &Caller, duration: &str) {
    let expired_before = chief.events("lease_expired").len();
    chief.ok(&["lease", "acquire", "clock:test", "--ttl", duration]);
    until("a lease has expired", || chief.events("lease_expired").len() > expired_before);
}

/// Every state that an agent's lifecycle has changed to, such as `unreachable`.
fn lifecycle_changes(chief: &Caller) -> Vec<Value> {
    let mut states = Vec::new();
    for record in chief.events("status_changed") {
        let change = &record["event"];
        if change["dimension"] != "task" && !change["to"].is_null() {
            states.push(change["to"].clone());
        }
    }
    states
}

/// Lets the busy command finish. Its task must still be on the first attempt, and its worker's lifecycle unchanged.
#[track_caller]
fn assert_first_attempt_finishes(bus: &Bus, chief: &Caller, id: &str) {
    let_command_finish(bus);
    chief.until_task(id, "verifying");
    assert_eq!(chief.task(id)["attempts"], 1);
    assert_eq!(lifecycle_changes(chief), Vec::<Value>::new());
}

#[test]
fn a_misspelt_recipient_is_refused_and_the_closest_name_is_suggested() {
    let bus = Bus::up();
    let ana = bus.agent("ana");
    let reviewer = bus.agent("reviewer");

    let commands: [&[&str]; 3] = [
        &["send", "reviewr", "Please look."],
        &["task", "add", "Look", "--to", "reviewr"],
        &["agent", "show", "Reviewer"],
    ];
    for command in commands {
        let error = ana.refused(command, "unknown_agent");
        assert!(error["message"].as_str().unwrap().contains("the closest is reviewer"), "{error}");
    }

    assert_eq!(reviewer.ok(&["inbox"])["messages"], json!([]));
}

#[test]
fn unread_mail_is_shown_and_the_sender_of_an_urgent_message_is_told() {
    let bus = Bus::up();
    let ana = bus.agent("ana");
    bus.agent("deaf");

    ana.ok(&["send", "deaf", "Stop the migration", "--priority", "critical", "--read-within", "200ms"]);

    let warning = &ana.ok(&["inbox", "--wait", "80s"])["messages"][0]["payload"]["summary"];
    assert_eq!(warning, "deaf has not read your urgent message: Stop the migration");
    assert!(bus.chief().text(&["status"]).contains("Unread mail: deaf 1"));
}

/// Starts a worker that holds a task, the task's files and a lease of its own, while another agent waits for the files
/// and the lease. After `end_work`, the waiter must get both. Returns the bus for further assertions.
fn assert_everything_is_freed_after(end_work: impl Fn(&Caller, &mut Process)) -> Bus {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let bo = bus.agent("bo").at(repo.path());
    chief.add("first", &["--files", "src"]);

    let script = format!("crewbus lease acquire port:80 --ttl 3s; {BUSY_SCRIPT}");
    let mut worker = chief.work("ana", &["--heartbeat", "500ms"], &script);
    let command = BusyCommand::wait_for_start(&bus);
    // A paused agent claims nothing more.
    chief.ok(&["agent", "pause", "ana"]);

    let mut waiter = bo.spawn(&["lease", "acquire", "src/a.rs", "port:80", "--wait", "80s"]);
    until("bo is waiting", || chief.ok(&["lease", "list"])["waiters"][0]["agent"] == "bo");

    end_work(&chief, &mut worker);

    assert_eq!(waiter.exit_code(), 0);
    until("the command is gone", || !is_alive(command.child_pid));
    assert_eq!(chief.task("t-1")["holder"], Value::Null);
    bus
}

#[test]
fn canceling_a_task_frees_its_workers_claim_and_leases() {
    assert_everything_is_freed_after(|chief, _| {
        chief.ok(&["task", "cancel", "t-1"]);
    });
}

#[test]
fn killing_a_worker_frees_its_claim_and_leases() {
    let bus = assert_everything_is_freed_after(|_, worker| worker.kill());

    assert_eq!(bus.chief().task("t-1")["history"][0]["output"], "its worker ended before the task did");
}

#[test]
fn a_worker_that_dies_with_its_watchdog_loses_its_claim_by_timeout_and_is_shown_as_unreachable() {
    let bus = assert_everything_is_freed_after(|_, worker| {
        // The watchdog would tell the bus that the worker has died.
        let watchdog = children(worker.id(), " guard")[0];
        signal(watchdog, Signal::SIGKILL);
        worker.kill();
    });

    assert_eq!(bus.chief().task("t-1")["history"][0]["output"], "the claim was not renewed in time");
    until("ana is unreachable", || bus.chief().ok(&["status"])["agents"][0]["lifecycle"] == "unreachable");
}

#[test]
fn one_of_eight_simultaneous_claims_wins_and_the_rest_are_told_who_won() {
    let bus = Bus::up();
    let agents: Vec<_> = (0..8).map(|n| bus.agent(&format!("w{n}"))).collect();

    // The second task also needs a lease.
    let flag_sets: [&[&str]; 2] = [&[], &["--files", "db:schema"]];
    for flags in flag_sets {
        let id = bus.chief().add("prize", flags);

        let mut claims: Vec<_> = agents.iter().map(|agent| agent.spawn(&["task", "claim", &id])).collect();
        let replies = claims.iter_mut().map(Process::ready);
        let (winners, losers): (Vec<_>, Vec<_>) = replies.partition(|reply| reply["ok"] == true);

        assert_eq!(winners.len(), 1);
        for reply in losers {
            assert_eq!(reply["error"]["code"], "task_claimed");
            assert_eq!(reply["error"]["holder"], winners[0]["task"]["holder"]);
        }
    }
}

/// Lets the attempt with this fence end, and waits for the next one to start. Returns the summaries of the messages
/// that the ended attempt saved from its inbox.
fn finish_attempt_and_read_its_mail(bus: &Bus, chief: &Caller, id: &str, fence: u64) -> Vec<Value> {
    let_command_finish(bus);
    until("the attempt is over", || chief.task(id)["fence"].as_u64() > Some(fence));
    BusyCommand::wait_for_start(bus);

    let saved = fs::read(bus.mark(&format!("mail{fence}"))).unwrap();
    let inbox: Value = serde_json::from_slice(&saved).unwrap();
    let messages = inbox["messages"].as_array().unwrap();
    messages.iter().map(|message| message["payload"]["summary"].clone()).collect()
}

#[test]
fn a_message_for_one_run_or_attempt_does_not_reach_a_later_one() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let id = chief.add("work", &[]);

    // Each attempt saves its inbox without marking anything as read, and then fails.
    let script = format!(
        r#"{BUSY_SCRIPT}; rm "$MARKS/go" "$MARKS/pid"; crewbus --json inbox --peek > "$MARKS/mail$CREWBUS_FENCE"; exit 1"#
    );
    let mail_of_attempt = |fence| finish_attempt_and_read_its_mail(&bus, &chief, &id, fence);

    let mut first_run = chief.work("ana", &[], &script);
    BusyCommand::wait_for_start(&bus);
    chief.ok(&["send", "ana", "for the attempt", "--this-attempt", &id]);
    chief.ok(&["send", "ana", "for the run", "--this-run"]);
    chief.ok(&["send", "ana", "for ana"]);
    assert_eq!(mail_of_attempt(1), ["for the attempt", "for the run", "for ana"]);
    assert_eq!(mail_of_attempt(2), ["for the run", "for ana"]);

    // The run ends during the attempt with fence 3.
    first_run.terminate();
    chief.refused(&["send", "ana", "too late", "--this-run"], "stale_fence");

    fs::remove_file(bus.mark("pid")).unwrap();
    let _second_run = chief.work("ana", &[], &script);
    BusyCommand::wait_for_start(&bus);
    assert_eq!(mail_of_attempt(4), ["for ana"]);
    assert_eq!(chief.ok(&["status"])["unread"], json!({ "ana": 1 }));
}

#[test]
fn a_long_silent_command_keeps_its_claim_and_leases() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let id = chief.add("build", &["--files", "result"]);
    let script = format!("crewbus lease acquire port:80 --ttl 4s; {BUSY_SCRIPT}");
    let _ana = chief.work("ana", &["--heartbeat", "1s"], &script);
    BusyCommand::wait_for_start(&bus);

    wait_on_bus_clock(&chief, "9s");

    assert_eq!(chief.refused(&["lease", "acquire", "port:80"], "lease_held")["holder"], "ana");
    assert_first_attempt_finishes(&bus, &chief, &id);
}

/// Stopping every process stands in for the sleep. A real sleep also stops the monotonic clocks, which the simulator
/// covers.
#[test]
fn after_the_machine_sleeps_every_agent_gets_a_full_timeout_to_renew() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    // A second bus measures the time while the first is stopped.
    let timer_bus = Bus::up();
    let chief = bus.chief_in(&repo);
    let id = chief.add("build", &["--files", "result"]);
    let ana = chief.work("ana", &["--heartbeat", "1s"], BUSY_SCRIPT);
    BusyCommand::wait_for_start(&bus);

    // The machine sleeps.
    let broker = children(bus.process.id(), "nats.conf")[0];
    signal(broker, Signal::SIGSTOP);
    signal(bus.process.id(), Signal::SIGSTOP);
    signal(ana.id(), Signal::SIGSTOP);
    wait_on_bus_clock(&timer_bus.chief(), "5s");

    // The bus wakes first, and is answering requests before the worker can renew anything.
    signal(broker, Signal::SIGCONT);
    signal(bus.process.id(), Signal::SIGCONT);
    chief.ok(&["status"]);
    signal(ana.id(), Signal::SIGCONT);

    wait_on_bus_clock(&chief, "7s");
    assert_first_attempt_finishes(&bus, &chief, &id);
}

#[test]
fn a_command_is_frozen_while_the_bus_is_down_and_loses_nothing() {
    let mut bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let id = chief.add("build", &["--files", "result"]);
    let _ana = chief.work("ana", &["--heartbeat", "1s"], BUSY_SCRIPT);
    let command = BusyCommand::wait_for_start(&bus);

    bus.process.kill();
    until("the claim has run out on the worker's clock", || command.is_frozen());

    bus.restart();
    until("the command continues", || !command.is_frozen());

    wait_on_bus_clock(&chief, "7s");
    assert_first_attempt_finishes(&bus, &chief, &id);
}

#[test]
fn a_question_survives_crashes_and_its_answer_resumes_the_task_once() {
    let mut bus = Bus::up();
    let repo = Repo::with_check("test -e answer");
    let chief = bus.chief_in(&repo);
    let id = chief.add("ask first", &[]);

    // The command finishes if its brief has the decision. Otherwise it does some of the work, and asks.
    let script = r#"
        if grep 'Decision: tabs' > answer; then echo again >> before; exit 0; fi
        rm answer; echo once > before
        crewbus escalate --task "$CREWBUS_TASK_ID" --summary 'Tabs?' --impact None --option tabs --option spaces"#;
    let mut ana = chief.work("ana", &[], script);
    until("the attempt is over", || ana.stderr().contains("the attempt is over (blocked)"));

    // The question survives the death of the worker and of the bus.
    ana.kill();
    bus.crash_and_restart();
    let needs_you = &chief.ok(&["status"])["needs_you"];
    assert_eq!(needs_you.as_array().unwrap().len(), 1);
    assert_eq!(chief.task(&id)["state"], "blocked");
    let question = needs_you[0]["id"].as_str().unwrap();
    chief.refused(&["decision", question], "undecided");

    // The answer survives another crash.
    chief.ok(&["decide", question, "tabs"]);
    bus.crash_and_restart();
    chief.refused(&["decide", question, "spaces"], "already_decided");

    // The task continues from the work that it did before it asked.
    chief.work_until_idle(script);
    assert_eq!(repo.merged("before"), "once\nagain");
    assert_eq!(chief.task(&id)["attempts"], 1);
    assert_eq!(chief.events("task_answered").len(), 1);
    assert_eq!(chief.events("task_claimed").len(), 2);
    assert_eq!(chief.events("message_delivered").len(), 1);
}

#[test]
fn only_the_chief_can_decide_even_on_loopback() {
    let bus = Bus::up();
    let ana = bus.agent("ana");
    let asked = ana.ok(&["escalate", "--summary", "May I?", "--impact", "Much.", "--option", "yes", "--option", "no"]);
    let id = asked["escalation"]["escalation_id"].as_str().unwrap();

    let empty_home = tempfile::tempdir().unwrap();
    let no_token = Caller::chief(empty_home.path()).with("CREWBUS_URL", bus.url());
    let wrong_token = no_token.with("CREWBUS_TOKEN", "crewbus.main.chief.guess");
    let no_chief_flag = bus.chief().anonymous();
    let adapter = bus.chief().enrol("bridge", "adapter");

    no_token.refused(&["decide", id, "yes"], "unauthenticated");
    wrong_token.refused(&["decide", id, "yes"], "unauthenticated");
    no_chief_flag.refused(&["decide", id, "yes"], "forbidden");
    ana.refused(&["decide", id, "yes"], "forbidden");
    ana.refused(&["decide", id, "yes", "--chief"], "forbidden");
    ana.refused(&["decide", id, "yes", "--as", "chief"], "forbidden");
    adapter.refused(&["decide", id, "yes", "--as", "chief"], "forbidden");
    assert_eq!(no_chief_flag.ok(&["escalations"])["escalations"][0]["state"], "open");

    bus.chief().ok(&["decide", id, "no"]);
    assert_eq!(ana.ok(&["decision", id])["escalation"]["decision"]["label"], "no");
}

#[test]
fn an_agent_is_not_woken_by_its_own_actions_and_an_endless_exchange_is_stopped_and_shown() {
    let bus = Bus::up();
    let ana = bus.agent("ana");
    let bo = bus.agent("bo");

    // ana's wait ends only when bo writes. She then also gets the message that she sent to herself.
    let mut waiting_inbox = ana.spawn(&["inbox", "--wait", "80s"]);
    ana.ok(&["send", "crew", "My own words"]);
    ana.ok(&["send", "ana", "My own words"]);
    let own_task = ana.add("Mine", &["--to", "bo"]);
    ana.ok(&["task", "cancel", &own_task]);
    bo.ok(&["send", "ana", "Thanks"]);
    let inbox = waiting_inbox.ready();
    let senders: Vec<_> = inbox["messages"].as_array().unwrap().iter().map(|message| &message["from_agent"]).collect();
    assert_eq!(senders, ["ana", "bo"]);

    // bo's thanks was the first turn. They keep answering each other until they reach the limit.
    for turn in 2..=20 {
        if turn % 2 == 0 {
            ana.ok(&["send", "bo", "No, thank you"]);
        } else {
            bo.ok(&["send", "ana", "No, thank you"]);
        }
    }
    let error = bo.refused(&["send", "ana", "I insist"], "forbidden");
    assert!(error["message"].as_str().unwrap().contains("20 turns"), "{error}");
    assert!(bus.chief().text(&["status"]).contains("ana and bo kept answering each other"));
}

#[test]
fn a_lease_on_a_file_covers_its_worktrees_and_clones_but_not_other_repositories() {
    let bus = Bus::up();
    let repo = Repo::new(&[("src/db.rs", "")]);
    let other_repo = Repo::new(&[("src/db.rs", "")]);
    let ana = bus.agent("ana");
    let bo = bus.agent("bo");

    let copies = tempfile::tempdir().unwrap();
    let worktree = copies.path().join("worktree");
    let clone = copies.path().join("clone");
    let shallow_clone = copies.path().join("shallow");
    repo.commit(&[("later", "")]);
    repo.git(&["worktree", "add", "-q", worktree.to_str().unwrap()]);
    repo.git(&["clone", "-q", ".", clone.to_str().unwrap()]);
    repo.shallow_clone(&shallow_clone);
    std::os::unix::fs::symlink("src", clone.join("link")).unwrap();

    ana.at(repo.path()).ok(&["lease", "acquire", "src/db.rs", "--ttl", "10m"]);

    // Each of these paths, from its directory, covers the file that ana holds.
    let absolute_path = clone.join("src/db.rs");
    for (directory, path) in [
        (worktree.as_path(), "src/db.rs"),
        (&worktree.join("src"), "./DB.rs"),
        (&clone, "src/../src/*.rs"),
        (&clone, "link/db.rs"),
        (&clone.join("src"), ".."),
        (other_repo.path(), absolute_path.to_str().unwrap()),
    ] {
        let error = bo.at(directory).refused(&["lease", "acquire", path], "lease_held");
        assert_eq!(error["holder"], "ana", "{path}");
    }

    bo.at(other_repo.path()).ok(&["lease", "acquire", "src/db.rs"]);

    // A shallow clone lacks the first commit, which identifies the repository.
    let error = bo.at(&shallow_clone).refused(&["lease", "acquire", "src/db.rs"], "invalid");
    assert!(error["message"].as_str().unwrap().contains("shallow clone"), "{error}");
}

#[test]
fn one_short_brief_reminds_an_agent_of_all_that_it_holds() {
    // About 350 tokens, since a token of English is about four bytes.
    const MAX_BRIEF_BYTES: usize = 1_400;
    let bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");

    // ana has five each of tasks, leases, messages and questions, and all their texts are long.
    let padding = "and so on ".repeat(45);
    for n in 0..5 {
        let id = chief.add(&format!("Job {n} {padding}"), &["--criteria", &padding]);
        ana.ok(&["task", "claim", &id]);
        ana.ok(&["lease", "acquire", &format!("port:800{n}"), "--ttl", "10m"]);
        chief.ok(&["send", "ana", &format!("Letter {n} {padding}")]);
        let summary = format!("Question {n} {padding}");
        ana.ok(&["escalate", "--summary", &summary, "--impact", "", "--option", "a", "--option", "b"]);
    }

    let brief = ana.text(&["brief"]);

    for expected in ["t-1, fence 1: Job 0", "port:8000", "chief: Letter 0", ": Question "] {
        assert!(brief.contains(expected), "{expected} is not in {brief}");
    }
    assert_eq!(brief.matches("(5):").count(), 4, "{brief}");
    assert!(brief.len() <= MAX_BRIEF_BYTES, "{brief}");
}
