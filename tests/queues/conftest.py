import json
import os

import pytest
import yaml

from tests.queues.cluster import QueueCluster
from tests.support.apiserver import ApiServer
from tests.support.command import run_command
from tests.support.needs import need_apiserver


@pytest.fixture
def command(monkeypatch):
    """Runs `koordlet` in this process, with documents or bytes on standard input."""
    monkeypatch.setenv("KUBECONFIG", os.devnull)

    def run(*arguments, given=b""):
        if not isinstance(given, bytes):
            given = yaml.dump_all(json.loads(json.dumps(given)), Dumper=yaml.CSafeDumper).encode()
        return run_command(*arguments, stdin=given)

    return run


@pytest.fixture
def sets(command):
    """The name, count and requests of each pod set, from `koordlet requests`."""

    def run(*documents):
        done = command("requests", "-f", "-", "-o", "json", given=documents)
        assert done.code == 0, done.err
        assert all(each.keys() == {"name", "count", "requests"} for each in json.loads(done.out))
        return [tuple(each.values()) for each in json.loads(done.out)]

    return run


@pytest.fixture(scope="session")
def queue_server(tmp_path_factory):
    """Not the shared API server: these tests count every node, run a scheduler and change what Kueue's CRDs serve."""
    need_apiserver()
    # No kubelet will lift the taint of a new node.
    flags = ["--disable-admission-plugins=TaintNodesByCondition", "--delete-collection-workers=8"]
    flags.append("--feature-gates=DRAExtendedResource=true")  # it is on by default from 1.36
    with ApiServer(tmp_path_factory.mktemp("queue-apiserver"), flags) as server:
        yield QueueCluster(server)


@pytest.fixture
def empty_cluster(queue_server):
    yield queue_server
    queue_server.clear()


@pytest.fixture
def fit(command, empty_cluster):
    """The JSON that `koordlet fit` prints for these documents."""

    def run(*documents, flags=()):
        kubeconfig = empty_cluster.server.kubeconfig
        done = command("fit", "-f", "-", "-o", "json", f"--kubeconfig={kubeconfig}", *flags, given=documents)
        assert done.err == ""
        result = json.loads(done.out)
        assert done.code == (0 if result["fits"] else 1)
        return result

    return run
