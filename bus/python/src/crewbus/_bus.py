"""`connect`, and the `Bus` through which an agent makes its requests."""

import math
import os
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any
from uuid import uuid4

from ._claim import Claim, hold_claim
from ._clock import now, timestamp
from ._connection import Connection
from ._error import invalid
from ._generated import Decision, Escalation, Message, Option, Priority, Task
from ._json import Json, without_none
from ._lease import Lease, hold_lease
from ._requester import MAX_TIMEOUT_SECONDS, Requester
from ._session import RUN_HEADER, AgentSession
from ._settings import env_var, find_bus, find_token
from ._tools import call_tool

# By default a lease or a claim lasts only a few heartbeats. If its holder dies, others wait for the whole TTL.
HEARTBEATS_PER_TTL = 4
MIN_DEFAULT_TTL_SECONDS = 2
MIN_TTL_SECONDS = 1.0
MAX_TTL_SECONDS = 7 * 24 * 3600
MIN_HEARTBEAT_SECONDS = 0.1
MAX_HEARTBEAT_SECONDS = 300
MIN_TIMEOUT_SECONDS = 0.1
# `ask` waits this much longer than the model may take, so that the bus has time to report the model's timeout.
MODEL_REPLY_MARGIN_SECONDS = 15
MAX_ACKS_PER_REQUEST = 1000


