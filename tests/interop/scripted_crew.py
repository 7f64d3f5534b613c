"""A real worker and judge whose agent runs a shell script that the test writes for each task."""

import fcntl
import shlex
from pathlib import Path
from typing import Any

from support import PROGRAM, Bus, Process, Repo, until

SETTINGS = ".crewbus/config.toml"
INTEGRATION = "crew/integration"
# `mark NAME` tells the test that a script has got this far, and `wait_for NAME` waits for the test's mark.
PRELUDE = """set -eux
MARKS={marks}
mark() {{ echo "$PWD" > "$MARKS/.$1"; mv "$MARKS/.$1" "$MARKS/$1"; }}
wait_for() {{ set +x; until test -e "$MARKS/$1"; do sleep 0.05; done; set -x; }}
"""


def outcomes(task: dict[str, Any]) -> list[str]:
    return [attempt["outcome"] for attempt in task["history"]]


class ScriptedCrew:
    """`marks` is the one folder outside a slot in which scripts can write."""

    def __init__(self, bus: Bus, repo: Repo, settings: str = ""):
        self.bus = bus
        self.repo = repo
        self.chief = bus.chief.at(repo.path)
        self.marks = repo.path.with_name("marks")
        self.marks.mkdir(exist_ok=True)
        self.command = f'. {self.marks}/"$CREWBUS_TASK_ID".sh'
        self.members: list[Process] = []
        self._tasks = 0
        self.settings = f'{settings}\nsandbox.write = ["{self.marks}"]\nchecks.default = "true"\n'
        repo.commit({SETTINGS: self.settings}, "Add the crew's settings")

    def work(self, name: str = "ana", **variables: str) -> Process:
        worker = self._spawn("work", name, "--heartbeat=2s", "--", "sh", "-c", self.command, **variables)
        self.until(lambda: "waiting for tasks" in worker.stderr)
        return worker

    def judge(self, **variables: str) -> Process:
        return self._spawn("judge", **variables)

    def start(self, **variables: str) -> "ScriptedCrew":
        self.work(**variables)
        self.judge(**variables)
        return self

    def _spawn(self, *arguments: str, **variables: str) -> Process:
        self.members.append(self.chief.spawn(PROGRAM, "--chief", *arguments, **variables))
        return self.members[-1]

    def _write_script(self, name: str, script: str) -> Path:
        path = self.marks / name
        path.write_text(PRELUDE.format(marks=shlex.quote(str(self.marks))) + script + "\n")
        return path

    def prepare(self, script: str) -> str:
        """Writes the script of the next task, whoever adds it, and gives the id that it will have."""
        self._tasks += 1
        id = f"t-{self._tasks}"
        self._write_script(f"{id}.sh", script)
        return id

    def add(self, script: str, *flags: str, check: str | None = None, title: str = "A task") -> str:
        """Adds a task, and gives its id. Its scripts stop at the first command that fails."""
        id = self.prepare(script)
        if check:
            flags += (f"--check=CREWBUS_TASK_ID={id} sh {self._write_script(f'{id}.check.sh', check)}",)
        # Outside the repository, a task can be added even while the settings have a mistake.
        assert self.bus.chief.ok("task", "add", *flags, "--", title)["task"]["id"] == id
        return id

    def until(self, condition):
        """As `support.until`. It fails at once if a worker or a judge ends, and a failure shows their logs."""

        def holds():
            assert all(member.popen.poll() is None for member in self.members), "a worker or a judge has ended"
            return condition()

        try:
            return until(holds)
        except AssertionError as error:
            raise AssertionError("\n".join([str(error), *(member.stderr[-4000:] for member in self.members)])) from None

    def finish(self, id: str, *expected: str) -> dict[str, Any]:
        """Waits for the task to be done, and checks the outcomes of its attempts. By default there is just one."""
        expected = expected or ("passed",)
        self.until(lambda: len(self.bus.task(id)["history"]) >= len(expected) or self.bus.task(id)["state"] == "done")
        task = self.bus.task(id)
        assert outcomes(task) == list(expected), "\n".join(attempt["output"] for attempt in task["history"])
        assert task["state"] == "done"
        self.until(lambda: self.repo.git("branch", "--list", INTEGRATION, "--contains", task["merged"]["commit"]))
        return task

    def run(self, script: str, *expected: str, **options: str) -> dict[str, Any]:
        return self.finish(self.add(script, **options), *expected)

    def mark(self, name: str) -> None:
        (self.marks / name).touch()

    def wait_for(self, name: str) -> Path:
        """Waits for a script's `mark`, and gives the folder that the script was in."""
        self.until((self.marks / name).exists)
        return Path((self.marks / name).read_text().strip())

    def is_locked(self, name: str) -> bool:
        """Whether a process that a script started under `flock $MARKS/NAME` is still running."""
        with (self.marks / name).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def merged(self, path: str) -> str:
        return self.repo.git("show", f"{INTEGRATION}:{path}")

    def changes(self, task: dict[str, Any]) -> list[str]:
        """The files that a merged task changed."""
        merge = task["merged"]["commit"]
        return self.repo.git("diff", "--name-only", "--no-renames", f"{merge}^1", merge).splitlines()

    def leftovers(self, id: str, path: str) -> list[str]:
        """The lines that this file has in the refs where a task's unsubmitted work is kept."""
        refs = self.repo.git("for-each-ref", "--format=%(refname)", f"refs/crewbus/leftovers/{id}").splitlines()
        having = [ref for ref in refs if self.repo.git("ls-tree", ref, "--", path)]
        return [line for ref in having for line in self.repo.git("show", f"{ref}:{path}").splitlines()]

    def ship(self) -> None:
        question = self.chief.ok("ship")["escalation"]["escalation_id"]
        self.chief.ok("decide", question, "merge")
        self.until(lambda: not self.repo.git("rev-list", f"HEAD..{INTEGRATION}"))
