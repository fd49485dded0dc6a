"""CapacityPublisher on a real API server, and on a mock for conflicts and 429s."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from koordlet.api.objects import Node, convert, decode_json
from koordlet.cluster.capacity import CapacityPublisher
from koordlet.kube.client import connect
from koordlet.model.cluster import ExtendedResources
from tests.cluster import kit

CPU, MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
ORIGIN, MARK = "node.koordinator.sh/originExtendedAllocatable", "koordlet.koordinator.sh/publishes-capacity"
LEASE = {
    "apiVersion": "coordination.k8s.io/v1",
    "kind": "Lease",
    "metadata": {"name": "koordinator-manager", "namespace": "koordinator-system"},
}


def offer(cpu=25000):
    return ExtendedResources({CPU: cpu, MEMORY: 2**30})


class Rig:
    """One node, and a publisher with no more rights than it is said to need."""

    def __init__(self, server, mode, rules):
        self.server, self.name, self.clock = server, kit.unique("node"), kit.Clock()
        self.set_status({"cpu": "8"})
        kit.grant(server, self.name, *rules)
        self.client = connect(server.token_kubeconfig("default", self.name), 0, 0)
        self.restart(mode)

    def restart(self, mode):
        self.publisher = CapacityPublisher(self.client, self.name, mode, self.clock, pace=1)

    def set_status(self, amounts):
        self.server.apply({**kit.node(self.name), "status": {"capacity": amounts, "allocatable": amounts}})

    def node(self):
        return decode_json(json.dumps(self.server.get(kit.node(self.name))).encode(), Node)

    def sync(self, wanted, after_s=1):
        self.clock.now_s += after_s
        return self.publisher.sync(self.node(), wanted)

    def published(self):
        return self.node().status.allocatable.get(CPU)


@pytest.fixture
def rig(own_apiserver):
    own_apiserver.apply(kit.namespace())
    own_apiserver.delete(LEASE)
    usual = [("", "nodes/status", "patch"), ("coordination.k8s.io", "leases", "get")]
    return lambda mode="always", rules=usual: Rig(own_apiserver, mode, rules)


def hold_lease(server, age_s=0, holder="manager"):
    renewed = (datetime.now(UTC) - timedelta(seconds=age_s)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 600, "renewTime": renewed}
    server.apply({**LEASE, "spec": spec})


def test_publishes_and_withdraws_with_one_patch_each(rig):
    r = rig()

    assert r.sync(ExtendedResources({CPU: 25000, MEMORY: 33_000_000_000}, {CPU: 26000, MEMORY: 7})) == ()
    node = r.node()
    assert node.status.capacity == node.status.allocatable == {"cpu": 8000, CPU: 25000, MEMORY: 33 * 10**9}
    assert json.loads(node.metadata.annotations[ORIGIN]) == {"resources": {CPU: "26000", MEMORY: "7"}}
    assert node.metadata.annotations[MARK] == "true"

    r.restart("always")
    r.sync(ExtendedResources())
    r.sync(ExtendedResources())
    node = r.node()
    assert (node.status.capacity, node.status.allocatable) == ({"cpu": 8000}, {"cpu": 8000})
    assert (node.metadata.annotations, r.client.requests) == ({}, {("patch", "200"): 2})


@pytest.mark.parametrize(
    ("cpu", "after_s", "writes"),
    [(22500, 1, 1), (22499, 1, 2), (27500, 1, 1), (27501, 1, 2), (25001, 300, 1), (25001, 301, 2), (25000, 999, 1)],
)
def test_a_small_change_waits(rig, cpu, after_s, writes):
    r = rig()
    r.sync(offer(25000))

    r.sync(offer(cpu), after_s)

    assert (r.published(), r.client.requests.total()) == (cpu if writes == 2 else 25000, writes)


def test_a_new_process_writes_any_difference_but_nothing_equal(rig):
    r = rig()
    r.sync(offer())
    r.restart("always")

    r.sync(offer())
    assert r.client.requests.total() == 1
    r.sync(offer(25001))
    assert r.published() == 25001


def test_zero_is_a_figure_and_a_resource_may_go(rig):
    r = rig()
    r.sync(offer(0))
    assert r.published() == 0

    r.sync(ExtendedResources({MEMORY: 2**30}))
    assert r.published() is None


def test_a_lagging_cache_causes_no_second_write(rig):
    r = rig()
    stale = r.node()

    for _ in range(4):
        r.publisher.sync(stale, offer())
        r.clock.now_s += 200
    assert r.client.requests.total() == 1

    r.publisher.sync(stale, ExtendedResources())  # the cache does not show our mark yet
    assert r.published() is None


def test_figures_that_someone_zeroes_come_back(rig):
    r = rig()
    r.sync(offer())
    r.set_status({CPU: "0"})

    r.sync(offer())

    assert r.published() == 25000


@pytest.mark.parametrize(
    ("mode", "wanted"), [("always", ExtendedResources()), ("auto", ExtendedResources()), ("never", offer())]
)
def test_off_means_untouched(rig, mode, wanted):
    r = rig(mode)
    r.set_status({CPU: "5"})

    assert r.sync(wanted) == ()
    assert (r.published(), r.client.requests.total()) == (5, 0)


def test_yields_to_a_live_lease_and_takes_over_when_it_expires(rig):
    r = rig("auto")
    hold_lease(r.server, age_s=300)
    assert r.sync(offer()) == ()
    assert (r.publisher.yielding, r.published()) == (True, None)

    hold_lease(r.server, age_s=602)
    r.sync(offer(), after_s=299)
    assert r.client.requests == {("get", "200"): 1}
    r.sync(offer())
    assert (r.publisher.yielding, r.published()) == (False, 25000)


@pytest.mark.parametrize(("wanted", "after_s"), [(offer(1), 1), (ExtendedResources(), 1), (offer(), 300)])
def test_a_manager_that_arrives_later_is_never_overwritten(rig, wanted, after_s):
    r = rig("auto")
    r.sync(offer())
    hold_lease(r.server)

    r.sync(wanted, after_s)

    assert (r.publisher.yielding, r.published()) == (True, 25000)
    assert r.node().metadata.annotations.keys() == {ORIGIN}, "with our mark, an uninstall would remove its figures"
    r.sync(wanted, after_s=300)
    assert r.client.requests["patch", "200"] == 2


@pytest.mark.parametrize(
    ("mode", "cause"), [("never", "is never"), ("dry-run", "a dry run"), ("auto", "rights"), ("always", "rights")]
)
def test_figures_of_ours_that_cannot_be_withdrawn_are_named(mock, mode, cause):
    mock.refuse("get", "koordinator-manager", 403)
    mock.refuse("patch", "status", 403)
    node = convert({"metadata": {"name": "n1", "annotations": {MARK: "true"}}}, Node)
    publisher = CapacityPublisher(connect(mock.kubeconfig, 0, 0), "n1", mode, kit.Clock())

    for _ in range(2):
        *others, stale = publisher.sync(node, ExtendedResources())
        assert ("still offers batch capacity" in stale.message, cause in stale.message) == (True, True)
    assert len(mock.seen) == len(others) == (cause == "rights")


@pytest.mark.parametrize(("mode", "holder"), [("auto", ""), ("always", "manager")])
def test_a_lease_that_does_not_count(rig, mode, holder):
    r = rig(mode)
    hold_lease(r.server, holder=holder)

    r.sync(offer())

    assert r.published() == 25000


@pytest.mark.parametrize(("age_s", "clock_error_s"), [(0, 86400), (602, -86400)])
def test_the_lease_is_judged_by_the_servers_clock(rig, monkeypatch, age_s, clock_error_s):
    r = rig("auto")
    hold_lease(r.server, age_s)
    wrong_s = time.time() + clock_error_s
    monkeypatch.setattr(time, "time", lambda: wrong_s)

    r.sync(offer())

    assert r.publisher.yielding == (age_s == 0)


def test_yields_with_a_warning_if_it_may_not_read_the_lease(rig):
    r = rig("auto", [("", "nodes/status", "patch")])

    [notice] = r.sync(offer())

    assert "may not get the Lease koordinator-system/koordinator-manager" in notice.message
    assert r.sync(offer()) == (notice,)
    assert (r.publisher.yielding, r.publisher.failed, r.client.requests) == (True, False, {("get", "403"): 1})


def test_a_refused_patch_is_reported_and_tried_again_later(rig):
    r = rig("always", [("", "nodes", "list")])

    [notice] = r.sync(offer())
    assert r.sync(offer(), after_s=0.5) == (notice,)
    assert ("patch on nodes/status" in notice.remedy, r.publisher.failed) == (True, True)
    assert r.client.requests.total() == 1

    kit.grant(r.server, r.name, ("", "nodes/status", "patch"))
    assert r.sync(offer(), after_s=3) == ()
    assert (r.publisher.failed, r.published()) == (False, 25000)


def test_a_conflict_and_a_429_are_retried_within_one_sync(mock):
    mock.refuse("patch", "status", 409)
    mock.refuse("patch", "status", 429)
    client = connect(mock.kubeconfig, 0, 0)

    assert CapacityPublisher(client, "n1", "always").sync(convert(kit.node(), Node), offer()) == ()
    assert client.requests == {("patch", "409"): 1, ("patch", "429"): 1, ("patch", "200"): 1}


@pytest.mark.parametrize(
    ("mode", "verb", "what"), [("always", "patch", "status"), ("auto", "get", "koordinator-manager")]
)
def test_a_long_retry_after_is_waited_out_between_syncs(mock, mode, verb, what):
    mock.refuse(verb, what, 429, retry_after=30)
    clock, node = kit.Clock(), convert(kit.node(), Node)
    publisher = CapacityPublisher(connect(mock.kubeconfig, 0, 0), "n1", mode, clock)

    for after_s in (0, 29):
        clock.now_s += after_s
        assert [notice.reason for notice in publisher.sync(node, offer())] == ["CapacityNotPublished"]
        assert (publisher.failed, len(mock.seen)) == (True, 1)

    clock.now_s += 17
    assert (publisher.sync(node, offer()), mock.seen[-1]["verb"]) == ((), "patch")


def test_mid_resources_are_published_withdrawn_and_handed_over_with_the_batch_ones(rig):
    r, batch = rig("auto"), offer().amounts

    def with_mid(millicores):
        return ExtendedResources(batch | {"kubernetes.io/mid-cpu": millicores, "kubernetes.io/mid-memory": 0}, batch)

    def on_the_node():
        status = r.node().status
        assert status.capacity == status.allocatable
        return {name: amount for name, amount in status.capacity.items() if name != "cpu"}

    r.sync(offer())  # as an earlier release left it
    for millicores, published in ((3000, 3000), (2700, 3000), (2699, 2699)):
        r.sync(with_mid(millicores), after_s=11)
        assert on_the_node() == with_mid(published).amounts
    assert json.loads(r.node().metadata.annotations[ORIGIN])["resources"].keys() == {CPU, MEMORY}

    r.restart("auto")
    r.sync(ExtendedResources())
    assert on_the_node() == {}

    r.sync(with_mid(3000))
    hold_lease(r.server)
    r.sync(ExtendedResources())
    assert (on_the_node(), MARK in r.node().metadata.annotations) == (with_mid(3000).amounts, False)


@pytest.mark.parametrize(
    ("held_before", "wanted", "held", "published"),
    [
        pytest.param(0, 25000, 25001, 25001, id="a pod was bound beyond the figure"),
        pytest.param(24990, 24990, 24990, 24990, id="no room is left"),
        pytest.param(25000, 24990, 24000, 24990, id="a pod has left"),
        pytest.param(24000, 24990, 24000, 25000, id="any other small fall waits"),
    ],
)
def test_what_pods_hold_overrides_the_thresholds(rig, held_before, wanted, held, published):
    r = rig()
    r.publisher.sync(r.node(), offer(25000), {CPU: held_before})

    r.publisher.sync(r.node(), offer(wanted), {CPU: held})

    assert r.published() == published


def test_what_pods_hold_never_makes_anothers_figures_ours(rig):
    r = rig()
    r.set_status({CPU: "900"})

    r.publisher.sync(r.node(), ExtendedResources(), {CPU: 500})

    assert (r.published(), r.client.requests.total()) == (900, 0)


def patched(mock):
    return [int(each["body"]["status"]["allocatable"][CPU]) for each in mock.requests("patch", "status")]


class Following:
    """A publisher on the mock, whose Node shows each patch at once."""

    def __init__(self, mock):
        self.mock, self.clock, self.node = mock, kit.Clock(), convert(kit.node(), Node)
        self.publisher = CapacityPublisher(connect(mock.kubeconfig, 0, 0), "n1", "always", self.clock, pace=1)

    def sync(self, millicores, held=0, after_s=1):
        self.clock.now_s += after_s
        before = len(self.mock.seen)
        self.publisher.sync(self.node, ExtendedResources({CPU: millicores}, {CPU: millicores}), {CPU: held})
        if len(self.mock.seen) > before and not self.publisher.failed:
            body = self.mock.seen[-1]["body"]
            status = {key: {CPU: amounts[CPU]} for key, amounts in body["status"].items()}
            self.node = convert({"metadata": {"name": "n1", **body["metadata"]}, "status": status}, Node)
        return self.node.status.allocatable[CPU]


@pytest.mark.parametrize("held", [0, 9000], ids=["the figure moves", "only the annotation moves"])
def test_a_job_a_second_makes_two_raises_a_minute_and_no_fall_waits(mock, held):
    following = Following(mock)

    for millicores in [2000, 3000] * 60:
        assert following.sync(millicores, held, after_s=0.5) <= max(millicores, held)

    assert len(patched(mock)) == 1 + 2 + 2


def test_batch_jobs_that_end_with_room_to_spare_make_no_patch(mock):
    following = Following(mock)

    for step in range(60):
        following.sync(25000 - step, held=2000 - step % 2 * 1000)

    assert patched(mock) == [25000]


def test_raises_that_do_not_wait(mock):
    following = Following(mock)

    assert [following.sync(each) for each in (1000, 2000, 3000)] == [1000, 2000, 2000], "the first does not"
    assert following.sync(3000, held=2500) == 2500, "nor one for what pods hold"
    following.publisher.allow_raise()
    assert [following.sync(each) for each in (3000, 4000)] == [3000, 3000]
    assert following.sync(4000, after_s=30) == 4000


@pytest.mark.parametrize(
    ("millicores", "held", "within_s"),
    [pytest.param(1000, 0, 3, id="a fall"), pytest.param(0, 6000, 3, id="what pods hold"), (9000, 0, 30)],
)
def test_capacity_follows_the_end_of_a_long_outage(mock, millicores, held, within_s):
    following = Following(mock)
    following.sync(5000)
    mock.refuse("patch", "status", 503, times=10)
    while mock.answers["patch", "status"]:
        following.sync(millicores, held)

    assert following.sync(millicores, held, after_s=within_s) == max(millicores, held)
