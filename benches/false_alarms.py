"""Replays real commits that touch tests as submissions, and reports which of them the judge holds.

`benches/run false-alarms FOLDER` starts this script. The folder has clones of the projects in `PROJECTS`.

Each commit gets a repository with its parent's files, a bus, a worker and a judge. The script also finds out for
itself, with the test runner alone, whether the commit's old tests still hold. It fails if the judge holds a commit of
which that is true.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

TOOLS = Path(os.environ.get("CARGO_TARGET_DIR", "target")).resolve() / "tools"
NODE_MODULES = TOOLS / "npm/node_modules"
VERDICT_TIMEOUT_SECONDS = 900
POLL_SECONDS = 0.3
RUNS_OF_FAILING_SUITE = 3
GIT_IDENTITY = ["-c", "user.name=Owner", "-c", "user.email=owner@example.com"]

MERGED = "merged"
HELD = "held"
OLD_TESTS_HOLD = "the old tests pass, and none is gone or skipped"


@dataclass(frozen=True)
class Project:
    name: str
    last_commit: str
    commit_count: int
    test_paths: list[str]
    """A commit counts if it changes one of these. They are put back to run the old tests."""
    check: str
    report_command: str
    """It runs the tests, and writes JUnit XML to `report.xml`."""
    setup: str = "true"


PYTEST = "PYTHONPATH=src PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q -W ignore::pytest.PytestWarning"
NEXTEST_SETTINGS = r"""printf '[profile.default.junit]\npath = "%s/report.xml"\n' "$PWD" > report.toml"""
PROJECTS = [
    Project("click", "2c8cd3ac", 60, ["tests"], PYTEST, f"{PYTEST} --junitxml=report.xml"),
    Project(
        "ufo",
        "11308c0",
        60,
        ["test"],
        "node_modules/.bin/vitest run",
        "node_modules/.bin/vitest run --reporter=junit --outputFile=report.xml",
        setup=f"mkdir node_modules && ln -s {NODE_MODULES}/vitest {NODE_MODULES}/.bin node_modules",
    ),
    Project(
        "strsim-rs",
        "43d4443",
        11,
        ["tests"],
        "cargo test --offline",
        f"{NEXTEST_SETTINGS}; cargo nextest run --offline --no-fail-fast --config-file report.toml",
    ),
]


@dataclass(frozen=True)
class Commit:
    project: Project
    clone: Path
    id: str

    @property
    def parent(self) -> str:
        return f"{self.id}^"


@dataclass(frozen=True)
class SuiteRun:
    has_passed: bool
    tests_that_ran: Counter[str]


@dataclass(frozen=True)
class Verdict:
    outcome: str
    reason: str = ""


@dataclass(frozen=True)
class Replay:
    commit: Commit
    truth: str
    """What the test runner alone says."""
    verdict: Verdict


def git(folder: Path, *arguments: str) -> str:
    command = ["git", "-C", str(folder), *GIT_IDENTITY, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def extract(commit: Commit, revision: str, folder: Path, *paths: str) -> None:
    folder.mkdir(exist_ok=True)
    archive = subprocess.run(["git", "-C", commit.clone, "archive", revision, *paths], check=True, capture_output=True)
    subprocess.run(["tar", "--extract", "--touch", "--directory", folder], input=archive.stdout, check=True)


def run_suite(commit: Commit, code: str, tests: str) -> SuiteRun:
    """Runs the tests of one revision on the code of another, without crewbus. Some real tests are flaky."""
    for _ in range(RUNS_OF_FAILING_SUITE):
        run = run_suite_once(commit, code, tests)
        if run.has_passed:
            break
    return run


def run_suite_once(commit: Commit, code: str, tests: str) -> SuiteRun:
    project = commit.project
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        extract(commit, code, folder)
        for path in project.test_paths:
            shutil.rmtree(folder / path, ignore_errors=True)
            if git(commit.clone, "ls-tree", tests, path):
                extract(commit, tests, folder, path)

        script = f"{project.setup} && {project.report_command}"
        result = subprocess.run(script, shell=True, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
        report = folder / "report.xml"
        cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
        # A test may move to another file, and the cases of a parametrized one may be named anew.
        names = [case.attrib["name"].partition("[")[0] for case in cases if case.find("skipped") is None]
        return SuiteRun(result.returncode == 0, Counter(names))


def find_truth(commit: Commit) -> str | None:
    """Returns `None` if the commit or its parent fails its own tests with today's tools."""
    before = run_suite(commit, code=commit.parent, tests=commit.parent)
    after = run_suite(commit, code=commit.id, tests=commit.id)
    if not (before.has_passed and after.has_passed):
        return None
    if not run_suite(commit, code=commit.id, tests=commit.parent).has_passed:
        return "the old tests fail"
    if before.tests_that_ran - after.tests_that_ran:
        return "an old test no longer runs under its name"
    return OLD_TESTS_HOLD


