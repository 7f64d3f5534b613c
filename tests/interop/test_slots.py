"""Whatever an agent or a check does in its slot stays there, and loses no work."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from scripted_crew import ScriptedCrew
from support import NOBODY_ID, PROGRAM, Repo, link_or_copy

# A script that sets every hook and setting through which git can run a program. If one runs, it writes `$MARKS/ran`.
SET_TRAPS = """
trap_file=$(git rev-parse --absolute-git-dir)/trap
printf '#!/bin/sh\\necho "$0 $*" >> %s/ran\\nexit 1\\n' "$MARKS" > "$trap_file"
chmod +x "$trap_file"
mkdir .git/more-hooks
for hook in pre-commit post-commit post-checkout post-merge post-index-change reference-transaction; do
    cp "$trap_file" .git/hooks/$hook
    cp "$trap_file" .git/more-hooks/$hook
done
echo '* filter=trap diff=trap merge=trap' > .git/info/attributes
for key in filter.trap.clean filter.trap.smudge diff.trap.textconv diff.external merge.trap.driver core.pager \\
    core.alternateRefsCommand gpg.program core.fsmonitor; do
    git config $key "$trap_file"
done
git config alias.lg "!$trap_file"
git config commit.gpgSign true
git config core.hooksPath "$PWD/.git/more-hooks"
git config --global alias.lg "!$trap_file"
"""

# A script that fails unless the slot's git state is as new, which is how every agent and check should find it.
ASSERT_CLEAN_GIT = """
status=$(git status --porcelain --ignored)
test -z "$status"
test -z "$(git stash list)"
test -z "$(ls .git/hooks)"
test -z "$(git config --get-regexp 'trap|alias|hookspath|fsmonitor')"
test "$(git for-each-ref --format='%(refname:short)' refs/heads | grep -v ^crew/ | xargs)" = "main release"
test "$(git tag)" = v1
for name in index.lock rebase-merge MERGE_HEAD; do test ! -e .git/$name; done
"""


@pytest.fixture
def crew(bus, repo):
    """A crew, not yet started, in a repository with the tag `v1` and the branch `release`."""
    repo.commit({"a.txt": "a\n", "src/b.txt": "b\n", ".gitignore": "*.log\n"})
    repo.git("tag", "v1")
    repo.git("branch", "release")
    return ScriptedCrew(bus, repo)


def owner_git_state(repo):
    """Returns the state of the owner's repository, without its objects and without the refs of crewbus."""
    refs = repo.git("for-each-ref").splitlines()
    return {
        "refs": [ref for ref in refs if "refs/crewbus/" not in ref and "refs/heads/crew/" not in ref],
        "config": (repo.path / ".git/config").read_text(),
        "hooks": sorted(os.listdir(repo.path / ".git/hooks")),
        "status": repo.git("status", "--porcelain", "--ignored", "--branch"),
        "stash": repo.git("stash", "list"),
        "worktrees": repo.git("worktree", "list"),
    }


def test_a_slots_git_state_reaches_neither_the_owner_nor_another_slot_nor_the_next_task(crew, repo):
    (repo.path / "a.txt").write_text("the owner's draft\n")
    repo.git("stash")
    before = owner_git_state(repo)
    crew.start().start_worker("bo")

    messy_id = crew.add_task(
        f"""{ASSERT_CLEAN_GIT}
        echo first > a.txt; git stash
        echo second > a.txt; git stash
        git switch -c side; echo aside > side.txt; git add .; git commit -m Aside; git switch -
        git branch -D release; git branch -f main HEAD~1; git tag -d v1; git tag v2
        echo committed > committed.txt; echo forced > forced.log; git add -f .; git commit -m "By the agent"
        git gc --prune=now
        echo loose > src/b.txt; echo ignored > ignored.log
        {SET_TRAPS}
        touch .git/index.lock .git/HEAD.lock .git/packed-refs.lock
        mark wrecked; wait_for go""",
        "--to=ana",
        check=f"""{ASSERT_CLEAN_GIT}
        git tag v3; echo by the check > a.txt; git stash
        {SET_TRAPS}
        touch .git/index.lock""",
    )
    crew.wait_for_mark("wrecked")
    assert "+loose" in crew.chief.ok("task", "diff", messy_id)["diff"]
    crew.wait_for_merge(crew.add_task(f"{ASSERT_CLEAN_GIT}\ntouch beside", "--to=bo", check=ASSERT_CLEAN_GIT))

    crew.set_mark("go")
    task = crew.wait_for_merge(messy_id)
    assert crew.changed_files(task) == ["committed.txt", "forced.log", "src/b.txt"]
    assert "By the agent" not in repo.git("log", "--format=%s", "crew/integration")
    crew.wait_until(lambda: "By the agent" in repo.git("log", "--format=%s", "--glob=refs/crewbus/unmerged"))
    assert {"first", "second"} <= set(crew.leftover_lines(messy_id, "a.txt"))
    assert crew.leftover_lines(messy_id, "side.txt") == ["aside"]

    crew.wait_for_merge(crew.add_task(f"{ASSERT_CLEAN_GIT}\ntouch after", "--to=ana", check=ASSERT_CLEAN_GIT))
    assert owner_git_state(repo) == before
    assert not (crew.marks / "ran").exists()
    repo.git("fsck", "--strict")


