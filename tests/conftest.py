import psutil
import pytest
from hypothesis import settings

from tests.support.needs import skip_or_fail

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def apiserver(tmp_path_factory):
    """A real kube-apiserver and etcd on loopback, shared by a worker's tests: use node names of your own."""
    from tests.support.apiserver import ApiServer, unavailable_reason

    if reason := unavailable_reason():
        skip_or_fail(reason)
    server = ApiServer(tmp_path_factory.mktemp("apiserver"))
    try:
        server.start()
        yield server
    finally:
        server.stop()


@pytest.fixture
def make_rig(tmp_path, monkeypatch):
    from tests.support.rig import Rig

    monkeypatch.setattr(psutil, "PROCFS_PATH", psutil.PROCFS_PATH)  # the sampler sets it for the whole process
    rigs = []

    def make(pods, **options):
        rigs.append(Rig(tmp_path / f"node{len(rigs)}", pods, **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()
