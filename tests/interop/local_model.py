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

from support import PATIENCE, TOOLS, Process, until

ALIAS = "smol"
SERVER = TOOLS / "llama/bin/llama-server"
WEIGHTS = TOOLS / "model/smol.gguf"
# Ends the server even if the tests are killed, when no `finally` runs.
TETHER = '"$@" & while kill -0 $PPID && kill -0 $!; do sleep 1; done; kill -9 0'


@contextlib.contextmanager
def serve() -> Iterator[str]:
    """Runs llama-server, and gives its address, `http://127.0.0.1:PORT`, once it is ready."""
    assert SERVER.exists() and WEIGHTS.exists(), "run tests/install-tools"
    command = [SERVER, "--model", WEIGHTS, "--alias", ALIAS, "--host", "127.0.0.1", "--port", "0"]
    command += ["--threads", "1", "--threads-batch", "1", "--parallel", "1", "--ctx-size", "4096"]
    # It takes settings from LLAMA_ variables too, and its maths library has threads of its own.
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    env |= {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

    with tempfile.TemporaryDirectory() as directory:
        server = Process(["sh", "-c", TETHER, "sh", *command], env, Path(directory), Path(directory))

        def ready() -> str | None:
            assert server.popen.poll() is None, f"llama-server ended: {server.stderr}"
            found = re.search(r"listening on http://(127\.0\.0\.1:\d+)\s", server.stderr)
            return f"http://{found[1]}" if found and _healthy(found[1]) else None

        try:
            yield until(ready)
        finally:
            server.kill()


def _healthy(host: str) -> bool:
    with contextlib.closing(http.client.HTTPConnection(host, timeout=PATIENCE)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
