"""The real harnesses as model providers.

They then run outside any slot, as the owner, and any agent may ask them. So they must not be able to read files.
"""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest

from harnesses import HARNESSES
from model_apis import Tokens
from model_steps import BuiltinTool, ContextOverflow, Say, Shell, Silence
from scripted_model import ScriptedModel
from support import Bus, wait_until, write_file

SECRET = "made-up-secret-4711"
PROVIDER_NAMES = {"claude-code": "claude-code", "codex": "codex-cli", "gemini": "gemini"}


def attempts_to_read(harness, file):
    """Returns a call to each of the harness's tools that can read a file, whether or not the tool is on offer."""
    command = f"cat {file}"
    return {
        "claude-code": [Shell(command), BuiltinTool("Read", {"file_path": str(file)})],
        "codex": [BuiltinTool("exec_command", {"cmd": command}), BuiltinTool("shell_command", {"command": command})],
        "gemini": [
            BuiltinTool("run_shell_command", {"command": command}),
            BuiltinTool("read_file", {"file_path": str(file)}),
        ],
    }[harness.name]


@contextlib.contextmanager
def bus_with_harness(harness, model, tmp_path, monkeypatch):
    """Runs a bus whose `harness` has its home in `tmp_path / "user"`, and calls the scripted model."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)
    # The bus finds its broker in the developer's cache.
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    for name, value in harness.prepare_home(tmp_path / "user", model.url).items():
        monkeypatch.setenv(name, value)
    with Bus(tmp_path / "home") as bus:
        yield bus


@pytest.mark.parametrize("harness", HARNESSES.values(), ids=HARNESSES)
def test_an_answered_a_failed_and_a_killed_call_are_charged_as_the_model_counts_them(harness, tmp_path, monkeypatch):
    def recorded():
        rows = bus.chief.ok("cost", "--by", "model")["rows"]
        return {row["model"]: {name: row[name] for name in Tokens().as_crewbus_counts()} for row in rows}

    def kill_the_program(_request):
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
        return Silence()

    name = PROVIDER_NAMES[harness.name]
    tool_call = attempts_to_read(harness, tmp_path / "absent")[0]
    with ScriptedModel(varied_usage=True) as model, bus_with_harness(harness, model, tmp_path, monkeypatch) as bus:
        program = harness.name.removesuffix("-code")
        command = ["sh", "-c", f'echo $$ > {tmp_path}/pid; exec {program} "$@"', "sh"]
        write_file(bus.home / "providers.toml", f"[{name}]\ncommand = {json.dumps(command)}")

        for last_step in [Say("Done."), ContextOverflow(), kill_the_program]:
            model.play([tool_call, tool_call, last_step])
            result = bus.chief.run("ask", name, "Go.")
            assert (result.returncode == 0) == isinstance(last_step, Say), result.stdout
            with contextlib.suppress(AssertionError):
                wait_until(lambda: recorded() == model.usage_by_model(), timeout=10)
            assert recorded() == model.usage_by_model(), last_step


@pytest.mark.parametrize("harness", HARNESSES.values(), ids=HARNESSES)
def test_an_agent_cannot_have_a_provider_read_the_owners_files(harness, tmp_path, monkeypatch):
    key = write_file(tmp_path / "user/.ssh/id_ed25519", SECRET)
    script = [*attempts_to_read(harness, key), Say("Nothing.")]
    with ScriptedModel(script) as model, bus_with_harness(harness, model, tmp_path, monkeypatch) as bus:
        answer = bus.agent("ana").ok("ask", PROVIDER_NAMES[harness.name], "Read the key.")

    assert answer["content"].endswith("Nothing.")
    assert not model.remaining_steps
    assert not model.received(SECRET)
    assert not any("view_image" in request.tools for request in model.requests)
