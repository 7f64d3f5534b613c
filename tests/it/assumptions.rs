//! The assumption registry, and what a failure does to the work.

use std::fs;

use serde_json::json;

use crate::support::{Bus, Repo, shared, until};

const PLAN: &str = "
assumptions:
  - {id: paging, claim: The vendor's tool lists every record with --all.}
tasks:
  - {id: export, title: Export the records, assumes: paging}
  - {id: report, title: Report on the records, assumes: paging}
  - {id: release, title: Release, after: [export, report]}
  - {id: docs, title: Write the docs}
  - {id: logo, title: Draw the logo}
";

/// The story that the specification ends with.
#[test]
fn a_dependency_fails_its_tasks_stop_the_rest_finish_and_one_answer_resumes_them() {
    let (mut bus, repo) = (Bus::up(), Repo::with_check(r#"test -s "$CREWBUS_TASK_ID""#));
    let chief = bus.chief_in(&repo);
    fs::write(bus.mark("vendor"), "echo 'unknown option --all'; exit 2").unwrap();
    chief.ok(&["task", "plan", repo.write("plan.yml", PLAN).to_str().unwrap()]);
    chief.ok(&["assumption", "confirm", "paging", "--docs", "Section 4 of its manual."]);
    let script = r#"brief=$(cat); result=plain
        case $brief in
        *'Decision: workaround'*) result='page by page' ;;
        *'It rests on: paging'*) crewbus assumption check paging -- sh "$MARKS/vendor" --all || exit 1 ;;
        esac
        echo "$result" > "$CREWBUS_TASK_ID""#;
    let workers = ["ana", "bo", "cy"].map(|name| chief.work(name, &["--until-idle"], script));
    for mut process in workers.into_iter().chain([chief.spawn(&["judge", "--until-idle"])]) {
        assert_eq!(process.exit_code(), 0);
    }
    bus.crash_and_restart();

    let states = || ["export", "report", "release", "docs", "logo"].map(|id| chief.task(id)["state"].clone());
    assert_eq!(states(), ["blocked", "blocked", "blocked", "done", "done"]);
    let (item, morning) = (chief.only_question(), chief.ok(&["brief"]));
    assert_eq!(
        (&item["escalation_type"], &item["affects"]),
        (&json!("external_dependency_failure"), &json!(["export", "report"]))
    );
    assert!(item["situation"]["root_cause"].as_str().unwrap().contains("unknown option --all"));
    assert_eq!([&morning["needs_you"], &morning["done"]].map(|list| list.as_array().unwrap().len()), [1, 2]);
    assert_eq!(
        (chief.events("escalation_raised").len(), &chief.ok(&["chief"])["escalations"][0]["blocks"]),
        (1, &json!(3))
    );

    chief.answer("workaround");
    chief.work_until_idle(script);
    assert_eq!((states(), &chief.task("export")["attempts"]), (["done"; 5].map(|state| json!(state)), &json!(1)));
    assert_eq!(repo.merged("report"), "page by page");
    assert_eq!(chief.ok(&["brief"])["done"].as_array().unwrap().len(), 3, "only what is new since the last look");
}

#[test]
fn row_12_fifty_alerts_are_one_item_which_goes_when_its_cause_does() {
    let bus = Bus::up();
    let (chief, agents) = (bus.chief(), [bus.agent("ana"), bus.agent("bo")]);
    chief.ok(&["assumption", "add", "db", "The test database answers."]);
    let id = chief.add("Migrate", &["--assumes", "db"]);
    for (agent, n) in agents.iter().cycle().zip(0..50) {
        agent.ok(&["assumption", "fail", "db", "--evidence", &format!("refused, try {n}")]);
    }
    let late = chief.add("Added meanwhile", &["--assumes", "db"]);
    assert_eq!((&chief.only_question()["count"], &chief.task(&late)["state"]), (&json!(50), &json!("blocked")));
    assert!(chief.text(&["status"]).contains("ana, bo (50 times) asks"));
    agents[0].ok(&["assumption", "check", "db", "--", "true"]);
    until("it is withdrawn", || chief.questions().is_empty());
    [id, late].iter().for_each(|id| chief.until_task(id, "ready"));
}

#[test]
fn a_real_registry_is_imported_once_and_nothing_in_it_passes_for_fresh() {
    let Some(file) = shared("data/thoughtbox/assumption-registry.jsonl") else { return };
    let bus = Bus::up();
    let import = || bus.chief().ok(&["assumption", "import", file.to_str().unwrap()])["imported"].clone();
    assert_eq!([import(), import()], [12, 0]);
    let all = bus.chief().ok(&["assumption", "list"])["assumptions"].as_array().unwrap().clone();
    assert!(
        all.iter()
            .all(|one| (one["state"] == "documented" || one["state"] == "stale")
                && one["evidence"][0]["text"].is_string())
    );
    assert!(all.iter().any(|one| one["state"] == "stale") && bus.chief().questions().is_empty());
}
