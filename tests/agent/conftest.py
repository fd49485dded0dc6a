from contextlib import closing

import pytest

from tests.agent.process_kit import PODS
from tests.conformance.node import Node
from tests.conformance.play import LAYOUTS
from tests.support.rig import BURST


@pytest.fixture
def node(tmp_path):
    with closing(Node(tmp_path, LAYOUTS["v2-systemd"], PODS)) as made:
        made.write_manifests({"pods": PODS, "nodeslo": BURST})
        yield made
