"""A service that is made to depend on the CPU's cache, and serves a histogram of its latency. It runs as a script."""

import random
import sys
import threading
from array import array
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

from prometheus_client import Histogram, generate_latest

_ROWS, _ROW_WORDS = 4000, 16
_ONE_AT_A_TIME = threading.Lock()
_SECONDS = Histogram("lookup_seconds", "How long a request takes", buckets=[1e-4 * 1.25**step for step in range(42)])


def _linked_rows() -> "array[int]":
    """Each row names the next, in an order that no prefetcher knows."""
    order, table = random.Random(1).sample(range(_ROWS), _ROWS), array("q", [0]) * (_ROWS * _ROW_WORDS)
    for row, following in pairwise([*order, order[0]]):
        table[row * _ROW_WORDS] = following * _ROW_WORDS
    return table


_TABLE = _linked_rows()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self) -> None:
        body = generate_latest() if self.path == "/metrics" else _look_up()
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@_SECONDS.time()
def _look_up() -> bytes:
    with _ONE_AT_A_TIME:
        at = 0
        for _ in range(_ROWS):
            at = _TABLE[at]
        return b"%d" % at


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), _Handler).serve_forever()
