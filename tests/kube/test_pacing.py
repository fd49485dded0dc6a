"""Who waits for whom under the rate limit."""

import threading
from types import SimpleNamespace

from koordlet.kube import pacing
from tests.cluster.kit import Clock
from tests.support.apiserver import wait_for


def test_an_urgent_request_waits_for_one_other_however_many_are_queued(monkeypatch):
    def sleep(seconds):
        waits_s.append(seconds)
        if threading.current_thread() in others:
            released.wait(30)

    waits_s, released, limit = [], threading.Event(), pacing.RateLimit(1, 1, Clock())
    monkeypatch.setattr(pacing, "time", SimpleNamespace(sleep=sleep))
    others = [threading.Thread(target=limit.wait, kwargs={"urgent": False}) for _ in range(8)]
    for thread in others:
        thread.start()
    wait_for(lambda: waits_s)

    limit.wait(urgent=True)
    urgent_s = waits_s[-1]
    released.set()
    for thread in others:
        thread.join()

    assert (urgent_s, max(waits_s)) == (2, 8)
