"""External callers give tasks to the crew over A2A, with the official client and with plain HTTP."""

import asyncio
import json

import httpx
import pytest
from a2a import helpers, types
from a2a.types import TaskState
from a2a.utils import errors

from a2a_client import Guest, connect, for_each_dialect, message_params, read_until_state, rpc_request, text_request
from external_agents import serve_json_posts
from published_schemas import check_a2a
from support import PROGRAM, Bus, Caller, wait_until, wait_until_async

pytestmark = pytest.mark.anyio

# The error codes of JSON-RPC and of A2A.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
TASK_NOT_FOUND = -32001
PUSH_NOT_SUPPORTED = -32003
UNSUPPORTED_OPERATION = -32004
CONTENT_TYPE_NOT_SUPPORTED = -32005
VERSION_NOT_SUPPORTED = -32009


def claim_and_submit(agent, task_id, summary):
    fence = agent.claim(task_id)
    agent.ok("task", "submit", task_id, "--fence", fence, "--summary", summary)


async def first_task(stream):
    """Returns the task in the stream's next item. A stream begins with one."""
    item = await anext(stream)
    return item.task


async def remaining_items(stream):
    return [item async for item in stream]


@for_each_dialect
async def test_the_official_client_answers_a_question_and_gets_only_a_verified_result(bus, binding, version):
    ana = bus.agent("ana")
    async with connect(bus.http_url, bus.issue_token("acme", "guest"), binding, version) as client:
        # The agent's question ends the stream.
        stream = client.send_message(text_request("Count the beans\nAll of them."))
        task = await first_task(stream)
        fence = ana.claim(task.id)
        ana.ok("task", "ask", task.id, "--fence", fence, "Which jar?")
        items = await read_until_state(stream, TaskState.TASK_STATE_INPUT_REQUIRED)
        assert helpers.get_message_text(items[-1].status_update.status.message) == "Which jar?"
        assert await remaining_items(stream) == []

        stream = client.send_message(text_request("The red one", task_id=task.id, context_id=task.context_id))
        await anext(stream)
        assert bus.task(task.id)["inquiries"][0]["answer"] == "The red one"

        # The caller sees neither a rejected result nor one that waits for its verdict.
        claim_and_submit(ana, task.id, "Seven")
        bus.verify(task.id, "--fail")
        claim_and_submit(ana, task.id, "Eight")
        unverified = await client.get_task(types.GetTaskRequest(id=task.id))
        assert unverified.status.state in (TaskState.TASK_STATE_WORKING, TaskState.TASK_STATE_SUBMITTED)
        assert not unverified.artifacts

        bus.verify(task.id)
        items = await read_until_state(stream, TaskState.TASK_STATE_COMPLETED)
        assert helpers.get_artifact_text(items[-2].artifact_update.artifact) == "Eight"
        assert "Seven" not in str(items)
        assert await remaining_items(stream) == []

        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=task.id))
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(types.GetTaskRequest(id="t-none"))

        stream = client.send_message(text_request("Never mind"))
        unwanted = await first_task(stream)
        canceled = await client.cancel_task(types.CancelTaskRequest(id=unwanted.id))
        assert canceled.status.state == TaskState.TASK_STATE_CANCELED
        await read_until_state(stream, TaskState.TASK_STATE_CANCELED)
        assert bus.task(unwanted.id)["state"] == "canceled"

        if version == "1.0":
            first_page = await client.list_tasks(types.ListTasksRequest(page_size=1))
            second_page = await client.list_tasks(types.ListTasksRequest(page_token=first_page.next_page_token))
            assert [listed.id for listed in [*first_page.tasks, *second_page.tasks]] == [unwanted.id, task.id]


async def test_a_task_survives_a_crash_and_another_gateway_serves_it(bus):
    ana = bus.agent("ana")
    token = bus.issue_token("acme", "guest")
    request = text_request("Count the beans")
    async with connect(bus.http_url, token) as client:
        stream = client.send_message(request)
        task = await first_task(stream)
        fence = ana.claim(task.id)
        await read_until_state(stream, TaskState.TASK_STATE_WORKING)
        bus.crash_and_restart()
        await stream.aclose()

    second_gateway = bus.chief.spawn(PROGRAM, "--json", "serve", "gateway", "--http-port", 0)
    second_url = json.loads(second_gateway.first_line())["http_url"]
    async with connect(second_url, token) as client, connect(bus.http_url, token, streaming=False) as blocking_client:
        # The same message, sent again, waits for the same task.
        resent = asyncio.ensure_future(first_task(blocking_client.send_message(request)))
        stream = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
        resumed = await first_task(stream)
        assert resumed.status.state == TaskState.TASK_STATE_WORKING

        ana.ok("task", "submit", task.id, "--fence", fence, "--summary", "Eight")
        bus.verify(task.id)
        await read_until_state(stream, TaskState.TASK_STATE_COMPLETED)
        finished = await resent
        assert finished.id == task.id
        assert finished.status.state == TaskState.TASK_STATE_COMPLETED

    assert len(bus.events("task_added")) == 1


