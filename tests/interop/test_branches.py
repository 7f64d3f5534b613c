"""A task belongs to one branch of one repository, and each of those has a stack of its own."""

import shutil

import pytest

from scripted_crew import ScriptedCrew
from shipping_steps import approve, offered_ids, text_of, wait_for_question, wait_for_replay
from support import CONFIG_FILE, PROGRAM, Repo, wait_until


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


def test_two_repositories_in_folders_of_one_name_are_told_apart(bus, tmp_path):
    for folder in ("new", "old"):
        (tmp_path / folder).mkdir()
        project = Repo(tmp_path / folder / "shop")
        project.commit({"README": folder})
        project.git("checkout", "--orphan", folder)
        project.git("commit", "--message", f"The root of {folder}")
        bus.chief.at(project.path).ok("judge", "--until-idle")
    assert sorted(stack["repository_name"] for stack in bus.chief.ok("status")["stacks"]) == ["old/shop", "shop"]

    outside = bus.chief.at(tmp_path)
    assert "2 repositories" in outside.run("task", "add", "Work").stdout
    assert outside.ok("task", "list")["tasks"] == []
    assert "nothing is for that" in text_of(outside, "status", "--branch", "no-such-branch")

    first = bus.chief.at(tmp_path / "new/shop").add_task("First")
    output = text_of(bus.chief.at(tmp_path / "old/shop"), "task", "add", "Second", "--after", first)
    assert f"{first} is for new in shop" in output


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


def test_why_names_the_repository_in_which_a_task_waits_for_its_worker(bus, repo, tmp_path):
    for project in (repo, Repo(tmp_path / "blog")):
        project.commit({CONFIG_FILE: f"repository = '{project.path.name}'"})
        bus.chief.at(project.path).ok("judge", "--until-idle")
    outside = bus.chief.at(tmp_path)

    outside.ok("agent", "add", "ana", "--capability", "rust")
    outside.ok("token", "issue", "ana")
    by_name = bus.chief.at(tmp_path / "blog").add_task("Work", "--to", "ana")
    by_capability = bus.chief.at(tmp_path / "blog").add_task("Work", "--needs", "rust")
    assert "waits for ana to claim it in blog" in text_of(outside, "why", by_name)
    assert "worker in blog with rust" in text_of(outside, "why", by_capability)


def test_a_task_from_outside_is_for_the_only_repository_and_says_so(bus, repo, tmp_path):
    bus.chief.at(repo.path).ok("judge", "--until-idle")
    assert "This is for repo." in text_of(bus.chief.at(tmp_path), "task", "add", "Work")


def test_a_worktree_whose_git_directory_has_gone_is_not_taken_for_no_repository(bus, repo):
    worktree = repo.worktree("feature")
    shutil.rmtree(repo.path / ".git/worktrees")

    assert "not a git repository" in bus.chief.at(worktree).run("task", "add", "Work").stdout
    assert bus.chief.ok("task", "list")["tasks"] == []
