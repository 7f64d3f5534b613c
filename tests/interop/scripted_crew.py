"""A real worker and judge. The worker's agent is a shell script that the test writes for each task.

A test and its scripts signal to each other with marks, which are files in one folder. In a script, `mark NAME` sets a
mark and `wait_for NAME` waits for one. The test does the same with `set_mark` and `wait_for_mark`.
"""

import fcntl
import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from support import CONFIG_FILE, PROGRAM, Bus, Process, Repo, wait_until

INTEGRATION_BRANCH = "crew/integration"
SCRIPT_PRELUDE = """set -eux
MARKS={marks}
mark() {{ echo "$PWD" > "$MARKS/.$1"; mv "$MARKS/.$1" "$MARKS/$1"; }}
wait_for() {{ set +x; until test -e "$MARKS/$1"; do sleep 0.05; done; set -x; }}
"""
# The start of a line in the log of a worker, a judge or a task.
LOG_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\S* ")
# How much of each log a failure shows.
MAX_LOG_CHARS = 4000


def attempt_outcomes(task: dict[str, Any]) -> list[str]:
    return [attempt["outcome"] for attempt in task["history"]]


class ScriptedCrew:
    """Commits the crew's settings, which begin with `settings`. Nothing runs until `start` is called.

    `check` is the default check, in which `$MARKS` stands for the folder of marks.
    """

    def __init__(self, bus: Bus, repo: Repo, settings: str = "", check: str | None = "true"):
        self.bus = bus
        self.repo = repo
        self.chief = bus.chief.at(repo.path)
        self.marks = repo.path.with_name("marks")
        """The folder of marks and scripts. It is the only place outside its slot where a script can write."""
        self.marks.mkdir(exist_ok=True)
        self.agent_command = f'. {self.marks}/"$CREWBUS_TASK_ID".sh'
        self.processes: list[Process] = []
        """The workers and judges, in the order of their start. A wait fails if one of them has exited."""
        self._task_count = 0
        self.settings = f'{settings}\nsandbox.write = ["{self.marks}"]\n'
        if check:
            self.settings += f"checks.default = {json.dumps(check.replace('$MARKS', str(self.marks)))}\n"
        repo.commit({CONFIG_FILE: self.settings}, "Add the crew's settings")

    def write_uncommitted_settings(self, text: str) -> None:
        """Replaces the settings in the owner's tree in one step, so that the crew never reads half a file."""
        draft = self.repo.path / "draft"
        draft.write_text(text)
        draft.replace(self.repo.path / CONFIG_FILE)

    def start_worker(self, name: str = "ana", **variables: str) -> Process:
        worker = self._spawn("work", name, "--heartbeat=2s", "--", "sh", "-c", self.agent_command, **variables)
        self.wait_until(lambda: "waiting for tasks" in worker.stderr)
        return worker

    def start_judge(self, **variables: str) -> Process:
        return self._spawn("judge", **variables)

    def start(self, **variables: str) -> "ScriptedCrew":
        """Starts the worker `ana` and a judge, with these variables added to their environment."""
        self.start_worker(**variables)
        self.start_judge(**variables)
        return self

    def _spawn(self, *arguments: str, **variables: str) -> Process:
        process = self.chief.spawn(PROGRAM, "--chief", *arguments, **variables)
        self.processes.append(process)
        return process

    def _write_script(self, name: str, script: str) -> Path:
        path = self.marks / name
        path.write_text(SCRIPT_PRELUDE.format(marks=shlex.quote(str(self.marks))) + script + "\n")
        return path

    def script_next_task(self, script: str) -> str:
        """Writes the script of the next task, whoever adds that task. Returns the id that the task will have."""
        self._task_count += 1
        task_id = f"t-{self._task_count}"
        self._write_script(f"{task_id}.sh", script)
        return task_id

    def add_task(self, script: str, *flags: str, check: str | None = None, title: str = "A task") -> str:
        """Adds a task and returns its id. Its script and its check stop at the first command that fails."""
        task_id = self.script_next_task(script)
        if check:
            check_script = self._write_script(f"{task_id}.check.sh", check)
            flags += (f"--check=CREWBUS_TASK_ID={task_id} sh {check_script}",)

        # From outside the repository, a task can be added even while the settings have a mistake.
        added_id = self.bus.chief.add_task(*flags, "--", title)
        assert added_id == task_id
        return task_id

    def add_task_in_repository(self, script: str, *flags: str, title: str = "A task") -> str:
        """Adds a task from inside the repository, as flags that name its files or its checks require."""
        task_id = self.script_next_task(script)
        assert self.chief.add_task(*flags, "--", title) == task_id
        return task_id

    def wait_until(self, condition):
        """Like `support.wait_until`, but fails at once if a worker or a judge exits. A failure shows their logs."""

        def check():
            assert not any(process.has_exited() for process in self.processes), "a worker or a judge has ended"
            return condition()

        try:
            return wait_until(check)
        except AssertionError as error:
            logs = [process.stderr[-MAX_LOG_CHARS:] for process in self.processes]
            raise AssertionError("\n".join([str(error), *logs])) from None

    def wait_for_merge(self, task_id: str, outcomes: Sequence[str] = ("passed",)) -> dict[str, Any]:
        """Waits for a task to be merged, checks that its attempts had these outcomes, and returns it."""

        def has_ended():
            task = self.bus.task(task_id)
            return len(task["history"]) >= len(outcomes) or task["state"] == "done"

        self.wait_until(has_ended)
        task = self.bus.task(task_id)
        assert attempt_outcomes(task) == list(outcomes), "\n".join(attempt["output"] for attempt in task["history"])
        assert task["state"] == "done"

        merge = task["merged"]["commit"]
        self.wait_until(lambda: self.repo.git("branch", "--list", INTEGRATION_BRANCH, "--contains", merge))
        return task

    def wait_for_attempts(self, task_id: str, count: int = 1) -> list[dict[str, Any]]:
        """Waits until this many attempts at a task have ended, and returns them. None of them may have passed."""

        def has_ended():
            task = self.bus.task(task_id)
            return len(task["history"]) >= count or task["state"] == "done"

        self.wait_until(has_ended)
        attempts = self.bus.task(task_id)["history"][:count]
        assert all(attempt["outcome"] != "passed" for attempt in attempts), attempts
        return attempts

    def wait_until_held(self, task_id: str) -> dict[str, Any]:
        """Waits until a task's submission waits for a person, and returns the task."""

        def held_task():
            task = self.bus.task(task_id)
            assert task["state"] not in ("done", "failed"), task["history"]
            return task if task.get("submission", {}).get("needs_review") else None

        return self.wait_until(held_task)

    def run_task(self, script: str, outcomes: Sequence[str] = ("passed",), **options: str) -> dict[str, Any]:
        """Calls `add_task`, and then `wait_for_merge`."""
        return self.wait_for_merge(self.add_task(script, **options), outcomes)

    def set_mark(self, name: str) -> None:
        (self.marks / name).touch()

    def wait_for_mark(self, name: str) -> Path:
        """Waits for a script to run `mark NAME`, and returns the folder that the script was in."""
        mark = self.marks / name
        self.wait_until(mark.exists)
        return Path(mark.read_text().strip())

    def is_locked(self, name: str) -> bool:
        """Returns whether a process that a script started under `flock $MARKS/NAME` is still running."""
        with (self.marks / name).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def merged_text(self, path: str) -> str:
        """Returns a file's text on the integration branch."""
        return self.repo.git("show", f"{INTEGRATION_BRANCH}:{path}")

    def changed_files(self, task: dict[str, Any]) -> list[str]:
        """Returns the files that a merged task changed."""
        merge = task["merged"]["commit"]
        return self.repo.git("diff", "--name-only", "--no-renames", f"{merge}^1", merge).splitlines()

    def leftover_lines(self, task_id: str, path: str) -> list[str]:
        """Returns a file's lines from all the refs that keep a task's unsubmitted work."""
        refs = self.repo.git("for-each-ref", "--format=%(refname)", f"refs/crewbus/leftovers/{task_id}")
        lines = []
        for ref in refs.splitlines():
            if self.repo.git("ls-tree", ref, "--", path):
                lines += self.repo.git("show", f"{ref}:{path}").splitlines()
        return lines

    def ship(self) -> None:
        """Has the Chief approve a ship, and waits until the owner's branch has all the merged work."""
        escalation_id = self.chief.ok("ship")["escalation"]["escalation_id"]
        self.chief.ok("decide", escalation_id, "merge")
        self.wait_until(lambda: not self.repo.git("rev-list", f"HEAD..{INTEGRATION_BRANCH}"))