@for_each_dialect
async def test_push_notifications_go_only_to_allowed_urls_and_their_secrets_stay_out_of_the_ledger(
    tmp_path, monkeypatch, binding, version
):
    pushed_bodies = []
    pushed_headers = []

    def record_push(body, headers):
        pushed_headers.append(headers)
        pushed_bodies.append(body)
        return 200, ""

    with serve_json_posts(record_push) as url:
        monkeypatch.setenv("CREWBUS_A2A_PUSH", f"{url}/hooks")
        with Bus(tmp_path / "home") as bus:
            acme = Guest(bus, "acme")
            task_id = acme.add_task()
            refusal = acme.send_message(taskPushNotificationConfig={"url": f"{url}/elsewhere"})
            assert refusal["error"]["code"] == INVALID_PARAMS

            async with connect(bus.http_url, acme.token, binding, version) as client:
                authentication = types.AuthenticationInfo(scheme="Bearer", credentials="open-sesame")
                for name in ["kept", "dropped"]:
                    config = types.TaskPushNotificationConfig(
                        task_id=task_id, id=name, url=f"{url}/hooks/{name}", token=name, authentication=authentication
                    )
                    await client.create_task_push_notification_config(config)
                request = types.GetTaskPushNotificationConfigRequest(task_id=task_id, id="kept")
                stored = await client.get_task_push_notification_config(request)
                assert stored.url == f"{url}/hooks/kept"

            assert "result" in acme.rpc("DeleteTaskPushNotificationConfig", {"taskId": task_id, "id": "dropped"})
            assert len(acme.rpc("ListTaskPushNotificationConfigs", {"taskId": task_id})["result"]["configs"]) == 1

            bus.crash_and_restart()
            claim_and_submit(bus.agent("ana"), task_id, "Eight")
            bus.verify(task_id)
            await wait_until_async(lambda: any("completed" in json.dumps(body).lower() for body in pushed_bodies))
            ledger = bus.chief.run("ledger", "export").stdout

    assert "hire_push_set" in ledger
    assert "open-sesame" not in ledger
    assert {headers["Authorization"] for headers in pushed_headers} == {"Bearer open-sesame"}
    assert {headers["X-A2A-Notification-Token"] for headers in pushed_headers} == {"kept"}
    for body in pushed_bodies:
        check_a2a(body, "StreamResponse" if version == "1.0" else "Task", version)


def test_agent_cards_show_only_exposed_agents_and_a_caller_can_ask_for_one_by_name(bus):
    acme = Guest(bus, "acme")
    for name in ["ana", "bo"]:
        bus.issue_token(name)
        bus.chief.ok("agent", "add", name, "--capability", f"{name}-skill")
    bus.chief.ok("a2a", "expose", "ana")

    crew_card = httpx.get(f"{bus.http_url}/.well-known/agent-card.json", headers={"A2A-Version": "1.0"})
    assert "ana-skill" in crew_card.text
    assert "bo-skill" not in crew_card.text
    cached = httpx.get(crew_card.url, headers={"A2A-Version": "1.0", "If-None-Match": crew_card.headers["ETag"]})
    assert cached.status_code == 304

    ana_card = acme.http.get("/a2a/agents/ana/.well-known/agent-card.json").json()
    assert [skill["id"] for skill in ana_card["skills"]] == ["ana-skill"]
    assert bus.task(acme.add_task(path=ana_card["url"]))["to"] == "ana"

    assert acme.send_message(path="/a2a/agents/bo")["error"]["code"] == INVALID_PARAMS
    assert acme.http.get("/a2a/agents/bo/.well-known/agent-card.json").status_code == 404

    check_a2a(crew_card.json(), "AgentCard")
    check_a2a(ana_card, "AgentCard", "0.3")


def read_server_sent_events(response):
    return [json.loads(line.removeprefix("data:")) for line in response.iter_lines() if line.startswith("data:")]


