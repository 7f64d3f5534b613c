"""The owner's branch gains exactly what an offer has shown, however that branch has moved meanwhile."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from scripted_crew import INTEGRATION_BRANCH, ScriptedCrew
from shipping_steps import approve, offered_ids, text_of, wait_for_question, wait_for_replay
from support import CONFIG_FILE, PROGRAM, Repo, wait_until, write_executable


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


# A process inherits its parent's peak memory. So the command is started by this small program, and not by pytest.
PRINT_PEAK_KB = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def peak_memory_mb(caller, *arguments):
    """Runs a command, and returns its output and the most memory that it or one of its children has used."""
    command = [sys.executable, "-c", PRINT_PEAK_KB, PROGRAM, "--chief", *arguments]
    result = subprocess.run(command, env=caller.env, cwd=caller.directory, capture_output=True)
    assert result.returncode == 0, result.stderr
    return result.stdout, int(result.stderr.splitlines()[-1]) / 1024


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
