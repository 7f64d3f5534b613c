"""The crew in repositories with submodules, Git LFS, partial clones and the owner's own git settings."""

import copy
import hashlib
import shutil
from pathlib import Path

import pytest

from scripted_crew import ScriptedCrew
from support import Repo

ALLOW_FILE_URLS = ("-c", "protocol.file.allow=always")
LFS_ATTRIBUTES = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
# A script that fails unless both submodules are checked out and unchanged.
ASSERT_SUBMODULES = """
test "$(cat lib/lib.txt lib/inner/inner.txt | xargs)" = "lib inner"
status=$(git status --porcelain); test -z "$status"
test "$(git submodule status --recursive | grep -c '^ ')" = 2
"""


def clone(origin, path, *flags):
    """Clones `origin` to `path`, and returns the clone as a `Repo`."""
    origin.git("clone", "--quiet", *flags, origin.path.as_uri(), path)
    repo = copy.copy(origin)
    repo.path = path
    repo.git("config", "user.name", "Test")
    repo.git("config", "user.email", "test@example.com")
    return repo


def add_submodule(repo, other, path):
    repo.git(*ALLOW_FILE_URLS, "submodule", "add", "--quiet", f"../{other.path.name}", path)
    repo.git("commit", "--quiet", "--message", f"Add {path}")


@pytest.fixture
def lib(repo, tmp_path):
    """Gives `repo` the submodule `lib`, which has the submodule `inner`. Returns the remote of `lib`."""
    inner = Repo(tmp_path / "inner")
    inner.commit({"inner.txt": "inner\n"})
    lib = Repo(tmp_path / "lib")
    lib.commit({"lib.txt": "lib\n"})
    add_submodule(lib, inner, "inner")
    repo.commit({".gitignore": "__pycache__/\n"})
    add_submodule(repo, lib, "lib")
    repo.git(*ALLOW_FILE_URLS, "submodule", "update", "--quiet", "--init", "--recursive")
    return lib


def test_submodules_come_from_the_owners_copies_for_setup_agents_and_checks(bus, repo, lib, tmp_path):
    for remote in ["lib", "inner"]:
        shutil.rmtree(tmp_path / remote)
    setup = 'setup = "git submodule update --init --recursive && test -e lib/inner/inner.txt"'
    crew = ScriptedCrew(bus, repo, setup).start()
    damage_submodules = "echo spoiled | tee lib/lib.txt lib/inner/new; rm -r lib/inner/.git lib/inner/inner.txt"

    for name in ["one", "two"]:
        script = f"""{ASSERT_SUBMODULES}
            git submodule update --init --recursive
            for folder in lib lib/inner; do mkdir $folder/__pycache__; touch $folder/__pycache__/a.pyc; done
            touch {name}"""
        task = crew.run_task(script, check=ASSERT_SUBMODULES + damage_submodules)
        assert crew.changed_files(task) == [name]

    crew.ship()
    assert repo.git("status", "--porcelain") == ""


def test_submodules_that_the_owner_has_not_checked_out_are_fetched(bus, repo, lib, tmp_path):
    owner_repo = clone(repo, tmp_path / "clone")
    crew = ScriptedCrew(bus, owner_repo).start()

    crew.run_task(f"{ASSERT_SUBMODULES}\ntouch one", check=ASSERT_SUBMODULES)

    assert list((owner_repo.path / "lib").iterdir()) == []


def test_an_edit_inside_a_submodule_fails_the_attempt_and_is_kept(bus, repo, lib):
    crew = ScriptedCrew(bus, repo).start()
    commit_inside = "git -C lib commit -am Inside"
    # Each pair is the file that the agent edits, and what it does afterwards.
    edits = [
        ("lib/lib.txt", "true"),
        ("lib/new.txt", "true"),
        ("lib/inner/inner.txt", "true"),
        ("lib/lib.txt", commit_inside),
        ("lib/lib.txt", f"{commit_inside}; git commit -am 'Move the submodule'"),
        ("lib/inner/inner.txt", f"git -C lib/inner commit -am Inside; {commit_inside}; git commit -am Move"),
        ("lib/lib.txt", "rm -rf lib/.git .git"),
    ]

    for number, (path, afterwards) in enumerate(edits):
        # Two tasks that fail with the same message would look like a fault of the worker, so each has a number.
        task = crew.run_task(
            f"""{ASSERT_SUBMODULES}
            echo outer > file-{number}
            if [ $CREWBUS_ATTEMPT = 1 ]; then echo edit-{number} > {path}; {afterwards}
            else grep 'in the submodule lib'; fi""",
            outcomes=["failed", "passed"],
        )
        assert path in task["history"][0]["output"]
        assert crew.changed_files(task) == [f"file-{number}"]
        assert crew.leftover_lines(task["id"], path) == [f"edit-{number}"]
        assert crew.leftover_lines(task["id"], f"file-{number}") == ["outer"]
    assert repo.git("status", "--porcelain") == ""


