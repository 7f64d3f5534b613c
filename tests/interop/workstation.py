"""A made-up developer's machine, on which a crew runs under one of the sandbox's mechanisms.

The environment is built from scratch, so that no real credential or setting reaches the crew.
"""

import contextlib
import ctypes
import errno
import json
import os
import platform
import pwd
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import PROGRAM, TARGET, TOOLS, Bus, Process, Repo, until

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap and Landlock need Linux")

CONFIG = ".crewbus/config.toml"
SYSTEM_PATH = os.pathsep.join(["/usr/local/bin", "/usr/bin", "/bin", str(TOOLS / "node/bin"), os.environ["PATH"]])
SYSTEM_PROGRAMS = """
    awk basename bash cat cc chmod cp cut dirname env find git grep head id ld ls mkdir mktemp mv node npm python3
    readlink rm sed sh sleep sort tr uname uniq xargs
"""
# The first versions of Landlock that limit signals and abstract sockets, and named sockets.
SCOPES_VERSION = 6
SOCKETS_VERSION = 9
LANDLOCK_CALL = 444
MOUNT_CALL = 165 if platform.machine() == "x86_64" else 40


@dataclass(frozen=True)
class Mechanism:
    id: str
    reported_as: str
    has_bwrap: bool = True
    refused_call: int | None = None
    """A system call that fails for the crew, as it does in a container or on an older kernel."""
    has_old_landlock: bool = False
    is_off: bool = False

    def __str__(self) -> str:
        return self.id

    @property
    def landlock_version(self) -> int:
        if self.refused_call == LANDLOCK_CALL:
            return 0
        return 3 if self.has_old_landlock else ctypes.CDLL(None).syscall(LANDLOCK_CALL, None, 0, 1)


BUBBLEWRAP = Mechanism("bubblewrap", "bubblewrap")
BUBBLEWRAP_ALONE = Mechanism("bubblewrap-with-no-landlock", "bubblewrap", refused_call=LANDLOCK_CALL)
LANDLOCK = Mechanism("landlock", "Landlock", has_bwrap=False)
BUBBLEWRAP_DENIED = Mechanism("bubblewrap-denied", "Landlock", refused_call=MOUNT_CALL)
OLD_LANDLOCK = Mechanism("old-landlock", "Landlock", has_bwrap=False, has_old_landlock=True)
NEITHER = Mechanism("neither", "no sandbox", has_bwrap=False, refused_call=LANDLOCK_CALL)
OFF = Mechanism("off", "no sandbox", is_off=True)

under_both = pytest.mark.parametrize("mechanism", [BUBBLEWRAP, LANDLOCK], ids=str)


def refuse_call(number: int) -> None:
    """Makes a system call fail in this thread, and in the processes that the thread starts."""
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    fail, allow = 0x0005_0000, 0x7FFF_0000
    set_seccomp, set_no_new_privs, filter_mode = 22, 38, 2
    # Each has an operation, how many to skip if it is true and if it is false, and a value.
    instructions = [
        (load_number, 0, 0, 0),
        (jump_if_equal, 0, 1, number),
        (give, 0, 0, fail | errno.ENOSYS),
        (give, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in instructions))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(set_no_new_privs, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, filter_mode, struct.pack("HP", len(instructions), ctypes.addressof(code)), 0, 0) == 0


def give_to_ordinary_user(top: Path) -> list[str]:
    """The words that run a command as the folder's new owner. Unless the tests run as root, nothing has to change."""
    if os.geteuid() != 0:
        return []
    user = pwd.getpwnam("nobody")
    subprocess.run(["chown", "--recursive", "--no-dereference", f"{user.pw_uid}:{user.pw_gid}", top], check=True)
    return [shutil.which("setpriv"), f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]


def system_program(name: str) -> Path:
    found = shutil.which(name, path=SYSTEM_PATH)
    assert found, f"the tests need {name}"
    return Path(found)


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def install(program: Path, path: Path) -> Path:
    """Puts a program somewhere else, without a symbolic link to where it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.hardlink_to(program.resolve())
    except OSError:
        shutil.copy(program, path)
    return path


def cures(failure: str) -> list[str]:
    """The settings that a failure's text asks for, each as a line of TOML."""
    found = re.findall(
        r"^The sandbox .* put (.*) under \[(.*)\] in \.crewbus/config\.toml, and commit it\.$", failure, re.MULTILINE
    )
    return [f"{table}.{setting}" for setting, table in found]


