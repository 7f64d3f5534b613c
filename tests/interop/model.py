"""A scripted model on loopback, for driving real harnesses without a vendor.

    with Model([Write("a.txt", "hi\\n"), Shell("npm test"), Say("Done.")]) as model:
        ...  # run a harness whose base URL is model.url
    assert model.told("a.txt is claimed")

Each request of the harness's main loop uses up one step, which is rendered in the dialect that the request came in:
Anthropic Messages, OpenAI Responses or Gemini generateContent. Side requests (titles, token counts, routing) use none.
"""

import itertools
import json
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

SERVER = "crewbus"

# The usage of every answer. INPUT_TOKENS excludes the cached ones; OpenAI and Gemini report the sum of the two.
INPUT_TOKENS = 100
CACHED_TOKENS = 40
OUTPUT_TOKENS = 20


@dataclass(frozen=True)
class Write:
    """Create a file with the harness's edit tool. The path may be relative to the working directory."""

    path: str
    text: str


@dataclass(frozen=True)
class Shell:
    """Run a command with the harness's shell tool."""

    command: str


@dataclass(frozen=True)
class Tool:
    """Call a tool of the MCP server named `crewbus`."""

    name: str
    args: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Builtin:
    """Call one of the harness's own tools by its own name, whether or not it is on offer."""

    name: str
    args: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Say:
    """End the turn with a message."""

    text: str


@dataclass(frozen=True)
class Silence:
    """Keep the connection open and never answer."""


@dataclass(frozen=True)
class RateLimited:
    """Answer 429 until `resets_at` (Unix seconds), however often the harness retries; then go on with the script."""

    resets_at: float


@dataclass(frozen=True)
class Unauthorized:
    """Answer 401 from here on, until the test calls `Model.play`."""


@dataclass(frozen=True)
class OutOfCredit:
    """Answer as the vendor does for an account with no money, from here on, until the test calls `Model.play`."""


@dataclass(frozen=True)
class ServerError:
    """Answer with this status from here on, until the test calls `Model.play`. 503 and 529 say "overloaded"."""

    status: int = 500

    @property
    def is_overload(self) -> bool:
        return self.status in (503, 529)


@dataclass(frozen=True)
class ContextOverflow:
    """Answer that the conversation is too long for the model, from here on, until the test calls `Model.play`."""


@dataclass(frozen=True)
class UnknownModel:
    """Answer 404 from here on, until the test calls `Model.play`."""


LastingError = UnknownModel | Unauthorized | OutOfCredit | ServerError | ContextOverflow
Step = Write | Shell | Tool | Builtin | Say | Silence | RateLimited | LastingError


@dataclass(frozen=True)
class Request:
    """One request, as the harness sent it."""

    path: str
    body: dict
    tools: list[str]
    """The tools on offer, in the harness's own spelling. Those deferred behind a tool search are not among them."""

    @property
    def text(self) -> str:
        """Everything the model was told, bar the tool definitions: instructions, messages and tool results."""
        return "\n".join(_strings({key: value for key, value in self.body.items() if key != "tools"}))

    @property
    def prompt(self) -> str:
        """The messages that came before the model's first answer."""
        messages = self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []
        opening = itertools.takewhile(lambda message: message.get("role") in ("user", "developer", "system"), messages)
        return "\n".join(_strings(list(opening)))

    @property
    def running_command(self) -> int | None:
        """Codex returns from a command after 30 seconds at most. This is the id of one that has just done so."""
        last = (self.body.get("input") or [{}])[-1]
        found = re.search(r"^Process running with session ID (\d+)$", "\n".join(_strings(last)), re.MULTILINE)
        return int(found[1]) if found else None


def _strings(value) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


@dataclass(frozen=True)
class _Reply:
    body: str
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)


def _json(value: dict, status: int = 200, headers: dict | None = None) -> _Reply:
    return _Reply(json.dumps(value), status, headers=headers or {})


