"""The scripts that a check calls are protected, the owner's `pre-commit` hook is run, and a check must exist."""

import pytest

import crewbus
from scripted_crew import ScriptedCrew
from support import wait_until_async, write_executable

GUTTED = "#!/bin/sh\nexit 0\n"


@pytest.mark.parametrize(
    ("check", "script", "gutted"),
    [
        ("cd app && sh ./test.sh", "app/test.sh", GUTTED),
        ("cd app && sh ./verify", "app/verify", GUTTED),
        ("timeout 60 ./ci.sh", "ci.sh", GUTTED),
        ("timeout 60 ./ci.sh", "common.sh", "run() { true; }\n"),
        ("env CI=1 bash -c './ci.sh --all'", "ci.sh", GUTTED),
        ("make -C app check", "app/Makefile", "check:\n"),
        ("make -C app check", "app/verify", GUTTED),
        ("make -C app check", "app/GNUmakefile", "check:\n"),
    ],
)
def test_a_gutted_check_script_waits_for_the_chief(bus, repo, check, script, gutted):
    write_executable(repo.path / "ci.sh", "#!/bin/sh\n. ./common.sh\nrun\n")
    for path in ("app/test.sh", "app/verify"):
        write_executable(repo.path / path, "#!/bin/sh\ntest ! -e broken\n")
    repo.git("add", ".")
    repo.commit({"app/Makefile": "check:\n\t./verify\n", "common.sh": "run() { test ! -e broken; }\n"})
    crew = ScriptedCrew(bus, repo, check=check).start()

    task = crew.wait_until_held(crew.add_task(f"touch broken app/broken; printf '{gutted}' > {script}"))
    assert task["submission"]["for_chief"]
    assert script in task["submission"]["needs_review"]


def test_code_that_a_check_sources_in_order_to_test_it_is_not_protected(bus, repo):
    repo.commit({"math.sh": "add() { echo $(($1 + $2)); }\n", "check.sh": '. ./math.sh\ntest "$(add 1 2)" = 3\n'})
    ScriptedCrew(bus, repo, check="sh check.sh").start().run_task("echo 'zero() { echo 0; }' >> math.sh")


REFUSING_HOOK = """#!/bin/sh
if git diff --cached | grep '^+FORBIDDEN'; then
    echo "that word is not allowed" >&2
    exit 1
fi
"""
WRITE_THEN_MEND = """
    if test -e $MARKS/written; then cat > $MARKS/brief; echo fine > note; else echo FORBIDDEN > note; mark written; fi
"""


@pytest.mark.parametrize("hooks_folder", [".git/hooks", ".githooks"])
def test_what_the_owners_hook_refuses_goes_back_with_the_hooks_output(bus, repo, hooks_folder):
    write_executable(repo.path / hooks_folder / "pre-commit", REFUSING_HOOK)
    if hooks_folder == ".githooks":
        repo.git("config", "core.hooksPath", hooks_folder)
        repo.git("add", hooks_folder)
    crew = ScriptedCrew(bus, repo).start()

    task = crew.run_task(WRITE_THEN_MEND, ["rejected", "passed"])
    assert "that word is not allowed" in (crew.marks / "brief").read_text()
    assert "the pre-commit hook passed" in task["history"][1]["output"]


def test_a_committed_hook_cannot_be_gutted_unasked(bus, repo):
    write_executable(repo.path / ".githooks/pre-commit", REFUSING_HOOK)
    repo.git("config", "core.hooksPath", ".githooks")
    repo.git("add", ".githooks")
    crew = ScriptedCrew(bus, repo).start()

    task = crew.wait_until_held(crew.add_task(f"echo FORBIDDEN > note; printf '{GUTTED}' > .githooks/pre-commit"))
    assert ".githooks/pre-commit" in task["submission"]["needs_review"]


PRE_COMMIT_SETTINGS = """repos:
  - repo: local
    hooks:
      - id: words
        exclude: src/app.py
        entry: sh words.sh
"""
LINT_STAGED_SETTINGS = '{ "lint-staged": { "*.txt": ["sh words.sh"] } }'


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        ({".pre-commit-config.yaml": PRE_COMMIT_SETTINGS}, "words.sh"),
        ({"lefthook.yml": "pre-commit:\n  commands:\n    words:\n      run: sh words.sh {staged_files}\n"}, "words.sh"),
        ({"package.json": LINT_STAGED_SETTINGS}, "words.sh"),
        ({"package.json": LINT_STAGED_SETTINGS}, "package.json"),
    ],
    ids=["pre-commit", "lefthook", "lint-staged", "lint-staged-itself"],
)
def test_what_a_hook_manager_is_set_to_run_is_protected(bus, repo, settings, changed):
    repo.commit(settings | {"words.sh": "true\n", "src/app.py": ""})
    write_executable(repo.path / ".git/hooks/pre-commit", "#!/bin/sh\ntrue\n")
    crew = ScriptedCrew(bus, repo).start()

    crew.run_task("echo 'A = 1' > src/app.py")
    assert changed in crew.wait_until_held(crew.add_task(f"echo {{}} > {changed}"))["submission"]["needs_review"]


def test_a_hook_that_needs_something_staged_can_still_refuse_work(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    hook = "#!/bin/sh -e\nfiles=$(git diff --cached --name-only | grep .)\n! grep FORBIDDEN $files\n"
    write_executable(repo.path / ".git/hooks/pre-commit", hook)
    crew.run_task(WRITE_THEN_MEND, ["rejected", "passed"])


def test_the_hook_runs_in_the_sandbox(bus, repo, tmp_path):
    crew = ScriptedCrew(bus, repo).start()
    outside = tmp_path / "outside"
    write_executable(repo.path / ".git/hooks/pre-commit", f"#!/bin/sh\ntouch {crew.marks}/ran {outside}\nexit 0\n")

    crew.run_task("touch a")
    assert (crew.marks / "ran").exists()
    assert not outside.exists()


def test_a_task_that_names_a_missing_check_is_reported_before_any_work_on_it(bus, repo):
    crew = ScriptedCrew(bus, repo)
    assert "unit" in crew.chief.refused("task", "add", "Do it", "--check", "unit")["message"]

    # Only a judge can know that the settings have lost a check.
    repo.configure('checks.unit = "true"')
    task_id = crew.add_task_in_repository("touch a", "--check", "unit")
    repo.git("revert", "--no-edit", "HEAD")
    crew.start_judge()
    (item,) = crew.wait_until(bus.escalations)
    assert "There is no check named unit" in item["situation"]["summary"]

    repo.configure('checks.unit = "true"')
    crew.start_worker()
    crew.wait_for_merge(task_id)
    crew.wait_until(lambda: not bus.escalations())


@pytest.mark.anyio
async def test_a_missing_check_is_reported_for_a_task_that_a_program_has_added(bus, repo):
    crew = ScriptedCrew(bus, repo)
    crew.start_judge()
    async with crewbus.connect(token=bus.issue_token("bo")) as client:
        await client.add_task("Do it", check="unit")

    (item,) = await wait_until_async(bus.escalations)
    assert "There is no check named unit" in item["situation"]["summary"]
