"""What somebody who can only read the cgroups may lock does not keep the agent out."""

import fcntl
import os
import stat
import struct
from contextlib import ExitStack

import pytest

from cgroups.hierarchy import Hierarchy
from koordlet.agent.tree_lock import sole_writer
from koordlet.host.kernel import HostError
from tests.support.rig import WEB


def lock_as_a_reader(stack, path):
    descriptor = os.open(path, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, 0, 0, 0))


@pytest.mark.parametrize("layout", ["v2-systemd", "v1-real"])
def test_a_readers_locks_do_not_keep_the_agent_out(make_rig, layout):
    tree = Hierarchy(make_rig({"web": WEB}, layout=layout).roots.cgroup)
    with ExitStack() as stack:
        lock_as_a_reader(stack, tree.folder(""))
        for entry in os.scandir(tree.folder("")):
            if entry.stat().st_mode & stat.S_IROTH:
                lock_as_a_reader(stack, entry.path)

        with sole_writer(tree, dry_run=False):
            started = True

    assert started


@pytest.mark.parametrize(
    ("layout", "private"), [("v2-systemd", "memory.reclaim"), ("v1-cgroupfs", "memory/memory.force_empty")]
)
def test_with_a_file_that_only_root_can_open_a_reader_lets_no_second_agent_in(make_rig, layout, private):
    tree = Hierarchy(make_rig({"web": WEB}, layout=layout).roots.cgroup)
    (tree.root / private).touch(0o200)
    with ExitStack() as stack:
        for path in tree.root.glob("cgroup.*"):
            lock_as_a_reader(stack, path)
        stack.enter_context(sole_writer(tree, dry_run=False))

        with pytest.raises(HostError, match="another koordlet"):
            stack.enter_context(sole_writer(tree, dry_run=False))

    assert (tree.root / private).stat().st_size == 0


def test_only_its_owner_can_open_the_journals_lock(make_rig):
    rig = make_rig({"web": WEB}).start()

    assert stat.S_IMODE((rig.state_dir / "lock").stat().st_mode) == 0o600
