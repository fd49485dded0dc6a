import signal
from contextlib import closing

import psutil
import pytest
from msgspec.structs import replace

from koordlet.agent import oneshot
from koordlet.agent.wiring import Config
from koordlet.enforce.journal import StateError
from koordlet.host.kernel import HostError, Roots
from tests.agent.process_kit import PODS, daemon, see_a_repair, wait_until
from tests.conformance.node import NODE_NAME, Node
from tests.conformance.play import LAYOUTS
from tests.support.needs import need_cgroup_v1
from tests.support.rig import BURST


@pytest.fixture
def node(tmp_path):
    """Real cgroups, as it is the cgroup filesystem that must honour the lock."""
    need_cgroup_v1()
    with closing(Node(tmp_path, LAYOUTS["v1-real"], PODS)) as made:
        made.write_manifests({"pods": PODS, "nodeslo": BURST})
        yield made


def test_one_writer_at_a_time_and_the_next_takes_over_with_the_true_originals(node, monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", psutil.PROCFS_PATH)  # the sampler sets it for the whole process
    roots = Roots(*(node.root / name for name in ("cgroup", "proc", "sys/fs", "sys", "kubelet")))
    same, other = (
        Config(roots, node.root / name, NODE_NAME, node.root / "manifests") for name in ("state", "elsewhere")
    )
    before = node.read()
    with daemon(node) as first:
        wait_until(node, "web/app", "burst", "200000")
        for flags, cause in (
            ([], f"another koordlet holds the lock in {same.state_dir}"),
            ([f"--state-dir={other.state_dir}"], "another koordlet, with another --state-dir, holds the lock"),
        ):
            done = first.run(*flags)
            assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (1, 1, True), done.stderr
        with pytest.raises(StateError, match="holds the lock"):
            oneshot.single_pass(same)
        with pytest.raises(HostError, match="with another --state-dir"):
            oneshot.single_pass(other)
        assert not (other.state_dir / "journal.jsonl").exists()
        assert oneshot.single_pass(replace(other, dry_run=True))[0].snapshot
        node.start_pod("late", PODS["web"])  # the lock holds up no kubelet
        before = node.read() | before
        first.stop(signal.SIGKILL)

    with daemon(node) as second:
        see_a_repair(node)
        assert second.stop() == 0
    assert (oneshot.restore(same)[1], node.read()) == (True, before)
