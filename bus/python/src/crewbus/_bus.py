"""What an agent can ask of the bus."""

import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from uuid import uuid4

from ._calls import MAX_PATIENCE, Caller
from ._clock import now, timestamp
from ._error import invalid
from ._link import Link
from ._presence import RUN_HEADER, present
from ._rights import Claim, Lease, claimed, leased
from ._settings import find_bus, find_token, variable
from ._tools import call_tool
from ._types import Decision, Escalation, Json, Message, Option, Priority, Task, given

# A right lasts a few heartbeats, since a holder that goes silent is waited out before it is granted again.
HEARTBEATS_PER_TTL = 4
MIN_TTL = 1.0
MAX_TTL = 7 * 24 * 3600
ACKS_PER_REQUEST = 1000


class Bus:
    """A connection under one name, from `connect`. Tasks of one event loop may share it.

    A `wait` is in seconds, and may be `math.inf`. Further keywords are further fields of the request.
    """

    def __init__(self, caller: Caller, ttl: float) -> None:
        self.name, self.workspace = caller.token.name, caller.token.workspace
        self._caller, self._default_ttl = caller, ttl
        self._claims = 0

    def __repr__(self) -> str:
        return f"<crewbus.Bus {self.name} in {self.workspace}>"

    async def call(self, service: str, verb: str, body: Mapping[str, object] | None = None, *, wait: float = 0) -> Json:
        """Sends `cmd.<service>.<verb>`, with the same safe retries as the other methods, and gives the reply."""
        for field, word in ("service", service), ("verb", verb):
            if not re.fullmatch(r"[a-z0-9_-]+", word):
                raise invalid(field, "it is one word in lower case; subjects.md lists them")
        return await self._caller.call(service, verb, dict(body or {}), wait=wait)

    @asynccontextmanager
    async def lease(
        self, *resources: str, wait: float = 0, ttl: float | None = None, shared: bool = False
    ) -> AsyncIterator[Lease]:
        """Holds all of the resources for the block, which is interrupted with an `Error` if they are lost."""
        async with leased(self._caller, {"resources": resources, "shared": shared}, self._ttl(ttl), wait) as lease:
            yield lease

    @asynccontextmanager
    async def claim(
        self, id: str | None = None, *, wait: float = 0, ttl: float | None = None, repository: str | None = None
    ) -> AsyncIterator[Claim]:
        """Holds a task, by default the most urgent, for the block, which is interrupted with an `Error` if it is lost.

        An exception fails the attempt. Cancellation, or leaving without `submit`, hands the task back.
        """
        async with claimed(self._caller, given(id=id, repository=repository), self._ttl(ttl), wait) as claim:
            self._claims += 1
            try:
                yield claim
            finally:
                self._claims -= 1

    async def add_task(
        self,
        title: str,
        *,
        to: str | None = None,
        after: Sequence[str] = (),
        parent: str | None = None,
        files: Sequence[str] = (),
        repository: str | None = None,
        check: str | None = None,
        criteria: str | None = None,
        context: str | None = None,
        priority: Priority | None = None,
        **fields: object,
    ) -> Task:
        """Adds a task. `files` are resources, as `file_resource` gives them, and imply the `repository`."""
        implied = (file.removeprefix("file:").partition("/")[0] for file in files if file.startswith("file:"))
        repository = repository or next(implied, None)
        fields |= given(to=to, after=after, parent=parent, files=files, repository=repository)
        fields |= given(title=title, check=check, criteria=criteria, context=context, priority=priority)
        task: Task = (await self.call("delegation", "add", fields))["task"]
        return task

    async def verify(self, id: str, *, fence: int, passed: bool, evidence: str) -> Task:
        """Gives a verdict on someone else's submission. `fence` names the attempt that was looked at."""
        verdict = {"id": id, "fence": fence, "passed": passed, "evidence": evidence}
        task: Task = (await self.call("delegation", "verify", verdict))["task"]
        return task

    async def send(
        self,
        to: str,
        summary: str,
        *,
        message_type: str = "status_update",
        priority: Priority | None = None,
        **payload: object,
    ) -> Message:
        """Sends a message to an agent, to `chief`, or to everyone with `crew`. Further keywords go in its payload."""
        body = given(to_agent=to, message_type=message_type, priority=priority, payload={"summary": summary, **payload})
        message: Message = (await self.call("mail", "send", self._stamped("message_id", body)))["message"]
        return message

    async def inbox(self, *, wait: float = 0, fence: int | None = None) -> list[Message]:
        """Gives the unread messages, oldest first. They stay unread until `ack`.

        Mail that is tied to an attempt is shown only with its `fence`, which under `crewbus work` is the default.
        """
        if fence is None and variable("CREWBUS_TASK_ID") and (inherited := variable("CREWBUS_FENCE") or "").isdecimal():
            fence = int(inherited)
        until = now() + wait
        while True:
            page = await self.call("mail", "inbox", given(fence=fence), wait=until - now())
            if page["messages"] or now() >= until:
                break
        messages: list[Message] = page["messages"]
        while cursor := page.get("cursor"):
            page = await self.call("mail", "inbox", given(fence=fence, cursor=cursor))
            messages += page["messages"]
        return messages

    async def ack(self, *messages: Message) -> None:
        """Marks messages as read."""
        ids = [message["message_id"] for message in messages]
        for start in range(0, len(ids), ACKS_PER_REQUEST):
            await self.call("mail", "ack", {"message_ids": ids[start : start + ACKS_PER_REQUEST]})

    async def escalate(
        self,
        summary: str,
        *,
        escalation_type: str,
        impact: str,
        options: Sequence[Option],
        recommendation: str | None = None,
        task_id: str | None = None,
        **fields: object,
    ) -> Escalation:
        """Asks the Chief to choose. A task that is named waits for the answer, which ends its claim."""
        fields |= given(escalation_type=escalation_type, situation={"summary": summary, "impact": impact})
        fields |= given(options=options, recommendation=recommendation, task_id=task_id)
        reply = await self.call("escalation", "raise", self._stamped("escalation_id", fields))
        escalation: Escalation = reply["escalation"]
        return escalation

    async def decision(self, id: str, *, wait: float = 0) -> Decision:
        """Gives the Chief's answer to an escalation, or raises `undecided`."""
        reply = await self.call("escalation", "decision", {"id": id}, wait=wait)
        decision: Decision = reply["escalation"]["decision"]
        return decision

    async def tools(self) -> list[Json]:
        """Gives the tools of this agent's tool set, each with its schemas."""
        return [listed["tool"] for listed in await self._all("tools", "list", "tools", {})]

    async def call_tool(
        self, tool: str, input: Mapping[str, object] | None = None, *, native: Callable[..., object] | None = None
    ) -> Any:
        """Calls a tool of this agent's tool set, and gives its output. A library tool is imported and called here, with
        the input as keywords, and so is `native` for a runtime-native one."""
        return await call_tool(self._caller, tool, input or {}, native)

    async def ask(self, provider: str, prompt: str, *, timeout: float = 60, **fields: object) -> Json:
        """Asks a model. Further fields are `prompt_id`, `system`, `session_id`, `context`, `parameters` and `task_id`.
        The answer has `content`, `usage`, the `prompt_version` that served, and a `decision_id` to be marked."""
        request = given(provider=provider, prompt=prompt, timeout_ms=int(timeout * 1000)) | fields
        return await self._caller.call("runner", "ask", request, wait=timeout + 15)

    async def record_decision(
        self, kind: str, summary: str | None = None, *, usage: Mapping[str, float] | None = None, **fields: object
    ) -> str:
        """Records a decision, and gives the id by which it is marked. `usage` has `tokens_in`, `tokens_out` and
        `cost_usd`; further fields are `model`, `prompt_version`, `latency_ms`, `task_id` and `error`."""
        reply = await self.call("memory", "record", given(kind=kind, summary=summary, usage=usage) | fields)
        return str(reply["decision"]["id"])

    async def remember(self, about: str, text: str, *, kind: str | None = None) -> None:
        """Shares an observation. It replaces this agent's last one about the same thing."""
        await self.call("memory", "remember", given(about=about, text=text, kind=kind))

    async def recall(self, about: str = "") -> list[Json]:
        """Gives the observations whose subjects begin so, each with `confidence`, `samples` and `standing`."""
        return await self._all("memory", "recall", "observations", {"about": about})

    async def _all(self, service: str, verb: str, field: str, body: Json) -> list[Json]:
        page = await self.call(service, verb, body)
        items: list[Json] = page[field]
        while cursor := page.get("cursor"):
            page = await self.call(service, verb, {**body, "cursor": cursor})
            items += page[field]
        return items

    def _stamped(self, id_field: str, body: Json) -> Json:
        return {id_field: str(uuid4()), "timestamp": timestamp(), "from_agent": self.name, **body}

    def _ttl(self, ttl: float | None) -> float:
        return self._default_ttl if ttl is None else _within("ttl", ttl, MIN_TTL, MAX_TTL)


