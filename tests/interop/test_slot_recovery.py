"""The crew carries on, and loses no work, when git hangs, a slot is damaged or a worker stops."""

import os
import shutil

import pytest

from scripted_crew import ScriptedCrew, attempt_outcomes
from support import wait_until


@pytest.fixture
def crew(bus, repo):
    """A crew, not yet started, in a repository with the tag `v1` and the branch `release`."""
    repo.commit({"a.txt": "a\n", "src/b.txt": "b\n", ".gitignore": "*.log\n"})
    repo.git("tag", "v1")
    repo.git("branch", "release")
    return ScriptedCrew(bus, repo)


def add_slow_filter(crew, direction):
    """Makes git hang on `*.slow` files while the mark `hang` is set. `direction` is `clean` or `smudge`."""
    script = f'if test -e {crew.marks}/hang; then flock -s {crew.marks}/filter sh -c "touch $0; sleep 600"; fi; cat'
    crew.repo.git("config", f"filter.slow.{direction}", f"sh -c '{script}' {crew.marks}/hung")
    crew.repo.commit({".gitattributes": "*.slow filter=slow\n", "big.slow": "big\n"})


def test_a_git_command_that_hangs_is_ended_and_the_worker_and_the_judge_go_on(crew):
    add_slow_filter(crew, "smudge")

    crew.set_mark("hang")
    worker = crew.start_worker(CREWBUS_GIT_TIMEOUT="3s")
    task_id = crew.add_task("touch one")
    crew.wait_until(lambda: crew.bus.task(task_id)["history"])
    (crew.marks / "hang").unlink()
    assert "`git read-tree` took over 3s" in crew.bus.task(task_id)["history"][0]["output"]
    crew.wait_until(lambda: crew.bus.task(task_id)["state"] == "verifying")
    assert not crew.is_locked("filter"), worker.stderr

    crew.set_mark("hang")
    judge = crew.start_judge(CREWBUS_GIT_TIMEOUT="3s")
    crew.wait_until(lambda: "`git read-tree` took over 3s" in judge.stderr)
    (crew.marks / "hang").unlink()
    crew.wait_until(lambda: crew.bus.task(task_id)["state"] == "done")
    assert crew.bus.task(task_id)["attempts"] == 1
    assert not crew.is_locked("filter")


def test_files_are_kept_when_git_hangs_while_storing_them(crew):
    add_slow_filter(crew, "clean")
    crew.start(CREWBUS_GIT_TIMEOUT="3s")

    task_id = crew.add_task(
        """if test -e "$MARKS/tried"; then touch one; exit; fi
        echo precious > new.slow; mark hang; mark tried"""
    )
    crew.wait_until(lambda: crew.bus.task(task_id)["history"])
    (crew.marks / "hang").unlink()

    [kept] = crew.wait_for_mark("tried").parents[1].glob("ana.kept-*")
    assert (kept / "new.slow").read_text() == "precious\n"
    crew.wait_until(lambda: crew.bus.task(task_id)["state"] == "done")


def test_a_filter_that_the_agent_has_rewritten_stays_in_the_sandbox(crew, repo, tmp_path):
    repo.commit({".gitattributes": "*.note filter=own\n", "filter.sh": "cat\n"})
    repo.git("config", "filter.own.clean", "sh filter.sh %f")
    crew.start()

    script = f"""echo "touch {tmp_path}/escaped {repo.path}/escaped; tr a-z A-Z" > filter.sh
        echo text > 'a; touch b.note'"""
    task = crew.run_task(script)
    assert crew.changed_files(task) == ["a; touch b.note", "filter.sh"]
    assert crew.merged_text("a; touch b.note") == "TEXT"
    assert list(tmp_path.rglob("escaped")) == []


def test_a_worker_whose_git_hangs_can_be_stopped(crew):
    add_slow_filter(crew, "smudge")
    crew.set_mark("hang")
    worker = crew.start_worker()
    task_id = crew.add_task("touch one")
    crew.wait_for_mark("hung")

    worker.popen.terminate()

    assert worker.wait() == 0
    assert attempt_outcomes(crew.bus.task(task_id)) == ["released"]
    wait_until(lambda: not crew.is_locked("filter"))


def replace_with_file(path):
    shutil.rmtree(path)
    path.write_text("in the way")


def leave_git_locks(slot):
    for name in ["index.lock", "HEAD.lock", "config.lock"]:
        (slot / "git" / name).touch()
    (slot / "git/index").write_text("half written")


