"""Drives real git, a real bus, two workers and a judge through random steps, and compares the result with a model.

The model is small. Every change is a set of lines that no other change has. So the test can say exactly what a branch
must gain when an offer ships, and what it must have in the end.

A seed fixes the steps, though not how they fall between the crew's own. `SEEDS=1000` runs more of them.
"""

import json
import os
import random
import shutil
import subprocess
from dataclasses import dataclass

import pytest

from support import CONFIG_FILE, PROGRAM, Bus, Process, Repo, wait_until, write_executable, write_file

SEEDS = range(int(os.environ.get("FIRST_SEED", "0")), int(os.environ.get("SEEDS", "6")))
STEPS_PER_SEED = 18
POLL_SECONDS = 0.4
BRANCHES = ("main", "feature")
GIT = shutil.which("git")
CHECK = "! ls junk-* 2>/dev/null"
# Once `$MARKS/countdown` has run out, this is killed: before it runs git or, with `$MARKS/late`, after.
DYING_GIT = """#!/bin/sh
if [ -e {marks}/countdown ] && read left 2>/dev/null <{marks}/countdown; then
    echo $((left - 1)) >{marks}/countdown
    if [ "$left" -le 0 ] && rm {marks}/countdown 2>/dev/null; then
        if [ -e {marks}/late ]; then {git} "$@"; fi
        kill -9 $$
    fi
fi
exec {git} "$@"
"""
AGENT_PRELUDE = """set -e
git() {{ {git} -c user.name=Agent -c user.email=agent@example.com "$@"; }}
NAME={name}
work() {{ echo $NAME > $NAME; [ {appends} = False ] || grep -qx $NAME log || echo $NAME >> log; }}
commit() {{ git add --all; git commit --quiet --allow-empty --message Step "$@"; }}
is_first_time() {{ mkdir {marks}/tried-$NAME 2>/dev/null; }}
rm -f junk-$NAME
"""
# What an agent may do. Those that begin with `if is_first_time` deserve to lose one attempt.
AGENT_SCRIPTS = (
    "work",
    "work; commit",
    "echo junk > junk-$NAME; commit; rm junk-$NAME; work; commit",
    "work; commit --amend",
    "git checkout --quiet -b $NAME; work; commit",
    "start=$(git rev-parse HEAD); work; commit; git checkout --quiet $start",
    "if ! test -e $NAME; then echo junk > junk-$NAME; git stash --quiet --include-untracked; fi; work",
    "work; commit; git reset --quiet --soft HEAD~1",
    "if is_first_time; then echo junk > junk-$NAME; fi; work; commit",
    "if is_first_time; then echo junk > junk-$NAME; commit; exit 1; fi; work",
)
# The answer to each kind of question, other than an offer.
ANSWERS = ("restore", "retry", "leave")


@dataclass
class ModelTask:
    name: str
    branch: str
    lines: set[str]
    """What its change adds, each as `FILE: LINE`."""
    may_fail_once: bool
    is_reverted: bool = False


def added_lines(diff: str) -> set[str]:
    """The lines that a diff adds, each as `FILE: LINE`. No change in this test removes one."""
    lines = set()
    path = None
    for line in diff.splitlines():
        if line.startswith("+++ "):
            path = line.removeprefix("+++ b/")
        elif line.startswith("+"):
            lines.add(f"{path}: {line[1:]}")
        else:
            assert line.startswith("--- ") or not line.startswith("-") or line == "---", diff
    return lines


