"""The daemon, the real API server and the real kube-scheduler, with a backlog of batch pods. The test is the kubelet.

The node has 32Gi. A service uses 4Gi, so 16.8Gi is lent: room for 8 jobs of 2Gi.
"""

import re
import shutil
import signal
from contextlib import closing

import pytest

from koordlet.api.quantity import parse_amount
from tests.conformance.node import Node
from tests.conformance.objects import NODE_NAME, objects_of
from tests.conformance.play import LAYOUTS
from tests.queues.cluster import BATCH_MEMORY, QueueCluster
from tests.support.apiserver import ApiServer, wait_for
from tests.support.daemon import Daemon
from tests.support.needs import need_apiserver
from tests.support.rig import GIB, PAUSED
from tests.support.scheduler import scheduler

JOB = {"containers": {"main": {"limits": {"batch-cpu": 100, "batch-memory": "2Gi"}, "uses": {"memory": "2Gi"}}}}
WEB = {"containers": {"app": {"requests": {"memory": "1Gi"}, "uses": {"memory": "4Gi"}}}}
CONFIG = {
    "colocation-config": {"enable": True},
    "koordlet-config": {"clusterStrategy": {"pressureGuard": {"enable": True}}},
}
LENT = 32 * GIB - 32 * GIB * 35 // 100 - 4 * GIB
PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    need_apiserver()
    flags = ["--disable-admission-plugins=TaintNodesByCondition"]
    with ApiServer(tmp_path_factory.mktemp("apiserver"), flags) as made, scheduler(made):
        made.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "koordinator-system"}})
        yield made


class Kubelet:
    """Starts the pods that are bound and removes those that are deleted, each time that `sync` is called."""

    def __init__(self, server, node, uids):
        self.server, self.node, self._uids, self.cluster = server, node, uids, QueueCluster(server)
        self._statuses, self._made = {}, 0
        self.running, self.started, self.evicted = {}, [], []
        self._node, config_map = objects_of({"config": CONFIG, "pods": {}}, 8, 32 * GIB, "containerd")
        self.cluster.add(self._node, config_map)
        self._submit("web", WEB, nodeName=NODE_NAME)
        self.sync()

    def _submit(self, name, described, **spec):
        document = objects_of({"pods": {name: described}}, 8, 32 * GIB, "containerd")[-1]
        self._statuses[name] = document.pop("status")
        spec |= {"containers": document["spec"]["containers"], "restartPolicy": "Never"}
        self._uids[name] = self.cluster.add(document | {"metadata": {"name": name}, "spec": spec})["metadata"]["uid"]

    def submit_jobs(self, count, **spec):
        for _ in range(count):
            self._made += 1
            self._submit(f"job-{self._made}", JOB, **spec)

    def capacity(self):
        text = self.server.get(self._node)["status"]["allocatable"].get(BATCH_MEMORY)
        return text and parse_amount(BATCH_MEMORY, text)

    def annotate(self, annotations):
        self.cluster.change(self._node, {"metadata": {"annotations": annotations}})

    @property
    def jobs(self):
        return [name for name in self.running if name != "web"]

    def sync(self):
        for pod in self.server.request("GET", PODS)["items"]:
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"]:
                self.evicted.append(name)
                self._remove(name)
                self.server.request("DELETE", f"{PODS}/{name}?gracePeriodSeconds=0")
            elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                self.node._build_groups({}, {name: WEB if name == "web" else JOB})
                self.node._tick(0)
                self.started.append(name)
                self.use(name, 4 * GIB if name == "web" else 2 * GIB)
                self.report(name, self._statuses[name])

    def report(self, name, status):
        self.server.request("PATCH", f"{PODS}/{name}/status", {"status": status})

    def use(self, name, size):
        self.running[name] = self.node.use[name]["memory"] = size
        self.node._build_group(name, {})
        self._write_meminfo()

    def exit(self, name):
        """As the kubelet does, it reports the container's end first, and the phase once the sandbox has stopped."""
        [status] = self._statuses[name]["containerStatuses"]
        self.report(name, {"containerStatuses": [status | {"state": {"terminated": {"exitCode": 0}}}]})
        self._remove(name)

    def _remove(self, name):
        self.running.pop(name)
        shutil.rmtree(self.node.root / "cgroup" / self.node.dirs[name])
        self.node.use = {target: use for target, use in self.node.use.items() if target.partition("/")[0] != name}
        self._write_meminfo()

    def _write_meminfo(self):
        path, free_kib = self.node.root / "proc/meminfo", (32 * GIB - sum(self.running.values())) // 1024
        draft = path.with_suffix(".new")
        draft.write_text(re.sub(r"(MemFree|MemAvailable): \d+", rf"\1: {max(free_kib, 0)}", path.read_text()))
        draft.replace(path)

    def until(self, condition):
        wait_for(lambda: self.sync() or condition(), 60)

    def let_the_scheduler_try(self):
        """One more pod, which it either binds or gives up on."""
        self.submit_jobs(1)
        self.until(lambda: self.server.request("GET", f"{PODS}/job-{self._made}")["status"].get("conditions"))
        self.sync()


