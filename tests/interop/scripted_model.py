"""A scripted model on loopback, for driving real harnesses without a vendor.

    with ScriptedModel([Write("a.txt", "hi\\n"), Shell("npm test"), Say("Done.")]) as model:
        ...  # run a harness whose base URL is model.url
    assert model.received("a.txt is claimed")

Each request of the harness's main loop uses up one step, which is rendered for the API that the request came to:
Anthropic Messages, OpenAI Responses or Gemini generateContent. Side requests (titles, token counts, routing) use none.
"""

import itertools
import json
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from http_servers import Handler, LoopbackServer
from model_apis import INPUT_TOKENS, Reply, Request, Tokens, api_for, json_reply
from model_steps import BuiltinTool, LastingError, RateLimited, Say, Silence, Step

Script = Iterable[Step | Callable[[Request], Step]]


class ScriptedModel(LoopbackServer):
    """Serves a script on a free loopback port for as long as the `with` block lasts.

    A script holds steps, or functions from the `Request` to a step: those can look at the request, or act
    while the harness waits. Once the script has run out, every answer is `Say("Done.")`.

    Several sessions can run at once, each with a script of its own: see `play_for`.

    With `varied_usage`, each answer has its own count of each kind of token.
    """

    def __init__(self, script: Script = (), varied_usage: bool = False):
        super().__init__(_ModelHandler)
        self.requests: list[Request] = []
        """The requests of the main loop, which are those that offer tools."""
        self.charged: list[tuple[str, Tokens]] = []
        """The model and the usage of each answer, side requests included."""
        self._varied_usage = varied_usage
        self._script = deque(script)
        self._scripts_by_prompt: dict[str, deque] = {}
        self._serials = itertools.count(1)
        self._lock = threading.RLock()
        self._closed = threading.Event()

    def __exit__(self, *_) -> None:
        self._closed.set()
        super().__exit__()

    def play(self, script: Script) -> None:
        """Replaces whatever is left of the script."""
        with self._lock:
            self._script = deque(script)

    def play_for(self, marker: str, script: Script) -> None:
        """Serves `script` to the sessions whose prompt holds `marker`, such as a task's description.

        What hooks and tools say later is not searched, though a hook's text at the start of a session is. A second
        session with the same marker goes on where the first stopped. The longest marker that matches wins.
        """
        with self._lock:
            self._scripts_by_prompt[marker] = deque(script)

    @property
    def remaining_steps(self) -> list:
        """The steps not yet used up, of all scripts."""
        with self._lock:
            return list(itertools.chain(self._script, *self._scripts_by_prompt.values()))

    @property
    def tools(self) -> set[str]:
        """Every tool that was on offer in any request."""
        return {name for request in self.requests for name in request.tools}

    def usage_by_model(self) -> dict[str, dict[str, int]]:
        """The model's own count of what it has answered, under the names that `crewbus cost` uses."""
        totals: dict[str, Counter[str]] = {}
        for model, tokens in self.charged:
            totals.setdefault(model, Counter()).update(tokens.as_crewbus_counts())
        return {model: dict(counts) for model, counts in totals.items()}

    def received(self, text: str) -> bool:
        """Returns whether `text` reached the model in any request of the main loop."""
        return any(text in request.text for request in self.requests)

    def _script_for(self, prompt: str) -> deque:
        markers = [marker for marker in self._scripts_by_prompt if marker in prompt]
        if markers:
            return self._scripts_by_prompt[max(markers, key=len)]
        return self._script

    def _next_step(self, request: Request) -> Step:
        command_id = request.running_command_id
        if command_id:
            # Go on waiting for the command, so that a slow `Shell` step ends before the next step begins.
            return BuiltinTool("write_stdin", {"session_id": command_id, "chars": "", "yield_time_ms": 30_000})

        script = self._script_for(request.prompt)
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

    def answer(self, path: str, body: dict) -> Reply | None:
        """Returns the reply to one HTTP request, or `None` if it is to get none."""
        api = api_for(path)
        request = Request(path, body, api.tool_names(body) if api else [])
        with self._lock:
            serial = next(self._serials)
            if request.tools:
                self.requests.append(request)
                step = self._next_step(request)
            else:
                # Side requests mostly want JSON, and an empty object makes the harness fall back on its defaults.
                step = Say("{}")

        if isinstance(step, Silence):
            self._closed.wait()
            return None
        if api:
            reply = api.reply(step, request, serial, Tokens.varied(serial) if self._varied_usage else Tokens())
            if reply.tokens:
                self.charged.append((request.model, reply.tokens))
            return reply
        if path.endswith(("/count_tokens", ":countTokens")):
            return json_reply({"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
        return json_reply({"error": {"message": f"the scripted model does not serve {path}"}}, 404)


class _ModelHandler(Handler):
    server: ScriptedModel

    def do_POST(self) -> None:
        raw_body = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(raw_body) if raw_body else {}
        reply = self.server.answer(urlsplit(self.path).path, body)
        if reply is not None:
            self.reply(reply.status, reply.body.encode(), {"content-type": reply.content_type, **reply.headers})

    do_GET = do_POST