class Workstation:
    def __init__(self, root: Path, mechanism: Mechanism, bus: Bus, repository: Path):
        self.root = root
        self.home = root / "home"
        self.mechanism = mechanism
        self.bus = bus
        self.repo = Repo(repository)
        self.program = PROGRAM
        self.as_owner: list[str] = []
        self.env = {"HOME": str(self.home), "PATH": str(self._system_programs()), "LANG": "C.UTF-8"}
        # `tests/run` finds stray processes by it.
        self.env["TESTS_RUN"] = os.environ.get("TESTS_RUN", "")
        if not bus.home.is_relative_to(self.home):
            self.env["CREWBUS_HOME"] = str(bus.home)
        if mechanism.has_old_landlock:
            self.env["CREWBUS_TEST_OLD_LANDLOCK"] = "1"
        if mechanism.is_off:
            self.env["CREWBUS_SANDBOX"] = "off"

    def _system_programs(self) -> Path:
        """A folder with links to the system's programs, so that `bwrap` can be left out."""
        folder = self.root / "programs"
        for name in SYSTEM_PROGRAMS.split() + (["bwrap"] if self.mechanism.has_bwrap else []):
            link(folder / name, system_program(name))
        return folder

    def add_to_path(self, *folders: Path) -> None:
        self.env["PATH"] = os.pathsep.join([*map(str, folders), self.env["PATH"]])

    def leave_root(self) -> None:
        """From now on, all that is here belongs to a user other than root, who runs the crew."""
        self.as_owner = give_to_ordinary_user(self.root)
        self.program = install(PROGRAM, self.root / "installed/crewbus")

    def commit(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            write(self.repo.path / name, text)
        self.run("git", "add", "--", *files)
        self.run("git", "commit", "--message", "Change")

    def spawn(self, *command: object, directory: Path | None = None) -> Process:
        """Starts a program as the owner, outside any sandbox. It is stopped when the bus is."""
        words = [*self.as_owner, *map(str, command)]
        with ThreadPoolExecutor(1) as thread:
            if self.mechanism.refused_call:
                thread.submit(refuse_call, self.mechanism.refused_call).result()
            process = thread.submit(Process, words, self.env, directory or self.repo.path, self.bus.logs).result()
        self.bus.processes.append(process)
        return process

    def run(self, *command: object, directory: Path | None = None) -> str:
        process = self.spawn(*command, directory=directory)
        assert process.wait() == 0, process.stdout + process.stderr
        return process.stdout.strip()

    def crewbus(self, *arguments: object) -> Process:
        return self.spawn(self.program, "--chief", *arguments)

    def add_task(self, title: str = "Do it") -> str:
        added = self.run(self.program, "--chief", "--json", "task", "add", title)
        return json.loads(added)["task"]["id"]

    def judge(self, *reviewer: str) -> Process:
        return self.crewbus("judge", "--", *reviewer)

    def worker(self, script: str, name: str = "ana") -> Process:
        return self.crewbus("work", name, "--", "sh", "-c", script)

    def wait_for(self, condition, *members: Process):
        """As `until`, but it gives up with the members' output once the crew cannot go on without the Chief."""

        def output() -> str:
            return "\n".join(member.stderr for member in members)

        def settled():
            is_stuck = self.bus.questions() or any(member.popen.poll() is not None for member in members)
            value = condition()
            assert value or not is_stuck, "the crew has stopped"
            return value

        try:
            return until(settled)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{output()}") from None

    def await_state(self, task: str, state: str, *members: Process) -> None:
        """Waits for a task of which no attempt may fail."""

        def is_reached() -> bool:
            shown = self.bus.task(task)
            assert all(attempt["outcome"] == "passed" for attempt in shown["history"]), shown["history"]
            return shown["state"] == state

        self.wait_for(is_reached, *members)

    def finish(self, task: str, *members: Process) -> None:
        self.await_state(task, "done", *members)

    def first_failure(self, task: str, *members: Process) -> str:
        """What the ledger says of the task's first attempt, which has to fail. The task is then canceled."""
        attempt = self.wait_for(lambda: self.bus.task(task)["history"], *members)[0]
        assert attempt["outcome"] != "passed", attempt
        self.bus.chief.run("task", "cancel", task)
        return attempt["output"]

    def log(self, task: str) -> str:
        return self.run(self.program, "--chief", "task", "logs", task)

    def merged(self, name: str) -> str:
        return self.run("git", "show", f"crew/integration:{name}")


@contextlib.contextmanager
def workstation(mechanism: Mechanism, *, is_spread_out: bool = False) -> Iterator[Workstation]:
    """Usually the project and the bus's files are in the home, at their default places.

    Spread out, they are in the build folder. The sandbox hides homes and temporary folders whole, so only there does a
    test show that each is hidden for its own sake.
    """
    parent = TARGET / "tmp" if is_spread_out else Path("/tmp")
    parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        root = Path(folder).resolve()
        data = root / "home/.local/share"
        data.mkdir(parents=True)
        with Bus((root if is_spread_out else data) / "crewbus") as bus:
            yield Workstation(root, mechanism, bus, root / ("project" if is_spread_out else "home/project"))
