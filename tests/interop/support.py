"""What most tests need: a real bus, callers of the command line, a git repository, and ways to wait.

`conftest.py` makes fixtures of them.
"""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / (os.environ.get("CARGO_TARGET_DIR") or "target")
TOOLS = TARGET / "tools"
PROGRAM = Path(os.environ.get("CREWBUS_PROGRAM") or TARGET / "debug/crewbus").absolute()
# A project's settings, relative to its root.
CONFIG_FILE = ".crewbus/config.toml"
# The id of the user `nobody` and of its group. Tests that run as root use it to act as an ordinary user.
NOBODY_ID = 65534

# Long enough that only a real fault reaches it, however busy the machine.
TIMEOUT_SECONDS = 60
MIN_POLL_SECONDS = 0.05
MAX_POLL_SECONDS = 0.5
# How long a process gets to exit after SIGTERM, before it is killed.
STOP_TIMEOUT_SECONDS = 10

# These are read once, because some tests remove variables from their own environment.
IS_CI = bool(os.environ.get("CI"))
WITHOUT_SHARED_FILES = bool(os.environ.get("WITHOUT_SHARED_FILES"))

T = TypeVar("T")


def skip_or_fail_in_ci(reason: str) -> NoReturn:
    """Ends a test that lacks something which CI provides. A skip in CI would hide that the test never runs."""
    if IS_CI:
        pytest.fail(f"{reason}, and CI may not skip this test")
    pytest.skip(reason)


def shared(path: str) -> Path:
    """Returns a path in `../shared`, the folder of other people's schemas and samples beside the repository."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        if WITHOUT_SHARED_FILES:
            pytest.skip("../shared is absent")
        skip_or_fail_in_ci("../shared is absent")
    return folder / path


def wait_until(
    condition: Callable[[], T | None],
    timeout: float = TIMEOUT_SECONDS,
    min_poll_seconds: float = MIN_POLL_SECONDS,
    max_poll_seconds: float = MAX_POLL_SECONDS,
) -> T:
    """Calls `condition` until it returns a true value, and returns that value."""
    started_at = time.monotonic()
    while True:
        value = condition()
        if value:
            return value

        elapsed = time.monotonic() - started_at
        if elapsed > timeout:
            # A code object prints its file and line, which a lambda does not.
            location = getattr(condition, "__code__", condition)
            raise AssertionError(f"still {value!r} after {timeout}s: {location}")

        # Most conditions start a process, which takes processor time from what the test is waiting for. So a long wait
        # polls less often, and ends at most a tenth late.
        interval = max(elapsed / 10, min_poll_seconds)
        time.sleep(min(interval, max_poll_seconds))


async def wait_until_async(condition: Callable[[], T | None], timeout: float = TIMEOUT_SECONDS) -> T:
    """Like `wait_until`, but does not block the event loop."""
    return await asyncio.to_thread(wait_until, condition, timeout)


def write_file(path: Path, text: str) -> Path:
    """Writes a file, creating its folders, and returns its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_executable(path: Path, text: str) -> Path:
    write_file(path, text)
    path.chmod(0o755)
    return path


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Makes a hard link, or a copy where that fails. A link is faster, since some of our programs are very large."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@dataclass(frozen=True)
class FileState:
    content: bytes | None
    """`None` for a folder."""
    mode: int


def snapshot_files(paths: Iterable[Path]) -> dict[Path, FileState]:
    """Records files and folders, so that a test can show that they have not changed."""
    return {path: FileState(path.read_bytes() if path.is_file() else None, path.stat().st_mode) for path in paths}


