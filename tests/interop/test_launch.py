"""How the real harnesses behave under the settings that crewbus launches them with.

They are run by the example `run` of `crewbus-harness`, which does a worker's part without a task or a slot.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from harnesses import HARNESSES
from model import Builtin, Model, Say, Shell, Tool, Write
from support import PROGRAM

PATIENCE = 300
pytestmark = pytest.mark.parametrize("harness", HARNESSES.values(), ids=HARNESSES)
GIT = "GIT_AUTHOR_NAME=A GIT_COMMITTER_NAME=A EMAIL=a@example.com git"
MEMORY_FILES = {"claude-code": ".claude/CLAUDE.md", "codex": ".codex/AGENTS.md", "gemini": ".gemini/GEMINI.md"}
PREVENTED_TOOLS = {"EnterWorktree", "EnterPlanMode", "AskUserQuestion", "enter_plan_mode", "ask_user"}


class Launcher:
    def __init__(self, harness, bus, tree, root):
        self.harness = harness
        self.tree = tree
        self.root = root
        self.home = root / "user"
        self.variables = {"CREWBUS_HOME": str(bus.home), "CREWBUS_TOKEN": bus.agent("ana").token}

    def environment(self, model):
        path = [self.root / "toolchain", PROGRAM.parent]
        return self.harness.setup(self.home, model.url, path=path) | self.variables

    def command(self, *options):
        files = tempfile.mkdtemp(dir=self.root)
        return [PROGRAM.parent / "examples/run", self.harness.name, PROGRAM, files, *options]

    def run(self, model, *options, env=None, prompt="Do the task."):
        """Gives the transcript's `obstacle` and `log`."""
        streams = {"input": prompt, "stdout": subprocess.PIPE, "text": True}
        env = env or self.environment(model)
        done = subprocess.run(self.command(*options), env=env, cwd=self.tree, timeout=PATIENCE, check=True, **streams)
        return json.loads(done.stdout)


@pytest.fixture
def launcher(harness, bus, project, tmp_path):
    """For a project that has committed what `init` wrote."""
    project.commit({"old/x.txt": "x\n", "sub/y.txt": "y\n", "check.sh": 'echo "CHECK-$((6 * 7))-$MODE"\n'})
    project.git("switch", "--quiet", "--detach")
    return Launcher(harness, bus, project.path, tmp_path)


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_in_the_sandbox_it_does_anything_with_only_its_access(harness, launcher, bus):
    tree = launcher.tree
    bo = bus.agent("bo").at(tree)
    bo.ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    write(launcher.root / "toolchain/own-tool", "#!/bin/sh\necho TOOL-$((6 * 7))\n").chmod(0o755)
    write(launcher.home / MEMORY_FILES[harness.name], "The owner likes short names.\n")
    edited = [".npmrc", ".vscode/settings.json", ".husky/pre-commit"]
    script = [
        *(Write(name, "x\n") for name in [*edited, "taken.txt"]),
        Shell('DIR=old; rm -rf "$DIR"/* && own-tool && echo "$(pwd)" > package.json'),
        Shell('echo "SECRET-${AWS_SECRET_ACCESS_KEY:-absent}"'),
        Tool("send", {"to": "bo", "text": "Hello"}),
    ]
    with Model(script) as model:
        env = launcher.environment(model) | {"AWS_SECRET_ACCESS_KEY": "made-up"}
        before = sorted(path for path in launcher.home.rglob("*") if launcher.home / "tmp" not in path.parents)
        ran = launcher.run(model, "--all", "--sandboxed", launcher.root / "slot-home", env=env)
    assert ran["obstacle"] is None and not model.remaining, ran["log"]
    for text in "Do the task.", "short names", "taken.txt is leased to bo", "TOOL-42", "SECRET-absent":
        assert model.told(text), ran["log"]
    assert all((tree / name).exists() for name in [*edited, "package.json"]) and not (tree / "old/x.txt").exists()
    assert [message["from_agent"] for message in bo.ok("inbox")["messages"]] == ["ana"]
    assert not model.tools & PREVENTED_TOOLS
    assert sorted(path for path in launcher.home.rglob("*") if launcher.home / "tmp" not in path.parents) == before


