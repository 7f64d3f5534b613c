"""Agents that know nothing of crewbus, built on the official A2A and Open Floor packages, and the published schemas."""

import asyncio
import contextlib
import functools
import http.server
import json
import socket
import threading

import jsonschema
import openfloor
import referencing
import uvicorn
from a2a import helpers, types
from a2a.server import routes
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from support import shared, until

DIALECTS = [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("JSONRPC", "0.3"), ("HTTP+JSON", "0.3")]


@functools.cache
def published(path):
    return json.loads(shared(f"data/{path}").read_text())


def check_a2a(value, name, version="1.0"):
    definitions = published(f"a2a/a2a-{version}.schema.json")["definitions"]
    if version == "0.3":
        return jsonschema.Draft7Validator({"definitions": definitions, "$ref": f"#/definitions/{name}"}).validate(value)
    by_name = {title.replace(" ", ""): schema for title, schema in definitions.items()}
    registry = referencing.Registry(
        retrieve=lambda uri: referencing.Resource.from_contents(by_name[uri.split(".")[-3]])
    )
    jsonschema.Draft202012Validator(by_name[name], registry=registry).validate(value)


def check_envelope(envelope):
    """The envelope's own schema does not reach dialog events and manifests, so each is checked by itself."""

    def check(value, name):
        jsonschema.Draft202012Validator(published(f"ofp/{name}-schema.json") | {"$schema": ""}).validate(value)

    check(envelope, "conversation-envelope")
    for parameters in (event.get("parameters", {}) for event in envelope["openFloor"]["events"]):
        for said in parameters.get("dialogHistory", []) + list(filter(None, [parameters.get("dialogEvent")])):
            check(said, "dialog-event")
        for manifest in parameters.get("servicingManifests", []) + parameters.get("discoveryManifests", []):
            check(manifest, "assistant-manifest")
    openfloor.Envelope.from_json(json.dumps(envelope), as_payload=True)


@contextlib.contextmanager
def serving(answer):
    """Gives the address of a server whose `answer(body, headers)` gives a status and a text."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            status, text = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(text.encode())))
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


class Shouter(AgentExecutor):
    """An A2A agent that gives its message back in capitals. `wait`, `ask` and `fail` make it do that first."""

    def __init__(self, binding="JSONRPC", version="1.0", streams=True):
        self.messages, self.canceled, self.requests, self.go = [], [], [], threading.Event()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        card = types.AgentCard(
            name="Loud Shouter",
            description="Shouts.",
            version="2.0",
            supported_interfaces=[
                types.AgentInterface(url=self.url, protocol_binding=binding, protocol_version=version)
            ],
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            capabilities=types.AgentCapabilities(streaming=streams),
            skills=[types.AgentSkill(id="shout", name="Shout", description="Capitals.", tags=["text"])],
        )
        handler, old = DefaultRequestHandler(self, InMemoryTaskStore(), card), {"enable_v0_3_compat": version == "0.3"}
        served = routes.create_jsonrpc_routes(handler, "/", **old) + routes.create_rest_routes(handler, **old)
        self._app = Starlette(routes=routes.create_agent_card_routes(card) + served)
        config = uvicorn.Config(self._listen, interface="asgi3", log_level="error", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)

    async def _listen(self, scope, receive, send):
        async def overhear():
            message = await receive()
            if message.get("body"):
                self.requests.append((json.loads(message["body"]), dict(scope["headers"])))
            return message

        await self._app(scope, overhear, send)

    def __enter__(self):
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]], daemon=True)
        self._thread.start()
        until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self.go.set()
        self._server.should_exit = True
        self._thread.join(10)

    async def execute(self, context, event_queue):
        self.messages.append(text := context.get_user_input())
        if not context.current_task:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)

        def saying(words):
            return task.new_agent_message([types.Part(text=words)])

        await task.start_work(saying("Clearing my throat"))
        if text.startswith("ask"):
            return await task.requires_input(saying("How loud?"))
        if text.startswith("fail"):
            return await task.failed(saying("I am hoarse"))
        while text.startswith("wait") and not self.go.is_set():
            await asyncio.sleep(0.02)
        await task.add_artifact([types.Part(text=text.upper())], artifact_id="shout")
        await task.add_artifact([types.Part(text="!")], artifact_id="shout", append=True, last_chunk=True)
        await task.complete()

    async def cancel(self, context, event_queue):
        self.canceled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Bot(openfloor.BotAgent):
    """The package's own agent, which answers every utterance. It keeps the envelopes that it is sent."""

    def __init__(self, name):
        identification = openfloor.Identification(
            speakerUri=f"tag:example.org,2026:{name}",
            serviceUrl="",
            organization="Example",
            conversationalName=name,
            synopsis="A bot.",
        )
        able = openfloor.Capability(keyphrases=["weather"], descriptions=["Knows the weather."])
        super().__init__(openfloor.Manifest(identification=identification, capabilities=[able]))
        self.name, self.envelopes, self.headers = name, [], []
        self.awake = threading.Event()
        self.awake.set()

    def answer(self, body, headers):
        self.envelopes.append(body)
        self.headers.append(headers)
        self.awake.wait(60)
        incoming = openfloor.Envelope.from_json(json.dumps(body), as_payload=True)
        return 200, self.process_envelope(incoming).to_json(as_payload=True)

    @contextlib.contextmanager
    def joining(self, bus):
        with serving(self.answer) as url:
            self._manifest.identification.serviceUrl = url
            bus.chief.ok("ofp", "add", self.name, url)
            try:
                yield self
            finally:
                self.awake.set()

    def heard(self, kind="utterance"):
        events = [event for one in self.envelopes for event in one["openFloor"]["events"] if event["eventType"] == kind]
        return [words(event) for event in events] if kind == "utterance" else events


def words(event):
    return "".join(token["value"] for token in event["parameters"]["dialogEvent"]["features"]["text"]["tokens"])


class Forecaster(Bot):
    """Speaks only when it is spoken to."""

    def bot_on_utterance(self, event, in_envelope, out_envelope):
        if event.to:
            said = openfloor.DialogEvent(
                speakerUri=self.speakerUri, features={"text": openfloor.TextFeature(values=[f"{self.name} says rain"])}
            )
            to = openfloor.To(speakerUri=in_envelope.sender.speakerUri, private=event.to.private)
            out_envelope.events.append(openfloor.UtteranceEvent(dialogEvent=said, to=to))


class Convener(Forecaster):
    """Lets anyone in but `bore`, grants the floor to whoever asks, and lets nobody speak without it."""

    def process_envelope(self, in_envelope):
        reply = super().process_envelope(in_envelope)
        for event in in_envelope.events:
            if event.eventType == "invite" and not event.to.speakerUri.endswith((self.name, "bore")):
                reply.events.append(event)
            elif event.eventType == "requestFloor":
                reply.events.append(
                    openfloor.GrantFloorEvent(to=openfloor.To(speakerUri=in_envelope.sender.speakerUri))
                )
        return reply
