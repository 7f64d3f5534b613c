"""Calls to registered tools. The bus runs an API tool itself, and returns any other kind to be run in this process."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from ._error import Error
from ._json import Json
from ._requester import Requester

# Longer than any call can take, so that a call is answered even if the `invoker` that began it died.
CALL_WAIT_SECONDS = 55.0
# A call that meets its tool's rate limit is retried for this long, and then the error is raised.
RETRY_TIMEOUT_SECONDS = 3.0


class ToolError(Exception):
    """What a library or runtime-native tool raises, with a code from its error contract."""

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message


async def call_tool(
    requester: Requester, tool: str, arguments: Mapping[str, object], native: Callable[..., object] | None
) -> Any:
    request: Json = {"tool": tool, "input": dict(arguments), "client": "python"}
    reply = await requester.call("invoker", "call", request, wait=CALL_WAIT_SECONDS, timeout=RETRY_TIMEOUT_SECONDS)

    if "run" in reply:
        outcome = await _run_locally(reply["run"], arguments, native)
        reply = await requester.call("invoker", "finish", {"call_id": reply["call_id"], **outcome})

    if reply.get("from_record"):
        message = "the call was made but its reply was lost; `details` has the ledger's copy of the output"
        raise Error("unavailable", message, reply)
    return reply["output"]


async def _run_locally(tool: Json, arguments: Mapping[str, object], native: Callable[..., object] | None) -> Json:
    """Runs a tool, and returns its `output` or its `error` as `invoker.finish` takes them."""
    try:
        function = pkgutil.resolve_name(tool["import_path"]) if tool["pattern"] == "library" else native
        if function is None:
            raise TypeError("a runtime-native tool needs `native=`, the function that runs it here")
        output = function(**arguments)
        if inspect.isawaitable(output):
            output = await output
        return {"output": output}
    except ToolError as error:
        return {"error": {"code": error.code, "message": error.message}}
    except Exception as error:
        return {"error": {"code": type(error).__name__, "message": str(error)}}