@pytest.fixture
def kubelet(server, tmp_path, monkeypatch):
    uids = {}
    monkeypatch.setattr("tests.conformance.node.cgroup_uid", lambda name, _pod: uids[name])
    with closing(Node(tmp_path, LAYOUTS["v2-systemd"], {})) as node:
        made = Kubelet(server, node, uids)
        yield made
        made.cluster.clear()


@pytest.fixture
def agent(server, kubelet):
    flags = f"--kubeconfig={server.kubeconfig}", "--collect-res-used-interval=100ms"
    with Daemon(kubelet.node, NODE_NAME, *flags) as daemon:
        kubelet.until(lambda: kubelet.capacity() == LENT)
        yield daemon


def test_a_backlog_does_not_churn_through_an_overloaded_node(kubelet, agent):
    def run_for(ticks):
        counter = "koordlet_tick_duration_seconds_count"
        goal = agent.metric(counter) + ticks
        kubelet.until(lambda: agent.metric(counter) >= goal)

    kubelet.submit_jobs(20)
    kubelet.until(lambda: len(kubelet.jobs) == 8)
    run_for(200)  # so that the mean has something to lag behind

    # Nothing is left, and the guard frees twice its reserve of 1.6Gi. The formula then gives 20.8Gi - 16Gi.
    kubelet.use("web", 16 * GIB)
    kubelet.until(lambda: len(kubelet.evicted) >= 2)
    run_for(100)
    kubelet.let_the_scheduler_try()
    print(f"{len(kubelet.started) - 9} jobs took a victim's place, and {len(kubelet.evicted)} were evicted")
    assert (len(kubelet.started) - 9, len(kubelet.evicted), kubelet.capacity()) == (0, 2, 12 * GIB)

    for held in (10 * GIB, 8 * GIB):
        kubelet.exit(finished := kubelet.jobs[0])
        kubelet.until(lambda held=held: kubelet.capacity() == held)
        kubelet.report(finished, {"phase": "Succeeded"})
        kubelet.let_the_scheduler_try()
    assert (len(kubelet.started) - 9, len(kubelet.jobs)) == (0, 4)


def test_a_rolling_update_lends_nothing_meanwhile_and_leaves_room_for_every_bound_pod(kubelet, agent):
    kubelet.submit_jobs(2)
    kubelet.until(lambda: len(kubelet.jobs) == 2)

    agent.process.send_signal(signal.SIGTERM)
    wait_for(lambda: kubelet.capacity() == 4 * GIB)
    kubelet.submit_jobs(1, nodeName=NODE_NAME)  # the scheduler had placed it by the old capacity
    assert agent.process.wait(30) == 0
    kubelet.let_the_scheduler_try()
    assert (kubelet.capacity(), len(kubelet.jobs)) == (6 * GIB, 3)

    agent.start()
    wait_for(lambda: kubelet.capacity() == LENT, 30)  # well before it has its 60 s of samples
    kubelet.until(lambda: len(kubelet.jobs) == 4)


def test_a_paused_node_and_an_unusable_host_lend_nothing_more(kubelet, agent):
    kubelet.submit_jobs(1)
    kubelet.until(lambda: kubelet.jobs)

    kubelet.annotate(PAUSED["annotations"])
    wait_for(lambda: kubelet.capacity() == 2 * GIB)
    kubelet.annotate(dict.fromkeys(PAUSED["annotations"]))
    wait_for(lambda: kubelet.capacity() == LENT)

    agent.stop(signal.SIGKILL)
    shutil.rmtree(kubelet.node.root / "cgroup" / kubelet.node.dirs["@root"])
    agent.start()
    wait_for(lambda: kubelet.capacity() == 2 * GIB)
