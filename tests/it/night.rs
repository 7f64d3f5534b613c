//! A long unattended run on a Node project, whose owner keeps committing while the crew works.

use std::{collections::BTreeSet, fs, process::Command};

use crate::support::{Caller, Crew, Repo, lines, outcomes, until};

const PLANNED_TASK_COUNT: u64 = 50;
/// One slot for each of the five workers, and one for each of the four checks that may run at once.
const MAX_SLOTS: usize = 5 + 4;

/// Each task adds a module, and every tenth also edits the shared file `CHANGES`. A triage task repairs `base.js`.
/// The setup records each slot that it runs in, and the check records each commit that passes.
const CONFIG: &str = r#"setup = 'npm ci --offline --no-audit && echo $CREWBUS_SLOT >> "$MARKS/setups"'
checks.default = 'node check.js && git rev-parse HEAD >> "$MARKS/passed"'
[workers.w]
count = 5
command = """
case $CREWBUS_TASK_TITLE in
Triage*) echo 'module.exports = 2' > base.js; exit ;;
*0) echo "$CREWBUS_TASK_ID" >> CHANGES; sort -uo CHANGES CHANGES ;;
esac
echo "module.exports = require('double')(1)" > "src/$CREWBUS_TASK_ID.js" && node "src/$CREWBUS_TASK_ID.js"
""""#;

/// Checks that every module exports 2. It also fails every fifth run on any commit, whatever the modules contain. For
/// every fifth module, the first run is one of those.
const FLAKY_CHECK: &str = "const fs = require('fs'), assert = require('assert'), modules = fs.readdirSync('src');
for (const path of ['./base.js', ...modules.map(name => `./src/${name}`)]) assert.equal(require(path), 2, path);
const commit = require('child_process').execSync('git rev-parse HEAD').toString().trim();
let run = 0;
while (!fs.mkdirSync(`${process.env.MARKS}/runs/${commit}-${run}`, { recursive: true })) run++;
if ((modules.length + run) % 5 == 0) throw Error('timed out');";

/// A project whose one dependency is a tarball in the repository, so that npm needs no registry.
fn node_project() -> Repo {
    let repo = Repo::with_config(
        CONFIG,
        &[
            (".gitignore", "node_modules\n"),
            ("package.json", r#"{ "name": "app", "version": "1.0.0" }"#),
            ("vendor/package.json", r#"{ "name": "double", "version": "1.0.0" }"#),
            ("vendor/index.js", "module.exports = n => 2 * n"),
            ("check.js", FLAKY_CHECK),
            ("base.js", "module.exports = 2\n"),
            ("src/first.js", "module.exports = 2"),
        ],
    );
    run_npm(&repo, &["pack", "./vendor"]);
    run_npm(&repo, &["install", "./double-1.0.0.tgz"]);
    repo.git(&["add", "."]);
    repo.commit(&[]);
    repo
}

fn run_npm(repo: &Repo, args: &[&str]) {
    let output =
        Command::new("npm").args(args).args(["--offline", "--no-audit"]).current_dir(repo.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn add_planned_tasks(crew: &Crew) {
    let tasks: String = (1..=PLANNED_TASK_COUNT).map(|n| format!("- {{ id: m{n}, title: Module {n} }}\n")).collect();
    let plan_file = crew.mark("plan.yml");
    fs::write(&plan_file, format!("tasks:\n{tasks}")).unwrap();
    crew.chief.ok(&["task", "plan", plan_file.to_str().unwrap()]);
}

fn done_count(chief: &Caller) -> u64 {
    chief.ok(&["status"])["tasks"]["done"].as_u64().unwrap_or_default()
}

fn merged_file_count(repo: &Repo, folder: &str) -> usize {
    repo.git(&["ls-tree", &format!("crew/integration:{folder}")]).lines().count()
}

#[test]
fn five_workers_finish_fifty_tasks_despite_a_flaky_check_a_busy_owner_and_a_broken_base() {
    let repo = node_project();
    let crew = Crew::new(&repo);
    let chief = &crew.chief;
    crew.start();
    add_planned_tasks(&crew);

    // The owner commits a note after every five tasks, and once also breaks the check.
    for note in 1..=9 {
        until("five more tasks are done", || done_count(chief) >= note * 5);
        repo.commit(&[(&format!("notes/{note}"), "the owner's")]);
        if note == 3 {
            repo.commit(&[("base.js", "module.exports = 3\n")]);
        }
    }

    until("the planned tasks and one triage task are done", || done_count(chief) == PLANNED_TASK_COUNT + 1);
    // These refs are removed once the branch has caught up with the last verdict.
    until("no task has a ref", || {
        repo.git(&["for-each-ref", "refs/heads/crew/task", "refs/crewbus/starts"]).is_empty()
    });
    until("the owner's commits are merged", || repo.integration_contains_main());

    // Nobody's work was lost.
    assert_eq!(merged_file_count(&repo, "src"), 51);
    assert_eq!(merged_file_count(&repo, "notes"), 9);
    assert_eq!(repo.merged("CHANGES").lines().count(), 5);

    // No task was blamed for a failure, and each verdict and the final head are commits that passed the check.
    let list = chief.ok(&["task", "list"]);
    let listed_tasks = list["tasks"].as_array().unwrap();
    let passed_commits = lines(&crew.mark("passed"));
    assert_eq!(listed_tasks.len(), 51);
    for listed in listed_tasks {
        let task = chief.task(listed["id"].as_str().unwrap());
        assert!(outcomes(&task).iter().all(|outcome| ["returned", "passed"].contains(outcome)), "{task}");
    }
    for verdict in chief.events("task_done") {
        assert!(passed_commits.iter().any(|commit| verdict["merge"]["commit"] == *commit), "{verdict}");
    }
    assert!(passed_commits.contains(&repo.integration_head()));

    // The slots were reused, and each was set up once.
    let setups = lines(&crew.mark("setups"));
    assert_eq!(setups.len(), BTreeSet::from_iter(&setups).len(), "{setups:?}");
    assert!(setups.len() <= MAX_SLOTS, "{setups:?}");
    assert!(crew.slots.all().len() <= MAX_SLOTS);

    // The Chief comes back to one report of a flaky check, and few questions.
    assert_eq!(chief.ok(&["status"])["flaky"].as_array().unwrap().len(), 1);
    let questions = &chief.ok(&["escalations", "--all"])["escalations"];
    assert!(questions.as_array().unwrap().len() <= 3, "{questions}");
}
