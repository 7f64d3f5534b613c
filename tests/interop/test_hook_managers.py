"""The guards beside the real husky, lefthook, pre-commit and Git LFS, which all want git's hooks."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import PATIENCE, TOOLS, until


@dataclass(frozen=True)
class Manager:
    install: str
    files: dict[str, str]
    """Its settings. Each hook adds its name to the file `$RAN`."""


def record(hook):
    return f"sh -c 'echo {hook} >> $RAN'"


HOOKS = ["pre-commit", "pre-push"]
PRE_COMMIT_HOOKS = [
    {"id": hook, "name": hook, "entry": record(hook), "language": "system", "always_run": True, "stages": [hook]}
    for hook in HOOKS
]
MANAGERS = {
    "husky": Manager("husky", {f".husky/{hook}": record(hook) for hook in HOOKS}),
    "lefthook": Manager(
        "lefthook install",
        {"lefthook.yml": json.dumps({hook: {"commands": {"record": {"run": record(hook)}}} for hook in HOOKS})},
    ),
    "pre-commit": Manager(
        "pre-commit install -t pre-commit -t pre-push",
        {".pre-commit-config.yaml": json.dumps({"repos": [{"repo": "local", "hooks": PRE_COMMIT_HOOKS}]})},
    ),
}
each_manager = pytest.mark.parametrize("manager", MANAGERS.values(), ids=MANAGERS)

# What version 0.1.0 wrote.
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
def tools(environment, monkeypatch, tmp_path):
    for directory in TOOLS / "npm/node_modules/.bin", Path(sys.executable).parent:
        monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    for name in "CI", "HUSKY", "LEFTHOOK":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    monkeypatch.setenv("RAN", str(tmp_path / "ran"))


@pytest.fixture
def remote(repo, tmp_path):
    repo.git("init", "--quiet", "--bare", path := tmp_path / "remote")
    repo.git("remote", "add", "origin", path.as_uri())
    repo.git("push", "--quiet", "origin", "main")
    return path


def attempt(repo, command, **variables):
    options = {"env": os.environ | variables, "stdin": subprocess.DEVNULL, "timeout": PATIENCE}
    return subprocess.run(command, shell=True, cwd=repo.path, capture_output=True, text=True, **options)


def run(repo, command):
    done = attempt(repo, command)
    assert done.returncode == 0, done.stdout + done.stderr


def init(repo):
    run(repo, "crewbus init --yes --harness claude-code")


def adopt(repo, manager):
    """Commits its settings, and has `npm install` install it."""
    package = json.dumps({"scripts": {"prepare": manager.install}})
    repo.commit(manager.files | {"package.json": package, ".npmrc": "package-lock=false\naudit=false\noffline=true\n"})


def hook_files(repo):
    paths = [*repo.path.glob(".git/hooks/**/*"), *repo.path.glob(".husky/**/*")]
    return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in paths}


def assert_commit_is_guarded(repo):
    refused = attempt(repo, "echo more >> leased.txt && git add leased.txt && git commit -m Mine")
    assert refused.returncode == 1 and "leased.txt is leased to bo" in refused.stdout + refused.stderr, refused
    run(repo, "git rm -qf leased.txt")


def assert_push_is_guarded(repo, token):
    refused = attempt(repo, "git push origin HEAD:refs/heads/crew/integration", CREWBUS_TOKEN=token)
    assert refused.returncode != 0 and "has been asked" in refused.stdout + refused.stderr, refused


@pytest.fixture
def bo(bus, repo):
    """An agent that holds `leased.txt`."""
    agent = bus.agent("bo").at(repo.path)
    agent.ok("lease", "acquire", "leased.txt", "--ttl", "1h")
    return agent


@each_manager
@pytest.mark.parametrize("first", ["init", "manager"])
def test_the_guards_and_a_manager_s_hooks_both_run_after_each_install(repo, remote, bo, manager, first, tmp_path):
    adopt(repo, manager)
    if first == "manager":
        run(repo, "npm install")
    init(repo)
    if first == "init":
        # husky moves git to another directory, so no hook of ours is left to notice.
        run(repo, "npm install && crewbus status" if manager.install == "husky" else "npm install")
    for number in range(3):
        assert_commit_is_guarded(repo)
        (tmp_path / "ran").write_text("")
        repo.commit({"free.txt": str(number)})
        assert_push_is_guarded(repo, bo.token)
        repo.git("push", "origin", "main")
        assert (tmp_path / "ran").read_text().split() == HOOKS
        run(repo, "npm install")


@each_manager
def test_a_session_restores_the_guards_before_its_next_command(repo, remote, bus, session, manager):
    adopt(repo, manager)
    init(repo)
    agent = session("claude-code", repo.path)
    agent.start()
    for _ in range(2):
        assert agent.shell("npm install").returncode == 0
        # The hook cannot see what this runs, so only git's own hook can refuse it.
        refused = agent.shell("echo 'push origin HEAD:main' | xargs git")
        assert refused.returncode != 0 and "has been asked" in refused.stdout + refused.stderr


def test_an_idle_session_restores_the_guards_when_the_owner_installs_husky(repo, bo, session):
    adopt(repo, MANAGERS["husky"])
    init(repo)
    session("claude-code", repo.path).start()
    run(repo, "npm install")
    until(lambda: "crewbus" in (repo.path / ".husky/_/pre-commit").read_text())
    assert_commit_is_guarded(repo)


def test_a_worktree_in_which_husky_has_not_run_is_guarded_and_stays_clean(repo, bo, session):
    adopt(repo, MANAGERS["husky"])
    run(repo, "npm install")
    init(repo)
    agent = session("claude-code", worktree := repo.worktree("topic"))
    assert agent.shell("git status --porcelain").stdout == ""
    assert "leased to bo" in agent.shell("touch leased.txt && git add leased.txt && git commit -m Mine").stderr
    run(repo, "crewbus init --undo --yes")
    assert not (worktree / ".husky/_").exists()


@each_manager
@pytest.mark.parametrize("is_restored", [False, True])
@pytest.mark.parametrize("own_hook", [None, "#!/bin/sh\ntrue\n", "#!/usr/bin/env python3\n"])
def test_undo_leaves_the_hooks_as_the_manager_alone_would_have(repo, manager, is_restored, own_hook):
    adopt(repo, manager)
    if own_hook:
        (repo.path / ".git/hooks/pre-commit").write_text(own_hook)
        (repo.path / ".git/hooks/pre-commit").chmod(0o755)
    run(repo, f"cp -a . ../copy && {manager.install}")
    expected = hook_files(repo)
    run(repo, "rm -r .git .husky/_ 2>/dev/null; cp -a ../copy/.git .git")

    init(repo)
    run(repo, manager.install)
    if is_restored:
        run(repo, "crewbus git-hook post-index-change")
        assert "crewbus" in (repo.path / repo.git("rev-parse", "--git-path", "hooks/pre-commit")).read_text()
    run(repo, "crewbus init --undo --yes && touch new.txt && git add new.txt")
    assert hook_files(repo) == expected


def test_hooks_that_are_committed_are_changed_only_by_init(repo, bus):
    init(repo)
    repo.commit({".githooks/pre-commit": "#!/bin/sh\n"})
    run(repo, "git config core.hooksPath .githooks && crewbus status")
    assert repo.git("status", "--porcelain", ".githooks") == ""


def assert_push_uploads(repo, remote, text):
    repo.commit({"large.bin": text})
    repo.git("push", "origin", "main")
    assert repo.git("show", "HEAD:large.bin").startswith("version https://git-lfs")
    assert list(remote.glob(f"lfs/objects/*/*/{hashlib.sha256(text.encode()).hexdigest()}"))


INIT = "crewbus init --yes --harness claude-code"
INSTALL = "git lfs install --local"
FILTERS = "git lfs install --local --skip-repo"
TRACK = "git lfs track '*.bin'"
ATTRIBUTES = "echo '*.bin filter=lfs -text' > .gitattributes"


@pytest.mark.parametrize(
    "steps",
    [
        [INSTALL, TRACK, INIT],
        [INIT, INSTALL, TRACK],
        [INIT, FILTERS, TRACK],
        [INIT, FILTERS, ATTRIBUTES],
        [INSTALL, TRACK, INIT, "git lfs update --force"],
    ],
    ids=["before-init", "install", "track", "automatic", "forced"],
)
def test_lfs_installs_its_hooks_and_a_push_is_guarded_and_uploads(repo, remote, bo, steps):
    run(repo, " && ".join(steps))
    assert_push_uploads(repo, remote, "first")
    assert "git lfs post-checkout" in (repo.path / ".git/hooks/post-checkout").read_text()
    run(repo, INSTALL)
    assert_push_is_guarded(repo, bo.token)
    assert_push_uploads(repo, remote, "second")

    run(repo, "crewbus init --undo --yes")
    undone = hook_files(repo)
    run(repo, "git lfs update --force")
    assert hook_files(repo) == undone


def test_lfs_uploads_though_our_hook_is_in_a_directory_that_is_committed(repo, remote, bo):
    run(repo, f"git config core.hooksPath .githooks && {INIT} && {FILTERS} && {TRACK}")
    assert_push_uploads(repo, remote, "content")
    assert_push_is_guarded(repo, bo.token)


def test_init_mends_a_clone_in_which_an_earlier_version_blocked_lfs(repo, remote, bo):
    init(repo)
    (repo.path / ".git/hooks/pre-push").write_text(OLD_PRE_PUSH)
    run(repo, f"{FILTERS} && {TRACK}")
    repo.commit({"lost.bin": "lost", "large.bin": "lost too"})
    repo.git("push", "origin", "main")
    assert not list(remote.glob("lfs/objects/*/*/*"))

    run(repo, f"{INIT} && git lfs push --all origin")
    assert len(list(remote.glob("lfs/objects/*/*/*"))) == 2
    assert_push_uploads(repo, remote, "content")
    assert_push_is_guarded(repo, bo.token)
