//! Slots that are set up once and used again, and repositories that are not quite usual.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    time::{Duration, SystemTime},
};

use serde_json::json;

use crate::support::{Bus, Repo, lines, outcomes, until};

const WARM: &str = r#"setup = 'mkdir -p deps && cp pins deps/ && echo "$CREWBUS_SLOT $(cat pins)" >> "$MARKS/setups"'
lockfiles = ["pins"]
copy = [".env"]
parallel_checks = 1
checks.default = "cmp pins deps/pins && cat .env""#;

#[test]
fn setup_runs_once_in_a_slot_and_again_when_a_lockfile_changes() {
    let repo = Repo::with_config(WARM, &[("pins", "one\n"), (".gitignore", "deps\n.env\n")]);
    repo.write(".env", "API_KEY=not-for-the-ledger\n");
    let bus = Bus::up();
    let (chief, script) = (bus.chief_in(&repo), r#"cmp pins deps/pins && cat .env && touch "$CREWBUS_TASK_ID""#);
    let setups = || lines(&bus.mark("setups"));
    for _ in 0..2 {
        (0..2).for_each(|_| _ = chief.add("touch", &[]));
        chief.work_until_idle(script);
        assert_eq!(
            (setups().len(), BTreeSet::from_iter(setups())),
            (2, ["1 one".to_owned(), "2 one".to_owned()].into())
        );
    }
    repo.commit(&[("pins", "two\n")]);
    chief.ok(&["judge", "--until-idle"]);
    let id = chief.add("touch", &[]);
    chief.work_until_idle(script);
    assert_eq!((setups().len(), outcomes(&chief.task(&id))), (4, vec!["passed"]));
    let told = chief.text(&["task", "logs", &id]) + &chief.text(&["log", "--json"]);
    assert!(told.contains("API_KEY=[secret]") && !told.contains("not-for-the-ledger"));
}

#[test]
fn what_setup_leaves_and_a_submodule_that_has_moved_are_no_part_of_a_task() {
    let config = "setup = 'git -c protocol.file.allow=always submodule update --init && touch made && echo more >> origin.txt'\n\
                  checks.default = 'true'";
    let (bus, repo, library) = (Bus::up(), Repo::with_config(config, &[]), Repo::new(&[]));
    repo.git(&["-c", "protocol.file.allow=always", "submodule", "add", library.path().to_str().unwrap(), "lib"]);
    repo.commit(&[]);
    let chief = bus.chief_in(&repo);
    let changes = |title: &str| {
        let id = chief.add(title, &[]);
        chief.work_until_idle(r#"echo made > "$CREWBUS_TASK_TITLE""#);
        let task = chief.task(&id);
        let merge = task["merged"]["commit"].as_str().unwrap();
        assert_eq!(
            (outcomes(&task), repo.git(&["diff", "--name-only", &format!("{merge}^"), merge])),
            (vec!["passed"], title.into())
        );
    };
    changes("one");
    library.commit(&[("newer", "")]);
    repo.git(&["-C", "lib", "pull", "-q"]);
    repo.git(&["commit", "-qam", "Move the library on"]);
    chief.ok(&["judge", "--until-idle"]);
    changes("two");
    changes(".gitignore");
}

#[test]
fn a_failed_setup_uses_no_attempt_and_pauses_its_worker_with_one_item() {
    let repo = Repo::with_config("setup = 'test -e \"$MARKS/online\"'\nchecks.default = 'true'", &[]);
    let bus = Bus::up();
    let chief = bus.chief_in(&repo);
    let id = chief.add("touch", &[]);
    let _crew = [chief.work("ana", &["--heartbeat", "500ms"], "touch it"), chief.spawn(&["judge"])];
    chief.only_question();
    until("she is paused", || chief.ok(&["status"])["paused"] == json!(["ana"]));
    fs::write(bus.mark("online"), "").unwrap();
    chief.answer("resume");
    chief.until_task(&id, "done");
    let task = chief.task(&id);
    assert_eq!(
        (outcomes(&task), &task["attempts"]),
        (vec!["setup_failed", "setup_failed", "setup_failed", "passed"], &json!(1))
    );
}

#[test]
fn the_same_failure_on_three_tasks_is_the_workers_and_costs_them_nothing() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let ids = ["one", "two", "three", "four"].map(|title| chief.add(title, &[]));
    let _ana = chief.work("ana", &[], r#"echo "out of credit (request $$, $CREWBUS_TASK_ID)"; exit 1"#);
    assert!(chief.only_question().to_string().contains("out of credit"));
    until("she is paused", || chief.ok(&["status"])["paused"] == json!(["ana"]));
    let tasks = ids.map(|id| chief.task(&id));
    assert_eq!(tasks.each_ref().map(|task| outcomes(task).len()), [1, 1, 1, 0]);
    assert!(tasks.iter().all(|task| task["attempts"] == 0 && task["state"] == "ready"), "{tasks:?}");
}

#[test]
fn a_judge_clears_away_old_slots_and_the_refs_of_finished_tasks() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let ids = ["kept", "dropped"].map(|title| chief.add(title, &[]));
    chief.submit_all(&ids, r#"touch "$CREWBUS_TASK_TITLE""#);
    chief.ok(&["task", "cancel", &ids[1]]);
    let [slot] = &bus.slots.all()[..] else { panic!("there is not one slot") };
    assert!(slot.join("tree").exists());
    let long_ago = SystemTime::now() - Duration::from_secs(15 * 24 * 3_600);
    File::open(slot.join("lock")).unwrap().set_modified(long_ago).unwrap();
    chief.ok(&["judge", "--until-idle"]);
    assert_eq!(fs::read_dir(slot).unwrap().count(), 1, "only its lock is left");
    assert_eq!(
        repo.git(&["for-each-ref", "--format=%(refname)"]),
        "refs/crewbus/unmerged/t-2/2\nrefs/heads/crew/integration\nrefs/heads/main"
    );
}

/// No test's git has an identity, so they all cover that.
#[test]
fn a_shallow_clone_and_a_repository_with_no_commit_are_told_what_they_need() {
    let (bus, origin, scratch) = (Bus::up(), Repo::with_check("true"), tempfile::tempdir().unwrap());
    origin.commit(&[("second", "")]);
    let [shallow, empty] = ["shallow", "empty"].map(|name| scratch.path().join(name));
    origin.git(&[
        "clone",
        "-q",
        "--depth=1",
        &format!("file://{}", origin.path().display()),
        shallow.to_str().unwrap(),
    ]);
    origin.git(&["init", "-q", empty.to_str().unwrap()]);
    for (directory, said) in [(&empty, "has no commit; make one first"), (&shallow, "put repository = ")] {
        for command in [&["task", "add", "one"][..], &["work", "ana", "--", "true"], &["judge"], &["start"], &["ship"]]
        {
            let error = bus.chief().at(directory).refused(command, "invalid");
            assert!(error["message"].as_str().unwrap().contains(said), "{command:?}: {error}");
        }
    }
    fs::write(shallow.join(".crewbus/config.toml"), "repository = 'mine'").unwrap();
    let chief = bus.chief().at(&shallow);
    let id = chief.add("one", &[]);
    chief.work_until_idle("touch one");
    assert_eq!(chief.task(&id)["state"], "done");
}
