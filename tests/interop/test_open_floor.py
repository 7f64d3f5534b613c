"""Conversations between the bus's own agents and external agents that are built on the `openfloor` package."""

import json
import threading

import pytest
from a2a.types import TaskState

from a2a_client import TRACE_ID, Guest, connect, read_until_state, text_request
from external_agents import Bot, Convener, WeatherBot, serve_json_posts, utterance_text
from http_servers import unreachable_url
from published_schemas import check_envelope
from support import PROGRAM, TIMEOUT_SECONDS, shared, wait_until

CONVERSATION = "talk"
ACME_URI = "urn:crewbus:acme"


def transcript(caller, conversation=CONVERSATION):
    return caller.ok("ofp", "show", conversation)["lines"]


def utterances(caller):
    """Returns a pair (speaker, text) for each utterance that was passed on, and that this caller may see."""
    return [
        (line["from"], utterance_text(line["event"]))
        for line in transcript(caller)
        if line["event"]["eventType"] == "utterance" and line["fate"] == "passed"
    ]


def participants(bus):
    """Maps the name of each agent in the conversation to its state."""
    conversation = bus.chief.ok("ofp", "show", CONVERSATION)["conversation"]
    return {seat["name"]: seat["state"] for seat in conversation["seats"]}


def floor_status(bus, name):
    """Returns what ASP says of an agent's part in the conversation."""
    return bus.agent_status(name).get("conversations", {}).get(CONVERSATION, {})


def inbox_payloads(agent, *flags):
    return [message["payload"] for message in agent.ok("inbox", *flags)["messages"]]


def check_envelopes_sent_to(*bots):
    for bot in bots:
        for received in bot.envelopes:
            check_envelope(received)


def test_two_external_agents_and_one_of_ours_talk_without_a_convener_despite_a_crash(bus):
    ana = bus.agent("ana")
    with WeatherBot("east").added_to(bus) as east, WeatherBot("west").added_to(bus) as west:
        bus.chief.ok("ofp", "start", "ana", "east", "west", "--id", CONVERSATION)
        follower = bus.chief.spawn(PROGRAM, "ofp", "follow")
        wait_until(lambda: len(utterances(ana)) == 2)  # Each bot greets the others when it joins.
        mail = inbox_payloads(ana)
        assert mail[0]["summary"] == "chief invites ana"
        assert {payload["conversation_id"] for payload in mail} == {CONVERSATION}

        ana.ok("send", "bus-ofp", "Good morning")
        wait_until(lambda: "Good morning" in east.received_texts() and "Good morning" in west.received_texts())

        # The bus crashes while it waits for the answer to a private question.
        east.may_answer.clear()
        ana.ok("ofp", "say", "A secret forecast?", "--to", "east", "--private")
        wait_until(lambda: "A secret forecast?" in east.received_texts())
        bus.crash_and_restart()
        east.may_answer.set()
        mail = inbox_payloads(ana, "--wait", "50s")
        assert [payload["summary"] for payload in mail] == ["east whispers to ana: east says rain"]

        ana.ok("ofp", "say", "And you?", "--to", "west")
        wait_until(lambda: "west says rain" in east.received_texts())
        assert utterances(ana).count(("east", "east says rain")) == 1
        assert "secret" not in json.dumps(west.envelopes)

        ana.ok("ofp", "yield", "--reason", "@complete")
        assert "does not have the floor" in ana.refused("ofp", "say", "One more thing")["message"]
        wait_until(lambda: floor_status(bus, "ana").get("state") == "yielded")
        ana.ok("ofp", "request")
        wait_until(lambda: floor_status(bus, "ana")["state"] == "has-floor")

        assert floor_status(bus, "east")["state"] == "joined"
        assert bus.agent_status("east")["lifecycle"] == "x-unreported"
        assert bus.agent_status("east")["health"] == "x-unreported"

        bus.chief.ok("ofp", "close")
        wait_until(lambda: east.received("uninvite") and west.received("uninvite"))

    assert follower.wait() == 0
    assert "ana says to west: And you?" in follower.stdout
    assert "rain" not in json.dumps(bus.events("status_changed"))
    check_envelopes_sent_to(east, west)


