"""The official A2A client, and bare HTTP, hiring the crew."""

import asyncio
import contextlib
import json
import uuid

import httpx
import pytest
from a2a import helpers, types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.utils import errors

import support
from outsiders import DIALECTS, check_a2a, serving
from support import PATIENCE, PROGRAM, eventually, until

pytestmark = pytest.mark.anyio
STATE = types.TaskState
TRACE = "5" * 32


@contextlib.asynccontextmanager
async def connect(url, token, binding="JSONRPC", version="1.0", **config):
    async with httpx.AsyncClient(
        headers={"Authorization": f"Bearer {token}", "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01"}, timeout=PATIENCE
    ) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        wanted = [
            one
            for one in card.supported_interfaces
            if (one.protocol_binding, one.protocol_version) == (binding, version)
        ]
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(wanted)
        yield ClientFactory(ClientConfig(httpx_client=http, supported_protocol_bindings=[binding], **config)).create(
            card
        )


def asking(text, **ids):
    return types.SendMessageRequest(message=helpers.new_text_message(text, role=types.Role.ROLE_USER, **ids))


async def reach(stream, state):
    """The items up to the one that has this state."""
    items = []
    async for item in stream:
        items.append(item)
        if state in (item.task.status.state, item.status_update.status.state):
            return items
    raise AssertionError(f"the stream ended before {STATE.Name(state)}: {items}")


def submit(agent, id, summary):
    fence = agent.ok("task", "claim", id)["task"]["fence"]
    agent.ok("task", "submit", id, "--fence", fence, "--summary", summary)
    return fence


def verify(bus, id, verdict="--pass"):
    bus.chief.ok("task", "verify", id, "--fence", bus.task(id)["fence"], verdict, "--evidence", "I read it")


def message(text="Count", **more):
    return {"message": {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **more}}


class Caller:
    def __init__(self, bus, name):
        self.token = bus.issue(name, "guest")
        self.http = httpx.Client(
            base_url=bus.http_url, headers={"Authorization": f"Bearer {self.token}"}, timeout=PATIENCE
        )

    def rpc(self, method, params, path="/a2a", **headers):
        return self.http.post(
            path, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers
        ).json()

    def hire(self, params=None, path="/a2a", **configuration):
        params = (params or message()) | {"configuration": {"returnImmediately": True, **configuration}}
        reply = self.rpc("SendMessage", params, path)
        return reply["result"]["task"] if "result" in reply else reply["error"]["code"]

    def state(self, id):
        return self.rpc("GetTask", {"id": id})["result"]["status"]["state"]


@pytest.mark.parametrize(("binding", "version"), DIALECTS)
async def test_the_official_client_answers_a_question_and_gets_only_a_verified_result(bus, binding, version):
    ana = bus.agent("ana")
    async with connect(bus.http_url, bus.issue("acme", "guest"), binding, version) as client:
        stream = client.send_message(asking("Count the beans\nAll of them."))
        task = (await anext(stream)).task
        fence = ana.ok("task", "claim", task.id)["task"]["fence"]
        ana.ok("task", "ask", task.id, "--fence", fence, "Which jar?")
        asked = (await reach(stream, STATE.TASK_STATE_INPUT_REQUIRED))[-1]
        assert helpers.get_message_text(asked.status_update.status.message) == "Which jar?"
        assert [item async for item in stream] == []

        stream = client.send_message(asking("The red one", task_id=task.id, context_id=task.context_id))
        await anext(stream)
        assert bus.task(task.id)["inquiries"][0]["answer"] == "The red one"
        submit(ana, task.id, "Seven")
        verify(bus, task.id, "--fail")
        submit(ana, task.id, "Eight")
        waiting = await client.get_task(types.GetTaskRequest(id=task.id))
        assert waiting.status.state in (STATE.TASK_STATE_WORKING, STATE.TASK_STATE_SUBMITTED) and not waiting.artifacts
        verify(bus, task.id)
        items = await reach(stream, STATE.TASK_STATE_COMPLETED)
        assert helpers.get_artifact_text(items[-2].artifact_update.artifact) == "Eight"
        assert "Seven" not in str(items) and [item async for item in stream] == []
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=task.id))
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(types.GetTaskRequest(id="t-none"))

        stream = client.send_message(asking("Never mind"))
        other = (await anext(stream)).task.id
        assert (await client.cancel_task(types.CancelTaskRequest(id=other))).status.state == STATE.TASK_STATE_CANCELED
        await reach(stream, STATE.TASK_STATE_CANCELED)
        assert bus.task(other)["state"] == "canceled"
        if version == "1.0":
            listed = await client.list_tasks(types.ListTasksRequest(page_size=1))
            rest = await client.list_tasks(types.ListTasksRequest(page_token=listed.next_page_token))
            assert [one.id for one in (*listed.tasks, *rest.tasks)] == [other, task.id]


