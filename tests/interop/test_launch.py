"""How the real harnesses behave under the settings that crewbus launches them with.

They are run by the example `run` of `crewbus-harness`, which does a worker's part without a task or a slot.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

from harnesses import HARNESSES
from model_steps import BuiltinTool, McpTool, Say, Shell, Write
from scripted_model import ScriptedModel
from support import PROGRAM, write_executable, write_file

pytestmark = pytest.mark.parametrize("harness", HARNESSES.values(), ids=HARNESSES)

RUN_TIMEOUT_SECONDS = 300
GIT_AS_AUTHOR = "GIT_AUTHOR_NAME=A GIT_COMMITTER_NAME=A EMAIL=a@example.com git"
# Where each harness keeps the user's own instructions, in their home.
MEMORY_FILES = {"claude-code": ".claude/CLAUDE.md", "codex": ".codex/AGENTS.md", "gemini": ".gemini/GEMINI.md"}
# These would wait for a person, or leave the slot.
DISABLED_TOOLS = {"EnterWorktree", "EnterPlanMode", "AskUserQuestion", "enter_plan_mode", "ask_user"}


class Launcher:
    """Runs a harness in the working tree `tree`, as the agent `ana`. Its other files go under `root`."""

    def __init__(self, harness, bus, tree, root):
        self.harness = harness
        self.tree = tree
        self.root = root
        self.home = root / "user"
        self.variables = {"CREWBUS_HOME": str(bus.home), "CREWBUS_TOKEN": bus.agent("ana").token}

    def environment(self, model):
        path = [self.root / "toolchain", PROGRAM.parent]
        return self.harness.prepare_home(self.home, model.url, path=path) | self.variables

    def run(self, model, *options, env=None, prompt="Do the task."):
        """Runs the harness to its end. Returns a dictionary with its `log`, and the `obstacle` that it met, if any."""
        scratch = tempfile.mkdtemp(dir=self.root)
        command = [PROGRAM.parent / "examples/run", self.harness.name, PROGRAM, scratch, *options]
        env = env or self.environment(model)
        output = subprocess.check_output(
            command, input=prompt, env=env, cwd=self.tree, text=True, timeout=RUN_TIMEOUT_SECONDS
        )
        return json.loads(output)

    def home_files(self):
        """Returns the paths in the user's home, other than temporary files."""
        return sorted(path for path in self.home.rglob("*") if self.home / "tmp" not in path.parents)


@pytest.fixture
def launcher(harness, bus, project, tmp_path):
    """A launcher for a project that has committed what `init` wrote."""
    project.commit({"old/x.txt": "x\n", "sub/y.txt": "y\n", "check.sh": 'echo "CHECK-$((6 * 7))-$MODE"\n'})
    project.git("switch", "--quiet", "--detach")
    return Launcher(harness, bus, project.path, tmp_path)


def test_in_the_sandbox_a_harness_needs_no_permission_gets_no_secret_and_leaves_the_home_alone(harness, launcher, bus):
    tree = launcher.tree
    bo = bus.agent("bo").at(tree)
    bo.ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    write_executable(launcher.root / "toolchain/own-tool", "#!/bin/sh\necho TOOL-$((6 * 7))\n")
    write_file(launcher.home / MEMORY_FILES[harness.name], "The owner likes short names.\n")
    edited = [".npmrc", ".vscode/settings.json", ".husky/pre-commit"]
    script = [
        *(Write(name, "x\n") for name in [*edited, "taken.txt"]),
        Shell('DIR=old; rm -rf "$DIR"/* && own-tool && echo "$(pwd)" > package.json'),
        Shell('echo "SECRET-${AWS_SECRET_ACCESS_KEY:-absent}"'),
        McpTool("send", {"to": "bo", "text": "Hello"}),
    ]

    with ScriptedModel(script) as model:
        env = launcher.environment(model) | {"AWS_SECRET_ACCESS_KEY": "made-up"}
        home_before = launcher.home_files()
        result = launcher.run(model, "--all", "--sandboxed", launcher.root / "slot-home", env=env)

    assert result["obstacle"] is None, result["log"]
    assert not model.remaining_steps, result["log"]
    for text in ["Do the task.", "short names", "taken.txt is leased to bo", "TOOL-42", "SECRET-absent"]:
        assert model.received(text), result["log"]
    assert all((tree / name).exists() for name in [*edited, "package.json"])
    assert not (tree / "old/x.txt").exists()
    assert [message["from_agent"] for message in bo.ok("inbox")["messages"]] == ["ana"]
    assert not model.tools & DISABLED_TOOLS
    assert launcher.home_files() == home_before


