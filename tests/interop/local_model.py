"""A real, small language model on loopback. tests/install-tools installs it.

It answers /v1/chat/completions, /v1/responses and /v1/messages, with usage. It knows simple facts, but cannot judge.
"""

import contextlib
import http.client
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support import TIMEOUT_SECONDS, TOOLS, Process, wait_until

ALIAS = "smol"
SERVER = TOOLS / "llama/bin/llama-server"
WEIGHTS = TOOLS / "model/smol.gguf"
# Runs a command, and kills it once the tests' process is gone. If that process is killed, no `finally` runs.
EXIT_WITH_PARENT = '"$@" & while kill -0 $PPID && kill -0 $!; do sleep 1; done; kill -9 0'


@contextlib.contextmanager
def serve() -> Iterator[str]:
    """Runs llama-server, and yields its address, `http://127.0.0.1:PORT`, once it is ready."""
    assert SERVER.exists(), "run tests/install-tools"
    assert WEIGHTS.exists(), "run tests/install-tools"
    command = [SERVER, "--model", WEIGHTS, "--alias", ALIAS, "--host", "127.0.0.1", "--port", "0"]
    command += ["--threads", "1", "--threads-batch", "1", "--parallel", "1", "--ctx-size", "4096"]
    # It takes settings from LLAMA_ variables too, and its maths library has threads of its own.
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    env |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

    with tempfile.TemporaryDirectory() as directory:
        server = Process(["sh", "-c", EXIT_WITH_PARENT, "sh", *command], env, Path(directory), Path(directory))

        def address_if_ready() -> str | None:
            assert not server.has_exited(), f"llama-server ended: {server.stderr}"
            found = re.search(r"listening on http://(127\.0\.0\.1:\d+)\s", server.stderr)
            if found and _is_healthy(found[1]):
                return f"http://{found[1]}"
            return None

        try:
            yield wait_until(address_if_ready)
        finally:
            server.kill()


def _is_healthy(host: str) -> bool:
    with contextlib.closing(http.client.HTTPConnection(host, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
