//! `crewbus start` and `crewbus stop`, and the supervisor process that keeps a crew running between them.

use std::{fs, path::Path};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Bus, Crew, Repo, children, is_alive, lines, outcomes, shim, signal, until};

/// One worker, whose command creates the mark `began` and then waits for [`let_commands_finish`].
const WAITING_WORKER_CONFIG: &str = r#"checks.default = "true"
[workers.ana]
command = 'touch "$CREWBUS_TASK_ID" "$MARKS/began"; until test -e "$MARKS/go"; do sleep 0.05; done'"#;

/// Removes the mark once it appears, so that the next call waits for the next attempt.
#[track_caller]
fn wait_for_attempt_to_begin(crew: &Crew) {
    until("an attempt begins", || fs::remove_file(crew.mark("began")).is_ok());
}

fn let_commands_finish(crew: &Crew) {
    fs::write(crew.mark("go"), "").unwrap();
}

fn supervisor_pid(start_reply: &Value) -> u32 {
    start_reply["pid"].as_u64().unwrap() as u32
}

#[test]
fn start_runs_the_crew_and_restarts_a_killed_member_and_stop_leaves_nothing_running() {
    let config = "checks.default = 'true'\n[workers.w]\ncommand = 'touch $CREWBUS_TASK_ID'\ncount = 2";
    let repo = Repo::with_config(config, &[]);
    let crew = Crew::new(&repo);
    let chief = &crew.chief;

    // Only the Chief may start the crew, and starting it twice changes nothing.
    chief.clone().anonymous().refused(&Crew::START_ARGS, "forbidden");
    let started = crew.start();
    let supervisor = supervisor_pid(&started);
    assert_eq!(started["workers"], json!(["w-1", "w-2"]));
    assert_eq!(started["judges"], json!(["judge"]));
    assert_eq!(crew.start(), started);

    // The user switches branch. Then a worker, the judge and the bus are killed in turn, and each comes back.
    repo.git(&["switch", "-qc", "experiment"]);
    repo.commit(&[("risky", "")]);
    for member in [" work w-1", " judge ", " up "] {
        let [old_pid] = children(supervisor, member)[..] else { panic!("expected exactly one {member}") };
        signal(old_pid, Signal::SIGKILL);
        until("the member is restarted", || children(supervisor, member).iter().any(|pid| *pid != old_pid));
        until("the bus answers", || chief.call(&["status"]).code == 0);

        let id = chief.add("touch", &["--to", "w-1"]);
        chief.until_task(&id, "done");
    }
    assert!(!repo.git(&["ls-tree", "crew/integration"]).contains("risky"), "it keeps to the branch that it began on");

    let members = children(supervisor, "");
    assert_eq!(chief.ok(&["stop"])["stopped"], true);
    assert!(!members.into_iter().any(is_alive));
    chief.refused(&["status"], "unavailable");
    assert_eq!(chief.ok(&["stop"])["stopped"], false);
}

#[test]
fn stop_hands_a_task_back_and_a_drain_finishes_it() {
    let repo = Repo::with_config(WAITING_WORKER_CONFIG, &[]);
    let crew = Crew::new(&repo);
    let chief = &crew.chief;
    crew.start();
    let first = chief.add("first", &[]);
    let second = chief.add("second", &[]);

    // A plain stop interrupts the first task.
    wait_for_attempt_to_begin(&crew);
    chief.ok(&["stop"]);

    // A drain waits for that task to be finished and merged, and does not begin the second.
    crew.start();
    wait_for_attempt_to_begin(&crew);
    let mut drain = chief.spawn(&["stop", "--drain"]);
    // The crew is still running, so `start` only describes it.
    let running = crew.start();
    let supervisor_log = Path::new(running["logs"].as_str().unwrap()).join("crew.supervisor.log");
    until("the worker is told to finish", || lines(&supervisor_log).concat().contains("ana is told to finish"));
    let_commands_finish(&crew);
    assert_eq!(drain.exit_code(), 0);
    assert_eq!(repo.merged_paths(), first);

    crew.start();
    assert_eq!(outcomes(&chief.task(&first)), ["released", "passed"]);
    chief.until_task(&second, "done");
}

#[test]
fn settings_that_are_half_edited_do_not_stop_a_running_crew() {
    let repo = Repo::with_config(WAITING_WORKER_CONFIG, &[]);
    let crew = Crew::new(&repo);
    let supervisor = supervisor_pid(&crew.start());
    let workers = children(supervisor, " work ");
    let judges = children(supervisor, " judge ");
    let ids = ["first", "second"].map(|title| crew.chief.add(title, &[]));

    repo.write(".crewbus/config.toml", "[workers.");
    let_commands_finish(&crew);

    // The same processes finish both tasks.
    for id in &ids {
        crew.chief.until_task(id, "done");
    }
    assert_eq!(children(supervisor, " work "), workers);
    assert_eq!(children(supervisor, " judge "), judges);
}