def test_our_replies_match_the_published_schemas(bus):
    acme = Guest(bus, "acme")
    ana = bus.agent("ana")
    task_id = acme.add_task()

    def subscribe(method):
        return acme.http.stream("POST", "/a2a", json=rpc_request(method, {"id": task_id}))

    with subscribe("SubscribeToTask") as stream_1_0, subscribe("tasks/resubscribe") as stream_0_3:
        claim_and_submit(ana, task_id, "Eight")
        bus.verify(task_id)
        items_1_0 = read_server_sent_events(stream_1_0)
        items_0_3 = read_server_sent_events(stream_0_3)

    assert len(items_1_0) >= 3
    assert items_0_3[-1]["result"]["final"]
    for item in items_1_0:
        check_a2a(item["result"], "StreamResponse")
    for item in items_0_3:
        check_a2a(item, "SendStreamingMessageSuccessResponse", "0.3")
    check_a2a(acme.http.get("/a2a/tasks?includeArtifacts=true").json(), "ListTasksResponse")
    check_a2a(acme.rpc("tasks/get", {"id": task_id}), "GetTaskSuccessResponse", "0.3")
    check_a2a(acme.rpc("tasks/cancel", {"id": task_id}), "JSONRPCErrorResponse", "0.3")


def test_bad_requests_get_the_protocols_error_codes_and_change_nothing(bus):
    acme = Guest(bus, "acme")
    rival = Guest(bus, "rival")
    task_id = acme.add_task()

    for code, reply in [
        (PARSE_ERROR, acme.http.post("/a2a", content="{").json()),
        (INVALID_REQUEST, acme.http.post("/a2a", json=[]).json()),
        (METHOD_NOT_FOUND, acme.rpc("Dance", {})),
        (INVALID_PARAMS, acme.rpc("SendMessage", {})),
        (INVALID_PARAMS, acme.rpc("SendMessage", message_params("x" * 200_000))),
        (INVALID_PARAMS, acme.rpc("SendMessage", message_params(" "))),
        (INVALID_PARAMS, acme.rpc("SendMessage", message_params(taskId=task_id, contextId="another"))),
        (INVALID_PARAMS, acme.rpc("ListTasks", {"pageSize": 101})),
        (TASK_NOT_FOUND, acme.rpc("SendMessage", message_params(taskId="t-none"))),
        (TASK_NOT_FOUND, rival.rpc("GetTask", {"id": task_id})),
        (TASK_NOT_FOUND, rival.rpc("CancelTask", {"id": task_id})),
        (TASK_NOT_FOUND, rival.rpc("SubscribeToTask", {"id": task_id})),
        (PUSH_NOT_SUPPORTED, acme.rpc("CreateTaskPushNotificationConfig", {"taskId": task_id, "url": bus.http_url})),
        (UNSUPPORTED_OPERATION, acme.rpc("SendMessage", message_params(taskId=task_id))),
        (CONTENT_TYPE_NOT_SUPPORTED, acme.rpc("SendMessage", message_params(parts=[{"raw": "AP8="}]))),
        (VERSION_NOT_SUPPORTED, acme.rpc("GetTask", {"id": task_id}, headers={"A2A-Version": "2.0"})),
    ]:
        assert reply["error"]["code"] == code, reply

    missing = rival.http.get(f"/a2a/tasks/{task_id}")
    assert missing.status_code == 404
    assert missing.json()["error"]["details"][0]["reason"] == "TASK_NOT_FOUND"
    assert rival.http.get("/a2a/tasks").json()["tasks"] == []
    assert httpx.get(f"{bus.http_url}/a2a/tasks").status_code == 401

    assert len(bus.events("task_added")) == 1
    assert acme.task_status(task_id)["state"] == "TASK_STATE_SUBMITTED"


def test_a_guest_is_refused_other_commands_and_status_routes(bus):
    acme = Guest(bus, "acme")
    acme_cli = Caller(bus, bus.home, acme.token)
    own_task_id = acme.add_task()

    for command in [
        ["status"],
        ["task", "list"],
        ["task", "show", own_task_id],
        ["log"],
        ["task", "add", "Direct"],
        ["a2a", "list"],
        ["provider", "list"],
    ]:
        assert acme_cli.refused(*command)["code"] == "forbidden", command
    for path in ["/v1/agents", "/v1/stream", "/metrics"]:
        with acme.http.stream("GET", path) as reply:
            assert reply.status_code == 403, path


def test_a_task_that_runs_out_of_attempts_fails_with_the_reason(bus):
    acme = Guest(bus, "acme")
    ana = bus.agent("ana")
    task_id = acme.add_task()

    for attempt in range(4):
        fence = ana.claim(task_id, "--wait", "50s")
        ana.ok("task", "fail", task_id, "--fence", fence, "--reason", f"No beans in jar {attempt}")

    wait_until(lambda: acme.task_status(task_id)["state"] == "TASK_STATE_FAILED")
    assert "No beans" in acme.task_status(task_id)["message"]["parts"][0]["text"]
