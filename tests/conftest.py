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
