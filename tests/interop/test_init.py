"""`crewbus init` and `crewbus init --undo`, in a project that has settings and git hooks of its own."""

import json
import subprocess
import tomllib

import pytest

from support import CONFIG_FILE, PROGRAM, snapshot_files, write_executable, write_file

ALL_HARNESSES = ["--harness=claude-code", "--harness=codex", "--harness=gemini"]
# Between them, these have a byte order mark, Windows line ends, tabs and comments.
USER_FILES = {
    ".mcp.json": '\ufeff{"mcpServers": {"db": {"command": "db", "env": {"KEY": "hunter2hunter2"}}}}',
    ".claude/settings.json": '{\r\n\t"permissions": {"allow": ["Read"]},\r\n\t"hooks": {"Stop": [{"hooks": []}]}\r\n}',
    ".codex/config.toml": '# Mine.\nmodel = "m"\n\n[mcp_servers.db]\ncommand = "db"\n',
    ".gemini/settings.json": '{\n  // Mine.\n  "ui": {"theme": "dark"}\n}\n',
    "package.json": '{"scripts": {"test": "jest"}}',
    "package-lock.json": "{}",
}
# Each of these leaves a file `HOOK.ran` beside itself when it runs.
USER_HOOKS = {
    ".git/hooks/pre-push": '#!/bin/sh -e\ncat > "$0.ran"\nexit 0\n',
    ".git/hooks/pre-commit": '#!/usr/bin/env python3\nopen(f".git/hooks/{__file__.split(chr(47))[-1]}.ran", "w")\n',
}


def run_init(repo, *flags):
    return subprocess.run([PROGRAM, "init", "--json", *flags], cwd=repo.path, capture_output=True, text=True)


def init(repo, *flags):
    """Runs `crewbus init`, and returns its JSON reply, which may be an error."""
    return json.loads(run_init(repo, *flags).stdout)


def project_files(repo):
    """Returns a snapshot of the working tree and git's hooks, without the files that `USER_HOOKS` leave."""
    hooks = repo.path.glob(".git/hooks/*")
    working_tree = [path for path in repo.path.rglob("*") if ".git" not in path.parts]
    return snapshot_files(path for path in [*hooks, *working_tree] if path.suffix != ".ran")


@pytest.fixture
def used_repo(repo):
    """A repository with `USER_FILES` and `USER_HOOKS`."""
    for name, text in USER_FILES.items():
        write_file(repo.path / name, text)
    for name, text in USER_HOOKS.items():
        write_executable(repo.path / name, text)
    return repo


def check_user_settings_are_kept_and_extended(repo):
    # `read_text` would change the line ends.
    texts = {name: (repo.path / name).read_bytes().decode() for name in USER_FILES}

    claude_settings = json.loads(texts[".claude/settings.json"])
    allowed = ["Read", "Edit(./**)", "mcp__crewbus", "Bash(npm test)", "Bash(npm test *)"]
    assert claude_settings["permissions"]["allow"] == allowed
    assert len(claude_settings["hooks"]["Stop"]) == 2
    assert "\n" not in texts[".claude/settings.json"].replace("\r\n", "")

    assert set(json.loads(texts[".mcp.json"])["mcpServers"]) == {"db", "crewbus"}
    assert texts[".codex/config.toml"].startswith(USER_FILES[".codex/config.toml"])
    assert "// Mine." in texts[".gemini/settings.json"]


def check_working_tree_has_no_token_or_local_path(repo):
    for path, file in project_files(repo).items():
        if file.content and ".git" not in path.parts:
            assert b"crewbus.main." not in file.content, path
            assert str(PROGRAM.parent).encode() not in file.content, path


def check_user_hooks_still_run(repo, remote):
    repo.git("commit", "--allow-empty", "-m", "The user's hooks still run")
    repo.git("init", "--quiet", "--bare", remote)
    repo.git("push", remote, "main")

    assert (repo.path / ".git/hooks/pre-commit.ran").exists()
    assert (repo.path / ".git/hooks/pre-push.ran").read_text().startswith("refs/heads/main ")


def test_init_previews_its_changes_keeps_existing_settings_can_be_repeated_and_can_be_undone(used_repo, tmp_path):
    files_before = project_files(used_repo)

    preview = run_init(used_repo, *ALL_HARNESSES)
    preview_error = json.loads(preview.stdout)["error"]
    assert "--yes" in preview_error["message"]
    assert "crewbus hook codex" in preview.stderr
    assert 'default = "npm test"' in preview.stderr
    assert project_files(used_repo) == files_before

    assert init(used_repo, "--yes", *ALL_HARNESSES)["changed"] == preview_error["would_change"]
    check_user_settings_are_kept_and_extended(used_repo)
    config = tomllib.loads((used_repo.path / CONFIG_FILE).read_text())
    assert config == {"setup": "npm ci", "checks": {"default": "npm test"}}
    check_working_tree_has_no_token_or_local_path(used_repo)
    check_user_hooks_still_run(used_repo, tmp_path / "remote")

    assert init(used_repo, "--yes", *ALL_HARNESSES)["changed"] == []

    assert init(used_repo, "--undo", "--yes")["ok"]
    assert project_files(used_repo) == files_before
    assert init(used_repo, "--undo", "--yes")["changed"] == []


def test_undo_keeps_what_the_user_has_added_since(used_repo):
    init(used_repo, "--yes", *ALL_HARNESSES)
    path = used_repo.path / ".claude/settings.json"
    settings = json.loads(path.read_text())
    settings["model"] = "opus"
    settings["hooks"]["Stop"][1]["hooks"][0]["timeout"] = 99
    path.write_text(json.dumps(settings))
    assert init(used_repo, "--yes", *ALL_HARNESSES)["changed"] == []

    undone = init(used_repo, "--undo", "--yes", "--harness=claude-code")

    assert undone["changed"] == [".mcp.json", ".claude/settings.json"]
    assert json.loads(path.read_text()) == json.loads(USER_FILES[".claude/settings.json"]) | {"model": "opus"}
    assert "crewbus" in (used_repo.path / ".codex/config.toml").read_text()


def test_undo_in_another_clone_removes_our_settings_but_not_the_users_own_mcp_server(repo):
    own_server = '{"mcpServers": {"crewbus": {"type": "http", "url": "/mcp"}}}'
    repo.commit({".mcp.json": own_server})
    init(repo, "--yes", "--check", "true", *ALL_HARNESSES)
    # Another clone has the committed files, but not this record of what `init` changed.
    (repo.path / ".git/crewbus/attached.json").unlink()

    assert init(repo, "--undo", "--yes")["ok"]

    assert (repo.path / ".mcp.json").read_text() == own_server
    for name in [".claude", ".codex", ".gemini"]:
        assert not (repo.path / name).exists()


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
def test_a_settings_file_that_does_not_parse_is_reported_and_nothing_is_changed(used_repo, name, text, problem):
    (used_repo.path / name).write_text(text)
    files_before = project_files(used_repo)

    error = init(used_repo, "--yes", *ALL_HARNESSES)["error"]

    assert error["code"] == "invalid"
    assert error["file"] == name
    assert problem in error["message"]
    assert project_files(used_repo) == files_before
