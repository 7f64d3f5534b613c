"""A client for crewbus. Start with `async with crewbus.connect() as bus`. Durations are in seconds."""

from ._bus import Bus, connect
from ._claim import Claim
from ._error import Error
from ._generated import Decision, Escalation, Message, Option, Priority, Task
from ._json import Json
from ._lease import Lease
from ._repository import file_resource, repository_id
from ._tools import ToolError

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