def test_a_stash_or_a_branch_inside_a_submodule_fails_the_attempt(bus, repo, lib):
    crew = ScriptedCrew(bus, repo).start()
    on_a_branch = "git switch -c side; git commit -am Inside; git checkout --detach HEAD~"

    for number, put_aside in enumerate(["git stash", on_a_branch]):
        task = crew.run_task(
            f"""touch file-{number}; cd lib
            if [ $CREWBUS_ATTEMPT = 1 ]; then echo edit > lib.txt; {put_aside}; else git branch unchanged; fi""",
            outcomes=["failed", "passed"],
        )
        assert "a stash or a branch of its own in the submodule lib" in task["history"][0]["output"]
        assert crew.changed_files(task) == [f"file-{number}"]


def test_a_submodule_can_be_moved_to_a_published_commit_or_removed_but_not_added(bus, repo, lib):
    published = lib.commit({"lib.txt": "newer\n"})
    crew = ScriptedCrew(bus, repo)
    mirror = crew.marks / "mirror"
    lib.git("clone", "--quiet", "--bare", ".", mirror)
    crew.start()

    is_newer = 'test "$(cat lib/lib.txt lib/inner/inner.txt | xargs)" = "newer inner"'
    moved = crew.run_task(f"git -C lib fetch {mirror} main; git -C lib checkout FETCH_HEAD", check=is_newer)
    assert crew.changed_files(moved) == ["lib"]
    crew.ship()
    assert repo.git("rev-parse", "main:lib") == published

    add = f"git -c protocol.file.allow=always submodule add {mirror} other; echo mine > other/mine"
    added = crew.run_task(
        f"{is_newer}\nif [ $CREWBUS_ATTEMPT = 1 ]; then {add}; fi; touch one", outcomes=["failed", "passed"]
    )
    assert "the submodule other" in added["history"][0]["output"]
    assert crew.changed_files(added) == ["one"]
    assert crew.leftover_lines(added["id"], "other/mine") == ["mine"]
    assert repo.git("status", "--porcelain") == "M lib"
    crew.ship()

    task = crew.run_task("git rm -f lib", check="test ! -e lib")
    assert crew.changed_files(task) == [".gitmodules", "lib"]
    crew.run_task("test ! -e lib; touch two")


def test_a_submodule_that_the_owner_adds_survives_the_repair_of_a_conflict(bus, repo, tmp_path):
    Repo(tmp_path / "lib")
    crew = ScriptedCrew(bus, repo).start()
    # The owner's commit conflicts with this task, which therefore goes back to the worker.
    script = "if test -e shared; then test -e lib/README.md; echo both > shared; else echo crew > shared; fi"
    task_id = crew.run_task(script)["id"]

    repo.git(*ALLOW_FILE_URLS, "submodule", "add", "--quiet", "../lib", "lib")
    repo.commit({"shared": "owner\n"})
    crew.wait_until(lambda: len(bus.task(task_id)["history"]) == 3)

    task = crew.wait_for_merge(task_id, ["passed", "returned", "passed"])
    assert crew.changed_files(task) == ["shared"]
    assert repo.git("rev-parse", "crew/integration:lib") == repo.git("rev-parse", "main:lib")


def test_task_take_hands_over_an_edit_inside_a_submodule_without_the_agents_git_settings(bus, repo, lib):
    crew = ScriptedCrew(bus, repo).start()
    trap = 'git -C lib config core.fsmonitor "touch $MARKS/ran"'
    task_id = crew.add_task(f"echo edited > lib/lib.txt; {trap}; mark busy; wait_for never")
    crew.wait_for_mark("busy")

    crew.chief.ok("task", "diff", task_id)
    tree = Path(crew.chief.ok("task", "take", task_id)["worktree"])

    assert repo.git("-C", tree, "status", "--porcelain") == "M lib"
    assert repo.git("-C", tree / "lib", "diff", "--name-only") == "lib.txt"
    assert not (crew.marks / "ran").exists()


