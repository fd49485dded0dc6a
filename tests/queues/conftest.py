import io
import json
import os
import sys
from types import SimpleNamespace

import pytest
import yaml

from koordlet.cli.main import main
from tests.queues.cluster import QueueCluster
from tests.support.apiserver import ApiServer, unavailable_reason
from tests.support.needs import skip_or_fail


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `koordlet` in this process, with documents or bytes on standard input."""
    monkeypatch.setenv("KUBECONFIG", os.devnull)

    def run(*arguments, given=b""):
        data = given if isinstance(given, bytes) else yaml.safe_dump_all(json.loads(json.dumps(given))).encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        monkeypatch.setattr(sys, "argv", ["koordlet", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exited.value.code, out=out, err=err)

    return run


@pytest.fixture(scope="session")
def queue_server(tmp_path_factory):
    """Not the shared API server: these tests count every node, run a scheduler and change what Kueue's CRDs serve."""
    if reason := unavailable_reason():
        skip_or_fail(reason)
    with ApiServer(tmp_path_factory.mktemp("queue-apiserver")) as server:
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
