"""Calls to registered tools. The bus makes an API tool's request, and hands any other back to be run here."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from ._calls import Caller
from ._error import Error
from ._types import Json

# Longer than any call can take, so that even one whose invoker died is answered.
LONGEST_CALL = 55.0
# A tool's rate limit is waited out for this long, and then raised.
PATIENCE = 3.0


class ToolError(Exception):
    """What a library or runtime-native tool raises, with a code from its error contract."""

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(code, message)
        self.code, self.message = code, message


async def _run(tool: Json, arguments: Mapping[str, object], native: Callable[..., object] | None) -> Json:
    try:
        function = pkgutil.resolve_name(tool["import_path"]) if tool["pattern"] == "library" else native
        if function is None:
            raise TypeError("a runtime-native tool needs `native=`, the function that runs it here")
        result = function(**arguments)
        return {"output": await result if inspect.isawaitable(result) else result}
    except ToolError as error:
        return {"error": {"code": error.code, "message": error.message}}
    except Exception as error:
        return {"error": {"code": type(error).__name__, "message": str(error)}}


async def call_tool(
    caller: Caller, tool: str, arguments: Mapping[str, object], native: Callable[..., object] | None
) -> Any:
    request: Json = {"tool": tool, "input": dict(arguments), "client": "python"}
    reply = await caller.call("invoker", "call", request, wait=LONGEST_CALL, patience=PATIENCE)
    if "run" in reply:
        result = {"call_id": reply["call_id"], **await _run(reply["run"], arguments, native)}
        reply = await caller.call("invoker", "finish", result)
    if reply.get("from_record"):
        why = "the call was made but its reply was lost; `details` has the ledger's copy of the output"
        raise Error("unavailable", why, reply)
    return reply["output"]