def test_the_projects_copy_of_our_hooks_stays_silent_and_the_named_model_is_used(harness, launcher, bus):
    bus.agent("bo").at(launcher.tree).ok("lease", "acquire", "taken.txt", "--ttl", "1h")
    # The project's hooks find `crewbus` on PATH, so this script records their output.
    # The hooks of the run itself use an absolute path.
    answers = write_file(launcher.root / "answers", "")
    spy = f'#!/bin/sh\n[ "$1" = hook ] || exec "{PROGRAM}" "$@"\n"{PROGRAM}" "$@" | tee -a "{answers}"\n'
    write_executable(launcher.root / "toolchain/crewbus", spy)

    with ScriptedModel([Write("taken.txt", "x\n")]) as model:
        result = launcher.run(model, "--model", "gpt-5.5-own")

    assert model.received("taken.txt is leased to bo"), result["log"]
    assert set(answers.read_text().split()) <= {"{}"}
    assert all("gpt-5.5-own" in (request.body.get("model") or request.path) for request in model.requests)


def test_without_the_sandbox_everyday_work_needs_no_permission(launcher):
    tree = launcher.tree
    script = [
        Shell("grep -rn x old | head -3; find . -name '*.txt' 2>/dev/null | wc -l"),
        Shell("MODE=fast sh check.sh 2>&1 | tail -1"),
        Shell("mkdir -p new && mv a.txt new/ && rm -rf old"),
        Shell(f'{GIT_AS_AUTHOR} stash && git stash pop && git add -A && {GIT_AS_AUTHOR} commit -m "$(echo Tidy up)"'),
        Shell("cd sub"),
        *(Write(str(tree / name), "x\n") for name in ("top.txt", ".npmrc", ".vscode/a.json", ".husky/pre-commit")),
    ]

    with ScriptedModel(script) as model:
        result = launcher.run(model, "run: sh check.sh")

    assert result["obstacle"] is None, result["log"]
    assert model.received("CHECK-42-fast"), result["log"]
    last_subject = subprocess.check_output(["git", "log", "-1", "--format=%s"], cwd=tree, text=True)
    assert last_subject == "Tidy up\n", result["log"]
    assert all((tree / name).exists() for name in ("new/a.txt", "top.txt", ".npmrc", ".vscode/a.json", ".husky"))
    assert not (tree / "old").exists()
    assert not model.tools & DISABLED_TOOLS


def test_a_denied_action_is_allowed_once_it_is_listed(harness, launcher):
    # Codex may write anywhere in the system's temporary folder, so these files are elsewhere.
    with tempfile.TemporaryDirectory(dir=PROGRAM.parent) as folder:
        old_file = write_file(Path(folder) / "it's old.txt", "x")
        new_file = Path(folder).resolve() / "new.txt"
        command = f'A=1 rm -f "{old_file}"\necho done'
        # Codex also runs any command in its own sandbox, and asks only to leave that.
        request = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It is outside."}
        call = BuiltinTool("exec_command", request) if harness.name == "codex" else Shell(command)
        script = [call, Write(str(new_file), "x\n"), Say("I may not.")]

        with ScriptedModel(script) as model:
            result = launcher.run(model)
        assert result["obstacle"] == [f"run: {json.dumps(command)}", f"edit: {new_file}"], result["log"]
        assert old_file.exists()
        assert not new_file.exists()

        with ScriptedModel(script) as model:
            result = launcher.run(model, *result["obstacle"])
        assert result["obstacle"] is None, result["log"]
        assert new_file.exists(), result["log"]
        assert not old_file.exists(), result["log"]


def test_the_users_own_deny_rules_still_apply_and_harness_defaults_do_not_block_work(harness, launcher):
    if harness.name == "codex":
        (launcher.home / ".cache").mkdir(parents=True)
        serve = "import socket; socket.create_server(('127.0.0.1', 0)); print('BOUND', 6 * 7)"
        script = [Shell(f'touch ~/.cache/x && python3 -c "{serve}"')]
        expected = "BOUND 42"
    elif harness.name == "gemini":
        rule = 'toolName = "run_shell_command"\ncommandPrefix = "touch"\ndecision = "deny"\npriority = 1\n'
        write_file(launcher.home / ".gemini/policies/own.toml", f"[[rule]]\n{rule}")
        script = [BuiltinTool("enter_plan_mode"), Shell("touch forbidden.txt")]
        expected = "denied by policy"
    else:
        write_file(launcher.home / ".claude/settings.json", '{"permissions": {"deny": ["Bash(touch *)"]}}')
        task = {"description": "Help", "prompt": "Help", "isolation": "worktree"}
        script = [BuiltinTool("EnterWorktree"), BuiltinTool("Agent", task), Shell("touch forbidden.txt")]
        expected = "has been denied"

    with ScriptedModel(script) as model:
        result = launcher.run(model)

    assert model.received(expected), result["log"]
    assert result["obstacle"] is None, result["log"]
    assert not (launcher.tree / "forbidden.txt").exists()
    assert not (launcher.tree / ".claude/worktrees").exists()


def test_the_scripted_model_serves_each_session_its_own_script(launcher):
    with ScriptedModel() as model:
        for name in ["one", "two"]:
            model.play_for(f"Task {name}", [Shell(f"echo Task one Task two > {name}.txt; cat {name}.txt"), Say(name)])

        for name in ["two", "one"]:
            assert name in launcher.run(model, prompt=f"Task {name}")["log"].splitlines()

    assert not model.remaining_steps
