//! Work roles and reviewers, with shell commands in place of models.

use std::fs;

use serde_json::json;

use crate::support::{Bus, Repo};

#[test]
fn tasks_go_to_the_role_that_they_need_and_a_fix_shows_its_check_before_and_after() {
    let bus = Bus::up();
    let repo = Repo::with_check("test -e mended || { echo broken; exit 1; }");
    let chief = bus.chief_in(&repo);
    let id = chief.add("Mend it", &["--needs", "fix"]);

    // These two roles do not fix things, so they do not get the task.
    for role in ["research", "coordination"] {
        let report = chief.ok(&["work", role, "--role", role, "--until-idle", "--", "true"]);
        assert_eq!(report["submitted"], 0, "{role}");
    }

    // A triage worker gets it, with the role's description in its brief. Only its second attempt fixes anything.
    let script = r#"grep -q 'Find why something has broken' && if [ "$CREWBUS_ATTEMPT" = 2 ]; then touch mended; fi"#;
    let _tia = chief.work("tia", &["--role", "triage"], script);
    chief.until_task(&id, "verifying");

    let task = chief.task(&id);
    assert!(task["history"][0]["output"].as_str().unwrap().starts_with("after the fix, the check failed"));
    let evidence = &task["submission"]["evidence"];
    assert_eq!(evidence["before"].as_str().unwrap().trim(), "the check failed (exit status: 1)\nbroken");
    assert_eq!(evidence["after"].as_str().unwrap().trim(), "the check passed");
    assert_eq!(chief.events("agent_delegation")[0]["to_agent_id"], "tia");
}

#[test]
fn the_four_roles_have_the_specified_limits() {
    let bus = Bus::up();
    let chief = bus.chief();

    for (role, max_iterations, timeout_seconds, max_failures) in [
        ("triage", 5, 1_800, Some(3)),
        ("research", 10, 3_600, None),
        ("coordination", 100, 86_400, None),
        ("judge", 3, 900, None),
    ] {
        // Each agent is named after its role.
        chief.ok(&["agent", "add", role]);
        let assigned = chief.ok(&["role", "assign", role, role]);

        let limits = &assigned["agent"]["agent_task"]["constraints"];
        assert_eq!(limits["max_iterations"], max_iterations, "{role}");
        assert_eq!(limits["timeout_seconds"], timeout_seconds, "{role}");
        assert_eq!(limits["max_failures"], json!(max_failures), "{role}");
    }
}

#[test]
fn a_roles_timeout_stops_the_command_and_an_agent_cannot_leave_its_role() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let ana = bus.agent("ana").at(repo.path());

    let role = json!({
        "agent_id": "hasty",
        "role": "Hurry.",
        "capabilities": [],
        "constraints": { "max_iterations": 1, "timeout_seconds": 1 },
        "success_criteria": [],
    });
    let role_file = repo.write("hasty.json", &role.to_string());
    chief.ok(&["role", "assign", "ana", role_file.to_str().unwrap()]);
    ana.refused(&["role", "clear", "ana"], "forbidden");

    let id = chief.add("Slow", &[]);
    let mut worker = ana.work("ana", &["--until-idle", "--heartbeat", "500ms"], "sleep 600");
    assert_eq!(worker.exit_code(), 0);

    let task = chief.task(&id);
    assert_eq!(task["state"], "failed");
    assert_eq!(task["history"][0]["output"], "its holder's role allows 1s");
}

#[test]
fn a_reviewer_runs_after_the_check_sees_only_the_work_and_cannot_change_it() {
    let bus = Bus::up();
    let repo = Repo::with_check("! test -e red");
    let chief = bus.chief_in(&repo);

    // The word PRIVATE is in each task's context and in the worker's output.
    let ids = ["red", "good", "poor", "vague"]
        .map(|title| chief.add(title, &["--context", "PRIVATE", "--criteria", "It is tidy."]));
    let [_, _, poor, vague] = &ids;
    let mut ana = chief.work("ana", &[], r#"echo PRIVATE; echo work > "$CREWBUS_TASK_TITLE""#);
    chief.until_task(vague, "verifying");
    ana.terminate();

    // The reviewer saves all that it can see, and edits a file. It passes `good`, fails `poor`, and blames the
    // specification of any other task.
    let reviewer = format!(
        r#"{{ cat; git log; env; }} > '{}'"$CREWBUS_TASK_ID" 2>&1; echo mended > good
        case $CREWBUS_TASK_ID in t-2) echo 'VERDICT: pass' ;; t-3) echo Untidy.; echo 'VERDICT: fail' ;; *) echo 'VERDICT: spec' ;; esac"#,
        bus.mark("seen-").display()
    );
    let _judge = chief.spawn(&["judge", "--", "sh", "-c", &reviewer]);
    assert_eq!(chief.only_question()["task_id"], *vague);
    let states = ids.each_ref().map(|id| chief.task(id)["state"].clone());
    assert_eq!(states, ["ready", "done", "ready", "blocked"]);
    assert!(chief.task(poor)["history"][0]["output"].as_str().unwrap().contains("Untidy."));

    // It saw the criteria and the diff, and neither the private text nor a token.
    let seen = fs::read_to_string(bus.mark("seen-t-2")).unwrap();
    assert!(seen.contains("It is tidy."), "{seen}");
    assert!(seen.contains("+work"), "{seen}");
    assert!(!seen.contains("PRIVATE"), "{seen}");
    assert!(!seen.contains("CREWBUS_TOKEN"), "{seen}");

    // It never saw the task that failed its check, and its edit was not merged.
    assert!(!bus.mark("seen-t-1").exists());
    assert_eq!(repo.merged("good"), "work");
}
