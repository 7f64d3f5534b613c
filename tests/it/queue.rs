//! The merge queue: checks side by side, blame, protected and generated files, and a judge that is killed.

use std::fs;

use serde_json::json;

use crate::support::{Bus, Repo, lines, outcomes, shim, until};

const TOUCH: &str = r#"touch "$CREWBUS_TASK_TITLE""#;

#[test]
fn stacked_submissions_are_checked_side_by_side_and_only_the_one_at_fault_is_rejected() {
    let repo = Repo::with_check(
        r#"echo $CREWBUS_SLOT >> "$MARKS/began"; until test -e "$MARKS/go"; do sleep 0.05; done
        ! test -e bad && git rev-parse HEAD >> "$MARKS/passed""#,
    );
    let bus = Bus::up();
    let chief = bus.chief_in(&repo);
    let ids = ["one", "bad", "two", "three"].map(|title| chief.add(title, &[]));
    chief.submit_all(&ids, TOUCH);
    let _judges = ["first", "second"].map(|name| chief.spawn(&["judge", name]));
    until("four checks run at once", || std::collections::BTreeSet::from_iter(lines(&bus.mark("began"))).len() == 4);
    fs::write(bus.mark("go"), "").unwrap();
    chief.until_task(&ids[3], "done");
    assert_eq!(ids.each_ref().map(|id| outcomes(&chief.task(id)).concat()), ["passed", "rejected", "passed", "passed"]);
    let passed = lines(&bus.mark("passed"));
    assert!(
        chief.events("task_done").iter().all(|done| passed.iter().any(|commit| done["merge"]["commit"] == *commit))
    );
    until("the branch follows", || repo.git(&["diff", "--name-only", "main", "crew/integration"]) == "one\nthree\ntwo");
}

#[test]
fn submissions_that_a_reviewer_leaves_open_are_not_tried_for_ever() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    chief.submit_all(&["one", "two"].map(|title| chief.add(title, &[])), TOUCH);
    for _ in 0..2 {
        assert_eq!(chief.spawn(&["judge", "--until-idle", "--", "echo", "No idea."]).exit_code(), 0);
    }
    assert_eq!(chief.ok(&["status"])["needs_you"].as_array().unwrap().len(), 2);
}

#[test]
fn conflicting_work_stays_in_the_brief_through_an_attempt_that_does_nothing() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let ids = ["same", "same"].map(|title| chief.add(title, &[]));
    chief.submit_all(&ids, "echo $CREWBUS_TASK_ID > same");
    chief.work_until_idle(r#"! mkdir "$MARKS/tried" && grep -q 'git diff HEAD[.][.][.]' && echo both > same"#);
    assert_eq!(outcomes(&chief.task(&ids[1])), ["returned", "failed", "passed"]);
}

