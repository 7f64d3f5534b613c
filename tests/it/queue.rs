//! The merge queue: parallel checks, flaky checks, a red base, protected and generated files, and a killed judge.

use std::{collections::BTreeSet, fs};

use crate::support::{Bus, Caller, Repo, lines, outcomes, shim, until};

/// Creates the file that the task's title names.
const TOUCH_TITLE_FILE: &str = r#"touch "$CREWBUS_TASK_TITLE""#;

#[test]
fn queued_submissions_are_checked_in_parallel_and_only_the_one_at_fault_is_rejected() {
    // The check records its slot, waits for the mark `go`, and records its commit if it passes.
    let repo = Repo::with_check(
        r#"echo $CREWBUS_SLOT >> "$MARKS/began"; until test -e "$MARKS/go"; do sleep 0.05; done
        ! test -e bad && git rev-parse HEAD >> "$MARKS/passed""#,
    );
    let bus = Bus::up();
    let chief = bus.chief_in(&repo);
    let ids = ["one", "bad", "two", "three"].map(|title| chief.add(title, &[]));
    chief.submit_all(&ids, TOUCH_TITLE_FILE);

    let _judges = ["first", "second"].map(|name| chief.spawn(&["judge", name]));
    until("four checks run at once", || BTreeSet::from_iter(lines(&bus.mark("began"))).len() == 4);
    fs::write(bus.mark("go"), "").unwrap();
    chief.until_task(&ids[3], "done");

    let results = ids.each_ref().map(|id| outcomes(&chief.task(id)).concat());
    assert_eq!(results, ["passed", "rejected", "passed", "passed"]);

    // Each merge is a commit that passed the check.
    let passed_commits = lines(&bus.mark("passed"));
    for event in chief.events("task_done") {
        assert!(passed_commits.iter().any(|commit| event["merge"]["commit"] == *commit), "{event}");
    }
    until("the branch has the three good tasks", || repo.merged_paths() == "one\nthree\ntwo");
}

#[test]
fn submissions_that_get_no_verdict_from_a_reviewer_are_not_retried_for_ever() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let ids = ["one", "two"].map(|title| chief.add(title, &[]));
    chief.submit_all(&ids, TOUCH_TITLE_FILE);

    for _ in 0..2 {
        let mut judge = chief.spawn(&["judge", "--until-idle", "--", "echo", "No idea."]);
        assert_eq!(judge.exit_code(), 0);
    }

    assert_eq!(chief.ok(&["status"])["needs_you"].as_array().unwrap().len(), 2);
}

#[test]
fn conflicting_work_stays_in_the_brief_after_an_attempt_that_does_nothing() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let ids = ["same", "same"].map(|title| chief.add(title, &[]));
    chief.submit_all(&ids, "echo $CREWBUS_TASK_ID > same");

    // The attempt after the conflict fails at once. The next passes only if its brief says how to see the old work.
    chief.work_until_idle(
        r#"! mkdir "$MARKS/tried" && $(grep -o 'git diff [0-9a-f]* [0-9a-f]*') | grep -qx +t-2 && echo both > same"#,
    );

    assert_eq!(outcomes(&chief.task(&ids[1])), ["returned", "failed", "passed"]);
}

