"""Input just over a limit in docs/limits.md is refused by a command whose memory is capped, and changes nothing."""

import json
import resource
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from support import PROGRAM, TIMEOUT_SECONDS

KIB = 1024
MIB = 1024 * KIB
DAY_MS = 86_400_000
MEMORY_CAP_BYTES = 512 * MIB


@dataclass(frozen=True)
class Case:
    limit: int
    """The number that the refusal must mention."""
    command: list[str]
    file_text: Callable[[], str] | None = None
    """Makes the text of the file that the command names last. It is a function because some texts are very large."""


def padded_past(text, size):
    """Adds spaces until the text is one byte longer than `size`."""
    return text.ljust(size + 1)


def repeated(flag, count, template):
    """Returns the flag `count` times, each with the template filled in with another number."""
    arguments = []
    for number in range(count):
        arguments += [flag, template.format(number)]
    return arguments


def message(**payload):
    return json.dumps({"to_agent": "ana", "message_type": "status_update", "payload": payload})


def suite(cases, assertions=1, text="a"):
    case = {"input": text, "assertions": [{"type": "is-json"}] * assertions}
    return json.dumps({"provider": "ollama:m", "cases": [case | {"eval_id": f"c{n}"} for n in range(cases)]})


def plan(*tasks):
    return json.dumps({"tasks": [{"id": f"p{n}", "title": "a"} | task for n, task in enumerate(tasks)]})


def plan_with_dependencies(count):
    """Returns a plan whose last task waits for `count` others."""
    earlier_tasks = [{}] * count
    return plan(*earlier_tasks, {"after": [f"p{n}" for n in range(count)]})


CASES = [
    Case(500, ["task", "add", "a" * 501]),
    Case(16_384, ["task", "add", "a", "--criteria", "a" * 16_385]),
    Case(131_072, ["task", "plan", "f.json"], lambda: plan({"context": "a" * 131_073})),
    Case(1000, ["task", "plan", "f.json"], lambda: plan_with_dependencies(1001)),
    Case(2 * MIB, ["task", "plan", "f.json"], lambda: padded_past(plan({}), 2 * MIB)),
    Case(64 * MIB, ["task", "import", "f.jsonl"], lambda: padded_past("", 64 * MIB)),
    Case(20, ["task", "add", "a", *repeated("--needs", 21, "c{}")]),
    Case(50, ["task", "add", "a", *repeated("--assumes", 51, "a{}")]),
    Case(366 * DAY_MS, ["task", "add", "a", "--ttl", "366d 1ms"]),
    Case(256, ["lease", "acquire", *(f"port:{n}" for n in range(257))]),
    Case(1024, ["lease", "acquire", "port:" + "1" * 1020]),
    Case(32, ["lease", "acquire", "{" + ",".join(f"a{n}" for n in range(33)) + "}"]),
    Case(100, ["lease", "acquire", "port:1", "--ttl", "99ms"]),
    Case(7 * DAY_MS, ["lease", "acquire", "port:1", "--ttl", "7d 1ms"]),
    Case(64 * KIB, ["send", "--file", "f.json"], lambda: message(summary="a" * 64 * KIB)),
    Case(32, ["send", "--file", "f.json"], lambda: message(deep=json.loads("[" * 31 + "]" * 31))),
    Case(MIB, ["send", "--file", "f.json"], lambda: padded_past(message(summary="a"), MIB)),
    Case(2000, ["assumption", "add", "a", "a" * 2001]),
    Case(16 * KIB, ["entity", "write", "doc:1", "a" * 16 * KIB]),
    Case(100, ["agent", "add", "ana", *repeated("--capability", 101, "c{}")]),
    Case(32, ["token", "issue", "ana", *repeated("--agent-id", 33, "a{}")]),
    Case(64 * KIB, ["agent", "apply", "f.yml"], lambda: f"agent_id: bo\ndescription: {'a' * 64 * KIB}"),
    Case(24, ["agent", "apply", "f.yml"], lambda: f"agent_id: bo\ndescription: {'[' * 25}{']' * 25}"),
    Case(64 * KIB, ["skill", "add", "s", "f.md"], lambda: "a" * (64 * KIB + 1)),
    Case(64 * KIB, ["prompt", "deploy", "f.md"], lambda: "---\nprompt_id: p\n---\n" + "a" * (64 * KIB + 1)),
    Case(20_000, ["eval", "run", "f.json"], lambda: suite(cases=20_001)),
    Case(50, ["eval", "run", "f.json"], lambda: suite(cases=1, assertions=51)),
    Case(128 * KIB, ["eval", "run", "f.json"], lambda: suite(cases=1, text="a" * 128 * KIB)),
    Case(16 * MIB, ["eval", "run", "f.json"], lambda: padded_past(suite(cases=1), 16 * MIB)),
    Case(20, ["ask", ",".join(["none"] * 21), "Hello"]),
    Case(MIB, ["a2a", "add", "f.json"], lambda: padded_past("{}", MIB)),
    Case(16 * KIB, ["ofp", "say", "a" * 16 * KIB]),
    Case(200, ["ofp", "start", "--id", "a" * 201]),
    Case(1000, ["ofp", "start", "--max-turns", "1001"]),
]


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP_BYTES, MEMORY_CAP_BYTES))


def run_with_capped_memory(case, directory):
    if case.file_text:
        (directory / case.command[-1]).write_text(case.file_text())
    return subprocess.run(
        [PROGRAM, "--json", "--chief", *case.command],
        cwd=directory,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        preexec_fn=cap_memory,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every private mapping against the cap")
def test_input_over_a_limit_is_refused_with_a_message_that_gives_the_limit(bus, repo):
    bus.issue_token("ana")
    bus.chief.ok("ofp", "start")
    for number in range(51):
        bus.chief.ok("assumption", "add", f"a{number}", "It holds.")
    events_before = bus.events()

    failures = []
    for case in CASES:
        result = run_with_capped_memory(case, repo.path)
        error = json.loads(result.stdout or "{}").get("error", {})
        is_refused = error.get("code") in ("invalid", "too_large")
        mentions_limit = str(case.limit) in json.dumps(error).replace(",", "")
        if not (is_refused and mentions_limit):
            output = result.stdout + result.stderr
            failures.append(f"{case.command[:2]} with the limit {case.limit}: {output[-300:]}")

    assert not failures, "\n".join(failures)
    assert bus.events() == events_before
