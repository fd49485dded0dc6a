"""What an agent does, as seen from outside: the paths that it writes, its log and its metrics.

The parsers here share nothing with the code that writes those formats.
"""

import builtins
import io
import json
import os
import re
from collections import Counter
from contextlib import contextmanager

import pytest
from prometheus_client import generate_latest

from koordlet.telemetry.audit import AuditConfig, AuditLog
from koordlet.telemetry.logs import StatusLog
from koordlet.telemetry.metrics import Metrics

_PAIR = r'([a-z_]+)=([\w./:+-]+|"(?:[ !#-\[\]-~]|\\.)*")'
_LABEL = r'([a-z_]+)="(?:[^"\\\n]|\\["\\n])*"'
_SAMPLE = re.compile(rf"(?P<series>(?:koordlet|process)_\w+(?:\{{{_LABEL}(?:,{_LABEL})*\}})?) [-+\d.e]+")


def parse_log(text):
    lines = []
    for line in text.splitlines():  # at every character that some reader takes for a line's end
        assert re.fullmatch(rf"{_PAIR}( {_PAIR})*", line, flags=re.ASCII), line
        pairs = re.findall(_PAIR, line, flags=re.ASCII)
        assert len(dict(pairs)) == len(pairs), line
        lines.append({key: json.loads(value) if value[0] == '"' else value for key, value in pairs})
    return lines


def parse_metrics(text):
    """The label names of each series. Prometheus refuses a whole scrape for one that is there twice."""
    series = {}
    for line in text.removesuffix("\n").split("\n"):
        if not re.fullmatch(r"# (HELP|TYPE) (koordlet|process)_\w+ [ -~]+", line):
            sample = _SAMPLE.fullmatch(line)
            assert sample, line
            assert sample["series"] not in series, line
            series[sample["series"]] = re.findall(_LABEL, sample["series"])
    return series


@contextmanager
def recording_writes(paths):
    """Adds every path that is opened for writing, made, moved or removed."""

    def spy(module, name, writes=lambda *_: True, names=1):
        def spied(*args, **options):
            if writes(*args[1:2], *filter(None, [options.get("mode")])):
                paths.update(os.path.abspath(path) for path in args[:names] if not isinstance(path, int))
            return real(*args, **options)

        real = getattr(module, name)
        patch.setattr(module, name, spied)

    with pytest.MonkeyPatch.context() as patch:
        spy(os, "open", lambda flags, *_: flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC))
        for module in (io, builtins):
            spy(module, "open", lambda mode="r": set(mode) & set("wax+"))
        for name in ("mkdir", "rmdir", "unlink", "remove", "truncate"):
            spy(os, name)
        for name in ("rename", "replace", "link", "symlink"):
            spy(os, name, names=2)
        yield


class Telemetry:
    """What the daemon does with a tick's status."""

    def __init__(self, rig):
        self.news, self.metrics = StatusLog(), Metrics("node-1", Counter(), dry_run=False)
        self.audit = AuditLog(AuditConfig(rig.state_dir / "audit"))

    def take(self, status, now_s):
        self.news.report(status, now_s)
        self.metrics.observe(status, 0, yielding=False)
        self.audit.add_writes(status.writes)
        self.audit.flush()

    def scrape(self):
        return generate_latest(self.metrics.registries["/metrics"]).decode()
