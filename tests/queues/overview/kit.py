"""For the tests of `koordlet queues`: the command, and a server on loopback that plays YuniKorn."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.command import run_command


def queues(*arguments):
    return run_command("queues", *arguments)


def report(*arguments):
    done = queues(*arguments, "-o", "json")
    assert (done.code, done.err) == (0, "")
    return json.loads(done.out)


def recorded():
    """By path: what a real YuniKorn core answered about nodes and applications that were made up for it."""
    return json.loads((Path(__file__).parent / "yunikorn-answers.json").read_text())


def send(handler, body, status=200, **headers):
    handler.send_response(status)
    for name, value in ({"Content_Length": len(body)} | headers).items():
        handler.send_header(name.replace("_", "-"), value)
    handler.end_headers()
    handler.wfile.write(body)


@contextmanager
def serving(answers):
    """Its address. An answer is a JSON document, or a function that is given the request's handler."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answers.get(self.path)
            with suppress(ConnectionError):
                if callable(answer):
                    answer(self)
                elif answer is None:
                    send(self, b"404 page not found\n", 404)
                else:
                    send(self, json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.closing.set()
            server.shutdown()
