import pytest

from koordlet.api import kinds


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (kinds.POD.path(), "/api/v1/pods"),
        (kinds.POD.path("web", "eviction", namespace="shop"), "/api/v1/namespaces/shop/pods/web/eviction"),
        (kinds.NODE.path("n1", "status", namespace="shop"), "/api/v1/nodes/n1/status"),
        (kinds.NODE.path("a/b?c"), "/api/v1/nodes/a%2Fb%3Fc"),
        (kinds.LEASE.path(namespace="ops"), "/apis/coordination.k8s.io/v1/namespaces/ops/leases"),
        (kinds.NODE_SLO.at("slo.koordinator.sh/v2").path("n1"), "/apis/slo.koordinator.sh/v2/nodeslos/n1"),
    ],
)
def test_paths(path, expected):
    assert path == expected


def test_names_for_rbac():
    assert (kinds.POD.resource, kinds.NODE_METRIC.resource) == ("pods", "nodemetrics.slo.koordinator.sh")
