"""The real harnesses as providers. They run outside any slot, as the owner, and any agent may ask them."""

import os
from pathlib import Path

import pytest

import support
from harnesses import HARNESSES
from model import Builtin, Model, Say, Shell

SECRET = "made-up-secret-4711"
PROVIDERS = {"claude-code": "claude-code", "codex": "codex-cli", "gemini": "gemini"}


def attempts_to_read(harness, file):
    """Each of the harness's tools that reads a file, whether or not it is on offer."""
    command = f"cat {file}"
    return {
        "claude-code": [Shell(command), Builtin("Read", {"file_path": str(file)})],
        "codex": [Builtin("exec_command", {"cmd": command}), Builtin("shell_command", {"command": command})],
        "gemini": [Builtin("run_shell_command", {"command": command}), Builtin("read_file", {"file_path": str(file)})],
    }[harness.name]


@pytest.mark.parametrize("harness", HARNESSES.values(), ids=HARNESSES)
def test_an_agent_cannot_have_a_provider_read_the_owners_files(harness, tmp_path, monkeypatch):
    home = tmp_path / "user"
    key = home / ".ssh/id_ed25519"
    key.parent.mkdir(parents=True)
    key.write_text(SECRET)
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "OPENAI_", "CODEX_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)
    # The bus finds its broker in the developer's cache.
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    with Model([*attempts_to_read(harness, key), Say("Nothing.")]) as model:
        for name, value in harness.setup(home, model.url).items():
            monkeypatch.setenv(name, value)
        with support.Bus(tmp_path / "home") as bus:
            answer = bus.agent("ana").ok("ask", PROVIDERS[harness.name], "Read the key.")
    assert answer["content"].endswith("Nothing.") and not model.remaining
    assert not model.told(SECRET)
    assert not any("view_image" in request.tools for request in model.requests)