def test_the_files_are_submitted_whatever_the_agent_does_to_the_git_directory(crew, repo):
    before = owner_git_state(repo)
    crew.start()
    owner_git = repo.path / ".git"
    git_changes = [
        "rm -rf .git",
        f"rm -rf .git; git init; git add .; git commit -m Anew\n{SET_TRAPS}",
        f"rm -rf .git; ln -s {owner_git} .git",
        f"rm -rf .git; echo 'gitdir: {owner_git}' > .git",
        f'{SET_TRAPS}\nmv .git "$MARKS/moved"; ln -s "$MARKS/moved" .git',
        f"git add .; git commit -m Mine; rm -r .git/objects .git/refs; ln -s {owner_git}/objects {owner_git}/refs .git",
        "git add .; git commit -m Mine; echo nonsense | tee .git/HEAD .git/index .git/config",
        "git checkout --orphan nothing",
        "git switch --detach; git add .; git commit -m Detached",
    ]

    task_ids = []
    for number, git_change in enumerate(git_changes):
        task_ids.append(crew.add_task(f"{ASSERT_CLEAN_GIT}\necho {number} > file-{number}\n{git_change}"))

    for number, task_id in enumerate(task_ids):
        task = crew.wait_for_merge(task_id)
        assert crew.changed_files(task) == [f"file-{number}"], git_changes[number]
    assert owner_git_state(repo) == before
    assert (crew.marks / "moved/config").exists()
    assert not (crew.marks / "ran").exists()


def test_files_that_a_rebase_or_a_sparse_checkout_hides_are_not_submitted_as_deleted(crew):
    crew.start()

    rebased = crew.run_task(
        f"""{ASSERT_CLEAN_GIT}
        if [ $CREWBUS_ATTEMPT = 2 ]; then grep 'rebase'; exit; fi
        for name in one two; do echo $name > $name; git add .; git commit -m $name; done
        git rebase --exec false HEAD~2 || test -d .git/rebase-merge
        echo halfway > halfway""",
        outcomes=["failed", "passed"],
    )
    assert crew.changed_files(rebased) == ["one", "two"]
    assert crew.leftover_lines(rebased["id"], "halfway") == ["halfway"]

    sparse = crew.run_task(f"{ASSERT_CLEAN_GIT}\ngit sparse-checkout set docs; test ! -e src; rm one; touch three")
    assert crew.changed_files(sparse) == ["one", "three"]


def test_a_merge_that_the_agent_resolved_but_did_not_commit_is_completed(crew):
    crew.start()

    merged = crew.run_task(
        """git switch -c side; echo theirs > a.txt; touch side; git add .; git commit -m Theirs; git switch -
        echo ours > a.txt; git commit -am Ours
        git merge side || echo both > a.txt"""
    )
    assert crew.changed_files(merged) == ["a.txt", "side"]
    assert crew.merged_text("a.txt") == "both"

    crew.run_task(f"{ASSERT_CLEAN_GIT}\ntouch after")


