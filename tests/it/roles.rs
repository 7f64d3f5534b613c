//! The four roles, run with plain commands.

use std::fs;

use serde_json::json;

use crate::support::{Bus, Repo};

#[test]
fn tasks_go_to_the_role_that_they_need_and_a_fix_shows_its_check_before_and_after() {
    let (bus, repo) = (Bus::up(), Repo::with_check("test -e mended || { echo broken; exit 1; }"));
    let chief = bus.chief_in(&repo);
    let id = chief.add("Mend it", &["--needs", "fix"]);
    for role in ["research", "coordination"] {
        assert_eq!(chief.ok(&["work", role, "--role", role, "--until-idle", "--", "true"])["submitted"], 0);
    }
    let script = r#"grep -q 'Find why something has broken' && if [ "$CREWBUS_ATTEMPT" = 2 ]; then touch mended; fi"#;
    let _tia = chief.work("tia", &["--role", "triage"], script);
    chief.until_task(&id, "verifying");
    let task = chief.task(&id);
    assert!(task["history"][0]["output"].as_str().unwrap().starts_with("after the fix, the check failed"));
    let evidence = ["before", "after"].map(|when| task["submission"]["evidence"][when].as_str().unwrap().trim());
    assert_eq!(evidence, ["the check failed (exit status: 1)\nbroken", "the check passed"]);
    assert_eq!(chief.events("agent_delegation")[0]["to_agent_id"], "tia");
}

#[test]
fn the_four_roles_have_the_specified_limits() {
    let bus = Bus::up();
    for (role, limits) in [
        ("triage", json!([5, 1_800, 3])),
        ("research", json!([10, 3_600, null])),
        ("coordination", json!([100, 86_400, null])),
        ("judge", json!([3, 900, null])),
    ] {
        bus.chief().ok(&["agent", "add", role]);
        let own = &bus.chief().ok(&["role", "assign", role, role])["agent"]["agent_task"]["constraints"];
        assert_eq!(json!([own["max_iterations"], own["timeout_seconds"], own["max_failures"]]), limits, "{role}");
    }
}

#[test]
fn a_roles_time_out_stops_its_command_and_its_agent_cannot_leave_the_role() {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let (chief, ana) = (bus.chief_in(&repo), bus.agent("ana").at(repo.path()));
    let constraints = json!({ "max_iterations": 1, "timeout_seconds": 1 });
    let role = json!({ "agent_id": "hasty", "role": "Hurry.", "capabilities": [], "constraints": constraints, "success_criteria": [] });
    chief.ok(&["role", "assign", "ana", repo.write("hasty.json", &role.to_string()).to_str().unwrap()]);
    ana.refused(&["role", "clear", "ana"], "forbidden");
    let id = chief.add("Slow", &[]);
    assert_eq!(ana.work("ana", &["--until-idle", "--heartbeat", "500ms"], "sleep 600").exit_code(), 0);
    let task = chief.task(&id);
    assert_eq!(
        (&task["state"], &task["history"][0]["output"]),
        (&json!("failed"), &json!("its holder's role allows 1s"))
    );
}

#[test]
fn a_judges_command_comes_after_the_checks_sees_only_the_work_and_fixes_nothing() {
    let (bus, repo) = (Bus::up(), Repo::with_check("! test -e red"));
    let chief = bus.chief_in(&repo);
    let ids = ["red", "good", "poor", "vague"]
        .map(|title| chief.add(title, &["--context", "PRIVATE", "--criteria", "It is tidy."]));
    let mut ana = chief.work("ana", &[], r#"echo PRIVATE; echo work > "$CREWBUS_TASK_TITLE""#);
    chief.until_task(&ids[3], "verifying");
    ana.terminate();
    let script = format!(
        r#"{{ cat; git log; env; }} > '{}'"$CREWBUS_TASK_ID" 2>&1; echo mended > good
        case $CREWBUS_TASK_ID in t-2) echo 'VERDICT: pass' ;; t-3) echo Untidy.; echo 'VERDICT: fail' ;; *) echo 'VERDICT: spec' ;; esac"#,
        bus.mark("seen-").display()
    );
    let _judge = chief.spawn(&["judge", "--", "sh", "-c", &script]);
    assert_eq!(chief.only_question()["task_id"], ids[3]);
    assert_eq!(ids.each_ref().map(|id| chief.task(id)["state"].clone()), ["ready", "done", "ready", "blocked"]);
    assert!(chief.task(&ids[2])["history"][0]["output"].as_str().unwrap().contains("Untidy."));
    let seen = fs::read_to_string(bus.mark("seen-t-2")).unwrap();
    assert!(seen.contains("It is tidy.") && seen.contains("+work"), "{seen}");
    assert!(!seen.contains("PRIVATE") && !seen.contains("CREWBUS_TOKEN") && !bus.mark("seen-t-1").exists(), "{seen}");
    assert_eq!(repo.merged("good"), "work");
}
