"""What ApiSource makes of koord-manager's writes, on a real API server. The test writes as the manager would."""

from pathlib import Path

import pytest
import yaml

from koordlet.api import kinds
from koordlet.api.names import BATCH_CPU
from koordlet.cluster.apiserver import ApiSource
from koordlet.kube.client import connect
from tests.cluster import kit
from tests.support.apiserver import wait_for
from tests.support.manager import OF_THE_MANAGER
from tests.support.reporting import node_metric, report_crds

CRD = yaml.safe_load((Path(__file__).parents[2] / "config/crd/nodeslo.yaml").read_text())
OWN = {"extensions": {"koordlet": {"annotationRules": [{"namespaces": ["*"], "default": "cap"}]}}}
AUTO = {"cpuBurstStrategy": {"policy": "auto"}}


class Followed:
    def __init__(self, server, follow):
        self._server, self.name = server, kit.unique("node")
        self.node = server.apply(kit.node(self.name) | {"status": {"allocatable": {BATCH_CPU: "1000"}}})
        self._nodeslo = kit.nodeslo(self.name)
        self.source = ApiSource(connect(server.kubeconfig, 0, 0), self.name, more=[kinds.NODE_METRIC])
        follow(self.source)
        wait_for(lambda: self.source.inputs().state)

    def create(self, spec, writer):
        path = self._server.path_of(self._nodeslo).rpartition("/")[0]
        self._caught_up(self._server.request("POST", f"{path}?fieldManager={writer}", self._nodeslo | {"spec": spec}))

    def patch(self, spec):
        self._server.request("PATCH", f"{self._server.path_of(self._nodeslo)}?fieldManager=kubectl", {"spec": spec})

    def update(self, spec, writer="koordinator-manager"):
        path = f"{self._server.path_of(self._nodeslo)}?fieldManager={writer}"
        self._caught_up(self._server.request("PUT", path, self._server.get(self._nodeslo) | {"spec": spec}))

    def _caught_up(self, stored):
        generation = stored["metadata"]["generation"]
        wait_for(lambda: (now := self.source.inputs().state.nodeslo) and now.metadata.generation == generation)

    @property
    def said(self):
        return "\n".join(map(str, self.source.inputs().notices))


@pytest.fixture
def followed(own_apiserver, follow):
    own_apiserver.apply(kit.namespace())
    own_apiserver.apply(CRD)
    return Followed(own_apiserver, follow)


@pytest.mark.parametrize(
    ("edit", "field"),
    [(OWN, "spec.extensions.koordlet.annotationRules"), (AUTO, "spec.cpuBurstStrategy.policy")],
    ids=["ours", "Koordinator's"],
)
def test_an_erased_edit_is_named_until_the_config_map_changes(own_apiserver, followed, edit, field):
    followed.create(OF_THE_MANAGER, "koordinator-manager")

    followed.patch(edit)
    followed.update(OF_THE_MANAGER)

    assert followed.said.startswith(f"NodeSLO {followed.name}: koord-manager has erased what was written to {field},")
    own_apiserver.apply(kit.config_map(text=followed.name))
    wait_for(lambda: not followed.said)


def test_so_is_what_a_new_manager_overwrites_but_not_what_it_keeps(followed):
    followed.create(OWN | {"cpuBurstStrategy": {"policy": "auto", "cpuBurstPercent": 1000}}, "kubectl")

    followed.update(OF_THE_MANAGER)

    assert "to spec.extensions.koordlet.annotationRules, spec.cpuBurstStrategy.policy, as" in followed.said
    followed.patch(OWN | AUTO)  # once the manager has gone
    wait_for(lambda: not followed.said)


def test_without_its_name_the_manager_is_known_by_its_defaults(followed):
    followed.create(OWN, "kubectl")

    followed.update(OF_THE_MANAGER, "a-fork")

    assert "erased what was written to spec.extensions.koordlet.annotationRules" in followed.said


@pytest.mark.parametrize(
    ("writer", "before", "after"),
    [("koordinator-manager", OF_THE_MANAGER | AUTO, OF_THE_MANAGER), ("kubectl", OWN | AUTO, {})],
    ids=["the manager", "an operator without one"],
)
def test_to_change_ones_own_values_is_no_loss(followed, writer, before, after):
    followed.create(before, writer)

    followed.update(after, writer)

    assert followed.said == ""


def test_a_crd_that_came_with_the_manager_is_found_as_soon_as_capacity_goes(own_apiserver, followed):
    """Otherwise the next look would be minutes away."""
    wait_for(lambda: followed.source._watchers[-1].failure)
    own_apiserver.apply(report_crds()[0])
    own_apiserver.apply(node_metric(followed.name))

    removal = {"status": {"allocatable": {BATCH_CPU: None}}}
    own_apiserver.request("PATCH", f"{own_apiserver.path_of(followed.node)}/status", removal)

    wait_for(lambda: followed.source.inputs().state.node_metric)