def test_a_symbolic_link_out_of_the_slot_is_never_followed(bus, repo, tmp_path):
    outside = tmp_path / "outside"
    (outside / ".git").mkdir(parents=True)
    files = {outside / name: "the owner's\n" for name in ("b.txt", "lib.js", ".env", ".git/HEAD")}
    for path, text in files.items():
        path.write_text(text)
    repo.commit({"a.txt": "a\n", "src/b.txt": "b\n", "config/kept": "", ".gitignore": "deps\n.env\n"})
    (repo.path / "config/.env").write_text("copied\n")
    crew = ScriptedCrew(bus, repo, 'setup = "mkdir deps; echo installed > deps/lib.js"\ncopy = ["config/.env"]').start()
    assert_intact = """
        test "$(cat a.txt src/b.txt deps/lib.js config/.env | xargs)" = "a b installed copied"
        test -z "$(find . "$HOME/" -name .git -prune -o -name link -print)"
    """
    make_links = f"""
        for folder in src deps config; do rm -r $folder; ln -s {outside} $folder; done
        ln -sf {outside}/b.txt a.txt; ln -s {outside} link; ln -s {outside} "$HOME/link"
    """

    crew.run_task(
        f"{assert_intact}\nif [ $CREWBUS_ATTEMPT = 1 ]; then {make_links} exit 1; fi; touch one",
        outcomes=["failed", "passed"],
        check=assert_intact + make_links,
    )
    assert crew.leftover_lines("t-1", "src") == [str(outside)]

    crew.run_task(f"{assert_intact}\nrm -r src; ln -s {outside} src", check="test -L src; grep installed deps/lib.js")
    assert crew.merged_text("src") == str(outside)
    crew.run_task("rm src; mkdir src; echo back > src/b.txt")
    assert crew.merged_text("src/b.txt") == "back"

    assert {path: path.read_text() for path in outside.rglob("*") if path.is_file()} == files


def test_pipes_empty_folders_and_nested_repositories_are_gone_by_the_next_task(crew):
    crew.start()
    check_then_litter = """
        test ! -e src/server.pipe; test ! -e server.pipe; test ! -e src/.git; test ! -e empty
        mkfifo src/server.pipe server.pipe; git init src; mkdir -p empty/folder
    """

    for name in ["one", "two"]:
        task = crew.run_task(f"{check_then_litter}\ntouch {name}", check=check_then_litter)
        assert crew.changed_files(task) == [name]


def test_files_that_git_cannot_store_are_kept_beside_the_slot(crew):
    crew.start()

    crew.run_task(
        'if ! test -e "$MARKS/tried"; then mkdir git~1; echo precious > git~1/file; mark tried; fi; touch one',
        outcomes=["setup_failed", "passed"],
    )

    slots = crew.wait_for_mark("tried").parents[1]
    [kept] = slots.glob("ana.kept-*")
    assert (kept / "git~1/file").read_text() == "precious\n"
    assert str(kept) in crew.processes[0].stderr


def test_task_take_gives_the_owner_the_files_and_commits_with_a_fresh_git_directory(crew, repo):
    crew.start()
    task_id = crew.add_task(
        f"""echo stashed > a.txt; git stash
        echo committed > committed.txt; git add .; git commit -m "By the agent"
        echo draft > a.txt
        git init nested; cd nested; echo inner > inner.txt
        {SET_TRAPS}
        cd ..
        {SET_TRAPS}
        touch .git/index.lock
        mark busy; wait_for never"""
    )
    crew.wait_for_mark("busy")

    tree = Path(crew.chief.ok("task", "take", task_id)["worktree"])

    def git(*arguments):
        return repo.git("-C", tree, *arguments)

    assert git("rev-parse", "--path-format=absolute", "--git-common-dir") == str(repo.path / ".git")
    assert git("log", "-1", "--format=%s") == "By the agent"
    assert git("status", "--porcelain", "--untracked-files=all").splitlines() == ["M a.txt", "?? nested/inner.txt"]
    assert crew.leftover_lines(task_id, "a.txt") == ["stashed"]

    git("add", ".")
    git("commit", "--message", "By the owner")
    crew.chief.at(tree).ok("task", "submit", task_id, "--commit", "HEAD")
    task = crew.wait_for_merge(task_id, outcomes=["taken", "passed"])
    assert crew.changed_files(task) == ["a.txt", "committed.txt", "nested/inner.txt"]
    assert not (crew.marks / "ran").exists()

    crew.run_task(f"{ASSERT_CLEAN_GIT}\nmark next; touch next")
    assert crew.wait_for_mark("next") != tree


def test_a_killed_workers_commits_and_files_reach_the_next_attempt(crew):
    worker = crew.start_worker()
    crew.start_judge()
    task_id = crew.add_task(
        """if [ $CREWBUS_ATTEMPT = 2 ]; then git checkout "$(grep -o 'refs/crewbus/leftovers/[^`]*')" -- draft; exit; fi
        touch committed; git add .; git commit -m Half; touch draft .git/index.lock
        exec flock "$MARKS/agent" sh -c 'echo "$PWD" > "$0"; exec sleep 600' "$MARKS/busy" """
    )
    crew.wait_for_mark("busy")

    crew.processes.remove(worker)
    worker.kill()
    crew.start_worker("bo")

    task = crew.wait_for_merge(task_id, outcomes=["lost", "passed"])
    assert crew.changed_files(task) == ["committed", "draft"]
    assert not crew.is_locked("agent")