#[test]
fn a_flaky_check_is_reported_and_fails_no_task() {
    let bus = Bus::up();
    // It fails once on each commit, and so on the base too.
    let repo = Repo::with_check(r#"! mkdir "$MARKS/failed-on-$(git rev-parse HEAD)""#);
    let chief = bus.chief_in(&repo);
    let id = chief.add("one", &[]);

    chief.work_until_idle(TOUCH_TITLE_FILE);

    let task = chief.task(&id);
    assert_eq!(outcomes(&task), ["passed"]);
    assert_eq!(chief.ok(&["status"])["flaky"][0]["count"], 1);
    assert!(task["history"][0]["output"].as_str().unwrap().starts_with("flaky"));
    assert!(chief.text(&["status"]).contains("Flaky: ! mkdir"));
}

#[test]
fn a_red_base_holds_the_queue_for_one_triage_task() {
    for (owner_repairs_it, final_triage_state) in [(false, "done"), (true, "canceled")] {
        let bus = Bus::up();
        let repo = Repo::with_config("checks.default = 'grep -q good state'", &[("state", "bad")]);
        let chief = bus.chief_in(&repo);
        let ids = ["one", "two"].map(|title| chief.add(title, &[]));
        chief.submit_all(&ids, TOUCH_TITLE_FILE);

        // The judge opens the triage task t-3.
        let _judge = chief.spawn(&["judge"]);
        until("the queue is held", || {
            let warning =
                "the base is red (the crew's work so far fails a check), which holds back 2 submissions until t-3";
            chief.text(&["status"]).contains(warning)
        });
        assert!(chief.text(&["why", &ids[0]]).contains("t-3"));

        let _triage_worker = if owner_repairs_it {
            repo.commit(&[("state", "good")]);
            None
        } else {
            Some(chief.work("bo", &[], "echo good > state"))
        };

        // Both submissions pass at their first attempt, and there is no second triage task.
        for id in &ids {
            chief.until_task(id, "done");
            assert_eq!(outcomes(&chief.task(id)), ["passed"], "{id}");
        }
        assert_eq!(chief.task("t-3")["state"], final_triage_state);
        chief.refused(&["task", "show", "t-4"], "not_found");
    }
}

#[test]
fn a_change_to_the_checks_script_or_to_a_protected_path_waits_for_the_chief() {
    let config = "protected = ['.github/']\nchecks.default = 'sh ci/check.sh'";
    let bus = Bus::up();
    let repo = Repo::with_config(config, &[("ci/check.sh", "true\n"), (".github/ci.yml", "")]);
    let chief = bus.chief_in(&repo);
    let _ana = chief.work("ana", &[], r#"echo '# easier' >> "$CREWBUS_TASK_TITLE""#);
    let _judge = chief.spawn(&["judge"]);

    // The check's script is protected although it is not listed. Only the Chief can accept a change to it.
    let script_task = chief.add("ci/check.sh", &[]);
    let question = chief.only_question();
    assert!(question.to_string().contains("ci/check.sh"), "{question}");
    bus.agent("bo").refused(&["task", "verify", &script_task, "--pass", "--evidence", "Fine by me."], "forbidden");
    chief.answer("accept");
    chief.until_task(&script_task, "done");

    // The Chief rejects a change to a listed path, and it is not merged.
    let workflow_task = chief.add(".github/ci.yml", &[]);
    until("the Chief is asked about the workflow", || {
        chief.questions().iter().any(|question| question.to_string().contains(".github/ci.yml"))
    });
    chief.answer("reject");
    until("the change is rejected", || outcomes(&chief.task(&workflow_task)).first() == Some(&"rejected"));
    assert_eq!(repo.merged(".github/ci.yml"), "");
}

#[test]
fn a_file_that_a_task_changes_is_added_to_its_lease() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let id = chief.add("one", &["--files", "foreseen"]);

    let script = r#"touch foreseen unforeseen; until test -e "$MARKS/go"; do sleep 0.05; done"#;
    let _ana = chief.work("ana", &["--heartbeat", "1s"], script);
    let _judge = chief.spawn(&["judge"]);
    until("the second file is leased", || chief.ok(&["lease", "list"]).to_string().contains("unforeseen"));
    bus.agent("bo").at(repo.path()).refused(&["lease", "acquire", "unforeseen"], "lease_held");

    fs::write(bus.mark("go"), "").unwrap();
    chief.until_task(&id, "done");
    assert_eq!(chief.task(&id)["files"].as_array().unwrap().len(), 2);
}

#[test]
fn generated_files_are_never_leased_and_are_rebuilt_at_the_merge() {
    let config = "checks.default = 'ls parts | cmp - INDEX'\n[generated]\nINDEX = 'ls parts > INDEX'";
    let bus = Bus::up();
    let repo = Repo::with_config(config, &[("parts/a", ""), ("INDEX", "a\n")]);
    let chief = bus.chief_in(&repo);
    chief.refused(&["lease", "acquire", "INDEX"], "invalid");

    // Both tasks name INDEX and change it, in ways that would conflict.
    let ids = ["b", "c"].map(|title| chief.add(title, &["--files", "INDEX"]));
    chief.submit_all(&ids, r#"touch "parts/$CREWBUS_TASK_TITLE"; ls parts > INDEX"#);
    assert!(!chief.ok(&["lease", "list"]).to_string().contains("INDEX"));

    assert_eq!(chief.ok(&["judge", "--until-idle"])["passed"], 2);
    assert_eq!(repo.merged("INDEX"), "a\nb\nc");
}

/// Defines the shell function `step NAME ACTION`, which adds the name to the mark `steps`. At step number `$FATAL` it
/// also creates the mark `now`, runs the action and exits. It does nothing if `$FATAL` is not set.
const STEP_FUNCTION: &str = r#"step() { test -n "$FATAL" || return 0; echo "$1" >> "$MARKS/steps"
        if [ $(wc -l < "$MARKS/steps") -eq "$FATAL" ]; then touch "$MARKS/now"; eval "$2"; exit 1; fi; }"#;

/// Installs a `git` that counts a step before and after each command that changes something, and kills its caller at
/// the fatal step. Returns a `PATH` on which it comes first.
fn install_git_that_kills_its_caller(bus: &Bus) -> String {
    let script = format!(
        r#"{STEP_FUNCTION}; PATH=${{PATH#*:}}
        for word; do case $word in read-tree|commit-tree|update-ref) verb=$word; break;; esac; done
        test -n "$verb" || exec git "$@"
        step "before $verb" "kill -9 $PPID"; git "$@"; code=$?; step "after $verb" "kill -9 $PPID"; exit $code"#
    );
    shim(bus.home.path(), "git", &script)
}

