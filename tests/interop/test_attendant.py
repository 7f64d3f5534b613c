"""Who can reach a session's attendant, and when none is started."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from harnesses import HARNESSES
from model import Model, Say, Tool
from sessions import context, denial
from support import PATIENCE, PROGRAM, Process, until


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
def test_hooks_and_tools_work_where_unix_sockets_are_refused(bus, project, session, tmp_path):
    launcher = f"{sys.executable} {Path(__file__).with_name('no_unix_sockets.py')}"
    (shim := tmp_path / "bin/crewbus").parent.mkdir()
    shim.write_text(f'#!/bin/sh\nexec {launcher} {PROGRAM} "$@"\n')
    shim.chmod(0o755)
    agent = session("claude-code", project.path, PATH=f"{shim.parent}:{os.environ['PATH']}")
    probe = agent.sh(f"{launcher} {sys.executable} -c 'import socket; socket.socket(socket.AF_UNIX)'")
    assert "PermissionError" in probe.stderr

    assert "You are claude-1" in context(agent.start())
    agent.edit("a.txt")
    assert agent.tool("lease_acquire", resources=["b.txt"])["ok"]
    assert bus.holders() == {"a.txt": "claude-1", "b.txt": "claude-1"}


def test_a_connection_without_the_secret_gets_nothing_and_delays_no_hook(bus, project, session):
    bus.agent("bo").at(project.path).ok("lease", "acquire", "a.txt", "--ttl", "1h")
    agent = session("claude-code", project.path)
    agent.start()
    [badge] = (bus.home / "sessions").glob("*.json")
    assert badge.stat().st_mode & 0o077 == 0
    address = json.loads(badge.read_text())["address"]

    def reply_to(secret):
        with socket.create_connection(("127.0.0.1", address["port"]), PATIENCE) as connection:
            connection.sendall(f'{secret}"Mcp"\n'.encode())
            with contextlib.suppress(ConnectionResetError):
                return connection.recv(100)
        return b""

    assert reply_to("0" * len(address["secret"])) == b""
    assert reply_to(address["secret"]) == b"null\n"
    with contextlib.ExitStack() as silent:
        # Served in turn, these would outlast the hook's timeout many times.
        for _ in range(100):
            silent.enter_context(socket.create_connection(("127.0.0.1", address["port"]), PATIENCE))
        assert "leased to bo" in denial(agent.before_edit("a.txt"))


@pytest.mark.parametrize("harness", HARNESSES)
def test_in_a_slot_with_no_identity_nothing_is_started(project, session, harness, tmp_path):
    project.configure("hooks.strict = true")
    reviewer = session(harness, project.path, CREWBUS_SLOT="1", CREWBUS_HOME=str(home := tmp_path / "empty"))
    assert [reviewer.start(), reviewer.before_edit("a.txt")] == [{}, {}]
    assert reviewer.tool("brief")["error"]["code"] == "forbidden"
    assert reviewer.sh("crewbus status").returncode == 4
    assert not home.exists()


def test_in_a_slot_an_agent_starts_no_bus(repo, session, tmp_path):
    agent = session("claude-code", repo.path, CREWBUS_SLOT="1", CREWBUS_AGENT="ana")
    assert "no bus has been started" in agent.start()["systemMessage"]
    assert not (tmp_path / "home/bus.json").exists()


def test_claude_code_as_a_reviewer_leaves_no_process_behind(bus, project, tmp_path):
    chief = bus.chief.at(project.path)
    task = chief.ok("task", "add", "Change a.txt")["task"]["id"]
    chief.spawn(PROGRAM, "work", "ana", "--chief", "--", "sh", "-c", "echo new > a.txt")
    until(lambda: bus.task(task)["state"] == "verifying")
    claude = HARNESSES["claude-code"]
    # Every process inherits this, by which it can be found.
    mark = uuid.uuid4().hex
    with Model([Tool("brief"), Say("VERDICT: pass")]) as model:
        env = claude.setup(tmp_path / "user", model.url, path=[PROGRAM.parent])
        env |= {"CREWBUS_HOME": str(bus.home), "GIT_CONFIG_GLOBAL": os.devnull, "LC_TEST_MARK": mark}
        command = [PROGRAM, "judge", "--chief", "--until-idle", "--", "claude", "-p", "--allowedTools=mcp__crewbus"]
        bus.processes.append(judge := Process(command, env, project.path, bus.logs))
        assert judge.wait() == 0, judge.stderr
        assert model.told("has no access to the bus"), "the project's settings were not loaded"
    assert bus.task(task)["state"] == "done"

    def survivors():
        listing = subprocess.run(["ps", "axeww"], capture_output=True, text=True, check=True).stdout
        return [line for line in listing.splitlines() if mark in line]

    until(lambda: not survivors())
