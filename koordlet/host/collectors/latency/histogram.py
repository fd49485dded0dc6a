"""Reads one histogram from pages in Prometheus's text format. The pages are a pod author's, so nothing is trusted."""

import math
import re
from collections import defaultdict
from itertools import islice

from koordlet.api.errors import InputError, quoted
from koordlet.api.latency_target import LatencyTarget

MAX_SERIES = 5000  # one for each bucket of each set of labels
MAX_BUCKETS = 200
MAX_LABELS_BYTES = 1024
_MAX_COUNT = 2.0**63
_LABELS = rb'\{(?:[^"}\n]++|"(?:[^"\\\n]++|\\.)*+")*+\}'
# prometheus_client's parser takes seconds for a large page, which a pod's author could make us spend at every scrape.
_LABEL = re.compile(rb'[{,][ \t]*+([^\s=,{]++)[ \t]*+=[ \t]*+"((?:[^"\\]++|\\.)*+)"')
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Histogram:
    """Adds up the rise of each series, so that one which resets, comes or goes does not show as requests."""

    def __init__(self, target: LatencyTarget) -> None:
        self._target = target
        pairs = ((name, value.translate(_ESCAPES)) for name, value in target.labels.items())
        self._wanted = {name.encode(errors="replace"): value.encode(errors="replace") for name, value in pairs}
        self._lines = re.compile(rb"\n%s[ \t]*+(%s)[ \t]*+(\S{1,64})" % (target.series.encode(), _LABELS))
        self._bounds_s: dict[bytes, float | None] = {}  # by labels; None where they are not the target's
        self._last: dict[bytes, float] = {}
        self.counts: dict[float, float] = {}

    def add(self, page: bytes) -> None:
        """Count the requests since the last page. Raises InputError, and then the next page is a first one again."""
        last, self._last = self._last, {}
        now = self._read(page)
        rises: dict[float, float] = defaultdict(float)
        continues = bool(last) and all(count >= last.get(labels, 0) for labels, count in now.items())
        for labels, count in now.items():
            if (bound_s := self._bounds_s[labels]) is not None:
                rises[bound_s] += count - last.get(labels, 0) if continues else 0
        self._check(rises)
        self._last, self.counts = now, {bound_s: self.counts.get(bound_s, 0) + n for bound_s, n in rises.items()}

    def _read(self, page: bytes) -> dict[bytes, float]:
        lines = [(match[1], match[2]) for match in islice(self._lines.finditer(b"\n" + page), MAX_SERIES + 1)]
        if len(lines) > MAX_SERIES:
            raise InputError(f"{self._target.series} has over {MAX_SERIES} series")
        found, known = dict(lines), self._bounds_s
        self._bounds_s = {labels: known[labels] if labels in known else self._bound_s(labels) for labels in found}
        return {labels: _count(text) for labels, text in found.items() if self._bounds_s[labels] is not None}

    def _bound_s(self, text: bytes) -> float | None:
        if len(text) > MAX_LABELS_BYTES:
            raise InputError(f"a series of {self._target.series} has over {MAX_LABELS_BYTES} bytes of labels")
        labels = dict(_LABEL.findall(text))
        try:
            bound = float(labels[b"le"])
        except (ValueError, LookupError):
            bound = math.nan
        if math.isnan(bound):
            raise InputError(f"a series of {self._target.series} has broken labels, or no number for le")
        wanted = all(labels.get(name, b"") == value for name, value in self._wanted.items())
        return bound * self._target.unit_s if wanted and bound > 0 else None

    def _check(self, rises: dict[float, float]) -> None:
        target = self._target
        if not rises:
            labelled = " with those labels" if self._bounds_s else ""
            raise InputError(f"the page has no {target.series}{labelled}")
        if math.inf not in rises or not 2 <= len(rises) <= MAX_BUCKETS:
            raise InputError(f"{target.series} needs from 2 to {MAX_BUCKETS} buckets, of which one is +Inf")
        if sorted(rises)[-2] <= target.target_s:
            raise InputError(f"{target.series} has no bucket above {quoted(target.target)}, so a miss would not show")


def _count(text: bytes) -> float:
    try:
        if 0 <= (count := float(text)) < _MAX_COUNT:
            return count
    except ValueError:
        pass
    raise InputError("a bucket's value is no count")
