"""Our git hooks (the guards) beside the real husky, lefthook, pre-commit and Git LFS, which install hooks too."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import TIMEOUT_SECONDS, TOOLS, snapshot_files, wait_until, write_executable


@dataclass(frozen=True)
class HookManager:
    install: str
    """The command that installs its git hooks."""
    files: dict[str, str]
    """Its settings. Each hook adds its name to the file `$RAN`."""


def recording_command(hook):
    return f"sh -c 'echo {hook} >> $RAN'"


INIT = "crewbus init --yes --harness claude-code"
HOOKS = ["pre-commit", "pre-push"]
PRE_COMMIT_HOOKS = [
    {
        "id": hook,
        "name": hook,
        "entry": recording_command(hook),
        "language": "system",
        "always_run": True,
        "stages": [hook],
    }
    for hook in HOOKS
]
MANAGERS = {
    "husky": HookManager("husky", {f".husky/{hook}": recording_command(hook) for hook in HOOKS}),
    "lefthook": HookManager(
        "lefthook install",
        {
            "lefthook.yml": json.dumps(
                {hook: {"commands": {"record": {"run": recording_command(hook)}}} for hook in HOOKS}
            )
        },
    ),
    "pre-commit": HookManager(
        "pre-commit install -t pre-commit -t pre-push",
        {".pre-commit-config.yaml": json.dumps({"repos": [{"repo": "local", "hooks": PRE_COMMIT_HOOKS}]})},
    ),
}
for_each_manager = pytest.mark.parametrize("manager", MANAGERS.values(), ids=MANAGERS)

# The hook that crewbus 0.1.0 wrote. While it is there, Git LFS does not install its own.
OLD_PRE_PUSH = """#!/bin/sh
# crewbus guards this repository; `crewbus init --undo` removes these lines.
if crewbus_program=$(command -v crewbus) && crewbus_refs=$(cat) && [ -n "$crewbus_refs" ]; then
    case $crewbus_refs in *refs/heads/*) printf '%s\\n' "$crewbus_refs" | "$crewbus_program" git-hook pre-push \
|| [ $? -ne 3 ] || exit 1 ;; esac
    exec <<CREWBUS
$crewbus_refs
CREWBUS
fi
# End of crewbus's lines.
"""


@pytest.fixture(autouse=True)
def managers_on_path(isolated_environment, monkeypatch, tmp_path):
    """Puts the hook managers on PATH, and removes the variables that would switch them off."""
    for directory in [TOOLS / "npm/node_modules/.bin", Path(sys.executable).parent]:
        monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    for name in ["CI", "HUSKY", "LEFTHOOK"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    monkeypatch.setenv("RAN", str(tmp_path / "ran"))


@pytest.fixture
def remote(repo, tmp_path):
    """A bare repository, which is the `origin` of `repo`."""
    path = tmp_path / "remote"
    repo.git("init", "--quiet", "--bare", path)
    repo.git("remote", "add", "origin", path.as_uri())
    repo.git("push", "--quiet", "origin", "main")
    return path


def try_command(repo, command, **variables):
    """Runs a shell command that may fail. The result's `stdout` has both of its output streams."""
    return subprocess.run(
        command,
        shell=True,
        cwd=repo.path,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


def run(repo, command):
    """Runs a shell command that must succeed."""
    result = try_command(repo, command)
    assert result.returncode == 0, result.stdout


def init(repo):
    run(repo, INIT)


def add_manager(repo, manager):
    """Commits a manager's settings, and a `package.json` that makes `npm install` install its hooks."""
    package = json.dumps({"scripts": {"prepare": manager.install}})
    repo.commit(manager.files | {"package.json": package, ".npmrc": "package-lock=false\naudit=false\noffline=true\n"})


def hook_files(repo):
    return snapshot_files([*repo.path.glob(".git/hooks/**/*"), *repo.path.glob(".husky/**/*")])


def assert_commit_is_guarded(repo):
    refused = try_command(repo, "echo more >> leased.txt && git add leased.txt && git commit -m Mine")
    assert refused.returncode == 1, refused
    assert "leased.txt is leased to bo" in refused.stdout
    run(repo, "git rm -qf leased.txt")


def assert_push_is_guarded(repo, token):
    refused = try_command(repo, "git push origin HEAD:refs/heads/crew/integration", CREWBUS_TOKEN=token)
    assert refused.returncode != 0, refused
    assert "has been asked" in refused.stdout


@pytest.fixture
def bo(bus, repo):
    """An agent that holds `leased.txt`."""
    agent = bus.agent("bo").at(repo.path)
    agent.ok("lease", "acquire", "leased.txt", "--ttl", "1h")
    return agent


@for_each_manager
@pytest.mark.parametrize("first", ["init", "manager"])
def test_the_guards_and_a_managers_hooks_both_run_after_each_install(repo, remote, bo, manager, first, tmp_path):
    add_manager(repo, manager)
    if first == "manager":
        run(repo, "npm install")
        init(repo)
    else:
        init(repo)
        run(repo, "npm install")
        if manager.install == "husky":
            # husky points git at another hooks directory, so no hook of ours is left to notice. A command does.
            run(repo, "crewbus status")

    for number in range(3):
        assert_commit_is_guarded(repo)
        (tmp_path / "ran").write_text("")
        repo.commit({"free.txt": str(number)})
        assert_push_is_guarded(repo, bo.token)
        repo.git("push", "origin", "main")
        assert (tmp_path / "ran").read_text().split() == HOOKS
        run(repo, "npm install")


