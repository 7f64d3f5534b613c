//! The branch of the repository's owner: merging its new commits, shipping to it, and reverting a task.

use serde_json::json;

use crate::support::{Bus, Caller, Repo, lines, outcomes, until};

/// Writes the file that the task's title names.
const WRITE_TITLE_FILE: &str = r#"echo "by the crew" > "$CREWBUS_TASK_TITLE""#;

/// Runs `task revert`, and returns the id of the new task that carries the revert.
fn revert(chief: &Caller, id: &str) -> String {
    chief.ok(&["task", "revert", id])["task"]["id"].as_str().unwrap().to_owned()
}

#[test]
fn the_owners_commits_are_merged_in_and_a_conflict_becomes_a_task() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    chief.add("shared", &[]);
    chief.work_until_idle(WRITE_TITLE_FILE);
    let _judge = chief.spawn(&["judge"]);

    // The judge merges a commit that does not conflict.
    repo.commit(&[("owners", "")]);
    until("the owner's commit is merged", || repo.integration_contains_main());

    // For one that conflicts, it adds a task.
    repo.commit(&[("shared", "by the owner\n")]);
    until("the conflict has a task", || chief.call(&["task", "show", "t-2"]).code == 0);

    // The first attempt leaves the conflict markers in the file, and the second resolves them.
    let script =
        r#"grep -q '<<<<<<<' shared && touch noted && { [ $CREWBUS_ATTEMPT = 1 ] || echo "by both" > shared; }"#;
    let _ana = chief.work("ana", &[], script);
    chief.until_task("t-2", "done");
    until("the conflicting commit is merged", || repo.integration_contains_main());

    let task = chief.task("t-2");
    assert_eq!(outcomes(&task), ["rejected", "passed"]);
    assert_eq!(repo.merged("shared"), "by both");
    assert!(task["history"][0]["output"].as_str().unwrap().contains("conflict markers"));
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

    // In a clean tree it shows who did each task, the check's output and the diff.
    repo.git(&["checkout", "origin.txt"]);
    let summary = chief.text(&["ship"]);
    for expected in
        ["t-1: one", "t-2: two", "by ana, verified by judge", "12 tests passed", "+++ b/two", "+by the crew"]
    {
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
    let gnome_revert = revert(&chief, &gnome);
    let walls_revert = revert(&chief, &walls);

    // The gnome goes. Removing the walls fails the check, so they stay.
    let _judge = chief.spawn(&["judge"]);
    chief.until_task(&walls_revert, "ready");
    assert_eq!(outcomes(&chief.task(&walls_revert)), ["rejected"]);
    assert_eq!(chief.task(&gnome)["reverted_by"], gnome_revert);
    assert_eq!(repo.merged_paths(), "roof\nwalls");

    chief.refused(&["task", "revert", &gnome], "already_decided");
}
