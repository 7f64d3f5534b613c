"""What the Chief reads and sends in a review, by way of the bus alone."""

import asyncio
from typing import Any

import crewbus
from support import Bus


def call_as_chief(bus: Bus, service: str, verb: str, **body: object) -> dict[str, Any]:
    """Sends a request that the command line has no flags for."""

    async def call():
        async with crewbus.connect(url=bus.url, token=bus.stored_token("chief"), register=False) as client:
            return await client.call(service, verb, body)

    return asyncio.run(call())


def read_pages(bus: Bus, task_id: str, **artifact: object) -> list[dict[str, Any]]:
    def read(page):
        return call_as_chief(bus, "artifacts", "read", id=task_id, artifact=artifact, page=page)

    first = read(0)
    return [first, *map(read, range(1, first["pages"]))]


def read_artifact(bus: Bus, task_id: str, **artifact: object) -> str:
    return "".join(page["text"] for page in read_pages(bus, task_id, **artifact))


def reviewed_commit(task: dict[str, Any]) -> str:
    """The commit under which a done task's diff is stored."""
    return task.get("patch_of") or task["merged"]["commit"]


def changed_lines(diff: str) -> list[str]:
    return [line for line in diff.splitlines() if line.startswith(("+", "-")) and not line.startswith(("+++", "---"))]


def logs_of(bus: Bus, task_id: str) -> str:
    """What `task logs` prints outside the repository."""
    return "".join(chunk["text"] for chunk in bus.chief.ok("task", "logs", task_id)["logs"])


def diff_of(bus: Bus, task_id: str) -> str:
    """What `task diff` prints outside the repository."""
    return bus.chief.ok("task", "diff", task_id)["diff"]
