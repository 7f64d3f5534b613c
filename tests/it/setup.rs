//! Setting up slots and reusing them, workers that cannot work, and unusual repositories.

use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use serde_json::json;

use crate::support::{Bus, Caller, Repo, lines, outcomes, until};

/// The setup installs the lockfile `pins` into `deps`, and records its slot and the version in the mark `setups`.
/// The check fails unless the installed version is current and `.env` has been copied into the slot.
const CONFIG_WITH_LOCKFILE: &str = r#"setup = 'mkdir -p deps && cp pins deps/ && echo "$CREWBUS_SLOT $(cat pins)" >> "$MARKS/setups"'
lockfiles = ["pins"]
copy = [".env"]
parallel_checks = 1
checks.default = "cmp pins deps/pins && cat .env""#;

/// Runs a task that writes one file. It must pass at once, and its merge must change only that file.
#[track_caller]
fn assert_task_changes_only(chief: &Caller, repo: &Repo, file: &str) {
    let id = chief.add(file, &[]);
    chief.work_until_idle(r#"echo made > "$CREWBUS_TASK_TITLE""#);

    let task = chief.task(&id);
    let merge = task["merged"]["commit"].as_str().unwrap();
    assert_eq!(outcomes(&task), ["passed"]);
    assert_eq!(repo.git(&["diff", "--name-only", &format!("{merge}^"), merge]), file);
}

#[test]
fn setup_runs_once_in_a_slot_and_again_when_a_lockfile_changes() {
    let repo = Repo::with_config(CONFIG_WITH_LOCKFILE, &[("pins", "one\n"), (".gitignore", "deps\n.env\n")]);
    repo.write(".env", "API_KEY=not-for-the-ledger\n");
    let bus = Bus::up();
    let chief = bus.chief_in(&repo);
    let script = r#"cmp pins deps/pins && cat .env && touch "$CREWBUS_TASK_ID""#;

    // The worker's slot and the judge's slot are each set up once, even across a restart of both.
    for _ in 0..2 {
        chief.add("touch", &[]);
        chief.add("touch", &[]);
        chief.work_until_idle(script);

        let mut setups = lines(&bus.mark("setups"));
        setups.sort();
        assert_eq!(setups, ["1 one", "2 one"]);
    }

    // After a change to the lockfile, both are set up again.
    repo.commit(&[("pins", "two\n")]);
    chief.ok(&["judge", "--until-idle"]);
    let id = chief.add("touch", &[]);
    chief.work_until_idle(script);
    assert_eq!(lines(&bus.mark("setups")).len(), 4);
    assert_eq!(outcomes(&chief.task(&id)), ["passed"]);

    // The command and the check both printed `.env`, and its secret is in neither the logs nor the ledger.
    let recorded = chief.text(&["task", "logs", &id]) + &chief.text(&["log", "--json"]);
    assert!(recorded.contains("API_KEY=[secret]"));
    assert!(!recorded.contains("not-for-the-ledger"));
}

#[test]
fn changes_made_by_setup_and_a_submodule_update_are_not_merged_with_a_task() {
    // The setup checks out a submodule, creates a file and edits a tracked one.
    let config = "setup = 'git -c protocol.file.allow=always submodule update --init && touch made && echo more >> origin.txt'\n\
                  checks.default = 'true'";
    let bus = Bus::up();
    let repo = Repo::with_config(config, &[]);
    let library = Repo::new(&[]);
    repo.git(&["-c", "protocol.file.allow=always", "submodule", "add", library.path().to_str().unwrap(), "lib"]);
    repo.commit(&[]);
    let chief = bus.chief_in(&repo);

    assert_task_changes_only(&chief, &repo, "one");

    // The user updates the submodule, while the slots still have its old commit.
    library.commit(&[("newer", "")]);
    repo.git(&["-C", "lib", "pull", "-q"]);
    repo.git(&["commit", "-qam", "Move the library on"]);
    chief.ok(&["judge", "--until-idle"]);
    assert_task_changes_only(&chief, &repo, "two");

    // This task adds the file that setup created to `.gitignore`.
    assert_task_changes_only(&chief, &repo, ".gitignore");
}

#[test]
fn a_failing_setup_uses_no_attempt_and_pauses_its_worker_with_one_question() {
    let repo = Repo::with_config("setup = 'test -e \"$MARKS/online\"'\nchecks.default = 'true'", &[]);
    let bus = Bus::up();
    let chief = bus.chief_in(&repo);
    let id = chief.add("touch", &[]);

    let _ana = chief.work("ana", &["--heartbeat", "500ms"], "touch it");
    let _judge = chief.spawn(&["judge"]);
    chief.only_question();
    until("ana is paused", || chief.ok(&["status"])["paused"] == json!(["ana"]));

    // The Chief removes the cause, and resumes the worker.
    fs::write(bus.mark("online"), "").unwrap();
    chief.answer("resume");
    chief.until_task(&id, "done");

    let task = chief.task(&id);
    assert_eq!(outcomes(&task), ["setup_failed", "setup_failed", "setup_failed", "passed"]);
    assert_eq!(task["attempts"], 1);
}

#[test]
fn the_same_failure_on_three_tasks_pauses_the_worker_and_uses_none_of_their_attempts() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let ids = ["one", "two", "three", "four"].map(|title| chief.add(title, &[]));

    // The messages differ only in their ids.
    let _ana = chief.work("ana", &[], r#"echo "out of credit (request $$, $CREWBUS_TASK_ID)"; exit 1"#);
    assert!(chief.only_question().to_string().contains("out of credit"));
    until("ana is paused", || chief.ok(&["status"])["paused"] == json!(["ana"]));

    let tasks = ids.map(|id| chief.task(&id));
    assert_eq!(tasks.each_ref().map(|task| outcomes(task).len()), [1, 1, 1, 0]);
    for task in &tasks {
        assert_eq!(task["attempts"], 0, "{task}");
        assert_eq!(task["state"], "ready", "{task}");
    }
}

#[test]
fn a_judge_removes_old_slots_and_the_refs_of_finished_tasks() {
    const FIFTEEN_DAYS: Duration = Duration::from_secs(15 * 24 * 3_600);
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let ids = ["kept", "dropped"].map(|title| chief.add(title, &[]));
    chief.submit_all(&ids, r#"touch "$CREWBUS_TASK_TITLE""#);
    chief.ok(&["task", "cancel", &ids[1]]);

    // Make the worker's slot look long unused.
    let [slot] = &bus.slots.all()[..] else { panic!("expected exactly one slot") };
    assert!(slot.join("tree").exists());
    let lock = File::open(slot.join("lock")).unwrap();
    lock.set_modified(SystemTime::now() - FIFTEEN_DAYS).unwrap();

    chief.ok(&["judge", "--until-idle"]);

    // The canceled task's work is kept, under a ref that is not a branch.
    assert_eq!(fs::read_dir(slot).unwrap().count(), 1, "only its lock is left");
    assert_eq!(
        repo.refs(),
        "refs/crewbus/stacks/main\nrefs/crewbus/unmerged/t-2/2\nrefs/heads/crew/integration\nrefs/heads/main"
    );
}

/// A user with no git identity needs no test here, because crewbus runs without one in every test.
#[test]
fn a_shallow_clone_and_a_repository_with_no_commit_are_refused_with_the_remedy() {
    let bus = Bus::up();
    let origin = Repo::with_check("true");
    origin.commit(&[("second", "")]);
    let scratch = tempfile::tempdir().unwrap();
    let shallow = scratch.path().join("shallow");
    let empty = scratch.path().join("empty");
    origin.shallow_clone(&shallow);
    origin.git(&["init", "-q", empty.to_str().unwrap()]);

    let commands: [&[&str]; 5] =
        [&["task", "add", "one"], &["work", "ana", "--", "true"], &["judge"], &["start"], &["ship"]];
    for (directory, remedy) in [(&empty, "has no commit; make one first"), (&shallow, "put repository = ")] {
        for command in commands {
            let error = bus.chief().at(directory).refused(command, "invalid");
            assert!(error["message"].as_str().unwrap().contains(remedy), "{command:?}: {error}");
        }
    }

    // Once its settings name the repository, the shallow clone works.
    fs::write(shallow.join(".crewbus/config.toml"), "repository = 'mine'").unwrap();
    let chief = bus.chief().at(&shallow);
    let id = chief.add("one", &[]);
    chief.work_until_idle("touch one");
    assert_eq!(chief.task(&id)["state"], "done");
}