@for_each_manager
def test_a_session_restores_the_guards_before_its_next_command(repo, remote, bus, start_session, manager):
    add_manager(repo, manager)
    init(repo)
    session = start_session("claude-code", repo.path)
    session.start()

    for _ in range(2):
        assert session.shell("npm install").returncode == 0
        # The harness's hook cannot see what this runs, so only git's own hook can refuse it.
        refused = session.shell("echo 'push origin HEAD:main' | xargs git")
        assert refused.returncode != 0
        assert "has been asked" in refused.stdout + refused.stderr


def test_an_idle_session_restores_the_guards_when_the_owner_installs_husky(repo, bo, start_session):
    add_manager(repo, MANAGERS["husky"])
    init(repo)
    start_session("claude-code", repo.path).start()

    run(repo, "npm install")

    wait_until(lambda: "crewbus" in (repo.path / ".husky/_/pre-commit").read_text())
    assert_commit_is_guarded(repo)


def test_a_worktree_in_which_husky_has_not_run_is_guarded_and_stays_clean(repo, bo, start_session):
    add_manager(repo, MANAGERS["husky"])
    run(repo, "npm install")
    init(repo)
    worktree = repo.worktree("topic")
    session = start_session("claude-code", worktree)

    assert session.shell("git status --porcelain").stdout == ""
    assert "leased to bo" in session.shell("touch leased.txt && git add leased.txt && git commit -m Mine").stderr

    run(repo, "crewbus init --undo --yes")
    assert not (worktree / ".husky/_").exists()


@for_each_manager
@pytest.mark.parametrize("guards_are_restored", [False, True])
@pytest.mark.parametrize("own_hook", [None, "#!/bin/sh\ntrue\n", "#!/usr/bin/env python3\n"])
def test_undo_leaves_the_hooks_as_the_manager_alone_would_have(repo, manager, guards_are_restored, own_hook):
    add_manager(repo, manager)
    if own_hook:
        write_executable(repo.path / ".git/hooks/pre-commit", own_hook)

    # Record what the manager installs by itself, and then put the repository back as it was.
    run(repo, f"cp -a . ../copy && {manager.install}")
    expected = hook_files(repo)
    run(repo, "rm -r .git .husky/_ 2>/dev/null; cp -a ../copy/.git .git")

    init(repo)
    run(repo, manager.install)
    if guards_are_restored:
        run(repo, "crewbus git-hook post-index-change")
        assert "crewbus" in (repo.path / repo.git("rev-parse", "--git-path", "hooks/pre-commit")).read_text()

    run(repo, "crewbus init --undo --yes && touch new.txt && git add new.txt")
    assert hook_files(repo) == expected


def test_a_committed_hooks_directory_is_changed_only_by_init(repo, bus):
    init(repo)
    repo.commit({".githooks/pre-commit": "#!/bin/sh\n"})

    run(repo, "git config core.hooksPath .githooks && crewbus status")

    assert repo.git("status", "--porcelain", ".githooks") == ""


def assert_push_uploads(repo, remote, text):
    """Commits and pushes a large file with this text, and checks that Git LFS has uploaded it."""
    repo.commit({"large.bin": text})
    repo.git("push", "origin", "main")
    assert repo.git("show", "HEAD:large.bin").startswith("version https://git-lfs")
    assert list(remote.glob(f"lfs/objects/*/*/{hashlib.sha256(text.encode()).hexdigest()}"))


LFS_INSTALL = "git lfs install --local"
LFS_INSTALL_FILTERS = "git lfs install --local --skip-repo"
LFS_TRACK = "git lfs track '*.bin'"
WRITE_ATTRIBUTES = "echo '*.bin filter=lfs -text' > .gitattributes"


@pytest.mark.parametrize(
    "steps",
    [
        [LFS_INSTALL, LFS_TRACK, INIT],
        [INIT, LFS_INSTALL, LFS_TRACK],
        [INIT, LFS_INSTALL_FILTERS, LFS_TRACK],
        [INIT, LFS_INSTALL_FILTERS, WRITE_ATTRIBUTES],
        [LFS_INSTALL, LFS_TRACK, INIT, "git lfs update --force"],
    ],
    ids=["before-init", "install", "track", "automatic", "forced"],
)
def test_lfs_installs_its_hooks_and_a_push_is_guarded_and_uploads(repo, remote, bo, steps):
    run(repo, " && ".join(steps))

    assert_push_uploads(repo, remote, "first")
    assert "git lfs post-checkout" in (repo.path / ".git/hooks/post-checkout").read_text()

    run(repo, LFS_INSTALL)
    assert_push_is_guarded(repo, bo.token)
    assert_push_uploads(repo, remote, "second")

    # After an undo, the hooks are exactly those of Git LFS.
    run(repo, "crewbus init --undo --yes")
    undone = hook_files(repo)
    run(repo, "git lfs update --force")
    assert hook_files(repo) == undone


def test_lfs_uploads_when_our_hook_is_in_a_hooks_directory_in_the_working_tree(repo, remote, bo):
    run(repo, f"git config core.hooksPath .githooks && {INIT} && {LFS_INSTALL_FILTERS} && {LFS_TRACK}")

    assert_push_uploads(repo, remote, "content")
    assert_push_is_guarded(repo, bo.token)


def test_init_repairs_a_clone_in_which_an_earlier_version_blocked_lfs(repo, remote, bo):
    init(repo)
    (repo.path / ".git/hooks/pre-push").write_text(OLD_PRE_PUSH)
    run(repo, f"{LFS_INSTALL_FILTERS} && {LFS_TRACK}")
    repo.commit({"lost.bin": "lost", "large.bin": "lost too"})
    repo.git("push", "origin", "main")
    assert not list(remote.glob("lfs/objects/*/*/*"))

    run(repo, f"{INIT} && git lfs push --all origin")
    assert len(list(remote.glob("lfs/objects/*/*/*"))) == 2
    assert_push_uploads(repo, remote, "content")
    assert_push_is_guarded(repo, bo.token)
