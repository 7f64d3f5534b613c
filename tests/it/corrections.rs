//! Watching a task and stepping in, with `task logs`, `diff`, `edit`, `retry` and `take`.

use std::{fs, path::PathBuf};

use crate::support::{Bus, Caller, Repo, is_alive, lines, outcomes, pids_outside, until};

/// Changes two files, prints a line with an escape sequence, and saves its brief and its process id as marks.
/// Then it waits for [`let_command_finish`].
const DRAFT_AND_WAIT: &str = r#"echo "draft $CREWBUS_ATTEMPT" > draft; echo edited >> origin.txt; printf 'thinking\033]0;title\007\n'
    cat > "$MARKS/brief"; echo $(readlink /proc/self/ns/pid) $$ >> "$MARKS/pids"
    until test -e "$MARKS/go"; do sleep 0.05; done; echo finished"#;

fn let_command_finish(bus: &Bus) {
    fs::write(bus.mark("go"), "").unwrap();
}

/// Waits until the command has been started this many times, and returns the brief that it got last.
#[track_caller]
fn wait_for_brief(bus: &Bus, start_count: usize) -> String {
    until("the command has started", || lines(&bus.mark("pids")).len() == start_count);
    lines(&bus.mark("brief")).concat()
}

/// The process id of the first command that was started. It must still be running.
fn first_command_pid(bus: &Bus) -> u32 {
    pids_outside(&lines(&bus.mark("pids"))[0])[0]
}

#[track_caller]
fn assert_diff_shows_draft(chief: &Caller, id: &str) {
    let diff = chief.text(&["task", "diff", id]);
    assert!(diff.contains("+draft 1"), "{diff}");
    assert!(diff.contains("edited"), "{diff}");
}

/// Removes the timestamp that every line of a log must start with.
fn strip_timestamps(log: &str) -> String {
    let mut stripped = String::new();
    for line in log.lines() {
        let (timestamp, text) = line.split_once(' ').unwrap();
        assert!(chrono::DateTime::parse_from_rfc3339(timestamp).is_ok(), "{line}");
        stripped.push_str(text);
        stripped.push('\n');
    }
    stripped
}

/// Runs `task take`, and returns the worktree that it hands over.
fn take_worktree(chief: &Caller, id: &str) -> PathBuf {
    chief.ok(&["task", "take", id])["worktree"].as_str().unwrap().into()
}

#[test]
fn logs_and_diff_show_the_work_while_it_runs_and_afterwards() {
    let bus = Bus::up();
    let repo = Repo::with_check("echo checked");
    let chief = bus.chief_in(&repo);
    let id = chief.add("write", &[]);

    // Before the first attempt, there is nothing to show.
    assert!(chief.text(&["task", "logs", &id]).contains("no output"));
    assert!(chief.text(&["task", "diff", &id]).contains("nothing"));

    // The diff is there while the command runs, after it has submitted, and after the merge.
    let mut follower = chief.spawn(&["task", "logs", &id, "--follow"]);
    let _ana = chief.work("ana", &[], DRAFT_AND_WAIT);
    until("the follower prints the command's output", || follower.stdout().contains("thinking"));
    assert_diff_shows_draft(&chief, &id);

    let_command_finish(&bus);
    chief.until_task(&id, "verifying");
    assert_diff_shows_draft(&chief, &id);

    chief.ok(&["judge", "--until-idle"]);
    assert_diff_shows_draft(&chief, &id);

    // The log has the command's output without the escape sequence, and then the check's output.
    assert_eq!(follower.exit_code(), 0);
    let reply = chief.ok(&["task", "logs", &id]);
    let log = strip_timestamps(reply["logs"][0]["text"].as_str().unwrap());
    assert!(log.contains("thinking\nfinished\n"), "{log}");
    assert!(log.ends_with("checked\n"), "{log}");
    for word in ["thinking", "finished"] {
        assert_eq!(follower.stdout().matches(word).count(), 1, "{word}");
    }

    // Both come over the bus, so they are the same in another repository and outside any.
    let other_repo = Repo::new(&[]);
    for elsewhere in [bus.chief_in(&other_repo), bus.chief()] {
        assert_diff_shows_draft(&elsewhere, &id);
        assert_eq!(elsewhere.ok(&["task", "logs", &id]), reply);
    }
}

