"""Work is recognised when it lands by any route, and a reverted task does not stay on the branch."""

import os
import pty
import subprocess

import pytest

from scripted_crew import INTEGRATION_BRANCH, ScriptedCrew, attempt_outcomes
from shipping_steps import approve, offered_ids, text_of, wait_for_question, wait_for_replay
from support import CONFIG_FILE, PROGRAM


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


@pytest.mark.parametrize(
    "ending", ["exit 1", f"{PROGRAM} task submit $CREWBUS_TASK_ID --commit HEAD"], ids=["fails", "submits"]
)
def test_a_reverted_task_does_not_come_back_inside_an_attempt_that_amended_its_commit(bus, repo, ending):
    crew = ScriptedCrew(bus, repo).start()
    unwanted = crew.run_task("touch gnome")["id"]
    task_id = crew.add_task(f"""if test -e roof; then exit 0; fi
        git config user.name A; git config user.email a@example.com
        touch roof; git add roof; git commit --amend --message Roof
        mark amended; wait_for reverted; {ending}""")
    crew.wait_for_mark("amended")

    crew.chief.ok("task", "revert", unwanted)
    crew.set_mark("reverted")
    merge = crew.wait_until(lambda: bus.task(task_id).get("merged"))["commit"]
    crew.wait_until(lambda: repo.git("rev-parse", INTEGRATION_BRANCH) == merge)
    assert repo.git("diff", "--name-only", "main", INTEGRATION_BRANCH) == "roof"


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


@pytest.mark.parametrize("how", ["--no-ff", "--squash", "closed"])
def test_a_handed_over_task_is_undone_whatever_becomes_of_its_pull_request(bus, repo, how):
    repo.commit({"list": "".join(f"{number}\n" for number in range(9))})
    crew = ScriptedCrew(bus, repo, "ship = 'git branch --force pull $CREWBUS_COMMIT'").start()
    unwanted = crew.run_task("echo gnome >> list")["id"]
    wanted = crew.wait_for_merge(crew.add_task("echo roof >> roof", "--after", unwanted))["id"]
    approve(crew.chief)
    revert = crew.chief.ok("task", "revert", unwanted)["task"]["id"]
    crew.wait_for_merge(revert)

    repo.commit({"list": "zero" + (repo.path / "list").read_text()})
    if how != "closed":
        repo.git("merge", "--no-commit", how, "pull")
        repo.git("commit", "--message", "Batch 1 (#7)")
    wait_for_replay(crew)
    assert bus.task(unwanted)["reverted_by"] == revert
    assert offered_ids(crew) == [revert]

    approve(crew.chief)
    repo.git("merge", "--ff-only", "pull")
    wait_for_replay(crew)
    assert [bus.task(task_id)["shipping"] for task_id in (unwanted, wanted, revert)] == ["shipped"] * 3
    assert "gnome" not in (repo.path / "list").read_text()
    assert (repo.path / "roof").read_text() == "roof\n"


@pytest.mark.parametrize("is_redone_first", [False, True])
def test_a_handed_over_task_that_went_back_is_not_offered_again_once_its_pull_request_lands(bus, repo, is_redone_first):
    crew = ScriptedCrew(bus, repo, "ship = 'git branch --force pull $CREWBUS_COMMIT'").start()
    task_id = crew.run_task("echo roof > house; if test -e storm; then touch shutters; fi")["id"]
    approve(crew.chief)

    crew.chief.ok("agent", "pause", "ana")
    check = '"! test -e house || test -e shutters"'
    repo.commit({"storm": "", CONFIG_FILE: crew.settings.replace('"true"', check)})
    crew.wait_until(lambda: bus.task(task_id)["state"] == "ready")
    if is_redone_first:
        crew.chief.ok("agent", "resume", "ana")
        crew.wait_for_merge(task_id, ["passed", "returned", "passed"])

    # The reviewer mends the pull request as the agent would, and squashes it.
    repo.git("merge", "--squash", "pull")
    repo.commit({"shutters": ""}, "Batch 1 (#7)")
    wait_for_replay(crew)
    if is_redone_first:
        assert bus.task(task_id)["shipping"] == "shipped"
    else:
        crew.chief.ok("agent", "resume", "ana")
        crew.wait_until(lambda: (bus.task(task_id).get("submission") or {}).get("needs_review"))
        assert bus.task(task_id)["submission"].get("commit") is None, "the worker should find nothing left to do"
    assert [stack["unshipped"] for stack in crew.chief.ok("status")["stacks"]] == [0]


def test_a_task_that_undoes_an_earlier_one_has_not_landed_because_the_branch_has_neither(bus, repo):
    repo.commit({"list": "".join(f"{number}\n" for number in range(9))})
    crew = ScriptedCrew(bus, repo).start()
    task_ids = [crew.run_task(script)["id"] for script in ("echo gnome >> list", "sed -i /gnome/d list")]

    repo.commit({"list": "zero" + (repo.path / "list").read_text()})
    wait_for_replay(crew)
    assert offered_ids(crew) == task_ids


@pytest.mark.parametrize(
    ("scripts", "squashed_count"),
    [
        (["printf 'a\\nb\\n' > list", "sed -i /b/d list"], 1),
        (["printf 'a\\nb\\n' > list", "sed -i /b/d list"], 2),
        (["seq 9 > list", "echo gnome >> list", "sed -i /gnome/d list"], 1),
        (["seq 9 > list; seq 5 > draft", "rm draft"], 1),
        (["seq 9 > list; seq 5 > draft", "rm draft"], 2),
    ],
)
def test_a_squash_lands_only_its_own_tasks_although_later_ones_undo_a_part(bus, repo, scripts, squashed_count):
    crew = ScriptedCrew(bus, repo).start()
    tasks = [crew.run_task(script) for script in scripts]

    repo.git("merge", "--squash", tasks[squashed_count - 1]["merged"]["commit"])
    repo.git("commit", "--message", "A batch, without the trailers")
    wait_for_replay(crew)
    assert offered_ids(crew) == [task["id"] for task in tasks[squashed_count:]]


def test_a_task_that_undoes_another_has_not_landed_before_that_one(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    tasks = [crew.run_task(script) for script in ("seq 9 > list", "echo gnome >> list", "sed -i /gnome/d list")]

    # Two pull requests are squashed elsewhere, and the owner pulls them together.
    pulled = "main"
    for task in tasks[:2]:
        pulled = repo.git("commit-tree", task["merged"]["commit"] + "^{tree}", "-p", pulled, "-m", "A squash")
    repo.git("merge", "--ff-only", pulled)
    wait_for_replay(crew)
    assert offered_ids(crew) == [tasks[2]["id"]]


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
