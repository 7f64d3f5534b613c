"""A made-up developer's machine, on which a crew runs under one of the sandbox's mechanisms.

The environment is built from scratch, so that no real credential or setting reaches the crew.
"""

import contextlib
import ctypes
import errno
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from seccomp_filter import refuse_system_call
from support import (
    NOBODY_ID,
    PROGRAM,
    TARGET,
    TOOLS,
    Bus,
    Process,
    Repo,
    link_or_copy,
    wait_until,
    write_file,
)

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap and Landlock need Linux")

SYSTEM_PATH = os.pathsep.join(["/usr/local/bin", "/usr/bin", "/bin", str(TOOLS / "node/bin"), os.environ["PATH"]])
SYSTEM_PROGRAMS = """
    awk basename bash cat cc chmod cp cut dirname env find git grep head id ld ls mkdir mktemp mv node npm python3
    readlink rm sed sh sleep sort tr uname uniq xargs
"""
# The first version of Landlock that limits signals and abstract sockets.
LANDLOCK_SCOPES_VERSION = 6
# The first version of Landlock that limits sockets with a path.
LANDLOCK_SOCKETS_VERSION = 9
# The numbers of the system calls `landlock_create_ruleset` and `mount`.
LANDLOCK_CALL = 444
MOUNT_CALL = 165 if platform.machine() == "x86_64" else 40


@dataclass(frozen=True)
class Mechanism:
    """What a machine offers for sandboxing."""

    id: str
    reported_as: str
    """The name of the sandbox that the crew should say it uses."""
    has_bwrap: bool = True
    refused_call: int | None = None
    """A system call that fails for the crew, as it does in a container or on an older kernel."""
    has_old_landlock: bool = False
    is_off: bool = False

    def __str__(self) -> str:
        return self.id

    @property
    def is_landlock_alone(self) -> bool:
        return self.reported_as == "Landlock"

    @property
    def landlock_version(self) -> int:
        if self.refused_call == LANDLOCK_CALL:
            return 0
        if self.has_old_landlock:
            return 3
        # With these arguments, the call returns the kernel's version of Landlock.
        return ctypes.CDLL(None).syscall(LANDLOCK_CALL, None, 0, 1)


BUBBLEWRAP = Mechanism("bubblewrap", "bubblewrap")
BUBBLEWRAP_ALONE = Mechanism("bubblewrap-with-no-landlock", "bubblewrap", refused_call=LANDLOCK_CALL)
LANDLOCK = Mechanism("landlock", "Landlock", has_bwrap=False)
BUBBLEWRAP_DENIED = Mechanism("bubblewrap-denied", "Landlock", refused_call=MOUNT_CALL)
OLD_LANDLOCK = Mechanism("old-landlock", "Landlock", has_bwrap=False, has_old_landlock=True)
NEITHER = Mechanism("neither", "no sandbox", has_bwrap=False, refused_call=LANDLOCK_CALL)
OFF = Mechanism("off", "no sandbox", is_off=True)

for_both_mechanisms = pytest.mark.parametrize("mechanism", [BUBBLEWRAP, LANDLOCK], ids=str)


def give_to_ordinary_user(top: Path) -> list[str]:
    """If the tests run as root, gives a folder to `nobody`. Returns the prefix that runs a command as its owner."""
    if os.geteuid() != 0:
        return []
    subprocess.run(["chown", "--recursive", "--no-dereference", f"{NOBODY_ID}:{NOBODY_ID}", top], check=True)
    return [str(system_program("setpriv")), f"--reuid={NOBODY_ID}", f"--regid={NOBODY_ID}", "--clear-groups"]


def system_program(name: str) -> Path:
    found = shutil.which(name, path=SYSTEM_PATH)
    assert found, f"the tests need {name}"
    return Path(found)