def test_a_repository_that_the_agent_made_is_submitted_as_plain_files(bus, repo):
    repo.commit({"src/a.txt": "a\n", "tool": "a script\n"})
    crew = ScriptedCrew(bus, repo)
    mirror = crew.marks / "mirror"
    repo.git("clone", "--quiet", "--bare", ".", mirror)
    crew.start()
    make = 'make() { git init "$1"; echo "$1" > "$1/file"; git -C "$1" add .; git -C "$1" commit -m Inner; }'
    # Each script, and the files that its task should change.
    cases = {
        "git init unborn; touch unborn/file": ["unborn/file"],
        "make deep/app; make deep/app/plugin": ["deep/app/file", "deep/app/plugin/file"],
        "make staged; git add .": ["staged/file"],
        "make committed; git add .; git commit -m Outer": ["committed/file"],
        "make src": ["src/file"],
        "rm tool; make tool": ["tool", "tool/file"],
        f"git clone {mirror} cloned; rm -r cloned/src cloned/.crewbus": ["cloned/README.md", "cloned/tool"],
    }

    task_ids = {}
    for script in cases:
        task_ids[script] = crew.add_task(f"{make}\n{script}")

    for script, files in cases.items():
        task = crew.wait_for_merge(task_ids[script])
        assert crew.changed_files(task) == files, script
    assert "160000" not in repo.git("ls-tree", "-r", "--format=%(objectmode)", "crew/integration")


def test_a_worktree_that_the_agent_left_is_not_merged_as_a_copy_of_the_project(bus, repo):
    repo.commit({".gitignore": "ignored/\n"})
    crew = ScriptedCrew(bus, repo).start()

    task = crew.run_task(
        """git worktree add ignored/tree; touch one
        if [ $CREWBUS_ATTEMPT = 1 ]; then git worktree add trees/side; echo draft > trees/side/draft; fi""",
        outcomes=["failed", "passed"],
    )

    assert "the git worktree trees/side" in task["history"][0]["output"]
    assert crew.changed_files(task) == ["one"]
    assert crew.leftover_lines(task["id"], "trees/side/draft") == ["draft"]


def test_a_link_to_an_unpublished_repository_is_not_merged_when_the_agent_submits_it(bus, repo, lib):
    crew = ScriptedCrew(bus, repo).start()
    submit = "git add .; git commit -m Outer; crewbus task submit $CREWBUS_TASK_ID --commit HEAD; wait_for never"

    task = crew.run_task(
        f"""if [ $CREWBUS_ATTEMPT = 2 ]; then git rm --cached app; echo inner > app/file; exit; fi
        git init app; echo inner > app/file; git -C app add .; git -C app commit -m Inner; {submit}""",
        outcomes=["rejected", "passed"],
    )
    assert "app is committed as a link" in task["history"][0]["output"]
    assert crew.changed_files(task) == ["app/file"]

    moved_id = crew.add_task(f"echo edited > lib/lib.txt; git -C lib commit -am Inside; {submit}")
    reason = crew.wait_until(lambda: (bus.task(moved_id).get("submission") or {}).get("needs_review"))
    assert "the submodule lib" in reason
    assert crew.wait_until(lambda: crew.leftover_lines(moved_id, "lib/lib.txt")) == ["edited"]


def lfs_object_path(store, text):
    """Returns where Git LFS keeps a file with this text, in the git directory `store`."""
    digest = hashlib.sha256(text.encode()).hexdigest()
    return store / "lfs/objects" / digest[:2] / digest[2:4] / digest


@pytest.fixture
def lfs_remote(repo, tmp_path):
    """A bare remote of `repo`, which keeps `*.bin` in Git LFS."""
    repo.git("lfs", "install", "--local")
    repo.commit({".gitattributes": LFS_ATTRIBUTES, "old.bin": "old\n"})
    remote = tmp_path / "remote"
    repo.git("init", "--quiet", "--bare", "--initial-branch=main", remote)
    repo.git("remote", "add", "origin", remote.as_uri())
    repo.git("push", "--quiet", "origin", "main")
    return remote


def test_lfs_files_have_their_content_in_a_slot_and_new_ones_reach_the_owner_and_the_remote(bus, repo, lfs_remote):
    crew = ScriptedCrew(bus, repo).start()

    crew.run_task(
        """test "$(cat old.bin)" = old
        git lfs pull
        echo stashed > old.bin; git stash; test "$(cat old.bin)" = old
        echo draft > committed.bin; git add .; git commit -m Draft
        echo committed > committed.bin; git commit -am Final
        echo changed > old.bin; echo new > new.bin
        git lfs track '*.dat'; echo tracked > tracked.dat""",
        check='test "$(cat old.bin new.bin committed.bin tracked.dat | xargs)" = "changed new committed tracked"',
    )
    crew.run_task("test $(cat new.bin) = new; echo orphan > orphan.bin; git add .; git commit -m Mine; rm -r .git/lfs")
    crew.ship()
    repo.git("push", "--quiet", "origin", "main")

    files = {
        "old.bin": "changed",
        "new.bin": "new",
        "committed.bin": "committed",
        "tracked.dat": "tracked",
        "orphan.bin": "orphan",
    }
    for name, text in files.items():
        assert (repo.path / name).read_text() == f"{text}\n"
        assert repo.git("show", f"main:{name}").startswith("version https://git-lfs")
        assert lfs_object_path(lfs_remote, f"{text}\n").exists()
    # The agent's own commits do not ship, so neither does what only they had.
    assert not lfs_object_path(lfs_remote, "draft\n").exists()
    assert lfs_object_path(repo.path / ".git", "draft\n").exists()
    assert lfs_object_path(repo.path / ".git", "stashed\n").exists()
    assert repo.git("status", "--porcelain") == ""