class Process:
    """A program in a process group of its own. Its output goes to files, so that it never waits for a reader."""

    def __init__(self, command: list, env: dict[str, str], cwd: Path, logs: Path):
        directory = Path(tempfile.mkdtemp(dir=logs))
        self._stdout_file = directory / "stdout"
        self._stderr_file = directory / "stderr"
        with self._stdout_file.open("w") as out, self._stderr_file.open("w") as err:
            self.popen = subprocess.Popen(
                command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )

    @property
    def stdout(self) -> str:
        return self._stdout_file.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr_file.read_text(errors="replace")

    def has_exited(self) -> bool:
        return self.popen.poll() is not None

    def first_line(self) -> str:
        """Waits for the first line of its standard output, and returns it."""
        wait_until(lambda: self.has_exited() or "\n" in self.stdout)
        assert "\n" in self.stdout, f"{self.popen.args!r} exited without printing a line: {self.stderr}"
        return self.stdout.partition("\n")[0]

    def wait(self, timeout: float = TIMEOUT_SECONDS) -> int:
        """Waits for it to exit, and returns its exit code."""
        return self.popen.wait(timeout)

    def kill(self) -> None:
        """Sends SIGKILL to its whole process group."""
        if self.popen.returncode is None:  # Once it has been reaped, its id may be another process's.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.wait()

    def stop(self) -> None:
        """Sends SIGTERM, so that it can end its own children, and kills it if it does not exit."""
        self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(STOP_TIMEOUT_SECONDS)
        self.kill()


@dataclass(frozen=True)
class Caller:
    """Someone who runs `crewbus` commands in a directory: the holder of a token or, with no token, the Chief."""

    bus: "Bus"
    directory: Path
    token: str | None = None

    def at(self, directory: Path) -> "Caller":
        """Returns the same caller in another directory."""
        return replace(self, directory=directory)

    @property
    def env(self) -> dict[str, str]:
        env = os.environ | {"CREWBUS_HOME": str(self.bus.home)}
        if self.token:
            env["CREWBUS_TOKEN"] = self.token
        return env

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Runs `crewbus --json ARGUMENTS` to its end."""
        flags = ["--json"] if self.token else ["--json", "--chief"]
        return subprocess.run(
            [PROGRAM, *flags, *map(str, arguments)],
            env=self.env,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )

    def ok(self, *arguments: object) -> dict[str, Any]:
        """Runs a command that must succeed, and returns its reply."""
        result = self.run(*arguments)
        assert result.returncode == 0, f"{arguments}: {result.stdout}{result.stderr}"
        return json.loads(result.stdout)

    def refused(self, *arguments: object) -> dict[str, Any]:
        """Runs a command that must fail, and returns its error."""
        result = self.run(*arguments)
        assert result.returncode != 0, f"{arguments}: {result.stdout}"
        return json.loads(result.stdout)["error"]

    def add_task(self, *arguments: object) -> str:
        """Runs `task add`, and returns the task's id."""
        return self.ok("task", "add", *arguments)["task"]["id"]

    def claim(self, *arguments: object) -> int:
        """Runs `task claim`, and returns the claim's fence."""
        return self.ok("task", "claim", *arguments)["task"]["fence"]

    def spawn(self, *command: object, **variables: str) -> Process:
        """Starts any program with this caller's environment, plus `variables`. It is stopped when the bus is."""
        return self.bus.spawn([str(word) for word in command], self.env | variables, self.directory)


