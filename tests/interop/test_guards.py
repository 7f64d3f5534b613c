"""What an agent may not do without the Chief's approval.

The harness's hook denies a command before it runs. Git's hooks and `crewbus` itself refuse what that hook cannot see.
"""

import json
import subprocess

from support import CONFIG_FILE, PROGRAM, wait_until


def decide_only_escalation(bus, label):
    """Decides the one open escalation, and returns it."""
    [escalation] = bus.escalations()
    bus.chief.ok("decide", escalation["escalation_id"], label)
    return escalation


def test_a_commit_of_a_leased_file_is_refused_and_only_the_chief_is_shown_the_override(bus, project, start_session):
    holder = start_session("codex", project.worktree("one"))
    other = start_session("claude-code", project.worktree("two"))
    holder.edit("a.txt")

    refused = other.shell("echo x > a.txt && git commit -am Mine")
    assert refused.returncode == 1
    assert "a.txt is leased to codex-1" in refused.stderr
    assert "--no-verify" not in refused.stderr
    assert "skips git's hooks" in other.denied_shell("git commit --no-verify -am Mine")

    (project.path / "a.txt").write_text("The Chief's\n")
    refused = subprocess.run(["git", "commit", "-am", "Mine"], cwd=project.path, capture_output=True, text=True)
    assert refused.returncode == 1
    assert "git commit --no-verify" in refused.stderr
    project.git("commit", "--no-verify", "-am", "Mine")

    # In the worktree of the session that holds the lease, the Chief needs no override.
    project.git("-C", holder.directory, "commit", "-am", "What my session has edited here")


def test_an_approval_is_for_one_exact_command_once(bus, project, start_session, tmp_path):
    remote = tmp_path / "remote"
    project.git("init", "--quiet", "--bare", remote)
    project.git("remote", "add", "origin", remote)
    session = start_session("gemini", project.worktree("topic"))
    assert session.shell("git push origin topic").returncode == 0

    # Two tries raise one escalation.
    for _ in range(2):
        assert "The Chief has been asked" in session.denied_shell("git push origin topic:main")
    escalation = decide_only_escalation(bus, "approve")
    assert escalation["escalation_type"] == "irreversible_action_approval"
    assert escalation["situation"]["summary"] == "gemini-1 asks to run: git push origin topic:main"

    # The approval does not cover another command.
    assert "has been asked" in session.denied_shell("git push --force origin topic:main")
    decide_only_escalation(bus, "refuse")
    assert "The Chief refused" in session.denied_shell("git push --force origin topic:main")

    assert session.shell("git push origin topic:main").returncode == 0
    assert project.git("-C", remote, "rev-parse", "main") == project.git("rev-parse", "topic")
    assert "has been asked" in session.denied_shell("git push origin topic:main")


def test_a_command_listed_as_irreversible_needs_approval_and_its_secret_is_redacted(bus, project, start_session):
    project.configure('irreversible = ["touch deployed"]')
    (project.path / CONFIG_FILE).write_text("# An agent has emptied this.\n")
    session = start_session("codex", project.path, DEPLOY_KEY="hunter2hunter2")
    command = "K=hunter2hunter2 touch deployed"

    assert "listed as irreversible" in session.denied_shell(command)
    escalation = decide_only_escalation(bus, "approve")
    assert escalation["situation"]["summary"].endswith("K=[secret] touch deployed")

    assert session.shell(command).returncode == 0
    assert (project.path / "deployed").exists()


def test_a_script_cannot_move_or_push_the_guarded_branches_and_the_chief_can(bus, project, start_session, tmp_path):
    project.git("init", "--quiet", "--bare", tmp_path / "remote")
    session = start_session("claude-code", project.worktree("topic"))
    main_before = project.git("rev-parse", "main")
    session.start()
    # A mistake in the uncommitted settings must not switch the guards off.
    (project.path / CONFIG_FILE).write_text("half typed")
    everyday_work = "git commit -q --allow-empty -m Mine && git gc -q && git stash -q"
    assert session.run_without_hooks(everyday_work).returncode == 0

    for command in [
        "git update-ref refs/heads/main HEAD",
        "git branch crew/integration",
        "git push ../remote HEAD:refs/heads/main",
    ]:
        refused = session.run_without_hooks(command)
        assert refused.returncode != 0, command
        assert "has been asked" in refused.stderr, command
        escalation = decide_only_escalation(bus, "approve")
        assert escalation["situation"]["summary"].endswith(command)
    assert project.git("rev-parse", "main") == main_before
    assert not project.git("branch", "--list", "crew/*")

    # The agent can run a command that was approved, and the Chief needs no approval.
    assert session.run_without_hooks("git branch crew/integration").returncode == 0
    project.git("merge", "--ff-only", "topic")


def test_an_agent_needs_approval_to_use_the_chief_flag_in_a_session_or_under_run(bus, project, start_session):
    session = start_session("claude-code", project.path)
    session.start()
    assert "uses the Chief's authority" in session.denied_shell("crewbus --chief agent add eve")

    # The agent can neither approve its own request nor remove the guards.
    escalation_id = bus.escalations()[0]["escalation_id"]
    for flag in ["", "--chief"]:
        refused = session.run_without_hooks(f"crewbus --json decide {escalation_id} approve {flag}")
        assert refused.returncode == 3
        assert json.loads(refused.stdout)["error"]["code"] == "forbidden"
    assert session.run_without_hooks("crewbus init --undo --yes").returncode == 3

    bus.chief.ok("decide", escalation_id, "approve")
    assert session.shell("crewbus --chief agent add eve").returncode == 0
    # One of the refused commands above has raised an escalation too.
    decide_only_escalation(bus, "refuse")

    script = "until crewbus --chief agent add mallory; do sleep 0.2; done"
    process = bus.chief.spawn(PROGRAM, "run", "ana", "--chief", "--", "sh", "-c", script)
    wait_until(bus.escalations)
    assert bus.chief.refused("agent", "show", "mallory")["code"] == "unknown_agent"

    escalation = decide_only_escalation(bus, "approve")
    assert escalation["situation"]["summary"] == "ana asks to run: crewbus --chief agent add mallory"
    assert process.wait() == 0
    assert bus.chief.ok("agent", "show", "mallory")
