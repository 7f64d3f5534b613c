"""Parts for the small HTTP servers that tests run on loopback."""

import contextlib
import json
import socket
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

# How often a server checks whether it should stop. The default would add up to half a second to each test.
SHUTDOWN_POLL_SECONDS = 0.02


class Handler(BaseHTTPRequestHandler):
    """A request handler that logs nothing."""

    def read_json(self) -> Any:
        length = int(self.headers["Content-Length"])
        return json.loads(self.rfile.read(length))

    def reply(self, status: int, body: bytes = b"", headers: dict | None = None) -> None:
        # The client may be gone: tests kill clients in the middle of a request, and let them time out.
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            for name, value in (headers or {}).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port, in a thread, for as long as a `with` block lasts."""

    def __init__(self, handler: type[Handler]):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[SHUTDOWN_POLL_SECONDS], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def unreachable_url() -> Iterator[str]:
    """Yields the URL of a port on which nothing listens. The port is reserved, so no other program can take it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        _, port = reserved.getsockname()
        yield f"http://127.0.0.1:{port}"
