"""A guardrail that puts an agent under review when one of its tasks keeps going back and forth between states.

It speaks plain ASP, the protocol in which agents report their status, and needs only Python:

    export ASP_SERVER=http://127.0.0.1:4767 ASP_TOKEN=$(crewbus token issue sentinel --role guardrail)
"""

import itertools
import json
import os
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

SERVER = os.environ["ASP_SERVER"].rstrip("/")
# A token reads `crewbus.<workspace>.<name>.<secret>`.
TOKEN = os.environ["ASP_TOKEN"]
NAME = TOKEN.split(".")[2]
HEADERS = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}

HEARTBEAT_SECONDS = 10
# A task is oscillating if it enters one state this many times within the window.
OSCILLATION_COUNT = 4
WINDOW_SECONDS = 600
MAX_REASON_CHARS = 256

sequence = itertools.count(1)


class TaskState(NamedTuple):
    """One state of one agent's task."""

    agent: str
    task: str
    state: str


def report(**fields: Any) -> None:
    """Sends an ASP event. It is about this guardrail, unless the fields give another `agentId`."""
    event = {
        "aspVersion": "0.1",
        "agentId": NAME,
        "eventId": str(uuid.uuid4()),
        "ts": datetime.now(UTC).isoformat(),
        "seq": next(sequence),
        **fields,
    }
    try:
        urlopen(Request(f"{SERVER}/v1/events", json.dumps(event).encode(), HEADERS), timeout=5).close()
    except HTTPError as error:
        if error.code != 409:  # 409 means that an operator, who outranks a guardrail, has set that agent's state.
            raise


def put_under_review(agent: str, reason: str) -> None:
    request = Request(f"{SERVER}/v1/agents/{quote(agent, safe='')}", headers=HEADERS)
    with urlopen(request, timeout=5) as response:
        snapshot = json.load(response)

    # Any other state is left alone, because changing it could lift another guardrail's quarantine.
    if snapshot["governance"] == "normal":
        change = {"dimension": "governance", "from": "normal", "to": "under-review", "source": "guardrail"}
        report(type="state_change", agentId=agent, reason=reason[:MAX_REASON_CHARS], **change)


def task_changes() -> Iterator[dict[str, Any]]:
    """Yields each change of a task's state, and reconnects if the stream breaks.

    Heartbeats are sent from this same loop. So if the loop hangs they stop, and the bus reports the gap to the Chief.
    """
    headers = dict(HEADERS)
    next_heartbeat = 0.0
    while True:
        try:
            with urlopen(Request(f"{SERVER}/v1/stream?dimension=task", headers=headers), timeout=30) as stream:
                for line in stream:
                    field, _, value = line.decode().rstrip("\n").partition(": ")
                    if field == "id":
                        headers["Last-Event-ID"] = value  # The next connection resumes from here.
                    elif field == "data":
                        event = json.loads(value)
                        if "taskId" in event and "outOfOrder" not in event:
                            yield event

                    if time.monotonic() > next_heartbeat:
                        report(type="heartbeat", lifecycle="busy", activity="watching")
                        next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS / 2
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code == 401:
                raise  # The token is not accepted, so reconnecting would not help.
        time.sleep(1)


def task_of(change: dict[str, Any]) -> str:
    # When the bus reports on one of its own tasks, each attempt has its own `taskId`, and all share a `contextId`.
    if change.get("source") == "supervisor" and "contextId" in change:
        return str(change["contextId"])
    return str(change["taskId"])


def main() -> None:
    # The latest times at which each state was entered.
    entry_times: dict[TaskState, deque[float]] = defaultdict(lambda: deque(maxlen=OSCILLATION_COUNT))

    report(type="register", heartbeatIntervalSec=HEARTBEAT_SECONDS)
    for change in task_changes():
        now = time.monotonic()
        entered = TaskState(change["agentId"], task_of(change), change["to"])
        times = entry_times[entered]
        times.append(now)
        if len(times) == OSCILLATION_COUNT and now - times[0] < WINDOW_SECONDS:
            put_under_review(entered.agent, f"oscillating-task: {entered.task}")
            del entry_times[entered]

        expired = [state for state, times in entry_times.items() if now - times[-1] > WINDOW_SECONDS]
        for state in expired:
            del entry_times[state]


main()