def test_an_external_convener_decides_who_joins_and_who_has_the_floor(bus):
    ana = bus.agent("ana")
    bus.issue_token("bore")
    with Convener("chair").added_to(bus) as chair, WeatherBot("east").added_to(bus) as east:
        ana.ok("ofp", "start", "bore", "east", "--convener", "chair", "--id", CONVERSATION)
        wait_until(lambda: participants(bus) == {"ana": "joined", "chair": "joined", "east": "joined"})

        ana.ok("ofp", "yield")
        ana.ok("ofp", "say", "Out of turn")
        ana.ok("ofp", "request")
        ana.ok("ofp", "say", "Will it rain?", "--to", "east")
        wait_until(lambda: ("east", "east says rain") in utterances(ana))
        assert "Out of turn" in chair.received_texts()
        assert "Out of turn" not in east.received_texts()
        assert east.received("grantFloor") == [{"eventType": "grantFloor", "to": {"speakerUri": "urn:crewbus:ana"}}]
        wait_until(lambda: floor_status(bus, "chair").get("role") == "convener")

        bus.chief.ok("agent", "quarantine", "east", "--reason", "Too wet")
        wait_until(lambda: east.received("revokeFloor") and floor_status(bus, "east")["state"] == "floor-revoked")

    check_envelopes_sent_to(chair, east)


def test_a_convener_on_the_bus_gets_invitations_in_its_inbox_and_decides_them(bus):
    ana = bus.agent("ana")
    bo = bus.agent("bo")
    with WeatherBot("east").added_to(bus) as east, WeatherBot("west").added_to(bus) as west:
        bo.ok("ofp", "start", "east", "west", "--convener", "ana", "--id", CONVERSATION)
        wait_until(lambda: any("ofp allow" in payload.get("next", "") for payload in inbox_payloads(ana, "--peek")))

        ana.ok("ofp", "allow")
        ana.ok("ofp", "refuse")

        wait_until(lambda: participants(bus).get("east") == "joined")
        assert east.received("invite")
        assert "west" not in participants(bus)
        assert not west.received("invite")


def test_two_agents_that_answer_everything_are_stopped_at_the_turn_limit(bus):
    with Bot("tick").added_to(bus) as tick, Bot("tock").added_to(bus) as tock:
        bus.chief.ok("ofp", "start", "tick", "tock", "--id", CONVERSATION, "--max-turns", 9)
        wait_until(lambda: tick.received("uninvite") and tock.received("uninvite"))

    assert len(utterances(bus.chief)) == 9
    assert "cap of 9 turns" in tick.received("uninvite")[0]["reason"]


def test_broken_agents_are_removed_with_the_reason_and_delay_nobody(bus):
    slow_may_answer = threading.Event()

    def answer_late(_body, _headers):
        slow_may_answer.wait(TIMEOUT_SECONDS)
        return 200, ""

    with (
        unreachable_url() as dead_url,
        serve_json_posts(answer_late) as slow_url,
        serve_json_posts(lambda *_: (200, "<html>")) as odd_url,
        serve_json_posts(lambda body, _: (200, json.dumps(body))) as mimic_url,
        WeatherBot("east").added_to(bus),
    ):
        assert "--speaker-uri" in bus.chief.refused("ofp", "add", "odd", odd_url)["message"]
        for name, url in {"dead": dead_url, "slow": slow_url, "odd": odd_url, "mimic": mimic_url}.items():
            timeout = "5s" if name == "slow" else "15s"
            bus.chief.ok("ofp", "add", name, url, "--speaker-uri", f"tag:{name}", "--timeout", timeout)

        bus.chief.ok("ofp", "start", "slow", "dead", "odd", "mimic", "east", "--id", CONVERSATION)
        wait_until(lambda: list(participants(bus).values()).count("left") == 4)
        slow_may_answer.set()

    # `east` was invited last, and still spoke before `slow` timed out.
    lines = transcript(bus.chief)
    removals_and_utterances = [line for line in lines if line["event"]["eventType"] in ("uninvite", "utterance")]
    names = [line.get("to") or line["from"] for line in removals_and_utterances]
    assert names.index("east") < names.index("slow")

    reasons = {line["to"]: line["event"]["reason"] for line in lines if line["event"]["eventType"] == "uninvite"}
    assert reasons["slow"].startswith("@timedOut")
    assert reasons["dead"].startswith("@error it cannot be reached")
    assert "not JSON" in reasons["odd"]
    assert "speakerUri must be tag:mimic" in reasons["mimic"]


def envelope(sender_uri, *events, conversation=CONVERSATION):
    return {
        "openFloor": {
            "schema": {"version": "1.1.0"},
            "conversation": {"id": conversation},
            "sender": {"speakerUri": sender_uri},
            "events": list(events),
        }
    }


def invite(**to):
    return {"eventType": "invite", "to": to}


