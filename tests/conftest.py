import os

import psutil
import pytest
from hypothesis import settings

from tests.support.apiserver import ApiServer
from tests.support.needs import need_apiserver

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

MEMORY_FOLDER, ROOM_BYTES = "/dev/shm", 4 * 2**30
COSTLY_FIXTURES = ("deploy_server", "queue_server", "controller_server")


def pytest_configure():
    """Cgroups are in memory, and on a disk each truncating write to their stand-ins waits for it."""
    if os.access(MEMORY_FOLDER, os.W_OK):
        space = os.statvfs(MEMORY_FOLDER)  # a container's is small, and runs no programs
        if space.f_bavail * space.f_frsize > ROOM_BYTES and not space.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", MEMORY_FOLDER)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under `--dist loadgroup`, a server that is not shared then starts on one worker, and not on each."""
    for item in items:
        group = next((name for name in COSTLY_FIXTURES if name in item.fixturenames), item.module.__name__)
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def apiserver(tmp_path_factory):
    """A real kube-apiserver and etcd on loopback, shared by a worker's tests: use node names of your own."""
    need_apiserver()
    with ApiServer(tmp_path_factory.mktemp("apiserver")) as server:
        yield server


@pytest.fixture(autouse=True)
def _real_proc_afterwards():
    yield
    psutil.PROCFS_PATH = "/proc"  # the sampler sets it for the whole process


@pytest.fixture
def make_rig(tmp_path):
    from tests.support.rig import Rig

    rigs = []

    def make(pods, **options):
        rigs.append(Rig(tmp_path / f"node{len(rigs)}", pods, **options))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()