def test_an_lfs_file_that_the_owner_has_not_downloaded_is_fetched(bus, repo, lfs_remote):
    lfs_object_path(repo.path / ".git", "old\n").unlink()
    crew = ScriptedCrew(bus, repo).start()

    crew.run_task("cp old.bin copy.txt")

    assert crew.merged_text("copy.txt") == "old"


def test_lfs_files_in_a_submodule_are_fetched_with_the_owners_global_filter(bus, repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    assets = Repo(tmp_path / "assets")
    assets.git("lfs", "install")
    assets.commit({".gitattributes": LFS_ATTRIBUTES, "logo.bin": "logo\n"})
    add_submodule(repo, assets, "assets")
    crew = ScriptedCrew(bus, clone(repo, tmp_path / "clone")).start()

    crew.run_task("cp assets/logo.bin copy.txt", check="cmp assets/logo.bin copy.txt")

    assert crew.merged_text("copy.txt") == "logo"


def test_the_owners_git_settings_break_nothing(bus, repo):
    repo.commit({"app/a.txt": "a\n", "docs/b.txt": "b\n"})
    crew = ScriptedCrew(bus, repo)
    repo.git("sparse-checkout", "set", "app", ".crewbus")
    settings = {
        "merge.verifySignatures": "true",
        "commit.cleanup": "strip",
        "merge.ff": "false",
        "branch.main.mergeOptions": "--squash",
        "color.ui": "always",
        "log.showSignature": "true",
        "status.branch": "true",
        "diff.noprefix": "true",
    }
    for key, value in settings.items():
        repo.git("config", key, value)
    crew.start()

    title = "#12 is mended"
    script = "echo more | tee -a docs/b.txt app/a.txt"
    crew.run_task(script, check="grep more docs/b.txt", title=title)
    repo.commit({"app/owners.txt": ""})
    crew.wait_until(lambda: not repo.git("rev-list", "crew/integration..main"))

    taken_id = crew.add_task("echo draft > docs/draft.txt; mark busy; wait_for never", title="# Taken")
    crew.wait_for_mark("busy")
    tree = Path(crew.chief.ok("task", "take", taken_id)["worktree"])
    repo.git("-C", tree, "add", ".")
    repo.git("-C", tree, "commit", "--message", "By the owner")
    crew.chief.at(tree).ok("task", "submit", taken_id, "--commit", "HEAD")
    task = crew.wait_for_merge(taken_id, outcomes=["taken", "passed"])
    assert crew.changed_files(task) == ["docs/draft.txt"]

    assert [task["title"] for task in crew.chief.ok("ship")["tasks"]] == [title, "# Taken"]
    crew.ship()
    assert title in repo.git("log", "--format=%s").splitlines()
    assert repo.git("show", "main:docs/b.txt") == "b\nmore"
    assert (repo.path / "app/a.txt").read_text() == "a\nmore\n"
    assert not (repo.path / "docs").exists()
    assert repo.git("status", "--porcelain") == ""


@pytest.mark.parametrize("flags", ["--depth=1", "--filter=blob:none --sparse", "--filter=tree:0 --sparse"])
def test_slots_have_every_file_when_the_owners_clone_is_shallow_or_partial(bus, repo, tmp_path, flags):
    for text in ["first", "second"]:
        repo.commit({"docs/a.txt": f"{text}\n", f"{text}/b.txt": f"{text} b\n"})
    repo.git("config", "uploadpack.allowFilter", "true")
    owner_repo = clone(repo, tmp_path / "clone", *flags.split())
    if "--sparse" in flags:
        owner_repo.git("sparse-checkout", "set", ".crewbus")
    crew = ScriptedCrew(bus, owner_repo, 'repository = "shop"').start()

    script = "git log --oneline; echo third >> docs/a.txt; git commit -am Third; echo new > first/new.txt"
    task = crew.run_task(script, check="grep second docs/a.txt; grep first first/b.txt")
    assert crew.changed_files(task) == ["docs/a.txt", "first/new.txt"]
    crew.wait_until(lambda: "Third" in owner_repo.git("log", "--format=%s", "--glob=refs/crewbus/unmerged"))

    crew.ship()
    assert owner_repo.git("show", "main:docs/a.txt") == "second\nthird"
