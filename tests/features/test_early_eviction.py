"""What would be evicted early is not lent in the first place."""

import pytest

from koordlet.testing import container, decide, node, pod, snapshot

GI = 2**30


@pytest.mark.parametrize(
    ("cgroup_v2", "lent_gi"),
    [
        pytest.param(True, 8 - 2 - 1, id="less the margin and the service's use"),
        pytest.param(False, 8 - 0.75 - 3 - 1, id="less the reserve, and all of the service's request"),
    ],
)
def test_capacity(cgroup_v2, lent_gi):
    config = {"colocation-config": {"enable": True, "memoryReclaimThresholdPercent": 75}}
    web, use = pod("web", container(memory="4Gi")), {"web": {"memory": "1Gi"}}

    decided = decide(snapshot(web, config=config, on=node(memory="8Gi"), use=use, cgroup_v2=cgroup_v2))

    assert decided["capacity"]["kubernetes.io/batch-memory"] == lent_gi * GI
