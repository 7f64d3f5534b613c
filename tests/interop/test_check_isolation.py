"""A check runs on the submitted code alone: not on the owner's copy, nor on what an earlier check has left behind."""

import json
import os
import subprocess
import sys

import pytest

from sample_projects import PYTEST, RUNNERS_PATH
from scripted_crew import ScriptedCrew
from shipping_steps import text_of
from support import CONFIG_FILE, write_executable, write_file
from workstation import BUBBLEWRAP, LANDLOCK, OFF, only_on_linux, workstation

# A build backend that needs no download. Like setuptools, it makes an editable install out of one `.pth` file.
BUILD_BACKEND = """import os, zipfile

def build_editable(directory, config_settings=None, metadata_directory=None):
    name = "shop-1.0-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(directory, name), "w") as wheel:
        wheel.writestr("__editable__.shop-1.0.pth", os.path.abspath("src") + "\\n")
        wheel.writestr("shop-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: shop\\nVersion: 1.0\\n")
        wheel.writestr("shop-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("shop-1.0.dist-info/entry_points.txt", "[console_scripts]\\nshop = shop:main\\n")
        wheel.writestr("shop-1.0.dist-info/RECORD", "")
    return name
"""
SHOP = {
    ".gitignore": ".venv/\n__pycache__/\n",
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "backend.py": BUILD_BACKEND,
    "src/shop/__init__.py": "def main():\n    print('open')\n",
}
BREAK_THEN_MEND = """
    if [ "$CREWBUS_TASK_ID" = t-1 ]; then echo 'def (' >> src/shop/__init__.py; else echo 'A = 1' > src/shop/a.py; fi
"""


def assert_only_sound_code_is_merged(machine):
    crew = [machine.start_worker(BREAK_THEN_MEND), machine.start_judge()]
    failure = machine.first_failure(machine.add_task(), *crew)
    assert "SyntaxError" in failure and "The sandbox" not in failure
    machine.wait_for_merge(machine.add_task(), *crew)


@only_on_linux
@pytest.mark.parametrize(
    ("mechanism", "venv", "check"),
    [
        # As with pytest, the traceback then names a file in the owner's tree that has "write" in its name.
        (BUBBLEWRAP, "project/.venv", "python -c 'import rewrite'"),
        (LANDLOCK, "envs/shop", "shop"),
        (OFF, "project/.venv", "shop"),
        (OFF, "envs/shop", "python -c 'import shop'"),
    ],
    ids=str,
)
def test_an_editable_install_in_the_owners_venv_leads_to_the_submitted_code(mechanism, venv, check):
    with workstation(mechanism) as machine:
        machine.commit(SHOP | {CONFIG_FILE: f"checks.default = {json.dumps(check)}\n"})
        venv = machine.home / venv
        machine.run("python3", "-m", "venv", "--without-pip", venv)
        pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
        subprocess.run([*pip, "install", "--no-index", "--editable", machine.repo.path], check=True)
        write_file(next(venv.glob("lib/*/site-packages")) / "rewrite.py", "import shop\n")
        machine.env["VIRTUAL_ENV"] = str(venv)
        machine.add_to_path(venv / "bin")
        machine.switch_to_ordinary_user()

        assert_only_sound_code_is_merged(machine)


@only_on_linux
@pytest.mark.parametrize("mechanism", [BUBBLEWRAP, OFF], ids=str)
def test_a_variable_that_names_the_owners_tree_leads_to_the_submitted_code(mechanism):
    with workstation(mechanism) as machine:
        machine.commit(SHOP | {CONFIG_FILE: """checks.default = "python3 -c 'import shop'"\n"""})
        machine.env["PYTHONPATH"] = str(machine.repo.path / "src")
        assert_only_sound_code_is_merged(machine)


@pytest.mark.parametrize(
    "tampering",
    [
        "echo true > deps/runner.sh",
        # The file keeps its size and its time.
        "cp -p deps/runner.sh time; printf 'true #' | dd of=deps/runner.sh conv=notrunc; touch -r time deps/runner.sh",
        "rm -r deps; mkdir deps; echo true > deps/runner.sh",
    ],
    ids=["rewritten", "disguised", "replaced"],
)
def test_a_dependency_that_one_check_has_rewritten_does_not_serve_the_next(bus, repo, tampering):
    repo.commit({".gitignore": "deps/\n", "code.sh": "true\n"})
    settings = """setup = "mkdir deps && echo '. ./code.sh' > deps/runner.sh"\nparallel_checks = 1"""
    crew = ScriptedCrew(bus, repo, settings, check="sh deps/runner.sh").start()

    for code in (f"{tampering}; exit 1", "exit 1"):
        task_id = crew.add_task(f"cat > code.sh <<'END'\n{code}\nEND")
        assert crew.wait_for_attempts(task_id)[0]["outcome"] == "rejected"
        crew.chief.ok("task", "cancel", task_id)


def test_what_a_submissions_code_does_during_setup_does_not_serve_the_next(bus, repo):
    repo.commit({".gitignore": "deps/\n", "code.sh": "true\n", "postinstall": "", "package-lock.json": "{}\n"})
    settings = """setup = "mkdir deps && echo '. ./code.sh' > deps/runner.sh && cat postinstall | sh"
        parallel_checks = 1"""
    crew = ScriptedCrew(bus, repo, settings, check="test ! -e refused && sh deps/runner.sh").start()

    new_lockfile = "echo '{ }' > package-lock.json"
    for script in ("echo 'echo true > deps/runner.sh' > postinstall; touch refused", "echo false > code.sh"):
        task_id = crew.add_task(f"{new_lockfile}\n{script}")
        assert crew.wait_for_attempts(task_id)[0]["outcome"] == "rejected"
        crew.chief.ok("task", "cancel", task_id)


def test_init_tries_the_check_in_a_slot_and_says_how_many_tests_ran(bus, repo, monkeypatch):
    monkeypatch.setenv("PATH", RUNNERS_PATH)
    repo.commit(PYTEST.files | {CONFIG_FILE: 'setup = "true"\n'})
    trial = bus.chief.at(repo.path).ok("init", "--yes", "--check", PYTEST.check)["trial"]
    assert trial["passed"], trial
    assert trial["tests_ran"] == 3


def test_init_says_when_the_check_passes_only_in_the_owners_tree(bus, repo):
    (repo.path / "untracked").touch()
    printed = text_of(bus.chief.at(repo.path), "init", "--yes", "--check", "cat untracked")
    assert "No work would be merged." in printed
    assert "untracked: No such file" in printed


def test_a_python_that_is_killed_is_not_taken_for_one_without_an_editable_install(bus, repo, tmp_path, monkeypatch):
    python = write_executable(tmp_path / "bin/python3", "#!/bin/sh\nkill -9 $$\n")
    monkeypatch.setenv("PATH", str(python.parent), prepend=os.pathsep)
    repo.commit(SHOP | {CONFIG_FILE: 'setup = "true"\n'})

    printed = text_of(bus.chief.at(repo.path), "init", "--yes", "--check", "true")
    assert "where it finds its packages" in printed and "The check passes" not in printed
