"""A fake model provider whose answers a test chooses, and writers of the files that prompts and evals need.

The provider speaks OpenAI's Chat Completions API. It takes the place of a vendor, and of a model that can judge.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from http_servers import Handler, LoopbackServer


@dataclass(frozen=True)
class ErrorReply:
    """An answer that is an HTTP error. `code` is the vendor's name for the error."""

    status: int
    code: str
    headers: dict[str, str] = field(default_factory=dict)


def echo(messages: list[dict]) -> str:
    return " / ".join(message["content"] for message in messages)


class FakeProvider(LoopbackServer):
    def __init__(self) -> None:
        super().__init__(_CompletionsHandler)
        self.requests: list[list[dict]] = []
        """The messages of each request so far."""
        self.models: list[str] = []
        """The model that each request asked for."""
        self.usage: dict = {"prompt_tokens": 10, "completion_tokens": 2}
        """What each answer says that it used."""
        self.answer: Callable[[list[dict]], str | ErrorReply] = echo
        """Makes the answer from a request's messages. Tests replace it."""


class _CompletionsHandler(Handler):
    server: FakeProvider

    def do_GET(self):
        self.reply(200, b"{}")

    def do_POST(self):
        request = self.read_json()
        messages = request["messages"]
        self.server.models.append(request["model"])
        self.server.requests.append(messages)
        answer = self.server.answer(messages)

        if isinstance(answer, ErrorReply):
            self.reply(answer.status, json.dumps({"error": {"code": answer.code}}).encode(), answer.headers)
            return
        choices = [{"message": {"content": answer}}]
        completion = {"model": request["model"], "choices": choices, "usage": self.server.usage}
        self.reply(200, json.dumps(completion).encode())


@contextlib.contextmanager
def serve(home: Path) -> Iterator[FakeProvider]:
    """Runs a `FakeProvider`, and makes it the provider `fake` of the bus whose home this is."""
    with FakeProvider() as provider:
        (home / "providers.toml").write_text(f'[fake]\nbase_url = "{provider.url}"\nmodel = "m"')
        yield provider


def write_prompt(folder: Path, name: str, text: str, **front_matter: object) -> Path:
    path = folder / f"{name}.md"
    header = json.dumps({"prompt_id": name, **front_matter})
    path.write_text(f"---\n{header}\n---\n{text}\n")
    return path


def write_suite(path: Path, expectations: dict, **fields: object) -> Path:
    """Writes an eval suite. `expectations` maps each input to an assertion, or to text that its answer must contain."""
    cases = []
    for text, expected in expectations.items():
        assertion = {"type": "icontains", "value": expected, "safety": True} if isinstance(expected, str) else expected
        cases.append({"eval_id": text, "input": text, "assertions": [assertion]})
    path.write_text(json.dumps({"provider": "fake", **fields, "cases": cases}))
    return path


def write_calibration_examples(path: Path) -> Path:
    """Writes ten labelled answers for `eval calibrate`. The five wrong ones say "Atlantis"."""
    capitals = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Peru": "Lima", "Japan": "Tokyo"}
    examples = []
    for country, capital in capitals.items():
        question = f"What is the capital of {country}?"
        examples.append({"question": question, "answer": capital, "label": "pass"})
        examples.append({"question": question, "answer": "Atlantis", "label": "fail"})
    path.write_text(json.dumps({"rubric": "It names the right city.", "examples": examples}))
    return path
