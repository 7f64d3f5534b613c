"""Delegating to a server that is built on the official A2A package, and to ones that are broken."""

import contextlib
import json
import subprocess
import threading

import pytest

from outsiders import DIALECTS, Shouter, check_a2a, dead_address, serving
from support import PROGRAM, shared, until
from test_a2a_inbound import verify

NAME = "loud-shouter"


def delegate(bus, title, *to):
    return bus.chief.ok("task", "add", title, *(to or ["--to", NAME]))["task"]["id"]


def reach(bus, id, state):
    return until(lambda: (task := bus.task(id))["state"] == state and task)


@pytest.mark.parametrize("streams", [True, False], ids=["streamed", "polled"])
@pytest.mark.parametrize(("binding", "version"), DIALECTS)
def test_a_task_is_sent_once_across_kill_9_and_its_artifact_is_verified(bus, binding, version, streams):
    with Shouter(binding, version, streams) as remote:
        assert bus.chief.ok("a2a", "add", remote.url)["agent"]["skills"] == ["shout"]
        id = delegate(bus, "wait for it", "--needs", "shout")
        until(lambda: bus.task(id).get("progress") == "Clearing my throat")
        assert "working" in bus.snapshot(NAME)["tasks"].values()
        bus.crash_and_restart()
        remote.go.set()
        task = reach(bus, id, "verifying")
        assert (task["submission"]["summary"], task["attempts"], remote.messages) == (
            "WAIT FOR IT!",
            1,
            ["wait for it"],
        )
        verify(bus, id)
        assert reach(bus, id, "done")["result"] == "WAIT FOR IT!"
    assert bus.snapshot(NAME)["protocols"] == ["a2a"]
    sent = remote.requests[0][0]
    if version == "1.0":
        check_a2a(sent.get("params", sent), "SendMessageRequest")
    elif binding == "JSONRPC":
        for request, _ in remote.requests:
            check_a2a(request, "A2ARequest", "0.3")


def test_a_question_a_rejection_a_failure_and_a_cancel_each_cross_over(bus):
    subprocess.run(
        [PROGRAM, "--chief", "credential", "set", "LOUD"], input=b"open-sesame", check=True, capture_output=True
    )
    with Shouter() as remote:
        bus.chief.ok("a2a", "add", remote.url, "--credential", "LOUD")
        asked, failed, canceled = (delegate(bus, title) for title in ("ask me", "fail now", "wait for ever"))
        until(lambda: bus.task(asked).get("inquiries"))
        assert bus.task(asked)["inquiries"][0]["question"] == "How loud?"
        bus.chief.ok("task", "reply", asked, "very")
        assert reach(bus, asked, "verifying")["submission"]["summary"] == "VERY!"
        bus.chief.ok("task", "verify", asked, "--fence", bus.task(asked)["fence"], "--fail", "--evidence", "Too quiet")
        until(lambda: any("rejected: Too quiet" in text for text in remote.messages))
        assert "I am hoarse" in reach(bus, failed, "failed")["history"][-1]["output"]
        until(lambda: bus.task(canceled).get("progress"))
        bus.chief.ok("task", "cancel", canceled)
        until(lambda: remote.canceled)
        assert remote.messages.count("fail now") == 1
    assert {headers[b"authorization"] for _, headers in remote.requests} == {b"Bearer open-sesame"}


def test_broken_remotes_fail_clearly_and_delay_nobody(bus, tmp_path):
    calls, over = [], threading.Event()

    def saying(name, status, text):
        return serving(
            lambda body, _: (
                calls.append((name, body["method"])) or (name == "slow" and over.wait(60), (status, text))[1]
            )
        )

    broken = {
        "slow": (saying("slow", 200, "{}"), "took over"),
        "dead": (dead_address(), "cannot be reached"),
        "busy": (saying("busy", 503, ""), "503"),
        "html": (saying("html", 200, "<html>"), "not JSON"),
        "odd": (saying("odd", 200, '{"result": {"task": 7}}'), "not A2A"),
        "huge": (saying("huge", 200, json.dumps("x" * 5_000_000)), "bytes"),
        "cross": (saying("cross", 200, '{"error": {"code": -32603, "message": "Go away"}}'), "Go away"),
    }
    with contextlib.ExitStack() as stack, Shouter() as remote:
        for name, (server, _) in broken.items():
            interface = {"url": stack.enter_context(server), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            (card := tmp_path / "card.json").write_text(json.dumps({"name": name, "supportedInterfaces": [interface]}))
            bus.chief.ok("a2a", "add", card, "--timeout", "15s")
        stack.callback(over.set)
        bus.chief.ok("a2a", "add", remote.url)
        ids = {name: delegate(bus, "Try", "--to", name) for name in broken}
        until(lambda: ("slow", "SendMessage") in calls)
        reach(bus, delegate(bus, "hello"), "verifying")
        for name, (_, why) in broken.items():
            assert why in reach(bus, ids[name], "failed")["history"][-1]["output"], name
    sends = [name for name, method in calls if method == "SendMessage"]
    assert {name: sends.count(name) for name in sends} == dict.fromkeys(["slow", "html", "odd", "huge", "cross"], 1) | {
        "busy": 4
    }
    until(lambda: bus.snapshot("dead")["health"] == "dependency-down")


def test_the_published_cards_register_without_being_contacted(bus, tmp_path):
    files, calls = sorted(shared("data/a2a-cards").glob("*.json")), []
    for number, file in enumerate(files):
        added = bus.chief.ok("a2a", "add", file, "--name", f"card-{number}")["agent"]
        assert added["skills"] == [skill["id"] for skill in json.loads(file.read_text())["skills"]]
        (windows := tmp_path / "card.json").write_text(file.read_text(), encoding="utf-16", newline="\r\n")
        assert bus.chief.ok("a2a", "add", windows, "--name", f"card-{number}")["agent"] == added
    assert len(bus.chief.ok("a2a", "list")["remotes"]) == len(files) == 8
    with serving(lambda *_: calls.append(1) or (200, "")) as url:
        (card := tmp_path / "card.json").write_text(json.dumps({"name": "Near", "url": url}))
        bus.chief.ok("a2a", "add", card)
        until(lambda: bus.snapshot("near"))
    assert calls == []
    assert bus.agent("ana").refused("a2a", "add", card, "--name", "mine")["code"] == "forbidden"
    assert "token of its own" in bus.chief.refused("a2a", "add", card, "--name", "ana")["message"]
