"""A night's work from `init` to `ship`: the three real harnesses, a scripted model, and a user other than root.

By default each project is a small one that the test writes, and gets 3 tasks. For the long form, name a clone of a
real project in NIGHT_PYTHON (one that uses uv or pip, with pytest) and in NIGHT_NODE (npm, with mocha). Each then gets
15 tasks. The clones are not changed. Either form installs packages from the registries.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from harnesses import HARNESSES, harness_directory, processes_mentioning
from model_steps import Say, Shell, Step, Write
from scripted_model import ScriptedModel
from support import CONFIG_FILE, NOBODY_ID, PROGRAM, link_or_copy, wait_until, write_file

COMMAND_TIMEOUT_SECONDS = 600
STALL_AFTER = "20s"
# The owner inherits the variables whose names contain one of these. They are needed to reach the registries, and for
# `tests/run` to find stray processes.
INHERITED_VARIABLES = (
    "_PROXY",
    "PIP_",
    "UV_",
    "NPM_CONFIG_",
    "SSL_CERT_",
    "_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "TESTS_RUN",
)


class Python:
    """The files and commands of a Python project."""

    clone_variable = "NIGHT_PYTHON"
    test_files = "tests/test_*.py"
    manifests = ("pyproject.toml", "uv.lock", "requirements.txt")
    packages = ("humanize", "inflection", "tabulate")
    server_command = "python -u -m http.server 0 --bind 127.0.0.1"
    server_marker = "http.server"

    def small_project(self) -> dict[str, str]:
        test = "from greeting import greet\n\n\ndef test_it_escapes():\n    assert greet('<') == 'Hello &lt;'\n"
        return {
            ".gitignore": "__pycache__/\n",
            "requirements.txt": "markupsafe==3.0.2\n",
            "greeting.py": "from markupsafe import escape\n\n\ndef greet(name):\n    return f'Hello {escape(name)}'\n",
        } | {self.test_file(f"old_{number}"): test for number in range(7)}

    def prepare(self, owner: "Owner") -> None:
        pass

    def test_file(self, name: str) -> str:
        return f"tests/test_{name}.py"

    def test_that_imports(self, module: str = "json") -> str:
        return f"import {module}\n\n\ndef test_it_is_there():\n    assert {module}.__name__\n"

    def test_command(self, file: str) -> str:
        return f"python -m pytest {file}"

    def install_command(self, package: str, project: Path) -> str:
        if (project / "uv.lock").exists():
            return f"uv add {package}"
        return f"pip install {package} && pip freeze | grep -i ^{package}== >> requirements.txt"


class Node:
    """The files and commands of a Node project."""

    clone_variable = "NIGHT_NODE"
    test_files = "test/*.js"
    manifests = ("package.json", "package-lock.json")
    packages = ("dayjs", "pluralize", "slugify")
    server_command = (
        "node -e \"const server = http.createServer((_, response) => response.end('up'));"
        " server.listen(0, '127.0.0.1', () => console.log('http://127.0.0.1:' + server.address().port))\""
    )
    server_marker = "http.createServer"

    def small_project(self) -> dict[str, str]:
        package = {
            "name": "timer",
            "scripts": {"test": "mocha"},
            "dependencies": {"ms": "2.1.3"},
            "devDependencies": {"mocha": "11.7.5"},
        }
        test = "it('reads seconds', () => require('assert').equal(require('..').seconds('1m'), 60))\n"
        return {
            ".gitignore": "node_modules/\n",
            "package.json": json.dumps(package, indent=2) + "\n",
            "index.js": "exports.seconds = (text) => require('ms')(text) / 1000\n",
        } | {self.test_file(f"old_{number}"): test for number in range(7)}

    def prepare(self, owner: "Owner") -> None:
        """Makes the small project's lockfile."""
        owner.run("npm", "install", "--no-audit")

    def test_file(self, name: str) -> str:
        return f"test/{name}.js"

    def test_that_imports(self, module: str = "path") -> str:
        return f"it('has {module}', () => require('assert').ok(require('{module}')))\n"

    def test_command(self, file: str) -> str:
        return f"npx mocha {file}"

    def install_command(self, package: str, project: Path) -> str:
        return f"npm install {package}"


