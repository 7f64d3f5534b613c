"""Measures `crewbus eval run` beside promptfoo, and with one runner beside four.

`benches/run evals` puts both programs on `PATH` and starts this script. The model is a fake one on this machine.
"""

import argparse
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
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 3
INSTANT_CASES = 1000
SLOW_CASES = 160
SLOW_MODEL_SECONDS = 0.5
EXTRA_RUNNERS = 3
TOKEN_USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
UP_ARGUMENTS = ["up", "--port", "0", "--http-port", "0"]
PROMPTFOO_FLAGS = ["--no-cache", "--no-write", "--no-share", "--no-table", "--no-progress-bar"]

Environment = dict[str, str]


@dataclass
class Measurement:
    """The time and the peak memory of one run of a suite."""

    seconds: float
    peak_mb: float


@dataclass
class ReadyProcess:
    """A running crewbus process, with the line of JSON in which it said that it is ready."""

    pid: int
    announcement: dict[str, str]


async def serve_model_requests(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Answers the chat requests on one connection, each with its own last message.

    This server is also set as promptfoo's proxy. It hangs up on a proxy request, so nothing leaves the machine.
    """
    # These errors only mean that the client has closed the connection.
    with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            if not head.startswith(("post /", "get /")):
                return
            body = await reader.readexactly(content_length(head))
            request = json.loads(body or '{"messages": [{"content": ""}]}')

            if request.get("model") == "slow":
                await asyncio.sleep(SLOW_MODEL_SECONDS)
            writer.write(chat_response(request["messages"][-1]["content"]))


def content_length(lowercase_head: str) -> int:
    _, _, after_name = lowercase_head.partition("content-length:")
    value, _, _ = after_name.partition("\r")
    return int(value or 0)


def chat_response(content: str) -> bytes:
    message = {"role": "assistant", "content": content}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}], "usage": TOKEN_USAGE})
    headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
    return f"HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}".encode()


def start_fake_model() -> str:
    """Starts the fake model's server on a background thread, and returns its URL."""
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(serve_model_requests, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    port = server.sockets[0].getsockname()[1]
    return f"http://127.0.0.1:{port}"


def write_suite(directory: Path, model: str, cases: int) -> str:
    """Writes a suite in promptfoo's format, which both programs read, and returns its path."""
    texts = [f"case {index}" for index in range(cases)]
    tests = [{"vars": {"n": text}, "assert": [{"type": "contains", "value": text}]} for text in texts]
    path = directory / f"{model}.json"
    path.write_text(json.dumps({"prompts": ["Say {{n}}"], "providers": [f"openai:chat:{model}"], "tests": tests}))
    return str(path)


def base_environment(directory: Path, model_url: str) -> Environment:
    inherited = {name: os.environ[name] for name in ("PATH", "CREWBUS_NATS_SERVER") if name in os.environ}
    return inherited | {"HOME": str(directory), "OPENAI_BASE_URL": f"{model_url}/v1", "OPENAI_API_KEY": "none"}


def promptfoo_settings(model_url: str) -> Environment:
    """The variables that keep promptfoo from writing logs and from contacting any other server."""
    features = ("TELEMETRY", "UPDATE", "SHARING", "DEBUG_LOG", "ERROR_LOG")
    disabled = {f"PROMPTFOO_DISABLE_{feature}": "1" for feature in features}
    return disabled | {"HTTPS_PROXY": model_url, "HTTP_PROXY": model_url, "NO_PROXY": "127.0.0.1", "IS_TESTING": "true"}


def measure_command(command: list[str], env: Environment) -> Measurement:
    """Runs a command that must succeed. Each of the two programs exits 0 only if every case has passed."""
    started = time.monotonic()
    process = subprocess.Popen(command, env=env, cwd=env["HOME"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    # Unlike `Popen.wait`, this also gives the peak memory.
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        sys.exit(f"{command} failed")
    return Measurement(seconds=time.monotonic() - started, peak_mb=usage.ru_maxrss / 1024)


def run_crewbus_suite(suite: str, env: Environment) -> Measurement:
    return measure_command(["crewbus", "--chief", "eval", "run", suite], env)


def tree_peak_mb(pid: int) -> float:
    """The sum of the peak memory of a running process and of all its descendants."""
    _, _, after_label = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
    total = int(after_label.split()[0]) / 1024
    for children_file in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children_file.read_text().split():
            total += tree_peak_mb(int(child))
    return total


@contextlib.contextmanager
def running_crewbus(arguments: list[str], env: Environment) -> Iterator[ReadyProcess]:
    """Starts crewbus, waits until it is ready, and stops it at the end of the block."""
    with subprocess.Popen(["crewbus", "--json", *arguments], env=env, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield ReadyProcess(process.pid, json.loads(process.stdout.readline()))
        finally:
            process.send_signal(signal.SIGTERM)


def measure_crewbus(suite: str, env: Environment) -> Measurement:
    """The memory includes the bus and its broker, but the time leaves out their start."""
    with running_crewbus(UP_ARGUMENTS, env) as bus:
        command = run_crewbus_suite(suite, env)
        return Measurement(command.seconds, command.peak_mb + tree_peak_mb(bus.pid))


def format_median_and_range(values: list[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g}\N{EN DASH}{max(values):.3g})"


def print_table_row(name: str, runs: list[Measurement]) -> None:
    seconds = format_median_and_range([run.seconds for run in runs])
    peak_mb = format_median_and_range([run.peak_mb for run in runs])
    print(f"| {name} | {seconds} | {peak_mb} |")


def median_of(runs: list[Measurement]) -> Measurement:
    return Measurement(
        seconds=statistics.median(run.seconds for run in runs),
        peak_mb=statistics.median(run.peak_mb for run in runs),
    )


def print_comparison(crewbus_runs: list[Measurement], promptfoo_runs: list[Measurement]) -> None:
    print(f"### {INSTANT_CASES:,} eval cases\n\n|  | Seconds | Peak MB |\n| --- | --- | --- |")
    print_table_row("crewbus", crewbus_runs)
    if not promptfoo_runs:
        return
    print_table_row("promptfoo", promptfoo_runs)

    crewbus = median_of(crewbus_runs)
    promptfoo = median_of(promptfoo_runs)
    print(f"\nAt most 0.2x promptfoo's time: {crewbus.seconds / promptfoo.seconds:.2f}x")
    print(f"\nAt most 0.2x promptfoo's memory: {crewbus.peak_mb / promptfoo.peak_mb:.2f}x")


def compare_runner_counts(suite: str, env: Environment) -> None:
    """Runs the suite with the one runner that `up` has, and again after three more have joined."""
    with running_crewbus(UP_ARGUMENTS, env) as bus, contextlib.ExitStack() as runners:
        one_runner = run_crewbus_suite(suite, env).seconds

        credentials = next(Path(env["CREWBUS_HOME"]).rglob("service-creds.json"))
        runner_env = env | {"CREWBUS_URL": bus.announcement["nats_url"], "CREWBUS_SERVICE_CREDS": str(credentials)}
        for _ in range(EXTRA_RUNNERS):
            runners.enter_context(running_crewbus(["serve", "runner"], runner_env))
        four_runners = run_crewbus_suite(suite, env).seconds

    speedup = one_runner / four_runners
    print(f"\nFour runners, at least 3.5x as fast as one: {speedup:.2f}x ({one_runner:.1f} s and {four_runners:.1f} s)")


def main(directory: Path, *, with_promptfoo: bool) -> None:
    model_url = start_fake_model()
    crewbus_env = base_environment(directory, model_url)
    promptfoo_env = crewbus_env | promptfoo_settings(model_url)
    instant_suite = write_suite(directory, "instant", INSTANT_CASES)
    slow_suite = write_suite(directory, "slow", SLOW_CASES)

    crewbus_runs = []
    promptfoo_runs = []
    for round_number in range(ROUNDS):
        crewbus_env["CREWBUS_HOME"] = str(directory / f"home-{round_number}")
        crewbus_runs.append(measure_crewbus(instant_suite, crewbus_env))
        if with_promptfoo:
            promptfoo_command = ["promptfoo", "eval", "-c", instant_suite, *PROMPTFOO_FLAGS]
            promptfoo_runs.append(measure_command(promptfoo_command, promptfoo_env))
    print_comparison(crewbus_runs, promptfoo_runs)

    # This uses the last round's home again.
    compare_runner_counts(slow_suite, crewbus_env)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alone", action="store_true", help="measure only crewbus, and not promptfoo")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), with_promptfoo=not options.alone)
