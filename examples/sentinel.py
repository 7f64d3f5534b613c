"""A guardrail that puts an agent under review when one of its tasks keeps going back and forth.

It speaks plain ASP, and needs only Python:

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
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

SERVER, TOKEN = os.environ["ASP_SERVER"].rstrip("/"), os.environ["ASP_TOKEN"]
ME, HEADERS = TOKEN.split(".")[2], {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
HEARTBEAT_SECONDS = 10
# A task that enters one state this often, within this long, is oscillating.
ENTRIES, WINDOW_SECONDS = 4, 600
seq = itertools.count(1)


def report(**fields: Any) -> None:
    common = {"aspVersion": "0.1", "agentId": ME, "eventId": str(uuid.uuid4()), "ts": datetime.now(UTC).isoformat()}
    body = json.dumps(common | {"seq": next(seq)} | fields).encode()
    try:
        urlopen(Request(f"{SERVER}/v1/events", body, HEADERS), timeout=5).close()
    except HTTPError as error:
        if error.code != 409:  # An operator has already ruled on that agent.
            raise


def flag(agent: str, reason: str) -> None:
    """Any other state than `normal` is left alone, since a review would lift another guardrail's quarantine."""
    with urlopen(Request(f"{SERVER}/v1/agents/{quote(agent, safe='')}", headers=HEADERS), timeout=5) as snapshot:
        if json.load(snapshot)["governance"] == "normal":
            ruling = {"dimension": "governance", "from": "normal", "to": "under-review", "source": "guardrail"}
            report(type="state_change", agentId=agent, reason=reason, **ruling)


def task_changes() -> Iterator[dict[str, Any]]:
    """It heartbeats from this loop, so that the bus reports a gap if the loop hangs."""
    resume: dict[str, str] = {}
    beat_at = 0.0
    while True:
        try:
            with urlopen(Request(f"{SERVER}/v1/stream?dimension=task", headers=HEADERS | resume), timeout=30) as stream:
                for line in stream:
                    field, _, value = line.decode().rstrip("\n").partition(": ")
                    if field == "id":
                        resume = {"Last-Event-ID": value}
                    elif field == "data" and "taskId" in (event := json.loads(value)) and "outOfOrder" not in event:
                        yield event
                    if time.monotonic() > beat_at:
                        report(type="heartbeat", lifecycle="busy", activity="watching")
                        beat_at = time.monotonic() + HEARTBEAT_SECONDS / 2
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code == 401:
                raise
        time.sleep(1)


entries: dict[tuple[str, str, str], deque[float]] = defaultdict(lambda: deque(maxlen=ENTRIES))
report(type="register", heartbeatIntervalSec=HEARTBEAT_SECONDS)
for change in task_changes():
    # Each attempt at one of the bus's tasks has an id of its own, and they share a context.
    task = change["contextId"] if change.get("source") == "supervisor" and "contextId" in change else change["taskId"]
    now, times = time.monotonic(), entries[change["agentId"], task, change["to"]]
    times.append(now)
    if len(times) == ENTRIES and now - times[0] < WINDOW_SECONDS:
        flag(change["agentId"], f"oscillating-task: {task}"[:256])
        times.clear()
    for key in [key for key, times in entries.items() if not times or now - times[-1] > WINDOW_SECONDS]:
        del entries[key]