class Bus:
    """One agent's connection to the bus, from `connect`. The tasks of one event loop may share it.

    A `wait` is in seconds, and may be `math.inf`. Extra keyword arguments become extra fields of the request.
    """

    def __init__(self, requester: Requester, default_ttl: float) -> None:
        self.name = requester.token.name
        self.workspace = requester.token.workspace
        self._requester = requester
        self._default_ttl = default_ttl
        self._claim_count = 0

    def __repr__(self) -> str:
        return f"<crewbus.Bus {self.name} in {self.workspace}>"

    async def call(self, service: str, verb: str, body: Mapping[str, object] | None = None, *, wait: float = 0) -> Json:
        """Sends `cmd.<service>.<verb>`, with the same safe retries as the other methods, and returns the reply."""
        _check_subject_word("service", service)
        _check_subject_word("verb", verb)
        return await self._requester.call(service, verb, dict(body or {}), wait=wait)

    @asynccontextmanager
    async def lease(
        self, *resources: str, wait: float = 0, ttl: float | None = None, shared: bool = False
    ) -> AsyncIterator[Lease]:
        """Holds all of the resources during the block. If they are lost, the block is interrupted with an `Error`."""
        request = {"resources": resources, "shared": shared}
        async with hold_lease(self._requester, request, self._ttl_or_default(ttl), wait) as lease:
            yield lease

    @asynccontextmanager
    async def claim(
        self, id: str | None = None, *, wait: float = 0, ttl: float | None = None, repository: str | None = None
    ) -> AsyncIterator[Claim]:
        """Holds a task during the block, by default the most urgent one.

        If the claim is lost, the block is interrupted with an `Error`. An exception from the block fails the attempt.
        Cancellation, or leaving without `submit`, hands the task back.
        """
        request = without_none(id=id, repository=repository)
        async with hold_claim(self._requester, request, self._ttl_or_default(ttl), wait) as claim:
            self._claim_count += 1
            try:
                yield claim
            finally:
                self._claim_count -= 1

    def note_progress(self) -> None:
        """Says that the work has moved on, so that the agent is not shown as stalled. Any thread may call it."""
        self._requester.progress.record_step()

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
        """Adds a task. `files` are resources from `file_resource`, and `repository` defaults to that of the first."""
        request = fields | without_none(
            to=to,
            after=after,
            parent=parent,
            files=files,
            repository=repository or _repository_of(files),
            title=title,
            check=check,
            criteria=criteria,
            context=context,
            priority=priority,
        )
        reply = await self.call("delegation", "add", request)
        task: Task = reply["task"]
        return task

    async def verify(self, id: str, *, fence: int, passed: bool, evidence: str) -> Task:
        """Gives a verdict on someone else's submission. `fence` names the attempt that was reviewed."""
        request = {"id": id, "fence": fence, "passed": passed, "evidence": evidence}
        reply = await self.call("delegation", "verify", request)
        task: Task = reply["task"]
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
        """Sends a message to an agent, to `chief`, or to everyone with `crew`. Extra keywords go in its payload."""
        payload = {"summary": summary, **payload}
        body = without_none(to_agent=to, message_type=message_type, priority=priority, payload=payload)
        reply = await self.call("mail", "send", self._with_envelope("message_id", body))
        message: Message = reply["message"]
        return message

    async def inbox(self, *, wait: float = 0, fence: int | None = None) -> list[Message]:
        """Returns the unread messages, oldest first. They stay unread until `ack`.

        Mail that is tied to an attempt is returned only with that attempt's `fence`. Under `crewbus work`, the fence of
        the current attempt is the default.
        """
        if fence is None:
            fence = _worker_fence()

        wait_deadline = now() + wait
        while True:
            page = await self.call("mail", "inbox", without_none(fence=fence), wait=wait_deadline - now())
            if page["messages"] or now() >= wait_deadline:
                break

        messages: list[Message] = page["messages"]
        while cursor := page.get("cursor"):
            page = await self.call("mail", "inbox", without_none(fence=fence, cursor=cursor))
            messages += page["messages"]
        return messages

    async def ack(self, *messages: Message) -> None:
        """Marks messages as read."""
        ids = [message["message_id"] for message in messages]
        for start in range(0, len(ids), MAX_ACKS_PER_REQUEST):
            await self.call("mail", "ack", {"message_ids": ids[start : start + MAX_ACKS_PER_REQUEST]})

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
        """Asks the Chief to choose an option. With `task_id`, that task loses its claim and waits for the answer."""
        body = fields | without_none(
            escalation_type=escalation_type,
            situation={"summary": summary, "impact": impact},
            options=options,
            recommendation=recommendation,
            task_id=task_id,
        )
        reply = await self.call("escalation", "raise", self._with_envelope("escalation_id", body))
        escalation: Escalation = reply["escalation"]
        return escalation

    async def decision(self, id: str, *, wait: float = 0) -> Decision:
        """Returns the Chief's answer to an escalation, or raises an `Error` with the code `undecided`."""
        reply = await self.call("escalation", "decision", {"id": id}, wait=wait)
        decision: Decision = reply["escalation"]["decision"]
        return decision

    async def tools(self) -> list[Json]:
        """Returns the tools of this agent's tool set, each with its schemas."""
        entries = await self._collect_pages("tools", "list", {}, list_field="tools")
        return [entry["tool"] for entry in entries]

    async def call_tool(
        self, tool: str, input: Mapping[str, object] | None = None, *, native: Callable[..., object] | None = None
    ) -> Any:
        """Calls a tool of this agent's tool set, and returns its output.

        A library tool is imported and called in this process, with the input as keyword arguments. For a runtime-native
        tool, `native` is called in the same way.
        """
        return await call_tool(self._requester, tool, input or {}, native)

    async def ask(
        self, provider: str | None = None, prompt: str | None = None, *, timeout: float = 60, **fields: object
    ) -> Json:
        """Asks a model. With only `prompt=`, it is the one in this agent's definition, or else the default provider.

        The extra fields are `prompt_id`, `system`, `session_id`, `context`, `parameters` and `task_id`. The answer has
        `content`, `usage`, the `prompt_version` that was used, and a `decision_id` by which the answer can be marked.
        """
        request = without_none(provider=provider, prompt=prompt, timeout_ms=int(timeout * 1000)) | fields
        return await self._requester.call("runner", "ask", request, wait=timeout + MODEL_REPLY_MARGIN_SECONDS)

    async def record_decision(
        self, kind: str, summary: str | None = None, *, usage: Mapping[str, float] | None = None, **fields: object
    ) -> str:
        """Records a decision of this agent's, and returns the id by which it can be marked.

        `usage` has `tokens_in`, `tokens_out` and `cost_usd`. It may also have `tokens_cache_read` and
        `tokens_cache_write`, which are parts of the input, and `tokens_reasoning`, which is a part of the output. The
        extra fields are `model`, `prompt_version`, `latency_ms`, `task_id` and `error`.
        """
        reply = await self.call("memory", "record", without_none(kind=kind, summary=summary, usage=usage) | fields)
        return str(reply["decision"]["id"])

    async def remember(self, about: str, text: str, *, kind: str | None = None) -> None:
        """Shares an observation. It replaces this agent's last one about the same thing."""
        await self.call("memory", "remember", without_none(about=about, text=text, kind=kind))

    async def recall(self, about: str = "") -> list[Json]:
        """Returns the observations whose subjects begin with `about`.

        Each has `confidence`, `samples` and `standing`, which say how far its author is trusted.
        """
        return await self._collect_pages("memory", "recall", {"about": about}, list_field="observations")

    async def _collect_pages(self, service: str, verb: str, body: Json, *, list_field: str) -> list[Json]:
        page = await self.call(service, verb, body)
        items: list[Json] = page[list_field]
        while cursor := page.get("cursor"):
            page = await self.call(service, verb, {**body, "cursor": cursor})
            items += page[list_field]
        return items

    def _with_envelope(self, id_field: str, body: Json) -> Json:
        """Adds the id, the time and the sender that a message or an escalation must have."""
        return {id_field: str(uuid4()), "timestamp": timestamp(), "from_agent": self.name, **body}

    def _ttl_or_default(self, ttl: float | None) -> float:
        if ttl is None:
            return self._default_ttl
        _check_seconds("ttl", ttl, MIN_TTL_SECONDS, MAX_TTL_SECONDS)
        return ttl

    def _is_busy(self) -> bool:
        return self._claim_count > 0