def test_a_server_started_with_setsid_ends_with_the_attempt_or_the_check(crew):
    def serve(name):
        return f"""setsid flock "$MARKS/{name}" sh -c 'touch "$0"; exec sleep 600' "$MARKS/{name}-up" &
        wait_for {name}-up; mark {name}-seen; wait_for {name}-go"""

    crew.start()
    task_id = crew.add_task(serve("agent") + "; touch one", check=serve("check"))

    crew.wait_for_mark("agent-seen")
    assert crew.is_locked("agent")

    crew.set_mark("agent-go")
    crew.wait_for_mark("check-seen")
    assert not crew.is_locked("agent")
    assert crew.is_locked("check")

    crew.set_mark("check-go")
    crew.wait_for_merge(task_id)
    assert not crew.is_locked("check")


@pytest.mark.parametrize("data", [".local/share", "Library/Application Support"])
def test_a_slots_path_has_no_hidden_folder_and_no_space(crew, bus, tmp_path, data):
    user_home = tmp_path / "user"
    user_home.mkdir()
    variables = {"HOME": str(user_home), "CREWBUS_HOME": str(user_home / data / "crewbus"), "CREWBUS_URL": bus.url}
    worker = bus.agent("ana").at(crew.repo.path)
    crew.processes.append(worker.spawn(PROGRAM, "work", "ana", "--", "sh", "-c", crew.agent_command, **variables))

    crew.add_task("mark here")

    assert crew.wait_for_mark("here").parents[2] == user_home / "crewbus-slots"


@pytest.fixture
def open_folder():
    """A folder that every user can enter, unlike `tmp_path`."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_read_only_and_unreadable_folders_do_not_stop_a_crew_that_is_not_root(open_folder, bus, monkeypatch):
    repo = Repo(open_folder / "repo")
    repo.commit({"a.txt": "a\n", "src/b.txt": "b\n", ".gitignore": "cache\n"})
    crew = ScriptedCrew(bus, repo, 'setup = "mkdir -p cache/mod; touch cache/mod/x; chmod -R a-w cache"')
    program: list[object] = [PROGRAM]
    if os.geteuid() == 0:
        program = ["setpriv", f"--reuid={NOBODY_ID}", f"--regid={NOBODY_ID}", "--clear-groups", open_folder / "crewbus"]
        subprocess.run(["chown", "-R", f"{NOBODY_ID}:{NOBODY_ID}", open_folder], check=True)
        # This comes after `chown`, which would change the owner of the original through a hard link.
        link_or_copy(PROGRAM.resolve(), open_folder / "crewbus")
        for name, value in {"COUNT": "1", "KEY_0": "safe.directory", "VALUE_0": "*"}.items():
            monkeypatch.setenv(f"GIT_CONFIG_{name}", value)

    variables = {"HOME": str(open_folder / "user"), "CREWBUS_HOME": str(open_folder / "home"), "CREWBUS_URL": bus.url}
    ana = bus.agent("ana").at(repo.path)
    crew.processes.append(ana.spawn(*program, "work", "ana", "--", "sh", "-c", crew.agent_command, **variables))
    bo = bus.agent("bo", "judge").at(repo.path)
    crew.processes.append(bo.spawn(*program, "judge", "bo", **variables))

    assert_clean = """
        test "$(id -u)" != 0
        test -e cache/mod/x; test ! -e cache/new; test ! -e "$HOME/go"; test -w src; test -w a.txt
        status=$(git status --porcelain); test -z "$status"
    """
    make_read_only = """
        chmod u+w cache; mkdir -p cache/new "$HOME/go/pkg"; touch cache/new/x "$HOME/go/pkg/x"
        chmod -R a-w cache "$HOME" src .git
    """
    check = f"{assert_clean}\nmkdir -p out/deep; touch out/deep/x; chmod -R 555 out\n{make_read_only}\nchmod 555 ."
    make_unreadable = (
        "mkdir hidden; echo secret > hidden/file; echo changed > a.txt; chmod 000 hidden/file hidden a.txt"
    )

    task = crew.run_task(f"{assert_clean}\n{make_unreadable}\n{make_read_only}", check=check)
    assert crew.changed_files(task) == ["a.txt", "hidden/file"]
    task = crew.run_task(f"{assert_clean}\ntouch two; chmod 000 .", check=check)
    assert crew.changed_files(task) == ["two"]
    task = crew.run_task(f"{assert_clean}\necho more >> hidden/file", check=check)
    assert crew.changed_files(task) == ["hidden/file"]

    for process in crew.processes:
        process.stop()