def _stream(*events: dict) -> _Reply:
    frames = ((f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events)
    return _Reply("".join(frames), content_type="text/event-stream")


def _seconds_until(moment: float) -> int:
    return max(1, round(moment - time.time()))


class _Anthropic:
    @staticmethod
    def tools(body: dict) -> list[str]:
        return [tool["name"] for tool in body.get("tools", [])]

    @staticmethod
    def reply(step: Step, request: Request, serial: int) -> _Reply:
        def error(status, kind, message, headers=None):
            return _json({"type": "error", "error": {"type": kind, "message": message}}, status, headers)

        def call(name, args):
            return {"type": "tool_use", "id": f"toolu_{serial}", "name": name, "input": args}

        match step:
            case RateLimited(resets_at):
                headers = {
                    "retry-after": _seconds_until(resets_at),
                    "anthropic-ratelimit-unified-status": "rejected",
                    "anthropic-ratelimit-unified-reset": int(resets_at),
                    "anthropic-ratelimit-unified-representative-claim": "five_hour",
                }
                return error(429, "rate_limit_error", "This request would exceed your rate limit.", headers)
            case Unauthorized():
                return error(401, "authentication_error", "invalid x-api-key")
            case OutOfCredit():
                message = "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing."
                return error(400, "invalid_request_error", message)
            case ServerError(status) if step.is_overload:
                return error(status, "overloaded_error", "Overloaded")
            case ServerError(status):
                return error(status, "api_error", "Internal server error")
            case UnknownModel():
                return error(404, "not_found_error", f"model: {request.body.get('model')}")
            case ContextOverflow():
                return error(400, "invalid_request_error", "prompt is too long: 1200000 tokens > 1000000 maximum")
            case Builtin(name, args):
                block = call(name, args)
            case Write(path, text):
                block = call("Write", {"file_path": path, "content": text})
            case Shell(command):
                block = call("Bash", {"command": command})
            case Tool(name, args):
                block = call(f"mcp__{SERVER}__{name}", args)
            case Say(text):
                block = {"type": "text", "text": text}

        usage = {"input_tokens": INPUT_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": OUTPUT_TOKENS}
        message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": request.body.get("model")}
        if block["type"] == "text":
            stop, empty, delta = "end_turn", {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            stop, empty = "tool_use", {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        if not request.body.get("stream"):
            return _json(message | {"content": [block], "stop_reason": stop, "usage": usage})
        return _stream(
            {"type": "message_start", "message": message | {"content": [], "usage": usage | {"output_tokens": 0}}},
            {"type": "content_block_start", "index": 0, "content_block": block | empty},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        )


class _OpenAI:
    @staticmethod
    def tools(body: dict) -> list[str]:
        names = []
        for tool in body.get("tools", []):
            if tool["type"] == "namespace":
                names += [f"{tool['name']}__{member['name']}" for member in tool["tools"]]
            else:
                names.append(tool.get("name", tool["type"]))
        return names

    @staticmethod
    def reply(step: Step, request: Request, serial: int) -> _Reply:
        def call(name, args):
            return {"type": "function_call", "call_id": f"call_{serial}", "name": name, "arguments": json.dumps(args)}

        match step:
            case RateLimited(resets_at):
                error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": int(resets_at)}
                return _json({"error": error | {"message": "The usage limit has been reached"}}, 429)
            case Unauthorized():
                error = {"type": "invalid_request_error", "code": "invalid_api_key"}
                return _json({"error": error | {"message": "Incorrect API key provided."}}, 401)
            case OutOfCredit():
                error = {"type": "insufficient_quota", "code": "insufficient_quota"}
                message = "You exceeded your current quota, please check your plan and billing details."
                return _json({"error": error | {"message": message}}, 429)
            case ServerError(status) if step.is_overload:
                error = {"type": "service_unavailable_error", "code": "server_is_overloaded"}
                return _json({"error": error | {"message": "Our servers are currently overloaded."}}, status)
            case ServerError(status):
                message = "The server had an error while processing your request."
                return _json({"error": {"type": "server_error", "message": message}}, status)
            case UnknownModel():
                error = {"type": "invalid_request_error", "code": "model_not_found"}
                return _json({"error": error | {"message": "The model does not exist."}}, 404)
            case ContextOverflow():
                message = "Your input exceeds the context window of this model."
                error = {"code": "context_length_exceeded", "message": message}
                return _stream({"type": "response.failed", "response": {"id": f"resp_{serial}", "error": error}})
            case Builtin(name, args):
                item = call(name, args)
            case Write(path, text):
                lines = "".join(f"+{line}\n" for line in text.splitlines())
                patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"
                item = {"type": "custom_tool_call", "call_id": f"call_{serial}", "name": "apply_patch", "input": patch}
            case Shell(command):
                item = call("exec_command", {"cmd": command, "yield_time_ms": 30_000})
            case Tool(name, args):
                item = call(name, args) | {"namespace": f"mcp__{SERVER}"}
            case Say(text):
                item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}

        usage = {
            "input_tokens": INPUT_TOKENS + CACHED_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": INPUT_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS,
        }
        return _stream(
            {"type": "response.created", "response": {"id": f"resp_{serial}"}},
            {"type": "response.output_item.done", "output_index": 0, "item": item | {"id": f"item_{serial}"}},
            {"type": "response.completed", "response": {"id": f"resp_{serial}", "usage": usage}},
        )


class _Gemini:
    @staticmethod
    def tools(body: dict) -> list[str]:
        return [tool["name"] for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]

    @staticmethod
    def reply(step: Step, request: Request, serial: int) -> _Reply:
        def error(code, status, message, details=()):
            return _json({"error": {"code": code, "message": message, "status": status, "details": details}}, code)

        def call(name, args):
            return {"functionCall": {"id": f"call_{serial}", "name": name, "args": args}}

        match step:
            case RateLimited(resets_at):
                delay = f"{_seconds_until(resets_at)}s"
                retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}
                message = f"You exceeded your current quota. Please retry in {delay}."
                return error(429, "RESOURCE_EXHAUSTED", message, [retry])
            case Unauthorized():
                return error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
            case OutOfCredit():
                message = "Your prepayment credits are depleted. Please go to AI Studio to manage your billing."
                return error(429, "RESOURCE_EXHAUSTED", message)
            case ServerError(status) if step.is_overload:
                return error(status, "UNAVAILABLE", "The model is overloaded. Please try again later.")
            case ServerError(500):
                return error(500, "INTERNAL", "An internal error has occurred.")
            case ServerError(status):
                return error(status, "UNKNOWN", "The upstream server did not answer.")
            case UnknownModel():
                return error(404, "NOT_FOUND", "Requested entity was not found.")
            case ContextOverflow():
                message = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
                return error(400, "INVALID_ARGUMENT", message)
            case Builtin(name, args):
                part = call(name, args)
            case Write(path, text):
                part = call("write_file", {"file_path": path, "content": text})
            case Shell(command):
                part = call("run_shell_command", {"command": command})
            case Tool(name, args):
                part = call(f"mcp_{SERVER}_{name}", args)
            case Say(text):
                part = {"text": text}

        answer = {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS + CACHED_TOKENS,
                "cachedContentTokenCount": CACHED_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": INPUT_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS,
            },
        }
        return _stream(answer) if request.path.endswith(":streamGenerateContent") else _json(answer)


_DIALECTS = {
    "/messages": _Anthropic,
    "/responses": _OpenAI,
    ":streamGenerateContent": _Gemini,
    ":generateContent": _Gemini,
}

Script = Iterable[Step | Callable[[Request], Step]]


class Model:
    """Serves a script on a free loopback port for as long as the `with` block lasts.

    A script holds steps, or functions from the `Request` to a step: those can look at what the model was told, or act
    while the harness waits. Once the script has run out, every answer is `Say("Done.")`.

    Several sessions can run at once, each with a script of its own: see `play_for`.
    """

    def __init__(self, script: Script = ()):
        self.requests: list[Request] = []
        """The requests of the main loop, which are those that offer tools."""
        self.side_requests: list[Request] = []
        self._script = deque(script)
        self._scripts_by_prompt: dict[str, deque] = {}
        self._serials = itertools.count(1)
        self._lock = threading.RLock()
        self._closed = threading.Event()

    def __enter__(self) -> "Model":
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.answer = self._answer
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def play(self, script: Script) -> None:
        """Replace whatever is left of the script."""
        with self._lock:
            self._script = deque(script)

    def play_for(self, marker: str, script: Script) -> None:
        """Serve `script` to the sessions whose prompt holds `marker`, such as a task's description.

        What hooks and tools say later is not searched, though a hook's text at the start of a session is. A second
        session with the same marker goes on where the first stopped. The longest marker that matches wins.
        """
        with self._lock:
            self._scripts_by_prompt[marker] = deque(script)

    @property
    def remaining(self) -> list:
        """The steps not yet used up, of all scripts."""
        with self._lock:
            return list(itertools.chain(self._script, *self._scripts_by_prompt.values()))

    @property
    def tools(self) -> set[str]:
        """Every tool that was on offer in any request."""
        return {name for request in self.requests for name in request.tools}

    def told(self, text: str) -> bool:
        """Whether `text` reached the model in any request of the main loop."""
        return any(text in request.text for request in self.requests)

    def _next_step(self, request: Request) -> Step:
        if session := request.running_command:
            return Builtin("write_stdin", {"session_id": session, "chars": "", "yield_time_ms": 30_000})
        prompt = request.prompt
        markers = [marker for marker in self._scripts_by_prompt if marker in prompt]
        script = self._scripts_by_prompt[max(markers, key=len)] if markers else self._script
        while script:
            step = script.popleft()
            if callable(step):
                step = step(request)
            if isinstance(step, RateLimited) and step.resets_at <= time.time():
                continue
            if isinstance(step, RateLimited | LastingError):
                script.appendleft(step)
            return step
        return Say("Done.")

    def _answer(self, path: str, body: dict) -> _Reply | None:
        dialect = next((dialect for suffix, dialect in _DIALECTS.items() if path.endswith(suffix)), None)
        request = Request(path, body, dialect.tools(body) if dialect else [])
        with self._lock:
            (self.requests if request.tools else self.side_requests).append(request)
            # Side requests mostly want JSON, and an empty object makes the harness fall back on its defaults.
            step = self._next_step(request) if request.tools else Say("{}")
            serial = next(self._serials)
        if isinstance(step, Silence):
            self._closed.wait()
            return None
        if dialect:
            return dialect.reply(step, request, serial)
        if path.endswith(("/count_tokens", ":countTokens")):
            return _json({"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
        return _json({"error": {"message": f"the scripted model does not serve {path}"}}, 404)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        reply = self.server.answer(urlsplit(self.path).path, json.loads(raw) if raw else {})
        if reply is None:
            return
        body = reply.body.encode()
        self.send_response(reply.status)
        for name, value in {"content-type": reply.content_type, "content-length": len(body), **reply.headers}.items():
            self.send_header(name, str(value))
        try:
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            pass  # Tests kill harnesses in mid-request.

    do_GET = do_POST

    def log_message(self, *_) -> None:
        pass
