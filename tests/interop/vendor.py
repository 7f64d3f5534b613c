"""A Chat Completions server whose answers a test chooses. It stands in for vendors, and for a capable judge."""

import contextlib
import http.server
import json
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(body["messages"])
        answer = self.server.answer(body["messages"])
        if isinstance(answer, str):
            usage = {"prompt_tokens": 10, "completion_tokens": 2}
            answer = 200, {"model": "m", "choices": [{"message": {"content": answer}}], "usage": usage}
        with contextlib.suppress(ConnectionError):
            self.reply(*answer)

    def reply(self, status, body, headers=()):
        text = json.dumps(body).encode()
        self.send_response(status)
        for name, value in [("Content-Length", len(text)), *headers]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(home):
    """Adds the provider `fake`. Its `answer` maps messages to a text or a reply, and at first echoes them."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answer = [], lambda messages: " / ".join(one["content"] for one in messages)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        (home / "providers.toml").write_text(f'[fake]\nbase_url = "http://127.0.0.1:{server.server_port}"\nmodel = "m"')
        yield server
        server.shutdown()


def write_prompt(folder, name, text, **front):
    (folder / f"{name}.md").write_text(f"---\n{json.dumps({'prompt_id': name, **front})}\n---\n{text}\n")
    return folder / f"{name}.md"


def write_suite(path, cases, **fields):
    """Each case is an input and what its answer must contain, or an assertion."""
    must = lambda it: {"type": "icontains", "value": it, "safety": True} if isinstance(it, str) else it  # noqa: E731
    cases = [{"eval_id": text, "input": text, "assertions": [must(it)]} for text, it in cases.items()]
    path.write_text(json.dumps({"provider": "fake", **fields, "cases": cases}))
    return path


def write_examples(path):
    cities = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Peru": "Lima", "Japan": "Tokyo"}
    examples = [
        {"question": f"What is the capital of {country}?", "answer": answer, "label": label}
        for country, city in cities.items()
        for answer, label in [(city, "pass"), ("Atlantis", "fail")]
    ]
    path.write_text(json.dumps({"rubric": "It names the right city.", "examples": examples}))
    return path