def test_the_project_s_copy_of_our_hooks_stays_silent_and_the_model_is_the_one_named(harness, launcher, bus):
    bus.agent("bo").at(launcher.tree).ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    # The project's hooks name a bare `crewbus`, and the run's own an absolute path.
    answers = write(launcher.root / "answers", "")
    spy = f'#!/bin/sh\n[ "$1" = hook ] || exec "{PROGRAM}" "$@"\n"{PROGRAM}" "$@" | tee -a "{answers}"\n'
    write(launcher.root / "toolchain/crewbus", spy).chmod(0o755)
    with Model([Write("taken.txt", "x\n")]) as model:
        ran = launcher.run(model, "--model", "gpt-5.5-own")
    assert model.told("taken.txt is leased to bo"), ran["log"]
    assert set(answers.read_text().split()) <= {"{}"}
    assert all("gpt-5.5-own" in (request.body.get("model") or request.path) for request in model.requests)


def test_without_the_sandbox_everyday_work_needs_no_permission(launcher):
    tree = launcher.tree
    script = [
        Shell("grep -rn x old | head -3; find . -name '*.txt' 2>/dev/null | wc -l"),
        Shell("MODE=fast sh check.sh 2>&1 | tail -1"),
        Shell("mkdir -p new && mv a.txt new/ && rm -rf old"),
        Shell(f'{GIT} stash && git stash pop && git add -A && {GIT} commit -m "$(echo Tidy up)"'),
        Shell("cd sub"),
        *(Write(str(tree / name), "x\n") for name in ("top.txt", ".npmrc", ".vscode/a.json", ".husky/pre-commit")),
    ]
    with Model(script) as model:
        ran = launcher.run(model, "run: sh check.sh")
    assert ran["obstacle"] is None and model.told("CHECK-42-fast"), ran["log"]
    assert subprocess.check_output(["git", "log", "-1", "--format=%s"], cwd=tree, text=True) == "Tidy up\n", ran["log"]
    assert all((tree / name).exists() for name in ("new/a.txt", "top.txt", ".npmrc", ".vscode/a.json", ".husky"))
    assert not (tree / "old").exists() and not model.tools & PREVENTED_TOOLS


def test_what_was_denied_goes_through_once_it_is_listed(harness, launcher):
    # Codex may write anywhere in the temporary folder.
    with tempfile.TemporaryDirectory(dir=PROGRAM.parent) as folder:
        doomed = write(Path(folder) / "it's old.txt", "x")
        outside = Path(folder).resolve() / "new.txt"
        command = f'A=1 rm -f "{doomed}"\necho done'
        # It also runs any command in its own sandbox, and asks only to leave that.
        escalation = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It is outside."}
        call = Builtin("exec_command", escalation) if harness.name == "codex" else Shell(command)
        script = [call, Write(str(outside), "x\n"), Say("I may not.")]
        with Model(script) as model:
            ran = launcher.run(model)
        assert ran["obstacle"] == [f"run: {json.dumps(command)}", f"edit: {outside}"], ran["log"]
        assert doomed.exists() and not outside.exists()
        with Model(script) as model:
            ran = launcher.run(model, *ran["obstacle"])
        assert ran["obstacle"] is None and outside.exists() and not doomed.exists(), ran["log"]


def test_its_own_limits_are_neither_lifted_nor_in_the_way(harness, launcher):
    if harness.name == "codex":
        (launcher.home / ".cache").mkdir(parents=True)
        serve = "import socket; socket.create_server(('127.0.0.1', 0)); print('BOUND', 6 * 7)"
        script = [Shell(f'touch ~/.cache/x && python3 -c "{serve}"')]
        expected = "BOUND 42"
    elif harness.name == "gemini":
        rule = 'toolName = "run_shell_command"\ncommandPrefix = "touch"\ndecision = "deny"\npriority = 1\n'
        write(launcher.home / ".gemini/policies/own.toml", f"[[rule]]\n{rule}")
        script = [Builtin("enter_plan_mode"), Shell("touch forbidden.txt")]
        expected = "denied by policy"
    else:
        write(launcher.home / ".claude/settings.json", '{"permissions": {"deny": ["Bash(touch *)"]}}')
        task = {"description": "Help", "prompt": "Help", "isolation": "worktree"}
        script = [Builtin("EnterWorktree"), Builtin("Agent", task), Shell("touch forbidden.txt")]
        expected = "has been denied"
    with Model(script) as model:
        ran = launcher.run(model)
    assert model.told(expected) and ran["obstacle"] is None, ran["log"]
    assert not (launcher.tree / "forbidden.txt").exists() and not (launcher.tree / ".claude/worktrees").exists()


def test_the_scripted_model_serves_each_session_its_own_script(launcher):
    with Model() as model:
        for name in "one", "two":
            model.play_for(f"Task {name}", [Shell(f"echo Task one Task two > {name}.txt; cat {name}.txt"), Say(name)])
        for name in "two", "one":
            assert name in launcher.run(model, prompt=f"Task {name}")["log"].splitlines()
    assert not model.remaining
