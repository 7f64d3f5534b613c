//! Whole crews at work.

use std::{collections::HashMap, fs};

use serde_json::{Value, json};

use crate::support::{Bus, Repo, shared, until};

#[test]
fn four_workers_append_to_one_file_and_the_users_tree_is_untouched() {
    let (bus, repo) = (Bus::up(), Repo::with_check("test -s notes.txt"));
    let chief = bus.chief_in(&repo);
    repo.commit(&[("notes.txt", "start\n")]);
    repo.write("notes.txt", "the user's own edit\n");
    repo.write("staged.txt", "");
    repo.git(&["add", "staged.txt"]);
    let users_tree = || {
        [
            &["rev-parse", "--symbolic-full-name", "HEAD"][..],
            &["rev-parse", "HEAD"],
            &["status", "--porcelain"],
            &["diff"],
        ]
        .map(|args| repo.git(args))
    };
    let before = users_tree();

    let names = ["ana", "bo", "cy", "di"];
    for name in names {
        chief.ok(&["agent", "add", name]);
        chief.add("Append a line", &["--files", "notes.txt", "--to", name]);
    }
    let workers = names.map(|name| chief.work(name, &["--until-idle"], r#"echo "$CREWBUS_AGENT" >> notes.txt"#));
    for mut process in workers.into_iter().chain([chief.spawn(&["judge", "--until-idle"])]) {
        assert_eq!(process.exit_code(), 0);
    }
    let merged = repo.merged("notes.txt");
    let mut lines: Vec<_> = merged.lines().collect();
    lines.sort();
    assert_eq!(lines, ["ana", "bo", "cy", "di", "start"]);
    assert_eq!((users_tree(), chief.events("task_claimed").len()), (before, 4));
    assert_eq!(repo.git(&["for-each-ref", "--format=%(refname)"]), "refs/heads/crew/integration\nrefs/heads/main");
}

#[test]
fn a_real_graph_is_worked_to_the_end_through_the_death_of_a_worker_and_of_the_bus() {
    let Some(source) = shared("data/beads/gastown.issues.jsonl") else { return };
    let mut beads: Vec<Value> =
        fs::read_to_string(source).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    beads.iter_mut().for_each(|bead| bead["status"] = json!("open"));
    let (mut bus, repo) = (Bus::up(), Repo::with_check(r#"test -s "done/$CREWBUS_TASK_ID""#));
    let (chief, file) = (bus.chief_in(&repo), bus.mark("issues.jsonl"));
    fs::write(&file, beads.iter().map(|bead| format!("{bead}\n")).collect::<String>()).unwrap();
    let imported = chief.ok(&["task", "import", file.to_str().unwrap()]);
    beads.retain(|bead| bead["issue_type"] != "message");
    assert_eq!((&imported["imported"], &imported["skipped"], beads.len()), (&json!(819), &json!(19), 819));
    assert!(imported["warnings"].to_string().contains("gt-h5n"), "{imported}");

    // The first worker hangs on to a task once the mark appears, so that it is sure to die holding one.
    let script = r#"if [ "$CREWBUS_AGENT" = w0 ] && [ -e "$MARKS/hang" ]; then touch "$MARKS/hung"; sleep 600; fi
        mkdir -p done; echo "$CREWBUS_AGENT" >> "done/$CREWBUS_TASK_ID""#;
    let mut crew: Vec<_> = (0..8).map(|n| chief.work(&format!("w{n}"), &["--until-idle"], script)).collect();
    crew.push(chief.spawn(&["judge", "--until-idle"]));
    let done = || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        chief.ok(&["status"])["tasks"]["done"].as_u64().unwrap()
    };
    until("work is under way", || done() >= 5);
    fs::write(bus.mark("hang"), "").unwrap();
    until("w0 holds a task", || bus.mark("hung").exists());
    crew.remove(0).kill();
    until("more is done", || done() >= 40);
    bus.crash_and_restart();
    let mut reached = done();
    assert!(reached < 819, "the bus died with work to do");
    while reached < 819 {
        let before = reached;
        until("another task is done", || (reached = done(), reached > before).1);
    }
    crew.iter_mut().for_each(|process| assert_eq!(process.exit_code(), 0));

    let (mut done_at, mut claims) = (HashMap::new(), Vec::new());
    let events = chief.events("task");
    for (place, event) in events.iter().enumerate() {
        let id = event["task_id"].as_str().unwrap();
        match event["kind"].as_str().unwrap() {
            "task_done" => assert_eq!(done_at.insert(id, place), None, "{id} was done twice"),
            "task_claimed" => claims.push((id, place)),
            _ => {}
        }
    }
    assert_eq!(done_at.len(), beads.len());
    assert!(events.iter().any(|event| event["attempt"]["outcome"] == "lost" && event["attempt"]["agent"] == "w0"));
    let mut edges = 0;
    for link in beads.iter().flat_map(|bead| bead["dependencies"].as_array().into_iter().flatten()) {
        let (own, other) = (link["issue_id"].as_str().unwrap(), link["depends_on_id"].as_str().unwrap());
        let (waiter, blocker) = match link["type"].as_str().unwrap() {
            "blocks" => (own, other),
            "parent-child" => (other, own),
            _ => continue,
        };
        for (_, claimed_at) in claims.iter().filter(|(id, _)| *id == waiter) {
            assert!(done_at[blocker] < *claimed_at, "{waiter} was claimed before {blocker} was done");
        }
        edges += 1;
    }
    assert_eq!(edges, 325 + 257);
    let lines = repo.git(&["grep", "--count", "", "crew/integration", "--", "done"]);
    assert_eq!(
        (lines.lines().count(), lines.lines().all(|line| line.ends_with(":1"))),
        (819, true),
        "each task's work is merged once"
    );
}
