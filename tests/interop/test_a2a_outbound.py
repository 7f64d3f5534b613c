"""The crew delegates tasks over A2A: to a server that is built on the official package, and to broken servers."""

import contextlib
import json
import subprocess
import threading
from collections import Counter

import pytest

from a2a_client import for_each_dialect
from external_agents import UppercaseAgent, serve_json_posts
from http_servers import unreachable_url
from published_schemas import check_a2a
from support import PROGRAM, TIMEOUT_SECONDS, shared, wait_until, write_file

# The name that the bus derives from the card of a `UppercaseAgent`.
REMOTE_NAME = "loud-shouter"


def wait_for_state(bus, task_id, state):
    """Waits for a task to be in this state, and returns it."""

    def task_if_in_state():
        task = bus.task(task_id)
        return task if task["state"] == state else None

    return wait_until(task_if_in_state)


@pytest.mark.parametrize("streams", [True, False], ids=["streamed", "polled"])
@for_each_dialect
def test_a_task_is_sent_only_once_despite_a_crash_and_its_result_is_verified(bus, binding, version, streams):
    with UppercaseAgent(binding, version, streams) as remote:
        assert bus.chief.ok("a2a", "add", remote.url)["agent"]["skills"] == ["shout"]
        task_id = bus.chief.add_task("wait for it", "--needs", "shout")
        wait_until(lambda: bus.task(task_id).get("progress") == "Clearing my throat")
        assert "working" in bus.agent_status(REMOTE_NAME)["tasks"].values()

        bus.crash_and_restart()
        remote.may_finish.set()
        task = wait_for_state(bus, task_id, "verifying")
        assert task["submission"]["summary"] == "WAIT FOR IT!"
        assert task["attempts"] == 1
        assert remote.messages == ["wait for it"]

        bus.verify(task_id)
        assert wait_for_state(bus, task_id, "done")["result"] == "WAIT FOR IT!"

    assert bus.agent_status(REMOTE_NAME)["protocols"] == ["a2a"]
    first_body = remote.requests[0].body
    if version == "1.0":
        check_a2a(first_body.get("params", first_body), "SendMessageRequest")
    elif binding == "JSONRPC":
        for request in remote.requests:
            check_a2a(request.body, "A2ARequest", "0.3")


def test_a_question_a_rejection_a_failure_and_a_cancellation_each_reach_the_other_side(bus):
    set_credential = [PROGRAM, "--chief", "credential", "set", "LOUD"]
    subprocess.run(set_credential, input=b"open-sesame", check=True, capture_output=True)
    with UppercaseAgent() as remote:
        bus.chief.ok("a2a", "add", remote.url, "--credential", "LOUD")
        asking_id = bus.chief.add_task("ask me", "--to", REMOTE_NAME)
        failing_id = bus.chief.add_task("fail now", "--to", REMOTE_NAME)
        waiting_id = bus.chief.add_task("wait for ever", "--to", REMOTE_NAME)

        wait_until(lambda: bus.task(asking_id).get("inquiries"))
        assert bus.task(asking_id)["inquiries"][0]["question"] == "How loud?"
        bus.chief.ok("task", "reply", asking_id, "very")
        assert wait_for_state(bus, asking_id, "verifying")["submission"]["summary"] == "VERY!"

        fence = bus.task(asking_id)["fence"]
        bus.chief.ok("task", "verify", asking_id, "--fence", fence, "--fail", "--evidence", "Too quiet")
        wait_until(lambda: any("rejected: Too quiet" in text for text in remote.messages))

        assert "I am hoarse" in wait_for_state(bus, failing_id, "failed")["history"][-1]["output"]

        wait_until(lambda: bus.task(waiting_id).get("progress"))
        bus.chief.ok("task", "cancel", waiting_id)
        wait_until(lambda: remote.canceled_task_ids)
        assert remote.messages.count("fail now") == 1

    assert {request.headers[b"authorization"] for request in remote.requests} == {b"Bearer open-sesame"}


def test_a_broken_remote_agent_fails_its_task_with_the_reason_and_delays_no_other(bus, tmp_path):
    messages_sent_to = []
    slow_may_answer = threading.Event()

    def server_that_answers(name, status, text):
        def answer(body, _headers):
            if body["method"] == "SendMessage":
                messages_sent_to.append(name)
            if name == "slow":
                slow_may_answer.wait(TIMEOUT_SECONDS)
            return status, text

        return serve_json_posts(answer)

    servers = {
        "slow": server_that_answers("slow", 200, "{}"),
        "dead": unreachable_url(),
        "busy": server_that_answers("busy", 503, ""),
        "html": server_that_answers("html", 200, "<html>"),
        "odd": server_that_answers("odd", 200, '{"result": {"task": 7}}'),
        "huge": server_that_answers("huge", 200, json.dumps("x" * 5_000_000)),
        "cross": server_that_answers("cross", 200, '{"error": {"code": -32603, "message": "Go away"}}'),
    }
    expected_reasons = {
        "slow": "took over",
        "dead": "cannot be reached",
        "busy": "503",
        "html": "not JSON",
        "odd": "not A2A",
        "huge": "bytes",
        "cross": "Go away",
    }
    with contextlib.ExitStack() as stack, UppercaseAgent() as healthy_remote:
        for name, server in servers.items():
            interface = {"url": stack.enter_context(server), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            card = write_file(tmp_path / "card.json", json.dumps({"name": name, "supportedInterfaces": [interface]}))
            bus.chief.ok("a2a", "add", card, "--timeout", "5s" if name == "slow" else "15s")
        stack.callback(slow_may_answer.set)
        bus.chief.ok("a2a", "add", healthy_remote.url)

        task_ids = {}
        for name in servers:
            task_ids[name] = bus.chief.add_task("Try", "--to", name)
        wait_until(lambda: "slow" in messages_sent_to)
        wait_for_state(bus, bus.chief.add_task("hello", "--to", REMOTE_NAME), "verifying")

        for name, reason in expected_reasons.items():
            assert reason in wait_for_state(bus, task_ids[name], "failed")["history"][-1]["output"], name

    assert Counter(messages_sent_to) == {"slow": 1, "html": 1, "odd": 1, "huge": 1, "cross": 1, "busy": 4}
    wait_until(lambda: bus.agent_status("dead")["health"] == "dependency-down")


def test_the_published_agent_cards_can_be_added_and_adding_a_card_contacts_nobody(bus, tmp_path):
    card = tmp_path / "card.json"
    published_cards = sorted(shared("data/a2a-cards").glob("*.json"))
    for number, file in enumerate(published_cards):
        added = bus.chief.ok("a2a", "add", file, "--name", f"card-{number}")["agent"]
        assert added["skills"] == [skill["id"] for skill in json.loads(file.read_text())["skills"]]

        # The same card, as a Windows program may save it.
        card.write_text(file.read_text(), encoding="utf-16", newline="\r\n")
        assert bus.chief.ok("a2a", "add", card, "--name", f"card-{number}")["agent"] == added
    assert len(bus.chief.ok("a2a", "list")["remotes"]) == len(published_cards) == 8

    requests = []

    def record_request(body, _headers):
        requests.append(body)
        return 200, ""

    with serve_json_posts(record_request) as url:
        card.write_text(json.dumps({"name": "Near", "url": url}))
        bus.chief.ok("a2a", "add", card)
        wait_until(lambda: bus.agent_status("near"))
    assert requests == []

    assert bus.agent("ana").refused("a2a", "add", card, "--name", "mine")["code"] == "forbidden"
    assert "token of its own" in bus.chief.refused("a2a", "add", card, "--name", "ana")["message"]
