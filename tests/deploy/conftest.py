import pytest

from tests.deploy.tools import DEPLOY, program
from tests.support.apiserver import ApiServer
from tests.support.needs import need_apiserver
from tests.support.reporting import report_crds


@pytest.fixture(scope="session")
def deploy_server(tmp_path_factory):
    """Not the shared API server: admission policies and the ConfigMap would reach other tests."""
    program("kubectl")
    need_apiserver()
    with ApiServer(tmp_path_factory.mktemp("deploy-apiserver")) as server:
        for crd in report_crds():  # in a cluster, Koordinator brings these
            server.apply(crd)
        yield server


@pytest.fixture
def cluster(deploy_server):
    """After `kubectl apply -k deploy`."""
    if not deploy_server.request("GET", "/apis/apps/v1/daemonsets")["items"]:
        deploy_server.kubectl("apply", "--warnings-as-errors", "-k", DEPLOY)
    return deploy_server
