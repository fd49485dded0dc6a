import io
import logging
import sys
import threading

from koordlet.telemetry import log_spool


class BlockedPipe(io.StringIO):
    def __init__(self):
        super().__init__()
        self.blocked, self.drained = threading.Event(), threading.Event()

    def write(self, text):
        self.blocked.set()
        assert self.drained.wait(60)
        return super().write(text)


def test_lines_that_do_not_fit_are_dropped_and_counted_after_those_that_do(monkeypatch):
    pipe, root = BlockedPipe(), logging.getLogger()
    handler = logging.StreamHandler(pipe)
    handler.setFormatter(logging.Formatter("%(message)s%(fields)s", defaults={"fields": ""}))
    monkeypatch.setattr(sys, "stderr", pipe)
    monkeypatch.setattr(root, "handlers", [handler])
    monkeypatch.setattr(log_spool, "MAX_QUEUED_CHARS", 12)
    monkeypatch.setattr(log_spool, "_FLUSH_TIMEOUT_S", 60)

    with log_spool.spooled_logs():
        root.error("first")
        assert pipe.blocked.wait(60)
        for number in range(10):
            root.error("line %d", number)
        pipe.drained.set()
    root.error("direct")

    dropped = "dropped log lines, because nothing read the log{'lines': 8}"
    assert pipe.getvalue().splitlines() == ["first", "line 0", "line 1", dropped, "direct"]