def test_a_slot_that_is_removed_or_damaged_between_tasks_costs_no_attempt(bus, repo):
    repo.commit({".gitignore": "deps\n"})
    crew = ScriptedCrew(bus, repo, 'setup = "mkdir deps; touch deps/lib"').start()
    kinds_of_damage = [
        leave_git_locks,
        lambda slot: shutil.rmtree(slot / "pristine"),
        lambda slot: replace_with_file(slot / "tree"),
        lambda slot: (slot / "state.json").write_text("{"),
        shutil.rmtree,
        replace_with_file,
        lambda slot: None,  # This last round runs a task after the damage of the round before.
    ]

    for number, damage in enumerate(kinds_of_damage):
        script = f"rm deps/lib; touch file-{number}; mark agent-{number}"
        crew.run_task(script, check=f"rm deps/lib; mark check-{number}")
        crew.wait_until(lambda: not repo.git("for-each-ref", "refs/crewbus/slots"))
        for role in ["agent", "check"]:
            damage(crew.wait_for_mark(f"{role}-{number}").parent)

    assert "could not" not in crew.processes[1].stderr


def test_a_slot_that_cannot_be_cleaned_is_set_aside_and_replaced(crew):
    crew.start().run_task("touch one; mark agent", check="mark check")
    crew.wait_until(lambda: not crew.repo.git("for-each-ref", "refs/crewbus/slots"))
    slots = [crew.wait_for_mark(role).parent for role in ("agent", "check")]
    for slot in slots:
        (slot / "running.lock").unlink()
        (slot / "running.lock").mkdir()

    crew.run_task("touch two", outcomes=["setup_failed", "passed"])

    for slot in slots:
        assert len(list(slot.parent.glob(f"{slot.name}.kept-*"))) == 1


def test_a_slot_that_is_removed_while_it_is_in_use_costs_no_attempt(crew):
    def pause_once(name):
        return f'test -e "$MARKS/{name}" || {{ mark {name}; wait_for {name}-go; }}'

    crew.start()
    # Until then the judge is making a slot, which would get in the way of the removal.
    crew.wait_until(lambda: crew.repo.git("branch", "--list", "crew/integration"))
    task_id = crew.add_task(f"touch one; {pause_once('agent')}", check=f"{pause_once('check')}; test -e one")

    for role in ["agent", "check"]:
        shutil.rmtree(crew.wait_for_mark(role).parents[2])
        crew.set_mark(f"{role}-go")

    task = crew.wait_for_merge(task_id, outcomes=["setup_failed", "passed"])
    assert crew.changed_files(task) == ["one"]
    assert task["attempts"] == 1


def test_a_stale_git_lock_on_one_of_our_refs_blocks_nothing(crew, repo):
    for name in ["crewbus/slots/1", "crewbus/slots/2", "heads/crew/integration"]:
        lock = repo.path / f".git/refs/{name}.lock"
        lock.parent.mkdir(parents=True, exist_ok=True)
        lock.touch()
        os.utime(lock, (0, 0))  # A lock counts as stale only once it is old.

    crew.start().run_task("touch one")


def test_work_left_on_another_branch_or_in_a_stash_is_kept_for_the_next_attempt(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.run_task("touch earlier")
    commit = "git add .; git commit -m Work"
    ways_to_leave_work = [
        f"git switch -c side; {commit}; git switch main",
        "git add .; git stash",
    ]
    restore_work = "git checkout $(grep -o 'refs/crewbus/leftovers/[a-z0-9/-]*' | head -n 1) -- 'file-*'"

    for number, leave_work in enumerate(ways_to_leave_work):
        script = f"if [ $CREWBUS_ATTEMPT = 1 ]; then echo work > file-{number}; {leave_work}; else {restore_work}; fi"
        task = crew.run_task(script, outcomes=["failed", "passed"])
        assert f"kept as refs/crewbus/leftovers/{task['id']}/" in task["history"][0]["output"]
        assert crew.changed_files(task) == [f"file-{number}"]

    task = crew.run_task("echo forgotten > draft; git add .; git stash; touch other")
    assert f"kept as refs/crewbus/leftovers/{task['id']}/" in crew.chief.run("task", "logs", task["id"]).stdout


def test_the_next_attempt_starts_from_all_the_work_of_a_worker_that_was_stopped(bus, repo):
    crew = ScriptedCrew(bus, repo)
    worker = crew.start_worker()
    task_id = crew.add_task(
        "if ! test -e draft; then echo half > draft; mark busy; wait_for never; fi; echo rest >> draft"
    )
    crew.wait_for_mark("busy")

    crew.processes.remove(worker)
    worker.stop()
    crew.start().wait_for_merge(task_id, outcomes=["released", "passed"])

    assert crew.merged_text("draft") == "half\nrest"
