//! Several workers and a judge, working at the same time.

use crate::support::{Bus, Repo};

/// The user's branch, commit, staged files and unstaged edits, as git reports them.
fn checkout_state(repo: &Repo) -> [String; 4] {
    [
        repo.git(&["rev-parse", "--symbolic-full-name", "HEAD"]),
        repo.git(&["rev-parse", "HEAD"]),
        repo.git(&["status", "--porcelain"]),
        repo.git(&["diff"]),
    ]
}

#[test]
fn four_workers_append_to_one_file_and_the_users_tree_is_untouched() {
    let bus = Bus::up();
    let repo = Repo::with_check("test -s notes.txt");
    let chief = bus.chief_in(&repo);

    // The user has an edit to the same file, and a staged file.
    repo.commit(&[("notes.txt", "start\n")]);
    repo.write("notes.txt", "the user's own edit\n");
    repo.write("staged.txt", "");
    repo.git(&["add", "staged.txt"]);
    let checkout_before = checkout_state(&repo);

    let names = ["ana", "bo", "cy", "di"];
    for name in names {
        chief.ok(&["agent", "add", name]);
        chief.add("Append a line", &["--files", "notes.txt", "--to", name]);
    }

    let workers = names.map(|name| chief.work(name, &["--until-idle"], r#"echo "$CREWBUS_AGENT" >> notes.txt"#));
    let mut judge = chief.spawn(&["judge", "--until-idle"]);
    for mut worker in workers {
        assert_eq!(worker.exit_code(), 0);
    }
    assert_eq!(judge.exit_code(), 0);

    // Every line is merged, no task needed a second claim, and no temporary ref is left.
    let notes = repo.merged("notes.txt");
    let mut lines: Vec<_> = notes.lines().collect();
    lines.sort();
    assert_eq!(lines, ["ana", "bo", "cy", "di", "start"]);
    assert_eq!(checkout_state(&repo), checkout_before);
    assert_eq!(chief.events("task_claimed").len(), 4);
    assert_eq!(repo.refs(), "refs/crewbus/stacks/main\nrefs/heads/crew/integration\nrefs/heads/main");
}

/// A crew works through the issues of a real project, which were exported from the Beads issue tracker.
mod needs_shared_files {
    use std::{collections::HashMap, fs, time::Duration};

    use serde_json::{Value, json};

    use crate::support::{Bus, Caller, Repo, shared, until};

    /// The issues in the export that become tasks.
    const TASK_COUNT: usize = 819;
    /// The issues of type `message`, which the import skips.
    const MESSAGE_COUNT: usize = 19;
    const BLOCKS_LINK_COUNT: usize = 325;
    const PARENT_CHILD_LINK_COUNT: usize = 257;

    /// The time between two calls of `crewbus status`, which would otherwise compete with the crew for the processor.
    const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(500);

    /// Appends a line to the task's own file. Once the mark `hang` exists, the worker `w0` hangs instead, so that it
    /// is sure to hold a task when it is killed.
    const WORK_SCRIPT: &str = r#"if [ "$CREWBUS_AGENT" = w0 ] && [ -e "$MARKS/hang" ]; then touch "$MARKS/hung"; sleep 600; fi
        mkdir -p done; echo "$CREWBUS_AGENT" >> "done/$CREWBUS_TASK_ID""#;

    /// One task may not be claimed until another is done.
    struct Dependency<'a> {
        waiter: &'a str,
        blocker: &'a str,
    }

    /// Where in the ledger's task events each task was claimed and done.
    #[derive(Default)]
    struct Timeline<'a> {
        claimed_at: HashMap<&'a str, Vec<usize>>,
        done_at: HashMap<&'a str, usize>,
    }

    impl<'a> Timeline<'a> {
        /// Fails if a task was done twice.
        fn from_events(events: &'a [Value]) -> Self {
            let mut timeline = Self::default();
            for (position, event) in events.iter().enumerate() {
                let id = event["task_id"].as_str().unwrap();
                match event["kind"].as_str().unwrap() {
                    "task_claimed" => timeline.claimed_at.entry(id).or_default().push(position),
                    "task_done" => {
                        let earlier = timeline.done_at.insert(id, position);
                        assert_eq!(earlier, None, "{id} was done twice");
                    }
                    _ => {}
                }
            }
            timeline
        }

        fn assert_respects(&self, &Dependency { waiter, blocker }: &Dependency) {
            let Some(claims) = self.claimed_at.get(waiter) else { return };
            for &claimed_at in claims {
                assert!(self.done_at[blocker] < claimed_at, "{waiter} was claimed before {blocker} was done");
            }
        }
    }

    /// Reads the export, and marks every issue as open.
    fn read_reopened_issues() -> Vec<Value> {
        let export = fs::read_to_string(shared("data/beads/gastown.issues.jsonl")).unwrap();
        let mut issues: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        for issue in &mut issues {
            issue["status"] = json!("open");
        }
        issues
    }

    /// The links that put issues in order: an issue waits for what blocks it, and a parent waits for its children.
    fn dependencies(issues: &[Value]) -> Vec<Dependency<'_>> {
        let mut dependencies = Vec::new();
        for issue in issues {
            let Some(links) = issue["dependencies"].as_array() else { continue };
            for link in links {
                let source = link["issue_id"].as_str().unwrap();
                let target = link["depends_on_id"].as_str().unwrap();
                match link["type"].as_str().unwrap() {
                    "blocks" => dependencies.push(Dependency { waiter: source, blocker: target }),
                    "parent-child" => dependencies.push(Dependency { waiter: target, blocker: source }),
                    _ => {}
                }
            }
        }
        dependencies
    }

    fn poll_done_count(chief: &Caller) -> usize {
        std::thread::sleep(STATUS_POLL_INTERVAL);
        chief.ok(&["status"])["tasks"]["done"].as_u64().unwrap() as usize
    }

    /// The whole graph can take longer than one `until` allows, so the time limit starts again whenever a task is done.
    fn wait_until_all_done(chief: &Caller, mut done_count: usize) {
        while done_count < TASK_COUNT {
            let previous_count = done_count;
            until("another task is done", || {
                done_count = poll_done_count(chief);
                done_count > previous_count
            });
        }
    }

    #[test]
    #[ignore = "needs ../shared"]
    fn a_real_task_graph_is_finished_in_order_although_a_worker_and_the_bus_are_killed() {
        let mut issues = read_reopened_issues();
        let mut bus = Bus::up();
        let repo = Repo::with_check(r#"test -s "done/$CREWBUS_TASK_ID""#);
        let chief = bus.chief_in(&repo);

        // Import the issues.
        let import_file = bus.mark("issues.jsonl");
        let import_text: String = issues.iter().map(|issue| format!("{issue}\n")).collect();
        fs::write(&import_file, import_text).unwrap();
        let report = chief.ok(&["task", "import", import_file.to_str().unwrap()]);
        issues.retain(|issue| issue["issue_type"] != "message");
        assert_eq!(report["imported"], TASK_COUNT);
        assert_eq!(report["skipped"], MESSAGE_COUNT);
        assert_eq!(issues.len(), TASK_COUNT);
        assert!(report["warnings"].to_string().contains("gt-h5n"), "{report}");

        // Start eight workers and a judge.
        let mut crew: Vec<_> = (0..8).map(|n| chief.work(&format!("w{n}"), &["--until-idle"], WORK_SCRIPT)).collect();
        crew.push(chief.spawn(&["judge", "--until-idle"]));
        until("work is under way", || poll_done_count(&chief) >= 5);

        // Kill w0 while it holds a task.
        fs::write(bus.mark("hang"), "").unwrap();
        until("w0 holds a task", || bus.mark("hung").exists());
        crew.remove(0).kill();
        until("more tasks are done", || poll_done_count(&chief) >= 40);

        // Kill the bus, and let the rest of the crew finish.
        bus.crash_and_restart();
        let done_at_restart = poll_done_count(&chief);
        assert!(done_at_restart < TASK_COUNT, "the bus died with work to do");
        wait_until_all_done(&chief, done_at_restart);
        for member in &mut crew {
            assert_eq!(member.exit_code(), 0);
        }

        // The ledger shows that each task was done once, that w0 lost one, and that none started too early.
        let events = chief.events("task");
        let timeline = Timeline::from_events(&events);
        assert_eq!(timeline.done_at.len(), issues.len());
        assert!(events.iter().any(|event| event["attempt"]["outcome"] == "lost" && event["attempt"]["agent"] == "w0"));
        let dependencies = dependencies(&issues);
        for dependency in &dependencies {
            timeline.assert_respects(dependency);
        }
        assert_eq!(dependencies.len(), BLOCKS_LINK_COUNT + PARENT_CHILD_LINK_COUNT);

        // The branch has one file for each task, with one line in it.
        let line_counts = repo.git(&["grep", "--count", "", "crew/integration", "--", "done"]);
        assert_eq!(line_counts.lines().count(), TASK_COUNT, "each task's work is merged once");
        assert!(line_counts.lines().all(|line| line.ends_with(":1")), "each task's work is merged once");
    }
}
