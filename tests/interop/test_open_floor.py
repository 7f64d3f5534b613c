"""Agents that are built on the `openfloor` package, in conversation with the bus's own."""

import json
import threading

import pytest

from outsiders import Bot, Convener, Forecaster, check_envelope, dead_address, serving, words
from support import PROGRAM, shared, until
from test_a2a_inbound import STATE, TRACE, Caller, asking, connect, reach, verify


def lines(caller, id="talk"):
    return caller.ok("ofp", "show", id)["lines"]


def said(caller, id="talk"):
    spoken = [
        line for line in lines(caller, id) if line["event"]["eventType"] == "utterance" and line["fate"] == "passed"
    ]
    return [(line["from"], words(line["event"])) for line in spoken]


def seats(bus, id="talk"):
    return {seat["name"]: seat["state"] for seat in bus.chief.ok("ofp", "show", id)["conversation"]["seats"]}


def floor(bus, name):
    return bus.snapshot(name).get("conversations", {}).get("talk", {})


def check_all(*bots):
    for envelope in (envelope for bot in bots for envelope in bot.envelopes):
        check_envelope(envelope)


def test_two_outside_agents_and_one_of_ours_talk_with_no_convener_across_kill_9(bus):
    ana = bus.agent("ana")
    with Forecaster("east").joining(bus) as east, Forecaster("west").joining(bus) as west:
        bus.chief.ok("ofp", "start", "ana", "east", "west", "--id", "talk")
        following = bus.chief.spawn(PROGRAM, "ofp", "follow")
        until(lambda: len(said(ana)) == 2)
        mail = [message["payload"] for message in ana.ok("inbox")["messages"]]
        assert mail[0]["summary"] == "chief invites ana" and {one["conversation_id"] for one in mail} == {"talk"}
        ana.ok("send", "bus-ofp", "Good morning")
        until(lambda: "Good morning" in east.heard() and "Good morning" in west.heard())
        east.awake.clear()
        ana.ok("ofp", "say", "A secret forecast?", "--to", "east", "--private")
        until(lambda: "A secret forecast?" in east.heard())
        bus.crash_and_restart()
        east.awake.set()
        assert [one["payload"]["summary"] for one in ana.ok("inbox", "--wait", "50s")["messages"]] == [
            "east whispers to ana: east says rain"
        ]
        ana.ok("ofp", "say", "And you?", "--to", "west")
        until(lambda: "west says rain" in east.heard())
        assert said(ana).count(("east", "east says rain")) == 1 and "secret" not in json.dumps(west.envelopes)

        ana.ok("ofp", "yield", "--reason", "@complete")
        assert "does not have the floor" in ana.refused("ofp", "say", "One more thing")["message"]
        until(lambda: floor(bus, "ana").get("state") == "yielded")
        ana.ok("ofp", "request")
        until(lambda: floor(bus, "ana")["state"] == "has-floor")
        outside = bus.snapshot("east")
        assert (floor(bus, "east")["state"], outside["lifecycle"], outside["health"]) == (
            "joined",
            "x-unreported",
            "x-unreported",
        )
        bus.chief.ok("ofp", "close")
        until(lambda: east.heard("uninvite") and west.heard("uninvite"))
    assert following.wait() == 0 and "ana says to west: And you?" in following.stdout
    assert "rain" not in json.dumps(bus.events("status_changed"))
    check_all(east, west)


def test_an_outside_convener_rules_on_invitations_and_the_floor(bus):
    ana = bus.agent("ana")
    bus.issue("bore")
    with Convener("chair").joining(bus) as chair, Forecaster("east").joining(bus) as east:
        ana.ok("ofp", "start", "bore", "east", "--convener", "chair", "--id", "talk")
        until(lambda: seats(bus) == {"ana": "joined", "chair": "joined", "east": "joined"})
        ana.ok("ofp", "yield")
        ana.ok("ofp", "say", "Out of turn")
        ana.ok("ofp", "request")
        ana.ok("ofp", "say", "Will it rain?", "--to", "east")
        until(lambda: ("east", "east says rain") in said(ana))
        assert "Out of turn" in chair.heard() and "Out of turn" not in east.heard()
        assert east.heard("grantFloor") == [{"eventType": "grantFloor", "to": {"speakerUri": "urn:crewbus:ana"}}]
        until(lambda: floor(bus, "chair").get("role") == "convener")
        bus.chief.ok("agent", "quarantine", "east", "--reason", "Too wet")
        until(lambda: east.heard("revokeFloor") and floor(bus, "east")["state"] == "floor-revoked")
    check_all(chair, east)


