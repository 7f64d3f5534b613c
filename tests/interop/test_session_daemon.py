"""The daemon that the hooks start for each session: who can reach it, and when it is not started."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from fake_session import added_context, denial_reason
from harnesses import HARNESSES
from model_steps import McpTool, Say
from scripted_model import ScriptedModel
from support import PROGRAM, TIMEOUT_SECONDS, wait_until, write_executable


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has seccomp")
def test_hooks_and_tools_work_where_unix_sockets_are_refused(bus, project, start_session, tmp_path):
    launcher = f"{sys.executable} {Path(__file__).with_name('no_unix_sockets.py')}"
    shim = write_executable(tmp_path / "bin/crewbus", f'#!/bin/sh\nexec {launcher} {PROGRAM} "$@"\n')
    session = start_session("claude-code", project.path, PATH=f"{shim.parent}:{os.environ['PATH']}")
    probe = session.run_without_hooks(f"{launcher} {sys.executable} -c 'import socket; socket.socket(socket.AF_UNIX)'")
    assert "PermissionError" in probe.stderr

    assert "You are claude-1" in added_context(session.start())
    session.edit("a.txt")
    assert session.call_tool("lease_acquire", resources=["b.txt"])["ok"]
    assert bus.file_holders() == {"a.txt": "claude-1", "b.txt": "claude-1"}


def test_a_connection_without_the_secret_gets_no_reply_and_delays_no_hook(bus, project, start_session):
    bus.agent("bo").at(project.path).ok("lease", "acquire", "a.txt", "--ttl", "1h")
    session = start_session("claude-code", project.path)
    session.start()
    [session_file] = (bus.home / "sessions").glob("*.json")
    assert session_file.stat().st_mode & 0o077 == 0
    address = json.loads(session_file.read_text())["address"]

    def connect():
        return socket.create_connection(("127.0.0.1", address["port"]), TIMEOUT_SECONDS)

    def reply_to(secret):
        with connect() as connection:
            connection.sendall(f'{secret}"Mcp"\n'.encode())
            try:
                return connection.recv(100)
            except ConnectionResetError:
                return b""

    assert reply_to("0" * len(address["secret"])) == b""
    assert reply_to(address["secret"]) == b"null\n"

    with contextlib.ExitStack() as silent_connections:
        # If the daemon served these one at a time, they would take many times as long as the hook's timeout.
        for _ in range(100):
            silent_connections.enter_context(connect())
        assert "leased to bo" in denial_reason(session.before_edit("a.txt"))


@pytest.mark.parametrize("harness", HARNESSES)
def test_a_session_in_a_slot_with_no_identity_starts_nothing(project, start_session, harness, tmp_path):
    project.configure("hooks.strict = true")
    home = tmp_path / "empty"
    reviewer = start_session(harness, project.path, CREWBUS_SLOT="1", CREWBUS_HOME=str(home))

    assert reviewer.start() == {}
    assert reviewer.before_edit("a.txt") == {}
    assert reviewer.call_tool("brief")["error"]["code"] == "forbidden"
    assert reviewer.run_without_hooks("crewbus status").returncode == 4
    assert not home.exists()


def test_an_agent_in_a_slot_starts_no_bus(repo, start_session, tmp_path):
    session = start_session("claude-code", repo.path, CREWBUS_SLOT="1", CREWBUS_AGENT="ana")

    assert "no bus has been started" in session.start()["systemMessage"]
    assert not (tmp_path / "home/bus.json").exists()


def processes_with(text):
    """Returns the lines of `ps` for the processes that have this text in an argument or a variable."""
    listing = subprocess.check_output(["ps", "axeww"], text=True)
    return [line for line in listing.splitlines() if text in line]


def test_claude_code_as_a_reviewer_leaves_no_process_behind(bus, project, tmp_path):
    chief = bus.chief.at(project.path)
    task_id = chief.add_task("Change a.txt")
    chief.spawn(PROGRAM, "work", "ana", "--chief", "--", "sh", "-c", "echo new > a.txt")
    wait_until(lambda: bus.task(task_id)["state"] == "verifying")
    # Every process of the review inherits this in a variable, so it can be found.
    marker = uuid.uuid4().hex

    with ScriptedModel([McpTool("brief"), Say("VERDICT: pass")]) as model:
        env = HARNESSES["claude-code"].prepare_home(tmp_path / "user", model.url, path=[PROGRAM.parent])
        env |= {"CREWBUS_HOME": str(bus.home), "GIT_CONFIG_GLOBAL": os.devnull, "LC_TEST_MARK": marker}
        command = [PROGRAM, "judge", "--chief", "--until-idle", "--", "claude", "-p", "--allowedTools=mcp__crewbus"]
        judge = bus.spawn(command, env, project.path)
        assert judge.wait() == 0, judge.stderr

    assert model.received("has no access to the bus"), "the project's settings were not loaded"
    assert bus.task(task_id)["state"] == "done"
    wait_until(lambda: not processes_with(marker))
