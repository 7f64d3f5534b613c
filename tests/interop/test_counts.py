"""Each count of docs/limits.md is filled on a real bus whose memory is capped, and one more is refused.

The counts of 10,000 and more take minutes in a debug build, so they run only with LARGE=1.
"""

import asyncio
import os
import resource
import sys
import uuid

import pytest

import crewbus
from support import Bus

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every private mapping against the cap"),
]
CAP = 2 * 1024**3
AT_ONCE = 50


@pytest.fixture
def bus(environment, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, before[1]))
    try:
        with Bus(tmp_path / "home") as bus:
            yield bus
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def one(verb, body):
    return lambda caller, n: caller.call(*verb.split("."), body(n))


def named(verb, body):
    async def add(caller, n):
        await caller.call("registry", "add", {"name": f"a{n}"})
        await caller.call(*verb.split("."), {"name": f"a{n}"} | body(n))

    return add


def tool(id, version):
    fields = {
        "description": "A.",
        "pattern": "runtime_native",
        "runtime": "sh",
        "input_schema": {},
        "output_schema": {},
    }
    return {"tools": [{"tool_id": id, "version": version} | fields]}


def question(n):
    options = [{"label": label, "description": label, "tradeoff": ""} for label in "ab"]
    heading = {"escalation_id": str(uuid.uuid4()), "timestamp": "2026-01-05T09:00:00Z", "from_agent": "chief"}
    situation = {"summary": f"Question {n}?", "impact": "Little."}
    return heading | {"escalation_type": "scope_change", "situation": situation, "options": options}


def registration(n):
    heading = {"aspVersion": "0.1", "type": "register", "eventId": str(n), "seq": 0, "ts": "2026-01-05T09:00:00Z"}
    return heading | {"agentId": f"chief:{n}", "name": "A", "heartbeatIntervalSec": 3600}


# Nothing is sent to this address, since no task or conversation names its agents.
OUTSIDER = {"address": {"url": "http://127.0.0.1:9"}, "timeout_ms": 1000}
REMOTE = OUTSIDER | {"dialect": "jsonrpc-1.0", "streams": False, "title": "A", "version": "1", "skills": []}
# A case with no message would fail at once, and its run would no longer count.
SUITE = {"suite": "s", "cases": [{"eval_id": "c", "provider": "slow", "messages": [{"role": "user", "content": "A."}]}]}
PRICE = {"input": 1, "output": 1}

COUNTS = {
    "tokens": (100, one("access.issue", lambda n: {"name": "bo", "token_hash": f"{n:064x}"})),
    "policies": (100, one("lease.policy", lambda n: {"entity_class": f"c{n}", "policy": "optimistic"})),
    "rival proposals": (20, one("lease.propose", lambda n: {"entity": "plan:1", "value": n})),
    "proposals": (1000, one("lease.propose", lambda n: {"entity": f"plan:{n}", "value": n})),
    "skills": (1000, one("registry.teach", lambda n: {"slug": f"s{n}", "text": "A."})),
    "tools": (1000, one("tools.publish", lambda n: tool(f"t{n}", "1"))),
    "tool versions": (200, one("tools.publish", lambda n: tool("t", str(n)))),
    "kinds": (100, one("memory.record", lambda n: {"kind": f"k{n}"})),
    "observations": (1000, one("memory.remember", lambda n: {"about": f"s{n}", "text": "A."})),
    "prompts": (1000, one("prompts.deploy", lambda n: {"prompts": [{"prompt_id": f"p{n}", "text": "A."}]})),
    "prompt versions": (1000, one("prompts.deploy", lambda n: {"prompts": [{"prompt_id": "p", "text": str(n)}]})),
    "eval runs": (20, one("eval.start", lambda n: SUITE)),
    "prices": (1000, one("usage.price", lambda n: {"models": {f"m{n}": PRICE}})),
    "budgets": (2000, one("usage.limit", lambda n: {"task_id": f"t{n}", "unit": "ms", "period": "day", "limit": 9})),
    "remote agents": (100, named("a2a.add", lambda n: REMOTE)),
    "exposed agents": (100, named("a2a.expose", lambda n: {"exposed": True})),
    "hires": (1000, one("a2a.send", lambda n: {"message_id": str(n), "text": "Do."})),
    "outsiders": (100, named("ofp.add", lambda n: OUTSIDER | {"speaker_uri": f"tag:{n}"})),
    "conversations": (100, one("ofp.start", lambda n: {"id": f"c{n}"})),
    "questions": (10_000, one("escalation.raise", question)),
    "assumptions": (20_000, one("memory.assume", lambda n: {"id": f"a{n}", "claim": "It holds."})),
    "entities": (100_000, one("lease.write", lambda n: {"entity": f"doc:{n}", "value": n, "revision": 0})),
    "agents": (100_000, one("registry.add", lambda n: {"name": f"a{n}"})),
    "ASP ids": (200_000, one("status.report", registration)),
    "tasks": (200_000, one("delegation.add", lambda n: {"title": "A"})),
}


@pytest.mark.parametrize("name", COUNTS)
async def test_it_fills_to_its_limit_and_no_further(name, request):
    limit, add = COUNTS[name]
    if limit >= 10_000 and not os.environ.get("LARGE"):
        pytest.skip("set LARGE=1, and CREWBUS_PROGRAM to a release build")
    bus = request.getfixturevalue("bus")
    (bus.home / "providers.toml").write_text("[slow]\ncommand = ['sleep', '600']")
    async with crewbus.connect(register=False, token=(bus.home / "tokens/main/chief").read_text()) as chief:
        if name == "tokens":
            await chief.call("registry", "add", {"name": "bo"})
        if "proposals" in name or name == "entities":
            policy = ("doc", "optimistic") if name == "entities" else ("plan", "proposal_only")
            await chief.call("lease", "policy", dict(zip(("entity_class", "policy"), policy, strict=True)))
        numbers = iter(range(limit))

        async def fill():
            for n in numbers:
                await add(chief, n)

        await asyncio.gather(*(fill() for _ in range(AT_ONCE)))
        with pytest.raises(crewbus.Error) as refusal:
            await add(chief, limit)
    assert refusal.value.code == "too_large", refusal.value
    bus.chief.ok("ledger", "verify")
