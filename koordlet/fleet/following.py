"""Yields the fleet's status again whenever it changes."""

import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from koordlet.fleet.objects import FleetObjects
from koordlet.fleet.status import Fleet, judge
from koordlet.kube.client import Client

_PAUSE_S = 0.5
_RECHECK_S = 30  # a report also goes stale with no change


def statuses(client: Client, namespace: str, labels: str, deadline_s: float) -> Iterator[Fleet]:
    """The first comes from lists alone, so a reader that stops there needs no watch."""
    changed = threading.Event()
    objects = FleetObjects(client, namespace, labels, changed.set)
    objects.load()
    yield (last := judge(objects, datetime.now(UTC)))
    objects.informers.start()
    try:
        while (left_s := deadline_s - time.monotonic()) > 0:
            changed.wait(min(left_s, _RECHECK_S))
            time.sleep(_PAUSE_S)
            changed.clear()
            if last != (last := judge(objects, datetime.now(UTC))):
                yield last
    finally:
        objects.informers.stop()
