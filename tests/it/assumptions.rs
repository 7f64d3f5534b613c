//! Assumptions, and what happens to the tasks that rest on one when it fails.

use std::fs;

use serde_json::json;

use crate::support::{Bus, Repo, until};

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

/// An agent that tries the vendor's tool if its task rests on `paging`, unless the Chief has chosen a workaround.
const AGENT_SCRIPT: &str = r#"brief=$(cat); result=plain
    case $brief in
    *'Decision: workaround'*) result='page by page' ;;
    *'It rests on: paging'*) crewbus assumption check paging -- sh "$MARKS/vendor" --all || exit 1 ;;
    esac
    echo "$result" > "$CREWBUS_TASK_ID""#;

/// This is the story that the specification ends with.
#[test]
fn a_dependency_fails_its_tasks_stop_the_rest_finish_and_one_answer_resumes_them() {
    let mut bus = Bus::up();
    let repo = Repo::with_check(r#"test -s "$CREWBUS_TASK_ID""#);
    let chief = bus.chief_in(&repo);
    let task_states = || ["export", "report", "release", "docs", "logo"].map(|id| chief.task(id)["state"].clone());

    // The plan trusts the vendor's manual, but the tool has no such option.
    fs::write(bus.mark("vendor"), "echo 'unknown option --all'; exit 2").unwrap();
    let plan = repo.write("plan.yml", PLAN);
    chief.ok(&["task", "plan", plan.to_str().unwrap()]);
    chief.ok(&["assumption", "confirm", "paging", "--docs", "Section 4 of its manual."]);

    // Three workers and a judge do all that they can, and then the bus crashes.
    let workers = ["ana", "bo", "cy"].map(|name| chief.work(name, &["--until-idle"], AGENT_SCRIPT));
    let mut judge = chief.spawn(&["judge", "--until-idle"]);
    for mut worker in workers {
        assert_eq!(worker.exit_code(), 0);
    }
    assert_eq!(judge.exit_code(), 0);
    bus.crash_and_restart();

    // The unrelated tasks are done, and the Chief has one question about all the others.
    assert_eq!(task_states(), ["blocked", "blocked", "blocked", "done", "done"]);
    let question = chief.only_question();
    assert_eq!(question["escalation_type"], "external_dependency_failure");
    assert_eq!(question["affects"], json!(["export", "report"]));
    assert!(question["situation"]["root_cause"].as_str().unwrap().contains("unknown option --all"));
    let first_brief = chief.ok(&["brief"]);
    assert_eq!(first_brief["needs_you"].as_array().unwrap().len(), 1);
    assert_eq!(first_brief["done"].as_array().unwrap().len(), 2);
    assert_eq!(chief.events("escalation_raised").len(), 1);
    assert_eq!(chief.ok(&["chief"])["escalations"][0]["blocks"], 3);

    // One answer resumes them all.
    chief.answer("workaround");
    chief.work_until_idle(AGENT_SCRIPT);
    assert_eq!(task_states(), ["done"; 5]);
    assert_eq!(chief.task("export")["attempts"], 1);
    assert_eq!(repo.merged("report"), "page by page");
    let second_brief = chief.ok(&["brief"]);
    assert_eq!(second_brief["done"].as_array().unwrap().len(), 3, "only what is new since the last look");
}

#[test]
fn fifty_reports_of_a_failure_are_one_question_which_is_withdrawn_when_the_assumption_holds_again() {
    let bus = Bus::up();
    let chief = bus.chief();
    let ana = bus.agent("ana");
    let bo = bus.agent("bo");
    chief.ok(&["assumption", "add", "db", "The test database answers."]);
    let early_task = chief.add("Migrate", &["--assumes", "db"]);

    // Two agents take turns to report the same failure.
    for report in 0..50 {
        let agent = if report % 2 == 0 { &ana } else { &bo };
        agent.ok(&["assumption", "fail", "db", "--evidence", &format!("refused, try {report}")]);
    }
    let late_task = chief.add("Added meanwhile", &["--assumes", "db"]);
    assert_eq!(chief.only_question()["count"], 50);
    assert_eq!(chief.task(&late_task)["state"], "blocked");
    assert!(chief.text(&["status"]).contains("ana, bo (50 times) asks"));

    // The database answers again.
    ana.ok(&["assumption", "check", "db", "--", "true"]);
    until("it is withdrawn", || chief.questions().is_empty());
    chief.until_task(&early_task, "ready");
    chief.until_task(&late_task, "ready");
}

mod needs_shared_files {
    use crate::support::{Bus, shared};

    #[test]
    #[ignore = "needs ../shared"]
    fn a_real_registry_is_imported_once_and_nothing_in_it_passes_for_fresh() {
        let file = shared("data/thoughtbox/assumption-registry.jsonl");
        let bus = Bus::up();
        let chief = bus.chief();

        let import = ["assumption", "import", file.to_str().unwrap()];
        assert_eq!(chief.ok(&import)["imported"], 12);
        assert_eq!(chief.ok(&import)["imported"], 0);

        let list = chief.ok(&["assumption", "list"]);
        let assumptions = list["assumptions"].as_array().unwrap();
        for assumption in assumptions {
            assert!(assumption["state"] == "documented" || assumption["state"] == "stale", "{assumption}");
            assert!(assumption["evidence"][0]["text"].is_string(), "{assumption}");
        }
        assert!(assumptions.iter().any(|assumption| assumption["state"] == "stale"));
        assert!(chief.questions().is_empty());
    }
}