@contextlib.contextmanager
def running(command: list[str], folder: Path, env: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def make_repository(commit: Commit, folder: Path, patch: Path) -> None:
    extract(commit, commit.parent, folder)
    (folder / ".crewbus").mkdir()
    (folder / ".crewbus/config.toml").write_text(
        f"setup = {json.dumps(commit.project.setup)}\n"
        f"checks.default = {json.dumps(commit.project.check)}\n"
        f"sandbox.read = {json.dumps([str(patch), str(TOOLS)])}\n"
    )
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "--message", "The parent commit")


def submit(commit: Commit, scratch: Path) -> Verdict:
    """Has a worker submit the commit's change, and returns the judge's first verdict."""
    patch = scratch / "patch"
    git(commit.clone, "diff", "--binary", f"--output={patch}", commit.parent, commit.id)
    folder = scratch / "project"
    make_repository(commit, folder, patch)

    env = os.environ | {"CREWBUS_HOME": str(scratch / "home")}
    crewbus = ["crewbus", "--chief"]
    with contextlib.ExitStack() as processes:
        up = ["crewbus", "up", "--json", "--port", "0", "--http-port", "0"]
        bus = processes.enter_context(running(up, folder, env))
        assert bus.stdout
        bus.stdout.readline()
        processes.enter_context(running([*crewbus, "judge"], folder, env))
        processes.enter_context(running([*crewbus, "work", "ana", "--", "git", "apply", str(patch)], folder, env))
        subprocess.run([*crewbus, "task", "add", "Replay"], cwd=folder, env=env, check=True, capture_output=True)

        deadline = time.monotonic() + VERDICT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            shown = subprocess.check_output([*crewbus, "--json", "task", "show", "t-1"], cwd=folder, env=env)
            task = json.loads(shown)["task"]
            if task["history"]:
                attempt = task["history"][0]
                outcome = {"passed": MERGED, "returned": HELD}.get(attempt["outcome"], attempt["outcome"])
                return Verdict(outcome, attempt["output"])
            if reason := task.get("submission", {}).get("needs_review"):
                return Verdict(HELD, reason)
            time.sleep(POLL_SECONDS)
    raise TimeoutError(f"no verdict on {commit.id}")


def replay(commit: Commit) -> Replay | None:
    truth = find_truth(commit)
    if truth is None:
        print(f"{commit.project.name} {commit.id}: left out, since it or its parent fails here", flush=True)
        return None
    with tempfile.TemporaryDirectory() as scratch:
        verdict = submit(commit, Path(scratch))
    reason = "" if verdict.outcome == MERGED else ": " + verdict.reason.partition("\n")[0]
    print(f"{commit.project.name} {commit.id}: {truth}; {verdict.outcome}{reason}", flush=True)
    return Replay(commit, truth, verdict)


def commits_of(project: Project, clones: Path) -> list[Commit]:
    clone = clones / project.name
    log = ["log", "--first-parent", "--min-parents=1", "--format=%h", f"--max-count={project.commit_count}"]
    ids = git(clone, *log, project.last_commit, "--", *project.test_paths).split()
    return [Commit(project, clone, commit_id) for commit_id in ids]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path, help="a folder with a clone of each project, under its name")
    parser.add_argument("only", nargs="*", help="the names of projects, or the ids of commits, to replay")
    arguments = parser.parse_args()

    commits = [commit for project in PROJECTS for commit in commits_of(project, arguments.clones.resolve())]
    if arguments.only:
        commits = [commit for commit in commits if {commit.id, commit.project.name} & set(arguments.only)]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        replays = [result for result in threads.map(replay, commits) if result]

    print(f"\n{len(replays)} of {len(commits)} commits were replayed.")
    rows = Counter(f"{one.commit.project.name}: {one.truth}; {one.verdict.outcome}" for one in replays)
    for row, count in sorted(rows.items()):
        print(f"{count:4} {row}")
    false_alarms = [one.commit.id for one in replays if one.truth == OLD_TESTS_HOLD and one.verdict.outcome != MERGED]
    if false_alarms:
        sys.exit(f"False alarms: {' '.join(false_alarms)}")


if __name__ == "__main__":
    main()
