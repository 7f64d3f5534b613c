"""What goes into a task's commit, and what sends a result back before it is committed."""

import pytest

from scripted_crew import ScriptedCrew
from support import write_file

AS_AGENT = "git config user.name A; git config user.email a@example.com"
# The two halves are apart here, so that scanners do not take this file for a leak.
MADE_UP_TOKEN = "ghp_" + "Zx81Qm40Lk27Vb93Ty56Rn12Wc78Hd34Fs09"


def first_failure(crew, script, *flags):
    """Runs a task whose first attempt runs `script` and must fail. Returns the reason."""
    task_id = crew.add_task(f"test $CREWBUS_ATTEMPT = 1 || wait_for never\n{script}", *flags)
    [attempt] = crew.wait_until(lambda: crew.bus.task(task_id)["history"])
    assert attempt["outcome"] == "failed", attempt
    return attempt["output"]


@pytest.mark.parametrize("commits_it", [False, True])
def test_a_copied_file_is_never_committed(bus, repo, commits_it):
    repo.commit({".gitignore": ".env\n"})
    write_file(repo.path / ".env", "PASSWORD=made-up\n")
    crew = ScriptedCrew(bus, repo, 'copy = [".env"]').start()
    commit = f"{AS_AGENT}; git add -A; git commit -m All" if commits_it else ""
    task = crew.run_task(f"test -e .env; echo dist > .gitignore; {commit}")
    assert crew.changed_files(task) == [".gitignore"]


def test_a_mass_of_build_output_is_sent_back_with_its_paths(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    reason = first_failure(crew, "mkdir dist; cd dist; seq 3000 | xargs touch; truncate -s 110M app.bin")
    assert "dist/" in reason and "app.bin" in reason
    assert repo.git("log", "--all", "--format=%h", "--", "dist") == ""


def test_the_settings_raise_the_limits(bus, repo):
    crew = ScriptedCrew(bus, repo, "submissions.max_new_files = 600\nsubmissions.max_file_size = '20MB'").start()
    task = crew.run_task("seq 550 | xargs touch; truncate -s 15M model.bin")
    assert len(crew.changed_files(task)) == 551


def test_an_unfinished_merge_fails_the_attempt(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    script = f"""{AS_AGENT}; start=$(git rev-parse HEAD)
        git checkout -b side; echo side > README.md; git commit -am Side
        git checkout -; echo own > README.md; git commit -am Own; git merge side || true"""
    reason = first_failure(crew, script)
    assert "README.md" in reason and "conflict" in reason


def test_a_secret_sends_the_result_back_and_is_not_quoted(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    reason = first_failure(crew, f"set +x; echo 'token = \"{MADE_UP_TOKEN}\"' > settings.py; touch other")
    assert "settings.py" in reason and MADE_UP_TOKEN not in reason

    # The next attempt begins with the rest of the work.
    crew.wait_until(lambda: repo.git("for-each-ref", "refs/heads/crew/task/t-1/2"))
    assert repo.git("diff", "--name-only", "main", "crew/task/t-1/2") == "other"
    assert repo.git("log", "--branches", "-S", MADE_UP_TOKEN) == ""


def test_a_file_that_is_dirty_straight_after_checkout_is_not_the_agents_change(bus, repo):
    (repo.path / "run.bat").write_bytes(b"echo one\r\necho two\r\n")
    repo.git("add", "run.bat")
    repo.commit({".gitattributes": "*.bat text eol=crlf\n"})
    crew = ScriptedCrew(bus, repo).start()
    for script in ("touch one run.bat", f"{AS_AGENT}; touch two run.bat; git add -A; git commit -m All"):
        assert "run.bat" not in crew.changed_files(crew.run_task(script))


def test_a_file_that_the_task_names_is_committed_although_git_ignores_it(bus, repo):
    repo.commit({".gitignore": "lib/\n"})
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.script_next_task("mkdir -p web/lib; touch web/lib/dates.js web/lib/cache web/page.js")
    crew.chief.add_task("Dates", "--files", "web/lib/dates.js")
    assert crew.changed_files(crew.wait_for_merge(task_id)) == ["web/lib/dates.js", "web/page.js"]


@pytest.mark.parametrize("base", ["main", "$start"])
def test_work_that_the_agent_commits_and_moves_away_from_is_submitted(bus, repo, base):
    crew = ScriptedCrew(bus, repo).start()
    script = (
        f"{AS_AGENT}; start=$(git rev-parse HEAD); touch work; git add work; git commit -m Work; git checkout {base}"
    )
    assert crew.changed_files(crew.run_task(script)) == ["work"]