/// Runs a judge that is killed at this step, counting from 1. Returns false if the judge finished in fewer steps.
fn kill_judge_at_step(bus: &Bus, chief: &Caller, step_number: usize) -> bool {
    // These marks are absent in the first round.
    _ = fs::remove_file(bus.mark("steps"));
    _ = fs::remove_file(bus.mark("now"));

    let mut judge = chief.with("FATAL", &step_number.to_string()).spawn(&["judge", "--until-idle"]);
    until("the judge exits or reaches the fatal step", || !judge.is_running() || bus.mark("now").exists());

    let reached_step = bus.mark("now").exists();
    if reached_step {
        judge.kill();
    } else {
        assert_eq!(judge.exit_code(), 0);
    }
    reached_step
}

#[test]
fn the_branch_and_the_ledger_agree_after_a_judge_is_killed_at_any_step_of_a_merge() {
    // The check is a step too. When it is the fatal one, it hangs and the test kills the judge.
    let config =
        format!("sandbox.check.env = ['FATAL']\nchecks.default = '''{STEP_FUNCTION}; step check \"sleep 600\"'''");
    let bus = Bus::up();
    let repo = Repo::with_config(&config, &[]);
    let chief = bus.chief_in(&repo);
    let chief_with_killing_git = chief.with("PATH", &install_git_that_kills_its_caller(&bus));
    let _ana = chief.work("ana", &[], r#"touch "$CREWBUS_TASK_ID""#);

    // Each round submits one task and kills its judge one step later, until a judge gets to the end.
    let mut killed_at = Vec::new();
    for round in 1.. {
        let id = chief.add("touch", &[]);
        chief.until_task(&id, "verifying");

        // The first round creates the judge's slot, so its steps differ. Counting starts in the second.
        let fatal_step = if round == 1 { 2 } else { round - 1 };
        let was_killed = kill_judge_at_step(&bus, &chief_with_killing_git, fatal_step);

        // A second judge finishes the job, and the task is merged exactly once.
        chief.ok(&["judge", "--until-idle"]);
        let task = chief.task(&id);
        assert_eq!(outcomes(&task), ["passed"]);
        assert_eq!(task["merged"]["commit"], repo.integration_head());
        assert_eq!(repo.git(&["rev-list", "--count", "--first-parent", "main..crew/integration"]), round.to_string());
        assert_eq!(repo.merged_paths().lines().count(), round);

        if !was_killed {
            break;
        }
        if let Some(last_step) = lines(&bus.mark("steps")).pop() {
            killed_at.push(last_step);
        }
    }

    for expected in ["after read-tree", "after commit-tree", "check", "before update-ref", "after update-ref"] {
        assert!(killed_at.iter().any(|step| step == expected), "{expected} is not in {killed_at:?}");
    }
}
