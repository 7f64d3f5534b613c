"""Input just past a limit of docs/limits.md is refused by a command whose memory is capped, and changes nothing."""

import json
import resource
import subprocess
import sys

import pytest

from support import PATIENCE, PROGRAM

KIB, MIB = 1024, 1024 * 1024
CAP = 512 * MIB


def padded(start, size):
    return start + " " * (size + 1 - len(start))


def each(flag, count, value):
    return [word for n in range(count) for word in (flag, value.format(n)) if word]


def message(**payload):
    return json.dumps({"to_agent": "ana", "message_type": "status_update", "payload": payload})


def suite(cases, assertions=1, text="a"):
    case = {"input": text, "assertions": [{"type": "is-json"}] * assertions}
    return json.dumps({"provider": "ollama:m", "cases": [case | {"eval_id": f"c{n}"} for n in range(cases)]})


def plan(*tasks):
    return json.dumps({"tasks": [{"id": f"p{n}", "title": "a"} | task for n, task in enumerate(tasks)]})


# The limit as its refusal gives it, the command, and what is in the file that the command names last.
PAST = [
    ("500", ["task", "add", "a" * 501]),
    ("16384", ["task", "add", "a", "--criteria", "a" * 16_385]),
    ("131072", ["task", "plan", "f.json"], lambda: plan({"context": "a" * 131_073})),
    ("1000", ["task", "plan", "f.json"], lambda: plan(*[{}] * 1001, {"after": [f"p{n}" for n in range(1001)]})),
    (str(2 * MIB), ["task", "plan", "f.json"], lambda: padded(plan({}), 2 * MIB)),
    (str(64 * MIB), ["task", "import", "f.jsonl"], lambda: padded("", 64 * MIB)),
    ("20", ["task", "add", "a", *each("--needs", 21, "c{}")]),
    ("50", ["task", "add", "a", *each("--assumes", 51, "a{}")]),
    (str(366 * 86_400_000), ["task", "add", "a", "--ttl", "366d 1ms"]),
    ("256", ["lease", "acquire", *each("", 257, "port:{}")]),
    ("1024", ["lease", "acquire", "port:" + "1" * 1020]),
    ("32", ["lease", "acquire", "{" + ",".join(f"a{n}" for n in range(33)) + "}"]),
    ("100", ["lease", "acquire", "port:1", "--ttl", "99ms"]),
    (str(7 * 86_400_000), ["lease", "acquire", "port:1", "--ttl", "7d 1ms"]),
    (str(64 * KIB), ["send", "--file", "f.json"], lambda: message(summary="a" * 64 * KIB)),
    ("32", ["send", "--file", "f.json"], lambda: message(deep=json.loads("[" * 31 + "]" * 31))),
    (str(MIB), ["send", "--file", "f.json"], lambda: padded(message(summary="a"), MIB)),
    ("2000", ["assumption", "add", "a", "a" * 2001]),
    (str(16 * KIB), ["entity", "write", "doc:1", "a" * 16 * KIB]),
    ("100", ["agent", "add", "ana", *each("--capability", 101, "c{}")]),
    ("32", ["token", "issue", "ana", *each("--agent-id", 33, "a{}")]),
    (str(64 * KIB), ["agent", "apply", "f.yml"], lambda: f"agent_id: bo\ndescription: {'a' * 64 * KIB}"),
    ("24", ["agent", "apply", "f.yml"], lambda: f"agent_id: bo\ndescription: {'[' * 25}{']' * 25}"),
    (str(64 * KIB), ["skill", "add", "s", "f.md"], lambda: "a" * (64 * KIB + 1)),
    (str(64 * KIB), ["prompt", "deploy", "f.md"], lambda: "---\nprompt_id: p\n---\n" + "a" * (64 * KIB + 1)),
    ("20000", ["eval", "run", "f.json"], lambda: suite(20_001)),
    ("50", ["eval", "run", "f.json"], lambda: suite(1, assertions=51)),
    (str(128 * KIB), ["eval", "run", "f.json"], lambda: suite(1, text="a" * 128 * KIB)),
    (str(16 * MIB), ["eval", "run", "f.json"], lambda: padded(suite(1), 16 * MIB)),
    ("20", ["ask", ",".join(["none"] * 21), "Hello"]),
    (str(MIB), ["a2a", "add", "f.json"], lambda: padded("{}", MIB)),
    (str(16 * KIB), ["ofp", "say", "a" * 16 * KIB]),
    ("200", ["ofp", "start", "--id", "a" * 201]),
    ("1000", ["ofp", "start", "--max-turns", "1001"]),
]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts every private mapping against the cap")
def test_each_is_refused_with_its_limit(bus, repo):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))

    bus.issue("ana")
    bus.chief.ok("ofp", "start")
    for n in range(51):
        bus.chief.ok("assumption", "add", f"a{n}", "It holds.")
    before, wrong = bus.events(), []
    for limit, command, *content in PAST:
        for text in content:
            (repo.path / command[-1]).write_text(text())
        options = {"cwd": repo.path, "capture_output": True, "text": True, "timeout": PATIENCE, "preexec_fn": cap}
        done = subprocess.run([PROGRAM, "--json", "--chief", *command], **options)
        error = json.loads(done.stdout or "{}").get("error", {})
        if error.get("code") not in ("invalid", "too_large") or limit not in json.dumps(error).replace(",", ""):
            wrong.append((limit, command[:2], (done.stdout + done.stderr)[-300:]))
    assert not wrong, "\n".join(map(str, wrong))
    assert bus.events() == before
