//! Following the owner's branch, shipping to it, and taking a task out again.

use serde_json::json;

use crate::support::{Bus, Repo, lines, outcomes, until};

const WRITE: &str = r#"echo "by the crew" > "$CREWBUS_TASK_TITLE""#;

#[test]
fn the_owners_commits_are_merged_in_and_a_conflict_becomes_a_task() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    chief.add("shared", &[]);
    chief.work_until_idle(WRITE);
    let _judge = chief.spawn(&["judge"]);
    let has_main = || repo.git(&["rev-list", "crew/integration..main"]).is_empty();
    repo.commit(&[("owners", "")]);
    until("it is followed", has_main);

    repo.commit(&[("shared", "by the owner\n")]);
    until("there is a task", || chief.call(&["task", "show", "t-2"]).code == 0);
    let script =
        r#"grep -q '<<<<<<<' shared && touch noted && { [ $CREWBUS_ATTEMPT = 1 ] || echo "by both" > shared; }"#;
    let _ana = chief.work("ana", &[], script);
    chief.until_task("t-2", "done");
    until("it is followed", has_main);
    let task = chief.task("t-2");
    assert_eq!((outcomes(&task), repo.merged("shared").as_str()), (vec!["rejected", "passed"], "by both"));
    assert!(task["history"][0]["output"].as_str().unwrap().contains("conflict markers"));
}

#[test]
fn ship_shows_each_task_and_refuses_a_dirty_tree() {
    let (bus, repo) = (Bus::up(), Repo::with_check("echo 12 tests passed"));
    let chief = bus.chief_in(&repo);
    ["one", "two"].iter().for_each(|title| _ = chief.add(title, &[]));
    chief.work_until_idle(WRITE);
    repo.write("origin.txt", "half done");
    assert!(chief.refused(&["ship"], "forbidden")["message"].as_str().unwrap().contains("origin.txt"));
    repo.git(&["checkout", "origin.txt"]);
    let shown = chief.text(&["ship"]);
    for text in ["t-1: one", "t-2: two", "by ana, verified by judge", "12 tests passed", "+++ b/two", "+by the crew"] {
        assert!(shown.contains(text), "{text} is not in {shown}");
    }
    chief.answer("merge");
    assert_eq!(
        (lines(&repo.path().join("two")), &chief.ok(&["ship"])["tasks"]),
        (vec!["by the crew".to_owned()], &json!([]))
    );
}

#[test]
fn a_ship_command_runs_once_in_place_of_the_merge_and_a_squash_is_noticed() {
    let config = r#"ship = '{ echo "$CREWBUS_BASE $CREWBUS_COMMIT"; cat; } >> "$MARKS/pulls"; echo opened'
        checks.default = 'true'"#;
    let (bus, repo) = (Bus::up(), Repo::with_config(config, &[]));
    let (chief, before) = (bus.chief_in(&repo), repo.git(&["rev-parse", "main"]));
    chief.add("one", &[]);
    chief.work_until_idle(WRITE);
    let question = chief.ok(&["ship"])["escalation"]["escalation_id"].clone();
    assert!(chief.text(&["decide", question.as_str().unwrap(), "merge"]).contains("opened"));
    chief.ok(&["judge", "--until-idle"]);
    assert!(chief.text(&["ship"]).contains("your branch does not have it yet"));
    let pull = [format!("main {}", repo.git(&["rev-parse", "crew/integration"])), "- t-1: one".to_owned()];
    assert_eq!((lines(&bus.mark("pulls")), repo.git(&["rev-parse", "main"])), (pull.into(), before));

    repo.git(&["merge", "--squash", "crew/integration"]);
    repo.commit(&[]);
    assert!(chief.text(&["ship"]).contains("Your branch has all"));
    chief.add("two", &[]);
    chief.work_until_idle(WRITE);
    let tasks = chief.ok(&["ship"])["tasks"].clone();
    assert_eq!((tasks.as_array().unwrap().len(), &tasks[0]["id"]), (1, &json!("t-2")));
}

#[test]
fn revert_takes_one_task_out_and_checks_what_is_left() {
    let (bus, repo) = (Bus::up(), Repo::with_check("! test -e roof || test -e walls"));
    let chief = bus.chief_in(&repo);
    let ids = ["gnome", "walls", "roof"].map(|title| chief.add(title, &[]));
    chief.refused(&["task", "revert", &ids[0]], "invalid");
    chief.submit_all(&ids[..2], r#"[ "$CREWBUS_TASK_TITLE" != roof ] || exec sleep 600; touch "$CREWBUS_TASK_TITLE""#);
    chief.work_until_idle(WRITE);
    bus.agent("bo").at(repo.path()).refused(&["task", "revert", &ids[0]], "forbidden");
    let [gnome, walls] =
        [0, 1].map(|n| chief.ok(&["task", "revert", &ids[n]])["task"]["id"].as_str().unwrap().to_owned());
    let _judge = chief.spawn(&["judge"]);
    chief.until_task(&walls, "ready");
    assert_eq!((outcomes(&chief.task(&walls)), &chief.task(&ids[0])["reverted_by"]), (vec!["rejected"], &json!(gnome)));
    assert_eq!(repo.git(&["diff", "--name-only", "main", "crew/integration"]), "roof\nwalls");
    chief.refused(&["task", "revert", &ids[0]], "already_decided");
}
