"""What an agent may not do without the Chief: through the hook, and beneath it."""

import json
import subprocess

from support import PROGRAM, until


def answer(bus, label):
    [question] = bus.questions()
    bus.chief.ok("decide", question["escalation_id"], label)
    return question


def test_a_commit_of_someone_else_s_file_is_refused_and_only_the_chief_is_shown_the_override(bus, project, session):
    holder, other = session("codex", project.worktree("one")), session("claude-code", project.worktree("two"))
    holder.edit("a.txt")
    refused = other.shell("echo x > a.txt && git commit -am Mine")
    assert refused.returncode == 1 and "a.txt is leased to codex-1" in refused.stderr
    assert "--no-verify" not in refused.stderr and "skips git's hooks" in other.shell("git commit --no-verify -am Mine")

    (project.path / "a.txt").write_text("The Chief's\n")
    refused = subprocess.run(["git", "commit", "-am", "Mine"], cwd=project.path, capture_output=True, text=True)
    assert refused.returncode == 1 and "git commit --no-verify" in refused.stderr
    project.git("commit", "--no-verify", "-am", "Mine")
    project.git("-C", holder.directory, "commit", "-am", "What my session has edited here")


def test_an_approval_is_for_one_exact_command_once(bus, project, session, tmp_path):
    project.git("init", "--quiet", "--bare", remote := tmp_path / "remote")
    project.git("remote", "add", "origin", remote)
    agent = session("gemini", project.worktree("topic"))
    assert agent.shell("git push origin topic").returncode == 0
    for _ in range(2):
        assert "The Chief has been asked" in agent.shell("git push origin topic:main")
    question = answer(bus, "approve")
    assert question["escalation_type"] == "irreversible_action_approval"
    assert question["situation"]["summary"] == "gemini-1 asks to run: git push origin topic:main"
    assert "has been asked" in agent.shell("git push --force origin topic:main")
    answer(bus, "refuse")
    assert "The Chief refused" in agent.shell("git push --force origin topic:main")
    assert agent.shell("git push origin topic:main").returncode == 0
    assert project.git("-C", remote, "rev-parse", "main") == project.git("rev-parse", "topic")
    assert "has been asked" in agent.shell("git push origin topic:main")


def test_a_listed_command_waits_for_the_chief_and_its_secret_stays_out_of_the_ledger(bus, project, session):
    project.configure('irreversible = ["touch deployed"]')
    (project.path / ".crewbus/config.toml").write_text("# An agent has emptied this.\n")
    agent, command = session("codex", project.path, DEPLOY_KEY="hunter2hunter2"), "K=hunter2hunter2 touch deployed"
    assert "listed as irreversible" in agent.shell(command)
    assert answer(bus, "approve")["situation"]["summary"].endswith("K=[secret] touch deployed")
    assert agent.shell(command).returncode == 0 and (project.path / "deployed").exists()


def test_a_script_cannot_move_or_push_the_guarded_branches_and_the_chief_can(bus, project, session, tmp_path):
    project.git("init", "--quiet", "--bare", tmp_path / "remote")
    agent, before = session("claude-code", project.worktree("topic")), project.git("rev-parse", "main")
    agent.start()
    (project.path / ".crewbus/config.toml").write_text("half typed")
    assert agent.sh("git commit -q --allow-empty -m Mine && git gc -q && git stash -q").returncode == 0
    for command in "update-ref refs/heads/main HEAD", "branch crew/integration", "push ../remote HEAD:refs/heads/main":
        refused = agent.sh(f"git {command}")
        assert refused.returncode != 0 and "has been asked" in refused.stderr, command
        assert answer(bus, "approve")["situation"]["summary"].endswith(f"git {command}")
    assert project.git("rev-parse", "main") == before and not project.git("branch", "--list", "crew/*")
    assert agent.sh("git branch crew/integration").returncode == 0
    project.git("merge", "--ff-only", "topic")


def test_an_agent_cannot_use_the_chief_s_flag_in_a_session_or_under_a_wrapper(bus, project, session):
    agent = session("claude-code", project.path)
    agent.start()
    assert "uses the Chief's authority" in agent.shell("crewbus --chief agent add eve")
    own = bus.questions()[0]["escalation_id"]
    for flags in "", "--chief":
        refused = agent.sh(f"crewbus --json decide {own} approve {flags}")
        assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (3, "forbidden")
    assert agent.sh("crewbus init --undo --yes").returncode == 3
    bus.chief.ok("decide", own, "approve")
    assert agent.shell("crewbus --chief agent add eve").returncode == 0
    answer(bus, "refuse")

    script = "until crewbus --chief agent add mallory; do sleep 0.2; done"
    wrapped = bus.chief.spawn(PROGRAM, "run", "ana", "--chief", "--", "sh", "-c", script)
    until(bus.questions)
    assert bus.chief.refused("agent", "show", "mallory")["code"] == "unknown_agent"
    assert answer(bus, "approve")["situation"]["summary"] == "ana asks to run: crewbus --chief agent add mallory"
    assert wrapped.wait() == 0 and bus.chief.ok("agent", "show", "mallory")
