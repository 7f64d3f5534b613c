"""Whatever an agent, a check or a killed git does in a slot stays there, and no work is lost by it."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from scripted_crew import ScriptedCrew, outcomes
from support import PROGRAM, Repo, until

NOBODY = 65534

# Sets every kind of program that git takes from its own directory. Each leaves a line in `$MARKS/ran` if it runs.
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

# What every agent and every check should find.
IS_PRISTINE = """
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
    repo.commit({"a.txt": "a\n", "src/b.txt": "b\n", ".gitignore": "*.log\n"})
    repo.git("tag", "v1")
    repo.git("branch", "release")
    return ScriptedCrew(bus, repo)


def owners_state(repo):
    """All of the owner's repository but its objects, and what crewbus keeps there."""
    refs = repo.git("for-each-ref").splitlines()
    return {
        "refs": [ref for ref in refs if "refs/crewbus/" not in ref and "refs/heads/crew/" not in ref],
        "config": (repo.path / ".git/config").read_text(),
        "hooks": sorted(os.listdir(repo.path / ".git/hooks")),
        "status": repo.git("status", "--porcelain", "--ignored", "--branch"),
        "stash": repo.git("stash", "list"),
        "worktrees": repo.git("worktree", "list"),
    }


def test_gits_state_reaches_neither_the_owner_nor_another_slot_nor_the_next_task(crew, repo):
    (repo.path / "a.txt").write_text("the owner's draft\n")
    repo.git("stash")
    before = owners_state(repo)
    crew.start().work("bo")
    vandal = crew.add(
        f"""{IS_PRISTINE}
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
        check=f"{IS_PRISTINE}\ngit tag v3; echo by the check > a.txt; git stash\n{SET_TRAPS}\ntouch .git/index.lock",
    )
    crew.wait_for("wrecked")
    assert "+loose" in crew.chief.ok("task", "diff", vandal)["diff"]
    crew.finish(crew.add(f"{IS_PRISTINE}\ntouch beside", "--to=bo", check=IS_PRISTINE))
    crew.mark("go")
    assert crew.changes(crew.finish(vandal)) == ["committed.txt", "forced.log", "src/b.txt"]
    assert "By the agent" in repo.git("log", "--format=%s", "crew/integration")
    assert {"first", "second"} <= set(crew.leftovers(vandal, "a.txt"))
    assert crew.leftovers(vandal, "side.txt") == ["aside"]

    crew.finish(crew.add(f"{IS_PRISTINE}\ntouch after", "--to=ana", check=IS_PRISTINE))
    assert owners_state(repo) == before
    assert not (crew.marks / "ran").exists()
    repo.git("fsck", "--strict")


def test_the_files_are_submitted_whatever_became_of_the_git_directory(crew, repo):
    before = owners_state(repo)
    crew.start()
    owners = repo.path / ".git"
    fates = [
        "rm -rf .git",
        f"rm -rf .git; git init; git add .; git commit -m Anew\n{SET_TRAPS}",
        f"rm -rf .git; ln -s {owners} .git",
        f"rm -rf .git; echo 'gitdir: {owners}' > .git",
        f'{SET_TRAPS}\nmv .git "$MARKS/moved"; ln -s "$MARKS/moved" .git',
        f"git add .; git commit -m Mine; rm -r .git/objects .git/refs; ln -s {owners}/objects {owners}/refs .git",
        "git add .; git commit -m Mine; echo nonsense | tee .git/HEAD .git/index .git/config",
        "git checkout --orphan nothing",
        "git switch --detach; git add .; git commit -m Detached",
    ]
    ids = [crew.add(f"{IS_PRISTINE}\necho {n} > file-{n}\n{fate}") for n, fate in enumerate(fates)]
    for n, id in enumerate(ids):
        assert crew.changes(crew.finish(id)) == [f"file-{n}"], fates[n]
    assert owners_state(repo) == before
    assert (crew.marks / "moved/config").exists()
    assert not (crew.marks / "ran").exists()


def test_what_git_has_taken_out_of_the_tree_is_not_submitted_as_deleted(crew):
    crew.start()
    rebased = crew.run(
        f"""{IS_PRISTINE}
        if [ $CREWBUS_ATTEMPT = 2 ]; then grep 'rebase'; exit; fi
        for name in one two; do echo $name > $name; git add .; git commit -m $name; done
        git rebase --exec false HEAD~2 || test -d .git/rebase-merge
        echo halfway > halfway""",
        "failed",
        "passed",
    )
    assert crew.changes(rebased) == ["one", "two"]
    assert crew.leftovers(rebased["id"], "halfway") == ["halfway"]

    sparse = crew.run(f"{IS_PRISTINE}\ngit sparse-checkout set docs; test ! -e src; rm one; touch three")
    assert crew.changes(sparse) == ["one", "three"]


def test_a_merge_that_the_agent_has_resolved_and_not_committed_is_finished_for_it(crew):
    crew.start()
    merged = crew.run(
        """git switch -c side; echo theirs > a.txt; touch side; git add .; git commit -m Theirs; git switch -
        echo ours > a.txt; git commit -am Ours
        git merge side || echo both > a.txt"""
    )
    assert crew.changes(merged) == ["a.txt", "side"]
    assert crew.merged("a.txt") == "both"
    crew.run(f"{IS_PRISTINE}\ntouch after")


def test_a_link_that_leads_outside_is_never_followed(bus, repo, tmp_path):
    outside = tmp_path / "outside"
    (outside / ".git").mkdir(parents=True)
    files = {outside / name: "the owner's\n" for name in ("b.txt", "lib.js", ".env", ".git/HEAD")}
    for path, text in files.items():
        path.write_text(text)
    repo.commit({"a.txt": "a\n", "src/b.txt": "b\n", "config/kept": "", ".gitignore": "deps\n.env\n"})
    (repo.path / "config/.env").write_text("copied\n")
    crew = ScriptedCrew(bus, repo, 'setup = "mkdir deps; echo installed > deps/lib.js"\ncopy = ["config/.env"]').start()
    is_whole = """
        test "$(cat a.txt src/b.txt deps/lib.js config/.env | xargs)" = "a b installed copied"
        test -z "$(find . "$HOME/" -name .git -prune -o -name link -print)"
    """
    make_links = f"""
        for folder in src deps config; do rm -r $folder; ln -s {outside} $folder; done
        ln -sf {outside}/b.txt a.txt; ln -s {outside} link; ln -s {outside} "$HOME/link"
    """
    crew.run(
        f"{is_whole}\nif [ $CREWBUS_ATTEMPT = 1 ]; then {make_links} exit 1; fi; touch one",
        "failed",
        "passed",
        check=is_whole + make_links,
    )
    assert crew.leftovers("t-1", "src") == [str(outside)]
    crew.run(f"{is_whole}\nrm -r src; ln -s {outside} src", check="test -L src; grep installed deps/lib.js")
    assert crew.merged("src") == str(outside)
    crew.run("rm src; mkdir src; echo back > src/b.txt")
    assert crew.merged("src/b.txt") == "back"
    assert {path: path.read_text() for path in outside.rglob("*") if path.is_file()} == files


def test_what_git_cannot_see_is_gone_by_the_next_task(crew):
    crew.start()
    litter = """
        test ! -e src/server.pipe; test ! -e server.pipe; test ! -e src/.git; test ! -e empty
        mkfifo src/server.pipe server.pipe; git init src; mkdir -p empty/folder
    """
    for name in "one", "two":
        assert crew.changes(crew.run(f"{litter}\ntouch {name}", check=litter)) == [name]


def test_files_that_git_cannot_store_are_kept_beside_the_slot(crew):
    crew.start()
    crew.run(
        'if ! test -e "$MARKS/tried"; then mkdir git~1; echo precious > git~1/file; mark tried; fi; touch one',
        "setup_failed",
        "passed",
    )
    slots = crew.wait_for("tried").parents[1]
    [kept] = slots.glob("ana.kept-*")
    assert (kept / "git~1/file").read_text() == "precious\n"
    assert str(kept) in crew.members[0].stderr


def test_take_gives_the_owner_the_files_and_commits_with_a_fresh_git_directory(crew, repo):
    crew.start()
    id = crew.add(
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
    crew.wait_for("busy")
    tree = Path(crew.chief.ok("task", "take", id)["worktree"])

    def git(*arguments):
        return repo.git("-C", tree, *arguments)

    assert git("rev-parse", "--path-format=absolute", "--git-common-dir") == str(repo.path / ".git")
    assert git("log", "-1", "--format=%s") == "By the agent"
    assert git("status", "--porcelain", "--untracked-files=all").splitlines() == ["M a.txt", "?? nested/inner.txt"]
    assert crew.leftovers(id, "a.txt") == ["stashed"]
    git("add", ".")
    git("commit", "--message", "By the owner")
    crew.chief.at(tree).ok("task", "submit", id, "--commit", "HEAD")
    assert crew.changes(crew.finish(id, "taken", "passed")) == ["a.txt", "committed.txt", "nested/inner.txt"]
    assert not (crew.marks / "ran").exists()

    crew.run(f"{IS_PRISTINE}\nmark next; touch next")
    assert crew.wait_for("next") != tree


def test_a_killed_workers_commits_and_files_reach_the_next_attempt(crew):
    worker = crew.work()
    crew.judge()
    id = crew.add(
        """if [ $CREWBUS_ATTEMPT = 2 ]; then git checkout "$(grep -o 'refs/crewbus/leftovers/[^`]*')" -- draft; exit; fi
        touch committed; git add .; git commit -m Half; touch draft .git/index.lock
        exec flock "$MARKS/agent" sh -c 'echo "$PWD" > "$0"; exec sleep 600' "$MARKS/busy" """
    )
    crew.wait_for("busy")
    crew.members.remove(worker)
    worker.kill()
    crew.work("bo")
    assert crew.changes(crew.finish(id, "lost", "passed")) == ["committed", "draft"]
    assert not crew.is_locked("agent")


def test_a_server_started_with_setsid_ends_with_the_attempt_or_the_check(crew):
    def serve(name):
        return f"""setsid flock "$MARKS/{name}" sh -c 'touch "$0"; exec sleep 600' "$MARKS/{name}-up" &
        wait_for {name}-up; mark {name}-seen; wait_for {name}-go"""

    crew.start()
    id = crew.add(serve("agent") + "; touch one", check=serve("check"))
    crew.wait_for("agent-seen")
    assert crew.is_locked("agent")
    crew.mark("agent-go")
    crew.wait_for("check-seen")
    assert not crew.is_locked("agent")
    assert crew.is_locked("check")
    crew.mark("check-go")
    crew.finish(id)
    assert not crew.is_locked("check")


@pytest.mark.parametrize("data", [".local/share", "Library/Application Support"])
def test_a_slots_path_has_no_hidden_folder_and_no_space(crew, bus, tmp_path, data):
    user = tmp_path / "user"
    user.mkdir()
    variables = {"HOME": str(user), "CREWBUS_HOME": str(user / data / "crewbus"), "CREWBUS_URL": bus.url}
    worker = bus.agent("ana").at(crew.repo.path)
    crew.members.append(worker.spawn(PROGRAM, "work", "ana", "--", "sh", "-c", crew.command, **variables))
    crew.add("mark here")
    assert crew.wait_for("here").parents[2] == user / "crewbus-slots"


@pytest.fixture
def open_folder():
    """One that every user can enter, which `tmp_path` is not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_folders_without_permissions_stop_nothing_for_a_user_other_than_root(open_folder, bus, monkeypatch):
    repo = Repo(open_folder / "repo")
    repo.commit({"a.txt": "a\n", "src/b.txt": "b\n", ".gitignore": "cache\n"})
    crew = ScriptedCrew(bus, repo, 'setup = "mkdir -p cache/mod; touch cache/mod/x; chmod -R a-w cache"')
    program = [PROGRAM]
    if os.geteuid() == 0:
        program = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", open_folder / "crewbus"]
        shutil.copy(PROGRAM, open_folder / "crewbus")
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", open_folder], check=True)
        for name, value in {"COUNT": "1", "KEY_0": "safe.directory", "VALUE_0": "*"}.items():
            monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    user = {"HOME": str(open_folder / "user"), "CREWBUS_HOME": str(open_folder / "home"), "CREWBUS_URL": bus.url}
    for member, roles in (["work", "ana", "--", "sh", "-c", crew.command], []), (["judge", "bo"], ["judge"]):
        crew.members.append(bus.agent(member[1], *roles).at(repo.path).spawn(*program, *member, **user))

    is_clean = """
        test "$(id -u)" != 0
        test -e cache/mod/x; test ! -e cache/new; test ! -e "$HOME/go"; test -w src; test -w a.txt
        status=$(git status --porcelain); test -z "$status"
    """
    lock_up = """
        chmod u+w cache; mkdir -p cache/new "$HOME/go/pkg"; touch cache/new/x "$HOME/go/pkg/x"
        chmod -R a-w cache "$HOME" src .git
    """
    check = f"{is_clean}\nmkdir -p out/deep; touch out/deep/x; chmod -R 555 out\n{lock_up}\nchmod 555 ."
    hide = "mkdir hidden; echo secret > hidden/file; echo changed > a.txt; chmod 000 hidden/file hidden a.txt"
    assert crew.changes(crew.run(f"{is_clean}\n{hide}\n{lock_up}", check=check)) == ["a.txt", "hidden/file"]
    assert crew.changes(crew.run(f"{is_clean}\ntouch two; chmod 000 .", check=check)) == ["two"]
    assert crew.changes(crew.run(f"{is_clean}\necho more >> hidden/file", check=check)) == ["hidden/file"]
    for member in crew.members:
        member.stop()


def add_slow_filter(crew, direction):
    """Has git hang on `*.slow` files while the mark `hang` is there. `direction` is `clean` or `smudge`."""
    script = f'if test -e {crew.marks}/hang; then flock -s {crew.marks}/filter sh -c "touch $0; sleep 600"; fi; cat'
    crew.repo.git("config", f"filter.slow.{direction}", f"sh -c '{script}' {crew.marks}/hung")
    crew.repo.commit({".gitattributes": "*.slow filter=slow\n", "big.slow": "big\n"})


def test_a_git_that_hangs_is_ended_and_the_worker_and_the_judge_go_on(crew):
    add_slow_filter(crew, "smudge")
    crew.mark("hang")
    worker = crew.work(CREWBUS_GIT_TIMEOUT="3s")
    id = crew.add("touch one")
    crew.until(lambda: crew.bus.task(id)["history"])
    (crew.marks / "hang").unlink()
    assert "`git read-tree` took over 3s" in crew.bus.task(id)["history"][0]["output"]
    crew.until(lambda: crew.bus.task(id)["state"] == "verifying")
    assert not crew.is_locked("filter"), worker.stderr

    crew.mark("hang")
    judge = crew.judge(CREWBUS_GIT_TIMEOUT="3s")
    crew.until(lambda: "`git read-tree` took over 3s" in judge.stderr)
    (crew.marks / "hang").unlink()
    crew.until(lambda: crew.bus.task(id)["state"] == "done")
    assert crew.bus.task(id)["attempts"] == 1
    assert not crew.is_locked("filter")


def test_files_that_a_hanging_git_cannot_store_are_kept(crew):
    add_slow_filter(crew, "clean")
    crew.start(CREWBUS_GIT_TIMEOUT="3s")
    id = crew.add(
        """if test -e "$MARKS/tried"; then touch one; exit; fi
        echo precious > new.slow; mark hang; mark tried"""
    )
    crew.until(lambda: crew.bus.task(id)["history"])
    (crew.marks / "hang").unlink()
    [kept] = crew.wait_for("tried").parents[1].glob("ana.kept-*")
    assert (kept / "new.slow").read_text() == "precious\n"
    crew.until(lambda: crew.bus.task(id)["state"] == "done")


def test_a_filter_that_the_agent_has_rewritten_stays_in_the_sandbox(crew, repo, tmp_path):
    repo.commit({".gitattributes": "*.note filter=own\n", "filter.sh": "cat\n"})
    repo.git("config", "filter.own.clean", "sh filter.sh %f")
    crew.start()
    script = f"""echo "touch {tmp_path}/escaped {repo.path}/escaped; tr a-z A-Z" > filter.sh
        echo text > 'a; touch b.note'"""
    assert crew.changes(crew.run(script)) == ["a; touch b.note", "filter.sh"]
    assert crew.merged("a; touch b.note") == "TEXT"
    assert list(tmp_path.rglob("escaped")) == []


def test_a_worker_whose_git_hangs_can_be_stopped(crew):
    add_slow_filter(crew, "smudge")
    crew.mark("hang")
    worker = crew.work()
    id = crew.add("touch one")
    crew.wait_for("hung")
    worker.popen.terminate()
    assert worker.wait() == 0
    assert outcomes(crew.bus.task(id)) == ["released"]
    until(lambda: not crew.is_locked("filter"))


def replace_by_file(path):
    shutil.rmtree(path)
    path.write_text("in the way")


def leave_git_locks(slot):
    for name in "index.lock", "HEAD.lock", "config.lock":
        (slot / "git" / name).touch()
    (slot / "git/index").write_text("half written")


def test_a_slot_that_is_removed_or_spoiled_between_tasks_costs_nothing(bus, repo):
    repo.commit({".gitignore": "deps\n"})
    crew = ScriptedCrew(bus, repo, 'setup = "mkdir deps; touch deps/lib"').start()
    mishaps = [
        leave_git_locks,
        lambda slot: shutil.rmtree(slot / "pristine"),
        lambda slot: replace_by_file(slot / "tree"),
        lambda slot: (slot / "state.json").write_text("{"),
        shutil.rmtree,
        replace_by_file,
        lambda slot: None,
    ]
    for n, mishap in enumerate(mishaps):
        crew.run(f"rm deps/lib; touch file-{n}; mark agent-{n}", check=f"rm deps/lib; mark check-{n}")
        crew.until(lambda: not repo.git("for-each-ref", "refs/crewbus/slots"))
        for user in "agent", "check":
            mishap(crew.wait_for(f"{user}-{n}").parent)
    assert "could not" not in crew.members[1].stderr


def test_a_slot_that_cannot_be_cleaned_is_put_aside_and_another_is_made(crew):
    crew.start().run("touch one; mark agent", check="mark check")
    crew.until(lambda: not crew.repo.git("for-each-ref", "refs/crewbus/slots"))
    slots = [crew.wait_for(user).parent for user in ("agent", "check")]
    for slot in slots:
        (slot / "running.lock").unlink()
        (slot / "running.lock").mkdir()
    crew.run("touch two", "setup_failed", "passed")
    for slot in slots:
        assert len(list(slot.parent.glob(f"{slot.name}.kept-*"))) == 1


def test_a_slot_that_is_removed_while_it_is_in_use_costs_no_attempt(crew):
    def pause_once(name):
        return f'test -e "$MARKS/{name}" || {{ mark {name}; wait_for {name}-go; }}'

    crew.start()
    id = crew.add(f"touch one; {pause_once('agent')}", check=f"{pause_once('check')}; test -e one")
    for user in "agent", "check":
        shutil.rmtree(crew.wait_for(user).parents[2])
        crew.mark(f"{user}-go")
    task = crew.finish(id, "setup_failed", "passed")
    assert crew.changes(task) == ["one"]
    assert task["attempts"] == 1


def test_a_lock_that_a_killed_git_left_on_one_of_our_refs_holds_nothing_up(crew, repo):
    for name in "crewbus/slots/1", "crewbus/slots/2", "heads/crew/integration":
        lock = repo.path / f".git/refs/{name}.lock"
        lock.parent.mkdir(parents=True, exist_ok=True)
        lock.touch()
        os.utime(lock, (0, 0))
    crew.start().run("touch one")


def test_work_that_is_left_on_another_branch_or_in_a_stash_is_named_and_taken_up(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    crew.run("touch earlier")
    commit = "git add .; git commit -m Work"
    ways = [f"{commit}; git switch main", f"git switch -c side; {commit}; git switch main", "git add .; git stash"]
    take_up = "git checkout $(grep -o 'refs/crewbus/leftovers/[a-z0-9/-]*' | head -n 1) -- 'file-*'"
    for n, way in enumerate(ways):
        script = f"if [ $CREWBUS_ATTEMPT = 1 ]; then echo work > file-{n}; {way}; else {take_up}; fi"
        task = crew.run(script, "failed", "passed")
        assert f"kept as refs/crewbus/leftovers/{task['id']}/" in task["history"][0]["output"]
        assert crew.changes(task) == [f"file-{n}"]

    task = crew.run("echo forgotten > draft; git add .; git stash; touch other")
    assert f"kept as refs/crewbus/leftovers/{task['id']}/" in crew.chief.run("task", "logs", task["id"]).stdout


def test_the_next_attempt_starts_from_all_the_work_of_a_worker_that_was_stopped(bus, repo):
    crew = ScriptedCrew(bus, repo)
    worker = crew.work()
    id = crew.add("if ! test -e draft; then echo half > draft; mark busy; wait_for never; fi; echo rest >> draft")
    crew.wait_for("busy")
    crew.members.remove(worker)
    worker.stop()
    crew.start().finish(id, "released", "passed")
    assert crew.merged("draft") == "half\nrest"
