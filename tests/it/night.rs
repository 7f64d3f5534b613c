//! A night's work on a Node project, with an owner who keeps committing.

use std::{collections::BTreeSet, fs, process::Command};

use crate::support::{Crew, Repo, lines, outcomes, until};

const TASKS: u64 = 50;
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
/// It fails once for every fifth module, whatever is in them.
const CHECK: &str = "const fs = require('fs'), assert = require('assert'), modules = fs.readdirSync('src');
for (const path of ['./base.js', ...modules.map(name => `./src/${name}`)]) assert.equal(require(path), 2, path);
const seen = `${process.env.MARKS}/seen-${modules.length}`;
if (modules.length % 5 == 0 && !fs.existsSync(seen)) { fs.writeFileSync(seen, ''); throw Error('timed out'); }";

/// Its dependency is a tarball in the repository, so that npm needs no registry.
fn node_project() -> Repo {
    let repo = Repo::with_config(
        CONFIG,
        &[
            (".gitignore", "node_modules\n"),
            ("package.json", r#"{ "name": "app", "version": "1.0.0" }"#),
            ("vendor/package.json", r#"{ "name": "double", "version": "1.0.0" }"#),
            ("vendor/index.js", "module.exports = n => 2 * n"),
            ("check.js", CHECK),
            ("base.js", "module.exports = 2\n"),
            ("src/first.js", "module.exports = 2"),
        ],
    );
    for args in [["pack", "./vendor"], ["install", "./double-1.0.0.tgz"]] {
        let output =
            Command::new("npm").args(args).args(["--offline", "--no-audit"]).current_dir(repo.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    repo.git(&["add", "."]);
    repo.commit(&[]);
    repo
}

#[test]
fn five_workers_finish_fifty_tasks_through_a_flaky_check_a_busy_owner_and_a_broken_base() {
    let repo = node_project();
    let crew = Crew::of(&repo);
    let chief = &crew.chief;
    crew.start();
    let plan: String = (1..=TASKS).map(|n| format!("- {{ id: m{n}, title: Module {n} }}\n")).collect();
    fs::write(crew.mark("plan.yml"), format!("tasks:\n{plan}")).unwrap();
    chief.ok(&["task", "plan", crew.mark("plan.yml").to_str().unwrap()]);
    let done = || chief.ok(&["status"])["tasks"]["done"].as_u64().unwrap_or_default();
    for step in 1..=9 {
        until("more is done", || done() >= step * 5);
        repo.commit(&[(&format!("notes/{step}"), "the owner's")]);
        if step == 3 {
            repo.commit(&[("base.js", "module.exports = 3\n")]);
        }
    }
    until("all is done, with the triage", || done() == TASKS + 1);
    // They go once the branch has caught up with the last verdict.
    until("no task has a ref", || {
        repo.git(&["for-each-ref", "refs/heads/crew/task", "refs/crewbus/merges"]).is_empty()
    });
    until("the owner is followed", || repo.git(&["rev-list", "crew/integration..main"]).is_empty());

    let listed = |directory: &str| repo.git(&["ls-tree", &format!("crew/integration:{directory}")]).lines().count();
    assert_eq!((listed("src"), listed("notes"), repo.merged("CHANGES").lines().count()), (51, 9, 5));
    let (tasks, passed) = (chief.ok(&["task", "list"])["tasks"].clone(), lines(&crew.mark("passed")));
    assert_eq!(tasks.as_array().unwrap().len(), 51);
    for task in tasks.as_array().unwrap().iter().map(|task| chief.task(task["id"].as_str().unwrap())) {
        assert!(outcomes(&task).iter().all(|outcome| ["returned", "passed"].contains(outcome)), "{task}");
        assert!(passed.iter().any(|commit| task["merged"]["commit"] == *commit), "{task}");
    }
    let setups = lines(&crew.mark("setups"));
    assert!(setups.len() == BTreeSet::from_iter(&setups).len() && setups.len() <= 5 + 4, "{setups:?}");
    assert!(crew.slots.all().len() <= 5 + 4);
    assert_eq!(chief.ok(&["status"])["flaky"].as_array().unwrap().len(), 1);
    let items = chief.ok(&["escalations", "--all"])["escalations"].clone();
    assert!(items.as_array().unwrap().len() <= 3, "{items}");
}