#[test]
fn a_flaky_check_is_reported_and_fails_nobody() {
    let bus = Bus::up();
    let repo = Repo::with_check(r#"! mkdir "$MARKS/failed-once""#);
    let chief = bus.chief_in(&repo);
    let id = chief.add("one", &[]);
    chief.work_until_idle(TOUCH);
    let task = chief.task(&id);
    assert_eq!((outcomes(&task), &chief.ok(&["status"])["flaky"][0]["count"]), (vec!["passed"], &json!(1)));
    assert!(task["history"][0]["output"].as_str().unwrap().starts_with("flaky"));
    assert!(chief.text(&["status"]).contains("Flaky: ! mkdir"));
}

#[test]
fn a_red_base_holds_the_queue_for_one_triage_task() {
    for owner_mends in [false, true] {
        let (bus, repo) = (Bus::up(), Repo::with_config("checks.default = 'grep -q good state'", &[("state", "bad")]));
        let chief = bus.chief_in(&repo);
        let ids = ["one", "two"].map(|title| chief.add(title, &[]));
        chief.submit_all(&ids, TOUCH);
        let _judge = chief.spawn(&["judge"]);
        until("the queue is held", || {
            chief.text(&["status"]).contains("the base is red, which holds 2 submissions until t-3")
        });
        assert!(chief.text(&["why", &ids[0]]).contains("t-3"));
        let _bo = (!owner_mends).then(|| chief.work("bo", &[], "echo good > state"));
        if owner_mends {
            repo.commit(&[("state", "good")]);
        }
        ids.iter().for_each(|id| chief.until_task(id, "done"));
        assert_eq!(ids.map(|id| outcomes(&chief.task(&id)).concat()), ["passed", "passed"]);
        assert_eq!(chief.task("t-3")["state"], if owner_mends { "canceled" } else { "done" });
        chief.refused(&["task", "show", "t-4"], "not_found");
    }
}

#[test]
fn a_change_to_the_checks_own_script_waits_for_the_chief() {
    let config = "protected = ['.github/']\nchecks.default = 'sh ci/check.sh'";
    let (bus, repo) = (Bus::up(), Repo::with_config(config, &[("ci/check.sh", "true\n"), (".github/ci.yml", "")]));
    let chief = bus.chief_in(&repo);
    let _crew = [chief.work("ana", &[], r#"echo '# easier' >> "$CREWBUS_TASK_TITLE""#), chief.spawn(&["judge"])];
    let script = chief.add("ci/check.sh", &[]);
    let question = chief.only_question();
    assert!(question.to_string().contains("ci/check.sh"), "{question}");
    bus.agent("bo").refused(&["task", "verify", &script, "--pass", "--evidence", "Fine by me."], "forbidden");
    chief.answer("accept");
    chief.until_task(&script, "done");

    let workflow = chief.add(".github/ci.yml", &[]);
    until("it is asked about", || {
        chief.questions().iter().any(|question| question.to_string().contains(".github/ci.yml"))
    });
    chief.answer("reject");
    until("it is rejected", || outcomes(&chief.task(&workflow)).first() == Some(&"rejected"));
    assert_eq!(repo.merged(".github/ci.yml"), "");
}

#[test]
fn a_tasks_files_grow_with_what_it_changes_and_others_wait_for_them() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let id = chief.add("one", &["--files", "foreseen"]);
    let script = r#"touch foreseen unforeseen; until test -e "$MARKS/go"; do sleep 0.05; done"#;
    let _crew = [chief.work("ana", &["--heartbeat", "1s"], script), chief.spawn(&["judge"])];
    until("it is leased", || chief.ok(&["lease", "list"]).to_string().contains("unforeseen"));
    bus.agent("bo").at(repo.path()).refused(&["lease", "acquire", "unforeseen"], "lease_held");
    fs::write(bus.mark("go"), "").unwrap();
    chief.until_task(&id, "done");
    assert_eq!(chief.task(&id)["files"].as_array().unwrap().len(), 2);
}

#[test]
fn generated_files_are_never_leased_and_are_rebuilt_at_the_merge() {
    let config = "checks.default = 'ls parts | cmp - INDEX'\n[generated]\nINDEX = 'ls parts > INDEX'";
    let (bus, repo) = (Bus::up(), Repo::with_config(config, &[("parts/a", ""), ("INDEX", "a\n")]));
    let chief = bus.chief_in(&repo);
    chief.refused(&["lease", "acquire", "INDEX"], "invalid");
    let ids = ["b", "c"].map(|title| chief.add(title, &["--files", "INDEX"]));
    chief.submit_all(&ids, r#"touch "parts/$CREWBUS_TASK_TITLE"; ls parts > INDEX"#);
    assert!(!chief.ok(&["lease", "list"]).to_string().contains("INDEX"));
    assert_eq!(chief.ok(&["judge", "--until-idle"])["passed"], 2);
    assert_eq!(repo.merged("INDEX"), "a\nb\nc");
}

/// The judge's `git` kills it before and after each command that changes something. It is killed in the check too.
#[test]
fn a_judge_killed_at_any_step_of_a_merge_leaves_the_branch_and_the_ledger_agreeing() {
    let step = r#"step() { test -n "$FATAL" || return 0; echo "$1" >> "$MARKS/steps"
        if [ $(wc -l < "$MARKS/steps") -eq "$FATAL" ]; then touch "$MARKS/now"; eval "$2"; exit 1; fi; }"#;
    let config = format!("sandbox.check.env = ['FATAL']\nchecks.default = '''{step}; step check \"sleep 600\"'''");
    let bus = Bus::up();
    let repo = Repo::with_config(&config, &[]);
    let git = format!(
        r#"{step}; PATH=${{PATH#*:}}
        for word; do case $word in read-tree|merge-tree|commit-tree|update-ref|branch) verb=$word; break;; esac; done
        test -n "$verb" || exec git "$@"
        step "before $verb" "kill -9 $PPID"; git "$@"; code=$?; step "after $verb" "kill -9 $PPID"; exit $code"#
    );
    let chief = bus.chief_in(&repo);
    let doomed = chief.with("PATH", &shim(bus.home.path(), "git", &git));
    let _ana = chief.work("ana", &[], r#"touch "$CREWBUS_TASK_ID""#);
    let mut fatal_steps = Vec::new();
    for round in 1.. {
        let id = chief.add("touch", &[]);
        chief.until_task(&id, "verifying");
        // The first round makes the judge's slot, and so has other steps than the rest.
        let fatal = if round == 1 { 2 } else { round - 1 };
        _ = fs::remove_file(bus.mark("steps"));
        _ = fs::remove_file(bus.mark("now"));
        let mut judge = doomed.with("FATAL", &fatal.to_string()).spawn(&["judge", "--until-idle"]);
        until("it exits or comes to the fatal step", || !judge.is_running() || bus.mark("now").exists());
        let has_survived = !bus.mark("now").exists();
        if has_survived {
            assert_eq!(judge.exit_code(), 0);
        } else {
            judge.kill();
        }
        chief.ok(&["judge", "--until-idle"]);
        let task = chief.task(&id);
        assert_eq!(
            (outcomes(&task), &task["merged"]["commit"]),
            (vec!["passed"], &json!(repo.git(&["rev-parse", "crew/integration"])))
        );
        assert_eq!(repo.git(&["rev-list", "--count", "--first-parent", "main..crew/integration"]), round.to_string());
        assert_eq!(repo.git(&["diff", "--name-only", "main", "crew/integration"]).lines().count(), round);
        if has_survived {
            break;
        }
        fatal_steps.extend(lines(&bus.mark("steps")).pop());
    }
    for step in [
        "after read-tree",
        "after merge-tree",
        "after commit-tree",
        "check",
        "after update-ref",
        "before branch",
        "after branch",
    ] {
        assert!(fatal_steps.iter().any(|fatal| fatal == step), "{step} is not in {fatal_steps:?}");
    }
}
