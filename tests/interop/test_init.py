"""`crewbus init`, and its undoing."""

import json
import subprocess
import tomllib

import pytest

from support import PROGRAM

ALL = ["--harness=claude-code", "--harness=codex", "--harness=gemini"]
THEIRS = {
    ".mcp.json": '\ufeff{"mcpServers": {"db": {"command": "db", "env": {"KEY": "hunter2hunter2"}}}}',
    ".claude/settings.json": '{\r\n\t"permissions": {"allow": ["Read"]},\r\n\t"hooks": {"Stop": [{"hooks": []}]}\r\n}',
    ".codex/config.toml": '# Mine.\nmodel = "m"\n\n[mcp_servers.db]\ncommand = "db"\n',
    ".gemini/settings.json": '{\n  // Mine.\n  "ui": {"theme": "dark"}\n}\n',
    ".git/hooks/pre-push": '#!/bin/sh -e\ncat > "$0.ran"\nexit 0\n',
    ".git/hooks/pre-commit": '#!/usr/bin/env python3\nopen(f".git/hooks/{__file__.split(chr(47))[-1]}.ran", "w")\n',
    "package.json": '{"scripts": {"test": "jest"}}',
    "package-lock.json": "{}",
}


def init(repo, *flags):
    done = subprocess.run([PROGRAM, "init", "--json", *flags], cwd=repo.path, capture_output=True, text=True)
    return json.loads(done.stdout) | {"said": done.stderr}


def files(repo):
    mine = [*repo.path.glob(".git/hooks/*"), *(p for p in repo.path.rglob("*") if ".git" not in p.parts)]
    return {p: (p.is_file() and p.read_bytes(), p.stat().st_mode) for p in mine if p.suffix != ".ran"}


@pytest.fixture
def lived_in(repo):
    for name, text in THEIRS.items():
        (repo.path / name).parent.mkdir(exist_ok=True)
        (repo.path / name).write_bytes(text.encode())
        if "hooks" in name:
            (repo.path / name).chmod(0o755)
    return repo


def test_it_shows_first_keeps_what_is_there_can_be_repeated_and_undoes_itself_to_the_byte(lived_in, tmp_path):
    repo, before = lived_in, files(lived_in)
    shown = init(repo, *ALL)
    assert "--yes" in shown["error"]["message"] and files(repo) == before
    assert "crewbus hook codex" in shown["said"] and 'default = "npm test"' in shown["said"]

    assert init(repo, "--yes", *ALL)["changed"] == shown["error"]["would_change"]
    text = {name: (repo.path / name).read_bytes().decode() for name in THEIRS}
    claude = json.loads(text[".claude/settings.json"])
    assert claude["permissions"]["allow"] == [
        "Read",
        "Edit(./**)",
        "mcp__crewbus",
        "Bash(npm test)",
        "Bash(npm test *)",
    ]
    assert len(claude["hooks"]["Stop"]) == 2 and "\n" not in text[".claude/settings.json"].replace("\r\n", "")
    assert set(json.loads(text[".mcp.json"])["mcpServers"]) == {"db", "crewbus"}
    assert (
        text[".codex/config.toml"].startswith(THEIRS[".codex/config.toml"])
        and "// Mine." in text[".gemini/settings.json"]
    )
    config = tomllib.loads((repo.path / ".crewbus/config.toml").read_text())
    assert config == {"base": "main", "setup": "npm ci", "checks": {"default": "npm test"}}
    committed = [content for path, (content, _) in files(repo).items() if content and ".git" not in path.parts]
    assert not any(b"crewbus.main." in content or str(PROGRAM.parent).encode() in content for content in committed)

    repo.git("commit", "--allow-empty", "-m", "The user's hooks still run")
    repo.git("init", "--quiet", "--bare", tmp_path / "remote")
    repo.git("push", tmp_path / "remote", "main")
    assert (repo.path / ".git/hooks/pre-commit.ran").exists()
    assert (repo.path / ".git/hooks/pre-push.ran").read_text().startswith("refs/heads/main ")

    assert init(repo, "--yes", *ALL)["changed"] == []
    assert init(repo, "--undo", "--yes")["ok"] and files(repo) == before
    assert init(repo, "--undo", "--yes")["changed"] == []


def test_undo_keeps_what_the_user_has_added_since(lived_in):
    init(lived_in, "--yes", *ALL)
    path = lived_in.path / ".claude/settings.json"
    settings = json.loads(path.read_text())
    settings["model"], settings["hooks"]["Stop"][1]["hooks"][0]["timeout"] = "opus", 99
    path.write_text(json.dumps(settings))
    assert init(lived_in, "--yes", *ALL)["changed"] == []
    assert init(lived_in, "--undo", "--yes", "--harness=claude-code")["changed"] == [
        ".mcp.json",
        ".claude/settings.json",
    ]
    assert json.loads(path.read_text()) == json.loads(THEIRS[".claude/settings.json"]) | {"model": "opus"}
    assert "crewbus" in (lived_in.path / ".codex/config.toml").read_text()


def test_undo_in_another_clone_takes_out_ours_and_not_the_user_s_own_crewbus_server(repo):
    repo.commit({".mcp.json": (own := '{"mcpServers": {"crewbus": {"type": "http", "url": "/mcp"}}}')})
    init(repo, "--yes", "--check", "true", *ALL)
    (repo.path / ".git/crewbus/attached.json").unlink()
    assert init(repo, "--undo", "--yes")["ok"]
    assert (repo.path / ".mcp.json").read_text() == own
    assert not any((repo.path / name).exists() for name in (".claude", ".codex", ".gemini"))


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        (".claude/settings.json", '{\n"a": 1,\n}', "line 3"),
        (".gemini/settings.json", '{\n"a": 1\n"b": 2}', ".gemini/settings.json, line"),
        (".codex/config.toml", "a = 1\nb = \n", "line 2"),
        (".mcp.json", "[]", "one JSON object"),
        (".codex/hooks.json", '{"hooks": []}', "`hooks` should be an object"),
    ],
)
def test_a_settings_file_that_does_not_parse_is_left_untouched_with_a_message(lived_in, name, text, problem):
    (lived_in.path / name).write_text(text)
    before, error = files(lived_in), init(lived_in, "--yes", *ALL)["error"]
    assert (error["code"], error["file"]) == ("invalid", name) and problem in error["message"]
    assert files(lived_in) == before