async def test_a_task_outlives_kill_9_and_another_gateway_serves_it(bus):
    ana, token, request = bus.agent("ana"), bus.issue("acme", "guest"), asking("Count the beans")
    async with connect(bus.http_url, token) as client:
        stream = client.send_message(request)
        id = (await anext(stream)).task.id
        fence = ana.ok("task", "claim", id)["task"]["fence"]
        await reach(stream, STATE.TASK_STATE_WORKING)
        bus.crash_and_restart()
        await stream.aclose()
    second = json.loads(bus.chief.spawn(PROGRAM, "--json", "serve", "gateway", "--http-port", 0).first_line())[
        "http_url"
    ]
    async with connect(second, token) as client, connect(bus.http_url, token, streaming=False) as blocking:
        again = asyncio.ensure_future(anext(blocking.send_message(request)))
        stream = client.subscribe(types.SubscribeToTaskRequest(id=id))
        assert (await anext(stream)).task.status.state == STATE.TASK_STATE_WORKING
        ana.ok("task", "submit", id, "--fence", fence, "--summary", "Eight")
        verify(bus, id)
        await reach(stream, STATE.TASK_STATE_COMPLETED)
        assert ((await again).task.id, (await again).task.status.state) == (id, STATE.TASK_STATE_COMPLETED)
    assert len(bus.events("task_added")) == 1


@pytest.mark.parametrize(("binding", "version"), DIALECTS)
async def test_pushes_go_only_where_allowed_and_their_secrets_stay_out_of_the_ledger(
    tmp_path, monkeypatch, binding, version
):
    pushed = []
    with serving(lambda body, headers: pushed.append((body, headers)) or (200, "")) as url:
        monkeypatch.setenv("CREWBUS_A2A_PUSH", f"{url}/hooks")
        with support.Bus(tmp_path / "home") as bus:
            acme = Caller(bus, "acme")
            id = acme.hire()["id"]
            assert acme.hire(taskPushNotificationConfig={"url": f"{url}/elsewhere"}) == -32602
            async with connect(bus.http_url, acme.token, binding, version) as client:
                proof = types.AuthenticationInfo(scheme="Bearer", credentials="open-sesame")
                for name in "kept", "dropped":
                    hook = {"url": f"{url}/hooks/{name}", "token": name, "authentication": proof}
                    await client.create_task_push_notification_config(
                        types.TaskPushNotificationConfig(task_id=id, id=name, **hook)
                    )
                got = await client.get_task_push_notification_config(
                    types.GetTaskPushNotificationConfigRequest(task_id=id, id="kept")
                )
                assert got.url == f"{url}/hooks/kept"
            assert "result" in acme.rpc("DeleteTaskPushNotificationConfig", {"taskId": id, "id": "dropped"})
            assert len(acme.rpc("ListTaskPushNotificationConfigs", {"taskId": id})["result"]["configs"]) == 1
            bus.crash_and_restart()
            submit(bus.agent("ana"), id, "Eight")
            verify(bus, id)
            await eventually(lambda: any("completed" in json.dumps(body).lower() for body, _ in pushed))
            ledger = bus.chief.run("ledger", "export").stdout
    assert "hire_push_set" in ledger and "open-sesame" not in ledger
    assert {(headers["Authorization"], headers["X-A2A-Notification-Token"]) for _, headers in pushed} == {
        ("Bearer open-sesame", "kept")
    }
    for body, _ in pushed:
        check_a2a(body, "StreamResponse" if version == "1.0" else "Task", version)


def test_cards_come_from_the_registry_and_an_exposed_agent_is_asked_for_by_name(bus):
    acme = Caller(bus, "acme")
    for name in "ana", "bo":
        bus.issue(name)
        bus.chief.ok("agent", "add", name, "--capability", f"{name}-skill")
    bus.chief.ok("a2a", "expose", "ana")
    card = httpx.get(f"{bus.http_url}/.well-known/agent-card.json", headers={"A2A-Version": "1.0"})
    assert "ana-skill" in card.text and "bo-skill" not in card.text
    again = httpx.get(card.url, headers={"A2A-Version": "1.0", "If-None-Match": card.headers["ETag"]})
    assert again.status_code == 304
    own = acme.http.get("/a2a/agents/ana/.well-known/agent-card.json").json()
    assert [skill["id"] for skill in own["skills"]] == ["ana-skill"]
    assert bus.task(acme.hire(path=own["url"])["id"])["to"] == "ana"
    assert acme.hire(path="/a2a/agents/bo") == -32602
    assert acme.http.get("/a2a/agents/bo/.well-known/agent-card.json").status_code == 404
    check_a2a(card.json(), "AgentCard")
    check_a2a(own, "AgentCard", "0.3")