def test_a_guest_posts_and_reads_envelopes_only_under_its_own_name(bus):
    acme = Guest(bus, "acme").http
    rival = Guest(bus, "rival").http
    ana = bus.agent("ana")
    invite_ana = invite(speakerUri="urn:crewbus:ana")
    get_manifests = {"eventType": "getManifests"}

    assert acme.post("/ofp", json=envelope("urn:crewbus:chief", invite_ana)).status_code == 403
    assert acme.post("/ofp", json=envelope(ACME_URI, invite(serviceUrl=bus.http_url))).status_code == 403
    assert acme.post("/ofp", json=envelope(ACME_URI, {"eventType": "dance"})).status_code == 400
    assert acme.post("/ofp", json=envelope(ACME_URI, invite_ana), headers={"Authorization": ""}).status_code == 401

    reply = acme.post("/ofp", json=envelope(ACME_URI, invite_ana, get_manifests)).json()
    manifests = reply["openFloor"]["events"][0]["parameters"]["servicingManifests"]
    assert [manifest["identification"]["conversationalName"] for manifest in manifests] == ["crewbus", "ana"]
    assert {manifest["identification"]["serviceUrl"] for manifest in manifests} == {f"{bus.http_url}/ofp"}

    assert rival.get("/ofp/talk").status_code == 404
    assert rival.post("/ofp", json=envelope("urn:crewbus:rival", get_manifests)).status_code == 404

    cursor = acme.get("/ofp/talk").json()["after"]
    ana.ok("ofp", "say", "Welcome")
    [received] = acme.get("/ofp/talk", params={"after": cursor, "wait_ms": 50_000}).json()["envelopes"]
    assert received["openFloor"]["sender"]["speakerUri"] == "urn:crewbus:ana"
    assert utterance_text(received["openFloor"]["events"][0]) == "Welcome"

    check_envelope(reply)
    check_envelope(received)


def test_the_published_envelopes_are_accepted_and_what_we_pass_on_matches_the_schemas(bus):
    files = sorted(shared("data/ofp/envelopes").glob("*.json"))
    acme = Guest(bus, "acme").http
    listener = Guest(bus, "ear").http

    event_types = set()
    for file in files:
        # Each sample is sent by `acme`, in a conversation of its own with the listener.
        conversation = file.stem
        acme.post("/ofp", json=envelope(ACME_URI, invite(speakerUri="urn:crewbus:ear"), conversation=conversation))
        sample = json.loads(file.read_text())
        sample["openFloor"]["conversation"]["id"] = conversation
        sample["openFloor"]["sender"]["speakerUri"] = ACME_URI
        reply = acme.post("/ofp", json=sample)
        assert reply.status_code == 200, (file.name, reply.text)

        lines = transcript(bus.chief, conversation)
        recorded_types = [line["event"]["eventType"] for line in lines[1:] if line["from"] == "acme"]
        assert recorded_types == [event["eventType"] for event in sample["openFloor"]["events"]], file.name
        for line in lines:
            check_envelope(envelope(ACME_URI, line["event"]))
            event_types.add(line["event"]["eventType"])

        check_envelope(reply.json())
        for received in listener.get(f"/ofp/{conversation}").json()["envelopes"]:
            check_envelope(received)

    assert len(files) == 17
    assert len(event_types) == 12


@pytest.mark.anyio
async def test_a_chain_from_an_a2a_caller_to_an_open_floor_agent_keeps_its_origin(bus):
    ana = bus.agent("ana")
    bo = bus.agent("bo")
    with WeatherBot("east").added_to(bus) as east:
        async with connect(bus.http_url, bus.issue_token("acme", "guest")) as client:
            # `acme` gives a task to the crew, and `ana` gives a part of it to `bo`.
            stream = client.send_message(text_request("Plan the picnic"))
            task_id = (await anext(stream)).task.id
            fence = ana.claim(task_id)
            subtask_id = ana.add_task("Get the forecast", "--to", "bo", "--parent", task_id)
            subtask_fence = bo.claim(subtask_id)

            # Only its holder can start a conversation for the subtask.
            assert bus.agent("cy").refused("ofp", "start", "east", "--task", subtask_id)["code"] == "invalid"
            started = bo.ok("ofp", "start", "east", "--task", subtask_id, "--id", CONVERSATION)
            bo.ok("ofp", "say", "Sunday?", "--to", "east")
            wait_until(lambda: ("east", "east says rain") in utterances(bo))

            # The answer travels back up the chain.
            _speaker, forecast = utterances(bo)[-1]
            bo.ok("task", "submit", subtask_id, "--fence", subtask_fence, "--summary", forecast)
            bus.verify(subtask_id)
            summary = f"Stay in: {bus.task(subtask_id)['result']}"
            ana.ok("task", "submit", task_id, "--fence", fence, "--summary", summary)
            bus.verify(task_id)
            assert "Stay in: east says rain" in str(await read_until_state(stream, TaskState.TASK_STATE_COMPLETED))

    source = started["conversation"]["source"]
    assert source["task_id"] == subtask_id
    assert source["origin"]["task_id"] == task_id
    assert source["chain"][:2] == ["acme", "ana"]
    assert east.request_headers[-1]["traceparent"].split("-")[1] == TRACE_ID