def symlink(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def install(program: Path, path: Path) -> Path:
    """Puts a program somewhere else, without a symbolic link to where it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    link_or_copy(program.resolve(), path)
    return path


def suggested_settings(failure: str) -> list[str]:
    """Returns the settings that a failure's text asks for, each as a line of TOML."""
    found = re.findall(
        r"^The sandbox .* put (.*) under \[(.*)\] in \.crewbus/config\.toml, and commit it\.$", failure, re.MULTILINE
    )
    return [f"{table}.{setting}" for setting, table in found]


class Workstation:
    """A home, a project and a bus. `env` is the whole environment of each program that it starts."""

    def __init__(self, root: Path, mechanism: Mechanism, bus: Bus, repository: Path):
        self.root = root
        self.home = root / "home"
        self.mechanism = mechanism
        self.bus = bus
        self.repo = Repo(repository)
        self.program = PROGRAM
        self._as_owner: list[str] = []
        self.env = {"HOME": str(self.home), "PATH": str(self._link_system_programs()), "LANG": "C.UTF-8"}
        # `tests/run` finds stray processes by it.
        self.env["TESTS_RUN"] = os.environ.get("TESTS_RUN", "")
        if not bus.home.is_relative_to(self.home):
            self.env["CREWBUS_HOME"] = str(bus.home)
        if mechanism.has_old_landlock:
            self.env["CREWBUS_TEST_OLD_LANDLOCK"] = "1"
        if mechanism.is_off:
            self.env["CREWBUS_SANDBOX"] = "off"

    def _link_system_programs(self) -> Path:
        """Makes a folder with links to the system's programs, so that `bwrap` can be left out."""
        folder = self.root / "programs"
        names = SYSTEM_PROGRAMS.split()
        if self.mechanism.has_bwrap:
            names.append("bwrap")
        for name in names:
            symlink(folder / name, system_program(name))
        return folder

    def add_to_path(self, *folders: Path) -> None:
        self.env["PATH"] = os.pathsep.join([*map(str, folders), self.env["PATH"]])

    def switch_to_ordinary_user(self) -> None:
        """Gives all the files to a user other than root, who runs every command from now on."""
        self._as_owner = give_to_ordinary_user(self.root)
        self.program = install(PROGRAM, self.root / "installed/crewbus")

    def commit(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            write_file(self.repo.path / name, text)
        self.run("git", "add", "--", *files)
        self.run("git", "commit", "--message", "Change")

    def spawn(self, *command: object) -> Process:
        """Starts a program as the owner, in the project and outside any sandbox. It is stopped when the bus is."""

        def start() -> Process:
            if self.mechanism.refused_call:
                refuse_system_call(self.mechanism.refused_call, errno.ENOSYS)
            return self.bus.spawn([*self._as_owner, *map(str, command)], self.env, self.repo.path)

        # A seccomp filter stays with its thread for good, so it gets a thread of its own.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(start).result()

    def run(self, *command: object) -> str:
        """Runs a command that must succeed, as the owner, and returns its output."""
        process = self.spawn(*command)
        assert process.wait() == 0, process.stdout + process.stderr
        return process.stdout.strip()

    def spawn_crewbus(self, *arguments: object) -> Process:
        return self.spawn(self.program, "--chief", *arguments)

    def add_task(self, title: str = "Do it") -> str:
        added = self.run(self.program, "--chief", "--json", "task", "add", title)
        return json.loads(added)["task"]["id"]

    def start_judge(self, *reviewer: str) -> Process:
        return self.spawn_crewbus("judge", "--", *reviewer)

    def start_worker(self, script: str, name: str = "ana") -> Process:
        return self.spawn_crewbus("work", name, "--", "sh", "-c", script)

    def wait_until(self, condition, *processes: Process):
        """Like `support.wait_until`, but fails once the crew needs the Chief or one of `processes` has exited.

        A failure shows the output of `processes`.
        """

        def check():
            # This is read first, so that a condition that comes true just as the crew stops still counts.
            is_stuck = self.bus.escalations() or any(process.has_exited() for process in processes)
            value = condition()
            assert value or not is_stuck, "the crew has stopped"
            return value

        try:
            return wait_until(check)
        except AssertionError as error:
            logs = [process.stderr for process in processes]
            raise AssertionError("\n".join([str(error), *logs])) from None

    def wait_for_state(self, task_id: str, state: str, *processes: Process) -> None:
        """Waits for a task to reach a state. No attempt at it may fail on the way."""

        def is_reached() -> bool:
            shown = self.bus.task(task_id)
            assert all(attempt["outcome"] == "passed" for attempt in shown["history"]), shown["history"]
            return shown["state"] == state

        self.wait_until(is_reached, *processes)

    def wait_for_merge(self, task_id: str, *processes: Process) -> None:
        """Waits for the verdict, and then for the crew's branch, which moves a moment later."""
        self.wait_for_state(task_id, "done", *processes)
        merge = self.bus.task(task_id)["merged"]["commit"]
        self.wait_until(
            lambda: self.run("git", "branch", "--list", "crew/integration", "--contains", merge), *processes
        )

    def first_failure(self, task_id: str, *processes: Process) -> str:
        """Waits for the task's first attempt, which must fail. Cancels the task, and returns the attempt's output."""
        attempt = self.wait_until(lambda: self.bus.task(task_id)["history"], *processes)[0]
        assert attempt["outcome"] != "passed", attempt
        self.bus.chief.run("task", "cancel", task_id)
        return attempt["output"]

    def task_log(self, task_id: str) -> str:
        return self.run(self.program, "--chief", "task", "logs", task_id)

    def merged_text(self, name: str) -> str:
        """Returns a file's text on the integration branch."""
        return self.run("git", "show", f"crew/integration:{name}")


@contextlib.contextmanager
def workstation(mechanism: Mechanism, *, is_spread_out: bool = False) -> Iterator[Workstation]:
    """Yields a workstation with a running bus. By default, the project and the bus's files are in its home.

    With `is_spread_out`, they are beside the home, in Cargo's target folder. The sandbox hides homes and temporary
    folders whole, so only there can a test show that each of the two is hidden for its own sake.
    """
    parent = TARGET / "tmp" if is_spread_out else Path("/tmp")
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        root = Path(folder).resolve()
        data = root / "home/.local/share"
        data.mkdir(parents=True)
        bus_home = root / "crewbus" if is_spread_out else data / "crewbus"
        repository = root / "project" if is_spread_out else root / "home/project"
        with Bus(bus_home) as bus:
            yield Workstation(root, mechanism, bus, repository)
