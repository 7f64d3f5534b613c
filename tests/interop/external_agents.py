"""External agents that know nothing of crewbus. They are built on the official A2A and Open Floor packages."""

import asyncio
import contextlib
import json
import socket
import threading
from dataclasses import dataclass

import openfloor
import uvicorn
from a2a import helpers, types
from a2a.server import routes
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from http_servers import Handler, LoopbackServer
from support import STOP_TIMEOUT_SECONDS, TIMEOUT_SECONDS, wait_until


@contextlib.contextmanager
def serve_json_posts(answer):
    """Runs a server for JSON POST requests, and yields its URL. `answer(body, headers)` returns a status and a text."""

    class PostHandler(Handler):
        def do_POST(self):
            status, text = answer(self.read_json(), self.headers)
            self.reply(status, text.encode())

    with LoopbackServer(PostHandler) as server:
        yield server.url


@dataclass(frozen=True)
class RecordedRequest:
    body: dict
    headers: dict[bytes, bytes]


class UppercaseAgent(AgentExecutor):
    """An A2A agent that returns its message in capitals. It serves for as long as a `with` block lasts.

    The start of a message can change that: `ask` makes it ask a question, `fail` makes it fail the task, and `wait`
    makes it wait for `may_finish` first.
    """

    def __init__(self, binding="JSONRPC", version="1.0", streams=True):
        self.messages: list[str] = []
        self.canceled_task_ids: list[str] = []
        self.requests: list[RecordedRequest] = []
        self.may_finish = threading.Event()
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"

        interface = types.AgentInterface(url=self.url, protocol_binding=binding, protocol_version=version)
        card = types.AgentCard(
            name="Loud Shouter",
            description="Shouts.",
            version="2.0",
            supported_interfaces=[interface],
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            capabilities=types.AgentCapabilities(streaming=streams),
            skills=[types.AgentSkill(id="shout", name="Shout", description="Capitals.", tags=["text"])],
        )

        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        is_old_version = version == "0.3"
        rpc_routes = routes.create_jsonrpc_routes(handler, "/", enable_v0_3_compat=is_old_version)
        rest_routes = routes.create_rest_routes(handler, enable_v0_3_compat=is_old_version)
        self._app = Starlette(routes=routes.create_agent_card_routes(card) + rpc_routes + rest_routes)
        config = uvicorn.Config(self._recording_app, interface="asgi3", log_level="error", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)

    async def _recording_app(self, scope, receive, send):
        """An ASGI application that records each request with a body, and passes it on to the real one."""

        async def receive_and_record():
            message = await receive()
            if message.get("body"):
                self.requests.append(RecordedRequest(json.loads(message["body"]), dict(scope["headers"])))
            return message

        await self._app(scope, receive_and_record, send)

    def __enter__(self) -> "UppercaseAgent":
        self._thread = threading.Thread(target=self._server.run, args=[[self._socket]], daemon=True)
        self._thread.start()
        wait_until(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self.may_finish.set()
        self._server.should_exit = True
        self._thread.join(STOP_TIMEOUT_SECONDS)

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        self.messages.append(text)
        if not context.current_task:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)

        def agent_message(words):
            return task.new_agent_message([types.Part(text=words)])

        await task.start_work(agent_message("Clearing my throat"))
        if text.startswith("ask"):
            await task.requires_input(agent_message("How loud?"))
            return
        if text.startswith("fail"):
            await task.failed(agent_message("I am hoarse"))
            return
        while text.startswith("wait") and not self.may_finish.is_set():
            await asyncio.sleep(0.02)

        await task.add_artifact([types.Part(text=text.upper())], artifact_id="shout")
        await task.add_artifact([types.Part(text="!")], artifact_id="shout", append=True, last_chunk=True)
        await task.complete()

    async def cancel(self, context, event_queue):
        self.canceled_task_ids.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def utterance_text(event):
    """Returns the text of an Open Floor `utterance` event."""
    tokens = event["parameters"]["dialogEvent"]["features"]["text"]["tokens"]
    return "".join(token["value"] for token in tokens)


class Bot(openfloor.BotAgent):
    """The `openfloor` package's own agent, which answers every utterance. It records the envelopes that it is sent."""

    def __init__(self, name):
        identification = openfloor.Identification(
            speakerUri=f"tag:example.org,2026:{name}",
            serviceUrl="",
            organization="Example",
            conversationalName=name,
            synopsis="A bot.",
        )
        capability = openfloor.Capability(keyphrases=["weather"], descriptions=["Knows the weather."])
        super().__init__(openfloor.Manifest(identification=identification, capabilities=[capability]))
        self.name = name
        self.envelopes = []
        self.request_headers = []
        self.may_answer = threading.Event()
        """A test clears this to hold back the bot's answers."""
        self.may_answer.set()

    def answer(self, body, headers):
        """Handles one HTTP request, in the form that `serve_json_posts` expects."""
        self.envelopes.append(body)
        self.request_headers.append(headers)
        self.may_answer.wait(TIMEOUT_SECONDS)
        incoming = openfloor.Envelope.from_json(json.dumps(body), as_payload=True)
        return 200, self.process_envelope(incoming).to_json(as_payload=True)

    @contextlib.contextmanager
    def added_to(self, bus):
        """Serves the bot for as long as a `with` block lasts, and registers it with `crewbus ofp add`."""
        with serve_json_posts(self.answer) as url:
            self._manifest.identification.serviceUrl = url
            bus.chief.ok("ofp", "add", self.name, url)
            try:
                yield self
            finally:
                self.may_answer.set()

    def received(self, event_type):
        """Returns the events of this type that the bot has been sent."""
        events = [event for envelope in self.envelopes for event in envelope["openFloor"]["events"]]
        return [event for event in events if event["eventType"] == event_type]

    def received_texts(self):
        return [utterance_text(event) for event in self.received("utterance")]


class WeatherBot(Bot):
    """A bot that forecasts rain, and speaks only when an utterance names a recipient."""

    def bot_on_utterance(self, event, in_envelope, out_envelope):
        if not event.to:
            return
        text = openfloor.TextFeature(values=[f"{self.name} says rain"])
        dialog_event = openfloor.DialogEvent(speakerUri=self.speakerUri, features={"text": text})
        to = openfloor.To(speakerUri=in_envelope.sender.speakerUri, private=event.to.private)
        out_envelope.events.append(openfloor.UtteranceEvent(dialogEvent=dialog_event, to=to))


class Convener(WeatherBot):
    """A bot that admits anyone but `bore`, grants the floor to whoever asks, and lets nobody speak without it."""

    def process_envelope(self, in_envelope):
        reply = super().process_envelope(in_envelope)
        for event in in_envelope.events:
            if event.eventType == "invite" and not event.to.speakerUri.endswith((self.name, "bore")):
                reply.events.append(event)
            elif event.eventType == "requestFloor":
                requester = openfloor.To(speakerUri=in_envelope.sender.speakerUri)
                reply.events.append(openfloor.GrantFloorEvent(to=requester))
        return reply