@asynccontextmanager
async def connect(
    *,
    url: str | None = None,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    capabilities: Sequence[str] = (),
    heartbeat: float = 5,
    stall_after: float = 600,
    patience: float = 60,
    register: bool = True,
) -> AsyncIterator[Bus]:
    """Connects to the bus, registers the agent, sends heartbeats during the block, and then deregisters it.

    `url`, `token` and `ca` default to `CREWBUS_URL` (or else the bus that `crewbus up` started), `CREWBUS_TOKEN` and
    `CREWBUS_CA`. While the bus is unreachable, a call is retried for `patience` seconds. The agent is shown as
    stalled if it holds a task and, for `stall_after` seconds, neither makes a request nor calls `note_progress`.

    Under `crewbus run` or `crewbus work`, it joins the run that the command has registered. With `register=False` it
    starts no run, and so does not displace a process that is running under the same name.
    """
    _check_seconds("heartbeat", heartbeat, MIN_HEARTBEAT_SECONDS, MAX_HEARTBEAT_SECONDS)
    _check_seconds("stall_after", stall_after, heartbeat, math.inf)
    agent_token = find_token(token)
    address = find_bus(url, ca)
    _check_seconds("patience", patience, MIN_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS)

    requester = Requester(Connection(address, agent_token), agent_token, timeout=patience)
    if traceparent := env_var("TRACEPARENT"):
        requester.headers["traceparent"] = traceparent
    bus = Bus(requester, default_ttl=max(heartbeat * HEARTBEATS_PER_TTL, MIN_DEFAULT_TTL_SECONDS))

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(requester.open())
        if run := _inherited_run(bus.name):
            requester.headers[RUN_HEADER] = run
            requester.progress.is_watched_by_parent = True
        elif register:
            session = AgentSession(requester, heartbeat, bus._is_busy)
            await stack.enter_async_context(session.run(capabilities, stall_after))
        yield bus


def _inherited_run(name: str) -> str | None:
    """The run that `crewbus run` or `crewbus work` started for this process, unless it is another agent's."""
    owner = env_var("CREWBUS_AGENT")
    if owner is not None and owner != name:
        return None
    return env_var("CREWBUS_RUN")


def _worker_fence() -> int | None:
    """The fence of the attempt for which `crewbus work` started this process, if it did."""
    fence = env_var("CREWBUS_FENCE")
    if env_var("CREWBUS_TASK_ID") and fence and fence.isdecimal():
        return int(fence)
    return None


def _repository_of(resources: Sequence[str]) -> str | None:
    """The repository of the first resource that has the form `file:<repository>/<path>`."""
    for resource in resources:
        if resource.startswith("file:"):
            return resource.removeprefix("file:").partition("/")[0]
    return None


def _check_subject_word(field: str, word: str) -> None:
    if not re.fullmatch(r"[a-z0-9_-]+", word):
        raise invalid(field, "it must be one word in lower case; subjects.md lists them")


def _check_seconds(field: str, seconds: float, minimum: float, maximum: float) -> None:
    if not minimum <= seconds <= maximum:
        raise invalid(field, f"choose between {minimum:g} and {maximum:g} seconds")
