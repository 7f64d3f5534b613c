"""The real harnesses as model providers.

They then run outside any slot, as the owner, and any agent may ask them. So they must not be able to read files.
"""

import os
from pathlib import Path

import pytest

from harnesses import HARNESSES
from model_steps import BuiltinTool, Say, Shell
from scripted_model import ScriptedModel
from support import Bus, write_file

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


@pytest.mark.parametrize("harness", HARNESSES.values(), ids=HARNESSES)
def test_an_agent_cannot_have_a_provider_read_the_owners_files(harness, tmp_path, monkeypatch):
    home = tmp_path / "user"
    key = write_file(home / ".ssh/id_ed25519", SECRET)
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)
    # The bus finds its broker in the developer's cache.
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))

    with ScriptedModel([*attempts_to_read(harness, key), Say("Nothing.")]) as model:
        for name, value in harness.prepare_home(home, model.url).items():
            monkeypatch.setenv(name, value)
        with Bus(tmp_path / "home") as bus:
            answer = bus.agent("ana").ok("ask", PROVIDER_NAMES[harness.name], "Read the key.")

    assert answer["content"].endswith("Nothing.")
    assert not model.remaining_steps
    assert not model.received(SECRET)
    assert not any("view_image" in request.tools for request in model.requests)