def test_what_we_answer_passes_the_published_schemas(bus):
    acme, ana = Caller(bus, "acme"), bus.agent("ana")
    id = acme.hire()["id"]

    def follow(method):
        return acme.http.stream(
            "POST", "/a2a", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": id}}
        )

    with follow("SubscribeToTask") as new, follow("tasks/resubscribe") as old:
        submit(ana, id, "Eight")
        verify(bus, id)
        new, old = (
            [json.loads(line[5:]) for line in one.iter_lines() if line.startswith("data:")] for one in (new, old)
        )
    assert len(new) >= 3 and old[-1]["result"]["final"]
    for item in new:
        check_a2a(item["result"], "StreamResponse")
    for item in old:
        check_a2a(item, "SendStreamingMessageSuccessResponse", "0.3")
    check_a2a(acme.http.get("/a2a/tasks?includeArtifacts=true").json(), "ListTasksResponse")
    check_a2a(acme.rpc("tasks/get", {"id": id}), "GetTaskSuccessResponse", "0.3")
    check_a2a(acme.rpc("tasks/cancel", {"id": id}), "JSONRPCErrorResponse", "0.3")


def test_bad_requests_get_the_protocols_codes_and_change_nothing(bus):
    acme, rival = Caller(bus, "acme"), Caller(bus, "rival")
    id = acme.hire()["id"]
    for code, reply in [
        (-32700, acme.http.post("/a2a", content="{").json()),
        (-32600, acme.http.post("/a2a", json=[]).json()),
        (-32601, acme.rpc("Dance", {})),
        (-32602, acme.rpc("SendMessage", {})),
        (-32602, acme.rpc("SendMessage", message("x" * 200_000))),
        (-32602, acme.rpc("SendMessage", message(" "))),
        (-32602, acme.rpc("SendMessage", message(taskId=id, contextId="another"))),
        (-32602, acme.rpc("ListTasks", {"pageSize": 101})),
        (-32001, acme.rpc("SendMessage", message(taskId="t-none"))),
        (-32001, rival.rpc("GetTask", {"id": id})),
        (-32001, rival.rpc("CancelTask", {"id": id})),
        (-32001, rival.rpc("SubscribeToTask", {"id": id})),
        (-32003, acme.rpc("CreateTaskPushNotificationConfig", {"taskId": id, "url": bus.http_url})),
        (-32004, acme.rpc("SendMessage", message(taskId=id))),
        (-32005, acme.rpc("SendMessage", message(parts=[{"raw": "AP8="}]))),
        (-32009, acme.rpc("GetTask", {"id": id}, **{"A2A-Version": "2.0"})),
    ]:
        assert reply["error"]["code"] == code, reply
    missing = rival.http.get(f"/a2a/tasks/{id}")
    assert (missing.status_code, missing.json()["error"]["details"][0]["reason"]) == (404, "TASK_NOT_FOUND")
    assert rival.http.get("/a2a/tasks").json()["tasks"] == []
    assert httpx.get(f"{bus.http_url}/a2a/tasks").status_code == 401
    assert len(bus.events("task_added")) == 1 and acme.state(id) == "TASK_STATE_SUBMITTED"


def test_a_guest_learns_nothing_else_of_the_crew(bus):
    acme = Caller(bus, "acme")
    guest, own = support.Caller(bus, bus.home, acme.token), acme.hire()["id"]
    for command in (
        ["status"],
        ["task", "list"],
        ["task", "show", own],
        ["log"],
        ["task", "add", "Direct"],
        ["a2a", "list"],
        ["provider", "list"],
    ):
        assert guest.refused(*command)["code"] == "forbidden", command
    for path in "/v1/agents", "/v1/stream", "/metrics":
        with acme.http.stream("GET", path) as reply:
            assert reply.status_code == 403, path


def test_a_task_that_the_crew_gives_up_fails_with_the_reason(bus):
    acme, ana = Caller(bus, "acme"), bus.agent("ana")
    id = acme.hire()["id"]
    for attempt in range(4):
        fence = ana.ok("task", "claim", id, "--wait", "50s")["task"]["fence"]
        ana.ok("task", "fail", id, "--fence", fence, "--reason", f"No beans in jar {attempt}")
    until(lambda: acme.state(id) == "TASK_STATE_FAILED")
    assert "No beans" in acme.rpc("GetTask", {"id": id})["result"]["status"]["message"]["parts"][0]["text"]
