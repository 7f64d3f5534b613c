//! Watching a task and stepping in: logs, diff, edit, retry and take.

use std::{fs, path::PathBuf};

use serde_json::json;

use crate::support::{Bus, Repo, is_alive, lines, outcomes, pids_outside, until};

const GATED: &str = r#"echo "draft $CREWBUS_ATTEMPT" > draft; echo edited >> origin.txt; printf 'thinking\033]0;title\007\n'
    cat > "$MARKS/brief"; echo $(readlink /proc/self/ns/pid) $$ >> "$MARKS/pids"
    until test -e "$MARKS/go"; do sleep 0.05; done; echo finished"#;

#[test]
fn logs_and_diff_show_the_work_while_it_runs_and_afterwards() {
    let (bus, repo) = (Bus::up(), Repo::with_check("echo checked"));
    let chief = bus.chief_in(&repo);
    let id = chief.add("write", &[]);
    assert!(
        chief.text(&["task", "logs", &id]).contains("no output")
            && chief.text(&["task", "diff", &id]).contains("nothing")
    );
    let (mut follower, _ana) = (chief.spawn(&["task", "logs", &id, "--follow"]), chief.work("ana", &[], GATED));
    until("it is heard", || follower.stdout().contains("thinking"));
    let shows_the_change = || {
        let diff = chief.text(&["task", "diff", &id]);
        assert!(diff.contains("+draft 1") && diff.contains("edited"), "{diff}");
    };
    shows_the_change();
    fs::write(bus.mark("go"), "").unwrap();
    chief.until_task(&id, "verifying");
    shows_the_change();
    chief.ok(&["judge", "--until-idle"]);
    shows_the_change();
    assert_eq!(follower.exit_code(), 0);
    let logs = chief.ok(&["task", "logs", &id])["logs"][0]["text"].as_str().unwrap().to_owned();
    let without_time = |line: &str| {
        let (time, text) = line.split_once(' ').unwrap();
        assert!(chrono::DateTime::parse_from_rfc3339(time).is_ok(), "{line}");
        format!("{text}\n")
    };
    let logs: String = logs.lines().map(without_time).collect();
    assert!(logs.contains("thinking\nfinished\n") && logs.ends_with("checked\n"), "{logs}");
    assert_eq!(["thinking", "finished"].map(|word| follower.stdout().matches(word).count()), [1, 1]);
    bus.chief_in(&Repo::new(&[])).refused(&["task", "diff", &id], "invalid");
}

#[test]
fn edit_and_retry_reach_the_next_attempt_and_cost_none() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let (id, blocker) = (chief.add("write", &[]), chief.add("by hand", &["--to", "chief"]));
    let _ana = chief.work("ana", &[], GATED);
    let brief_of = |attempt: usize| {
        until("it runs", || lines(&bus.mark("pids")).len() == attempt);
        lines(&bus.mark("brief")).concat()
    };
    brief_of(1);
    let first = pids_outside(&lines(&bus.mark("pids"))[0])[0];
    chief.ok(&["task", "retry", &id, "--note", "Keep it short."]);
    assert!(brief_of(2).contains("Keep it short."));
    assert!(!is_alive(first));

    let edit =
        ["task", "edit", &id, "--title", "rewrite", "--context", "In verse.", "--files", "draft", "--priority", "high"];
    bus.agent("bo").at(repo.path()).refused(&edit, "forbidden");
    assert_eq!(chief.ok(&[&edit[..], &["--after", &blocker]].concat())["task"]["state"], "blocked");
    chief.refused(&["task", "edit", &blocker, "--after", &id], "delegation_cycle");
    chief.ok(&["task", "edit", &id, "--no-after"]);
    let (brief, task) = (brief_of(3), chief.task(&id));
    assert_eq!((&task["priority"], &task["attempts"]), (&json!("high"), &json!(1)));
    assert!(["rewrite", "In verse.", "leased to you: draft"].iter().all(|text| brief.contains(text)), "{brief}");
}

#[test]
fn take_stops_the_worker_and_hands_over_its_worktree_as_it_is() {
    for worker_is_dead in [false, true] {
        let (bus, repo) = (Bus::up(), Repo::with_check("true"));
        let chief = bus.chief_in(&repo);
        let id = chief.add("write", &[]);
        let mut ana = chief.work("ana", &[], GATED);
        until("it runs", || !lines(&bus.mark("pids")).is_empty());
        let command = pids_outside(&lines(&bus.mark("pids"))[0])[0];
        if worker_is_dead {
            ana.kill();
            chief.until_task(&id, "ready");
        }
        let take = || PathBuf::from(chief.ok(&["task", "take", &id])["worktree"].as_str().unwrap());
        let worktree = take();
        assert!(!is_alive(command));
        assert_eq!((lines(&worktree.join("draft")), take()), (vec!["draft 1".to_owned()], worktree.clone()));

        fs::write(bus.mark("go"), "").unwrap();
        let _again = worker_is_dead.then(|| chief.work("ana", &[], GATED));
        let other = chief.add("another", &[]);
        chief.until_task(&other, "verifying");
        chief.ok(&["task", "cancel", &other]);
        fs::write(worktree.join("mine"), "by hand").unwrap();
        for args in [&["add", "."][..], &["commit", "-qm", "Finish it"]] {
            repo.git(&[&["-C", worktree.to_str().unwrap()], args].concat());
        }
        chief.at(&worktree).ok(&["task", "submit", &id, "--commit", "HEAD"]);
        chief.ok(&["judge", "--until-idle"]);
        assert_eq!(["draft", "mine"].map(|path| repo.merged(path)), ["draft 1", "by hand"]);
        assert_eq!(outcomes(&chief.task(&id)).len(), 2);
    }
}

#[test]
fn taking_a_task_that_nobody_runs_gives_a_worktree_with_its_commits() {
    let (bus, repo) = (Bus::up(), Repo::with_check("true"));
    let chief = bus.chief_in(&repo);
    let ids = [chief.add("write", &[])];
    chief.submit_all(&ids, "echo submitted > draft");
    let taken = chief.ok(&["task", "take", &ids[0]]);
    assert_eq!(lines(&PathBuf::from(taken["worktree"].as_str().unwrap()).join("draft")), ["submitted"]);
    assert_eq!((&taken["task"]["holder"], outcomes(&taken["task"])), (&json!("chief"), vec!["taken"]));
}