#[test]
fn the_machine_is_kept_awake_only_while_work_remains() {
    let repo = Repo::with_config(WAITING_WORKER_CONFIG, &[]);
    let mut crew = Crew::new(&repo);

    // This stands in for the programs that prevent sleep on macOS and on Linux. Unless it is only being probed with
    // `true`, it records its process id and keeps running.
    let inhibitor = r#"case $* in *true) exit; esac; echo $$ >> "$MARKS/awake"; exec sleep 600"#;
    shim(crew.home.path(), "caffeinate", inhibitor);
    let path = shim(crew.home.path(), "systemd-inhibit", inhibitor);
    crew.chief = crew.chief.with("PATH", &path);

    crew.start();
    assert!(!crew.mark("awake").exists());

    crew.chief.add("long", &[]);
    until("sleep is prevented", || !lines(&crew.mark("awake")).is_empty());
    let inhibitor_pid = lines(&crew.mark("awake"))[0].parse().unwrap();
    assert!(is_alive(inhibitor_pid));

    let_commands_finish(&crew);
    until("the machine may sleep", || !is_alive(inhibitor_pid));
    assert_eq!(crew.chief.task("t-1")["state"], "done");
}

#[test]
fn a_crew_that_cannot_start_says_why_and_killing_the_supervisor_ends_its_members() {
    let repo = Repo::with_config(WAITING_WORKER_CONFIG, &[]);
    let crew = Crew::new(&repo);

    // With a mistake in the settings, nothing is left running.
    for (config, expected) in [
        ("[workers.a]\ncommand = 'true'\ncuont = 2", "config.toml, line 3"),
        ("[workers.a]\ncommand = 'true'\ncount = 0", "line 3"),
        ("[workers.a]\ncommand = 'true'\n[judges.a]", "two members the name a"),
        ("[workers.a]\ncommand = 'true'\nrole = 'jester'", "jester"),
    ] {
        repo.write(".crewbus/config.toml", config);
        let error = crew.chief.refused(&Crew::START_ARGS, "invalid");
        assert!(error["message"].as_str().unwrap().contains(expected), "{error}");
        crew.chief.refused(&["status"], "unavailable");
    }

    repo.write(".crewbus/config.toml", WAITING_WORKER_CONFIG);
    let supervisor = supervisor_pid(&crew.start());
    let members = children(supervisor, "");
    signal(supervisor, Signal::SIGKILL);
    until("all the members are gone", || !members.iter().copied().any(is_alive));
    assert_ne!(supervisor_pid(&crew.start()), supervisor);
}

#[test]
fn two_projects_each_have_a_worker_of_the_same_name() {
    let config =
        |name: &str| format!("repository = '{name}'\nchecks.default = 'true'\nworkers.ana.command = 'touch {name}'");
    let shop = Repo::with_config(&config("shop"), &[]);
    let blog = Repo::with_config(&config("blog"), &[]);
    let crew = Crew::new(&shop);
    let in_blog = crew.chief.at(blog.path());
    crew.start();
    let started = in_blog.text(&Crew::START_ARGS);

    let ids = [&crew.chief, &in_blog].map(|chief| chief.add("Work", &["--to", "ana"]));
    for id in &ids {
        crew.chief.until_task(id, "done");
    }
    let only_blog = crew.chief.text(&["task", "list", "--repository", "blog"]);
    in_blog.ok(&["stop"]);

    assert!(started.contains("main in blog") && started.contains("ana-blog"), "{started}");
    assert!(only_blog.contains("ana-blog") && !only_blog.contains(&ids[0]), "{only_blog}");
    until("both branches have moved", || shop.merged_paths() == "shop" && blog.merged_paths() == "blog");
}

#[test]
fn status_warns_when_tasks_wait_and_no_worker_or_judge_is_running() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let warnings = || chief.ok(&["status"])["warnings"].to_string();
    assert_eq!(warnings(), "[]");

    let id = chief.add("touch", &[]);
    assert!(warnings().contains("no worker is live"));

    chief.submit_all(&[id], "touch it");
    assert!(chief.text(&["status"]).contains("Warning: work is submitted, and no judge is live"));

    chief.ok(&["judge", "--until-idle"]);
    assert_eq!(warnings(), "[]");
}

#[test]
fn start_and_doctor_name_a_workers_missing_program() {
    let bus = Bus::up();
    let repo = Repo::with_config("workers.ana.command = 'no-such-agent --yes'", &[]);

    for command in ["start", "doctor"] {
        let error = bus.chief_in(&repo).refused(&[command], "invalid").to_string();
        assert!(error.contains("ana runs `no-such-agent`, which is not on PATH"), "{error}");
    }
}
