//! `start` and `stop`.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::{Bus, Crew, Repo, children, is_alive, lines, outcomes, shim, signal, until};

const GATED: &str = r#"checks.default = "true"
[workers.ana]
command = 'touch "$CREWBUS_TASK_ID" "$MARKS/began"; until test -e "$MARKS/go"; do sleep 0.05; done'"#;

fn pid(started: &Value) -> u32 {
    started["pid"].as_u64().unwrap() as u32
}

#[test]
fn start_runs_the_crew_brings_back_what_is_killed_and_stop_leaves_nothing() {
    let config = "checks.default = 'true'\n[workers.w]\ncommand = 'touch $CREWBUS_TASK_ID'\ncount = 2";
    let repo = Repo::with_config(config, &[]);
    let crew = Crew::of(&repo);
    crew.chief.clone().anonymous().refused(&Crew::START, "forbidden");
    let (started, chief) = (crew.start(), &crew.chief);
    assert_eq!((&started["workers"], &started["judges"]), (&json!(["w-1", "w-2"]), &json!(["judge"])));
    assert_eq!(crew.start(), started);
    repo.git(&["switch", "-qc", "experiment"]);
    repo.commit(&[("risky", "")]);
    for victim in [" work w-1", " judge ", " up "] {
        let [old] = children(pid(&started), victim)[..] else { panic!("there is not one {victim}") };
        signal(old, Signal::SIGKILL);
        until("it is back", || children(pid(&started), victim).iter().any(|new| *new != old));
        until("the bus answers", || chief.call(&["status"]).code == 0);
        chief.until_task(&chief.add("touch", &["--to", "w-1"]), "done");
    }
    assert!(!repo.git(&["ls-tree", "crew/integration"]).contains("risky"), "it keeps to the branch that it began on");
    let members = children(pid(&started), "");
    assert_eq!(chief.ok(&["stop"])["stopped"], true);
    assert!(!members.into_iter().any(is_alive));
    chief.refused(&["status"], "unavailable");
    assert_eq!(chief.ok(&["stop"])["stopped"], false);
}

#[test]
fn stop_hands_a_task_back_and_a_drain_finishes_it() {
    let repo = Repo::with_config(GATED, &[]);
    let crew = Crew::of(&repo);
    let chief = &crew.chief;
    let begins = || until("it begins", || fs::remove_file(crew.mark("began")).is_ok());
    crew.start();
    let (first, second) = (chief.add("first", &[]), chief.add("second", &[]));
    begins();
    chief.ok(&["stop"]);
    crew.start();
    begins();
    let mut drain = chief.spawn(&["stop", "--drain"]);
    let logs = std::path::PathBuf::from(crew.start()["logs"].as_str().unwrap());
    until("the worker is told", || lines(&logs.join("crew.supervisor.log")).concat().contains("ana is told to finish"));
    fs::write(crew.mark("go"), "").unwrap();
    assert_eq!(drain.exit_code(), 0);
    assert_eq!(repo.git(&["diff", "--name-only", "main", "crew/integration"]), first);
    crew.start();
    assert_eq!(outcomes(&chief.task(&first)), ["released", "passed"]);
    chief.until_task(&second, "done");
}

#[test]
fn settings_that_are_half_edited_do_not_stop_a_running_crew() {
    let repo = Repo::with_config(GATED, &[]);
    let crew = Crew::of(&repo);
    let supervisor = pid(&crew.start());
    let members = || [" work ", " judge "].map(|duty| children(supervisor, duty));
    let (before, ids) = (members(), ["first", "second"].map(|title| crew.chief.add(title, &[])));
    repo.write(".crewbus/config.toml", "[workers.");
    fs::write(crew.mark("go"), "").unwrap();
    ids.iter().for_each(|id| crew.chief.until_task(id, "done"));
    assert_eq!(members(), before);
}

#[test]
fn the_machine_is_kept_awake_only_while_work_remains() {
    let repo = Repo::with_config(GATED, &[]);
    let mut crew = Crew::of(&repo);
    let inhibitor = r#"case $* in *true) exit; esac; echo $$ >> "$MARKS/awake"; exec sleep 600"#;
    shim(crew.home.path(), "caffeinate", inhibitor);
    crew.chief = crew.chief.with("PATH", &shim(crew.home.path(), "systemd-inhibit", inhibitor));
    crew.start();
    assert!(!crew.mark("awake").exists());
    crew.chief.add("long", &[]);
    until("sleep is held off", || !lines(&crew.mark("awake")).is_empty());
    let holder = lines(&crew.mark("awake"))[0].parse().unwrap();
    assert!(is_alive(holder));
    fs::write(crew.mark("go"), "").unwrap();
    until("it may sleep", || !is_alive(holder));
    assert_eq!(crew.chief.task("t-1")["state"], "done");
}

#[test]
fn a_crew_that_cannot_start_says_why_and_one_that_is_killed_takes_its_members() {
    let repo = Repo::with_config(GATED, &[]);
    let crew = Crew::of(&repo);
    for (config, said) in [
        ("[workers.a]\ncommand = 'true'\ncuont = 2", "config.toml, line 3"),
        ("[workers.a]\ncommand = 'true'\ncount = 0", "line 3"),
        ("[workers.a]\ncommand = 'true'\n[judges.a]", "two members the name a"),
        ("[workers.a]\ncommand = 'true'\nrole = 'jester'", "jester"),
    ] {
        repo.write(".crewbus/config.toml", config);
        let error = crew.chief.refused(&Crew::START, "invalid");
        assert!(error["message"].as_str().unwrap().contains(said), "{error}");
        crew.chief.refused(&["status"], "unavailable");
    }
    repo.write(".crewbus/config.toml", GATED);
    let supervisor = pid(&crew.start());
    let (other, members) = (Repo::with_config(GATED, &[]), children(supervisor, ""));
    let error = crew.chief.at(other.path()).refused(&Crew::START, "invalid");
    assert!(error["message"].as_str().unwrap().contains("another project's crew has"), "{error}");
    signal(supervisor, Signal::SIGKILL);
    until("all are gone", || !members.iter().copied().any(is_alive));
    assert_ne!(pid(&crew.start()), supervisor);
}

#[test]
fn status_warns_of_tasks_that_nobody_is_there_for() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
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
    let (bus, repo) = (Bus::up(), Repo::with_config("workers.ana.command = 'no-such-agent --yes'", &[]));
    for command in ["start", "doctor"] {
        let error = bus.chief_in(&repo).refused(&[command], "invalid").to_string();
        assert!(error.contains("ana runs `no-such-agent`, which is not on PATH"), "{error}");
    }
}
