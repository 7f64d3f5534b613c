"""A real bus, its callers and a repository, for tests. `conftest.py` makes fixtures of them."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn, TypeVar
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / (os.environ.get("CARGO_TARGET_DIR") or "target")
TOOLS = TARGET / "tools"
PROGRAM = Path(os.environ.get("CREWBUS_PROGRAM") or TARGET / "debug/crewbus").absolute()
# Long enough that only a real fault reaches it, however busy the machine.
PATIENCE = 60
GLANCE = 0.05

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


def until(condition: Callable[[], T], patience: float = PATIENCE) -> T:
    """Polls until the condition gives something true, and gives that."""
    give_up = time.monotonic() + patience
    while not (value := condition()):
        if time.monotonic() > give_up:
            code = getattr(condition, "__code__", None)
            raise AssertionError(f"still {value!r} after {patience}s: {code or condition}")
        time.sleep(GLANCE)
    return value


async def eventually(condition: Callable[[], T], patience: float = PATIENCE) -> T:
    """As `until`, without blocking the event loop."""
    return await asyncio.to_thread(until, condition, patience)


class Process:
    """A program in a process group of its own. Its output goes to files, so that it never waits for a reader."""

    def __init__(self, command: list, env: dict[str, str], cwd: Path, logs: Path):
        directory = Path(tempfile.mkdtemp(dir=logs))
        self._out, self._err = directory / "stdout", directory / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.popen = subprocess.Popen(
                command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True
            )

    @property
    def stdout(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.read_text(errors="replace")

    def first_line(self) -> str:
        until(lambda: self.popen.poll() is not None or "\n" in self.stdout)
        assert "\n" in self.stdout, f"{self.popen.args} ended without a word: {self.stderr}"
        return self.stdout.partition("\n")[0]

    def wait(self) -> int:
        return self.popen.wait(PATIENCE)

    def kill(self) -> None:
        """kill -9, for its whole group."""
        if self.popen.returncode is None:  # Once it is reaped, its id may be someone else's.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.popen.pid, signal.SIGKILL)
            self.wait()

    def stop(self) -> None:
        """Lets it end its own children first."""
        self.popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(10)
        self.kill()


@dataclass(frozen=True)
class Caller:
    """Someone who runs commands, in a directory: the holder of a token, or with none the Chief."""

    bus: "Bus"
    directory: Path
    token: str | None = None

    def at(self, directory: Path) -> "Caller":
        return replace(self, directory=directory)

    @property
    def env(self) -> dict[str, str]:
        return {**os.environ, "CREWBUS_HOME": str(self.bus.home)} | (
            {"CREWBUS_TOKEN": self.token} if self.token else {}
        )

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Runs `crewbus --json ARGUMENTS` to its end."""
        command = [PROGRAM, "--json", *([] if self.token else ["--chief"]), *map(str, arguments)]
        options = {"env": self.env, "cwd": self.directory, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def ok(self, *arguments: object) -> dict[str, Any]:
        """The reply to a command that must succeed."""
        done = self.run(*arguments)
        assert done.returncode == 0, f"{arguments}: {done.stdout}{done.stderr}"
        return json.loads(done.stdout)

    def refused(self, *arguments: object) -> dict[str, Any]:
        """The error of a command that must fail."""
        done = self.run(*arguments)
        assert done.returncode != 0, f"{arguments}: {done.stdout}"
        return json.loads(done.stdout)["error"]

    def spawn(self, *command: object, **variables: str) -> Process:
        """Starts any program with this caller's environment. It is stopped when the bus is."""
        process = Process([*map(str, command)], self.env | variables, self.directory, self.bus.logs)
        self.bus.processes.append(process)
        return process


class Bus:
    """`crewbus up FLAGS`, in a home of its own."""

    def __init__(self, home: Path, *flags: str):
        self.home, self.logs, self._flags = home, home.with_name(f"{home.name}-logs"), flags
        self.processes: list[Process] = []
        self.chief = Caller(self, home)
        self.url = self.http_url = ""
        for directory in self.home, self.logs:
            directory.mkdir(mode=0o700, exist_ok=True)

    def __enter__(self) -> "Bus":
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # The bus goes last, so that the others can say goodbye.
        for process in sorted(self.processes, key=lambda process: process is self.process):
            process.stop()

    def start(self) -> None:
        """Starts it, on the same ports as before if there was a before."""
        port, http_port = (urlsplit(url).port or 0 for url in (self.url, self.http_url))
        self.process = self.chief.spawn(PROGRAM, "up", "--json", "--port", port, "--http-port", http_port, *self._flags)
        self.address = json.loads(self.process.first_line())
        assert self.address["ok"], self.address
        self.url, self.http_url = self.address["nats_url"], self.address["http_url"]

    def crash(self) -> None:
        self.process.kill()

    def crash_and_restart(self) -> None:
        self.crash()
        self.start()

    def issue(self, name: str, *roles: str) -> str:
        return self.chief.ok("token", "issue", name, *(f"--role={role}" for role in roles))["token"]

    def agent(self, name: str, *roles: str) -> Caller:
        return Caller(self, self.home, self.issue(name, *roles))

    def holders(self) -> dict[str, str]:
        """Who has each leased file."""
        leases = self.chief.ok("lease", "list")["leases"]
        return {file.partition("/")[2]: lease["holder"] for lease in leases for file in lease["resources"]}

    def snapshot(self, name: str) -> dict[str, Any]:
        """An agent's ASP state."""
        return next((agent for agent in self.chief.ok("status")["agents"] if agent["agentId"] == name), {})

    def task(self, id: str) -> dict[str, Any]:
        return self.chief.ok("task", "show", id)["task"]

    def questions(self) -> list[dict[str, Any]]:
        return self.chief.ok("escalations")["escalations"]

    def events(self, kind: str | None = None) -> list[dict[str, Any]]:
        """The ledger, as the Chief sees it."""
        done = self.chief.run("log", *(["--kind", kind] if kind else []))
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]


class Repo:
    """A git repository with one commit on `main`."""

    def __init__(self, path: Path):
        self.path = path
        path.mkdir()
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")
        self.commit({"README.md": "A project.\n"}, "Begin")

    def git(self, *arguments: object) -> str:
        done = subprocess.run(["git", *map(str, arguments)], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, files: dict[str, str], message: str = "Change") -> str:
        """Writes and commits the files, and gives the commit's id."""
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        self.git("add", "--", *files)
        self.git("commit", "--quiet", "--message", message)
        return self.git("rev-parse", "HEAD")

    def worktree(self, branch: str) -> Path:
        self.git("worktree", "add", "--quiet", "-b", branch, path := self.path.with_name(branch))
        return path

    def configure(self, text: str) -> None:
        """Commits these lines at the top of the project's settings."""
        name = ".crewbus/config.toml"
        self.commit({name: f"{text}\n{(self.path / name).read_text()}"})