def is_inherited(variable: str) -> bool:
    return any(part in variable.upper() for part in INHERITED_VARIABLES)


class Owner:
    """The user who runs the crew. If the tests run as root, that is `nobody`."""

    def __init__(self, root: Path):
        self.root = root
        self.home = root / "home"
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        self.env = {name: value for name, value in os.environ.items() if is_inherited(name)}
        self._identity: dict[str, Any] = {}
        """The arguments that make `subprocess` run a command as this user."""
        if os.getuid() == 0:
            self._identity = {"user": NOBODY_ID, "group": NOBODY_ID, "extra_groups": []}

    def take_over_home(self) -> None:
        if self._identity:
            subprocess.run(["chown", "-R", f"{NOBODY_ID}:{NOBODY_ID}", self.home], check=True)

    def can_read(self, path: str) -> bool:
        return subprocess.run(["/bin/sh", "-c", 'test -r "$0"', path], **self._identity).returncode == 0

    def run(self, *command: object) -> str:
        """Runs a command that must succeed, in the project, and returns its output."""
        result = subprocess.run(
            [str(word) for word in command],
            env=self.env,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_TIMEOUT_SECONDS,
            **self._identity,
        )
        assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
        return result.stdout

    def crewbus(self, *arguments: object) -> dict:
        return json.loads(self.run("crewbus", "--json", "--chief", *arguments))

    def commit(self, message: str) -> None:
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--message", message)


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def owner(bus, model, monkeypatch) -> Iterator[Owner]:
    """An owner who has our program, nats-server and the harnesses installed where any user can read them."""
    # The test's own bus is there only to fetch a nats-server, and to show where that is.
    children = subprocess.check_output(["ps", "-ww", "-o", "args=", "--ppid", str(bus.process.popen.pid)], text=True)
    broker = next(word for word in children.split() if word.endswith("nats-server"))
    with tempfile.TemporaryDirectory(prefix="night-") as folder:
        root = Path(folder).resolve()
        root.chmod(0o755)
        (root / "bin").mkdir()
        link_or_copy(PROGRAM, root / "bin/crewbus")
        link_or_copy(Path(broker).resolve(), root / "bin/nats-server")
        shutil.copytree(
            harness_directory().parent, root / "npm/node_modules", symlinks=True, copy_function=link_or_copy
        )
        monkeypatch.setenv("CREWBUS_HARNESSES", str(root / "npm/node_modules/.bin"))

        owner = Owner(root)
        usable = [Path(entry) for entry in os.get_exec_path() if owner.can_read(entry)]
        for harness in HARNESSES.values():
            owner.env |= harness.prepare_home(owner.home, model.url, path=[root / "bin", harness_directory(), *usable])
        (owner.home / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.com\n")
        yield owner


@dataclass
class Job:
    """One task: the model's script for it, and the results to expect."""

    name: str
    worker: str
    files: list[str] = field(default_factory=list)
    script: list[Step] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    """The lines that reach the model if its commands succeed."""
    contents: dict[str, str | None] = field(default_factory=dict)
    """The text of each file after the ship, with `None` for a file that is gone."""
    packages: list[str] = field(default_factory=list)
    commits: list[str] = field(default_factory=list)
    stashed: list[str] = field(default_factory=list)
    hangs: bool = False
    changes_tests: bool = False

    @property
    def marker(self) -> str:
        """The task's context. Its title would not do, since Claude Code's prompt quotes the latest commits."""
        return f"Follow the script {self.name}."

    def run(self, command: str) -> None:
        """Adds a shell command to the script. It must succeed."""
        step = f"{self.name}-{len(self.script)}"
        self.script.append(Shell(f"{command} && printf 'step %s ok' {step}"))
        self.outputs.append(f"step {step} ok")

    def write(self, file: str, text: str) -> None:
        """Adds an edit to the script. The file must be shipped with this text."""
        self.script.append(Write(file, text))
        self.contents[file] = text


class Developer:
    """Each method adds to a job one thing that developers do."""

    def __init__(self, language: Python | Node, project: Path):
        self.language = language
        self.project = project
        self.packages = list(language.packages)
        self.spare_tests = sorted(project.glob(language.test_files), key=lambda path: (-path.stat().st_size, path))

    def search_and_test(self, job: Job) -> None:
        file = self.language.test_file(f"{job.name}_new")
        job.run(f"grep -rn assert {Path(file).parent} | head -3 && git grep -l assert | wc -l && git log -3 --oneline")
        # Web servers and globs skip a path that has a hidden folder in it.
        job.run("! pwd | grep '/[.]'")
        job.write(file, self.language.test_that_imports())
        job.run(self.language.test_command(file))

    def delete_and_rename(self, job: Job) -> None:
        deleted = str(self.spare_tests.pop().relative_to(self.project))
        renamed = str(self.spare_tests.pop().relative_to(self.project))
        new_name = self.language.test_file(f"{job.name}_renamed")
        job.changes_tests = True
        job.run(f"rm -rf {deleted}")
        job.run(f"git mv {renamed} {new_name}")
        job.contents |= {deleted: None, renamed: None, new_name: (self.project / renamed).read_text()}

    def add_a_dependency(self, job: Job) -> None:
        package = self.packages.pop()
        file = self.language.test_file(f"{job.name}_{package}")
        job.files += [name for name in self.language.manifests if (self.project / name).exists()]
        job.packages.append(package)
        job.run(self.language.install_command(package, self.project))
        job.write(file, self.language.test_that_imports(package))
        job.run(self.language.test_command(file))

    def leave_a_server_running(self, job: Job) -> None:
        log = '"$TMPDIR/server.log"'
        address = f"grep -o 'http://127.0.0.1:[0-9]*' {log}"
        job.run(f"(setsid nohup {self.language.server_command} > {log} 2>&1 &) && until {address}; do sleep 0.2; done")
        job.run(f'curl --silent --fail --noproxy "*" --output /dev/null "$({address})"')
        job.write(f"notes/{job.name}-server.md", "The server starts.\n")

    def stash_and_commit(self, job: Job) -> None:
        idea = f"notes/{job.name}-idea.md"
        message = f"Take notes for {job.name}"
        job.write(f"notes/{job.name}-committed.md", "Committed by the agent.\n")
        job.run(f"git stash --include-untracked && git stash pop && git add --all && git commit -m '{message}'")
        job.run(f"echo Put aside. > {idea} && git stash --include-untracked")
        job.write(f"notes/{job.name}-uncommitted.md", "Left for the worker to commit.\n")
        job.contents[idea] = None
        job.commits.append(message)
        job.stashed.append(idea)

    def hang(self, job: Job) -> None:
        job.write(f"notes/{job.name}-before-the-hang.md", "Written by the attempt that hangs.\n")
        job.script.append(Shell("sleep 3600"))
        job.hangs = True

    def plan(self, is_long: bool) -> list[Job]:
        """In the long form each harness does each thing in a task of its own. The short form has one task for each."""
        everyday = [self.search_and_test, self.delete_and_rename, self.leave_a_server_running, self.stash_and_commit]
        rounds = [[activity] for activity in [*everyday, self.add_a_dependency]] if is_long else [everyday]

        jobs: list[Job] = []
        for activities in rounds:
            for worker in HARNESSES:
                job = Job(f"night{len(jobs) + 1}", worker)
                if not jobs:
                    self.hang(job)
                for activity in activities:
                    activity(job)
                jobs.append(job)
        if not is_long:
            self.add_a_dependency(jobs[1])
        return jobs


def make_project(owner: Owner, language: Python | Node, source: str | None) -> None:
    """Clones the project at `source` or, with none, writes a small one."""
    if source:
        subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", source, owner.project], check=True)
        owner.take_over_home()
        return

    for name, text in language.small_project().items():
        write_file(owner.project / name, text)
    owner.take_over_home()
    owner.run("git", "init", "--quiet", "--initial-branch=main")
    language.prepare(owner)
    owner.commit("Begin")


def describe_crew(owner: Owner, task_ids: list[str]) -> str:
    """Returns the status, and the end of each unfinished task's log."""
    lines = owner.run("crewbus", "status").splitlines()
    for task_id in task_ids:
        if owner.crewbus("task", "show", task_id)["task"]["state"] != "done":
            lines += [f"--- {task_id}", *owner.run("crewbus", "task", "logs", task_id).splitlines()[-30:]]
    return "\n".join(lines)


def wait_for_ship_escalation(owner: Owner, task_ids: list[str]) -> dict:
    """Waits for the first escalation, which must be the only one and must ask whether to ship."""
    deadline = time.monotonic() + COMMAND_TIMEOUT_SECONDS + 60 * len(task_ids)
    while True:
        escalations = owner.crewbus("escalations")["escalations"]
        if escalations or time.monotonic() > deadline:
            break
        time.sleep(1)

    if [escalation["escalation_type"] for escalation in escalations] != ["shippability_assessment"]:
        pytest.fail(describe_crew(owner, task_ids))
    return escalations[0]


def check_job(job: Job, task: dict, owner: Owner, model: ScriptedModel) -> None:
    log = owner.run("crewbus", "task", "logs", task["id"])
    outcomes = [attempt["outcome"] for attempt in task["history"]]
    if job.hangs:
        assert outcomes == ["failed", "passed"], log
        assert "stalled" in task["history"][0]["output"], log
    else:
        assert outcomes == ["passed"], log
    assert {attempt["agent"] for attempt in task["history"]} == {job.worker}

    request_texts = [request.text for request in model.requests if job.marker in request.prompt]
    for output in job.outputs:
        assert any(output in text for text in request_texts), f"{output} is missing: {log}"

    for name, text in job.contents.items():
        file = owner.project / name
        shipped_text = file.read_text() if file.exists() else None
        assert shipped_text == text, name
    for package in job.packages:
        assert all(package in (owner.project / name).read_text() for name in job.files)
    assert not set(job.commits) & set(owner.run("git", "log", "--format=%s").splitlines())
    assert set(job.commits) <= set(owner.run("git", "log", "--format=%s", "--glob=refs/crewbus/unmerged").splitlines())
    for name in job.stashed:
        assert owner.run("git", "rev-list", "--glob=refs/crewbus/leftovers", "--full-history", "--", name), name


@pytest.mark.parametrize("language", [Python(), Node()], ids=["python", "node"])
def test_a_crew_works_through_the_night_and_asks_only_whether_to_ship(language, owner, model):
    source = os.environ.get(language.clone_variable)
    make_project(owner, language, source)
    assert owner.run("id", "-u").strip() != "0"
    assert set(owner.crewbus("init", "--yes")["harnesses"]) == set(HARNESSES)
    with (owner.project / CONFIG_FILE).open("a") as config:
        for name in HARNESSES:
            config.write(f'\n[workers.{name}]\nwith = "{name}"\nstall_after = "{STALL_AFTER}"\n')
    owner.commit("Attach crewbus")
    first_commit = owner.run("git", "rev-parse", "HEAD").strip()
    jobs = Developer(language, owner.project).plan(is_long=bool(source))

    owner.crewbus("start", "--port", 0, "--http-port", 0)
    try:
        task_ids = []
        for job in jobs:
            model.play_for(job.marker, [*job.script, Say("Done.")])
            options = [f"--context={job.marker}", f"--to={job.worker}", *(f"--files={name}" for name in job.files)]
            if job.changes_tests:
                options.append("--changes-tests")
            task_ids.append(owner.crewbus("task", "add", f"Do {job.name}", *options)["task"]["id"])

        escalation = wait_for_ship_escalation(owner, task_ids)
        assert not owner.crewbus("decide", escalation["escalation_id"], "merge").get("problems")

        for job, task_id in zip(jobs, task_ids, strict=True):
            check_job(job, owner.crewbus("task", "show", task_id)["task"], owner, model)
        assert not model.remaining_steps
        assert len(owner.crewbus("escalations", "--all")["escalations"]) == 1

        running = processes_mentioning(owner.root)
        assert running
        assert not [command for command in running if language.server_marker in command]
    finally:
        owner.crewbus("stop")
    wait_until(lambda: not processes_mentioning(owner.root))

    expected = {name for job in jobs for name in [*job.contents, *job.files] if name not in job.stashed}
    assert set(owner.run("git", "diff", "--name-only", "--no-renames", first_commit).splitlines()) == expected
    assert owner.run("git", "status", "--porcelain") == ""
    assert owner.run("git", "stash", "list") == ""
