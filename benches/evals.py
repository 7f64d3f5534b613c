"""Evals beside promptfoo, and over several runners. `benches/run evals` puts both programs on `PATH`."""

import asyncio
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

CASES, ROUNDS = 1000, 3
SLOW_CASES, SLOW_SECONDS = 160, 0.5
USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Echoes the last message. It is also promptfoo's proxy, and refuses to be one, so nothing leaves the machine."""
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
        while (head := (await reader.readuntil(b"\r\n\r\n")).decode().lower()).startswith(("post /", "get /")):
            length = int(head.partition("content-length:")[2].partition("\r")[0] or 0)
            request = json.loads(await reader.readexactly(length) or '{"messages": [{"content": ""}]}')
            if request.get("model") == "slow":
                await asyncio.sleep(SLOW_SECONDS)
            message = {"role": "assistant", "content": request["messages"][-1]["content"]}
            body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": USAGE})
            headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
            writer.write(f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}".encode())


def endpoint() -> str:
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


def suite(path: Path, model: str, cases: int) -> str:
    tests = [{"vars": {"n": f"case {n}"}, "assert": [{"type": "contains", "value": f"case {n}"}]} for n in range(cases)]
    path.write_text(json.dumps({"prompts": ["Say {{n}}"], "providers": [f"openai:chat:{model}"], "tests": tests}))
    return str(path)


def timed(command: list[str], env: dict[str, str]) -> tuple[float, float]:
    """Seconds, and its peak in MB. Either program exits 0 only if every case has passed."""
    began = time.monotonic()
    process = subprocess.Popen(command, env=env, cwd=env["HOME"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} failed")
    return time.monotonic() - began, used.ru_maxrss / 1024


def peak(pid: int) -> float:
    """Of a process and all below it, in MB."""
    own = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    below = [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    return own + sum(map(peak, below))


@contextlib.contextmanager
def running(env: dict[str, str], *words: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Its id, and what it says once it is ready."""
    with subprocess.Popen(["crewbus", "--json", *words], env=env, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield process.pid, json.loads(process.stdout.readline())
        finally:
            process.send_signal(signal.SIGTERM)


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g}\N{EN DASH}{max(values):.3g})"


def main(room: Path) -> None:
    url, up = endpoint(), ["up", "--port", "0", "--http-port", "0"]
    env = {name: os.environ[name] for name in ("PATH", "CREWBUS_NATS_SERVER") if name in os.environ}
    env |= {"HOME": str(room), "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "none"}
    quiet = {f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "UPDATE", "SHARING", "DEBUG_LOG", "ERROR_LOG")}
    theirs = env | quiet | {"HTTPS_PROXY": url, "HTTP_PROXY": url, "NO_PROXY": "127.0.0.1", "IS_TESTING": "true"}
    flags = ["--no-cache", "--no-write", "--no-share", "--no-table", "--no-progress-bar"]
    instant, slow = suite(room / "instant.json", "instant", CASES), suite(room / "slow.json", "slow", SLOW_CASES)
    figures: dict[str, list[tuple[float, float]]] = {"crewbus": [], "promptfoo": []}
    for turn in range(ROUNDS):
        env["CREWBUS_HOME"] = str(room / f"home-{turn}")
        with running(env, *up) as (pid, _):
            seconds, memory = timed(["crewbus", "--chief", "eval", "run", instant], env)
            figures["crewbus"].append((seconds, memory + peak(pid)))
        figures["promptfoo"].append(timed(["promptfoo", "eval", "-c", instant, *flags], theirs))
    print(f"### {CASES:,} eval cases\n\n|  | Seconds | Peak MB |\n| --- | --- | --- |")
    for name, turns in figures.items():
        print(f"| {name} | {spread([turn[0] for turn in turns])} | {spread([turn[1] for turn in turns])} |")
    for at, what in enumerate(["time", "memory"]):
        ours, peer = (statistics.median(turn[at] for turn in turns) for turns in figures.values())
        print(f"\nAt most 0.2x promptfoo's {what}: {ours / peer:.2f}x")
    with running(env, *up) as (_, address), contextlib.ExitStack() as runners:
        one, _ = timed(["crewbus", "--chief", "eval", "run", slow], env)
        credentials = str(next(Path(env["CREWBUS_HOME"]).rglob("service-creds.json")))
        for _turn in range(3):
            joining = env | {"CREWBUS_URL": address["nats_url"], "CREWBUS_SERVICE_CREDS": credentials}
            runners.enter_context(running(joining, "serve", "runner"))
        four, _ = timed(["crewbus", "--chief", "eval", "run", slow], env)
    print(f"\nFour runners, at least 3.5x as fast as one: {one / four:.2f}x ({one:.1f} s and {four:.1f} s)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
