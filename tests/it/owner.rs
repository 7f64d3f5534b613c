//! The branch of the repository's owner: following its new commits, shipping to it, and reverting a task.

use serde_json::json;

use crate::support::{Bus, Repo, lines, outcomes, until};

/// Writes the file that the task's title names.
const WRITE_TITLE_FILE: &str = r#"echo "by the crew" > "$CREWBUS_TASK_TITLE""#;

#[test]
fn the_stack_follows_the_owners_commits_and_a_task_that_conflicts_goes_back_for_free() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    chief.add("shared", &[]);
    chief.add("other", &[]);
    chief.work_until_idle(WRITE_TITLE_FILE);
    let _judge = chief.spawn(&["judge"]);

    repo.commit(&[("owners", "")]);
    until("the stack is on the owner's commit", || repo.integration_contains_main());
    assert_eq!(repo.git(&["log", "--format=%s", "main..crew/integration"]), "other\nshared");

    // Only the task that no longer applies goes back.
    repo.commit(&[("shared", "by the owner\n")]);
    chief.until_task("t-1", "ready");
    assert_eq!(chief.task("t-1")["attempts"], 0);
    assert_eq!(chief.task("t-2")["state"], "done");

    let _ana = chief.work("ana", &[], r#"echo "by both" > shared"#);
    until("it is done again", || repo.integration_contains_main() && repo.merged_paths() == "other\nshared");
    assert_eq!(outcomes(&chief.task("t-1")), ["passed", "returned", "passed"]);
    assert_eq!(repo.merged("shared"), "by both");
}

#[test]
fn ship_shows_each_task_and_refuses_a_dirty_tree() {
    let bus = Bus::up();
    let repo = Repo::with_check("echo 12 tests passed");
    let chief = bus.chief_in(&repo);
    chief.add("one", &[]);
    chief.add("two", &[]);
    chief.work_until_idle(WRITE_TITLE_FILE);

    // An uncommitted edit stops it.
    repo.write("origin.txt", "half done");
    let error = chief.refused(&["ship"], "forbidden");
    assert!(error["message"].as_str().unwrap().contains("origin.txt"), "{error}");

    // In a clean tree it shows who did each task, its proof, its risks and its diff.
    repo.git(&["checkout", "origin.txt"]);
    let summary = chief.text(&["ship"]);
    for expected in [
        "t-1: one",
        "t-2: two",
        "By ana.",
        "Verified by judge: the check `echo 12 tests passed` passed.",
        "It changes code, and adds no test.",
        "+++ b/two",
        "+by the crew",
    ] {
        assert!(summary.contains(expected), "{expected} is not in {summary}");
    }

    chief.answer("merge");
    assert_eq!(lines(&repo.path().join("two")), ["by the crew"]);
    assert_eq!(chief.ok(&["ship"])["tasks"], json!([]));
}

#[test]
fn a_ship_command_runs_once_in_place_of_the_merge_and_a_squash_is_noticed() {
    // The ship command stands for one that opens a pull request.
    let config = r#"ship = '{ echo "$CREWBUS_BASE $CREWBUS_COMMIT"; cat; } >> "$MARKS/pulls"; echo opened'
        checks.default = 'true'"#;
    let bus = Bus::up();
    let repo = Repo::with_config(config, &[]);
    let chief = bus.chief_in(&repo);
    let main_before = repo.git(&["rev-parse", "main"]);
    chief.add("one", &[]);
    chief.work_until_idle(WRITE_TITLE_FILE);

    // The approval runs the command. Neither a judge nor a second `ship` runs it again, and `main` does not move.
    let question = chief.ok(&["ship"])["escalation"]["escalation_id"].clone();
    assert!(chief.text(&["decide", question.as_str().unwrap(), "merge"]).contains("opened"));
    chief.ok(&["judge", "--until-idle"]);
    assert!(chief.text(&["ship"]).contains("your branch does not contain that work yet"));
    let base_and_commit = format!("main {}", repo.integration_head());
    assert_eq!(lines(&bus.mark("pulls")), [base_and_commit.as_str(), "- t-1: one"]);
    assert_eq!(repo.git(&["rev-parse", "main"]), main_before);

    // The owner squashes the pull request into `main`.
    repo.git(&["merge", "--squash", "crew/integration"]);
    repo.commit(&[]);
    assert!(chief.text(&["ship"]).contains("Your branch has all"));

    // The next `ship` offers only the new task.
    chief.add("two", &[]);
    chief.work_until_idle(WRITE_TITLE_FILE);
    let offered = &chief.ok(&["ship"])["tasks"];
    assert_eq!(offered.as_array().unwrap().len(), 1);
    assert_eq!(offered[0]["id"], "t-2");
}

#[test]
fn revert_takes_one_task_out_and_checks_what_is_left() {
    // A roof needs walls, and nothing needs the gnome.
    let bus = Bus::up();
    let repo = Repo::with_check("! test -e roof || test -e walls");
    let chief = bus.chief_in(&repo);
    let gnome = chief.add("gnome", &[]);
    let walls = chief.add("walls", &[]);
    chief.add("roof", &[]);

    // A task that is not merged cannot be reverted.
    chief.refused(&["task", "revert", &gnome], "invalid");

    // Merge all three, with the roof last.
    let all_but_the_roof = r#"[ "$CREWBUS_TASK_TITLE" != roof ] || exec sleep 600; touch "$CREWBUS_TASK_TITLE""#;
    chief.submit_all(&[gnome.clone(), walls.clone()], all_but_the_roof);
    chief.work_until_idle(WRITE_TITLE_FILE);

    bus.agent("bo").at(repo.path()).refused(&["task", "revert", &gnome], "forbidden");

    // The gnome simply goes. The roof fails the check without the walls, so it goes back to a worker.
    assert_eq!(chief.ok(&["task", "revert", &gnome])["sent_back"], json!([]));
    assert_eq!(repo.git(&["log", "--format=%s", "main..crew/integration"]), "roof\nwalls");
    assert_eq!(chief.ok(&["task", "revert", &walls])["sent_back"][0]["title"], "roof");
    assert_eq!(repo.merged_paths(), "");
    assert_eq!(chief.task(&gnome)["shipping"], "taken_out");

    chief.refused(&["task", "revert", &gnome], "already_decided");
}

#[test]
fn a_shipped_task_is_undone_by_a_reverting_commit() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let gnome = chief.add("gnome", &[]);
    chief.work_until_idle(WRITE_TITLE_FILE);
    chief.ok(&["ship"]);
    chief.answer("merge");

    let revert = chief.ok(&["task", "revert", &gnome])["task"]["id"].clone();
    chief.ok(&["judge", "--until-idle"]);
    assert_eq!(chief.task(&gnome)["reverted_by"], revert);
    assert_eq!(repo.git(&["diff", "--name-status", "main", "crew/integration"]), "D\tgnome");
}
