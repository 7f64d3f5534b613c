"""The owner's branch gains exactly what an offer has shown, however that branch has moved meanwhile."""

import json
import os
import pty
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from scripted_crew import INTEGRATION_BRANCH, ScriptedCrew, attempt_outcomes
from support import CONFIG_FILE, PROGRAM, Repo, wait_until, write_executable


def offered_ids(crew, *flags):
    return [task["id"] for task in crew.chief.ok("ship", *flags)["tasks"]]


def approve(chief, *flags):
    """Ships all that is unshipped, and returns the decision's reply."""
    return chief.ok("decide", chief.ok("ship", *flags)["escalation"]["escalation_id"], "merge")


def text_of(caller, *arguments):
    """Runs a command without `--json`, and returns all that it prints."""
    command = [PROGRAM, "--chief", *arguments]
    result = subprocess.run(command, env=caller.env, cwd=caller.directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr + result.stdout


def wait_for_question(crew, label):
    def find():
        return [asked for asked in crew.bus.escalations() if label in [option["label"] for option in asked["options"]]]

    [question] = crew.wait_until(find)
    return question


def wait_for_replay(crew, branch="main"):
    def is_replayed():
        stacks = crew.chief.ok("status", "--branch", branch)["stacks"]
        return stacks and stacks[0]["base_commit"] == crew.repo.git("rev-parse", branch)

    crew.wait_until(is_replayed)


def test_each_task_is_one_commit_and_nothing_else_reaches_the_history(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    before = repo.git("rev-parse", "main")
    script = """set +x; git config user.name A; git config user.email a@example.com
        echo done > work
        if [ $CREWBUS_ATTEMPT = 1 ]; then echo hunter2 > credentials; else rm credentials; fi
        git add -A; git commit -qm wip; echo 'I wrote the file.'"""
    crew.run_task(script, ["rejected", "passed"], check="! test -e credentials", title="Write the file")
    crew.ship()

    assert repo.git("rev-list", "--count", f"{before}..main") == "1"
    assert repo.git("log", "--format=%h", "main", "--", "credentials") == ""
    assert repo.git("log", "-1", "--format=%s") == "Write the file"
    assert "I wrote the file." in repo.git("log", "-1", "--format=%b")
    assert repo.git("log", "-1", "--format=%(trailers:key=Task,key=Agent)").splitlines() == ["Task: t-1", "Agent: ana"]


def test_work_that_is_submitted_by_hand_becomes_one_commit_too(bus, repo):
    crew = ScriptedCrew(bus, repo)
    repo.commit({".gitignore": "lib/\n"})
    crew.start_judge()
    task_id = crew.chief.add_task("By hand", "--files", "lib/dates.js")
    worktree = Repo.existing(repo.worktree("bos"))
    bo = bus.agent("bo").at(worktree.path)
    bo.claim(task_id)
    worktree.commit({"scratch": "x"})
    worktree.git("rm", "scratch")
    worktree.commit({"work": "x"})
    (worktree.path / "lib").mkdir()
    (worktree.path / "lib/dates.js").write_text("x")
    assert "lib/dates.js" in bo.refused("task", "submit", task_id, "--commit", "HEAD")["message"]

    worktree.git("add", "--force", "lib/dates.js")
    worktree.git("commit", "--message", "Add dates")
    bo.ok("task", "submit", task_id, "--commit", "HEAD", "--summary", "Dates work now.")
    task = crew.wait_for_merge(task_id)
    assert crew.changed_files(task) == ["lib/dates.js", "work"]
    assert repo.git("log", "--format=%s", f"main..{INTEGRATION_BRANCH}") == "By hand"
    assert "Dates work now." in crew.chief.ok("ship")["tasks"][0]["summary"]


def test_a_file_that_the_owner_has_amended_away_does_not_come_back(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.run_task("touch one")
    private_commit = repo.commit({"private.txt": "x", "public.txt": "x"})
    wait_for_replay(crew)
    running = crew.add_task("test -e private.txt; touch two; mark began; wait_for go")
    crew.wait_for_mark("began")
    repo.git("rm", "private.txt")
    repo.git("commit", "--amend", "--no-edit")
    crew.set_mark("go")
    crew.wait_until(lambda: bus.task(running)["state"] == "done")

    approve(crew.chief)
    assert repo.git("ls-files", "one", "two", "*.txt").split() == ["one", "public.txt", "two"]
    assert private_commit not in repo.git("rev-list", "main")


@pytest.mark.parametrize("names_its_branch", [False, True])
def test_a_crew_in_a_linked_worktree_builds_on_its_branch_and_ships_to_it(bus, repo, names_its_branch):
    ScriptedCrew(bus, repo, 'base = "main"')
    main_tip = repo.git("rev-parse", "main")
    feature = Repo.existing(repo.worktree("feature"))
    feature.commit({"on-feature": "x"})
    crew = ScriptedCrew(bus, feature, 'base = "feature"' if names_its_branch else "").start()
    task_id = crew.script_next_task("test -e on-feature; touch work")
    crew.chief.add_task("Work")
    crew.wait_for_merge(task_id)

    for command in (["status"], ["task", "list"], ["ship"], ["escalations"]):
        assert "feature in repo" in text_of(crew.chief, *command)
    crew.ship()
    assert (feature.path / "work").exists()
    assert repo.git("rev-parse", "main") == main_tip


def test_each_branch_has_a_stack_and_an_offer_of_its_own(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.script_next_task("! test -e on-feature; touch for-main")
    for_main = crew.chief.add_task("For main")
    repo.git("switch", "--create", "feature")
    repo.commit({"on-feature": "x"})
    crew.script_next_task("test -e on-feature; touch for-feature")
    for_feature = crew.chief.add_task("For feature")
    crew.wait_until(lambda: crew.chief.ok("status")["tasks"]["done"] == 2)

    assert offered_ids(crew) == [for_feature]
    assert offered_ids(crew, "--branch", "main") == [for_main]
    assert [task["id"] for task in crew.chief.ok("task", "list", "--branch", "main")["tasks"]] == [for_main]
    assert crew.chief.ok("status", "--branch", "main", "--repository", ".")["tasks"]["done"] == 1
    assert crew.chief.ok("task", "list", "--repository", "another")["tasks"] == []
    [question] = crew.chief.ok("escalations", "--branch", "main")["escalations"]

    crew.chief.ok("decide", question["escalation_id"], "merge")
    assert repo.git("ls-tree", "--name-only", "main", "for-main", "for-feature", "on-feature") == "for-main"
    assert repo.git("ls-files", "for-*") == ""


def test_two_projects_may_each_run_a_worker_and_a_judge_of_the_same_name_by_hand(bus, repo, tmp_path):
    blog = Repo(tmp_path / "blog")
    for project in (repo, blog):
        project.commit({CONFIG_FILE: f"repository = '{project.path.name}'\nchecks.default = 'true'"})
        chief = bus.chief.at(project.path)
        chief.spawn(PROGRAM, "--chief", "judge")
        worker = chief.spawn(PROGRAM, "--chief", "work", "ana", "--", "touch", "work")
        wait_until(lambda worker=worker: "waiting for tasks" in worker.stderr)

    task_ids = [bus.chief.at(project.path).add_task("Work", "--to", "ana") for project in (repo, blog)]
    wait_until(lambda: bus.chief.ok("status")["tasks"]["done"] == 2)
    attempts = [bus.task(task_id)["history"] for task_id in task_ids]
    assert [[attempt["agent"] for attempt in history] for history in attempts] == [["ana"], ["ana-blog"]]


def test_a_task_needs_a_branch_and_says_so_if_it_is_not_the_one_in_hand(bus, repo):
    chief = bus.chief.at(repo.path)
    repo.git("switch", "--detach")
    assert "detached" in chief.refused("task", "add", "Work")["message"]

    repo.git("switch", "--create", "feature")
    repo.commit({CONFIG_FILE: 'base = "main"'})
    assert "for main" in text_of(chief, "task", "add", "Work")
    assert bus.task("t-1")["base"] == "main"


@pytest.mark.parametrize("new_name", [None, "renamed"])
def test_the_chief_is_asked_once_when_a_branch_is_gone(bus, repo, new_name):
    crew = ScriptedCrew(bus, repo).start()
    wait_for_replay(crew)
    repo.git("switch", "--create", "feature")
    task_id = crew.script_next_task("touch work")
    crew.chief.add_task("Work")
    crew.wait_until(lambda: bus.task(task_id)["state"] == "done")
    repo.git("switch", "main")
    if new_name:
        repo.git("branch", "--move", "feature", new_name)
    else:
        repo.git("branch", "--delete", "--force", "feature")

    crew.chief.ok("decide", wait_for_question(crew, "move")["escalation_id"], "move")
    crew.wait_until(lambda: offered_ids(crew) == [task_id])
    approve(crew.chief)
    assert repo.git("ls-tree", new_name or "main", "work")


@pytest.mark.parametrize("is_changed_in_review", [False, True])
def test_a_batch_that_was_squash_merged_is_not_offered_again(bus, repo, is_changed_in_review):
    crew = ScriptedCrew(bus, repo, "ship = 'git branch pull $CREWBUS_COMMIT'").start()
    first = crew.run_task("echo one > line; seq 9 > other")
    approve(crew.chief)
    second = crew.run_task("echo two > line")

    repo.git("merge", "--squash", "pull")
    repo.commit({"other": "rewritten\n"} if is_changed_in_review else {"line": "one\n"}, "Batch 1 (#7)")
    if is_changed_in_review:
        crew.chief.ok("decide", wait_for_question(crew, "landed")["escalation_id"], "landed")
    wait_for_replay(crew)

    assert offered_ids(crew) == [second["id"]]
    assert attempt_outcomes(bus.task(second["id"])) == ["passed"]
    assert bus.task(first["id"])["shipping"] == "shipped"


def test_an_offer_does_not_ship_a_task_that_was_reverted_since(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    walls = crew.run_task("echo walls > house")["id"]
    roof = crew.run_task("echo roof >> house", title="Roof")["id"]
    gnome = crew.run_task("touch gnome")["id"]
    old_offer = crew.chief.ok("ship")["escalation"]["escalation_id"]
    tip = repo.git("rev-parse", "main")

    crew.chief.ok("agent", "pause", "ana")
    output = text_of(crew.chief, "task", "revert", walls)
    assert output.index(f"{roof} (Roof)") < output.index(f"{walls} is taken out")

    crew.chief.run("decide", old_offer, "merge")
    assert repo.git("rev-parse", "main") == tip
    assert offered_ids(crew) == [gnome]


@pytest.mark.parametrize(("answer", "shipping"), [("y", "taken_out"), ("", "unshipped")])
def test_revert_asks_on_a_terminal_if_something_is_built_on_the_task(bus, repo, answer, shipping):
    crew = ScriptedCrew(bus, repo).start()
    walls = crew.run_task("touch walls")["id"]
    crew.wait_for_merge(crew.add_task("touch roof", "--after", walls))

    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    command = [PROGRAM, "task", "revert", walls]
    result = subprocess.run(
        command, env=crew.chief.env, cwd=repo.path, stdin=terminal, stdout=terminal, stderr=terminal
    )
    assert b"Take it out?" in os.read(keyboard, 10_000)
    os.close(keyboard)
    os.close(terminal)
    assert (result.returncode == 0) == (answer == "y")
    assert bus.task(walls)["shipping"] == shipping


def test_a_shipped_task_can_be_reverted_for_as_long_as_the_branch_has_it(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.run_task("touch work")["id"]
    crew.ship()
    for _ in range(2):
        revert_id = crew.chief.ok("task", "revert", task_id)["task"]["id"]
        crew.wait_for_merge(revert_id)
        crew.chief.ok("task", "revert", revert_id)

    repo.git("revert", "--no-edit", "HEAD")
    assert "no longer has" in crew.chief.refused("task", "revert", task_id)["message"]


@pytest.mark.parametrize("how", ["--no-ff", "--squash"])
def test_a_reverted_task_that_lands_through_its_pull_request_can_be_reverted_again(bus, repo, how):
    crew = ScriptedCrew(bus, repo, "ship = 'git branch pull $CREWBUS_COMMIT'").start()
    unwanted = crew.run_task("echo gnome > gnome")["id"]
    wanted = crew.run_task("echo roof > roof")["id"]
    approve(crew.chief)
    crew.chief.ok("task", "revert", unwanted)
    repo.commit({"notes": "the base moves before the pull request lands"})
    wait_for_replay(crew)
    assert bus.task(unwanted)["shipping"] == "taken_out"

    repo.git("merge", "--no-commit", how, "pull")
    repo.git("commit", "--message", "Batch 1 (#7)")
    wait_for_replay(crew)
    assert [bus.task(task_id)["shipping"] for task_id in (unwanted, wanted)] == ["shipped", "shipped"]
    crew.wait_until(lambda: f"{unwanted} has reached main" in text_of(crew.chief, "inbox", "--peek"))

    crew.wait_for_merge(crew.chief.ok("task", "revert", unwanted)["task"]["id"])
    assert repo.git("diff", "--name-status", "main", INTEGRATION_BRANCH) == "D\tgnome"


def test_a_reverted_task_does_not_count_as_landed_when_another_makes_the_same_change(bus, repo):
    crew = ScriptedCrew(bus, repo, "ship = 'git branch --force pull $CREWBUS_COMMIT'").start()
    first = crew.run_task("echo gnome > gnome")["id"]
    approve(crew.chief)
    crew.chief.ok("task", "revert", first)
    second = crew.run_task("echo gnome > gnome")["id"]
    approve(crew.chief)

    repo.git("merge", "--no-edit", "--no-ff", "pull")
    wait_for_replay(crew)
    assert [bus.task(task_id)["shipping"] for task_id in (first, second)] == ["taken_out", "shipped"]


def test_a_taken_task_is_submitted_with_the_commit_of_its_worktree(bus, repo):
    crew = ScriptedCrew(bus, repo)
    crew.start_judge()
    task_id = crew.chief.add_task("Mine")
    Repo.existing(Path(crew.chief.ok("task", "take", task_id)["worktree"])).commit({"work": "x"})
    crew.chief.ok("task", "submit", task_id)
    assert crew.changed_files(crew.wait_for_merge(task_id)) == ["work"]


def test_a_failed_ship_still_needs_the_chief_and_can_be_tried_again(bus, repo):
    crew = ScriptedCrew(bus, repo, "ship = 'test -e ../online || { echo no network; exit 1; }'").start()
    task_id = crew.run_task("touch work")["id"]
    assert "no network" in approve(crew.chief)["problems"][0]

    question = wait_for_question(crew, "merge")
    assert "no network" in json.dumps(question["situation"])
    assert [need["id"] for need in crew.chief.ok("status")["needs_you"]] == [question["escalation_id"]]

    repo.path.with_name("online").touch()
    crew.chief.ok("decide", question["escalation_id"], "merge")
    assert bus.task(task_id)["shipping"] == "handed_over"


def test_shipped_work_that_the_owner_resets_away_is_asked_about(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.run_task("touch work")["id"]
    crew.ship()
    repo.git("reset", "--hard", "HEAD~1")

    crew.chief.ok("decide", wait_for_question(crew, "restore")["escalation_id"], "restore")
    crew.wait_until(lambda: offered_ids(crew) == [task_id])


def test_restoring_work_that_the_owner_has_brought_back_does_not_offer_it_again(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.run_task("touch work")["id"]
    crew.ship()
    repo.git("reset", "--hard", "HEAD~1")
    question = wait_for_question(crew, "restore")
    repo.git("reset", "--hard", "ORIG_HEAD")
    wait_for_replay(crew)

    crew.chief.ok("decide", question["escalation_id"], "restore")
    crew.wait_until(lambda: bus.task(task_id)["shipping"] == "shipped")


def test_a_squash_that_the_owner_amends_next_to_the_tasks_lines_still_counts_as_shipped(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.run_task("echo crew >> README.md")["id"]
    repo.git("merge", "--squash", INTEGRATION_BRANCH)
    repo.git("commit", "--message", "Squashed")
    wait_for_replay(crew)

    (repo.path / "README.md").write_text("A project.\ncrew\nowner\n")
    repo.git("commit", "--all", "--amend", "--no-edit")
    wait_for_replay(crew)
    assert bus.task(task_id)["shipping"] == "shipped"


def test_a_commit_on_the_crews_branch_is_kept_and_does_not_ship_unasked(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.run_task("touch work")
    repo.git("switch", INTEGRATION_BRANCH)
    stray = repo.commit({"stray": "x"})
    repo.git("switch", "main")
    question = wait_for_question(crew, "leave")

    approve(crew.chief)
    assert repo.git("ls-files", "work", "stray") == "work"
    crew.wait_until(lambda: repo.git("branch", "--list", "crew/kept/*", "--contains", stray))

    crew.chief.ok("decide", question["escalation_id"], "add")
    crew.wait_until(lambda: offered_ids(crew) == ["t-2"])


def test_an_owner_who_commits_faster_than_the_check_starves_neither_tasks_nor_shipping(bus, repo):
    crew = ScriptedCrew(bus, repo)
    # Each run of the check lasts until the owner has committed twice more.
    count = f"$(wc -l < {crew.marks}/commits)"
    check = f"n={count}; until [ {count} -gt $((n + 1)) ]; do sleep .05; done"
    repo.commit({CONFIG_FILE: crew.settings.replace('"true"', f"'{check}'")})
    commits = crew.marks / "commits"
    commits.touch()
    is_over = threading.Event()

    def keep_committing():
        while not is_over.wait(0.25):
            # This fails while `ship` has the index.
            if (
                subprocess.run(["git", "commit", "--quiet", "--allow-empty", "-m", "Mine"], cwd=repo.path).returncode
                == 0
            ):
                commits.write_text(commits.read_text() + "\n")

    owner = threading.Thread(target=keep_committing)
    owner.start()
    try:
        crew.start()
        task_ids = [crew.add_task(f"touch work-{number}") for number in range(3)]
        crew.wait_until(lambda: all(bus.task(task_id)["state"] == "done" for task_id in task_ids))
        assert not approve(crew.chief).get("problems")
    finally:
        is_over.set()
        owner.join()
    assert repo.git("ls-files", "work-*").split() == ["work-0", "work-1", "work-2"]


def test_an_owner_who_signs_commits_gets_signed_ones(bus, repo, tmp_path):
    crew = ScriptedCrew(bus, repo).start()
    crew.run_task("touch work")
    # This stands for gpg, whose interface it has.
    signer = write_executable(
        tmp_path / "signer",
        "#!/bin/sh\ncat >/dev/null; printf '\\n[GNUPG:] SIG_CREATED D\\n' >&2\n"
        "printf -- '-----BEGIN PGP SIGNATURE-----\\nmade up\\n-----END PGP SIGNATURE-----\\n'\n",
    )
    repo.git("config", "gpg.program", signer)
    repo.git("config", "commit.gpgSign", "true")

    approve(crew.chief)
    assert "gpgsig" in repo.git("cat-file", "commit", "main")
    assert offered_ids(crew) == []


def test_settings_that_git_fails_to_read_are_not_taken_for_no_settings(bus, repo, tmp_path, monkeypatch):
    crew = ScriptedCrew(bus, repo, "ship = 'true'").start()
    crew.run_task("touch work")
    offer = crew.chief.ok("ship")["escalation"]["escalation_id"]
    tip = repo.git("rev-parse", "main")

    script = f'#!/bin/sh\ncase "$*" in *cat-file*) exit 128;; esac\nexec {shutil.which("git")} "$@"\n'
    monkeypatch.setenv("PATH", str(write_executable(tmp_path / "bin/git", script).parent), prepend=os.pathsep)
    result = crew.chief.run("decide", offer, "merge")
    assert "cat-file" in result.stdout
    assert repo.git("rev-parse", "main") == tip


def test_ship_does_not_turn_to_another_branch_when_it_cannot_tell_which_is_meant(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.run_task("touch work")
    repo.git("switch", "--create", "feature")

    (repo.path / CONFIG_FILE).write_text("base = 'unfinished")
    result = crew.chief.run("ship")
    assert result.returncode == 1
    assert "config.toml" in result.stdout


def test_a_repository_that_git_cannot_read_is_not_taken_for_no_repository(bus, repo):
    chief = bus.chief.at(repo.path)
    (repo.path / ".git/config").write_text("[core")

    assert "bad config" in chief.run("task", "add", "Mend the roof").stdout
    assert chief.ok("task", "list")["tasks"] == []
    report = chief.run("doctor").stdout
    assert "bad config" in report
    assert "not a git repository" not in report


def test_a_stale_lock_costs_no_task_an_attempt(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.run_task("touch one")
    for name in (f"refs/heads/{INTEGRATION_BRANCH}", "refs/crewbus/stacks/main"):
        lock = repo.path / ".git" / f"{name}.lock"
        lock.touch()
        os.utime(lock, (0, 0))
    crew.run_task("touch two")


def test_a_full_disk_costs_no_task_an_attempt(bus, repo, tmp_path):
    crew = ScriptedCrew(bus, repo)
    is_full = tmp_path / "is-full"
    script = f"""#!/bin/sh
        case "$*" in *merge-tree*|*commit-tree*)
            if test -e {is_full}; then echo 'fatal: No space left on device' >&2; exit 1; fi;;
        esac
        exec {shutil.which("git")} "$@"
    """
    shims = write_executable(tmp_path / "bin/git", script).parent
    crew.start_worker()
    task_ids = [crew.add_task(f"touch work-{number}") for number in range(2)]
    crew.wait_until(lambda: crew.chief.ok("status")["tasks"]["verifying"] == 2)

    is_full.touch()
    crew.start_judge(PATH=f"{shims}:{os.environ['PATH']}")
    crew.wait_until(lambda: json.dumps(crew.chief.ok("status")["needs_you"]).count("No space left") == 2)
    is_full.unlink()
    repo.commit({"room": "made"})
    for task_id in task_ids:
        crew.wait_for_merge(task_id)


def peak_memory_mb(caller, *arguments):
    """Runs a command, and returns its output and the most memory that it or one of its children has used."""
    process = subprocess.Popen(
        [PROGRAM, "--chief", *arguments], env=caller.env, cwd=caller.directory, stdout=subprocess.PIPE
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return output, usage.ru_maxrss / 1024


@pytest.mark.parametrize(
    "script",
    ["yes a-line | head -c 200000000 > data", "for n in $(seq 9); do seq 400000 | sed s/$/-$n/ > data-$n; done"],
)
def test_a_huge_change_is_shown_in_little_memory(bus, repo, script):
    crew = ScriptedCrew(bus, repo, "submissions.allow = ['data*']").start()
    task_id = crew.run_task(script)["id"]
    for command in (["ship"], ["task", "diff", task_id]):
        output, memory = peak_memory_mb(crew.chief, *command)
        assert b"data" in output and len(output) < 5_000_000
        assert memory < 150


@pytest.mark.skipif(not os.environ.get("LARGE"), reason="set LARGE=1, and CREWBUS_PROGRAM to a release build")
def test_the_ship_command_is_given_every_task(bus, repo, tmp_path):
    count = 1_010
    crew = ScriptedCrew(bus, repo, "ship = 'wc -l'\nsandbox.enabled = false")
    crew.agent_command = "touch $CREWBUS_TASK_ID"
    plan = tmp_path / "plan.yaml"
    plan.write_text(json.dumps({"tasks": [{"id": f"n{number}", "title": "Work"} for number in range(count)]}))
    crew.chief.ok("task", "plan", plan)
    crew.start()
    wait_until(lambda: crew.chief.ok("status")["tasks"]["done"] == count, timeout=900)

    offer = crew.chief.ok("ship")
    assert len(offer["tasks"]) == count
    assert f"\n{count}" in text_of(crew.chief, "decide", offer["escalation"]["escalation_id"], "merge")
