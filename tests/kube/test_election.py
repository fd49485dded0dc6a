"""Two replicas that start together, on a real API server."""

import time

from koordlet.api.objects import Lease
from koordlet.kube import election
from koordlet.kube.client import connect


def test_the_one_that_loses_the_race_to_make_the_lease_has_no_error(apiserver, monkeypatch):
    client = connect(apiserver.kubeconfig, 0, 0)
    first, second = (election.Election(client, "default", "raced", name, time.monotonic) for name in "ab")
    monkeypatch.setattr(election, "read_lease", lambda *_: Lease())  # both have read before either writes

    first.step()
    second.step()

    assert (first.term, second.term) == (1, 0)