class World:
    def __init__(self, seed: int, bus: Bus, repo: Repo, monkeypatch: pytest.MonkeyPatch):
        self.random = random.Random(seed)
        self.bus = bus
        self.repo = repo
        self.chief = bus.chief.at(repo.path)
        self.marks = repo.path.with_name("marks")
        self.tasks: dict[str, ModelTask] = {}
        self.offer: dict | None = None
        """The last offer that was shown. Steps that make it lapse may come before its approval."""
        self.strays: list[str] = []
        self.count = 0
        self.worker_kills = 0

        settings = f'sandbox.enabled = false\nchecks.default = "{CHECK}"\n'
        self.first_commit = repo.commit({CONFIG_FILE: settings, "log": "start\n"})
        repo.git("branch", "feature")
        shim = write_executable(self.marks / "bin/git", DYING_GIT.format(marks=self.marks, git=GIT))
        monkeypatch.setenv("PATH", str(shim.parent), prepend=os.pathsep)
        self.members: dict[str, Process] = {}
        self.keep_crew_running()

    def keep_crew_running(self) -> None:
        """Does what the supervisor does. A process ends if it is killed, or if git is while the process starts."""
        for name in ("ana", "bo", "judge"):
            if name not in self.members or self.members[name].has_exited():
                agent = ["--", "sh", "-c", f'. {self.marks}/"$CREWBUS_TASK_TITLE".sh']
                command = ["judge"] if name == "judge" else ["work", name, *agent]
                self.members[name] = self.chief.spawn(PROGRAM, "--chief", *command)

    def git(self, *arguments: str) -> str | None:
        """Runs the owner's git, which is never killed. Returns `None` if it fails."""
        result = subprocess.run([GIT, *arguments], cwd=self.repo.path, capture_output=True, text=True)
        return result.stdout.strip() if result.returncode == 0 else None

    def crewbus(self, *arguments: str) -> dict | None:
        """Runs a command that may fail, as when its git is killed."""
        self.keep_crew_running()
        result = self.chief.run(*arguments)
        print(arguments, result.returncode, result.stdout[:300] if result.returncode else "")
        return json.loads(result.stdout) if result.returncode == 0 else None

    def read(self, *arguments: str) -> dict:
        """Asks the bus from outside the repository, which needs no git."""
        self.keep_crew_running()
        return self.bus.chief.ok(*arguments)

    def new_name(self, prefix: str) -> str:
        self.count += 1
        return f"{prefix}-{self.count}"

    def lines_on(self, revision: str) -> list[str]:
        listing = self.git("grep", "", revision, "--", "task-*", "log", "junk-*")
        return [line.removeprefix(f"{revision}:").replace(":", ": ", 1) for line in listing.splitlines()]

    def can_rewrite_last_commit(self) -> bool:
        return self.git("rev-parse", "HEAD") != self.first_commit

    # What the Chief does.

    def add_task(self) -> None:
        name = self.new_name("task")
        script = self.random.choice(AGENT_SCRIPTS)
        appends = self.random.random() < 0.4
        prelude = AGENT_PRELUDE.format(git=GIT, name=name, appends=appends, marks=self.marks)
        write_file(self.marks / f"{name}.sh", prelude + script)
        lines = {f"{name}: {name}", f"log: {name}"} if appends else {f"{name}: {name}"}
        task = ModelTask(name, self.git("branch", "--show-current"), lines, "is_first_time" in script)
        self.tasks[wait_until(lambda: self.crewbus("task", "add", name))["task"]["id"]] = task

    def wait_for_crew(self) -> None:
        def is_settled():
            status = self.read("status")
            if any(need["kind"] == "decision" for need in status["needs_you"]):
                self.answer_questions()
            for need in status["needs_you"]:
                if need["kind"] == "review":
                    self.pass_task_that_the_owner_has_merged(need["id"])
            for stack in status["stacks"]:
                if stack["is_stale"] or stack["base_commit"] != self.git("rev-parse", stack["base"]):
                    return False
            return sum(status["tasks"].values()) == status["tasks"]["done"]

        wait_until(is_settled, min_poll_seconds=POLL_SECONDS)

    def pass_task_that_the_owner_has_merged(self, task_id: str) -> None:
        """The owner may merge a task by hand just as it goes back to a worker, who then finds nothing to do."""
        task = self.tasks[task_id]
        assert self.bus.task(task_id).get("returns"), f"{task_id} is left for a person, and was never done"
        assert task.lines <= set(self.lines_on(task.branch))
        self.bus.verify(task_id)

    def answer_questions(self) -> None:
        for question in self.read("escalations")["escalations"]:
            labels = [option["label"] for option in question["options"]]
            if "merge" not in labels:
                answer = next((label for label in ANSWERS if label in labels), None)
                assert answer, question
                self.crewbus("decide", question["escalation_id"], answer)

    def unshipped_ids(self) -> list[str]:
        return [task["id"] for task in self.read("task", "list")["tasks"] if task.get("shipping") == "unshipped"]

    def rework(self) -> None:
        """The agent does the same work again, so the model does not change."""
        if unshipped := self.unshipped_ids():
            self.crewbus("task", "rework", self.random.choice(unshipped), "--note", "Look again.")

    def revert(self) -> None:
        unshipped = self.unshipped_ids()
        if not unshipped:
            return
        task_id = self.random.choice(unshipped)
        task = self.tasks[task_id]
        # The owner has merged it by hand. A reverting commit would not fit a model in which changes only add lines.
        if not task.lines & set(self.lines_on(task.branch)):
            self.crewbus("task", "revert", task_id)
            task.is_reverted = self.read("task", "show", task_id)["task"].get("shipping") == "taken_out"

    def show_offer(self, branch: str | None = None, *flags: str) -> None:
        branch = branch or self.random.choice(BRANCHES)
        self.wait_for_approval_to_end()
        offer = self.crewbus("ship", "--branch", branch, *flags)
        if not offer or not offer["escalation"]:
            return
        on_branch = set(self.lines_on(branch))
        for shown in offer["tasks"]:
            task = self.tasks[shown["id"]]
            assert (task.branch, task.is_reverted) == (branch, False), shown
            assert added_lines(shown["diff"]) == task.lines
            assert not task.lines & on_branch, f"{shown['id']} is offered twice"
        self.offer = offer

    def approve(self) -> None:
        """The branch must gain the last offer that was shown, less what the owner has merged by hand, or nothing."""
        offer, self.offer = self.offer, None
        if not offer:
            return
        branch = offer["base"]
        before = {name: self.git("rev-parse", name) for name in BRANCHES}
        on_branch = set(self.lines_on(branch))
        self.crewbus("decide", offer["escalation"]["escalation_id"], "merge")
        self.wait_for_approval_to_end()

        assert all(self.git("rev-parse", name) == before[name] for name in BRANCHES if name != branch)
        assert self.git("merge-base", "--is-ancestor", before[branch], branch) is not None
        commits = self.git("rev-list", "--reverse", f"{before[branch]}..{branch}").split()
        gained = [added_lines(self.git("show", "--format=", commit)) for commit in commits]
        offered = [self.tasks[shown["id"]] for shown in offer["tasks"]]
        assert gained in ([], [task.lines for task in offered if not task.lines <= on_branch])
        assert not (gained and any(task.is_reverted for task in offered)), "an offer has outlived a revert"
        assert self.git("status", "--porcelain") == ""

    def ship(self, branch: str | None = None) -> None:
        self.show_offer(branch)
        self.approve()

    def ship_a_part(self) -> None:
        """It first adds a task, since a stack seldom has two."""
        self.add_task()
        self.wait_for_crew()
        if unshipped := self.unshipped_ids():
            task_id = self.random.choice(unshipped)
            flag = self.random.choice(["--only", "--except"])
            self.show_offer(self.tasks[task_id].branch, flag, task_id)
            self.approve()

    def wait_for_approval_to_end(self) -> None:
        def has_ended():
            offers = [stack["offer"] for stack in self.read("status")["stacks"]]
            return not any(offer and offer["is_approved"] for offer in offers)

        wait_until(has_ended, min_poll_seconds=POLL_SECONDS)

    # What the owner does in git.

    def write_own_file(self) -> None:
        name = self.new_name("owner")
        write_file(self.repo.path / name, f"{name}\n")
        if self.random.random() < 0.3:
            with (self.repo.path / "log").open("a") as log:
                log.write(f"{name}\n")
        self.git("add", "--all")

    def commit(self) -> None:
        self.write_own_file()
        assert self.git("commit", "--message", "Mine") is not None

    def amend(self) -> None:
        if self.can_rewrite_last_commit():
            for path in self.git("show", "--format=", "--name-only", "--diff-filter=A", "--", "owner-*").split():
                self.git("rm", path)
            self.write_own_file()
            assert self.git("commit", "--amend", "--no-edit") is not None

    def reset(self) -> None:
        if self.can_rewrite_last_commit():
            self.git("reset", "--hard", "HEAD~1")

    def rebase(self) -> None:
        """Rewrites all the commits since the first, and may drop one."""
        commits = self.git("rev-list", "--first-parent", f"{self.first_commit}..").split()
        if commits and self.random.random() < 0.5:
            dropped = self.random.choice(commits)
            arguments = ["--onto", f"{dropped}~1", dropped]
        else:
            arguments = ["--force-rebase", "--ignore-date", self.first_commit]
        if self.git("rebase", *arguments) is None:
            self.git("rebase", "--abort")

    def switch_branch(self) -> None:
        assert self.git("switch", self.random.choice(BRANCHES)) is not None

    def crews_branch(self) -> str | None:
        """The crew's branch for the one that is checked out, unless it still has a task that has been reverted."""
        branch = self.git("branch", "--show-current")
        stacks = [stack for stack in self.read("status")["stacks"] if stack["base"] == branch]
        if not stacks:
            return None
        name = "crew/integration" if stacks[0]["is_primary"] else f"crew/stacks/{branch}"
        commit = self.git("rev-parse", "--verify", name)
        unwanted = {line for task in self.tasks.values() if task.is_reverted for line in task.lines}
        return name if commit and not unwanted & set(self.lines_on(commit)) else None

    def merge_by_hand(self) -> None:
        if (name := self.crews_branch()) and self.git("merge", "--no-edit", name) is None:
            self.git("merge", "--abort")

    def squash_merge(self) -> None:
        if name := self.crews_branch():
            # The message is git's own, which lists the commits, or else the owner's.
            message = self.random.choice([["--no-edit"], ["--message", "Squashed"]])
            if self.git("merge", "--squash", name) is None or self.git("commit", *message) is None:
                self.git("reset", "--hard")

    def commit_on_crews_branch(self) -> None:
        name = self.crews_branch()
        if not name or self.git("switch", name) is None:
            return
        # The judge may have moved the branch at the very moment of the switch.
        self.git("reset", "--hard")
        file = self.new_name("stray")
        write_file(self.repo.path / file, "stray\n")
        self.git("add", file)
        if self.git("commit", "--message", "On the wrong branch") is not None:
            self.strays.append(self.git("rev-parse", "HEAD"))
        assert self.git("switch", "--discard-changes", "-") is not None

    # What goes wrong.

    def kill_git(self) -> None:
        late = self.marks / "late"
        late.touch() if self.random.random() < 0.5 else late.unlink(missing_ok=True)
        write_file(self.marks / "countdown", f"{self.random.randrange(40)}\n")

    def kill_process(self) -> None:
        name = self.random.choice(["ana", "bo", "judge", "judge", "bus"])
        if name == "bus":
            self.bus.crash_and_restart()
        else:
            self.worker_kills += name != "judge"
            self.members[name].popen.kill()
            self.members[name].wait()
        self.keep_crew_running()

    def take_random_step(self) -> None:
        weights = {
            self.add_task: 8,
            self.wait_for_crew: 5,
            self.ship: 3,
            self.ship_a_part: 2,
            self.rework: 2,
            self.show_offer: 2,
            self.approve: 2,
            self.revert: 2,
            self.commit: 3,
            self.amend: 2,
            self.reset: 2,
            self.rebase: 2,
            self.switch_branch: 1,
            self.merge_by_hand: 1,
            self.squash_merge: 2,
            self.commit_on_crews_branch: 1,
            self.kill_git: 3,
            self.kill_process: 2,
        }
        [step] = self.random.choices(list(weights), list(weights.values()))
        print(step.__name__)
        step()

    def finish(self) -> None:
        """Ships until every task that is not reverted is on its branch."""
        (self.marks / "countdown").unlink(missing_ok=True)

        def has_shipped_all():
            self.wait_for_crew()
            for branch in BRANCHES:
                self.ship(branch)
            wanted = [task for task in self.tasks.values() if not task.is_reverted]
            return all(task.lines <= set(self.lines_on(task.branch)) for task in wanted)

        wait_until(has_shipped_all)

    def assert_matches_model(self) -> None:
        for branch in BRANCHES:
            wanted = [task for task in self.tasks.values() if task.branch == branch and not task.is_reverted]
            found = [line for line in self.lines_on(branch) if "task-" in line]
            assert sorted(found) == sorted(line for task in wanted for line in task.lines)
            assert self.git("log", "--format=%h", "--full-history", branch, "--", "junk-*") == ""

        lost_count = 0
        for listed in self.read("task", "list")["tasks"]:
            task = self.bus.task(listed["id"])
            outcomes = [attempt["outcome"] for attempt in task["history"]]
            charged = [attempt for attempt in task["history"] if attempt["outcome"] in ("failed", "rejected")]
            assert len(charged) <= self.tasks[task["id"]].may_fail_once, charged
            # A rework starts the task's count of lost workers again.
            reworked_fence = max((rework["fence"] for rework in task.get("reworks", [])), default=0)
            since_rework = [attempt["outcome"] for attempt in task["history"] if attempt["fence"] > reworked_fence]
            assert since_rework.count("lost") <= task.get("lost_workers", 0), task
            lost_count += outcomes.count("lost")
        assert lost_count <= self.worker_kills

        for commit in self.strays:
            reflogs = self.git("rev-list", "--walk-reflogs", *BRANCHES).split()
            was_merged_by_hand = commit in self.git("rev-list", *reflogs).split()
            assert was_merged_by_hand or self.git("branch", "--contains", commit), "a commit of the owner's is lost"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_branch_gains_exactly_the_approved_offer_whatever_happens(seed, bus, repo, monkeypatch):
    world = World(seed, bus, repo, monkeypatch)
    try:
        for _ in range(STEPS_PER_SEED):
            world.take_random_step()
        world.finish()
        world.assert_matches_model()
    except BaseException:
        print(world.git("log", "--graph", "--oneline", "--branches", "--decorate"))
        print(subprocess.run([PROGRAM, "log"], env=world.chief.env, capture_output=True, text=True).stdout)
        for name, process in world.members.items():
            print(name, process.stderr[-3000:])
        raise