#[test]
fn edit_and_retry_restart_the_command_with_a_new_brief_and_use_no_attempt() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let id = chief.add("write", &[]);
    let blocker = chief.add("by hand", &["--to", "chief"]);
    let _ana = chief.work("ana", &[], DRAFT_AND_WAIT);
    wait_for_brief(&bus, 1);
    let first_command = first_command_pid(&bus);

    // A retry stops the command, and starts it again with the note.
    chief.ok(&["task", "retry", &id, "--note", "Keep it short."]);
    assert!(wait_for_brief(&bus, 2).contains("Keep it short."));
    assert!(!is_alive(first_command));

    // Another agent may not edit the task. The Chief may, and can add a blocker, but not one that makes a cycle.
    let edit =
        ["task", "edit", &id, "--title", "rewrite", "--context", "In verse.", "--files", "draft", "--priority", "high"];
    bus.agent("bo").at(repo.path()).refused(&edit, "forbidden");
    let edited = chief.ok(&[&edit[..], &["--after", &blocker]].concat());
    assert_eq!(edited["task"]["state"], "blocked");
    chief.refused(&["task", "edit", &blocker, "--after", &id], "delegation_cycle");

    // Without the blocker, the command starts a third time and sees the edits.
    chief.ok(&["task", "edit", &id, "--no-after"]);
    let brief = wait_for_brief(&bus, 3);
    let task = chief.task(&id);
    assert_eq!(task["priority"], "high");
    assert_eq!(task["attempts"], 1);
    for expected in ["rewrite", "In verse.", "leased to you: draft"] {
        assert!(brief.contains(expected), "{expected} is not in {brief}");
    }
}

#[test]
fn take_stops_the_command_and_hands_over_its_worktree_as_it_is() {
    for worker_is_dead in [false, true] {
        let bus = Bus::up();
        let repo = Repo::with_check("true");
        let chief = bus.chief_in(&repo);
        let id = chief.add("write", &[]);
        let mut ana = chief.work("ana", &[], DRAFT_AND_WAIT);
        until("the command has started", || !lines(&bus.mark("pids")).is_empty());
        let command = first_command_pid(&bus);
        if worker_is_dead {
            ana.kill();
            chief.until_task(&id, "ready");
        }

        // The Chief gets the uncommitted draft. Taking the task again gives the same worktree.
        let worktree = take_worktree(&chief, &id);
        assert!(!is_alive(command));
        assert_eq!(lines(&worktree.join("draft")), ["draft 1"]);
        assert_eq!(take_worktree(&chief, &id), worktree);

        // Meanwhile ana does another task, which must not disturb that worktree.
        let_command_finish(&bus);
        let _restarted_ana = worker_is_dead.then(|| chief.work("ana", &[], DRAFT_AND_WAIT));
        let other_task = chief.add("another", &[]);
        chief.until_task(&other_task, "verifying");
        chief.ok(&["task", "cancel", &other_task]);

        // The Chief finishes the task by hand, and the merge has both ana's file and the Chief's.
        fs::write(worktree.join("mine"), "by hand").unwrap();
        repo.git(&["-C", worktree.to_str().unwrap(), "add", "."]);
        repo.git(&["-C", worktree.to_str().unwrap(), "commit", "-qm", "Finish it"]);
        chief.at(&worktree).ok(&["task", "submit", &id, "--commit", "HEAD"]);
        chief.ok(&["judge", "--until-idle"]);
        assert_eq!(repo.merged("draft"), "draft 1");
        assert_eq!(repo.merged("mine"), "by hand");
        assert_eq!(outcomes(&chief.task(&id)).len(), 2);
    }
}

#[test]
fn taking_a_task_that_nobody_runs_gives_a_worktree_with_its_commits() {
    let bus = Bus::up();
    let repo = Repo::with_check("true");
    let chief = bus.chief_in(&repo);
    let id = chief.add("write", &[]);
    chief.submit_all(std::slice::from_ref(&id), "echo submitted > draft");

    let taken = chief.ok(&["task", "take", &id]);

    let worktree = PathBuf::from(taken["worktree"].as_str().unwrap());
    assert_eq!(lines(&worktree.join("draft")), ["submitted"]);
    assert_eq!(taken["task"]["holder"], "chief");
    assert_eq!(outcomes(&taken["task"]), ["taken"]);
}