def test_a_convener_on_the_bus_rules_from_its_inbox(bus):
    ana, bo = bus.agent("ana"), bus.agent("bo")
    with Forecaster("east").joining(bus) as east, Forecaster("west").joining(bus) as west:
        bo.ok("ofp", "start", "east", "west", "--convener", "ana", "--id", "talk")
        until(
            lambda: any("ofp allow" in one["payload"].get("next", "") for one in ana.ok("inbox", "--peek")["messages"])
        )
        ana.ok("ofp", "allow")
        ana.ok("ofp", "refuse")
        until(lambda: seats(bus).get("east") == "joined")
        assert "west" not in seats(bus) and not west.heard("invite") and east.heard("invite")


def test_two_agents_that_answer_everything_are_stopped_at_the_cap(bus):
    with Bot("tick").joining(bus) as tick, Bot("tock").joining(bus) as tock:
        bus.chief.ok("ofp", "start", "tick", "tock", "--id", "talk", "--max-turns", 9)
        until(lambda: tick.heard("uninvite") and tock.heard("uninvite"))
    assert len(said(bus.chief)) == 9 and "cap of 9 turns" in tick.heard("uninvite")[0]["reason"]


def test_broken_agents_are_removed_with_the_reason_and_delay_nobody(bus):
    over = threading.Event()
    with (
        dead_address() as dead,
        serving(lambda *_: (over.wait(60), (200, ""))[1]) as slow,
        serving(lambda *_: (200, "<html>")) as odd,
        serving(lambda body, _: (200, json.dumps(body))) as mimic,
        Forecaster("east").joining(bus),
    ):
        assert "--speaker-uri" in bus.chief.refused("ofp", "add", "odd", odd)["message"]
        for name, url in {"dead": dead, "slow": slow, "odd": odd, "mimic": mimic}.items():
            bus.chief.ok("ofp", "add", name, url, "--speaker-uri", f"tag:{name}", "--timeout", "15s")
        bus.chief.ok("ofp", "start", "slow", "dead", "odd", "mimic", "east", "--id", "talk")
        until(lambda: list(seats(bus).values()).count("left") == 4)
        over.set()
    order = [
        line.get("to") or line["from"]
        for line in lines(bus.chief)
        if line["event"]["eventType"] in ("uninvite", "utterance")
    ]
    assert order.index("east") < order.index("slow")
    why = {line["to"]: line["event"]["reason"] for line in lines(bus.chief) if line["event"]["eventType"] == "uninvite"}
    assert why["slow"].startswith("@timedOut") and why["dead"].startswith("@error it cannot be reached")
    assert "not JSON" in why["odd"] and "speakerUri must be tag:mimic" in why["mimic"]


def envelope(sender, *events, id="talk"):
    body = {"schema": {"version": "1.1.0"}, "conversation": {"id": id}, "sender": {"speakerUri": sender}}
    return {"openFloor": body | {"events": list(events)}}


