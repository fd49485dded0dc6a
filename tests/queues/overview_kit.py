"""For the tests of `koordlet queues`: the command, and a server on loopback that plays YuniKorn."""

import json
import sys
import threading
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from koordlet.cli.main import main


def queues(*arguments):
    out, err = StringIO(), StringIO()
    argv = mock.patch.object(sys, "argv", ["koordlet", "queues", *map(str, arguments)])
    with argv, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exited:
        main()
    return SimpleNamespace(code=exited.value.code, out=out.getvalue(), err=err.getvalue())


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
