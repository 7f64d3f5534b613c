"""Each count in docs/limits.md is filled on a real bus whose memory is capped, and then one more item is refused.

The counts of 10,000 and more take minutes in a debug build, so they run only with LARGE=1.
"""

import asyncio
import os
import resource
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass

import pytest

import crewbus
from support import Bus

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every private mapping against the cap"),
]
MEMORY_CAP_BYTES = 2 * 1024**3
CONCURRENT_REQUESTS = 50
LARGE_COUNT = 10_000


@pytest.fixture
def bus(isolated_environment, tmp_path):
    """A bus that inherits a cap on its memory from this process."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, hard_limit))
    try:
        with Bus(tmp_path / "home") as bus:
            yield bus
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))


@dataclass(frozen=True)
class Count:
    """A kind of item of which the bus keeps a limited number."""

    limit: int
    verb: str
    """The `SERVICE.VERB` that adds an item."""
    body: Callable[[int], dict]
    """Makes the request for the item with this number."""
    needs_agent: bool = False
    """Whether each item belongs to an agent of its own, which must be registered first."""

    async def add(self, client, number):
        body = self.body(number)
        if self.needs_agent:
            agent = {"name": f"a{number}"}
            await client.call("registry", "add", agent)
            body = agent | body
        service, verb = self.verb.split(".")
        await client.call(service, verb, body)


def tool(tool_id, version):
    definition = {
        "tool_id": tool_id,
        "version": version,
        "description": "A.",
        "pattern": "runtime_native",
        "runtime": "sh",
        "input_schema": {},
        "output_schema": {},
    }
    return {"tools": [definition]}


def prompt(prompt_id, text):
    return {"prompts": [{"prompt_id": prompt_id, "text": text}]}


def budget(number):
    return {"task_id": f"t{number}", "unit": "ms", "period": "day", "limit": 9}


def escalation(number):
    return {
        "escalation_id": str(uuid.uuid4()),
        "timestamp": "2026-01-05T09:00:00Z",
        "from_agent": "chief",
        "escalation_type": "scope_change",
        "situation": {"summary": f"Question {number}?", "impact": "Little."},
        "options": [{"label": label, "description": label, "tradeoff": ""} for label in ["a", "b"]],
    }


def asp_registration(number):
    return {
        "aspVersion": "0.1",
        "type": "register",
        "eventId": str(number),
        "seq": 0,
        "ts": "2026-01-05T09:00:00Z",
        "agentId": f"chief:{number}",
        "name": "A",
        "heartbeatIntervalSec": 3600,
    }


# Nothing is sent to this address, since no task or conversation names its agents.
EXTERNAL_AGENT = {"address": {"url": "http://127.0.0.1:9"}, "timeout_ms": 1000}
A2A_AGENT = EXTERNAL_AGENT | {"dialect": "jsonrpc-1.0", "streams": False, "title": "A", "version": "1", "skills": []}
# A case with no message would fail at once, and its run would no longer count.
SUITE = {"suite": "s", "cases": [{"eval_id": "c", "provider": "slow", "messages": [{"role": "user", "content": "A."}]}]}
PRICE = {"input": 1, "output": 1}

COUNTS = {
    "tokens": Count(100, "access.issue", lambda n: {"name": "bo", "token_hash": f"{n:064x}"}),
    "policies": Count(100, "lease.policy", lambda n: {"entity_class": f"c{n}", "policy": "optimistic"}),
    "rival proposals": Count(20, "lease.propose", lambda n: {"entity": "plan:1", "value": n}),
    "proposals": Count(1000, "lease.propose", lambda n: {"entity": f"plan:{n}", "value": n}),
    "skills": Count(1000, "registry.teach", lambda n: {"slug": f"s{n}", "text": "A."}),
    "tools": Count(1000, "tools.publish", lambda n: tool(f"t{n}", "1")),
    "tool versions": Count(200, "tools.publish", lambda n: tool("t", str(n))),
    "kinds": Count(100, "memory.record", lambda n: {"kind": f"k{n}"}),
    "observations": Count(1000, "memory.remember", lambda n: {"about": f"s{n}", "text": "A."}),
    "prompts": Count(1000, "prompts.deploy", lambda n: prompt(f"p{n}", "A.")),
    "prompt versions": Count(1000, "prompts.deploy", lambda n: prompt("p", str(n))),
    "eval runs": Count(20, "eval.start", lambda _: SUITE),
    "prices": Count(1000, "usage.price", lambda n: {"models": {f"m{n}": PRICE}}),
    "budgets": Count(2000, "usage.limit", budget),
    "remote agents": Count(100, "a2a.add", lambda _: A2A_AGENT, needs_agent=True),
    "exposed agents": Count(100, "a2a.expose", lambda _: {"exposed": True}, needs_agent=True),
    "inbound tasks": Count(1000, "a2a.send", lambda n: {"message_id": str(n), "text": "Do."}),
    "Open Floor agents": Count(
        100, "ofp.add", lambda n: EXTERNAL_AGENT | {"speaker_uri": f"tag:{n}"}, needs_agent=True
    ),
    "conversations": Count(100, "ofp.start", lambda n: {"id": f"c{n}"}),
    "escalations": Count(10_000, "escalation.raise", escalation),
    "assumptions": Count(20_000, "memory.assume", lambda n: {"id": f"a{n}", "claim": "It holds."}),
    "entities": Count(100_000, "lease.write", lambda n: {"entity": f"doc:{n}", "value": n, "revision": 0}),
    "agents": Count(100_000, "registry.add", lambda n: {"name": f"a{n}"}),
    "ASP ids": Count(200_000, "status.report", asp_registration),
    "tasks": Count(200_000, "delegation.add", lambda _: {"title": "A"}),
}


async def prepare_for(name, chief):
    """Adds what must exist before items of this kind can be added."""
    if name == "tokens":
        await chief.call("registry", "add", {"name": "bo"})
    elif name in ("proposals", "rival proposals"):
        await chief.call("lease", "policy", {"entity_class": "plan", "policy": "proposal_only"})
    elif name == "entities":
        await chief.call("lease", "policy", {"entity_class": "doc", "policy": "optimistic"})


@pytest.mark.parametrize("name", COUNTS)
async def test_the_bus_accepts_items_up_to_the_limit_and_refuses_one_more(name, request):
    count = COUNTS[name]
    if count.limit >= LARGE_COUNT and not os.environ.get("LARGE"):
        pytest.skip("set LARGE=1, and CREWBUS_PROGRAM to a release build")
    # The fixture is fetched here so that a skipped test starts no bus.
    bus = request.getfixturevalue("bus")
    (bus.home / "providers.toml").write_text("[slow]\ncommand = ['sleep', '600']")

    async with crewbus.connect(register=False, token=bus.stored_token("chief")) as chief:
        await prepare_for(name, chief)
        unused_numbers = iter(range(count.limit))

        async def add_items():
            for number in unused_numbers:
                await count.add(chief, number)

        await asyncio.gather(*(add_items() for _ in range(CONCURRENT_REQUESTS)))
        with pytest.raises(crewbus.Error) as refusal:
            await count.add(chief, count.limit)

    assert refusal.value.code == "too_large", refusal.value
    bus.chief.ok("ledger", "verify")
