"""Names that are exempt from a proxy. kubectl is no oracle here, as it would have to resolve them."""

import pytest
from urllib3.util import parse_url

from koordlet.kube.errors import ClusterError
from koordlet.kube.proxies import proxy_for

pytestmark = pytest.mark.usefixtures("no_surroundings")


@pytest.mark.parametrize(
    ("host", "no_proxy"),
    [
        *(("api.cluster.test", each) for each in ("api.cluster.test", "Cluster.test", ".test", "*.cluster.test")),
        ("api.cluster.test", "cluster.test:443"),
        *(("[fd00::1]:6443", each) for each in ("fd00::/8", "fd00:0::1", "[fd00::1]:6443")),
        *((each, "") for each in ("localhost", "[::1]", "127.0.0.2")),
    ],
)
def test_exempt(monkeypatch, host, no_proxy):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test")
    monkeypatch.setenv("NO_PROXY", no_proxy)

    assert proxy_for(parse_url(f"https://{host}"), "") is None
    assert proxy_for(parse_url("https://elsewhere.example"), "").url == "http://proxy.test:80"


def test_a_bad_proxy_is_refused_without_its_password():
    with pytest.raises(ClusterError, match="the proxy is not an http") as error:
        proxy_for(parse_url("https://api.cluster.test"), "ftp://me:hunter2@proxy.test")

    assert "hunter2" not in str(error.value)
