"""A client for crewbus. Start with `async with crewbus.connect() as bus`. Durations are in seconds."""

from ._bus import Bus, connect
from ._error import Error
from ._repository import file_resource, repository_id
from ._rights import Claim, Lease
from ._tools import ToolError
from ._types import Decision, Escalation, Json, Message, Option, Priority, Task

__all__ = [
    "Bus",
    "Claim",
    "Decision",
    "Error",
    "Escalation",
    "Json",
    "Lease",
    "Message",
    "Option",
    "Priority",
    "Task",
    "ToolError",
    "connect",
    "file_resource",
    "repository_id",
]