def test_a_guest_posts_and_reads_envelopes_under_its_own_name_only(bus):
    acme, rival, ana, me = Caller(bus, "acme").http, Caller(bus, "rival").http, bus.agent("ana"), "urn:crewbus:acme"
    invite, manifests = {"eventType": "invite", "to": {"speakerUri": "urn:crewbus:ana"}}, {"eventType": "getManifests"}
    assert acme.post("/ofp", json=envelope("urn:crewbus:chief", invite)).status_code == 403
    assert (
        acme.post("/ofp", json=envelope(me, {"eventType": "invite", "to": {"serviceUrl": bus.http_url}})).status_code
        == 403
    )
    assert acme.post("/ofp", json=envelope(me, {"eventType": "dance"})).status_code == 400
    assert acme.post("/ofp", json=envelope(me, invite), headers={"Authorization": ""}).status_code == 401
    answer = acme.post("/ofp", json=envelope(me, invite, manifests)).json()
    offered = [one["identification"] for one in answer["openFloor"]["events"][0]["parameters"]["servicingManifests"]]
    assert [(one["conversationalName"], one["serviceUrl"]) for one in offered] == [
        (name, f"{bus.http_url}/ofp") for name in ("crewbus", "ana")
    ]
    assert (
        rival.get("/ofp/talk").status_code
        == rival.post("/ofp", json=envelope("urn:crewbus:rival", manifests)).status_code
        == 404
    )
    after = acme.get("/ofp/talk").json()["after"]
    ana.ok("ofp", "say", "Welcome")
    (heard,) = acme.get("/ofp/talk", params={"after": after, "wait_ms": 50_000}).json()["envelopes"]
    assert (heard["openFloor"]["sender"]["speakerUri"], words(heard["openFloor"]["events"][0])) == (
        "urn:crewbus:ana",
        "Welcome",
    )
    check_envelope(answer)
    check_envelope(heard)


def test_the_published_envelopes_are_taken_and_passed_on_in_the_strict_form(bus):
    files, acme, listener = (
        sorted(shared("data/ofp/envelopes").glob("*.json")),
        Caller(bus, "acme").http,
        Caller(bus, "ear").http,
    )
    passed, me = set(), "urn:crewbus:acme"
    for file in files:
        acme.post(
            "/ofp", json=envelope(me, {"eventType": "invite", "to": {"speakerUri": "urn:crewbus:ear"}}, id=file.stem)
        )
        body = json.loads(file.read_text())
        body["openFloor"]["conversation"]["id"], body["openFloor"]["sender"]["speakerUri"] = file.stem, me
        reply = acme.post("/ofp", json=body)
        assert reply.status_code == 200, (file.name, reply.text)
        taken = [line["event"]["eventType"] for line in lines(bus.chief, file.stem)[1:] if line["from"] == "acme"]
        assert taken == [event["eventType"] for event in body["openFloor"]["events"]], file.name
        for line in lines(bus.chief, file.stem):
            check_envelope(envelope(me, line["event"]))
            passed.add(line["event"]["eventType"])
        for one in reply.json(), *listener.get(f"/ofp/{file.stem}").json()["envelopes"]:
            check_envelope(one)
    assert (len(files), len(passed)) == (17, 12)


@pytest.mark.anyio
async def test_a_chain_from_an_a2a_caller_to_an_open_floor_agent_keeps_its_origin(bus):
    ana, bo = bus.agent("ana"), bus.agent("bo")
    with Forecaster("east").joining(bus) as east:
        async with connect(bus.http_url, bus.issue("acme", "guest")) as client:
            stream = client.send_message(asking("Plan the picnic"))
            hired = (await anext(stream)).task.id
            fence = ana.ok("task", "claim", hired)["task"]["fence"]
            part = ana.ok("task", "add", "Get the forecast", "--to", "bo", "--parent", hired)["task"]["id"]
            part_fence = bo.ok("task", "claim", part)["task"]["fence"]
            assert bus.agent("cy").refused("ofp", "start", "east", "--task", part)["code"] == "invalid"
            source = bo.ok("ofp", "start", "east", "--task", part, "--id", "talk")["conversation"]["source"]
            bo.ok("ofp", "say", "Sunday?", "--to", "east")
            until(lambda: ("east", "east says rain") in said(bo))
            bo.ok("task", "submit", part, "--fence", part_fence, "--summary", said(bo)[-1][1])
            verify(bus, part)
            ana.ok("task", "submit", hired, "--fence", fence, "--summary", f"Stay in: {bus.task(part)['result']}")
            verify(bus, hired)
            assert "Stay in: east says rain" in str(await reach(stream, STATE.TASK_STATE_COMPLETED))
    assert (source["task_id"], source["origin"]["task_id"], source["chain"][:2]) == (part, hired, ["acme", "ana"])
    assert east.headers[-1]["traceparent"].split("-")[1] == TRACE
