"""The controller with cert-manager's certificate and Kueue's check, under the rights that the chart then gives."""

import base64
import ssl
from datetime import UTC, datetime, timedelta

import pytest

from koordlet.controller.webhook.certificate import issue, needs_renewal
from tests.deploy.tools import NAMESPACE, chart
from tests.queues.cluster import KUEUE, QueueCluster
from tests.support.apiserver import wait_for
from tests.support.controller import HOST, SECRET, Controller

NOW = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("changes", "host", "days", "due"),
    [
        ({}, HOST, 240, False),
        ({}, HOST, 245, True),
        ({}, "other.svc", 0, True),
        ({"tls.key": issue(HOST, NOW)["tls.key"]}, HOST, 0, True),
        ({"tls.crt": b"junk"}, HOST, 0, True),
    ],
    ids=["under two thirds of its life", "over", "another name", "another's key", "junk"],
)
def test_when_a_certificate_is_renewed(changes, host, days, due):
    assert needs_renewal(issue(HOST, NOW) | changes, host, NOW + timedelta(days=days)) == due


@pytest.fixture
def granted(controller_server):
    """Gives the controller the roles of the chart with these values."""

    def grant(**values):
        objects = chart(controller=values)
        for kind in ("ClusterRole", "Role"):
            controller_server.apply(objects[kind, "koordlet-controller"])
        return objects

    yield grant
    grant()


def test_it_follows_a_certificate_that_another_renews(controller_server, granted):
    objects = granted(certManager={"enabled": True})
    spec = objects["Certificate", "koordlet-controller"]["spec"]
    assert (spec["dnsNames"], f"/api/v1/namespaces/{NAMESPACE}/secrets/{spec['secretName']}") == ([HOST], SECRET)
    flags = objects["Deployment", "koordlet-controller"]["spec"]["template"]["spec"]["containers"][0]["args"]

    with Controller(controller_server, "external", *flags) as controller:
        for age in (timedelta(days=300), timedelta()):
            data = issue(HOST, datetime.now(UTC) - age)
            controller_server.request(
                "PATCH", SECRET, {"data": {k: base64.b64encode(v).decode() for k, v in data.items()}}
            )
            bundle = lambda: base64.b64decode(controller.registration("validating").get("caBundle", ""))  # noqa: E731
            wait_for(lambda data=data, bundle=bundle: data["ca.crt"].strip() in bundle())
            wanted = ssl.PEM_cert_to_DER_cert(data["tls.crt"].decode())
            wait_for(lambda wanted=wanted: controller.ready().connect("validating")[0].sock.getpeercert(True) == wanted)
        assert "made a certificate" not in controller.log
        assert controller.stop() == 0


def test_it_hosts_the_admission_check(controller_server, granted):
    objects = granted(admissionCheck={"enabled": True})
    flags = objects["Deployment", "koordlet-controller"]["spec"]["template"]["spec"]["containers"][0]["args"]
    QueueCluster(controller_server).install_kueue()
    kind = {"apiVersion": f"{KUEUE}/v1beta2", "kind": "AdmissionCheck", "metadata": {"name": "room"}}
    check = controller_server.apply(kind | {"spec": {"controllerName": "koordlet.koordinator.sh/capacity"}})

    with Controller(controller_server, "hosting", *flags) as controller:
        [active] = wait_for(lambda: controller_server.get(check).get("status", {}).get("conditions"), 60)

        assert (active["type"], active["status"], controller.metric("koordlet_admission_leader")) == (
            "Active",
            "True",
            1,
        )
        assert controller.stop() == 0