class Bus:
    """Runs `crewbus up FLAGS` in a home of its own, for as long as a `with` block lasts."""

    def __init__(self, home: Path, *flags: str):
        self.home = home
        self.logs = home.with_name(f"{home.name}-logs")
        self.chief = Caller(self, home)
        self.url = ""
        self.http_url = ""
        self._flags = flags
        self._processes: list[Process] = []
        self.home.mkdir(mode=0o700, exist_ok=True)
        self.logs.mkdir(mode=0o700, exist_ok=True)

    def __enter__(self) -> "Bus":
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # The bus stops last, so that the other processes can deregister.
        for process in sorted(self._processes, key=lambda process: process is self.process):
            process.stop()

    def start(self) -> None:
        """Starts the bus on free ports or, if it has run before, on the ports that it had."""
        port = urlsplit(self.url).port or 0
        http_port = urlsplit(self.http_url).port or 0
        self.process = self.chief.spawn(PROGRAM, "up", "--json", "--port", port, "--http-port", http_port, *self._flags)

        self.address = json.loads(self.process.first_line())
        assert self.address["ok"], self.address
        self.url = self.address["nats_url"]
        self.http_url = self.address["http_url"]

    def crash(self) -> None:
        self.process.kill()

    def crash_and_restart(self) -> None:
        self.crash()
        self.start()

    def spawn(self, command: list, env: dict[str, str], cwd: Path) -> Process:
        """Starts a program with exactly this environment. It is stopped when the bus is."""
        process = Process(command, env, cwd, self.logs)
        self._processes.append(process)
        return process

    def issue_token(self, name: str, *roles: str) -> str:
        role_flags = [f"--role={role}" for role in roles]
        return self.chief.ok("token", "issue", name, *role_flags)["token"]

    def stored_token(self, name: str) -> str:
        """Returns a token that the bus keeps in its home, such as the one for `chief`."""
        return (self.home / "tokens/main" / name).read_text()

    def agent(self, name: str, *roles: str) -> Caller:
        """Returns a caller with a new token for this name."""
        return Caller(self, self.home, self.issue_token(name, *roles))

    def file_holders(self) -> dict[str, str]:
        """Maps the path of each leased file to the agent that holds it."""
        holders = {}
        for lease in self.chief.ok("lease", "list")["leases"]:
            for resource in lease["resources"]:
                _repository, _, path = resource.partition("/")
                holders[path] = lease["holder"]
        return holders

    def agent_status(self, name: str) -> dict[str, Any]:
        """Returns an agent's ASP snapshot from `crewbus status`. It is empty if the agent is not listed."""
        for agent in self.chief.ok("status")["agents"]:
            if agent["agentId"] == name:
                return agent
        return {}

    def task(self, task_id: str) -> dict[str, Any]:
        return self.chief.ok("task", "show", task_id)["task"]

    def verify(self, task_id: str, verdict: str = "--pass") -> None:
        """Has the Chief pass a submitted task, or reject it with `--fail`."""
        fence = self.task(task_id)["fence"]
        self.chief.ok("task", "verify", task_id, "--fence", fence, verdict, "--evidence", "I read it")

    def escalations(self) -> list[dict[str, Any]]:
        """Returns the escalations that wait for the Chief."""
        return self.chief.ok("escalations")["escalations"]

    def events(self, kind: str | None = None) -> list[dict[str, Any]]:
        """Returns the ledger's events as the Chief sees them: all, or those of one kind."""
        flags = ["--kind", kind] if kind else []
        result = self.chief.run("log", *flags)
        assert result.returncode == 0, result.stdout + result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]


class Repo:
    """A new git repository with one commit on `main`."""

    def __init__(self, path: Path):
        self.path = path
        path.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")
        self.commit({"README.md": "A project.\n"}, "Begin")

    @classmethod
    def existing(cls, path: Path) -> "Repo":
        """Returns a repository, or a worktree of one, that is there already."""
        repo = cls.__new__(cls)
        repo.path = path
        return repo

    def git(self, *arguments: object) -> str:
        """Runs a git command that must succeed, and returns its output without surrounding white space."""
        result = subprocess.run(["git", *map(str, arguments)], cwd=self.path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def commit(self, files: dict[str, str], message: str = "Change") -> str:
        """Writes and commits the files, and returns the commit's id."""
        for name, text in files.items():
            write_file(self.path / name, text)
        self.git("add", "--", *files)
        self.git("commit", "--quiet", "--message", message)
        return self.git("rev-parse", "HEAD")

    def worktree(self, branch: str) -> Path:
        """Adds a worktree on a new branch, beside the repository, and returns its path."""
        path = self.path.with_name(branch)
        self.git("worktree", "add", "--quiet", "-b", branch, path)
        return path

    def configure(self, text: str) -> None:
        """Commits these lines at the top of the project's settings."""
        existing = (self.path / CONFIG_FILE).read_text()
        self.commit({CONFIG_FILE: f"{text}\n{existing}"})