@asynccontextmanager
async def connect(
    *,
    url: str | None = None,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    capabilities: Sequence[str] = (),
    heartbeat: float = 5,
    patience: float = 60,
    register: bool = True,
) -> AsyncIterator[Bus]:
    """Joins the crew for the block: registers, heartbeats, and says goodbye.

    The defaults are `CREWBUS_URL` (or else the bus that `crewbus up` started), `CREWBUS_TOKEN` and `CREWBUS_CA`. A call
    is repeated for `patience` seconds while the bus is away. Under a wrapper this joins the wrapper's run. With
    `register=False` it starts none, and so does not displace a process that is running under the same name.
    """
    _within("heartbeat", heartbeat, 0.1, 300)
    identity = find_token(token)
    caller = Caller(Link(*find_bus(url, ca), identity), identity, _within("patience", patience, 0.1, MAX_PATIENCE))
    bus = Bus(caller, max(heartbeat * HEARTBEATS_PER_TTL, 2))
    if trace := variable("TRACEPARENT"):
        caller.headers["traceparent"] = trace
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(caller.opened())
        # A wrapper's run is its own agent's, and no part of anyone else's.
        if (run := variable("CREWBUS_RUN")) and variable("CREWBUS_AGENT") in (None, bus.name):
            caller.headers[RUN_HEADER] = run
        elif register:
            await stack.enter_async_context(present(caller, heartbeat, capabilities, lambda: bus._claims > 0))
        yield bus


def _within(field: str, seconds: float, least: float, most: float) -> float:
    if not least <= seconds <= most:
        raise invalid(field, f"choose between {least:g} and {most:g} seconds")
    return seconds
